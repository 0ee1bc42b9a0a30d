"""Some users' events, from the log that a model holds."""

from collections.abc import Callable, Container, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Integers, runs
from dlsrank.blocks import concatenate
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.parts import Part
from dlsrank.storage.ratings import ChunkParts, RatingsStore
from dlsrank.storage.ratings_arrays import stored_rows

_COLUMNS = "users", "items", "ratings", "times"


class Group(NamedTuple):
    """Some users of one chunk, with their `keys`. A task can be given it, and `read` it.

    `learned` is true if the signals were trained on these users.
    """

    users: Integers
    keys: Array
    parts: ChunkParts
    summed: bool
    learned: bool

    def read(self) -> RatingsChunk:
        """With the users numbered from 0. Of two ratings at one time, the later batch's wins."""
        first, _, base, added = self.parts
        blocks = [self._added(part) for part in added]
        if base is not None:
            offsets = base.array("offsets")
            starts = offsets.take(self.users - first, mode="clip")  # a newer user has no rows here
            stops = offsets.take(self.users - first + 1, mode="clip")
            blocks.insert(0, _taken(stored_rows(base, _COLUMNS), starts, stops))
        filled = [rows for rows in blocks if len(rows.users)] or blocks[:1]
        rows = filled[0] if len(filled) == 1 else concatenate(filled).ordered(self.summed)
        return rows.as_chunk(0, self.keys)

    @property
    def all_parts(self) -> list[Part]:
        return [part for part in (self.parts.base, *self.parts.added) if part]

    def through(self, stand_in: Callable[[Part], Part]) -> "Group":
        """With each part replaced, as by a copy in memory."""
        base, added = self.parts.base, [stand_in(part) for part in self.parts.added]
        return self._replace(parts=self.parts._replace(base=base and stand_in(base), added=added))

    def before(self, batch: Container[str]) -> "Group":
        """Without the added parts of these names."""
        added = [part for part in self.parts.added if part.name not in batch]
        return self._replace(parts=self.parts._replace(added=added))

    def _added(self, part: Part) -> CodedRatings:
        rows = stored_rows(part, _COLUMNS)
        users = self.users.astype(rows.users.dtype)  # or all the rows' users would be converted
        return _taken(rows, rows.users.searchsorted(users), rows.users.searchsorted(users, "right"))


def groups(log: RatingsStore, keys: Array, n_learned: int, users: Integers) -> Iterator[Group]:
    """For distinct user codes in ascending order. Those under `n_learned` were trained on."""
    cuts = sorted(set(users.searchsorted([*log.first_users, n_learned]).tolist()))
    for start, stop in pairwise(cuts):
        some = users[start:stop]
        parts = log.parts_of(log.chunk_of(first := int(some[0])))
        yield Group(some, keys[some], parts, log.summed, first < n_learned)


def _taken(rows: CodedRatings, starts: Integers, stops: Integers) -> CodedRatings:
    """A run of rows for each user. Only these are widened from the part's small types."""
    users = np.arange(len(starts), dtype=np.int32).repeat(counts := stops - starts)
    wanted = runs(starts, counts)
    ratings, times = (
        None if cells is None else cells[wanted].astype(float)
        for cells in (rows.ratings, rows.times)
    )
    return CodedRatings(users, rows.items[wanted].astype(np.int32), ratings, times)
