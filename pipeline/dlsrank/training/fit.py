"""From a table and settings to a model: plan, sample, choose, solve."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.progress import stage
from dlsrank.storage.workspace import Workspace
from dlsrank.training import plan
from dlsrank.training.column_stats import ColumnStats
from dlsrank.training.history import RoundHistory
from dlsrank.training.methods import RankingProblem, Solution, solve_exact, solve_nystrom, steadied
from dlsrank.training.model import Model
from dlsrank.training.preprocessing import (
    Preprocessing,
    RowTransform,
    learn_preprocessing,
    learn_targets,
)
from dlsrank.training.rarity import subsample
from dlsrank.training.sampling import Sample, draw_sample
from dlsrank.training.search import MOST_CENTERS, SEARCH_ROWS, Choice, choose
from dlsrank.training.settings import AUTO, Settings


def fit_model(table: Table, settings: Settings, workspace: Workspace | None = None) -> Model:
    """Minimise (2/n)(y - f)ᵀW(y - f) + λ|f|², on the active Dask client or else on threads.

    With a `workspace`, the choices and the rounds are checkpointed, and resumed if they are there.
    """
    job = settle(table, settings, workspace)

    def solve(history: RoundHistory) -> Solution:
        if settings.method == "dlsrank-c" and settings.regularization == AUTO:
            steady = steadied(job)
            history.restart_clock()
            return solve_exact(steady, history)
        return (solve_exact if job.settings.centers == "all" else solve_nystrom)(job, history)

    return train(table, job.sample.stats, job.transform.preprocessing, solve, workspace)


def train(
    table: Table,
    stats: ColumnStats,
    preprocessing: Preprocessing,
    solve: Callable[[RoundHistory], Solution],
    workspace: Workspace | None,
) -> Model:
    """The end of every fit whose settings are chosen: run its rounds, and make the model."""
    with stage("Training"):
        solution = solve(history := RoundHistory(workspace))
    if not np.isfinite(solution.coefficients).all():
        raise InputError("The numbers overflowed. Rescale the labels, weights or features.")
    notes = {"notes": stats.notes} if stats.notes else {}
    return Model(
        solution.settings,
        preprocessing,
        solution.centers,
        solution.coefficients,
        history.rows,
        solution.converged,
        list(table.feature_names),
        list(table.categorical),
        {"rows": table.size, "width": table.width} | notes,
        solution.offset,
    )


def settle(
    table: Table,
    asked: Settings,
    workspace: Workspace | None = None,
    stats: ColumnStats | None = None,
) -> RankingProblem:
    """Learn the preprocessing, and choose the kernel, the regularization and the centres.

    A table that stands in for a larger one comes with that one's `stats`.
    """
    settings = plan.plan(table, asked)
    with stage("Choosing settings"):
        sample = draw_sample(table, plan.sample_rows(table, settings, table.width), settings.seed)
        scale, stats = settings.scale == AUTO, stats or sample.stats
        preprocessing = learn_preprocessing(sample.rows.features, stats, scale)
        if preprocessing.width > table.width:
            plan.plan(table, asked, preprocessing.width)
        plan.check_centers(stats, settings)
        transform = RowTransform(preprocessing, learn_targets(sample.rows, sample.extremes, scale))
        room = plan.sample_rows(table, settings, preprocessing.width)
        if preprocessing.width > table.width and sample.rows.size > room:
            sample = sample._replace(rows=subsample(sample.rows, room), complete=False)
        sample = sample._replace(rows=transform(sample.rows))
        choice = _choice(sample, settings, workspace)
    if choice.metric.size:
        stretched = sample.rows._replace(features=sample.rows.features @ choice.metric)
        sample = sample._replace(rows=stretched)
    transform = replace(transform, preprocessing=preprocessing._replace(metric=choice.metric))
    centers = settings.centers
    if centers == AUTO:  # a table far larger than its sample can use more than the sample could
        centers = min(choice.centers * (2 if table.size > 2 * SEARCH_ROWS else 1), MOST_CENTERS)
        centers = max(centers, 2 * stats.most_texts)
        plan.plan(table, replace(settings, centers=centers), preprocessing.width)
    settings = replace(
        settings,
        kernel=choice.kernel,
        bandwidth=choice.kernel.describe().get("bandwidth", AUTO),
        regularization=choice.penalty,
        centers=centers,
    )
    return RankingProblem(table, settings, transform, sample, machines_given=asked.machines != AUTO)


def _choice(sample: Sample, settings: Settings, workspace: Workspace | None) -> Choice:
    search = partial(choose, sample, settings, plan.most_centers(settings))
    return workspace.cached("Search", Choice, search) if workspace else search()
