"""Popularity and context: an item's share of the users, and how active a user is.

It proposes the best-liked items, so a user has candidates even where nothing else applies.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    by_item,
    by_overall_score,
    by_user,
)
from dlsrank.storage.records import StoredAs

_SHARE = 0.05


class Popularity(NamedTuple):
    """`levels` are logarithms of shares, so that they do not move with the amount of data."""

    levels: Floats
    mean_gains: Annotated[Floats, StoredAs("appeal")]
    order: Integers

    @classmethod
    def learn(cls, training: Training) -> Later:
        return training.run("popularity", cls._of, training.stats)

    def updated(self, change: Change) -> Self:
        return self._of(change.stats)

    @classmethod
    def _of(cls, stats: ItemStats) -> Self:
        counts, mean_gains = stats.counts, stats.mean_gains
        levels = np.log((counts + 1) / counts.sum(), dtype=np.float32)
        mean_gains = (mean_gains + mean_gains[counts > 0].min() / 2).astype(np.float32)
        return cls(levels, mean_gains, np.argsort(-mean_gains, kind="stable").astype(np.int32))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        rated = users.rated
        yield by_overall_score("appeal", self.mean_gains, self.order, _SHARE)
        yield by_user("mainstream", rated.means(self.levels[rated.items]))
        yield from self.for_ratings(users, stats)

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        yield by_item("popularity", self.levels)
        activity = np.log(np.maximum(users.rated.counts, 1))
        yield by_user("activity", activity)._replace(is_activity=True)


SIGNAL = Popularity
