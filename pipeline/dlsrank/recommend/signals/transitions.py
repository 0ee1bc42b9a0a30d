"""Direction in time: the items that come after a given one, and how late in histories each comes.

Events at one instant have no order, so nothing in a basket comes after the rest of it.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.fitting.shards import Band, Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    by_item,
    entries_per_item,
    linked,
)
from dlsrank.sparse.links import Links, Spans

WINDOW = 16
_KEPT = 16, 128, 4_000_000
_PRIOR_USERS = 3
_FIRST_HOP = 64
_PROFILE = (1 / np.arange(1, WINDOW + 1)).astype(np.float32)


class Transitions(NamedTuple):
    """w_ij = Σ gain_i gain_j / (steps from i on to j), over √(count_i count_j)."""

    links: Links
    lateness: Floats

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        stats = training.stats
        if not stats.sequential:
            return None
        shrunk = (stats.counts + _PRIOR_USERS).astype(np.float32)
        kept = entries_per_item(stats.counts, *_KEPT)
        sums = training.cooccurrences("transitions", _following, kept, shrunk**-0.5)
        late = training.total("lateness", _lateness, stats.size)
        return training.run("transitions", cls._of, sums, late, stats.counts)

    @classmethod
    def _of(cls, sums: list[Links], late: Floats, counts: Integers) -> Self:
        late = late / (shrunk := (counts + _PRIOR_USERS).astype(np.float32))
        usual = np.average(late, weights=counts)
        lateness = np.log(late / usual + _PRIOR_USERS / 2 / shrunk, dtype=np.float32)
        return cls(Links.stacked(sums).scaled(shrunk**-0.5, shrunk**-0.5), lateness)

    def updated(self, change: Change) -> Self:
        padded = change.stats.padded
        return self._replace(links=padded(self.links), lateness=padded(self.lateness))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        size, (last, recent, lately) = stats.size, users.recent(0.25, 2, 8)
        yield linked("next after the last", last, self.links, size)
        yield linked("next after the recent", recent, self.links, size, 1.0)
        yield linked("next after the rest", lately, self.links, size)
        if stats.hops_twice:
            first_hop = recent.times(self.links, _FIRST_HOP, np.ones(size, np.float32))
            yield linked("next but one", first_hop, self.links, size, 1.0)
        yield by_item("lateness", self.lateness)


SIGNAL = Transitions


def _following(band: Band, rows: Integers, pieces: Integers) -> tuple[Floats | float, Spans]:
    assert band.nexts is not None
    lows = band.nexts[rows]
    highs = np.maximum(lows, np.minimum(lows + WINDOW, band.pieces.offsets[1:][pieces]))
    return 1.0, Spans(lows, highs, lows, _PROFILE)


def _lateness(shard: Shard, size: int) -> Floats:
    return np.bincount(shard.users.rated.items, 1 / (1 + shard.users.ages), size).astype(float)
