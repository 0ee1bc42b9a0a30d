"""The Hessian of the scores: a ridge, plus the Laplacian of a graph with an edge for each term."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.special import expit

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.dataset import Dataset, add
from dlsrank.compiled import compiled
from dlsrank.solvers.losses import Terms


class Edges(NamedTuple):
    first: Integers
    second: Integers
    weights: Floats

    @classmethod
    def of(cls, terms: Terms, scores: Floats) -> "Edges":
        """An edge weighs its term's curvature under the logistic loss."""
        assert terms.second is not None
        upsets = expit(-abs(scores[terms.first] - scores[terms.second]))
        return cls(terms.first, terms.second, terms.weights * upsets * (1 - upsets))

    def degrees(self, size: int) -> Floats:
        ends = (np.bincount(end, self.weights, size) for end in (self.first, self.second))
        return np.asarray(add(list(ends)))

    def product(self, columns: Floats) -> Floats:
        """The Laplacian times each column."""
        return _product(*_writable(*self, columns))

    def add_noise(self, columns: Floats, random: np.random.Generator) -> None:
        """To each of up to 63 columns, noise whose covariance is the Laplacian."""
        bits = random.integers(2**63, size=len(self.first))
        _add_noise(*_writable(*self, bits, columns))


def summed(edges: Dataset[Edges], function: Callable[..., Floats], *arguments: object) -> Floats:
    """Sum a function over all blocks. A single partition is not worth a task."""
    if len(edges.partitions) == 1:
        return np.asarray(edges.fold(function, add, *arguments))
    return np.asarray(edges.reduce(function.__name__, function, *arguments, fan_in=4))


class GroupMeans:
    """Subtracts each group's mean from its items, since games do not determine that mean."""

    def __init__(self, groups: Integers) -> None:
        self.groups, self.sizes = groups, np.bincount(groups)[groups]
        self._means = coo_array((1 / self.sizes, (groups, np.arange(len(groups))))).tocsr()

    def __call__(self, values: Floats) -> Floats:
        return np.asarray(values - (self._means @ values)[self.groups])


class Jacobi(NamedTuple):
    """The Hessian's diagonal as a preconditioner, for scores that are centred in each group."""

    diagonal: Floats
    centered: GroupMeans

    def solve(self, values: Floats) -> Floats:
        return self.centered((self.centered(values).T / self.diagonal).T)


def _writable(*arrays: Array) -> list[Array]:
    """One set of types, so that each loop is compiled once."""
    return [np.require(array, None, ["C", "W"]) for array in arrays]


@compiled
def _add_noise(
    first: Integers, second: Integers, weights: Floats, bits: Integers, columns: Floats
) -> None:
    for edge in range(len(first)):
        i, j, root = first[edge], second[edge], np.sqrt(weights[edge])
        for column in range(columns.shape[1]):
            flow = root * (2 * (bits[edge] >> column & 1) - 1)
            columns[i, column] += flow
            columns[j, column] -= flow


@compiled
def _product(first: Integers, second: Integers, weights: Floats, columns: Floats) -> Floats:
    image = np.zeros_like(columns)
    for edge in range(len(first)):
        i, j, weight = first[edge], second[edge], weights[edge]
        for column in range(columns.shape[1]):
            pull = weight * (columns[i, column] - columns[j, column])
            image[i, column] += pull
            image[j, column] -= pull
    return image
