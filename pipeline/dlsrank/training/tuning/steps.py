"""The steps of the search. Each proposes changes to the best contender, and none judges them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from dlsrank.arrays import Floats
from dlsrank.kernels import DistanceKernel, Kernel, Linear
from dlsrank.training.inputs.fingerprints import column_keys
from dlsrank.training.inputs.preprocessing import stretched
from dlsrank.training.refinements.local_solves import held_out_corrections, screened_ridge
from dlsrank.training.refinements.neighbors import (
    Neighbors,
    OutOfFold,
    find_planes,
    folds_to_average,
)
from dlsrank.training.settings import AUTO, PUBLISHED
from dlsrank.training.tuning.contest import (
    COSTLY,
    Contender,
    Contest,
    Refinements,
    open_width,
    untuned_kernel,
    widened,
)
from dlsrank.training.tuning.folds import count_row_folds
from dlsrank.training.tuning.metric_learning import average_metric, median_distance
from dlsrank.training.tuning.rarity import PARTS
from dlsrank.training.tuning.validation import (
    Candidate,
    Trial,
    run_trials,
    with_column_metrics,
    with_moved_centers,
)

TRIAL_ROWS, TRIAL_CENTERS, FINAL_CENTERS = 10_000, 300, 700
_WIDTHS = {"matern": 2.0, "laplacian": 2.0, "gaussian": 1.0}  # to start from, in median distances
_FOLDED_ROWS = 3600  # beyond two folds, this many rows in all of them
_ROWS_FOR_ONE_FOLD = 2500
_DECADES = range(-20, 5, 2)  # of λ, as steps
_MANY_COLUMNS = 6  # among fewer, the metric finds those that matter by itself
_MOST_METRIC_FEATURES, _MOST_LINEAR_FEATURES, _MOST_MOVED_FEATURES = 1000, 2500, 256
_NEIGHBOR_SCALE = 0.05  # of the median distance
_MOST_LEFT_BY_CELLS = 0.97  # of their error, for all cells to be tried
_NO_METRIC = np.empty(0)


class SearchStep(NamedTuple):
    """It is taken again while a proposal is accepted, up to so many `times`.

    Where it is `presumed`, its proposal stands unless the present contender is accepted over it.
    """

    name: str
    propose: Callable[[Contest, Contender], list[Contender]]
    times: int = 1
    least_gain: float = 0.001  # as a share of the error
    presumed: Callable[[Contest], bool] = lambda _: False


def first_contender(contest: Contest) -> Contender:
    rows, kernel = contest.prepared(TRIAL_ROWS), _kernel(contest, contest.settings.kernel)
    usual = min(TRIAL_CENTERS, max(rows.size // 5, TRIAL_CENTERS // 2))
    centers = min(contest.most_centers, max(usual, contest.sample.stats.most_texts))
    metrics = [_NO_METRIC] * min(count_row_folds(rows), max(2, _FOLDED_ROWS // rows.size))
    trial = Trial(rows, kernel, centers, metrics, _DECADES, contest.penalty)
    return Contender(run_trials([trial])[0])


def on_all_rows(contest: Contest, contender: Contender) -> Contender:
    """The same contender on the whole sample and more centres, with λ in half decades."""
    best, trial = contender.candidate, contender.candidate.trial
    rows = contest.prepared(contest.rows.size, contender.plain_labels, contender.neighbors)
    metrics = [fit.metric for fit in best.fits]
    if rows.size >= PARTS * _ROWS_FOR_ONE_FOLD:
        metrics = [average_metric(metrics)]
    centers = min(contest.most_centers, max(trial.centers, FINAL_CENTERS))
    steps = range(max(best.step - 3, _DECADES[0]), best.step + 2)
    larger = Trial(rows, trial.kernel, centers, metrics, steps, contest.penalty, also_halved=True)
    return _tried(contender, larger)[0]


def residuals_of(base: Candidate, points: Floats, labels: Floats) -> Floats:
    return labels - base.fits[0].scores(points)


def _metric(contest: Contest, contender: Contender) -> list[Contender]:
    if not _learns_metric(contest, contender):
        return []
    best = contender.candidate
    return _tried(contender, _near(best, 4)._replace(metrics=best.fits))


def _few_columns(contest: Contest, contender: Contender) -> list[Contender]:
    """A fresh start, since a metric that begins from all columns alike can miss a few together."""
    if not _learns_metric(contest, contender) or contest.points.shape[1] < _MANY_COLUMNS:
        return []
    trial = contender.candidate.trial._replace(steps=_DECADES)
    return _tried(contender, with_column_metrics(trial))


def _kernels(contest: Contest, contender: Contender) -> list[Contender]:
    best, settings = contender.candidate, contest.settings
    names = [name for name in _WIDTHS if settings.kernel == AUTO and name != best.trial.kernel.name]
    kernels = [_kernel(contest, name) for name in names]
    kernels += [widened(best.trial.kernel, factor) for factor in (2, 0.5) if open_width(settings)]
    tried = _tried(contender, *(_near(best, 6)._replace(kernel=kernel) for kernel in kernels))
    return sorted(tried, key=lambda other: other.candidate.loss)[:1]


def _plain_labels(contest: Contest, contender: Contender) -> list[Contender]:
    """Ranking the labels distorts an additive target."""
    if not _may_be_plain(contest, contender):
        return []
    rows = contest.prepared(TRIAL_ROWS, plain_labels=True)
    trial = contender.candidate.trial._replace(rows=rows, steps=_DECADES)
    return _tried(contender._replace(plain_labels=True), trial)


def _plain_rare_labels(contest: Contest, contender: Contender) -> list[Contender]:
    """Ranks can hide that a few rare rows have far higher labels, before a metric loses them."""
    tried = _plain_labels(contest, contender) if contest.has_rare_rows else []
    return [new for new in tried if 2 * new.candidate.loss < contender.candidate.loss]


def _neighbors(contest: Contest, contender: Contender) -> list[Contender]:
    if not contest.refinements:
        return []
    best, stats, weighted = contender.candidate, contest.sample.stats, contest.sample.weighted
    rows = contest.rows._replace(labels=contest.targets)
    labels = contest.rows.labels if contender.plain_labels else contest.targets
    residuals = residuals_of(best, contest.points, labels)
    folds, texts = folds_to_average(contest.rows, weighted), list(stats.texts)
    varied = np.flatnonzero((stats.lowest < stats.highest)[:_MOST_METRIC_FEATURES])
    columns = varied[column_keys(rows.features[:FINAL_CENTERS])[varied].argsort()].tolist()
    is_free = contest.refinements >= Refinements.NEIGHBORS
    planes = find_planes(rows, residuals, folds, texts, columns) if is_free else []
    planes += [[own] for own in columns if own in stats.averaged and [own] not in planes]
    if not planes:
        return []
    near = OutOfFold(Neighbors.of(planes, texts, rows, residuals, folds), weighted)
    distance = median_distance(stretched(contest.points[:500], best.fits[0].metric))
    stretch = _NEIGHBOR_SCALE * distance * np.eye(near.neighbors.width)
    plain = np.eye(contest.points.shape[1])
    metrics = [block_diag(stretch, f.metric if f.metric.size else plain) for f in best.fits]
    wider = contest.prepared(TRIAL_ROWS, contender.plain_labels, near)
    with_them = contender._replace(neighbors=near, without_neighbors=best)
    return _tried(with_them, _near(best, 6)._replace(rows=wider, metrics=metrics))


def _understates_means(contest: Contest) -> bool:
    """A large table's sample has few rows of each text."""
    return contest.large_table and bool(contest.sample.stats.averaged)


