"""Periods of a live log: how long a list is in use, and how far the log has come."""

import math
import re
from datetime import timedelta
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.recommend.options import Duration

HOUR, DAY = 3600.0, 86_400.0
_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": 60.0, "s": 1.0}
_LONGER, _SHORTER = (7 * DAY, 28 * DAY, 91 * DAY, 364 * DAY), (DAY, 6 * HOUR, HOUR, 600.0, 60.0)
_LEAST_PERIODS, _LEAST_EVENTS = 8, 25  # in the log, and in a period
_LONGEST_GAP = 4  # periods with no event, after which a time may be misdated
_STEPS = 256  # of a timeline, in a period
LATEST = 0.98  # this quantile of the latest times counts as now, since a few may be wrong
_MOST_MISDATED = 0.25  # a share of the events
_RATE_PERIODS = 28


def duration_seconds(given: Duration | None, flag: str) -> float | None:
    """Read text like "1d", "6h" or "2w", a timedelta, or a number of seconds."""
    if given is None:
        return None
    seconds = math.nan
    if isinstance(given, timedelta | np.timedelta64):
        seconds = float(np.timedelta64(given) / np.timedelta64(1, "s"))
    elif isinstance(given, Real):
        seconds = float(given)
    elif found := re.fullmatch(r"(\d+\.?\d*) ?(w|d|h|min|s)", str(given).strip().lower()):
        seconds = float(found[1]) * _UNITS[found[2]]
    if not 0 < seconds < math.inf:
        raise InputError(f"{flag} takes a length of time like 30min, 6h, 1d or 2w, not {given!r}.")
    return seconds


def duration_text(seconds: float) -> str:
    """As `duration_seconds` reads it. Weeks are given in days."""
    unit = next((unit for unit in ("d", "h", "min") if seconds % _UNITS[unit] == 0), "s")
    return f"{seconds / _UNITS[unit]:.10g}{unit}"


def usual_period(times: Floats, events: int) -> float:
    """A day, unless the log is too short or too sparse for that.

    `times` are an even sample of those of all `events`, in order. Only quantiles are read, so a
    misdated batch changes nothing.
    """
    first, lately, last = np.quantile(times, [0.05, 0.75, 0.95])
    longest = (last - first) / _LEAST_PERIODS
    period = next((length for length in _SHORTER if length <= longest), max(longest, 1.0))
    spacing = np.median(np.diff(np.unique(times))) if last > first else 0
    needed = max(spacing, _LEAST_EVENTS * (last - lately) / (0.2 * events))
    for length in (length for length in _LONGER if length <= longest):
        period = length if period < needed else period
    return float(period)


class Timeline(NamedTuple):
    """How many events fall at each of some `times`, which are in order and rounded down."""

    times: Floats
    counts: Integers

    @classmethod
    def of(cls, times: Floats, every: float) -> Self:
        step = every / _STEPS
        steps, counts = np.unique(np.floor(times / step), return_counts=True)
        return cls(steps[known := np.isfinite(steps)] * step, counts[known])

    @classmethod
    def merged(cls, parts: "list[Timeline]") -> Self:
        times, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, places = np.unique(times, return_inverse=True)
        return cls(distinct, np.bincount(places, counts, len(distinct)).astype(np.int64))

    def trusted(self, every: float) -> "Timeline":
        """Without any events at the end that look misdated.

        Those follow a gap, and are too few to show that the log has gone on after it.
        """
        times, later = self.times, self.counts[::-1].cumsum()[::-1]
        gaps, lately = np.diff(times), times.searchsorted(times - _RATE_PERIODS * every)
        rates = (later[lately[:-1]] - later[1:]) / _RATE_PERIODS
        needed = np.minimum(rates * np.maximum(2, gaps / every / 16), _MOST_MISDATED * later[0])
        return self._up_to(np.append(False, _is_gap(gaps, later[1:], every) & (later[1:] < needed)))

    def end(self, every: float) -> float:
        """A moment just after the last event."""
        return float(self.times[-1] + every / _STEPS)

    def now(self, every: float) -> float:
        """The time from which the ages of events are counted."""
        start = self.times.searchsorted(self.times[-1] - every, "right")
        passed = self.counts[start:].cumsum()
        return float(self.times[start + passed.searchsorted(max(1, int(LATEST * passed[-1])))])

    def _up_to(self, is_cut: Booleans) -> "Timeline":
        stop = np.append(is_cut, True).argmax()
        return Timeline(self.times[:stop], self.counts[:stop])


class Clock(NamedTuple):
    """How far a log has come. The last batch ended at `doubted`, if that is past a long gap.

    Such a batch may be misdated, or the first after a break. Decay cannot be undone, so `now` waits
    for the next batch to tell which.
    """

    now: float
    doubted: float | None = None

    @classmethod
    def of(cls, timeline: Timeline, every: float) -> Self:
        trusted = timeline.trusted(every)
        is_cut = len(trusted.times) < len(timeline.times)
        return cls(trusted.now(every), float(timeline.times[-1]) if is_cut else None)

    def after(self, times: Floats, every: float) -> "Clock":
        """With a batch of events at these `times`."""
        batch = Timeline.of(times[times > self.now], every)
        if not len(batch.times):
            return self
        later = batch.counts[::-1].cumsum()[::-1]
        is_cut = _is_gap(np.diff(batch.times, prepend=self.now), later, every)
        is_leap = is_cut & (2 * later > len(times))
        if self.doubted is not None:
            is_cut &= ~(is_leap & (batch.times > self.doubted - _LONGEST_GAP * every))
        reached, is_doubted = batch._up_to(is_cut), (is_cut & is_leap).any()
        now = max(self.now, reached.now(every)) if len(reached.times) else self.now
        return Clock(now, float(np.median(times)) if is_doubted else None)


def _is_gap(lengths: Floats, later: Integers, every: float) -> Booleans:
    """Whether stretches with no event are too long, given how many events come `later`."""
    return np.asarray(lengths > every * np.minimum(later + 0.5, _LONGEST_GAP))
