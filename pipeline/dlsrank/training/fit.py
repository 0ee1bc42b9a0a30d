"""From rows to a model: pick the method for the loss, choose the settings, and run the rounds.

A fit runs on the active Dask client, or else on threads. Given a `workspace`, its choices and
rounds are checkpointed there, and resumed.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Protocol

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.kernels import Linear
from dlsrank.progress import say, stage
from dlsrank.readers.formats.raw import listed
from dlsrank.rows import Rows
from dlsrank.solvers.losses import SOFTMAX, SQUARED, Terms
from dlsrank.storage.workspace import Workspace, scratch
from dlsrank.training.importance import importances
from dlsrank.training.inputs.columns import Columns
from dlsrank.training.methods.dlsrank import solve_exact, with_stable_penalty
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.newton import LossProblem, solve_newton
from dlsrank.training.methods.nystrom import solve_nystrom
from dlsrank.training.methods.problem import RankingProblem, Solution
from dlsrank.training.methods.sparse import fit_sparse
from dlsrank.training.model import Model
from dlsrank.training.pairs.problems import (
    given_pairs_problem,
    implied_pairs_problem,
    lists_problem,
    pair_loss,
)
from dlsrank.training.refinements.local_solves import LocalSolves
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.choices import Choices, make_choices
from dlsrank.training.tuning.contest import Refinements
from dlsrank.training.tuning.held_out import leak_notes
from dlsrank.training.tuning.losses import choices_for_loss

_ROWS_FOR_FLOAT32 = 5000  # a smaller table's model is often exact, and then keeps all its digits


class LabelledSource(Protocol):
    """Rows with labels that have not been read yet: files, a store, or an estimator's arguments."""

    @property
    def columns(self) -> Columns: ...

    def sparse_rows(self, settings: Settings) -> Rows | None:
        """All the rows with their features as a CSR array, if they are better kept sparse."""

    def table(self, work: Workspace, settings: Settings | None = None) -> Table:
        """Given `settings`, reading stops as soon as a fit with them could not get its memory."""

    def group_notes(self) -> list[str]:
        """Warnings about columns that may have been meant as the group."""

    def describe(self) -> dict[str, object]:
        """What `predict` needs to know of the training table."""


def fit_labels(
    source: LabelledSource,
    loss: str,
    settings: Settings,
    max_pairs: int | None = None,
    workspace: Workspace | None = None,
    positioned: bool = False,
) -> Model:
    """Learn the order that labels give the rows of each group, which may have positions."""
    form, notes = pair_loss(loss, given_pairs=False).form, source.group_notes()
    if positioned and form == SQUARED:
        raise InputError(
            "A position multiplies the chance of a click, which the squared loss cannot express. "
            "Leave the loss out, or choose softmax, logistic or hinge."
        )
    for note in notes:
        say(note)
    rows = source.sparse_rows(settings) if form == SQUARED else None
    if rows is not None and (model := fit_sparse(rows, settings, source.columns.features)):
        say(f"{rows.size:,} rows and {rows.features.shape[1]:,} features, kept sparse")
    else:
        with scratch() as folder:
            table = source.table(workspace or Workspace(folder), settings)
            model = _fit_dense(table, loss, settings, max_pairs, workspace)
    for note in (leaks := leak_notes(model.details.get("validation"))):
        say(note)
    return model.noting(loss=loss, **source.describe()).warning_of([*notes, *leaks])


def fit_comparisons(
    items: Table,
    pairs: Iterable[Terms],
    loss: str,
    settings: Settings,
    workspace: Workspace | None = None,
) -> Model:
    """Learn from `pairs` of the rows of `items`, whose labels are ignored."""
    form, url = pair_loss(loss, given_pairs=True), workspace.url("pairs") if workspace else None
    problem = given_pairs_problem(items, pairs, form, settings.seed, url)
    return fit_loss(problem, settings, workspace).noting(loss=loss, pairs=problem.terms.size)