def _metric_of_neighbors(contest: Contest, contender: Contender) -> list[Contender]:
    return _metric(contest, contender) if contender.neighbors else []


def _linear(contest: Contest, contender: Contender) -> list[Contender]:
    asked, trial = contest.settings, contender.candidate.trial
    left_open = {asked.kernel, asked.bandwidth, asked.centers} == {AUTO}
    too_wide = contest.points.shape[1] > _MOST_LINEAR_FEATURES
    if not left_open or too_wide or asked.method in PUBLISHED:
        return []
    metrics = [_NO_METRIC] * len(trial.metrics)
    trial = trial._replace(
        kernel=Linear(), metrics=metrics, steps=_DECADES[2:-1], also_halved=False
    )
    forms = [contender.plain_labels, *[True] * _may_be_plain(contest, contender)]
    trials = [trial._replace(rows=contest.prepared(contest.rows.size, plain)) for plain in forms]
    return list(map(Contender, run_trials(trials), forms))


def _moved_centers(contest: Contest, contender: Contender) -> list[Contender]:
    """Half of the centres move. The other half, which are rows, show whether more would pay.

    A move costs a few seconds, which only a large table repays, by needing fewer centres.
    """
    best, rivals = contender.candidate, [*_without_neighbors(contest, contender), contender]
    is_apt = len(best.fits) == 1 and best.trial.rows.features.shape[1] <= _MOST_MOVED_FEATURES
    is_wanted = contest.refinements and contest.large_table and best.doublings
    if not (is_apt and is_wanted and _learns_metric(contest, contender)):
        return []
    if not contender.neighbors and _may_be_plain(contest, contender):
        rivals.append(contender._replace(plain_labels=True))
    trials = [
        _near(best, 6)._replace(
            rows=contest.prepared(contest.rows.size, rival.plain_labels, rival.neighbors),
            centers=best.trial.centers // 2,
            metrics=[average_metric([fit.metric for fit in rival.candidate.fits])],
            also_halved=False,
        )
        for rival in rivals
    ]
    halves = run_trials(with_moved_centers(trials, best.penalty))
    wholes = run_trials([_near(half, 2)._replace(centers=best.trial.centers) for half in halves])
    return [
        rival._replace(candidate=whole._replace(halved_loss=half.loss))
        for rival, half, whole in zip(rivals, halves, wholes, strict=True)
    ]


