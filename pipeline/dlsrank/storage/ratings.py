"""The ratings store: chunks of whole users' events, with the ids that their codes stand for.

Codes follow the ids' natural order and each user's events follow the item codes, so the same
events give the same arrays however the file was laid out. An appended batch adds parts, whose names
sort after the earlier ones, and gives its new ids the next codes.
"""

import hashlib
import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.blocks import concatenate
from dlsrank.errors import InputError
from dlsrank.fields import add
from dlsrank.ids import Vocabulary
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.parts import Part
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings_arrays import catalogue_column, read_rows, take_users, with_nulls
from dlsrank.storage.ratings_summary import RatingsSummary
from dlsrank.storage.store import Store, open_store
from dlsrank.storage.tally import Tally, binned

__all__ = ["KIND", "RatingsChunk", "RatingsStore", "RatingsSummary", "even_bounds"]

KIND = "ratings"
_PARTS = "users", "items", "counts", "catalogue", "chunk", "events"


@dataclass(frozen=True)
class Layout:
    """Where things lie among the parts. A store of format 1 or 2 lacks the fields from `sizes` on.

    `catalogue` names the columns of that part. `batches` has the digest of each batch of events,
    and `added` the chunks in which each appended part of events has users. `sizes` are the chunks'
    rows, of which `added_rows` in all lie in appended parts. `latest` is the last time in each part
    of events. `unmerged` counts the batches since the parts were last merged. The summary's
    figures are outdated unless the store is `tallied`. It `lists_items` if a catalogue was given.
    `id_counts` is the number of ids in each part of users.
    """

    first_users: list[int]
    catalogue: list[str] = field(default_factory=list)
    batches: list[str] = field(default_factory=list)
    added: dict[str, list[int]] = field(default_factory=dict)
    sizes: list[int] = field(default_factory=list)
    n_items: int | None = None
    latest: dict[str, float | None] = field(default_factory=dict)
    added_rows: int = 0
    unmerged: int = 0
    tallied: bool = True
    lists_items: bool = False
    id_counts: list[int] = field(default_factory=list)


class ChunkParts(NamedTuple):
    """Where the events of the users from `first` to `stop` lie. New users have no `base` part."""

    first: int
    stop: int
    base: Part | None
    added: list[Part]

    def rows(self, with_kinds: bool) -> CodedRatings:
        """All their events, the oldest part first."""
        names = CodedRatings._fields[: None if with_kinds else -1]
        blocks = [take_users(read_rows(part, names), self.first, self.stop) for part in self.added]
        if self.base is not None:
            counts = np.diff(self.base.array("offsets"))
            users = np.arange(self.first, self.first + len(counts), dtype=np.int32).repeat(counts)
            blocks.insert(0, read_rows(self.base, names)._replace(users=users))
        return concatenate(blocks)


class StoredChunk(NamedTuple):
    """All that a task needs to read one chunk. Its size does not grow with the store's.

    `id_parts` hold the ids of its users, from the code `first_id` on. `sift` changes its events as
    they are read.
    """

    parts: ChunkParts
    summed: bool
    has_kinds: bool
    id_parts: list[Part]
    first_id: int
    sift: Callable[[RatingsChunk], RatingsChunk] | None = None

    def ratings(self) -> RatingsChunk:
        return self.events().merged(self.summed).rated()

    def events(self) -> RatingsChunk:
        return self.sift(self._stored()) if self.sift else self._stored()

    def _stored(self) -> RatingsChunk:
        parts, keys = self.parts, self._of_users("user_keys", "keys")
        if parts.base is None or parts.added:
            return parts.rows(self.has_kinds).ordered(self.summed).as_chunk(parts.first, keys)
        _, items, ratings, times, kinds = read_rows(parts.base)
        offsets = parts.base.array("offsets")
        return RatingsChunk(parts.first, offsets, items, np.asarray(ratings), times, keys, kinds)

    def user_ids(self) -> pa.Array:
        return pa.array(self._of_users("user_ids", "user_ids"), pa.string())

    def _of_users(self, in_chunk: str, in_users: str) -> Array:
        """A chunk's part knows its users, unless some were appended."""
        first, stop, base, _ = self.parts
        if base and in_chunk in base.names and len(values := base.array(in_chunk)) == stop - first:
            return values
        values = np.concatenate([part.array(in_users) for part in self.id_parts])
        return values[first - self.first_id : stop - self.first_id].copy()


