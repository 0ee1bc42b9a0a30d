"""Periods of a live log: how long a list is in use, and how far the log has come."""

import math
import re
from datetime import timedelta
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import InputError
from dlsrank.recommend.options import Duration

HOUR, DAY = 3600.0, 86_400.0
_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": 60.0, "s": 1.0}
_LONGER, _SHORTER = (7 * DAY, 28 * DAY, 91 * DAY, 364 * DAY), (DAY, 6 * HOUR, HOUR, 600.0, 60.0)
_LEAST_PERIODS, _LEAST_EVENTS = 8, 25  # in the log, and in a period
_LONGEST_GAP = 4  # periods with no event, after which a time may be misdated
_STEPS = 256  # of a timeline, in a period
_LATEST = 0.98  # this quantile of the last period's times counts as now, since a few may be wrong
_MOST_MISDATED = 0.05  # a share of the events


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
        return cls(*np.unique(times[np.isfinite(times)] // step * step, return_counts=True))

    @classmethod
    def merged(cls, parts: "list[Timeline]") -> Self:
        times, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, places = np.unique(times, return_inverse=True)
        return cls(distinct, np.bincount(places, counts, len(distinct)).astype(np.int64))

    def before(self, moment: float) -> "Timeline":
        size = self.times.searchsorted(moment)
        return Timeline(self.times[:size], self.counts[:size])

    def trusted(self, every: float) -> "Timeline":
        """Without the few events at the end that look misdated.

        Those follow a gap, and do not go on for more than a period as a log does.
        """
        times, later = self.times, self.counts[::-1].cumsum()[::-1]
        starts = np.append(0, np.flatnonzero(is_gap(np.diff(times), later[1:], every)) + 1)
        stop = len(times)
        for start in starts[:0:-1]:
            goes_on = times[stop - 1] - times[start] > every
            if goes_on or later[start] > max(1, _MOST_MISDATED * later[0]):
                break
            stop = start
        return Timeline(times[:stop], self.counts[:stop])

    def end(self, every: float) -> float:
        """A moment just after the last event."""
        return float(self.times[-1] + every / _STEPS)

    def now(self, every: float) -> float:
        """The time from which the ages of events are counted."""
        start = self.times.searchsorted(self.times[-1] - every, "right")
        passed = self.counts[start:].cumsum()
        return float(self.times[start + passed.searchsorted(max(1, int(_LATEST * passed[-1])))])


def is_gap(lengths: Floats, later: Integers, every: float) -> Floats:
    """Whether stretches with no event are too long, given how many events come `later`."""
    return np.asarray(lengths > every * np.minimum(later + 0.5, _LONGEST_GAP))