def _local_solves(contest: Contest, contender: Contender) -> list[Contender]:
    """They fit fine structure as neighbour features do, and so may replace those."""
    best = contender.candidate
    if contest.refinements < Refinements.LOCAL_SOLVES or isinstance(best.trial.kernel, Linear):
        return []
    # More centres cost less, so a few cells must save more than the last doubling of those did.
    doubled = min(best.loss / (best.halved_loss or 1.0), _MOST_LEFT_BY_CELLS)
    if not (ridge := screened_ridge(best.fits[0], best.trial.rows, doubled)):
        return []
    rivals = [on_all_rows(contest, own) for own in _without_neighbors(contest, contender)]
    return [_solved_locally(rival, ridge) for rival in (*rivals, contender)]


def _solved_locally(contender: Contender, ridge: float) -> Contender:
    best, rows = contender.candidate, contender.candidate.trial.rows
    added = (held_out_corrections(fit, rows, k, ridge) for k, fit in enumerate(best.fits))
    corrected = best.rescored(list(map(np.add, best.scores, added)))
    return contender._replace(candidate=corrected, local_ridge=ridge)


def _without_neighbors(contest: Contest, contender: Contender) -> list[Contender]:
    """Unless they stand in for the values of a text column."""
    if not contender.without_neighbors or contest.sample.stats.averaged:
        return []
    return [Contender(contender.without_neighbors, contender.plain_labels)]


ON_FEW_ROWS = (
    SearchStep("the labels as they are", _plain_rare_labels, presumed=lambda _: True),
    SearchStep("a metric", _metric, 8),
    SearchStep("a few columns", _few_columns),
    SearchStep("a metric", _metric, 4),
    SearchStep("kernels", _kernels, 5, COSTLY),
    SearchStep("the labels as they are", _plain_labels),
    SearchStep("neighbours", _neighbors, presumed=_understates_means),
    SearchStep("a metric", _metric_of_neighbors),
)
ON_ALL_ROWS = (
    SearchStep("the linear kernel", _linear),
    SearchStep("moved centres", _moved_centers),
    SearchStep("local solves", _local_solves, least_gain=COSTLY),
)


def _learns_metric(contest: Contest, contender: Contender) -> bool:
    is_apt = isinstance(contender.candidate.trial.kernel, DistanceKernel)
    is_narrow = contest.points.shape[1] <= _MOST_METRIC_FEATURES
    return contest.settings.scale == AUTO and is_apt and is_narrow


def _may_be_plain(contest: Contest, contender: Contender) -> bool:
    is_ranked = not contender.plain_labels and contest.transform.targets.knots.size > 0
    return is_ranked and not contest.penalty


def _kernel(contest: Contest, name: str | Kernel) -> Kernel:
    kernel = untuned_kernel(replace(contest.settings, kernel=name), contest.points)
    is_open = open_width(contest.settings) and kernel.name in _WIDTHS
    return widened(kernel, _WIDTHS[kernel.name]) if is_open else kernel


def _tried(contender: Contender, *trials: Trial) -> list[Contender]:
    return [contender._replace(candidate=new) for new in run_trials(trials)] if trials else []


def _near(best: Candidate, reach: int) -> Trial:
    """Its trial again, on the decades of λ within so many steps of its own."""
    return best.trial._replace(steps=[step for step in _DECADES if abs(step - best.step) <= reach])