class RatingsStore:
    """A picklable handle, from which any worker reads any chunk. A task for one is given `at`.

    `n_users` and `n_items` count the codes, of which a few may have no rating. `recorded` is the
    summary in the manifest: what the events mean, and their number.
    """

    def __init__(
        self, path: str, layout: Layout, recorded: RatingsSummary, parts: Iterable[Part]
    ) -> None:
        self.path, self.layout, self.recorded = path, layout, recorded
        by_name = {part.name: part for part in parts if part.name.startswith(_PARTS)}
        self.parts = dict(sorted(by_name.items()))
        self.first_users, self.n_chunks = layout.first_users, len(layout.first_users) - 1
        self.n_users, self.n_items = layout.first_users[-1], layout.n_items or recorded.items
        self.implicit, self.has_times = recorded.implicit, recorded.has_times
        self.summed, self._chunks = recorded.summed, self.named("chunk")

    @classmethod
    def open(cls, location: Location) -> Self:
        return cls.of(open_store(location, KIND))

    @classmethod
    def of(cls, store: Store, attributes: Mapping[str, Any] | None = None) -> Self:
        """The ratings in a store. A model gives the `attributes` that are its log's."""
        attributes = dict(attributes or store.attributes)
        names = attributes.keys() & {entry.name for entry in fields(Layout)}
        layout = Layout(**{name: attributes.pop(name) for name in names})
        return cls(store.url, layout, RatingsSummary(**attributes), store.parts.values())

    @property
    def attributes(self) -> dict[str, Any]:
        return self.recorded.to_dict() | asdict(self.layout)

    def changed(self, recorded: RatingsSummary | None = None, **layout: Any) -> "RatingsStore":
        """The same parts, with another summary or other fields in the layout."""
        parts = self.parts.values()
        return RatingsStore(
            self.path, replace(self.layout, **layout), recorded or self.recorded, parts
        )

    def loaded(self) -> "RatingsStore":
        """A copy in memory, which no longer needs the files."""
        parts = (part.loaded() for part in self.parts.values())
        return RatingsStore(self.path, self.layout, self.recorded, parts)

    @cached_property
    def summary(self) -> RatingsSummary:
        """An append does not read the earlier events, so after one they are counted here."""
        if self.layout.tallied:
            return self.recorded
        return self._tally.summary(self.recorded, partial(self._summed, _binned))

    @cached_property
    def _tally(self) -> Tally:
        tally: Tally = self._summed(_tallied, self.recorded, self.n_items)
        return tally

    def count_with(self, total: Callable[..., Any]) -> None:
        """Count outdated figures now. `total(f, *values)` adds up `f(self.at(i), *values)`."""
        if not self.layout.tallied and "_tally" not in vars(self):
            self._tally = total(_tallied, self.recorded, self.n_items)
            self.summary = self._tally.summary(self.recorded, partial(total, _binned))

    def _summed(self, function: Callable[..., Any], *arguments: object) -> Any:
        terms = (function(self.at(index), *arguments) for index in range(self.n_chunks))
        return reduce(lambda *pair: add(pair), terms)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tally"}

    @property
    def fingerprint(self) -> str:
        """Equal for stores of the same ratings, whatever files they came from."""
        checksums = {name: part.checksums for name, part in self.parts.items()}
        content = json.dumps([self.implicit, self.summed, checksums], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    @property
    def lists_items(self) -> bool:
        """Whether an item may stay with no events. Earlier formats show that only if one does."""
        return self.layout.lists_items or len(self.catalogue()) > self.n_items

    @property
    def has_kinds(self) -> bool:
        """A model of format 2 has only what its events were worth."""
        return "kinds" in self._chunks[0].names

    def require_times(self) -> None:
        if not self.has_times:
            raise missing_times(self.recorded.source, self.recorded.time_problem)

    def chunk(self, index: int) -> RatingsChunk:
        """A chunk of the ratings matrix: a row for each user and item that has a rating."""
        return self.at(index).ratings()

    def events(self, index: int) -> RatingsChunk:
        """Every event of a chunk's users. Its rating is its value times its kind's weight."""
        return self.at(index).events()

    def at(self, index: int) -> StoredChunk:
        """What to give a task that reads this chunk's events, ratings or users' ids."""
        parts, (named, firsts) = self.parts_of(index), self._id_parts
        low, high = bisect_right(firsts, parts.first) - 1, bisect_left(firsts, parts.stop)
        held = named[low : None if high == len(firsts) else high]
        return StoredChunk(parts, self.summed, self.has_kinds, held, firsts[low])

    @cached_property
    def _id_parts(self) -> tuple[list[Part], list[int]]:
        """The parts of users, and the first code in each as far as the layout tells."""
        named, counts = self.named("users"), self.layout.id_counts
        return named, [*accumulate(counts[:-1] if len(counts) == len(named) else [], initial=0)]

    def parts_of(self, index: int) -> ChunkParts:
        base = self._chunks[index] if index < len(self._chunks) else None
        added = [self.parts[name] for name, chunks in self.layout.added.items() if index in chunks]
        return ChunkParts(self.first_users[index], self.first_users[index + 1], base, added)

    def chunk_of(self, user_code: int) -> int:
        return bisect_right(self.first_users, user_code) - 1

    def user_ids(self, index: int | None = None) -> pa.Array:
        """The ids of all users by code, or of one chunk's users."""
        return self._ids("user") if index is None else self.at(index).user_ids()

    def user_code(self, user_id: str) -> int:
        ids = self.user_ids()
        if (code := int(Vocabulary(ids).of([str(user_id)])[0])) < 0:
            raise InputError(
                f"{self.recorded.source} has no ratings by the user {user_id!r}. "
                f"Ids are text, spelled as in the file, like {ids[0].as_py()!r}."
            )
        return code

    def user_counts(self) -> Integers:
        """How many items each user has a rating of."""
        return self._counts("users")

    def user_keys(self) -> Array:
        return self._keys("users")

    def item_ids(self) -> pa.Array:
        return self._ids("item")

    def item_counts(self) -> Integers:
        return self._counts("items")

    def item_keys(self) -> Array:
        return self._keys("items")

    def titles(self) -> pa.Array | None:
        return None if (cells := self._described("title")) is None else cells[: self.n_items]

    def catalogue(self) -> pa.Table:
        """A row per item code, and then one for each listed item that nobody has had."""
        names = self.layout.catalogue or ["item", "title", "imdb"]
        columns = {name: self._described(name) for name in names}
        return pa.table({name: cells for name, cells in columns.items() if cells is not None})

    @property
    def schema(self) -> pa.Schema:
        """The columns of `table`."""
        optional = [
            ("count" if self.summed else "rating", pa.float64(), not self.implicit),
            ("time", pa.int64() if self.recorded.whole_seconds else pa.float64(), self.has_times),
            ("title", pa.string(), self.recorded.titles),
        ]
        fields = [(name, kind) for name, kind, present in optional if present]
        return pa.schema([("user", pa.string()), ("item", pa.string()), *fields])

    def table(self, index: int) -> pa.Table:
        """A chunk's rows, with ids as text."""
        return self.table_of(
            index, self.events(index).rated() if self.summed else self.chunk(index)
        )

    def table_of(self, index: int, chunk: RatingsChunk) -> pa.Table:
        """Any rows of chunk `index`, as files hold them."""
        columns = {
            "user": self.user_ids(index).take(chunk.users - chunk.first_user),
            "item": self.item_ids().take(chunk.items),
            "count" if self.summed else "rating": pa.array(chunk.ratings, from_pandas=True),
        }
        if chunk.times is not None:
            columns["time"] = pa.array(chunk.times, from_pandas=True)
        if (titles := self.titles()) is not None:
            columns["title"] = titles.take(chunk.items)
        return pa.table(columns).select(self.schema.names).cast(self.schema)

    def _described(self, name: str) -> pa.Array | None:
        """A column of the catalogue. Format 1 keeps titles and IMDb ids among the items."""
        if name in (names := self.layout.catalogue):
            return catalogue_column(self.named("catalogue")[-1], names.index(name))
        if name == "item":
            return self.item_ids()
        is_held = not names and name in self.parts["items"].names
        return with_nulls(self.parts["items"].array(name)) if is_held else None

    def _counts(self, name: str) -> Integers:
        """Format 1 keeps these beside the ids."""
        if not self.layout.tallied:
            return self._tally.counts[name]
        parts = self.named("counts")
        return parts[-1].array(name) if parts else self.parts[name].array("counts")

    def _ids(self, role: str) -> pa.Array:
        """A part at a time, since Python's strings take several times the room."""
        arrays = (part.array(f"{role}_ids") for part in self.named(f"{role}s"))
        return pa.concat_arrays([pa.array(ids, pa.string()) for ids in arrays])

    def _keys(self, start: str) -> Array:
        return np.concatenate([part.array("keys") for part in self.named(start)])

    def named(self, start: str) -> list[Part]:
        """The parts whose names start so, the oldest first."""
        return [part for name, part in self.parts.items() if name.startswith(start)]


def _tallied(chunk: StoredChunk, summary: RatingsSummary, n_items: int) -> Tally:
    return Tally.of(chunk.events(), summary, n_items)


def _binned(chunk: StoredChunk, edges: Floats) -> Integers:
    return binned(chunk.ratings(), edges)


def missing_times(source: str, problem: str | None) -> InputError:
    remedy = "Name the column with --time-column, or leave out the options that use time."
    return InputError(problem or f"{source} has no times. {remedy}")


def even_bounds(counts: Array, pieces: int) -> list[int]:
    """Cut users into at most `pieces` runs, none empty, with about equal sums of `counts`."""
    middles = np.cumsum(counts) - counts / 2
    cuts = np.searchsorted(middles, np.arange(1, pieces) * counts.sum() / pieces)
    return sorted({0, *cuts.tolist(), len(counts)})
