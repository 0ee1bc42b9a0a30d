"""Recent popularity: an item's users, decayed over spans that are shares of the data's length."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.shards import Shard
from dlsrank.recommend.signal import Change, Facts, Features, Training, leading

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
    def learn(cls, training: Training) -> Self | None:
        facts = training.facts
        if not facts.sequential:
            return None
        clock = facts.size, facts.last_time, facts.duration
        return cls._of(training.total("trend", _of_shard, *clock), facts)

    def updated(self, change: Change) -> Self:
        facts = change.facts
        clock = facts.size, facts.last_time, facts.duration
        kept = np.exp(-change.elapsed / facts.duration / np.array(SPANS)) * self.sums
        gained = _decayed(change.after, *clock) - _decayed(change.before, *clock)
        return self._of((kept.T + gained).clip(0), facts)

    @classmethod
    def _of(cls, decayed: Floats, facts: Facts) -> Self:
        sums = decayed + 0.2
        shares, overall = sums / sums.sum(axis=1, keepdims=True), facts.counts + 1.0
        recent, ratios = shares[1].astype(np.float32), np.log(shares * overall.sum() / overall)
        order = np.argsort(-recent, kind="stable").astype(np.int32)
        return cls(recent, order, ratios.astype(np.float32), decayed.T.astype(np.float32))

    def for_lists(self, users: Histories, facts: Facts) -> Iterator[Features]:
        # After a date, all users meet the same season. A user's own next event may lie years back.
        share = 1.0 if facts.aim.by == "date" else 0.05
        yield leading("recent popularity", self.recent, self.order, share)
        yield Features(_NAMES, lambda items: self.ratios[:, items.items], personal=False)

    def for_ratings(self, users: Histories, facts: Facts) -> Iterator[Features]:
        yield from ()


SIGNAL = Trend


def _of_shard(shard: Shard, size: int, now: float, duration: float) -> Floats:
    return _decayed(shard.users, size, now, duration)


def _decayed(users: Histories, size: int, now: float, duration: float) -> Floats:
    rated, times = users.rated, users.times
    assert times is not None
    ages = ((now - times) / duration).astype(np.float32).clip(0)
    return np.array([np.bincount(rated.items, np.exp(-ages / span), size) for span in SPANS])
