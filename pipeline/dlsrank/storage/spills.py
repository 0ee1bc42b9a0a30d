"""Blocks of rows spilled to temporary files, in Arrow's format, which holds no code.

A file holds its rows in order of bucket, so one bucket is one range of bytes.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Integers
from dlsrank.blocks import from_arrow, row_count, take, to_arrow
from dlsrank.storage import paths


class Spilled(NamedTuple):
    """A small handle to one bucket of a file, from which any worker can read the block."""

    url: str
    kind: type
    schema: pa.Schema
    start: int
    stop: int
    size: int

    def load(self) -> Any:
        content = paths.read_bytes(self.url, start=self.start, end=self.stop)
        return from_arrow(pa.ipc.read_record_batch(pa.py_buffer(content), self.schema), self.kind)


def spill(url: str, block: Any, buckets: Integers | None = None) -> dict[int, Spilled]:
    """Write each row to its bucket, or all to bucket 0. Returns the buckets that have rows.

    Rows keep their order within a bucket. Safe to repeat, as Dask does when a worker dies.
    """
    counts = np.array([row_count(block)])
    if buckets is not None:
        counts = np.bincount(buckets.astype(np.intp, copy=False))
        if (buckets[1:] < buckets[:-1]).any():
            small = buckets.astype(np.min_scalar_type(len(counts)))  # NumPy radix-sorts these
            block = take(block, np.argsort(small, kind="stable"))
    table, filled = to_arrow(block).combine_chunks(), np.flatnonzero(counts).tolist()
    sizes = counts[filled].tolist()
    contents = [
        table[start:stop].to_batches()[0].serialize()
        for start, stop in pairwise([0, *np.cumsum(sizes).tolist()])
    ]
    paths.write_bytes(url, b"".join(contents))
    spans = pairwise(np.cumsum([0, *map(len, contents)]).tolist())
    handles = (
        Spilled(url, type(block), table.schema, *span, size)
        for span, size in zip(spans, sizes, strict=True)
    )
    return dict(zip(filled, handles, strict=True))
