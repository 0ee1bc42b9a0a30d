"""All that is chosen before the rounds: the basis, the preprocessing, the kernel and λ."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.datasets.table import Table
from dlsrank.kernels import Linear
from dlsrank.progress import stage
from dlsrank.rows import Rows
from dlsrank.storage.workspace import Workspace
from dlsrank.training import plan
from dlsrank.training.inputs.column_stats import ColumnStats
from dlsrank.training.inputs.fingerprints import column_keys, row_keys
from dlsrank.training.inputs.preprocessing import RowTransform, learn_preprocessing, learn_targets
from dlsrank.training.methods.problem import RankingProblem
from dlsrank.training.refinements.neighbors import OutOfFold
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.contest import Refinements
from dlsrank.training.tuning.rarity import subsample
from dlsrank.training.tuning.sampling import Sample, draw_sample
from dlsrank.training.tuning.search import Choice, choose

SUPPORT_ROWS = 2**17  # the most that a model keeps, for neighbour features and local solves
_ROWS_FOR_NEIGHBORS, _ROWS_FOR_LOCAL_SOLVES = 1000, 4000
_MOST_ROWS_PER_CASE = 3


class Choices(NamedTuple):
    """For any loss. The rows here are not yet preprocessed."""

    settings: Settings
    transform: RowTransform
    sample: Sample
    neighbors: OutOfFold | None = None
    local_ridge: float | None = None
    support: Callable[[], Rows] | None = None  # a larger sample, if there are local solves
    moved_centers: Floats | None = None
    validation: dict[str, Any] | None = None

    def with_neighbors(self, rows: Rows) -> Rows:
        """Rows of a sample, with any neighbour features, as `transform` takes them."""
        return self.neighbors.of_rows(rows) if self.neighbors else rows

    def problem(self, table: Table, asked: Settings) -> RankingProblem:
        """`table` has any neighbour features."""
        sample = self.sample._replace(rows=self.transform(self.with_neighbors(self.sample.rows)))
        given, moved = asked.machines != AUTO, self.moved_centers
        return RankingProblem(table, self.settings, self.transform, sample, given, moved)


def make_choices(
    table: Table,
    asked: Settings,
    workspace: Workspace | None = None,
    refinements: Refinements = Refinements.NONE,
    stats: ColumnStats | None = None,
) -> Choices:
    """Learn the preprocessing, and choose the kernel, λ, the centres and any `refinements`.

    A table that stands in for a larger one comes with that one's `stats`.
    """
    settings = plan.plan(table, asked)
    with stage("Choosing settings"):
        sample = draw_sample(table, plan.sample_rows(table, settings, table.width), settings.seed)
        refinements, stats = min(refinements, _possible(asked, sample)), stats or sample.stats
        scale, stats = settings.scale == AUTO, stats.with_means() if refinements else stats
        preprocessing = learn_preprocessing(sample.rows.features, stats, scale)
        if (width := preprocessing.width) > table.width:
            plan.plan(table, asked, width)
        plan.check_centers(stats, settings)
        transform = RowTransform(preprocessing, learn_targets(sample.rows, sample.extremes, scale))
        room = plan.sample_rows(table, settings, width)
        if width > table.width and sample.rows.size > room:
            sample = sample._replace(rows=subsample(sample.rows, room), complete=False)
        sample = sample._replace(stats=stats)
        support = cache(partial(_support, table, sample, width, settings.seed))
        # The plan's exact basis was not asked for, so it does not rule out the linear kernel.
        searched = asked if asked.kernel == AUTO else settings
        most = plan.most_centers(settings)
        search = partial(choose, sample, transform, searched, most, refinements, support)
        choice = workspace.cached("Search", Choice, search) if workspace else search()
    near, targets = choice.neighbors, transform.targets
    if near:
        preprocessing = preprocessing.after(table.width + np.arange(near.width))
    if choice.plain_labels:
        targets = learn_targets(sample.rows, sample.extremes, rank=False)
    return Choices(
        _with_choice(table, asked, settings, choice, stats, preprocessing.width),
        RowTransform(preprocessing._replace(metric=choice.metric), targets),
        sample,
        OutOfFold(near, sample.weighted) if near else None,
        choice.local_ridge,
        support,
        choice.moved_centers,
        choice.validation,
    )


def _with_choice(
    table: Table, asked: Settings, planned: Settings, choice: Choice, stats: ColumnStats, width: int
) -> Settings:
    if isinstance(choice.kernel, Linear):
        planned = plan.plan(table, replace(asked, kernel=choice.kernel, bandwidth=AUTO), width)
    if (centers := planned.centers) == AUTO:
        centers = max(choice.centers, 2 * stats.most_texts)
        plan.plan(table, replace(planned, centers=centers), width)
    return replace(
        planned,
        kernel=choice.kernel,
        bandwidth=choice.kernel.describe().get("bandwidth", AUTO),
        regularization=choice.penalty,
        centers=centers,
    )


def _possible(asked: Settings, sample: Sample) -> Refinements:
    """There are none if the user gave any setting of the model, or if the rows are too few."""
    given = {getattr(asked, name) for name in ("method", "kernel", "bandwidth", "regularization")}
    size, features = sample.rows.size, sample.rows.features
    if given | {asked.centers, asked.scale} != {AUTO} or size < _ROWS_FOR_NEIGHBORS:
        return Refinements.NONE
    if sample.weighted and sample.rows.groups is None:  # a case is then held out with all its rows
        cases = len(np.unique(row_keys(features, None, column_keys(features))))
        if cases < max(_ROWS_FOR_NEIGHBORS, size / _MOST_ROWS_PER_CASE):
            return Refinements.NONE
    return Refinements.LOCAL_SOLVES if size > _ROWS_FOR_LOCAL_SOLVES else Refinements.NEIGHBORS


def _support(table: Table, sample: Sample, width: int, seed: int) -> Rows:
    size = min(SUPPORT_ROWS, plan.rows_that_fit(max(width, table.width)), table.size)
    if sample.rows.size >= size:
        return subsample(sample.rows, SUPPORT_ROWS)
    return draw_sample(table, size, seed).rows
