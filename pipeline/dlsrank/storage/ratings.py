"""The ratings store: chunks of whole users' events, with the ids that their codes stand for.

Codes follow the ids' natural order and each user's events follow the item codes, so the same
events give the same arrays however the file was laid out. An appended batch adds parts, whose names
sort after the earlier ones, and gives its new ids the next codes.
"""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Integers
from dlsrank.blocks import concatenate, take
from dlsrank.errors import InputError
from dlsrank.storage.events import CodedRatings, RatingsChunk, narrowed
from dlsrank.storage.parts import Part
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings_summary import RatingsSummary
from dlsrank.storage.store import Store, open_store

__all__ = ["KIND", "RatingsChunk", "RatingsStore", "RatingsSummary", "chunk_name", "even_bounds"]

KIND = "ratings"
_TYPES = {"items": np.int32, "ratings": np.float64, "times": np.float64}


@dataclass(frozen=True)
class Layout:
    """Where things lie among the parts.

    `catalogue` names the columns of that part. `batches` has the digest of each batch of events,
    and `added` the chunks in which each appended part of events has users.
    """

    first_users: list[int]
    catalogue: list[str] = field(default_factory=list)
    batches: list[str] = field(default_factory=list)
    added: dict[str, list[int]] = field(default_factory=dict)

    def with_summary(self, summary: RatingsSummary) -> dict[str, Any]:
        """The attributes of a store."""
        return summary.to_dict() | asdict(self)


