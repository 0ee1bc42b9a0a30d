"""A feature table: a `Dataset` of labelled rows, in which no group spans two chunks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dlsrank.blocks import Block
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.rows import Rows, chunk_rows
from dlsrank.storage.paths import Location
from dlsrank.storage.store import Store, open_store
from dlsrank.storage.tables import stored_chunks

_LEAST_CHUNK_ROWS = 2**13
_ENOUGH_CHUNKS = 32


@dataclass(frozen=True)
class Table:
    """`categorical` lists the columns that hold keys of texts, and not quantities.

    `dealt` says that rows were dealt to the chunks at random, so that each chunk can serve as a
    machine of the exact methods. `url` is where the rows' files lie, if they are in a store.
    """

    rows: Dataset[Rows]
    width: int
    grouped: bool
    feature_names: Sequence[str] = ()
    categorical: Sequence[int] = ()
    dealt: bool = False
    attributes: dict[str, Any] = field(default_factory=dict)
    url: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, rows: Rows, names: Sequence[str] = (), categorical: Sequence[int] = ()) -> "Table":
        """Rows in memory, in any order."""
        data = Dataset.in_memory(in_chunks(rows))
        return cls(data, rows.features.shape[1], rows.groups is not None, names, categorical)

    @classmethod
    def of_blocks(cls, blocks: Iterable[Rows], dealt: bool = False) -> "Table":
        """Rows in memory, a chunk per block. No group may span blocks."""
        first, *others = blocks
        data = Dataset.in_memory(rows for rows in (first, *others) if rows.size)
        return cls(data, first.features.shape[1], first.groups is not None, dealt=dealt)

    @classmethod
    def of_store(cls, store: Store) -> "Table":
        stored, attributes = stored_chunks(store), store.attributes
        data = Dataset.from_chunks(Chunk(chunk.load, chunk.size) for chunk in stored)
        grouped = any("groups" in chunk.part.names for chunk in stored[:1])
        columns = attributes["features"], attributes["categorical"]
        return cls(
            data, attributes["width"], grouped, *columns, attributes["dealt"], attributes, store.url
        )

    @property
    def chunks(self) -> list[Chunk]:
        return self.rows.chunks

    @property
    def size(self) -> int:
        return self.rows.size

    @property
    def nbytes(self) -> int:
        """Of the features, as float64."""
        return 8 * self.size * self.width


def open_table_store(location: Location) -> Table:
    return Table.of_store(open_store(location, "table"))


def chunk_count(size: int, width: int) -> int:
    """For rows in memory: enough chunks to keep the cores busy, unless they would be tiny."""
    spread_out = min(_ENOUGH_CHUNKS, -(-size // _LEAST_CHUNK_ROWS))
    return max(1, spread_out, -(-size // chunk_rows(width)))


def in_chunks(rows: Rows, count: int | None = None) -> list[Rows]:
    """Rows in any order, as blocks of whole groups."""
    if rows.groups is not None:
        rows = rows.take(np.argsort(rows.groups, kind="stable"))
    return rows.cut(count or chunk_count(*rows.features.shape))


def split_among(data: Dataset[Rows], count: int) -> Dataset[Rows]:
    """`count` partitions, for which chunks are cut if they are too few.

    Cuts move to the edges of groups, so with groups the sizes are only estimates.
    """
    pieces = -(-count // len(data.chunks))
    if pieces > 1:
        data = Dataset.from_chunks(
            Chunk(chunk.source, size, (*chunk.steps, partial(_piece, index, pieces)))
            for chunk in data.chunks
            for index, size in enumerate(_piece_sizes(chunk.size, pieces))
        )
    return data.repartition(count)


def in_slices(rows: Rows, prepare: Callable[[Rows], Block], most_rows: int) -> Iterator[Block]:
    """Text columns can make the preprocessed rows far wider, so a few are done at a time."""
    return map(prepare, rows.cut(-(-rows.size // most_rows)))


def _piece_sizes(size: int, pieces: int) -> list[int]:
    return list(map(int, np.diff(np.unique(np.arange(pieces + 1) * size // pieces))))


def _piece(index: int, pieces: int, rows: Rows) -> list[Rows]:
    return rows.cut(pieces)[index : index + 1]
