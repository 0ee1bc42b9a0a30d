"""Choosing what was left as "auto", by held-out error.

Candidates are compared on a small sample with few centres, and only the finalists on all of it.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from dlsrank.arrays import Floats
from dlsrank.kernels import DistanceKernel, Kernel, Linear, make_kernel
from dlsrank.progress import update
from dlsrank.rows import Rows
from dlsrank.training.inputs.fingerprints import column_keys
from dlsrank.training.inputs.preprocessing import RowTransform, stretched
from dlsrank.training.refinements.local_solves import FEW_CELLS, MANY_CELLS, try_local_solves
from dlsrank.training.refinements.neighbors import (
    Neighbors,
    OutOfFold,
    find_planes,
    folds_to_average,
)
from dlsrank.training.settings import AUTO, PUBLISHED, Settings
from dlsrank.training.tuning.folds import count_row_folds
from dlsrank.training.tuning.metric_learning import average_metric, median_distance
from dlsrank.training.tuning.rarity import PARTS, is_rare, subsample
from dlsrank.training.tuning.sampling import Sample, in_random_order, merge_repeats
from dlsrank.training.tuning.validation import Candidate, Trial, run_trials, with_moved_centers

SEARCH_ROWS = 40_000
MOST_CENTERS = 4000

_FIRST_KERNEL = "matern"
_WIDTHS = {"matern": 2.0, "laplacian": 2.0, "gaussian": 1.0}  # to start from, in median distances
_LEAST_ROWS = 10
_UNTESTED_PENALTY = 1e-3
_TRIAL_ROWS, _TRIAL_CENTERS, _FINAL_CENTERS = 10_000, 300, 700
_FOLDED_ROWS = 3600  # beyond two folds, this many rows in all of them
_ROWS_FOR_ONE_FOLD = 2500
_DECADES = range(-20, 5, 2)  # of λ, as steps
_MOST_METRIC_STEPS, _LATE_METRIC_STEPS = 8, 3
_MOST_METRIC_FEATURES, _MOST_LINEAR_FEATURES = 1000, 2500
_MOST_MOVED_FEATURES = 256
_DOUBLINGS_IN_A_MOVE = 3  # about the most that moving the centres is worth
_MOST_DOUBLINGS = 4
_SIGNIFICANT = 2.0  # standard errors, for a change that makes the model slower or less robust
_NEIGHBOR_SCALE = 0.05  # of the median distance
_COSTLY_MARGINS = (0.005, 0.05)  # if the last doubling of the centres saved so much, double again
_MOVED_MARGINS = (0.02, 0.05)  # the same after a move, when further doublings fade faster
_KERNEL_MARGIN = 0.01  # smoother kernels often gain little, and need float64 in every round
_STRONG_SHARE, _BLENDING = 0.8, 0.9  # where single cells leave less, blending them gains as well
_CLOSE = 1.25  # a trial on a few cells can overrate local solves by this factor
_NEIGHBOR_MARGIN = 0.01  # the share of the error that neighbour features must save
_NO_METRIC = np.empty(0)


class Refinements(IntEnum):
    """What a search may add to the published methods. Each includes those before it."""

    NONE = 0
    NEIGHBORS = 1
    LOCAL_SOLVES = 2


class Choice(NamedTuple):
    kernel: Kernel
    penalty: float
    centers: int  # as many as lower the held-out error
    metric: Floats  # for any neighbour features, followed by the prepared columns
    plain_labels: bool = False  # whether they do better as they are than as ranks
    neighbors: Neighbors | None = None
    local_ridge: float | None = None
    moved_centers: Floats | None = None  # the first of the `centers`, after the `metric`


def untuned_kernel(asked: Settings, points: Floats) -> Kernel:
    """What is left open becomes a Matérn kernel, as wide as the median distance."""
    if isinstance(asked.kernel, Kernel):
        return asked.kernel
    bandwidth = median_distance(points) if asked.bandwidth == AUTO else float(asked.bandwidth)
    return make_kernel(_FIRST_KERNEL if asked.kernel == AUTO else asked.kernel, bandwidth=bandwidth)


def needs_search(settings: Settings) -> bool:
    return settings.regularization == AUTO or settings.kernel == AUTO or _open_widths(settings)


def choose(
    sample: Sample,
    transform: RowTransform,
    settings: Settings,
    most_centers: int,
    refinements: Refinements,
    support: Callable[[], Rows],
) -> Choice:
    """The sample is raw. `support` gives the rows that neighbour features may average."""
    if sample.rows.size >= _LEAST_ROWS and (
        needs_search(settings) or AUTO in (settings.scale, settings.centers)
    ):
        search = _Search(sample, transform, settings, most_centers)
        if search.rows.size >= _LEAST_ROWS:
            return search.choose(refinements, support)
    points = transform.preprocessing.points(sample.rows.features[:_FINAL_CENTERS])
    penalty = _UNTESTED_PENALTY if settings.regularization == AUTO else settings.regularization
    return Choice(untuned_kernel(settings, points), float(penalty), most_centers, _NO_METRIC)


def _open_widths(settings: Settings) -> bool:
    named = isinstance(settings.kernel, str) and settings.kernel != Linear.name
    return named and settings.bandwidth == AUTO


class _Entry(NamedTuple):
    """A candidate, and how its rows were made."""

    candidate: Candidate
    plain_labels: bool = False
    neighbors: OutOfFold | None = None
    local_ridge: float | None = None
    local_share: float = 1.0  # of the error, that local solves would leave


class _Search:
    def __init__(
        self, sample: Sample, transform: RowTransform, settings: Settings, most_centers: int
    ) -> None:
        self._sample, self._transform, self._settings = sample, transform, settings
        self._most_centers, self._large_table = most_centers, sample.table_size > 2 * SEARCH_ROWS
        self._penalty = None if settings.regularization == AUTO else float(settings.regularization)
        self.rows = self._arranged(sample.rows)
        ranked = sample.rows._replace(labels=transform.targets.of(sample.rows))
        self._targets = self._arranged(ranked).labels
        self._points = transform.preprocessing.points(self.rows.features)
        # The standard errors that a gain must exceed. Rare rows are too few to show any.
        priorities = self.rows.priorities
        self._deviations = 0.0 if priorities is not None and is_rare(priorities).any() else 1.0

    def choose(self, refinements: Refinements, support: Callable[[], Rows]) -> Choice:
        settings, base = self._settings, _Entry(self._first())
        if not self._deviations:  # ranks can hide that a few rare rows have far higher labels
            plain = self._with_labels(base)
            base = plain if 2 * plain.candidate.loss < base.candidate.loss else base
        best = base.candidate
        learns_metric = settings.scale == AUTO and isinstance(best.trial.kernel, DistanceKernel)
        if learns_metric := learns_metric and self._points.shape[1] <= _MOST_METRIC_FEATURES:
            best = self._with_metric(best, _MOST_METRIC_STEPS)
        base = self._with_labels(base._replace(candidate=self._with_kernel(best)))
        first = base
        if refinements == Refinements.LOCAL_SOLVES:
            first = self._with_local_solves(base)
        if refinements and (near := self._with_neighbors(base)):
            if learns_metric:
                near = near._replace(candidate=self._with_metric(near.candidate, 1))
            # Both fit fine structure, so only the better of the two is kept.
            share = near.candidate.loss / (base.candidate.loss or 1.0)
            if first.local_ridge and first.local_share <= share < _CLOSE * first.local_share:
                first = self._with_local_solves(base, MANY_CELLS)
            if not first.local_ridge or share < first.local_share:
                first = near
        finalists = [first, *self._linear(base, first)]
        if self._penalty is None or settings.centers == AUTO:
            finalists = self._on_all_rows(finalists)
        # The linear kernel loses ties, since it gains less from the rows outside the sample.
        winner = finalists[-1 if finalists[-1].candidate.beats(finalists[0].candidate) else 0]
        learns_metric = learns_metric and not isinstance(winner.candidate.trial.kernel, Linear)
        winner = self._with_finer_detail(winner, base, learns_metric, bool(refinements))
        return self._choice(winner, base.candidate, support)

    def _with_finer_detail(
        self, entry: _Entry, base: _Entry, learns_metric: bool, may_move: bool
    ) -> _Entry:
        """Add local solves, moved centres or more centres, whichever lowers the error most."""
        best, share, ridge = entry.candidate, 1.0, None
        doubled = best.loss / best.halved_loss if best.halved_loss else 1.0
        scarce, at_best = doubled < 1 - _COSTLY_MARGINS[-1], doubled**_DOUBLINGS_IN_A_MOVE
        if entry.local_ridge:
            share, ridge = try_local_solves(best.fits[0], best.trial.rows)
            if share > at_best and entry.local_share < _STRONG_SHARE:  # the two trials disagree
                share, ridge = try_local_solves(best.fits[0], best.trial.rows, MANY_CELLS)
        entry = entry._replace(local_ridge=None)
        # A move costs a few seconds, which fewer centres soon repay on a large table.
        pays = scarce or (self._large_table and doubled < 1 - _COSTLY_MARGINS[0])
        if may_move and learns_metric and pays and share > at_best:
            moved = self._with_moved_centers(entry, base)
            if moved and moved.candidate.loss < _blended(share) * best.loss:
                return moved
        if share < doubled:  # more centres cost less, and so win ties
            return entry._replace(local_ridge=ridge)
        return self._refined(entry, learns_metric) if scarce else entry

    def _arranged(self, rows: Rows) -> Rows:
        """The rows to search on, in an order that does not depend on their labels."""
        if self._sample.weighted and rows.groups is None:
            # One case's row of clicks and its row of non-clicks must not fall in different folds.
            merged = merge_repeats(rows, whatever_the_label=True)
            rows = in_random_order(merged, self._settings.seed)
        return subsample(rows, SEARCH_ROWS)

    def _prepared(
        self, count: int, plain_labels: bool = False, neighbors: OutOfFold | None = None
    ) -> Rows:
        """About `count` rows of the sample, preprocessed but for the metric."""
        rows = subsample(self.rows._replace(labels=np.arange(self.rows.size, dtype=float)), count)
        places = rows.labels.astype(int)
        points, labels = self._points[places], self.rows.labels[places]
        if neighbors:
            points = np.hstack([neighbors.means(rows._replace(labels=labels)), points])
        labels = labels - self._transform.targets.offset if plain_labels else self._targets[places]
        return rows._replace(features=points, labels=labels)

    def _kernel(self, name: str | Kernel) -> Kernel:
        kernel = untuned_kernel(replace(self._settings, kernel=name), self._points)
        widened = _open_widths(self._settings) and kernel.name in _WIDTHS
        return _scaled(kernel, _WIDTHS[kernel.name]) if widened else kernel

    def _first(self) -> Candidate:
        rows, kernel = self._prepared(_TRIAL_ROWS), self._kernel(self._settings.kernel)
        usual = min(_TRIAL_CENTERS, max(rows.size // 5, _TRIAL_CENTERS // 2))
        centers = min(self._most_centers, max(usual, self._sample.stats.most_texts))
        metrics = [_NO_METRIC] * min(count_row_folds(rows), max(2, _FOLDED_ROWS // rows.size))
        return run_trials([Trial(rows, kernel, centers, metrics, _DECADES, self._penalty)])[0]

    def _with_metric(self, best: Candidate, steps: int) -> Candidate:
        for _ in range(steps):
            (new,) = _tried(best, "a metric", _near(best, 2)._replace(metrics=best.fits))
            best, old = new if new.beats(best, 0.0) else best, best
            if not new.beats(old, self._deviations):
                break
        return best

    def _with_kernel(self, best: Candidate) -> Candidate:
        """Try the other kernels and the next bandwidths, and go on from any clear winner."""
        names = list(_WIDTHS) if self._settings.kernel == AUTO else []
        kernels, seen = list(map(self._kernel, names)), {best.trial.kernel}
        for _ in range(1 + _MOST_DOUBLINGS):
            if _open_widths(self._settings):
                kernels += [_scaled(best.trial.kernel, factor) for factor in (2, 0.5)]
            trials = [
                _near(best, 6)._replace(kernel=kernel) for kernel in kernels if kernel not in seen
            ]
            seen, kernels = seen | set(kernels), []
            new = min(_tried(best, "kernels", *trials), key=lambda other: other.loss, default=best)
            if not new.beats(best, self._deviations, _KERNEL_MARGIN):
                break
            best = new
        return best

    def _with_labels(
        self, entry: _Entry, count: int | None = None, steps: range = _DECADES
    ) -> _Entry:
        """Try the raw labels, since ranking them distorts an additive target."""
        best = entry.candidate
        if not self._may_be_plain(entry):
            return entry
        rows = self._prepared(count or _TRIAL_ROWS, plain_labels=True)
        (new,) = _tried(best, "the labels as they are", best.trial._replace(rows=rows, steps=steps))
        return _Entry(new, True) if new.beats(best, _SIGNIFICANT * self._deviations) else entry

    def _may_be_plain(self, entry: _Entry) -> bool:
        ranked = not entry.plain_labels and self._transform.targets.knots.size > 0
        return ranked and not self._penalty

    def _linear(self, base: _Entry, rival: _Entry) -> list[_Entry]:
        """The linear kernel as a finalist, if it beats the `rival`."""
        asked, best = self._settings, rival.candidate
        left_open = {asked.kernel, asked.bandwidth, asked.centers} == {AUTO}
        too_wide = self._points.shape[1] > _MOST_LINEAR_FEATURES
        if not left_open or too_wide or asked.method in PUBLISHED or rival.local_ridge:
            return []
        metrics, steps = [_NO_METRIC] * len(best.fits), _DECADES[2:-1]
        trial = base.candidate.trial._replace(kernel=Linear(), metrics=metrics, steps=steps)
        (new,) = _tried(best, "the linear kernel", trial)
        return [self._with_labels(base._replace(candidate=new))] if new.beats(best, 0.0) else []

    def _with_local_solves(self, base: _Entry, cells: int = FEW_CELLS) -> _Entry:
        update("trying local solves")
        rows = self._prepared(self.rows.size, base.plain_labels)
        share, ridge = try_local_solves(base.candidate.fits[0], rows, cells)
        return base._replace(local_ridge=ridge, local_share=_blended(share))

    def _with_neighbors(self, base: _Entry) -> _Entry | None:
        best, stats, weighted = base.candidate, self._sample.stats, self._sample.weighted
        rows = self.rows._replace(labels=self._targets)
        residuals = self._residuals(base, self._points, self.rows.labels, self._targets)
        folds, texts = folds_to_average(self.rows, weighted), list(stats.texts)
        varied = np.flatnonzero((stats.lowest < stats.highest)[:_MOST_METRIC_FEATURES])
        columns = varied[column_keys(rows.features[:_FINAL_CENTERS])[varied].argsort()].tolist()
        planes = find_planes(rows, residuals, folds, texts, columns)
        planes += [
            [column] for column in columns if column in stats.averaged and [column] not in planes
        ]
        if not planes:
            return None
        near = OutOfFold(Neighbors.of(planes, texts, rows, residuals, folds), weighted)
        scale = _NEIGHBOR_SCALE * median_distance(
            stretched(self._points[:500], best.fits[0].metric)
        )
        stretch, plain = scale * np.eye(near.neighbors.width), np.eye(self._points.shape[1])
        metrics = [block_diag(stretch, f.metric if f.metric.size else plain) for f in best.fits]
        wider = self._prepared(_TRIAL_ROWS, base.plain_labels, near)
        (new,) = _tried(best, "neighbours", _near(best, 6)._replace(rows=wider, metrics=metrics))
        # A sample has few rows of each text, and so understates what their means are worth.
        unseen = stats.averaged and self._large_table
        kept = (
            not best.beats(new, _SIGNIFICANT)
            if unseen
            else new.beats(best, _SIGNIFICANT, _NEIGHBOR_MARGIN)
        )
        return base._replace(candidate=new, neighbors=near) if kept else None

    def _residuals(self, base: _Entry, points: Floats, labels: Floats, targets: Floats) -> Floats:
        return (labels if base.plain_labels else targets) - base.candidate.fits[0].scores(points)

    def _on_all_rows(self, entries: list[_Entry]) -> list[_Entry]:
        trials = []
        for best, plain_labels, neighbors, *_ in entries:
            rows, trial = self._prepared(self.rows.size, plain_labels, neighbors), best.trial
            metrics = [fit.metric for fit in best.fits]
            if rows.size >= PARTS * _ROWS_FOR_ONE_FOLD:
                metrics = [average_metric(metrics)]
            centers = min(self._most_centers, max(trial.centers, _FINAL_CENTERS))
            steps = range(max(best.step - 3, _DECADES[0]), best.step + 2)
            trials.append(Trial(rows, trial.kernel, centers, metrics, steps, self._penalty, True))
        larger = _tried(entries[0].candidate, "all the rows", *trials)
        return [
            entry._replace(candidate=grown) for entry, grown in zip(entries, larger, strict=True)
        ]

    def _with_moved_centers(self, entry: _Entry, base: _Entry) -> _Entry | None:
        """Half of the centres move. The other half, which are rows, show whether more would pay."""
        best, rivals = entry.candidate, [entry]
        if len(best.fits) > 1 or best.trial.rows.features.shape[1] > _MOST_MOVED_FEATURES:
            return None
        if entry.neighbors and not self._sample.stats.averaged:  # moving may replace them
            rivals.insert(0, base)
        elif not entry.neighbors and self._may_be_plain(entry):
            rivals.append(entry._replace(plain_labels=True))
        update(f"held-out error {best.loss:.4f}, moving the centres")
        trials = [
            _near(best, 6)._replace(
                rows=self._prepared(self.rows.size, rival.plain_labels, rival.neighbors),
                centers=best.trial.centers // 2,
                metrics=[average_metric([fit.metric for fit in rival.candidate.fits])],
                also_halved=False,
            )
            for rival in rivals
        ]
        halves = run_trials(with_moved_centers(trials, best.penalty))
        kept = int(halves[-1].beats(halves[0], _SIGNIFICANT * self._deviations))
        (new,) = run_trials([_near(halves[kept], 2)._replace(centers=best.trial.centers)])
        # On a large table a move makes the model cheaper, so a smaller gain will do.
        if not new.beats(best, 1.0 if self._large_table else _SIGNIFICANT):
            return None
        return rivals[kept]._replace(candidate=new._replace(halved_loss=halves[kept].loss))

    def _refined(self, entry: _Entry, learns_metric: bool) -> _Entry:
        """Tune the metric and the kernel again, where the first trials had too few centres."""
        steps = _LATE_METRIC_STEPS * learns_metric
        best = self._with_metric(entry.candidate, steps)
        if self._settings.kernel == AUTO and best.trial.kernel.name == _FIRST_KERNEL:
            smooth = _near(best, 4)._replace(kernel=self._kernel("gaussian"))
            (new,) = _tried(best, "a smoother kernel", smooth)
            best = self._with_metric(new, steps) if new.beats(best, 1.0, _KERNEL_MARGIN) else best
        entry = entry._replace(candidate=best)
        if entry.neighbors:  # they were made from the present labels, which must stay
            return entry
        return self._with_labels(entry, self.rows.size, range(best.step - 2, best.step + 3))

    def _choice(self, winner: _Entry, base: Candidate, support: Callable[[], Rows]) -> Choice:
        best, neighbors = winner.candidate, winner.neighbors and winner.neighbors.neighbors
        if neighbors and self.rows.size < self._sample.table_size:
            rows = support()
            prepared, folds = self._transform(rows), folds_to_average(rows, self._sample.weighted)
            entry, targets = winner._replace(candidate=base), prepared.labels
            residuals = self._residuals(entry, prepared.features, rows.labels, targets)
            rows = rows._replace(labels=targets)
            neighbors = Neighbors.of(neighbors.planes, neighbors.texts, rows, residuals, folds)
        margins = _COSTLY_MARGINS if best.trial.moved is None else _MOVED_MARGINS
        doublings = sum(best.loss < best.halved_loss * (1 - margin) for margin in margins)
        # A table far larger than its sample can use more centres than the sample could.
        doublings = (0 if winner.local_ridge else doublings) + self._large_table
        # The best ridge, λn, stays about the same as rows are added.
        share = (1 - 1 / PARTS) * best.trial.rows.centering.total / self._sample.table_total
        return Choice(
            best.trial.kernel,
            self._penalty or best.penalty * share,
            min(best.trial.centers * 2**doublings, self._most_centers),
            average_metric([fit.metric for fit in best.fits]),
            winner.plain_labels,
            neighbors,
            winner.local_ridge,
            best.trial.moved,
        )


def _tried(near: Candidate, change: str, *trials: Trial) -> list[Candidate]:
    update(f"held-out error {near.loss:.4f}, trying {change}")
    return run_trials(trials) if trials else []


def _blended(share: float) -> float:
    return share * _BLENDING if share < _STRONG_SHARE else share


def _near(best: Candidate, reach: int) -> Trial:
    """Its trial again, on the decades of λ within so many steps of its own."""
    return best.trial._replace(steps=[step for step in _DECADES if abs(step - best.step) <= reach])


def _scaled(kernel: Kernel, factor: float) -> Kernel:
    return replace(kernel, bandwidth=factor * kernel.describe()["bandwidth"])  # type: ignore[call-arg]
