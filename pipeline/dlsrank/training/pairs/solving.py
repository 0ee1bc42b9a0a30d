"""From items and the terms of a loss to a model: choose, join the machines, run the steps."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from dlsrank.arrays import Floats
from dlsrank.datasets.table import Table
from dlsrank.errors import ConvergenceError, InputError
from dlsrank.progress import stage
from dlsrank.solvers.losses import LOSSES, Loss, Terms
from dlsrank.solvers.newton import first_step, newton_rounds
from dlsrank.solvers.risk import HeldItems, Items, LossTerms, Risk
from dlsrank.solvers.whitening import Whitening
from dlsrank.storage.shards import Shard
from dlsrank.storage.workspace import Workspace
from dlsrank.training import plan
from dlsrank.training.census import Census
from dlsrank.training.fit import settle
from dlsrank.training.history import RoundHistory
from dlsrank.training.machines.meter import Meter
from dlsrank.training.machines.pairs import ItemMachines, TermMachines, features_at
from dlsrank.training.methods import MOST_ROUNDS
from dlsrank.training.metric import DISTANCE_ROWS
from dlsrank.training.model import Model
from dlsrank.training.pairs.tuning import tune_penalty
from dlsrank.training.preprocessing import Preprocessing, learn_preprocessing
from dlsrank.training.sampling import distinct_points
from dlsrank.training.search import needs_search, untuned_kernel
from dlsrank.training.settings import AUTO, Settings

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
    """A sample to choose settings on: its items' features, and independent parts of its terms."""

    features: Floats
    turns: Floats | None  # as in `Rows`
    census: Census  # of all the items
    parts: list[Terms]
    share: float  # of all the evidence


class Problem(NamedTuple):
    """What to learn from. `proxy` is a least-squares ranking problem with much the same answer.

    The kernel, the metric and the number of centres are chosen on it, at a fraction of the cost.
    """

    items: Table
    shards: list[Shard]
    proxy: Table
    tuning: TuningSample
    loss: Loss
    offset: bool = False


def loss_named(name: str, *allowed: str) -> Loss:
    if name not in allowed:
        raise InputError(f"loss must be {' or '.join(map(repr, allowed))}, not {name!r}.")
    return Loss(LOSSES[name], width=_HINGE_WIDTH if name == "hinge" else 1.0)


def fit_problem(problem: Problem, asked: Settings, workspace: Workspace | None = None) -> Model:
    """Minimise the mean loss plus λ|f|², on the active Dask client or else on threads."""
    settings, preprocessing = _settled(problem, asked, workspace)
    with stage("Training"), _blas_threads(int(settings.centers)):
        history, meter = RoundHistory(workspace), Meter()
        whitening = _whitening(problem, settings, preprocessing)
        items, terms, count = _machines(problem, asked, preprocessing, whitening, meter)
        shape = (float(settings.regularization), len(whitening), problem.offset, settings.seed)
        risk = Risk(items, terms, problem.loss, *shape)
        limit = MOST_ROUNDS if asked.rounds == AUTO else int(asked.rounds)
        last = history.run(
            first_step(risk), partial(newton_rounds, risk, tol=asked.tol), meter, limit
        )
    if not last.converged and asked.rounds == AUTO:
        best = min(row["residual"] for row in history.rows)
        raise ConvergenceError(
            f"Newton's method did not reach tol={asked.tol:g} in {last.round} rounds; its residual "
            f"came down to {best:.1e}. Raise tol or the regularization."
        )
    return Model(
        replace(settings, machines=count, rounds=last.round, centers=len(whitening)),
        preprocessing,
        whitening.basis.centers,
        whitening.coefficients(last.point[: len(whitening)]),
        history.rows,
        last.converged,
        list(problem.items.feature_names),
        list(problem.items.categorical),
        {"rows": problem.items.size, "width": problem.items.width},
        offset=float(last.point[len(whitening) :].sum()),
    )


