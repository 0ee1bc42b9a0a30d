"""A feature table, as chunks of whole groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dlsrank.rows import Rows
from dlsrank.storage.paths import Location
from dlsrank.storage.store import Store, open_store
from dlsrank.storage.tables import Chunk

_CHUNK_BYTES = 2**25
_MOST_CHUNK_ROWS = 2**17
_LEAST_CHUNK_ROWS = 2**13
_ENOUGH_CHUNKS = 32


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

    @classmethod
    def of_blocks(
        cls, blocks: Iterable[Rows], names: Sequence[str] = (), dealt: bool = False
    ) -> "Table":
        """Rows in memory, a chunk per block. No group may span blocks."""
        return cls([Chunk.of(rows) for rows in blocks], names, dealt=dealt)

    @classmethod
    def of_store(cls, store: Store) -> "Table":
        attributes, names = store.attributes, store.attributes["features"]
        chunks = [
            Chunk(store.parts[name], size, attributes["width"], "groups" in store.parts[name].names)
            for name, size in attributes["chunks"].items()
        ]
        return cls(chunks, names, attributes["categorical"], attributes["dealt"], attributes)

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


def open_table_store(location: Location) -> Table:
    return Table.of_store(open_store(location, "table"))
