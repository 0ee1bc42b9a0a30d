"""What users have had, oldest first, in the form that the signals take."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Booleans, Floats, Integers, offsets_of, runs
from dlsrank.hashing import scramble
from dlsrank.recommend.scale import RatingScale
from dlsrank.sparse.links import Links

if TYPE_CHECKING:
    from dlsrank.storage.events import RatingsChunk

BATCH_USERS = 128  # so that a batch's tables stay in a core's own cache
LATEST_ITEMS = 128
_TIME_BITS, _DRAW_BITS = 34, 9


@dataclass(frozen=True)
class Histories:
    """A row per user. The entries of `rated` are distinct items, weighted by their gains.

    `ratings`, `scores` and `times` have a value per entry, and a score is a rating standardised
    among all ratings. `seen` also holds items that are neither rated nor liked. `events` holds
    every repeat too, at `event_times`. `learned` is true if the signals were trained on them.
    """

    rated: Links
    ratings: Floats
    scores: Floats
    times: Floats | None
    seen: Links
    events: Links
    event_times: Floats | None
    learned: bool = True
    given_ages: Floats | None = None
    _decayed: dict[float, Links] = field(default_factory=dict, init=False)

    @property
    def n_users(self) -> int:
        return self.rated.n_rows

    def item_totals(self, size: int) -> tuple[Integers, Array]:
        """For each of `size` items, its number of users and the sum of their gains."""
        _, items, gains = self.rated
        return np.bincount(items, minlength=size).astype(np.int32), np.bincount(items, gains, size)

    def where(self, mask: Booleans) -> "Histories":
        """With only these entries of `rated`."""
        times = None if self.times is None else self.times[mask]
        ratings, scores = self.ratings[mask], self.scores[mask]
        return replace(
            self, rated=self.rated.where(mask), ratings=ratings, scores=scores, times=times
        )

    def latest(self, most: int) -> "Histories":
        """With at most this many entries per user, which bounds what one user can cost."""
        if len(self.scores) <= most or (counts := self.rated.counts).max() <= most:
            return self
        return self.where(self.rated.places >= self.rated.repeated(counts - most))

    def singly(self) -> "Histories":
        """Each entry as a separate user's whole history, with the age that it had."""
        entries = self.rated._replace(offsets=np.arange(len(self.scores) + 1))
        singles = replace(self, rated=entries, seen=entries, events=entries, event_times=self.times)
        return replace(singles, learned=False, given_ages=self.ages)

    def instant_starts(self) -> Booleans:
        """Whether each entry, and the end, starts an instant. Without times a user has just one."""
        starts = np.zeros(len(self.scores) + 1, bool)
        if self.times is not None:
            np.not_equal(self.times[1:], self.times[:-1], out=starts[1:-1])
        starts[self.rated.offsets] = True
        return starts

    @cached_property
    def ages(self) -> Floats:
        """For each entry, how many later instants its user has. A basket's items are of one age."""
        if self.given_ages is not None:
            return self.given_ages
        instants = np.cumsum(self.instant_starts(), dtype=np.int32)
        ages = self.rated.repeated(instants[self.rated.offsets[1:]]) - instants[:-1] - 1
        return np.asarray(ages, np.float32)

    def recent(self, *spans: float) -> list[Links]:
        """For each span, the gains decayed by a factor e over that many instants."""
        for span in set(spans) - self._decayed.keys():
            decayed = self.rated.weighted(self.rated.weights * np.exp(-self.ages / span))
            self._decayed[span] = decayed.where(self.ages < 4 * span)
        return [self._decayed[span] for span in spans]


class HistoryEncoder(NamedTuple):
    """How events become histories. `item_keys` order the events of one instant, as if at random."""

    scale: RatingScale
    summed: bool
    item_keys: Array

    def histories(self, events: "RatingsChunk") -> Histories:
        pairs = events.merged(self.summed)
        seen, counted = as_links(pairs), pairs.ratings > (0 if self.summed else -np.inf)
        if not counted.all():  # in a log, a sum of 0 or less was returned or disliked
            pairs = pairs.take(counted)
        if self.summed and not (counted := events.ratings > 0).all():
            events = events.take(counted)
        times = None if pairs.times is None else _dated(pairs.times)
        order = self._oldest_first(pairs, times)
        ratings = pairs.ratings[order]
        gains, scores = self.scale.gains_and_scores(ratings)
        rated = Links(pairs.offsets, pairs.items[order].astype(np.int32, copy=False), gains)
        times = None if times is None else times[order]
        if not self.summed:
            return Histories(rated, ratings, scores, times, seen, rated, times)
        event_times = None if events.times is None else _dated(events.times)
        return Histories(rated, ratings, scores, times, seen, as_links(events), event_times)

    def liking(self, items: Integers) -> Histories:
        """Of a made-up person who gave these items the top rating."""
        return of_one_person(items, np.full(len(items), self.scale.ratings[-1]), self.scale)

    def nobody(self) -> Histories:
        """Of a person who has had nothing."""
        return of_one_person(np.empty(0, np.int32), np.empty(0), self.scale)

    def digests(self, events: "RatingsChunk") -> Array:
        """A number for each user, which is equal for equal histories."""
        pairs = events.merged(self.summed)
        keys = self.item_keys[pairs.items]
        for column in (pairs.ratings, *([] if pairs.times is None else [pairs.times])):
            keys = scramble(keys ^ _dated(column).view(np.uint64))
        return np.diff(np.append(np.uint64(0), keys.cumsum())[pairs.offsets])

    def batches(self, events: "RatingsChunk", users: Integers) -> Iterator[tuple[slice, Histories]]:
        """The histories of some of a chunk's `users` in batches, each with its slice of `users`."""
        for start in range(0, len(users), BATCH_USERS):
            run = slice(start, start + BATCH_USERS)
            yield run, self.histories(events.of_users(users[run]))

    def _oldest_first(self, pairs: "RatingsChunk", times: Floats | None) -> Integers:
        users = np.arange(pairs.n_users).repeat(pairs.counts)
        draws = scramble(pairs.user_keys[users] ^ self.item_keys[pairs.items])
        # One key sorts several times faster than three. Its seconds span the years 1697 to 2242.
        key = users << _TIME_BITS + _DRAW_BITS | (draws >> 64 - _DRAW_BITS).astype(np.int64)
        if times is None:
            return np.argsort(key, kind="stable")
        seconds = np.minimum(times + 2 ** (_TIME_BITS - 1), 2**_TIME_BITS - 1)
        key |= seconds.astype(np.int64) << _DRAW_BITS
        order = np.argsort(key, kind="stable")
        if (times != np.floor(times)).any():
            order = order[np.lexsort((times[order], users))]
        return order


def of_one_person(
    items: Integers, ratings: Floats, scale: RatingScale, times: Floats | None = None
) -> Histories:
    """For someone whom the model does not know. Any `times` ascend, and else there is no order."""
    gains, scores = scale.gains_and_scores(ratings)
    rated = Links.row(items, gains)
    return Histories(rated, ratings, scores, times, rated, rated, times, learned=False)


def as_links(rows: "RatingsChunk") -> Links:
    return Links.of(rows.counts, rows.items)


def latest_items(rated: Links) -> Links:
    """The end of each history, which tells what its user is into now."""
    counts = np.minimum(rated.counts, LATEST_ITEMS)
    entries = runs(rated.offsets[1:] - counts, counts)
    return Links(offsets_of(counts), rated.items[entries], rated.weights[entries])


def _dated(times: Floats) -> Floats:
    """An event with no time counts as the oldest."""
    return np.fmax(times, -(2.0 ** (_TIME_BITS - 1)))
