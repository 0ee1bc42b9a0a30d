"""Examples for a live model: the log's last periods, lived through as a nightly job would.

The signals are learned once, from before those periods. At each period they give candidates and
inputs, the period's events give labels, and the signals then follow those events as in `update`.
So the ranker learns how much trends count, and how to treat items that came after a training.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dlsrank.arrays import Array, Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.handover import Handover
from dlsrank.cluster.tasks import hold, shared, task
from dlsrank.datasets.holdout import Holdout
from dlsrank.hashing import seeded
from dlsrank.recommend.fitting.examples import Examples, examples_of
from dlsrank.recommend.fitting.source import Cut, Cuts, Source
from dlsrank.recommend.following import Touched, followed
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.periods import Timeline
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import Features, ItemStats
from dlsrank.storage.events import RatingsChunk, undated_first

_ENOUGH = {7: 200_000, 28: 10_000, 56: 0}  # so many periods, and more until they hold these events
_WANTED_VISITS = 8000  # a visit is one user in one period
_MOST_TASKS = 8
_MOST_SHARE = 0.5  # of the events, so that the signals have enough to learn from


class Window(NamedTuple):
    """The `starts` of the last periods that have events. Each is `every` seconds long.

    There were `users` before them, and a `share` of the users in each period give examples.
    """

    starts: Floats
    every: float
    users: int = 0
    share: float = 1.0

    @classmethod
    def of(cls, source: Source, every: float) -> Self | None:
        """None if all events fall in one period."""
        how = source.cuts, *hold([shared("item keys", source.item_keys)])
        timeline = source.events.reduce("timeline", _timeline, *how, every, combine=Timeline.merged)
        if not len((timeline := timeline.trusted(every)).times):
            return None
        end = timeline.end(every)
        ages, places = np.unique(-((timeline.times - end) // every), return_inverse=True)
        later = np.bincount(places, timeline.counts).cumsum()
        count = min(max(n, int(later.searchsorted(events)) + 1) for n, events in _ENOUGH.items())
        count = min(count, max(1, later.searchsorted(_MOST_SHARE * later[-1])), len(ages) - 1)
        if not count:
            return None
        window = cls(end - every * ages[:count][::-1], every)
        users, visits = source.events.reduce("count visits", _user_counts, *how, window)
        return window._replace(users=users, share=_WANTED_VISITS / visits)

    @property
    def cut(self) -> Cut:
        return Cut(Holdout(date=float(self.starts[0])))


class _Period(NamedTuple):
    """What some users have in a period, and the labelled ones' events before it and in it."""

    touched: Touched
    kept: RatingsChunk
    held: RatingsChunk

    @classmethod
    def joined(cls, parts: Sequence["_Period"]) -> Self:
        touched, kept, held = zip(*parts, strict=True)
        return cls(Touched.joined(touched), RatingsChunk.stacked(kept), RatingsChunk.stacked(held))


@dataclass(frozen=True)
class _Snapshot(Signals):
    """Without a catalogue, an item is not there before its first event."""

    @cached_property
    def listable(self) -> Floats:
        return (self.stats.counts > 0).astype(np.float32)

    def list_columns(self, users: Histories) -> list[Features]:
        return [column for column in super().list_columns(users) if not column.favours_new]


def snapshot_tasks(
    source: Source, window: Window, load: Any, handover: Handover, shards: int
) -> list[Any]:
    """Tasks that each give `Examples` for some periods. `load` gives the signals before them all.

    Every task follows the earlier periods too, which costs far less than drawing examples.
    """
    events = source.events.repartition(2 * shards if shards > 1 else 1)
    parts = handover.results(events.tasks("periods", _periods, source.cuts, window, load, handover))
    count, kind = len(window.starts), Signals if source.lists_items else _Snapshot
    runs = np.array_split(np.arange(count), min(count, shards, _MOST_TASKS))
    how = load, window.users, kind, source.least_liked
    return [task("snapshots", _lived, parts, run[0], run[-1] + 1, *how) for run in runs]


def _lived(
    parts: Sequence[Callable[[], list[_Period]]],
    first: int,
    stop: int,
    load: Callable[[], Signals],
    users: int,
    kind: type[Signals],
    least_liked: float,
) -> list[Examples]:
    signals, drawn = load(), []
    for number, pieces in enumerate(zip(*(part()[:stop] for part in parts), strict=True)):
        batch, before, during = _Period.joined(pieces)
        if number >= first:
            snapshot = kind(signals.stats, signals.n_items, signals.by_name)
            drawn.append(examples_of(before, during, snapshot, least_liked))
        if number + 1 < stop:
            signals, users = followed(signals, batch, users), users + batch.new_users
    return [Examples.joined(drawn)]


def _periods(
    run: Dataset[RatingsChunk],
    cuts: Cuts,
    window: Window,
    load: Callable[[], Signals],
    handover: Handover,
) -> Callable[[], list[_Period]]:
    stats = load().stats
    chunks = [_of_chunk(events, cuts, window, stats) for events in run.blocks()]
    return handover([_Period.joined(pieces) for pieces in zip(*chunks, strict=True)])


def _of_chunk(events: RatingsChunk, cuts: Cuts, window: Window, stats: ItemStats) -> list[_Period]:
    events, periods = cuts.split(events, stats.encoder.item_keys)[0], []
    late = events.within(window.starts[0], np.inf)
    for number, start in enumerate(window.starts):
        batch = late.within(start, start + window.every)
        users = np.flatnonzero(batch.counts)
        batch, earlier = batch.of_users(users), events.of_users(users).within(-np.inf, start)
        draws = seeded(batch.user_keys, stats.objective.seed, 3, number) / 2**64
        labelled = (
            side.of_users(np.flatnonzero(draws < window.share)) for side in (earlier, batch)
        )
        periods.append(_Period(Touched.of(earlier, batch, stats), *labelled))
    return periods


def _timeline(events: RatingsChunk, cuts: Cuts, item_keys: Array, every: float) -> Timeline:
    return Timeline.of(undated_first(cuts.split(events, item_keys)[0].times), every)


def _user_counts(
    events: RatingsChunk, cuts: Cuts, item_keys: Array, window: Window
) -> tuple[int, int]:
    """The users before the window, and the visits in it."""
    events = cuts.split(events, item_keys)[0]
    late = events.within(window.starts[0], np.inf)
    periods = window.starts.searchsorted(undated_first(late.times), "right")
    visits = late.users.astype(np.int64) << 16 | periods
    return int(np.count_nonzero(late.counts < events.counts)), len(np.unique(visits))
