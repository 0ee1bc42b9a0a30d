"""Which periods of a log a replay covers."""

import math
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.recommend.periods import DAY, Timeline
from dlsrank.storage.events import RatingsChunk, undated_first
from dlsrank.storage.ratings import RatingsStore

MOST_PERIODS, WEEK = 28, 7
_WANTED_LISTS = 500  # which give an interval of about a tenth of the figure


class Timetable(NamedTuple):
    """So many `periods` of `every` seconds, with a training before every `train_every` of them.

    If it `is_open`, the last period has no end.
    """

    start: float
    every: float
    periods: int
    train_every: int
    is_open: bool = False

    @property
    def bounds(self) -> Floats:
        return np.append(self.start, [self.ends(k)[1] for k in range(self.periods)])

    def ends(self, period: int) -> Floats:
        ends = self.start + self.every * np.array([period, period + 1.0])
        return np.append(ends[0], np.inf) if self.is_open and period == self.periods - 1 else ends


class Extent(NamedTuple):
    """When the events of a `log` fell, without any at its end that look misdated.

    `first` is the exact time of the first, where the `timeline` rounds.
    """

    log: RatingsStore
    every: float
    timeline: Timeline
    first: float
    counted: dict[tuple[float, float], int]  # what `returning` has found, by a period's ends

    @classmethod
    def of(cls, log: RatingsStore, every: float) -> Self:
        steps = min(every, DAY)  # so that no step spans midnight
        parts, firsts = event_dataset(log).reduce("timeline", _timeline, steps)
        found = Timeline.merged(parts)
        return cls(log, every, found.trusted(every) if len(found.times) else found, min(firsts), {})

    @property
    def end(self) -> float:
        """The midnight after the last event, or with other periods than days a round time."""
        unit = self.every if self.every % DAY else DAY
        return float(self.timeline.times[-1] // unit + 1) * unit

    def share_from(self, start: float) -> float:
        times, counts = self.timeline
        return float(counts[times >= start].sum() / counts.sum())

    def last(self, periods: int) -> Timetable:
        return Timetable(self.end - periods * self.every, self.every, periods, periods)

    def periods_within(self, share: float) -> int:
        """How many of the last `MOST_PERIODS` hold no more than this share of the events."""
        starts = self.last(MOST_PERIODS).bounds[:-1]
        return sum(self.share_from(start) <= share for start in starts)

    def for_run(self, share: float) -> Timetable | None:
        """The last week of periods, or more if they have few users. None if nobody comes back."""
        most = self.periods_within(share)
        lists = np.cumsum(self.returning(self.last(most))[::-1]) if most else np.zeros(1)
        wanted = max(WEEK, int(lists.searchsorted(_WANTED_LISTS)) + 1)
        return self.last(min(most, wanted)) if lists[-1] else None

    def from_date(self, date: float) -> Timetable | None:
        """All that follows a date, as one period. None if nobody has events on both sides."""
        schedule = Timetable(date, max(math.ceil(self.end - date), self.every), 1, 1, is_open=True)
        return schedule if self.returning(schedule).any() else None

    def returning(self, schedule: Timetable) -> Integers:
        """For each period, how many users have an event in it and one before it."""
        periods = list(pairwise(schedule.bounds.tolist()))
        if not self.counted.keys() >= set(periods):
            found = event_dataset(self.log).reduce("returning", _returning, schedule.bounds)
            self.counted.update(zip(periods, found, strict=True))
        return np.array([self.counted[ends] for ends in periods])


def iso(seconds: float) -> str:
    moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def _timeline(events: RatingsChunk, every: float) -> tuple[list[Timeline], list[float]]:
    times = np.asarray(events.rated().times)
    return [Timeline.of(times, every)], [float(np.fmin.reduce(times, initial=np.inf))]


def _returning(events: RatingsChunk, bounds: Floats) -> Integers:
    events, size = events.rated(), len(bounds) + 1
    periods = bounds.searchsorted(undated_first(events.times), "right")
    users, periods = np.divmod(np.unique(events.users.astype(np.int64) * size + periods), size)
    return np.bincount(periods[1:][users[1:] == users[:-1]], minlength=size)[1:-1]
