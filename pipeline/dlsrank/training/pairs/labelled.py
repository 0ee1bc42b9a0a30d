"""What the losses need of a table with labels: all the labels, and a sample of the rows."""

from collections.abc import Callable

import numpy as np

from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.table import Table
from dlsrank.rows import Rows, join_rows
from dlsrank.solvers.losses import Terms
from dlsrank.training.methods.newton import TuningSample
from dlsrank.training.plan import rows_that_fit
from dlsrank.training.tuning.losses import TermFold, term_folds
from dlsrank.training.tuning.rarity import PARTS, subsample
from dlsrank.training.tuning.sampling import draw_sample

_TUNING_ROWS = 15_000


def labels_of(table: Table) -> Rows:
    """Every row, with no features."""
    parts: list[Rows] = table.rows.map(_bare).apply("read labels", Dataset.read)
    return join_rows(parts)


def tuning_sample(
    table: Table, seed: int, folds_of: Callable[[Rows], list[TermFold]]
) -> TuningSample:
    sample = draw_sample(table, min(_TUNING_ROWS, rows_that_fit(table.width)), seed)
    rows = subsample(sample.rows, sample.rows.size)
    share = rows.centering.total / sample.table_total
    return TuningSample(sample._replace(rows=rows), folds_of(rows), share)


def folds_by_rows(terms_of: Callable[[Rows], Terms], rows: Rows) -> list[TermFold]:
    """The two sides of a fold share no row and no group."""
    pieces = rows.cut(PARTS)
    starts = np.cumsum([0, *(piece.size for piece in pieces)]).tolist()
    parts = [terms_of(piece).shifted(start) for piece, start in zip(pieces, starts, strict=False)]
    return term_folds(parts, rows.priorities)


def _bare(rows: Rows) -> Rows:
    return rows._replace(features=np.empty((rows.size, 0)))