def fit_model(table: Table, settings: Settings, workspace: Workspace | None = None) -> Model:
    """Least squares on all pairs: minimise (2/n)(y - f)ᵀW(y - f) + λ|f|²."""
    chosen = make_choices(table, settings, workspace, Refinements.LOCAL_SOLVES)

    def solve(widened: Table, history: RoundHistory) -> Solution:
        job = chosen.problem(widened, settings)
        if settings.method == "dlsrank-c" and settings.regularization == AUTO:
            job = with_stable_penalty(job)
        history.restart_clock()
        return (solve_exact if job.settings.centers == "all" else solve_nystrom)(job, history)

    targets = chosen.transform.targets
    return _train(table, chosen, solve, workspace, targets.of).noting(labels=targets.describe())


def fit_loss(problem: LossProblem, settings: Settings, workspace: Workspace | None = None) -> Model:
    """Any loss on listed terms, by Newton's method."""
    chosen, sample = choices_for_loss(problem, settings, workspace)
    solve = partial(solve_newton, problem, sample, chosen, settings)
    return _train(problem.items, chosen, solve, workspace, attrgetter("labels"))


def ranking_problem(table: Table, asked: Settings) -> RankingProblem:
    """What the paper's methods solve, with open settings chosen as by a fit without refinements."""
    return make_choices(table, asked).problem(table, asked)


def _fit_dense(
    table: Table, loss: str, settings: Settings, max_pairs: int | None, workspace: Workspace | None
) -> Model:
    texts = [table.feature_names[index] for index in table.categorical]
    encoded = f", of which these are texts: {', '.join(texts)}" if texts else ""
    named = f" ({listed(table.feature_names)})" if table.feature_names else ""
    say(f"{table.size:,} rows and {table.width:,} features{named}{encoded}")
    if (pairwise := pair_loss(loss, given_pairs=False)).form == SQUARED:
        return fit_model(table, settings, workspace)
    if pairwise.form == SOFTMAX:
        problem = lists_problem(table, settings.seed)
        return fit_loss(problem, settings, workspace).noting(labels="as they are")
    problem = implied_pairs_problem(table, pairwise, settings.seed, max_pairs)
    model = fit_loss(problem, settings, workspace)
    return model.noting(pairs=problem.terms.size, labels="by their order alone")


def _train(
    table: Table,
    chosen: Choices,
    solve: Callable[[Table, RoundHistory], Solution],
    workspace: Workspace | None,
    targets: Callable[[Rows], Floats],
) -> Model:
    """Run the rounds, fit any local solves to the residuals of `targets`, and make the model.

    `solve` gets the table with any neighbour features.
    """
    with stage("Training"), scratch() as folder:
        url, near = (workspace or Workspace(folder)).url("neighbors"), chosen.neighbors
        widened = near.of_table(table, url) if near else table
        solution = solve(widened, history := RoundHistory(workspace))
    if not np.isfinite(solution.coefficients).all():
        raise InputError("The numbers overflowed. Rescale the labels, weights or features.")
    if isinstance(solution.settings.kernel, Linear) and solution.settings.centers != "all":
        slopes = solution.coefficients @ solution.centers  # one centre does for all
        solution = solution._replace(centers=slopes[None], coefficients=np.ones(1))
    facts = {
        "notes": chosen.sample.stats.notes,
        "validation": chosen.validation,
        "position_effects": solution.position_effects,
    }
    model = Model(
        solution.settings,
        chosen.transform.preprocessing,
        solution.centers,
        solution.coefficients,
        history.rows,
        solution.converged,
        list(table.feature_names),
        list(table.categorical),
        {"rows": table.size, "width": table.width} | {k: own for k, own in facts.items() if own},
        solution.offset,
        neighbors=near.neighbors if near else None,
    )
    if table.size >= _ROWS_FOR_FLOAT32 and solution.settings.tol == solution.settings.scale == AUTO:
        model = model.in_float32_if_safe(chosen.sample.rows.features[:, : table.width])
    if chosen.local_ridge and chosen.support:
        with stage("Solving locally"):
            rows = chosen.support()
            points = model.preprocessing.points(chosen.with_neighbors(rows).features)
            residuals = targets(rows) - model.basis.apply(points, model.coefficients)
            rows = rows._replace(features=points, labels=residuals)
            model = replace(model, local_solves=LocalSolves.of(rows, chosen.local_ridge))
    return model.with_importances(importances(model, chosen.sample.rows))
