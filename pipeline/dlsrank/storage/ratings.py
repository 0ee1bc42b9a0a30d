"""The ratings store: chunks of whole users, with the ids and titles that their codes stand for.

Codes follow the ids' natural order and each user's ratings follow the item codes, so the same
ratings give the same arrays however the file was laid out.
"""

import hashlib
import json
from bisect import bisect_right
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.storage.paths import Location
from dlsrank.storage.store import Store, open_store

KIND = "ratings"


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


@dataclass(frozen=True)
class RatingsSummary:
    """What was read and what was kept.

    `histogram` rows are `[low, high, count]`, with `low == high` when the ratings take few values.
    `implicit` means that the file had no ratings, so each row counts as 1, a liked item.
    `whole_seconds` means that no time has a fraction, so that outputs hold times as integers.
    """

    source: str
    columns: dict[str, str]
    ratings: int
    users: int
    items: int
    titles: int
    implicit: bool
    has_times: bool
    time_problem: str | None
    minimum: float
    maximum: float
    mean: float
    histogram: list[list[float]]
    dropped: dict[str, int]
    notes: list[str]
    whole_seconds: bool = True
    summed: bool = False
    event_weights: dict[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def lines(self) -> list[str]:
        """The summary as users read it."""
        titled = f" ({self.titles:,} with titles)" if self.titles else ""
        lines = [
            f"{self.source}: {self.ratings:,} ratings by {self.users:,} users "
            f"of {self.items:,} items{titled}"
        ]
        if self.columns:
            mapping = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
            lines.append(f"Columns: {mapping}")
        if self.implicit:
            lines.append("There is no rating column, so each row counts as a liked item.")
        else:
            shares = ", ".join(
                f"{low:g}{'' if low == high else f' to {high:g}'}: {count / self.ratings:.1%}"
                for low, high, count in self.histogram
            )
            scale = f"{self.minimum:g} to {self.maximum:g}, mean {self.mean:.3g}"
            lines.append(f"Ratings: {scale} ({shares})")
        if self.dropped:
            causes = ", ".join(f"{rows:,} ({cause})" for cause, rows in self.dropped.items())
            lines.append(f"Rows dropped: {causes}")
        return [*lines, *self.notes]


class RatingsStore:
    """A small picklable handle, from which any worker reads any chunk."""

    def __init__(self, store: Store) -> None:
        attributes = dict(store.attributes)
        self.path, self._parts = store.url, store.parts
        self.first_users: list[int] = attributes.pop("first_users")
        self.summary = summary = RatingsSummary(**attributes)
        self.n_ratings, self.n_users, self.n_items = summary.ratings, summary.users, summary.items
        self.n_chunks = len(self.first_users) - 1
        self.implicit, self.has_times = summary.implicit, summary.has_times
        self.summed, self.format = summary.summed, store.format

    @classmethod
    def open(cls, location: Location) -> "RatingsStore":
        return cls(open_store(location, KIND))

    @property
    def fingerprint(self) -> str:
        """Equal for stores of the same ratings, whatever files they came from."""
        checksums = {name: part.checksums for name, part in self._parts.items()}
        content = json.dumps([self.implicit, checksums], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def require_times(self) -> None:
        if not self.has_times:
            raise missing_times(self.summary.source, self.summary.time_problem)

    def chunk(self, index: int) -> RatingsChunk:
        """A chunk of the ratings matrix: a row for each user and item that has a rating."""
        return self.events(index).merged(self.summed).rated()

    def events(self, index: int) -> RatingsChunk:
        """Every event of a chunk's users. Its rating is its value times its kind's weight."""
        part = self._parts[chunk_name(index)]
        return RatingsChunk(
            self.first_users[index],
            times=part.array("times") if self.has_times else None,
            **part.read("offsets", "items", "ratings", "user_keys"),
        )

    def chunk_of(self, user_code: int) -> int:
        return bisect_right(self.first_users, user_code) - 1

    def user_ids(self, index: int | None = None) -> pa.Array:
        """The ids of all users by code, or of one chunk's users."""
        name = "users" if index is None else chunk_name(index)
        return pa.array(self._parts[name].array("user_ids"), pa.string())

    def user_code(self, user_id: str) -> int:
        ids = self.user_ids()
        if (code := int(ids.index(str(user_id)).as_py())) < 0:
            raise InputError(
                f"{self.summary.source} has no ratings by the user {user_id!r}. "
                f"Ids are text, spelled as in the file, like {ids[0].as_py()!r}."
            )
        return code

    def user_counts(self) -> Integers:
        return self._parts["users"].array("counts")

    def user_keys(self) -> Array:
        return self._parts["users"].array("keys")

    def item_ids(self) -> pa.Array:
        return pa.array(self._parts["items"].array("item_ids"), pa.string())

    def item_counts(self) -> Integers:
        return self._parts["items"].array("counts")

    def item_keys(self) -> Array:
        return self._parts["items"].array("keys")

    def titles(self) -> pa.Array | None:
        return self._item_text("title")

    def imdb_ids(self) -> pa.Array | None:
        return self._item_text("imdb")

    def catalogue(self) -> pa.Table:
        """A row per item code, and then one for each listed item that nobody has had."""
        columns = {"item": self.item_ids(), "title": self.titles(), "imdb": self.imdb_ids()}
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
        if name not in self._parts["items"].names:
            return None
        text = self._parts["items"].array(name)
        return pa.array(text, pa.string(), mask=text == "")


def chunk_name(index: int) -> str:
    return f"chunk-{index:05d}"


def missing_times(source: str, problem: str | None) -> InputError:
    remedy = "Name the column with --time-column, or leave out the options that use time."
    return InputError(problem or f"{source} has no times. {remedy}")


def even_bounds(counts: Integers, pieces: int) -> list[int]:
    """Cut users into at most `pieces` runs, none empty, with about equal sums of `counts`."""
    middles = np.cumsum(counts) - counts / 2
    cuts = np.searchsorted(middles, np.arange(1, pieces) * counts.sum() / pieces)
    return sorted({0, *cuts.tolist(), len(counts)})
