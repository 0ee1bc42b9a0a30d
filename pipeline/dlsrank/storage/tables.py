"""Feature tables, as chunks of whole groups that lie in memory or in a store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array
from dlsrank.rows import Rows
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.paths import Location
from dlsrank.storage.store import StoreWriter, open_store

_CHUNK_BYTES = 2**25
_MOST_CHUNK_ROWS = 2**17
_LEAST_CHUNK_ROWS = 2**13
_ENOUGH_CHUNKS = 32


class Chunk(NamedTuple):
    """Rows, or a small handle to them. Missing features are NaN."""

    source: Rows | Part
    size: int
    width: int
    grouped: bool

    @classmethod
    def of(cls, rows: Rows) -> "Chunk":
        return cls(rows, rows.size, rows.features.shape[1], rows.groups is not None)

    @property
    def part(self) -> Part:
        assert isinstance(self.source, Part)
        return self.source

    def load(self) -> Rows:
        if isinstance(self.source, Rows):
            return self.source
        return Rows(**self.source.read(*set(self.source.names) & set(Rows._fields)))


@dataclass(frozen=True)
class Table:
    """`categorical` lists the columns that hold keys of texts, and not quantities.

    `dealt` says that rows were dealt to the chunks at random, so that each chunk can serve as a
    machine of the exact methods.
    """

    chunks: Sequence[Chunk]
    feature_names: Sequence[str] = ()
    categorical: Sequence[int] = ()
    dealt: bool = False
    attributes: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "chunks", [chunk for chunk in self.chunks if chunk.size])

    @classmethod
    def of(cls, rows: Rows, names: Sequence[str] = (), categorical: Sequence[int] = ()) -> "Table":
        """Rows in memory, in any order."""
        if rows.groups is not None:
            rows = rows.take(np.argsort(rows.groups, kind="stable"))
        spread_out = min(_ENOUGH_CHUNKS, -(-rows.size // _LEAST_CHUNK_ROWS))
        pieces = max(1, spread_out, -(-rows.size // chunk_rows(rows.features.shape[1])))
        return cls([Chunk.of(piece) for piece in rows.cut(pieces)], names, categorical)

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)

    @property
    def width(self) -> int:
        return self.chunks[0].width

    @property
    def nbytes(self) -> int:
        """Of the features, as float64."""
        return 8 * self.size * self.width

    @property
    def grouped(self) -> bool:
        return self.chunks[0].grouped


def chunk_rows(width: int) -> int:
    """How many rows of this many features make a chunk that a small worker handles with ease."""
    return min(_MOST_CHUNK_ROWS, _CHUNK_BYTES // (8 * max(width, 1)))


def write_chunk(url: str, rows: Rows, **extra: Array) -> Chunk:
    arrays = {name: values for name, values in rows._asdict().items() if values is not None}
    return Chunk.of(rows)._replace(source=write_part(url, arrays | extra))


def commit_table(
    writer: StoreWriter,
    chunks: Iterable[Chunk],
    feature_names: Sequence[str],
    dealt: bool = False,
    categorical: Sequence[int] = (),
    **attributes: object,
) -> Table:
    """Publish chunks that were written to `writer.part_url(...)`."""
    chunks = list(chunks)
    sizes = {chunk.part.url.rpartition("/")[2]: chunk.size for chunk in chunks}
    layout = {
        "rows": sum(sizes.values()),
        "chunks": sizes,
        "width": chunks[0].width if chunks else len(feature_names),
        "features": list(feature_names),
        "categorical": list(categorical),
        "dealt": dealt,
    }
    return open_table_store(writer.commit(attributes | layout, [c.part for c in chunks]).url)


def open_table_store(location: Location) -> Table:
    store = open_store(location, "table")
    attributes, names = store.attributes, store.attributes["features"]
    chunks = [
        Chunk(store.parts[name], size, attributes["width"], "groups" in store.parts[name].names)
        for name, size in attributes["chunks"].items()
    ]
    return Table(chunks, names, attributes["categorical"], attributes["dealt"], attributes)
