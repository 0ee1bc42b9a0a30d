"""Recent popularity: an item's users, decayed over spans that are shares of the data's length."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    by_overall_score,
)

SPANS = 0.01, 0.04, 0.16
_NAMES = tuple(f"trend over {span:.0%}" for span in SPANS)


class Trend(NamedTuple):
    """`ratios` compare each span's share of the users with the item's share at all times.

    `sums` has a row per item, with its decayed users over each span.
    """

    recent: Floats
    order: Integers
    ratios: Floats
    sums: Floats

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        stats = training.stats
        if not stats.sequential or stats.is_live:  # a live log has `recency`
            return None
        clock = stats.size, stats.last_time, stats.duration
        return training.run("trend", cls._of, training.total("trend", _of_shard, *clock), stats)

    def updated(self, change: Change) -> Self:
        stats = change.stats
        clock = stats.size, stats.last_time, stats.duration
        kept = np.exp(-change.elapsed / stats.duration / np.array(SPANS)) * stats.padded(self.sums)
        gained = _decayed(change.after, *clock) - _decayed(change.before, *clock)
        return self._of((kept.T + gained).clip(0), stats)

    @classmethod
    def _of(cls, decayed: Floats, stats: ItemStats) -> Self:
        sums = decayed + 0.2
        shares, overall = sums / sums.sum(axis=1, keepdims=True), stats.counts + 1.0
        recent, ratios = shares[1].astype(np.float32), np.log(shares * overall.sum() / overall)
        order = np.argsort(-recent, kind="stable").astype(np.int32)
        return cls(recent, order, ratios.astype(np.float32), decayed.T.astype(np.float32))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        # Trends matter when predicting what follows a date. One user's next event may be years old.
        share = 1.0 if stats.objective.by == "date" else 0.05
        yield by_overall_score("recent popularity", self.recent, self.order, share)
        yield Features(_NAMES, lambda items: self.ratios[:, items.items], personal=False)


SIGNAL = Trend


def _of_shard(shard: Shard, size: int, now: float, duration: float) -> Floats:
    return _decayed(shard.users, size, now, duration)


def _decayed(users: Histories, size: int, now: float, duration: float) -> Floats:
    rated, times = users.rated, users.times
    assert times is not None
    ages = ((now - times) / duration).astype(np.float32).clip(0)
    return np.array([np.bincount(rated.items, np.exp(-ages / span), size) for span in SPANS])
