"""`scale="auto"` for sparse rows, whose zeros must stay zeros."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from dlsrank.arrays import Array, Floats, Integers

_LEAST_SPREAD = 0.05  # of the mean of a column's filled cells
_LEAST_EACH_SIDE = 10  # of that mean, or a few stray values would set the scale


@dataclass(frozen=True)
class Gaps:
    """What a zero or an empty cell scores in columns that lie far from zero, like years.

    With the slope alone, such a row would score as the year 0.
    """

    columns: Integers
    scores: Floats

    def of(self, features: Any) -> Floats:
        """`features` is dense or CSR."""
        filled = abs(features[:, self.columns]) > 0
        return np.asarray(self.scores.sum() - filled @ self.scores)


class SparseScaling(NamedTuple):
    """Scaled rows have each column, and then a 1 for each of the `gappy` ones that is filled."""

    scales: Floats
    gappy: Integers = np.empty(0, np.int64)
    middles: Floats = np.empty(0)  # of the `gappy` columns

    def unscaled(self, fitted: Floats) -> tuple[Floats, Gaps | None]:
        """The slopes and gaps that order the given rows as `fitted` orders the scaled ones."""
        scaled, steps = np.split(fitted, [len(self.scales)])
        slopes = self.scales * scaled
        scores = slopes[self.gappy] * self.middles - steps
        return slopes, Gaps(self.gappy, scores) if self.gappy.size else None

    def by_column(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(np.r_[: len(self.scales), self.gappy], values), float)


def zero_is_a_gap(cells: Floats, columns: Integers, width: int) -> Array:
    """For each column, whether its `cells` other than 0 lie close together and far from 0."""
    sums = partial(np.bincount, columns, minlength=width)
    with np.errstate(all="ignore"):
        counts = sums()
        means = sums(cells) / counts
        narrow = sums(cells**2) / counts < (1 + _LEAST_SPREAD**2) * means**2
    sides = (sums(side(cells, means[columns])) for side in (np.less, np.greater))
    return np.asarray(narrow & (np.minimum(*sides) >= _LEAST_EACH_SIDE))


def scale_sparse(matrix: Any) -> tuple[Any, SparseScaling]:
    """To a root mean square of 1 over each column's filled cells. It changes the CSR `matrix`."""
    matrix.eliminate_zeros()
    (size, width), columns = matrix.shape, matrix.indices
    sums = partial(np.bincount, columns, minlength=width)
    with np.errstate(all="ignore"):
        counts = sums()
        means = sums(matrix.data) / counts
        gappy = np.flatnonzero(zero_is_a_gap(matrix.data, columns, width))
        filled = matrix[:, gappy] != 0
        # An offset changes no order, but would swamp the scale.
        middles, full = np.zeros(width), counts == size
        middles[gappy], middles[full] = means[gappy], np.median(matrix[:, full].toarray(), axis=0)
        matrix.data -= middles[columns]
        squares = sums(matrix.data**2)
        scales = np.sqrt(np.where(squares > 0, counts / squares, 1.0))
    matrix.data *= scales[columns]
    scaled = scipy.sparse.hstack([matrix, filled], "csr") if gappy.size else matrix
    return scaled, SparseScaling(scales, gappy, middles[gappy])
