"""Rows in pieces that each fit in a task: parked in scratch space, and regrouped there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.shuffle import Run, read_bucket, regathered, write_run

PIECE_ROWS = 1_000_000  # about 150 MB while they are measured


class Held(NamedTuple):
    table: pa.Table

    @property
    def rows(self) -> int:
        return len(self.table)

    def read(self) -> pa.Table:
        return self.table


class Parked(NamedTuple):
    run: Run  # of one bucket

    @property
    def rows(self) -> int:
        return int(self.run.counts[0])

    def read(self) -> pa.Table:
        return read_bucket([self.run], 0)


Piece: TypeAlias = Held | Parked


def park(tables: Iterable[pa.Table], url: str, *, hold: bool = False) -> list[Piece]:
    """Write a stream as pieces. With `hold`, rows that make just one piece stay in memory."""
    chunks = rechunk(tables)
    first = list(islice(chunks, 2 if hold else 0))
    if len(first) == 1:
        return [Held(first[0])]
    check_shared(url)
    return [park_one(chunk, f"{url}-{index}") for index, chunk in enumerate(chain(first, chunks))]


def park_one(table: pa.Table, url: str) -> Parked:
    return Parked(write_run(url, table, np.zeros(len(table), np.uint8), 1))


def rechunk(tables: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[pa.Table]:
    """The same rows, `PIECE_ROWS` at a time."""
    return regathered(tables, PIECE_ROWS)


def regroup(
    pieces: Sequence[Piece], bucket_of: Callable[[pa.Table], Integers], count: int, url: str
) -> list[list[Piece]]:
    """The pieces of each bucket that has rows."""
    if count == 1:
        return [list(pieces)]
    runs = compute(
        task("regroup", _scatter, piece, bucket_of, count, f"{url}-{index}")
        for index, piece in enumerate(pieces)
    )
    return [bucket for bucket in buckets_of(runs) if bucket]


def buckets_of(runs: Sequence[Run]) -> list[list[Piece]]:
    """Each bucket's pieces. A handle holds only its own range, so that tasks stay small."""
    buckets: list[list[Piece]] = [[] for _ in runs[0].counts]
    for run in runs:
        for i in np.flatnonzero(run.counts):
            own = run._replace(offsets=run.offsets[i : i + 2], counts=run.counts[i : i + 1])
            buckets[i].append(Parked(own))
    return buckets


def read_all(pieces: Iterable[Piece]) -> pa.Table:
    return pa.concat_tables([piece.read() for piece in pieces])


def count_rows(pieces: Iterable[Piece]) -> int:
    return sum(piece.rows for piece in pieces)


def pieces_for(rows: int) -> int:
    """How many pieces this many rows fill."""
    return max(1, -(-rows // PIECE_ROWS))


def pack(sizes: Integers) -> Integers:
    """A bucket for each of some groups: consecutive ones share, up to about a piece's rows."""
    return (np.cumsum(sizes) - sizes) // PIECE_ROWS


def _scatter(piece: Piece, bucket_of: Callable[[pa.Table], Integers], count: int, url: str) -> Run:
    table = piece.read()
    return write_run(url, table, bucket_of(table), count)
