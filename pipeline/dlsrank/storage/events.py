"""Users' events in memory: their order, and the one way in which repeats are merged."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Booleans, Floats, Integers, offsets_of, runs
from dlsrank.blocks import take
from dlsrank.hashing import scramble


class RatingsChunk(NamedTuple):
    """User `first_user + u` owns the rows `offsets[u]:offsets[u + 1]`.

    Rows are sorted by user, item and time. A rating of NaN means seen, and nothing more. Times are
    epoch seconds, NaN where unknown. A key is a hash of an id's text, for seeded draws. A kind is
    a position in the summary's `event_weights`.
    """

    first_user: int
    offsets: Integers
    items: Integers
    ratings: Floats
    times: Floats | None
    user_keys: Array
    kinds: Integers | None = None

    @classmethod
    def stacked(cls, parts: Sequence["RatingsChunk"]) -> "RatingsChunk":
        """The users of each part in turn, who are numbered from 0."""

        def joined(name: str) -> Any:
            columns = [getattr(part, name) for part in parts]
            return None if columns[0] is None else np.concatenate(columns)

        return cls(0, offsets_of(joined("counts")), *map(joined, cls._fields[2:]))

    @property
    def n_users(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> Integers:
        return np.diff(self.offsets)

    @property
    def users(self) -> Integers:
        """The user code of each row."""
        codes = np.arange(self.first_user, self.first_user + self.n_users, dtype=np.int32)
        return np.repeat(codes, self.counts)

    def take(self, mask: Booleans) -> "RatingsChunk":
        """The rows where `mask` holds. The users stay, even those left with no rating."""
        return self._at(np.flatnonzero(mask))

    def within(self, start: float, stop: float) -> "RatingsChunk":
        """The rows from the time `start` until before `stop`."""
        times = undated_first(self.times)
        return self.take((start <= times) & (times < stop))

    def of_users(self, places: Integers) -> "RatingsChunk":
        """The events of the users at these places, who are numbered from 0."""
        starts = self.offsets[places]
        counts = self.offsets[places + 1] - starts
        rows = runs(starts, counts)
        times = None if self.times is None else self.times[rows]
        kinds = None if self.kinds is None else self.kinds[rows]
        columns = self.items[rows], self.ratings[rows], times, self.user_keys[places], kinds
        return RatingsChunk(0, offsets_of(counts), *columns)

    def rated(self) -> "RatingsChunk":
        """Without the rows that are only seen."""
        unrated = np.isnan(self.ratings)
        return self.take(~unrated) if unrated.any() else self

    def pair_starts(self) -> Booleans:
        """Whether each row is the first of its user and item."""
        starts = np.ones(len(self.items) + 1, bool)
        np.not_equal(self.items[1:], self.items[:-1], out=starts[1:-1])
        starts[self.offsets] = True
        return starts[:-1]

    def merged(self, summed: bool) -> "RatingsChunk":
        """A row per user and item: its latest rated event, with the sum of all if `summed`."""
        if (is_start := self.pair_starts()).all():
            return self
        starts, unrated = np.flatnonzero(is_start), np.isnan(self.ratings)
        latest, values = np.append(starts[1:], len(is_start)) - 1, self.ratings
        if unrated.any():
            rated = np.maximum.accumulate(np.where(unrated, -1, np.arange(len(unrated))))[latest]
            latest, values = np.where(rated < starts, latest, rated), np.where(unrated, 0, values)
        pairs = self._at(latest)
        if summed:
            np.copyto(pairs.ratings, np.add.reduceat(values, starts), where=~unrated[latest])
        return pairs

    def _at(self, rows: Integers) -> "RatingsChunk":
        return self._replace(
            offsets=np.searchsorted(rows, self.offsets),
            items=self.items[rows],
            ratings=self.ratings[rows],
            times=None if self.times is None else self.times[rows],
            kinds=None if self.kinds is None else self.kinds[rows],
        )


class CodedRatings(NamedTuple):
    """A block of events in any order, with codes for ids. A column that a log lacks is `None`."""

    users: Integers
    items: Integers
    ratings: Array | None = None
    times: Array | None = None
    kinds: Integers | None = None

    def where(self, mask: Booleans) -> "CodedRatings":
        return self if mask.all() else take(self, np.flatnonzero(mask))

    def ordered(self, summed: bool) -> "CodedRatings":
        """By user, item and time, with unknown times first.

        Events at one instant keep their order, so that the last can win. If they are `summed` they
        go by value and kind, so that no digit of a sum depends on the order of the rows.
        """
        keys = np.multiply(self.users, int(self.items.max(initial=0)) + 1, dtype=np.int64)
        keys += self.items
        order, keys = _sorted(keys)
        ties = [cells for cells in (self.kinds, self.ratings) if summed and cells is not None]
        repeats = np.flatnonzero(keys[1:] == keys[:-1])
        if self.times is not None and len(repeats):
            ties.append(np.nan_to_num(self.times, nan=-np.inf))
            is_misplaced = np.greater_equal if summed else np.greater
            repeats = repeats[is_misplaced(ties[-1][order[repeats]], ties[-1][order[repeats + 1]])]
        if ties and len(repeats):  # sorting by several keys is slow, so few pairs get it
            pairs = np.cumsum(np.diff(keys, prepend=-1) != 0)
            rows = np.flatnonzero(np.isin(pairs, pairs[repeats], kind="table"))
            tied = order[rows]
            order[rows] = tied[np.lexsort([*(tie[tied] for tie in ties), pairs[rows]])]
        return take(self, order)

    def digest(self, user_keys: Array, item_keys: Array) -> int:
        """Equal for the same events in any order. The digests of blocks add up, modulo 2^64."""
        keys = user_keys[self.users]
        for column in (item_keys[self.items], self.ratings, self.times):
            keys = keys if column is None else scramble(scramble(keys) ^ column.view(np.uint64))
        return int(keys.sum())

    def as_chunk(self, first_user: int, user_keys: Array) -> RatingsChunk:
        """Of `ordered` rows, whose users have the codes from `first_user` on and these keys."""
        codes = np.arange(first_user, first_user + len(user_keys) + 1, dtype=self.users.dtype)
        ratings = np.ones(len(self.items)) if self.ratings is None else self.ratings
        times = None if self.times is None else np.asarray(self.times, float)
        offsets, ratings = np.searchsorted(self.users, codes), np.asarray(ratings, float)
        return RatingsChunk(first_user, offsets, self.items, ratings, times, user_keys, self.kinds)


def undated_first(times: Array | None) -> Floats:
    """With -inf for each unknown time, since such an event counts as the oldest."""
    assert times is not None
    return np.asarray(np.fmax(times, -np.inf))


def latest_time(times: Array | None) -> float | None:
    """The last of the times that are known, if any is."""
    last = np.nan if times is None else np.fmax.reduce(times, dtype=float, initial=np.nan)
    return None if np.isnan(last) else float(last)


def narrowed(values: Array, kinds: Iterable[type] = (np.uint8, np.uint32, np.float32)) -> Array:
    """The same numbers in the first of these types that holds them all exactly, if any does."""
    with np.errstate(invalid="ignore", over="ignore"):
        for kind in kinds:
            if _fits(values[:100], kind) is not None and (small := _fits(values, kind)) is not None:
                return small
    return values


def _fits(values: Array, kind: type) -> Array | None:
    small: Array = values.astype(kind)
    differ = small != values
    return None if differ.any() and not np.isnan(small[differ]).all() else small


def _sorted(keys: Integers) -> tuple[Array, Array]:
    """The order of a stable sort, and the keys in it. `keys` is overwritten."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return (order := np.argsort(keys, kind="stable")), keys[order]
    # Sorting numbers is several times faster than sorting positions, so each carries its own.
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    return keys & (2**bits - 1), np.right_shift(keys, bits, out=keys)
