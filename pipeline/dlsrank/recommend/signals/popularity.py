"""Popularity and context: how many users have an item, and how much and how mainstream a user has.

It proposes the best-liked items, so a user has candidates even where nothing else applies.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signal import Change, Facts, Features, Training, by_item, by_user, leading

_SHARE = 0.05


class Popularity(NamedTuple):
    """`levels` are logarithms of shares, so that they do not move with the amount of data."""

    levels: Floats
    appeal: Floats
    order: Integers

    @classmethod
    def learn(cls, training: Training) -> Self:
        return cls._of(training.facts)

    def updated(self, change: Change) -> Self:
        return self._of(change.facts)

    @classmethod
    def _of(cls, facts: Facts) -> Self:
        counts, appeal = facts.counts, facts.appeal
        levels = np.log((counts + 1) / counts.sum(), dtype=np.float32)
        appeal = (appeal + appeal[counts > 0].min() / 2).astype(np.float32)
        return cls(levels, appeal, np.argsort(-appeal, kind="stable").astype(np.int32))

    def for_lists(self, users: Histories, facts: Facts) -> Iterator[Features]:
        rated = users.rated
        yield leading("appeal", self.appeal, self.order, _SHARE)
        yield by_user("mainstream", rated.means(self.levels[rated.items]))
        yield from self.for_ratings(users, facts)

    def for_ratings(self, users: Histories, facts: Facts) -> Iterator[Features]:
        yield by_item("popularity", self.levels)
        yield by_user("activity", np.log(np.maximum(users.rated.counts, 1)))


SIGNAL = Popularity