class RatingsStore:
    """A small picklable handle, from which any worker reads any chunk."""

    def __init__(self, store: Store) -> None:
        attributes = dict(store.attributes)
        self.path, self._parts, self.format = store.url, store.parts, store.format
        placing = [own.name for own in fields(Layout) if own.name in attributes]
        self.layout = Layout(**{name: attributes.pop(name) for name in placing})
        self.summary = summary = RatingsSummary(**attributes)
        self.n_ratings, self.n_users, self.n_items = summary.ratings, summary.users, summary.items
        self.first_users, self.n_chunks = self.layout.first_users, len(self.layout.first_users) - 1
        self.implicit, self.has_times = summary.implicit, summary.has_times
        self.summed = summary.summed

    @classmethod
    def open(cls, location: Location) -> "RatingsStore":
        return cls(open_store(location, KIND))

    @property
    def fingerprint(self) -> str:
        """Equal for stores of the same ratings, whatever files they came from."""
        checksums = {name: part.checksums for name, part in self._parts.items()}
        content = json.dumps([self.implicit, self.summed, checksums], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def require_times(self) -> None:
        if not self.has_times:
            raise missing_times(self.summary.source, self.summary.time_problem)

    def chunk(self, index: int) -> RatingsChunk:
        """A chunk of the ratings matrix: a row for each user and item that has a rating."""
        return self.events(index).merged(self.summed).rated()

    def events(self, index: int) -> RatingsChunk:
        """Every event of a chunk's users. Its rating is its value times its kind's weight."""
        first, stop = self.first_users[index : index + 2]
        keys = self._of_users(index, "user_keys", "keys")
        blocks = [
            _of_users(self._parts[name], first, stop)
            for name, chunks in self.layout.added.items()
            if index in chunks
        ]
        if part := self._parts.get(chunk_name(index)):
            items, ratings, times, kinds = _read(part, "items", "ratings", "times", "kinds")
            chunk = RatingsChunk(first, part.array("offsets"), items, ratings, times, keys, kinds)
            if not blocks:
                return chunk
            users = np.repeat(np.arange(chunk.n_users, dtype=np.int32) + first, chunk.counts)
            blocks.insert(0, CodedRatings(users, items, ratings, times, kinds))
        return concatenate(blocks).ordered(self.summed).as_chunk(first, keys)

    def sole_part(self, index: int) -> Part | None:
        """The part that holds all of a chunk's events, unless some were appended."""
        is_extended = any(index in chunks for chunks in self.layout.added.values())
        return None if is_extended or self.format == 1 else self._parts[chunk_name(index)]

    def chunk_of(self, user_code: int) -> int:
        return bisect_right(self.first_users, user_code) - 1

    def user_ids(self, index: int | None = None) -> pa.Array:
        """The ids of all users by code, or of one chunk's users."""
        if index is None:
            return pa.array(self._joined("users", "user_ids"), pa.string())
        return pa.array(self._of_users(index, "user_ids", "user_ids"), pa.string())

    def user_code(self, user_id: str) -> int:
        ids = self.user_ids()
        if (code := int(ids.index(str(user_id)).as_py())) < 0:
            raise InputError(
                f"{self.summary.source} has no ratings by the user {user_id!r}. "
                f"Ids are text, spelled as in the file, like {ids[0].as_py()!r}."
            )
        return code

    def user_counts(self) -> Integers:
        """How many items each user has a rating of."""
        return self._counts("users")

    def user_keys(self) -> Array:
        return self._joined("users", "keys")

    def item_ids(self) -> pa.Array:
        return pa.array(self._joined("items", "item_ids"), pa.string())

    def item_counts(self) -> Integers:
        return self._counts("items")

    def item_keys(self) -> Array:
        return self._joined("items", "keys")

    def titles(self) -> pa.Array | None:
        return self._item_text("title")

    def imdb_ids(self) -> pa.Array | None:
        return self._item_text("imdb")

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
            ("time", pa.int64() if self.summary.whole_seconds else pa.float64(), self.has_times),
            ("title", pa.string(), self.summary.titles),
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

    def _item_text(self, name: str) -> pa.Array | None:
        return None if (cells := self._described(name)) is None else cells[: self.n_items]

    def _described(self, name: str) -> pa.Array | None:
        """A column of the catalogue. Format 1 keeps titles and IMDb ids among the items."""
        if name in (names := self.layout.catalogue):
            return catalogue_column(self._named("catalogue")[-1], names.index(name))
        if name == "item":
            return self.item_ids()
        is_held = not names and name in self._parts["items"].names
        return with_nulls(self._parts["items"].array(name)) if is_held else None

    def _counts(self, name: str) -> Integers:
        """Format 1 keeps these beside the ids."""
        parts = self._named("counts")
        return parts[-1].array(name) if parts else self._parts[name].array("counts")

    def _of_users(self, index: int, in_chunk: str, in_users: str) -> Array:
        """A chunk's part knows its users, unless some were appended."""
        first, stop = self.first_users[index : index + 2]
        part = self._parts.get(chunk_name(index))
        if part and len(values := part.array(in_chunk)) == stop - first:
            return values
        return self._joined("users", in_users)[first:stop]

    def _joined(self, part: str, name: str) -> Array:
        return np.concatenate([own.array(name) for own in self._named(part)])

    def _named(self, start: str) -> list[Part]:
        return [self._parts[name] for name in sorted(self._parts) if name.startswith(start)]


def _read(part: Part, *names: str) -> list[Any]:
    """These arrays in their usual types, and `None` for those that the part lacks."""
    arrays = part.read(*set(names) & set(part.names))
    for name in arrays.keys() & _TYPES:
        arrays[name] = arrays[name].astype(_TYPES[name], copy=False)
    return [arrays.get(name) for name in names]


def _of_users(part: Part, first: int, stop: int) -> CodedRatings:
    rows = CodedRatings(*_read(part, *CodedRatings._fields))
    return take(rows, slice(*np.searchsorted(rows.users, [first, stop])))


def event_arrays(chunk: RatingsChunk | CodedRatings) -> dict[str, Array]:
    """The arrays with an entry per event, in small types, which pack and unpack faster."""
    arrays = {
        "items": chunk.items.astype(np.min_scalar_type(chunk.items.max(initial=0))),
        "ratings": narrowed(np.asarray(chunk.ratings), (np.uint8, np.float16, np.float32)),
    }
    if chunk.times is not None:
        arrays["times"] = narrowed(chunk.times)
    return arrays if chunk.kinds is None else arrays | {"kinds": chunk.kinds}


def catalogue_arrays(catalogue: pa.Table) -> Mapping[str, Array]:
    """Columns go by position, since their names may be any text."""
    filled = (own.fill_null("") if own.type == pa.string() else own for own in catalogue.columns)
    return {f"column-{position}": own.to_numpy() for position, own in enumerate(filled)}


def catalogue_column(part: Part, position: int) -> pa.Array:
    return with_nulls(part.array(f"column-{position}"))


def with_nulls(cells: Array) -> pa.Array:
    """Stored cells are empty text or NaN where they are missing."""
    if cells.dtype == object:
        return pa.array(cells, pa.string(), mask=cells == "")
    return pa.array(cells, from_pandas=True)


def chunk_name(index: int) -> str:
    return f"chunk-{index:05d}"


def missing_times(source: str, problem: str | None) -> InputError:
    remedy = "Name the column with --time-column, or leave out the options that use time."
    return InputError(problem or f"{source} has no times. {remedy}")


def even_bounds(counts: Array, pieces: int) -> list[int]:
    """Cut users into at most `pieces` runs, none empty, with about equal sums of `counts`."""
    middles = np.cumsum(counts) - counts / 2
    cuts = np.searchsorted(middles, np.arange(1, pieces) * counts.sum() / pieces)
    return sorted({0, *cuts.tolist(), len(counts)})
