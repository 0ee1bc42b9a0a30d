"""Choosing the settings that were left as "auto", one at a time, by held-out error."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import DistanceKernel, Kernel, Linear, make_kernel
from dlsrank.progress import update
from dlsrank.rows import Rows
from dlsrank.training.line_search import DOWN, UP, line_search
from dlsrank.training.metric import average_metric, median_distance, stretch_for
from dlsrank.training.rarity import subsample
from dlsrank.training.sampling import Sample, in_random_order, merge_repeats
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.validation import FIRST_STEP, Candidate, Fold, fit_candidate, make_folds

SEARCH_ROWS = 40_000
MOST_CENTERS = 4000

_FIRST_KERNEL, _OTHER_KERNELS = "matern", ("laplacian", "gaussian")
_LEAST_ROWS = 10
_UNTESTED_PENALTY = 1e-3
_MOST_TRIED_CENTERS = 2000
_ROWS_FOR_ONE_FOLD = 2500
_MOST_METRIC_STEPS = 8
_MOST_METRIC_FEATURES = 1000
_MOST_DOUBLINGS = 5
_MARGIN = 0.001  # the share of the error that a change must save
_COSTLY_MARGIN = 0.004  # and that twice the centres must


class Choice(NamedTuple):
    kernel: Kernel
    penalty: float
    centers: int  # as many as lowered the held-out error
    metric: Floats


def untuned_kernel(asked: Settings, points: Floats) -> Kernel:
    """What is left open becomes a Matérn kernel, as wide as the median distance."""
    if isinstance(asked.kernel, Kernel):
        return asked.kernel
    bandwidth = median_distance(points) if asked.bandwidth == AUTO else float(asked.bandwidth)
    return make_kernel(_FIRST_KERNEL if asked.kernel == AUTO else asked.kernel, bandwidth=bandwidth)


def needs_search(settings: Settings) -> bool:
    return settings.regularization == AUTO or settings.kernel == AUTO or _open_widths(settings)


def choose(drawn: Sample, settings: Settings, most_centers: int) -> Choice:
    """The sample's rows are prepared."""
    sample = drawn.rows
    if drawn.weighted and sample.groups is None:
        # Rows that count clicks and non-clicks for one case would mislead from opposite folds.
        sample = in_random_order(merge_repeats(sample, whatever_the_label=True), settings.seed)
    search = _Search(subsample(sample, SEARCH_ROWS), settings)
    kernel = untuned_kernel(settings, sample.features)
    metric_open = settings.scale == AUTO and isinstance(kernel, DistanceKernel)
    count_open = settings.centers == AUTO
    if sample.size < _LEAST_ROWS or not (needs_search(settings) or metric_open or count_open):
        return Choice(kernel, search.penalty or _UNTESTED_PENALTY, most_centers, np.empty(0))

    best = search.first_trial(kernel, drawn.stats.most_texts, most_centers)
    if metric_open and sample.features.shape[1] <= _MOST_METRIC_FEATURES:
        best = search.learn_metric(best)
    best = search.walk_bandwidth(best)
    if settings.kernel == AUTO:
        best = search.try_other_kernels(best)
    metrics = [fold.metric for fold in best.folds if fold.metric is not None]
    metric = average_metric(metrics) if metrics else np.empty(0)
    centers = most_centers
    if search.penalty is None or count_open:
        best, centers = search.add_centers(best, most_centers)

    # The best ridge, λn, stays about the same as rows are added.
    share = best.folds[0].train.centering.total / drawn.table_total
    return Choice(best.kernel, search.penalty or best.penalty * share, centers, metric)


def _open_widths(settings: Settings) -> bool:
    named = isinstance(settings.kernel, str) and settings.kernel != Linear.name
    return named and settings.bandwidth == AUTO


class _Search:
    def __init__(self, rows: Rows, settings: Settings) -> None:
        self._rows, self._settings = rows, settings
        self.penalty = None if settings.regularization == AUTO else float(settings.regularization)

    def first_trial(self, kernel: Kernel, least_centers: int, most_centers: int) -> Candidate:
        usual = int(np.clip(self._rows.size // 16, 250, 1000))
        centers = min(most_centers, max(usual, least_centers))
        return fit_candidate(kernel, centers, make_folds(self._rows), FIRST_STEP, self.penalty)

    def learn_metric(self, best: Candidate) -> Candidate:
        for _ in range(_MOST_METRIC_STEPS if best.fits else 0):
            folds = [
                fold.stretched(stretch_for(*fit, fold.train))
                for fold, fit in zip(best.folds, best.fits, strict=True)
            ]
            trial = self._trial(best, "a learned metric", folds=folds)
            if not trial.beats(best, _MARGIN):
                break
            best = trial
        return best

    def walk_bandwidth(self, best: Candidate) -> Candidate:
        def neighbor(near: Candidate, direction: int) -> Candidate:
            bandwidth = 2.0**direction * near.kernel.describe()["bandwidth"]
            kernel = replace(near.kernel, bandwidth=bandwidth)  # type: ignore[call-arg]
            return self._trial(near, f"bandwidth {bandwidth:.3g}", kernel)

        room = dict.fromkeys((UP, DOWN), _MOST_DOUBLINGS if _open_widths(self._settings) else 0)
        return line_search(best, neighbor, lambda new, old, _: new.beats(old, _MARGIN), room)

    def try_other_kernels(self, best: Candidate) -> Candidate:
        asked = (replace(self._settings, kernel=name) for name in _OTHER_KERNELS)
        kernels = (untuned_kernel(settings, self._rows.features) for settings in asked)
        others = (self._trial(best, kernel.name, kernel) for kernel in kernels)
        rival = self.walk_bandwidth(min(others, key=lambda trial: trial.loss))
        return rival if rival.beats(best, 0.0) else best

    def add_centers(self, best: Candidate, most_centers: int) -> tuple[Candidate, int]:
        """Double the centres while that pays. The last doubling is too costly to try."""
        limit = min(most_centers, _MOST_TRIED_CENTERS, best.folds[0].train.size)
        if len(best.folds) > 1 and best.folds[0].held_out.size >= _ROWS_FOR_ONE_FOLD:
            best = self._trial(best, "one fold", folds=best.folds[:1])
        while best.centers < limit:
            centers = min(2 * best.centers, limit)
            trial = self._trial(best, f"{centers} centres", centers=centers)
            if not trial.beats(best, _COSTLY_MARGIN):
                best = trial if trial.beats(best, 0.0) else best
                return best, best.centers
            best = trial
        return best, min(2 * best.centers, most_centers)

    def _trial(
        self,
        near: Candidate,
        change: str,
        kernel: Kernel | None = None,
        folds: list[Fold] | None = None,
        centers: int | None = None,
    ) -> Candidate:
        update(f"held-out error {near.loss:.4f}, trying {change}")
        candidate = (kernel or near.kernel, centers or near.centers, folds or near.folds)
        return fit_candidate(*candidate, near.step, self.penalty)
