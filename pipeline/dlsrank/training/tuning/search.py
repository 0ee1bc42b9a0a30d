"""Choosing what was left as "auto", by held-out error: a list of steps under one rule."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import Kernel
from dlsrank.progress import update
from dlsrank.rows import Rows
from dlsrank.training.inputs.preprocessing import RowTransform
from dlsrank.training.refinements.neighbors import Neighbors, folds_to_average
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning import steps
from dlsrank.training.tuning.contest import (
    Contender,
    Contest,
    Refinements,
    needs_search,
    untuned_kernel,
)
from dlsrank.training.tuning.held_out import held_out_figures
from dlsrank.training.tuning.metric_learning import DISTANCE_ROWS, average_metric
from dlsrank.training.tuning.rarity import PARTS
from dlsrank.training.tuning.sampling import Sample

MOST_CENTERS = 4000
_LEAST_ROWS = 10
_UNTESTED_PENALTY = 1e-3


class Choice(NamedTuple):
    kernel: Kernel
    penalty: float
    centers: int  # as many as lower the held-out error
    metric: Floats  # for any neighbour features, followed by the prepared columns
    plain_labels: bool = False  # whether they do better as they are than as ranks
    neighbors: Neighbors | None = None
    local_ridge: float | None = None
    moved_centers: Floats | None = None  # the first of the `centers`, after the `metric`
    validation: dict[str, Any] | None = None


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
        contest = Contest(sample, transform, settings, most_centers, refinements)
        if contest.rows.size >= _LEAST_ROWS:
            return _choice(contest, _winner(contest), support)
    points = transform.preprocessing.points(sample.rows.features[:DISTANCE_ROWS])
    penalty = _UNTESTED_PENALTY if settings.regularization == AUTO else settings.regularization
    return Choice(untuned_kernel(settings, points), float(penalty), most_centers, np.empty(0))


def _winner(contest: Contest) -> Contender:
    best = _after(steps.ON_FEW_ROWS, contest, steps.first_contender(contest))
    if not _grows(contest):
        return best
    update(f"held-out error {best.candidate.loss:.4f}, trying all the rows")
    return _after(steps.ON_ALL_ROWS, contest, steps.on_all_rows(contest, best))


def _grows(contest: Contest) -> bool:
    """Whether anything is left to choose on all the rows."""
    return contest.penalty is None or contest.settings.centers == AUTO


def _after(listed: Iterable[steps.SearchStep], contest: Contest, best: Contender) -> Contender:
    spent: dict[object, Contender] = {}  # the contender on which each step last found nothing
    for step in listed:
        for _ in range(step.times):
            if spent.get(step.propose) is best:
                break
            update(f"held-out error {best.candidate.loss:.4f}, trying {step.name}")
            spent[step.propose] = best
            for proposal in step.propose(contest, best):
                stands = step.presumed(contest) and not contest.accepts(best, proposal, 0)
                if stands or contest.accepts(proposal, best, step.least_gain):
                    best = proposal
    return best


def _choice(contest: Contest, winner: Contender, support: Callable[[], Rows]) -> Choice:
    best, sample = winner.candidate, contest.sample
    neighbors = winner.neighbors and winner.neighbors.neighbors
    if neighbors and winner.without_neighbors and contest.rows.size < sample.table_size:
        rows = support()
        prepared, folds = contest.transform(rows), folds_to_average(rows, sample.weighted)
        labels = rows.labels if winner.plain_labels else prepared.labels
        residuals = steps.residuals_of(winner.without_neighbors, prepared.features, labels)
        rows = rows._replace(labels=prepared.labels)
        neighbors = Neighbors.of(neighbors.planes, neighbors.texts, rows, residuals, folds)
    # A table far larger than its sample can use more centres than the sample could.
    doublings = (0 if winner.local_ridge else best.doublings) + contest.large_table
    # The best ridge, λn, stays about the same as rows are added.
    share = (1 - 1 / PARTS) * best.trial.rows.centering.total / sample.table_total
    judged = contest.numbered(contest.rows.size if _grows(contest) else steps.TRIAL_ROWS)
    judged = judged._replace(labels=contest.rows.labels[judged.labels.astype(int)])
    return Choice(
        best.trial.kernel,
        contest.penalty or best.penalty * share,
        min(best.trial.centers * 2**doublings, contest.most_centers),
        average_metric([fit.metric for fit in best.fits]),
        winner.plain_labels,
        neighbors,
        winner.local_ridge,
        best.trial.moved,
        held_out_figures(judged, dict(enumerate(best.scores)), sample.stats),
    )
