"""Reach: which items a user comes to rate, and to rate well.

Each of the most-rated items, the head, is regressed on all the others, with unrated items as 0.
One inverse gives every regression, as in EASE (Steck, 2019).
"""

from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled, vectorized
from dlsrank.errors import ConvergenceError
from dlsrank.recommend.histories import Shard
from dlsrank.storage.records import StoredAs

LARGEST_HEAD = 4096
SHARPER = 6.0  # a second regression has this much less ridge, and the rankers weigh the two
_TRIAL_HEAD = 512
_TRIAL_EVERY = 5
_ROUNDINGS = (0.0, 1e-4, 1e-2)  # shares of the diagonal that float32 sums may have lost
_WORST_CANCELLATION = 1e5  # past this, float32 leaves a weight under two digits
_RIDGES = 8.0 * 2.0 ** np.arange(0, 12, 0.5)


class Reach(NamedTuple):
    """The weight of head item i in the regression of j is `unit * steps[i, j]`.

    Sixteen bits per weight halve the memory traffic, which is what scoring a user costs.
    """

    steps: Integers
    unit: Annotated[float, StoredAs("unit")]

    @classmethod
    def fit(cls, gram: Floats, ridge: float) -> Self:
        weights = regressions(gram, ridge)
        unit = float(max(weights.max(), -weights.min())) / np.iinfo(np.int16).max or 1.0
        weights /= unit
        return cls(np.rint(weights, out=weights).astype(np.int16), unit)

    def scores(self, places: Integers, gains: Floats) -> Floats:
        """Of the whole head, for a user who rated the items at these places in it."""
        return _weighted_rows(self.steps, places, gains * self.unit)

    def between(self, places: Integers, targets: Integers) -> Floats:
        """The weights from each of `places` to each of `targets`; 0 where either is -1."""
        return _between(self.steps, places, targets, self.unit)


def head_places(counts: Integers) -> Integers:
    """Each item's place in the head, or -1. Its cubic cost is kept in step with the data's size."""
    size = min(LARGEST_HEAD, int(np.count_nonzero(counts)), int(8 * np.sqrt(counts.sum())))
    places = np.full(len(counts), -1, np.int32)
    places[np.argsort(-counts, kind="stable")[:size]] = np.arange(size)
    return places


def grams(shard: Shard, places: Integers, mean_weight: float) -> tuple[Floats, Floats]:
    """The head's Gram matrix of gains, and its first corner over every fifth user alone.

    A user weighs 1/√(their ratings), over `mean_weight`. Only the upper triangles are filled.
    """
    size = int(places.max()) + 1
    weights = (np.maximum(np.diff(shard.offsets), 1) ** -0.5 / mean_weight).astype(np.float32)
    trial_weights = weights * (np.arange(len(weights)) % _TRIAL_EVERY == 0)
    columns = places[shard.items]
    return (
        _gram(shard.offsets, columns, shard.gains, weights, size),
        _gram(shard.offsets, columns, shard.gains, trial_weights, min(size, _TRIAL_HEAD)),
    )


def choose_ridge(gram: Floats, trial: Floats) -> float:
    """The ridge at which the other users best predict the trial users, by squared error."""
    others = gram[: len(trial), : len(trial)] - trial
    trial = trial + np.triu(trial, 1).T
    best = np.inf, float(_RIDGES[-1])
    for ridge in _RIDGES[::-1]:
        misses = np.eye(len(trial), dtype=np.float32) - regressions(others, ridge)
        error = np.sum(misses * (trial @ misses), dtype=np.float64)
        if error > best[0]:
            break
        best = error, float(ridge)
    return best[1]


def regressions(gram: Floats, ridge: float) -> Floats:
    """Column j regresses item j on the others. Popular items are held back a little more."""
    sizes = np.diag(gram).clip(min=0) + 1
    ridges = ridge * (sizes / np.average(sizes, weights=sizes)) ** 0.3
    # Where very many users rate the same items together, rounding can swamp the ridge.
    for rounding in _ROUNDINGS:
        if (inverse := _upper_inverse(gram, ridges + rounding * sizes)) is not None:
            break
    else:
        raise ConvergenceError(
            "The regressions between the most-rated items cannot be solved: their sums over users "
            "are not positive definite. Check for items that are copies of each other."
        )
    inverse += np.triu(inverse, 1).T
    inverse /= -np.diag(inverse)
    np.fill_diagonal(inverse, 0)
    return inverse


def _upper_inverse(gram: Floats, ridges: Floats) -> Floats | None:
    """The upper triangle of (gram + diag(ridges))⁻¹, or None if it cannot be trusted."""
    system, diagonal = np.triu(gram), np.diag(gram) + ridges
    np.fill_diagonal(system, diagonal)
    # LAPACK works in place on Fortran order, in which the upper triangle is the lower.
    factor, failed = lapack.spotrf(system.T, lower=True, overwrite_a=True)
    if failed:
        return None
    inverse, failed = lapack.spotri(factor, lower=True, overwrite_c=True)
    sound = not failed and (np.diag(inverse) * diagonal < _WORST_CANCELLATION).all()
    return inverse.T if sound else None


@compiled
def _gram(
    offsets: Integers, columns: Integers, gains: Floats, weights: Floats, size: int
) -> Floats:
    gram, spread = np.zeros((size, size), np.float32), np.zeros(size, np.float32)
    rated, values = np.empty(size, np.uint32), np.empty(size, np.float32)
    for user, weight in enumerate(weights):
        if weight == 0:
            continue
        for row in range(offsets[user], offsets[user + 1]):
            if 0 <= columns[row] < size:
                spread[columns[row]] = gains[row]
        count = 0
        for column in range(size):  # a sort by counting: gains are above 0
            if spread[column]:
                rated[count], values[count], spread[column] = column, spread[column], 0
                count += 1
        for first in range(count):
            line, value = gram[rated[first]], weight * values[first]
            later, later_values = rated[first:count], values[first:count]
            for second in range(len(later)):
                line[later[second]] += value * later_values[second]
    return gram


@vectorized
def _weighted_rows(matrix: Integers, rows: Integers, weights: Floats) -> Floats:
    total = np.zeros(matrix.shape[1], np.float32)
    for index, row in enumerate(rows):
        line, weight = matrix[row], weights[index]
        for column in range(len(total)):
            total[column] += weight * np.float32(line[column])
    return total


@compiled
def _between(matrix: Integers, rows: Integers, columns: Integers, unit: float) -> Floats:
    found = np.zeros((len(rows), len(columns)), np.float32)
    for index, row in enumerate(rows):
        for slot in range(len(columns) if row >= 0 else 0):
            if columns[slot] >= 0:
                found[index, slot] = unit * matrix[row, columns[slot]]
    return found
