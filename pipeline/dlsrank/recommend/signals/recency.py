"""What is current in a live log: each item's trends from hours to months, and its age.

All times are counted in periods, so the same inputs serve a news feed and a shop.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    by_overall_score,
    by_user,
)
from dlsrank.sparse.links import Links

HALF_LIVES = np.array([1 / 8, 1 / 2, 2, 8, 32, 128], np.float32)
_TRENDS = tuple(f"trend, half-life {half_life:g}" for half_life in HALF_LIVES)
_PROPOSING = {"popular now": 1, "popular lately": 3}  # places among the half-lives
_TILT_PLACE, _TILT_POWER = 2, 0.7
_HALVINGS = 24  # after which an event adds nothing
_LEAST_SHARE = 1e-7
_SAMPLED_TIMES, _PRIOR_EVENTS = 200_000, 10
_YOUNGEST, _OLDEST = 0.1, 4096


@dataclass(frozen=True)
class Recency:
    """A row per item: its users decayed at each half-life, and its first and last time.

    A user counts once for an item, at their latest event, so nobody can make a trend alone.
    `exposures` count the log's events since an item's first: an age in which nights are short.
    """

    sums: Floats
    firsts: Floats
    lasts: Floats
    exposures: Floats

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        if not (stats := training.stats).is_live:
            return None
        step = int(stats.counts.sum()) // _SAMPLED_TIMES + 1
        sums = training.total("recency", _of_shard, stats, step, combine=_joined)
        return training.run("recency", cls._of, sums, step)

    @classmethod
    def _of(cls, totals: Sequence[Floats], step: int) -> Self:
        sums, firsts, lasts, times = totals
        return cls(sums.astype(np.float32), firsts, lasts, step * _from_each(firsts, times))

    def updated(self, change: Change) -> Self:
        stats, before, after = change.stats, change.before, change.after
        sums = stats.padded(self.sums) * np.exp2(-change.elapsed / stats.period / HALF_LIVES)
        gained, lost = stats.ages(after, is_new=True), stats.ages(before)
        np.add.at(sums, after.rated.items, np.exp2(-gained[:, None] / HALF_LIVES))
        np.subtract.at(sums, before.rated.items, np.exp2(-lost[:, None] / HALF_LIVES))
        firsts, lasts = _first_and_last(after, stats)
        np.minimum(firsts, stats.padded(self.firsts), out=firsts)
        np.maximum(lasts, stats.padded(self.lasts), out=lasts)
        assert after.times is not None
        exposures = stats.padded(self.exposures) + _from_each(firsts, after.times)
        return type(self)(sums.clip(0), firsts, lasts, exposures)

    @cached_property
    def shares(self) -> Floats:
        """A row per half-life. Each has one more user, who is spread by the next longer one."""
        shares = np.empty(self.sums.T.shape, np.float32)
        longer: Floats | float = _LEAST_SHARE
        for row, sums in zip(shares[::-1], self.sums.T[::-1], strict=True):
            row[:] = longer = (sums + longer) / (sums.sum() + 1)
        return shares

    @cached_property
    def _trends(self) -> list[Features]:
        """The same for all users. Every signal's proposals are tilted towards current items."""
        shares, columns = self.shares, []
        for name, place in _PROPOSING.items():
            order = np.argsort(-shares[place], kind="stable").astype(np.int32)
            columns.append(by_overall_score(name, shares[place], order, 1.0))

        def trends(items: Links) -> Floats:
            return np.log(shares[:, items.items])

        tilt = (shares[_TILT_PLACE] / shares[-1]) ** np.float32(_TILT_POWER)
        return [*columns, Features(_TRENDS, trends, personal=False, tilt=tilt)]

    def __getstate__(self) -> dict[str, Floats]:
        """Without what is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        rated, ages, away = users.rated, stats.ages(users), np.full(users.n_users, np.inf)
        np.minimum.at(away, rated.owners, ages)
        away = _log_age(away)

        def item_ages(items: Links) -> Floats:
            times = np.array([self.firsts[items.items], self.lasts[items.items]])
            return _log_age((stats.last_time - times) / stats.period)

        def news(items: Links) -> Floats:
            """An item that was there at the user's last visit has been passed over once."""
            return np.tanh(2 * (items.repeated(away) - item_ages(items)))

        def exposure(items: Links) -> Floats:
            events = self.exposures[items.items] + _PRIOR_EVENTS
            return np.asarray(np.log([events, stats.counts[items.items].clip(1) / events]))

        yield from self._trends
        yield Features(("exposure", "share since first had"), exposure, personal=False)
        yield Features(("age", "time since last had"), item_ages, personal=False)
        yield Features(("new since last visit", "had since last visit"), news)
        yield by_user("time away", away)
        yield by_user("recent activity", np.log(0.1 + rated.sums(np.exp2(-ages / 8))))
        ages_when_had = (stats.last_time - self.firsts[rated.items]) / stats.period - ages
        yield by_user("age of own items", rated.means(_log_age(ages_when_had)))


SIGNAL = Recency


def _log_age(periods: Floats) -> Floats:
    return np.asarray(np.log(periods.clip(0, _OLDEST) + _YOUNGEST))


def _from_each(moments: Floats, times: Floats) -> Floats:
    """How many of the `times` fall at or after each moment."""
    return np.asarray(len(times) - np.sort(times).searchsorted(moments), np.float32)


def _first_and_last(users: Histories, stats: ItemStats) -> tuple[Floats, Floats]:
    assert users.times is not None
    firsts, lasts = np.full(stats.size, np.inf), np.full(stats.size, -np.inf)
    np.minimum.at(firsts, users.rated.items, users.times)
    np.maximum.at(lasts, users.rated.items, np.minimum(users.times, stats.last_time))
    return firsts, lasts


def _of_shard(shard: Shard, stats: ItemStats, step: int) -> Sequence[Floats]:
    items, ages = shard.users.rated.items, stats.ages(shard.users)
    firsts, lasts = _first_and_last(shard.users, stats)
    times = np.asarray(shard.users.times)[::step][np.isfinite(ages[::step])]
    sums = np.empty((stats.size, len(HALF_LIVES)))
    for place, half_life in reversed(list(enumerate(HALF_LIVES))):
        counted = np.flatnonzero(ages < _HALVINGS * half_life)
        items, ages = items[counted], ages[counted]
        sums[:, place] = np.bincount(items, np.exp2(-ages / half_life), stats.size)
    return sums, firsts, lasts, times


def _joined(parts: Sequence[Sequence[Floats]]) -> Sequence[Floats]:
    sums, firsts, lasts, times = zip(*parts, strict=True)
    return (
        np.sum(sums, axis=0),
        np.min(firsts, axis=0),
        np.max(lasts, axis=0),
        np.concatenate(times),
    )
