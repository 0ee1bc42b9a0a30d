"""Recent popularity: an item's users, decayed over spans that are shares of the data's length."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.shards import Shard
from dlsrank.recommend.signal import Columns, Facts, Training, leading

SPANS = 0.01, 0.04, 0.16
_NAMES = tuple(f"trend over {span:.0%}" for span in SPANS)


class Trend(NamedTuple):
    """`ratios` compare each span's share of the users with the item's share at all times."""

    recent: Floats
    order: Integers
    ratios: Floats

    @classmethod
    def learn(cls, training: Training) -> Self | None:
        facts = training.facts
        if not facts.sequential:
            return None
        sums = training.total("trend", _decayed, facts.size, facts.last_time, facts.duration) + 0.2
        shares, overall = sums / sums.sum(axis=1, keepdims=True), facts.counts + 1.0
        recent, ratios = shares[1].astype(np.float32), np.log(shares * overall.sum() / overall)
        order = np.argsort(-recent, kind="stable").astype(np.int32)
        return cls(recent, order, ratios.astype(np.float32))

    def for_lists(self, users: Histories, facts: Facts) -> Iterator[Columns]:
        # After a date, all users meet the same season. A user's own next event may lie years back.
        share = 1.0 if facts.aim.by == "date" else 0.05
        yield leading("recent popularity", self.recent, self.order, share)
        yield Columns(_NAMES, lambda items: self.ratios[:, items.items], personal=False)

    def for_ratings(self, users: Histories, facts: Facts) -> Iterator[Columns]:
        yield from ()


SIGNAL = Trend


def _decayed(shard: Shard, size: int, now: float, duration: float) -> Floats:
    rated, times = shard.users.rated, shard.users.times
    assert times is not None
    ages = ((now - times) / duration).astype(np.float32).clip(0)
    return np.array([np.bincount(rated.items, np.exp(-ages / span), size) for span in SPANS])
