"""EASE (Steck, 2019): each of the most-rated items, the head, is regressed on all the others.

One inverse gives every regression. It helps where the head holds most of the ratings.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import ConvergenceError
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import Change, Features, ItemStats, Request, Training
from dlsrank.sparse.factors import summed_rows
from dlsrank.sparse.links import Links

LARGEST_HEAD = 2304
_LEAST_COVER = 0.6
_SHARE = 3.0
_TRIAL_HEAD, _TRIAL_EVERY = 256, 5
_RIDGE_FACTOR = 1.4  # the whole head needs more ridge than the trial's fewer items and users
_BLOCK_ROWS = 256
_ROUNDINGS = (0.0, 1e-4, 1e-2)  # shares of the diagonal that float32 sums may have lost
_WORST_CANCELLATION = 1e5  # past this, float32 leaves a weight under two digits
_RIDGES = 8.0 * 2.0 ** np.arange(12)


class Ease(NamedTuple):
    """The weight of head item i in the regression of j is `unit * steps[i, j]`.

    Sixteen bits per weight halve the memory traffic, which is the main cost of scoring. `places`
    gives each item's place in the `head`. Other items point to a last column of zeros.
    """

    head: Integers
    places: Integers
    steps: Integers
    unit: float

    @classmethod
    def learn(cls, training: Training) -> Self | None:
        counts = training.stats.counts
        # The cubic cost is kept in step with the data's size.
        size = min(LARGEST_HEAD, int(np.count_nonzero(counts)), int(8 * np.sqrt(counts.sum())))
        head = np.argsort(-counts, kind="stable")[:size].astype(np.int32)
        if counts[head].sum() < _LEAST_COVER * counts.sum():
            return None
        places = np.full(len(counts), size, np.int32)
        places[head] = np.arange(size)
        gram, trial, weight = training.total("gram", _grams, places, size)
        return cls(head, places, *training.run("ease", _fitted, gram, trial, weight / counts.sum()))

    def updated(self, change: Change) -> Self:
        return self._replace(places=change.stats.padded(self.places))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        rated, size = users.rated, len(self.head)
        places = Links(
            rated.offsets, self.places[rated.items], rated.weights * np.float32(self.unit)
        )
        scores = summed_rows(places.where(places.items < size), self.steps)

        def best(request: Request) -> Links:
            items = np.zeros(scores.shape, np.int32)
            items[:, :-1] = self.head
            offsets = np.arange(len(scores) + 1) * (size + 1)
            return Links(offsets, items.ravel(), scores.ravel()).strongest(*request)

        def at(items: Links) -> Floats:
            return np.asarray(scores[items.owners, self.places[items.items]])

        yield Features(("ease",), at, "scaled", best, _SHARE)

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        return (column._replace(share=0.0) for column in self.for_lists(users, stats))


SIGNAL = Ease


def _grams(shard: Shard, places: Integers, size: int) -> tuple[Floats, Floats, float]:
    """The head's Gram matrix, its first corner over every fifth piece, and the ratings' weight."""
    rated, weights = shard.by_piece, shard.piece_weights
    rated = rated._replace(items=places[rated.items])
    corner, is_trial = min(size, _TRIAL_HEAD), np.arange(len(weights)) % _TRIAL_EVERY == 0
    trial = rated.where((rated.items < corner) & rated.repeated(is_trial))
    grams = _gram(rated.where(rated.items < size), weights, size), _gram(trial, weights, corner)
    return *grams, float(weights @ rated.counts)


def _gram(rated: Links, weights: Floats, size: int) -> Floats:
    raters, gram = rated.transposed(size), np.empty((size, size), np.float32)
    raters = raters.weighted(raters.weights * weights[raters.items])
    every = Links.of(np.full(_BLOCK_ROWS, size), np.tile(np.arange(size), _BLOCK_ROWS))
    for start in range(0, size, _BLOCK_ROWS):
        rows = raters.between(start, start + _BLOCK_ROWS)
        sums = rows.times_at(rated, every.between(0, rows.n_rows), size)
        gram[start : start + _BLOCK_ROWS] = sums.reshape(-1, size)
    return gram


def _fitted(gram: Floats, trial: Floats, mean_weight: float) -> tuple[Integers, float]:
    gram, trial = gram / np.float32(mean_weight), trial / np.float32(mean_weight)
    weights = regressions(gram, _RIDGE_FACTOR * choose_ridge(gram, trial))
    unit = float(max(weights.max(), -weights.min())) / np.iinfo(np.int16).max or 1.0
    steps = np.zeros((len(gram), len(gram) + 1), np.int16)
    weights /= unit
    steps[:, :-1] = np.rint(weights, out=weights)
    return steps, unit


def choose_ridge(gram: Floats, trial: Floats) -> float:
    """The ridge at which the other users best predict the trial users, by squared error."""
    others = gram[: len(trial), : len(trial)] - trial

    @cache
    def error(index: int) -> float:
        misses = np.eye(len(trial), dtype=np.float32) - regressions(others, _RIDGES[index])
        return float(np.sum(misses * (trial @ misses), dtype=np.float64))

    low, high = 0, len(_RIDGES) - 1
    while low < high:  # the error falls and then rises
        middle = (low + high) // 2
        low, high = (low, middle) if error(middle) < error(middle + 1) else (middle + 1, high)
    return float(_RIDGES[low])


def regressions(gram: Floats, ridge: float) -> Floats:
    """Column j regresses item j on the others. Popular items get a slightly larger ridge."""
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
