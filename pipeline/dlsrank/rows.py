"""Labelled rows, and the matrix W that turns their errors into errors on pairs."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.fields import join_rows as join_rows
from dlsrank.fields import take_rows

_CHUNK_BYTES = 2**25
_MOST_CHUNK_ROWS = 2**17


def chunk_rows(width: int) -> int:
    """How many rows of this many features make a chunk that a small worker handles with ease."""
    return min(_MOST_CHUNK_ROWS, _CHUNK_BYTES // (8 * max(width, 1)))


class Rows(NamedTuple):
    """Labelled rows in memory, as NumPy arrays.

    `features` has the shape (n, p), and `labels` and any other field have a value per row. Rows
    with the same code in `groups` are adjacent, and `weights` are above 0.
    """

    features: Floats
    labels: Floats
    groups: Integers | None = None
    weights: Floats | None = None
    priorities: Floats | None = None  # in a sample: 1, 2, ... for rare rows, else infinity
    positions: Floats | None = None  # the places at which the rows were shown

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def centering(self) -> "Centering":
        weights = np.ones(self.size) if self.weights is None else self.weights
        return Centering(group_edges(self.groups, self.size), np.array(weights, np.float64))

    def take(self, index: Array | slice) -> "Rows":
        return take_rows(self, index)

    def cut(self, pieces: int) -> list["Rows"]:
        """About equal runs of whole groups; fewer than `pieces` if the groups are too few."""
        return [self.take(slice(low, high)) for low, high in pairwise(self.cuts(pieces))]

    def cuts(self, pieces: int) -> Integers:
        """The edges of the runs that `cut` gives."""
        cuts: Integers = np.arange(pieces + 1) * self.size // pieces
        if self.groups is not None:
            edges = group_edges(self.groups, self.size)
            places = np.searchsorted(edges, cuts)
            if len(edges) > pieces:  # with enough groups, keep the cuts distinct
                order = np.arange(pieces + 1)
                spare = np.maximum.accumulate(places - order).clip(max=len(edges) - 1 - pieces)
                places = spare + order
            cuts = edges[places]
        return np.unique(cuts)


def group_edges(groups: Integers | None, size: int) -> Integers:
    """Group g holds the rows `edges[g]:edges[g + 1]`. With no groups, all rows are one."""
    inner = np.empty(0, np.int64) if groups is None else np.flatnonzero(groups[1:] != groups[:-1])
    return np.concatenate([[0], inner + 1, [size]])


class Centering(NamedTuple):
    """W = diag(v) - vvᵀ/Σv within each group, for weights v. With unit weights it subtracts means.

    eᵀWe sums the squared differences of e over the pairs in each group, with no pair listed.
    W = RᵀR, where R subtracts each group's weighted mean and then multiplies by √v.
    """

    edges: Integers
    weights: Floats

    @property
    def total(self) -> float:
        """The n of the objective: a row of weight 2 counts as two rows."""
        return float(self.weights.sum())

    def deviations(self, values: Floats) -> Floats:
        """`values` (n,) less their group's weighted mean."""
        return values - np.repeat(self._sums(self.weights * values) / self._totals, self._sizes)

    def apply(self, values: Floats) -> Floats:
        """The product W e."""
        return self.weights * self.deviations(values)

    def root(self, values: Floats) -> Floats:
        """The product R e."""
        return np.sqrt(self.weights) * self.deviations(values)

    def root_transposed(self, values: Floats) -> Floats:
        """The product Rᵀ e."""
        return self.apply(values / np.sqrt(self.weights))

    def root_in_place(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Turn `matrix` (n, k) into R matrix. Returns the groups' mean rows and total weights."""
        return _root_in_place(matrix, np.array(self.edges), np.array(self.weights)), self._totals

    @property
    def _sizes(self) -> Integers:
        return np.diff(self.edges)

    @property
    def _totals(self) -> Floats:
        return self._sums(self.weights)

    def _sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.edges[:-1])


@compiled
def _root_in_place(matrix: Floats, edges: Integers, weights: Floats) -> Floats:
    means = np.zeros((len(edges) - 1, matrix.shape[1]))
    for g, mean in enumerate(means):
        total = weights[edges[g] : edges[g + 1]].sum()
        for i in range(edges[g], edges[g + 1]):
            share = weights[i] / total
            for j in range(len(mean)):
                mean[j] += share * matrix[i, j]
        for i in range(edges[g], edges[g + 1]):
            root = np.sqrt(weights[i])
            for j in range(len(mean)):
                matrix[i, j] = (matrix[i, j] - mean[j]) * root
    return means