def _settled(
    problem: Problem, asked: Settings, workspace: Workspace | None
) -> tuple[Settings, Preprocessing]:
    if asked.method not in (AUTO, _METHOD):
        raise InputError(f"{asked.method} solves least squares on labels alone. Leave method out.")
    size, centers, census = problem.items.size, asked.centers, problem.tuning.census
    if centers == "all" or (centers == AUTO and size <= _EXACT_ITEMS):
        centers = size
    counted = replace(asked, method=AUTO, machines=AUTO, centers=centers)
    if centers != AUTO:
        plan.plan(problem.items, counted)  # refuses what memory cannot hold
        plan.check_centers(census, counted)
    if centers != AUTO and asked.scale is None and not needs_search(asked):
        features = problem.tuning.features
        preprocessing = learn_preprocessing(features, census, scale=False)
        plan.plan(problem.items, counted, preprocessing.width)
        kernel = untuned_kernel(asked, preprocessing.points(features[:DISTANCE_ROWS]))
        return replace(counted, method=_METHOD, kernel=kernel), preprocessing
    job = settle(problem.proxy, counted, workspace, census)
    if centers == AUTO:
        chosen = _EXACT_ITEMS if job.settings.centers == "all" else int(job.settings.centers)
        centers = max(min(chosen, _MOST_AUTO_CENTERS), 2 * census.most_texts)
    settings = replace(job.settings, method=_METHOD, centers=centers)
    preprocessing = job.preparation.preprocessing
    del job  # and with it, its sample
    if asked.regularization == AUTO:
        with stage("Choosing the regularization"), _blas_threads(_TUNING_CENTERS):
            settings = replace(settings, regularization=_penalty(problem, settings, preprocessing))
    return settings, preprocessing


def _blas_threads(centers: int) -> AbstractContextManager[object]:
    """NumPy and SciPy each have a BLAS, whose idle threads slow the other on small work."""
    return threadpool_limits(1) if centers <= _THREADED_CENTERS else nullcontext()


def _penalty(problem: Problem, settings: Settings, preprocessing: Preprocessing) -> float:
    tuning = problem.tuning
    points, count = (
        preprocessing.points(tuning.features),
        max(_TUNING_CENTERS, tuning.census.most_texts),
    )
    whitening = _spanning(points, tuning.turns, min(int(settings.centers), count), settings)
    guess = float(settings.regularization) / problem.loss.width
    if problem.proxy is problem.items:  # then the proxy's λ is already for all the evidence
        guess /= tuning.share
    shape = (guess, len(whitening), problem.offset, settings.seed)
    risk = Risk(HeldItems(whitening, points), tuning.parts[0], problem.loss, *shape)
    return tune_penalty(risk, tuning.parts, tuning.turns) * tuning.share


def _whitening(problem: Problem, settings: Settings, preprocessing: Preprocessing) -> Whitening:
    count, size = int(settings.centers), problem.items.size
    features, turns = problem.tuning.features, problem.tuning.turns
    if count >= min(size, len(features)):
        order = np.random.default_rng(settings.seed).permutation(size)
        unpaired = features_at(problem.items, np.sort(order[:count]))
        if count >= size:
            features, turns = unpaired, None
        else:
            features = np.concatenate([features, unpaired])
            turns = None if turns is None else np.append(turns, np.full(count, np.inf))
    return _spanning(preprocessing.points(features), turns, count, settings)


def _spanning(points: Floats, turns: Floats | None, count: int, settings: Settings) -> Whitening:
    assert not isinstance(settings.kernel, str)
    return Whitening(settings.kernel, distinct_points(points, turns, count, settings.seed))


def _machines(
    problem: Problem,
    asked: Settings,
    preprocessing: Preprocessing,
    whitening: Whitening,
    meter: Meter,
) -> tuple[Items, LossTerms, int]:
    """A side that one machine does faster than a graph can be sent stays in this process."""
    table, shards = problem.items, problem.shards
    given = None if asked.machines == AUTO else int(asked.machines)
    items: Items
    if (
        given in (None, 1)
        and table.size * max(len(whitening), preprocessing.width) <= _HELD_ENTRIES
    ):
        points = preprocessing.points(features_at(table, np.arange(table.size)))
        items, count = HeldItems(whitening, points), 1
    else:
        count = given or int(np.clip(len(table.chunks), 2, _MOST_MACHINES))
        items = ItemMachines(table, preprocessing.points, whitening, count, meter)
        count = items.count
    if given in (None, 1) and len(shards) == 1:
        return items, shards[0].load().shifted(shards[0].start), count
    wanted = -(-sum(shard.size for shard in shards) // (2 * _TERMS_PER_MACHINE)) * 2
    return items, TermMachines(shards, given or min(wanted, _MOST_MACHINES), meter), count
