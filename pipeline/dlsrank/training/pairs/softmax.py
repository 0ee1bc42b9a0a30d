"""Learning from labelled lists with the softmax loss."""

import numpy as np

from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.rows import Rows
from dlsrank.solvers.losses import SOFTMAX, Loss
from dlsrank.solvers.softmax import SoftmaxTerms
from dlsrank.storage.workspace import Workspace
from dlsrank.training.methods.newton import LossProblem, fit_problem
from dlsrank.training.model import Model
from dlsrank.training.pairs.labelled import labels_of, tuning_sample
from dlsrank.training.settings import Settings
from dlsrank.training.tuning.losses import TermFold, fold_count
from dlsrank.training.tuning.rarity import PARTS


def fit_lists(table: Table, settings: Settings, workspace: Workspace | None = None) -> Model:
    """Each group is a list, and a table without groups is one list."""
    terms = _terms(labels_of(table))
    if (lowest := terms.labels.min()) < 0:
        raise InputError(
            f"The softmax loss takes a label as a count or a gain, so none may be below 0, and one "
            f"is {lowest:g}. Give the worst rows the label 0, or use another loss."
        )
    tuning = tuning_sample(table, settings.seed, _folds)
    return fit_problem(LossProblem(table, terms, table, tuning, Loss(SOFTMAX)), settings, workspace)


def _terms(rows: Rows) -> SoftmaxTerms:
    edges, weights = rows.centering
    return SoftmaxTerms(edges, rows.labels.astype(np.float64), weights)


def _folds(rows: Rows) -> list[TermFold]:
    """A list costs nothing once its labels are 0, so each side of a fold can span all the rows."""
    sizes = [piece.size for piece in rows.cut(PARTS)]
    parts = np.repeat(np.arange(len(sizes)), sizes)
    terms = _terms(rows._replace(groups=parts) if rows.groups is None else rows)
    if len(filled := np.unique(parts[terms.labels > 0])) < 2:
        return []
    judges = int(np.count_nonzero(terms.labels[parts == filled[0]]))
    return [
        TermFold(*(terms._replace(labels=terms.labels * side) for side in (parts != k, parts == k)))
        for k in filled[: fold_count(len(filled), judges)].tolist()
    ]
