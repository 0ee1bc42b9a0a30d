"""A model's events: the chunks that it was trained on, and those that `update` has added since."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Array, Integers
from dlsrank.blocks import concatenate, take
from dlsrank.recommend.histories import of_users
from dlsrank.sparse.links import runs
from dlsrank.storage.events import CodedRatings, RatingsChunk

_NEW_USERS = 20_000  # in one group


class Group(NamedTuple):
    """Some users of one chunk, at these `places` in it. A task can be given it, and `read` it.

    `added` are their later events, with users numbered within the group. The signals were
    `learned` from these users, unless they are new.
    """

    users: Integers
    load: Callable[[], RatingsChunk]
    places: Integers
    added: CodedRatings | None
    summed: bool
    learned: bool

    def read(self) -> RatingsChunk:
        # A chunk may have a store's small types. Only the rows that are wanted are widened.
        _, offsets, items, ratings, times, keys, _ = of_users(self.load(), self.places)
        rows = items.astype(np.int32), ratings.astype(float)
        events = RatingsChunk(
            0, offsets, *rows, None if times is None else times.astype(float), keys
        )
        return events if self.added is None else joined(events, self.added, self.summed)


class UserEvents(NamedTuple):
    """Each of `chunks` reads the users from its entry in `first_users` on.

    The users past the last entry are new, and have `new_keys`. `added` is in the order of users.
    """

    first_users: list[int]
    chunks: Sequence[Callable[[], RatingsChunk]]
    summed: bool
    added: CodedRatings | None = None
    new_keys: Array = np.empty(0, np.uint64)

    def groups(self, users: Integers) -> Iterator[Group]:
        """Of distinct user codes, in ascending order."""
        trained = self.first_users[-1]
        firsts = [*self.first_users[:-1], *range(trained, trained + len(self.new_keys), _NEW_USERS)]
        for index, (start, stop) in enumerate(pairwise([*users.searchsorted(firsts), len(users)])):
            if start == stop:
                continue
            own, learned = users[start:stop], index < len(self.chunks)
            if learned:
                load, places = self.chunks[index], own - firsts[index]
            else:
                load, places = partial(_nothing, self.new_keys[own - trained]), np.arange(len(own))
            yield Group(own, load, places, rows_of(self.added, own), self.summed, learned)

    def extended(self, batches: Sequence[CodedRatings], keys: Array) -> Self:
        """With these events, the oldest batch first, and new users who have these `keys`."""
        rows = self.added
        if batches:
            rows = concatenate([*([] if rows is None else [rows]), *batches])
            rows = take(rows, rows.users.argsort(kind="stable"))
        return self._replace(added=rows, new_keys=np.concatenate([self.new_keys, keys]))

    def in_memory(self) -> Self:
        return self._replace(chunks=[partial(RatingsChunk, *load()) for load in self.chunks])


def rows_of(rows: CodedRatings | None, users: Integers) -> CodedRatings | None:
    """The rows of these users, who are numbered by their places, or None if they have none."""
    if rows is None:
        return None
    users = users.astype(rows.users.dtype)  # or all the rows' users would be converted
    starts, stops = rows.users.searchsorted(users), rows.users.searchsorted(users, "right")
    if not (counts := stops - starts).any():
        return None
    places = np.arange(len(users), dtype=np.int32).repeat(counts)
    return take(rows, runs(starts, counts))._replace(users=places)


def joined(events: RatingsChunk, added: CodedRatings, summed: bool) -> RatingsChunk:
    """Where a rating is given twice at one instant, the added one counts."""
    rows = CodedRatings(events.users, events.items, events.ratings, events.times)
    rows = concatenate([rows, added]) if len(events.items) else added
    return rows.ordered(summed).as_chunk(0, events.user_keys)


def _nothing(keys: Array) -> RatingsChunk:
    offsets = np.zeros(len(keys) + 1, np.int64)
    return RatingsChunk(0, offsets, np.empty(0, np.int32), np.empty(0), None, keys)
