"""How the signals follow a batch of events. `update` and training on snapshots both step by it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.fields import join_rows
from dlsrank.recommend.fitting.shards import stacked
from dlsrank.recommend.histories import Histories, as_links, latest_items
from dlsrank.recommend.periods import LATEST, Clock
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import Change, ItemStats
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings, RatingsChunk


class Touched(NamedTuple):
    """The pairs of a user and an item that a batch has events of, `before` and `after` it.

    `latest` has those users' last items, and `times` are the batch's known times.
    """

    before: Histories
    after: Histories
    latest: Links
    times: Floats
    new_users: int

    @classmethod
    def of(cls, earlier: RatingsChunk, batch: RatingsChunk, stats: ItemStats) -> Self:
        """From the same users' events before the batch, and in it."""
        encoder, is_touched = stats.encoder, as_links(batch).at(as_links(earlier), stats.size) > 0
        before = earlier.take(is_touched)
        rows = (CodedRatings(c.users, c.items, c.ratings, c.times) for c in (before, batch))
        both = join_rows(rows).ordered(encoder.summed).as_chunk(0, batch.user_keys)
        latest = (after := encoder.histories(both)).rated
        if stats.is_live:
            rest = encoder.histories(earlier.take(~is_touched)).rated
            latest = latest_items(Links.joined([rest, latest]))
        times = np.empty(0) if batch.times is None else batch.times[np.isfinite(batch.times)]
        new_users = int(np.count_nonzero(earlier.counts == 0))
        return cls(encoder.histories(before), after, latest, times, new_users)

    @classmethod
    def joined(cls, parts: Sequence["Touched"]) -> Self:
        before, after, latest, times, new_users = zip(*parts, strict=True)
        old, new = (stacked(users, ordered=True, repeats=False) for users in (before, after))
        return cls(old, new, Links.stacked(latest), np.concatenate(times), sum(new_users))


def followed(
    signals: Signals,
    touched: Touched,
    users: int,
    new_tags: Callable[[], Links | None] = lambda: None,
) -> Signals:
    """After a batch, which came when there were that many `users`."""
    stats = signals.stats
    now, doubted = _clock(stats, touched.times)
    totals = (pairs.item_totals(stats.size) for pairs in (touched.after, touched.before))
    counts, gains = map(np.subtract, *totals)
    gains = (users * stats.padded(stats.mean_gains) + gains).clip(0)
    updated = stats._replace(
        counts=(stats.counts + counts).clip(0).astype(np.int32),  # a held-out pair may be returned
        mean_gains=(gains / (users + touched.new_users)).astype(np.float32),
        last_time=now,
        doubted_time=doubted,
    )
    change = Change(updated, *touched[:3], now - stats.last_time, new_tags)
    by_name = {name: signal.updated(change) for name, signal in signals.by_name.items()}
    return Signals(updated, signals.n_items, by_name)


def _clock(stats: ItemStats, times: Floats) -> Clock:
    clock = Clock(stats.last_time, stats.doubted_time)
    if not len(times):
        return clock
    if stats.is_live:
        return clock.after(times, stats.period)
    elapsed = np.quantile(times, LATEST, method="lower") - clock.now
    return Clock(clock.now + float(np.clip(elapsed, 0, stats.duration)))
