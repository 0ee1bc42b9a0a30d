"""Scoring kernels on held-out training rows, each at its best regularization."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import starmap
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats
from dlsrank.cluster.placement import placed
from dlsrank.cluster.tasks import compute, task
from dlsrank.errors import ConvergenceError
from dlsrank.kernels import Basis, DistanceKernel, Kernel
from dlsrank.rows import Rows
from dlsrank.solvers.moments import NormalEquations, scatter, transform_for
from dlsrank.solvers.ranks import ranks_within
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.inputs.preprocessing import stretched
from dlsrank.training.refinements.moving_centers import move_centers
from dlsrank.training.tuning.folds import row_fold
from dlsrank.training.tuning.metric_learning import column_scales, stretch_for
from dlsrank.training.tuning.penalty import best_on_path
from dlsrank.training.tuning.rarity import with_rare
from dlsrank.training.tuning.sampling import spread_centers

_LEAST_ROWS_TO_SEND, _MOST_BYTES_TO_SEND = 2000, 2**24
_LEAST_ROWS_FOR_TASKS = 100
_ROUNDING_ALLOWED = 1e-7
# If the last doubling of the centres saved so much, double again. After a move, gains fade faster.
_DOUBLING_MARGINS = (0.005, 0.05), (0.02, 0.05)


class FoldFit(NamedTuple):
    """A function, of points that are first multiplied by `metric` unless that is empty."""

    metric: Floats
    basis: Basis
    coefficients: Floats

    def scores(self, points: Floats) -> Floats:
        return self.basis.apply(stretched(points, self.metric), self.coefficients)


class Trial(NamedTuple):
    """What to fit on each fold of `rows`, which are prepared but for the metric."""

    rows: Rows
    kernel: Kernel
    centers: int
    # One for each fold. Given a `FoldFit`, first update its metric from its gradients.
    metrics: Sequence[Floats | FoldFit]
    # λ is given, or else is 10^(step/2) times the features' variance in the kernel's space.
    steps: Sequence[int]
    penalty: float | None
    also_halved: bool = False
    moved: Floats | None = None  # the first of the centres, after the single fold's metric


class Candidate(NamedTuple):
    """A trial at its best λ. The arrays have a value for each held-out row of each fold."""

    trial: Trial
    fits: list[FoldFit]
    step: int
    penalty: float
    errors: Floats  # squared and on pairs, as shares of the whole error of predicting nothing
    scores: list[Floats]
    halved_loss: float  # with half the centres, if that was asked for

    @property
    def loss(self) -> float:
        return float(self.errors.sum())

    @property
    def doublings(self) -> int:
        """How often to double the centres, by what their last doubling saved."""
        margins = _DOUBLING_MARGINS[self.trial.moved is not None]
        return sum(self.loss < self.halved_loss * (1 - margin) for margin in margins)

    def rank_errors(self) -> Floats:
        return self._by(rank_errors)

    def rare_rows(self) -> Array | bool:
        """Among those held out. A rare row changes the errors of its whole group."""
        return self.trial.rows.priorities is not None and self._by(lambda rows, _: with_rare(rows))

    def rescored(self, scores: list[Floats]) -> "Candidate":
        """With other scores for the held-out rows."""
        new, nothing = (self._replace(scores=own) for own in (scores, [0 * s for s in scores]))
        baseline = nothing._by(squared_errors).sum() or 1.0
        return new._replace(errors=new._by(squared_errors) / baseline)

    def _by(self, errors_of: Callable[[Rows, Floats], Floats]) -> Floats:
        rows = self.trial.rows._replace(features=self.trial.rows.labels)  # no features to copy
        held_out = (row_fold(rows, k).held_out for k in range(len(self.scores)))
        return np.concatenate(list(map(errors_of, held_out, self.scores)))


def squared_errors(rows: Rows, scores: Floats) -> Floats:
    return rows.centering.root(rows.labels - scores) ** 2


def rank_errors(rows: Rows, scores: Floats) -> Floats:
    """How far each row's rank is from that of the rows which belong at its place.

    Their sum follows the misranking, which a few wild rows do not dominate as they do squares.
    """
    edges, weights = rows.centering
    ranks, groups = ranks_within(rows.labels, edges), np.repeat(edges[:-1], np.diff(edges))
    due = np.empty(rows.size)
    due[np.lexsort((scores, groups))] = ranks[np.lexsort((ranks, groups))]
    return np.asarray(weights * abs(ranks - due))


def saves(
    new: Floats, old: Floats, margin: float, deviations: float, exempt: Array | bool = False
) -> bool:
    """Whether the rows' errors fell by this share, and by so many standard errors of those
    that are not `exempt`.
    """
    noise = np.where(exempt, 0, gains := old - new).std() * len(gains) ** 0.5
    return bool(gains.sum() > max(margin * old.sum(), deviations * noise))


class RidgePath:
    """A fold's sums for one kernel, after which each λ costs one small solve."""

    def __init__(
        self, kernel: Kernel, rows: Rows, centers: Floats, rounding_allowed: float
    ) -> None:
        self._whitening = Whitening(kernel, centers)
        self.basis = self._whitening.basis
        transform = transform_for(self._whitening, rounding_allowed)
        total = scatter(self.basis, rows, transform)
        self.sums = NormalEquations.of(total, self._whitening, transform is not None)

    def coefficients(self, penalty: float, halved: bool = False) -> Floats:
        """The first whitened coordinates span the first centres, so `halved` needs no new sums."""
        count = -(-len(self.basis) // (1 + halved))
        point = np.zeros(len(self.basis))
        sums = NormalEquations(self.sums.gram[:count, :count], self.sums.cross[:count])
        point[:count] = sums.solve(penalty)
        return self._whitening.coefficients(point)


def run_trials(trials: Sequence[Trial]) -> list[Candidate]:
    """In parallel, with a task for each fold of each trial."""
    calls = [
        (t._replace(metrics=[metric]), k) for t in trials for k, metric in enumerate(t.metrics)
    ]
    paths: Iterator[_Path] = starmap(_path, calls)
    if trials[0].rows.size >= _LEAST_ROWS_FOR_TASKS:
        with tasks_on(trials[0].rows):
            paths = iter(compute(task("try settings", _path, *call) for call in calls))
    return [_best_of(trial, [next(paths) for _ in trial.metrics]) for trial in trials]


def with_column_metrics(trial: Trial) -> Trial:
    """In parallel. Each fold gets a diagonal metric, from its training rows alone."""
    folds = (row_fold(trial.rows, k).train for k in range(len(trial.metrics)))
    with tasks_on(trial.rows):
        scales = compute(task("weigh columns", column_scales, rows) for rows in folds)
    return trial._replace(metrics=list(map(np.diag, scales)))


def with_moved_centers(trials: Sequence[Trial], penalty: float) -> list[Trial]:
    """In parallel. Each trial has one fold, and only its training rows move the centres."""
    with tasks_on(trials[0].rows):
        return compute(task("move centres", _moved, trial, penalty) for trial in trials)


def tasks_on(rows: Rows) -> AbstractContextManager[None]:
    """Rows that take longer to send to a cluster than to work on stay in this process."""
    worth_it = rows.size >= _LEAST_ROWS_TO_SEND and rows.features.nbytes <= _MOST_BYTES_TO_SEND
    return placed(worth_sending=worth_it)


class _Path(NamedTuple):
    """One fold's answer. The arrays have a row for each λ."""

    fit: FoldFit
    penalties: Floats
    scores: Floats
    errors: Floats
    halved_errors: Floats  # summed
    baseline: float


def _path(trial: Trial, k: int) -> _Path:
    (metric,), (train, held_out) = trial.metrics, row_fold(trial.rows, k)
    if isinstance(fit := metric, FoldFit):
        seen = train._replace(features=stretched(train.features, fit.metric))
        stretch = stretch_for(fit.basis, fit.coefficients, seen)
        metric = fit.metric @ stretch if fit.metric.size else stretch
    assert not isinstance(metric, FoldFit)
    train = train._replace(features=stretched(train.features, metric))
    centers = spread_centers(train, trial.centers, trial.moved)
    path = RidgePath(trial.kernel, train, centers, _ROUNDING_ALLOWED)
    variance = float(np.trace(path.sums.gram)) or 1.0
    steps = np.array(trial.steps)
    penalties = np.array([trial.penalty]) if trial.penalty else variance * 10.0 ** (steps / 2)
    halves = (False, True)[: 1 + trial.also_halved]
    coefficients = np.zeros((len(halves), len(penalties), len(path.basis)))
    for index, penalty in enumerate(penalties):
        with suppress(ConvergenceError):  # then it predicts nothing
            coefficients[:, index] = [path.coefficients(penalty, half) for half in halves]
    scores = path.basis.apply(stretched(held_out.features, metric), np.vstack(list(coefficients)))
    centering, count = held_out.centering, len(penalties)
    errors = np.ascontiguousarray((held_out.labels - np.vstack([scores, 0 * scores[0]])).T)
    centering.root_in_place(errors)
    errors = errors.T**2
    fit, halved = FoldFit(metric, path.basis, coefficients[0]), errors[-1 - count : -1].sum(axis=1)
    return _Path(fit, penalties, scores[:count], errors[:count], halved, errors[-1].sum())


def _moved(trial: Trial, penalty: float) -> Trial:
    (metric,), train = trial.metrics, row_fold(trial.rows, 0).train
    assert isinstance(trial.kernel, DistanceKernel) and not isinstance(metric, FoldFit)
    train = train._replace(features=stretched(train.features, metric))
    moved = move_centers(trial.kernel, spread_centers(train, trial.centers), train, penalty)
    metric = metric @ moved.stretch if metric.size else moved.stretch
    return trial._replace(metrics=[metric], moved=moved.centers)


def _best_of(trial: Trial, paths: list[_Path]) -> Candidate:
    baseline = sum(path.baseline for path in paths) or 1.0
    errors = np.nan_to_num(np.hstack([path.errors for path in paths]), nan=np.inf) / baseline
    best = best_on_path(errors.sum(axis=1))
    fits = [path.fit._replace(coefficients=path.fit.coefficients[best]) for path in paths]
    return Candidate(
        trial._replace(metrics=[fit.metric for fit in fits]),
        fits,
        trial.steps[best],
        float(np.mean([path.penalties[best] for path in paths])),
        errors[best],
        [path.scores[best] for path in paths],
        float(np.sum([path.halved_errors for path in paths], axis=0).min() / baseline),
    )
