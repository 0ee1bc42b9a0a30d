"""Buying again: how often and how lately a user had an item, and how many users came back to it."""

from collections.abc import Iterator
from functools import partial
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
    Request,
    Training,
    by_item,
    by_user,
)
from dlsrank.sparse.links import Links

_SPANS = 0.3, 0.08, 0.02  # shares of the data's length
_SHARE = 4.0
_PRIOR_USERS = 5


class Repeats(NamedTuple):
    """`returning` is the logarithm of an item's repeats per user."""

    returning: Floats

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        stats = training.stats
        if not stats.objective.include_seen:
            return None
        events = training.total("repeats", _events, stats.size)
        return training.run("repeats", cls._of, events, stats.counts)

    @classmethod
    def _of(cls, events: Floats, counts: Integers) -> Self:
        repeats = (events - counts).clip(0)
        usual = (repeats.sum() + 1) / counts.sum()
        rates = (repeats + _PRIOR_USERS * usual) / (counts + _PRIOR_USERS)
        return cls(np.log(rates / usual, dtype=np.float32))

    def updated(self, change: Change) -> Self:
        return self._replace(returning=change.stats.padded(self.returning))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        events, size, times = users.events, stats.size, users.event_times
        times = np.full(len(events.items), stats.last_time) if times is None else times
        latest = np.full(events.n_rows, stats.first_time)
        np.maximum.at(latest, events.owners, times)
        ages = (events.repeated(latest) - times).clip(0, stats.duration) / stats.duration
        for span, share in zip(_SPANS, (_SHARE, 0, 0), strict=True):
            decayed = events.weighted(np.exp(-ages / span))
            best = partial(_most_had, decayed) if share else None
            at = partial(decayed.at, size=size)
            yield Features((f"repeats over {span:.0%}",), at, "relative", best, share)

        def counts(items: Links) -> Floats:
            weights = events, users.rated
            return np.log1p([had.at(items, size) for had in weights])

        yield Features(("times had", "amount had"), counts)
        yield by_item("returning users", self.returning)
        yield by_user("habit", np.log(events.counts.clip(1) / users.seen.counts.clip(1)))
        yield by_user("absence", np.sqrt((stats.last_time - latest).clip(0) / stats.duration))


SIGNAL = Repeats


def _most_had(events: Links, request: Request) -> Links:
    return events.strongest(*request)


def _events(shard: Shard, size: int) -> Floats:
    return np.bincount(shard.users.events.items, minlength=size).astype(float)
