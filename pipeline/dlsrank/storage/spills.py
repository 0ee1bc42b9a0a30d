"""Blocks of rows spilled to temporary files, in Arrow's format, which holds no code.

A file is a run of pieces. One piece, or several that follow each other, is one range of bytes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Integers, offsets_of
from dlsrank.blocks import concatenate, from_arrow, row_count, take, to_arrow
from dlsrank.storage import paths

_REQUESTS, _REQUESTED_BYTES = 64, 2**24  # at once


class Form(NamedTuple):
    """The type of a block, and its columns.

    A bare batch cannot hold a dictionary, so with one each piece is a stream, with its own schema.
    """

    kind: type
    schema: pa.Schema | None

    @classmethod
    def of(cls, kind: type, schema: pa.Schema) -> "Form":
        return cls(kind, None if any(map(_has_dictionary, schema.types)) else schema)

    def packed(self, batch: pa.RecordBatch) -> pa.Buffer:
        if self.schema is not None:
            return batch.serialize()
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write(batch)
        return sink.getvalue()

    def parsed(self, content: bytes | memoryview) -> Any:
        if self.schema is None:
            return from_arrow(pa.ipc.open_stream(content).read_next_batch(), self.kind)
        return from_arrow(pa.ipc.read_record_batch(pa.py_buffer(content), self.schema), self.kind)


def _has_dictionary(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, inner))


@dataclass(frozen=True, eq=False)
class Spilled:
    """A small handle to a file. Piece i starts at byte `offsets[i]` and at row `starts[i]`."""

    url: str
    form: Form
    offsets: Integers
    starts: Integers

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def __call__(self, start: int = 0, stop: int | None = None) -> Any:
        """Some rows, or all, as a block. Only the pieces that hold them are read."""
        stop = self.size if stop is None else stop
        first = int(self.starts.searchsorted(start, "right")) - 1
        low, *_, high = ends = self.offsets[first : self.starts.searchsorted(stop) + 1].tolist()
        content = memoryview(paths.read_bytes(self.url, start=low, end=high))
        pieces = [self.form.parsed(content[a - low : b - low]) for a, b in pairwise(ends) if a < b]
        before = int(self.starts[first])
        return take(concatenate(pieces), slice(start - before, stop - before))


@dataclass(frozen=True, eq=False)
class Bucket:
    """One piece from each of many files. It is kept small, since there is one for each piece."""

    prefix: str
    names: list[str]
    forms: list[Form]
    spans: Integers
    size: int

    def __call__(self) -> Iterator[Any]:
        """A block for each piece."""
        most = np.diff(self.spans).max()
        step = int(np.clip(_REQUESTED_BYTES // most, 1, _REQUESTS))
        for some in (slice(first, first + step) for first in range(0, len(self.names), step)):
            urls = [self.prefix + name for name in self.names[some]]
            contents = paths.read_ranges(urls, self.spans[some].tolist())
            yield from map(Form.parsed, self.forms[some], contents)


def spill(url: str, block: Any, pieces: Integers | None = None) -> Spilled:
    """Write each row to its piece, or all to piece 0. The block must have rows.

    Rows keep their order within a piece. Safe to repeat, as Dask does when a worker dies.
    """
    counts = np.array([row_count(block)])
    if pieces is not None:
        counts = np.bincount(pieces.astype(np.intp, copy=False))
        if (pieces[1:] < pieces[:-1]).any():
            small = pieces.astype(np.min_scalar_type(len(counts)))  # NumPy radix-sorts these
            block = take(block, np.argsort(small, kind="stable"))
    return spill_runs(url, block, offsets_of(counts))


def spill_runs(url: str, block: Any, starts: Integers) -> Spilled:
    """`spill`, with piece i made of the rows from `starts[i]` to `starts[i + 1]`."""
    table = to_arrow(block).combine_chunks()
    form = Form.of(type(block), table.schema)
    contents = [
        form.packed(table[start:stop].to_batches()[0]) if start < stop else b""
        for start, stop in pairwise(starts.tolist())
    ]
    paths.write_bytes(url, b"".join(contents))
    offsets = offsets_of(np.array([*map(len, contents)]))
    return Spilled(url, form, offsets, starts)


def buckets_of(files: Sequence[Spilled], count: int, prefix: str) -> Iterator[Bucket | None]:
    """Bucket i has piece i of each file, whose URLs start with `prefix`. It is `None` if empty."""
    names = np.array([file.url.removeprefix(prefix) for file in files], object)
    forms: list[Form] = []
    offsets, sizes = np.zeros((count + 1, len(files)), np.int64), np.zeros(count, np.int64)
    for number, file in enumerate(files):
        # One object for equal forms is pickled once.
        forms.append(forms[-1] if forms and forms[-1] == file.form else file.form)
        offsets[:, number] = file.offsets.take(np.arange(count + 1), mode="clip")
        sizes[: len(file.starts) - 1] += np.diff(file.starts)
    for index, size in enumerate(sizes.tolist()):
        filled = np.flatnonzero(offsets[index] < offsets[index + 1])
        held = names[filled].tolist(), [forms[number] for number in filled.tolist()]
        yield Bucket(prefix, *held, offsets[index : index + 2, filled].T, size) if size else None
