"""From items and the terms of a loss to a model: choose, join the machines, run the steps."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.blas import one_blas_thread
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.progress import stage
from dlsrank.rows import Rows
from dlsrank.solvers.losses import LOSSES, SQUARED, Loss
from dlsrank.solvers.newton import first_step, newton_rounds
from dlsrank.solvers.risk import HeldItems, Items, LossTerms, Risk
from dlsrank.solvers.softmax import SoftmaxTerms
from dlsrank.solvers.whitening import Whitening
from dlsrank.storage.workspace import Workspace
from dlsrank.training import plan
from dlsrank.training.fit import Choices, make_choices, train
from dlsrank.training.inputs.preprocessing import (
    PLAIN_LABELS,
    Preprocessing,
    RowTransform,
    learn_preprocessing,
)
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.meter import Meter
from dlsrank.training.methods.newton_machines import (
    ItemMachines,
    TermMachines,
    TermTable,
    features_at,
)
from dlsrank.training.methods.nystrom import Solution
from dlsrank.training.model import Model
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.losses import TermFold, tune_penalty
from dlsrank.training.tuning.metric_learning import DISTANCE_ROWS
from dlsrank.training.tuning.sampling import Sample, distinct_points
from dlsrank.training.tuning.search import Additions, needs_search, untuned_kernel

_METHOD = "dlsrank-cg"
_HINGE_WIDTH = 4.0  # so wide that every pair has curvature at the start
_EXACT_ITEMS = 1500  # up to this many, "auto" makes every item a centre
_MOST_AUTO_CENTERS = 2000
_TUNING_CENTERS = 500
_THREADED_CENTERS = 1000
_HELD_ENTRIES = 2**24
_TERMS_PER_MACHINE = 2**22
_MOST_MACHINES = 32


class TuningSample(NamedTuple):
    """A sample to choose λ on: its items, and folds of its terms."""

    items: Sample
    folds: list[TermFold]
    share: float  # of all the terms' weight


class LossProblem(NamedTuple):
    """What to learn from. `proxy` is a least-squares ranking problem with much the same answer.

    The kernel, the metric and the number of centres are chosen on it, at a fraction of the cost.
    There is none if the terms are too few to choose by.
    """

    items: Table
    terms: TermTable | SoftmaxTerms
    proxy: Table | None
    tuning: TuningSample
    loss: Loss
    offset: bool = False


def loss_named(name: str, *allowed: str) -> Loss:
    if name not in allowed:
        raise InputError(f"loss must be {' or '.join(map(repr, allowed))}, not {name!r}.")
    return Loss(LOSSES[name], width=_HINGE_WIDTH if name == "hinge" else 1.0)


def fit_problem(problem: LossProblem, asked: Settings, workspace: Workspace | None = None) -> Model:
    """Minimise the mean loss plus λ|f|², on the active Dask client or else on threads."""
    chosen = _choices(problem, asked, workspace)
    settings, preprocessing = chosen.settings, chosen.transform.preprocessing
    sample = chosen.widened(problem.tuning.items.rows)
    if problem.proxy is not None and asked.regularization == AUTO:
        with stage("Choosing the regularization"), _blas_threads(_TUNING_CENTERS):
            penalty = _penalty(problem, sample, chosen)
        settings = replace(settings, regularization=penalty)

    def solve(table: Table, history: RoundHistory) -> Solution:
        with _blas_threads(int(settings.centers)):
            meter, whitening = Meter(), _whitening(table, sample, chosen)
            sides = table, problem.terms
            items, terms, count = _machines(*sides, asked, preprocessing, whitening, meter)
            shape = (float(settings.regularization), len(whitening), problem.offset, settings.seed)
            risk = Risk(items, terms, problem.loss, *shape)
            rounds_after = partial(newton_rounds, risk, tol=asked.tol)
            words = "Newton's method", "Raise tol or the regularization."
            last = history.converge(first_step(risk), rounds_after, meter, asked, *words)
        point, offset = np.split(last.point, [len(whitening)])
        used = replace(settings, machines=count, rounds=last.round, centers=len(whitening))
        fitted = whitening.basis.centers, whitening.coefficients(point)
        return Solution(used, *fitted, last.converged, float(offset.sum()))

    return train(problem.items, chosen, solve, workspace, attrgetter("labels"))


def _choices(problem: LossProblem, asked: Settings, workspace: Workspace | None) -> Choices:
    if asked.method not in (AUTO, _METHOD):
        raise InputError(f"{asked.method} solves least squares on labels alone. Leave method out.")
    size, centers, sample = problem.items.size, asked.centers, problem.tuning.items
    if centers == "all" or (centers == AUTO and size <= _EXACT_ITEMS):
        centers = size
    elif centers == AUTO and problem.proxy is None:
        centers = max(_EXACT_ITEMS, 2 * sample.stats.most_texts)
    counted = replace(asked, method=AUTO, machines=AUTO, centers=centers)
    if centers != AUTO:
        plan.plan(problem.items, counted)  # refuses what memory cannot hold
        plan.check_centers(sample.stats, counted)
    all_given = centers != AUTO and asked.scale is None and not needs_search(asked)
    if problem.proxy is None or all_given:
        features = sample.rows.features
        preprocessing = learn_preprocessing(features, sample.stats, asked.scale == AUTO)
        plan.plan(problem.items, counted, preprocessing.width)
        kernel = untuned_kernel(asked, preprocessing.points(features[:DISTANCE_ROWS]))
        bandwidth = kernel.describe().get("bandwidth", AUTO)
        settings = replace(counted, method=_METHOD, kernel=kernel, bandwidth=bandwidth)
        return Choices(settings, RowTransform(preprocessing, PLAIN_LABELS), sample)
    searched = replace(counted, centers=AUTO) if asked.centers == AUTO else counted
    chosen = make_choices(
        problem.proxy, searched, workspace, _additions(problem, asked), sample.stats
    )
    if centers == AUTO:
        count = chosen.settings.centers
        count = _EXACT_ITEMS if count == "all" else min(int(count), _MOST_AUTO_CENTERS)
        centers = max(count, 2 * sample.stats.most_texts)
    return chosen._replace(settings=replace(chosen.settings, method=_METHOD, centers=centers))


def _additions(problem: LossProblem, asked: Settings) -> Additions:
    """Neighbour features need labels, and local solves need residuals of least squares."""
    if problem.proxy is not problem.items or asked.method != AUTO:
        return Additions.NONE
    mendable = problem.loss.form == SQUARED and problem.offset
    return Additions.LOCAL_SOLVES if mendable else Additions.NEIGHBORS


def _blas_threads(centers: int) -> AbstractContextManager[object]:
    """NumPy and SciPy each have a BLAS, whose idle threads slow the other on small work."""
    return one_blas_thread() if centers <= _THREADED_CENTERS else nullcontext()


def _penalty(problem: LossProblem, sample: Rows, chosen: Choices) -> float:
    tuning, settings = problem.tuning, chosen.settings
    guess = float(settings.regularization) / problem.loss.width
    if problem.proxy is problem.items:  # then the proxy's λ is already for all the terms
        guess /= tuning.share
    if not tuning.folds:
        return guess * tuning.share
    points = chosen.transform.preprocessing.points(sample.features)
    count = min(int(settings.centers), max(_TUNING_CENTERS, tuning.items.stats.most_texts))
    whitening = _spanning(points, sample.priorities, count, chosen)
    shape = (guess, len(whitening), problem.offset, settings.seed)
    risk = Risk(HeldItems(whitening, points), tuning.folds[0].train, problem.loss, *shape)
    return tune_penalty(risk, tuning.folds) * tuning.share


def _whitening(table: Table, sample: Rows, chosen: Choices) -> Whitening:
    settings, preprocessing = chosen.settings, chosen.transform.preprocessing
    count, size = int(settings.centers), table.size
    features, priorities = sample.features, sample.priorities
    if count >= min(size, len(features)):
        order = np.random.default_rng(settings.seed).permutation(size)
        unpaired = features_at(table, np.sort(order[:count]))
        if count >= size:
            features, priorities = unpaired, None
        else:
            features = np.concatenate([features, unpaired])
            if priorities is not None:
                priorities = np.append(priorities, np.full(count, np.inf))
    return _spanning(preprocessing.points(features), priorities, count, chosen)


def _spanning(points: Floats, priorities: Floats | None, count: int, chosen: Choices) -> Whitening:
    kernel, seed = chosen.settings.kernel, chosen.settings.seed
    assert not isinstance(kernel, str)
    return Whitening(kernel, distinct_points(points, priorities, count, seed, chosen.moved_centers))


def _machines(
    table: Table,
    terms: TermTable | SoftmaxTerms,
    asked: Settings,
    preprocessing: Preprocessing,
    whitening: Whitening,
    meter: Meter,
) -> tuple[Items, LossTerms, int]:
    """A side that one machine does faster than a graph can be sent stays in this process."""
    given = None if asked.machines == AUTO else int(asked.machines)
    items: Items
    entries = table.size * max(len(whitening), preprocessing.width)
    if given in (None, 1) and entries <= _HELD_ENTRIES:
        points = preprocessing.points(features_at(table, np.arange(table.size)))
        items, count = HeldItems(whitening, points), 1
    else:
        count = given or int(np.clip(len(table.rows.partitions), 2, _MOST_MACHINES))
        items = ItemMachines(table, preprocessing.points, whitening, count, meter)
        count = items.count
    if isinstance(terms, SoftmaxTerms):  # a few numbers per item
        return items, terms, count
    if given in (None, 1) and len(terms.spans) == 1:
        return items, terms.terms.read().shifted(terms.spans[0].start), count
    wanted = -(-terms.terms.size // (2 * _TERMS_PER_MACHINE)) * 2
    return items, TermMachines(terms, given or min(wanted, _MOST_MACHINES), meter), count
