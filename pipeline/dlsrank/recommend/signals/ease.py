"""EASE (Steck, 2019): each of the most-rated items, the head, is regressed on all the others.

One inverse gives every regression. It helps where the head holds most of the ratings.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import Change, Features, ItemStats, Later, Request, Training
from dlsrank.sparse.blocks import gram_of, regressions
from dlsrank.sparse.factors import summed_rows
from dlsrank.sparse.links import Links

LARGEST_HEAD = 2304
_LEAST_COVER = 0.6
_SHARE = 3.0
_TRIAL_HEAD, _TRIAL_EVERY = 256, 5
_RIDGE_FACTOR = 1.4  # the whole head needs more ridge than the trial's fewer items and users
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
    def learn(cls, training: Training) -> Later | None:
        return cls.of_head(training, LARGEST_HEAD) if head_covers(training) else None

    @classmethod
    def of_head(cls, training: Training, most: int) -> Later:
        """On at `most` so many items, however few of the ratings they hold."""
        stats, head = training.stats, _head(training.stats, most)
        return training.run(
            "ease", cls._of, training.total("gram", _grams, head, stats.size), head, stats
        )

    @classmethod
    def _of(cls, sums: tuple[Floats, Floats, float], head: Integers, stats: ItemStats) -> Self:
        gram, trial, weight = sums
        return cls(head, stats.places(head), *_fitted(gram, trial, weight / stats.counts.sum()))

    def updated(self, change: Change) -> Self:
        return self._replace(places=change.stats.padded(self.places))

    def scores(self, users: Histories) -> Features:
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

        return Features(("ease",), at, "scaled", best, _SHARE)

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        yield self.scores(users)

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        yield self.scores(users)._replace(share=0.0)


SIGNAL = Ease


def head_covers(training: Training) -> bool:
    if training.earlier:
        return "ease" in training.earlier
    stats = training.stats
    return bool(stats.counts[_head(stats, LARGEST_HEAD)].sum() >= _LEAST_COVER * stats.counts.sum())


def _head(stats: ItemStats, most: int) -> Integers:
    """The cubic cost is kept in step with the data's size."""
    return stats.most_used(min(most, int(8 * np.sqrt(stats.counts.sum()))))


def _grams(shard: Shard, head: Integers, size: int) -> tuple[Floats, Floats, float]:
    """The head's Gram matrix, its first corner over every fifth user, and the ratings' weight."""
    columns = shard.columns(head, size)
    corner = columns.between(0, _TRIAL_HEAD)
    trial = corner.where(corner.items % _TRIAL_EVERY == 0)
    grams = gram_of([columns], len(head)), gram_of([trial], trial.n_rows)
    return *grams, float(np.sqrt(shard.users.rated.counts).sum())


def _fitted(gram: Floats, trial: Floats, mean_weight: float) -> tuple[Integers, float]:
    gram, trial = gram / np.float32(mean_weight), trial / np.float32(mean_weight)
    weights = _regressions(gram, _RIDGE_FACTOR * choose_ridge(gram, trial))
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
        misses = np.eye(len(trial), dtype=np.float32) - _regressions(others, _RIDGES[index])
        return float(np.sum(misses * (trial @ misses), dtype=np.float64))

    low, high = 0, len(_RIDGES) - 1
    while low < high:  # the error falls and then rises
        middle = (low + high) // 2
        low, high = (low, middle) if error(middle) < error(middle + 1) else (middle + 1, high)
    return float(_RIDGES[low])


def _regressions(gram: Floats, ridge: float) -> Floats:
    """Popular items get a slightly larger ridge."""
    sizes = np.diag(gram).clip(min=0) + 1
    return regressions(gram, ridge * (sizes / np.average(sizes, weights=sizes)) ** 0.3)
