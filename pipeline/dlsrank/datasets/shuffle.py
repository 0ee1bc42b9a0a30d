"""Regrouping rows through storage, in the memory of one block or one bucket.

Each block of rows is written as a run: one file, ordered by bucket. A bucket is then one range of
bytes in every run. Unlike Dask's shuffle this buffers nothing, and it survives a worker's death.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Integers
from dlsrank.storage import paths


class Run(NamedTuple):
    """`offsets` are the buckets' bounds in bytes, and `counts` their numbers of rows."""

    url: str
    schema: pa.Schema
    offsets: Integers
    counts: Integers


def regathered(tables: Iterable[pa.Table | pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """The same rows, in blocks of this many."""
    pending: list[pa.RecordBatch] = []
    room = rows
    for batch in chain.from_iterable(pa.table(table).to_batches() for table in tables):
        while len(batch):
            pending.append(batch[:room])
            batch, room = batch[room:], room - len(pending[-1])
            if not room:
                yield pa.Table.from_batches(pending)
                pending, room = [], rows
    if pending:
        yield pa.Table.from_batches(pending)


def write_run(url: str, rows: pa.Table | pa.RecordBatch, buckets: Integers, n_buckets: int) -> Run:
    """Write rows, each to its bucket in `range(n_buckets)`. Safe to repeat."""
    buckets = buckets.astype(np.min_scalar_type(n_buckets))  # NumPy radix-sorts small integers
    counts = np.bincount(buckets, minlength=n_buckets)
    ordered = pa.table(rows)
    if (buckets[1:] < buckets[:-1]).any():
        ordered = ordered.take(np.argsort(buckets, kind="stable"))
    ordered = ordered.combine_chunks()
    pieces = [
        ordered[start:stop].to_batches()[0].serialize() if stop > start else b""
        for start, stop in pairwise([0, *np.cumsum(counts).tolist()])
    ]
    paths.write_bytes(url, b"".join(pieces))
    return Run(url, rows.schema, np.cumsum([0, *map(len, pieces)]), counts)


def read_bucket(runs: Sequence[Run], bucket: int) -> pa.Table:
    """A bucket's rows, in the order of the runs and then of the rows within each."""
    batches = []
    for run in runs:
        if run.counts[bucket]:
            filesystem, path = paths.locate(run.url)
            start, end = run.offsets[bucket : bucket + 2].tolist()
            content = filesystem.cat_file(path, start=start, end=end)
            batches.append(pa.ipc.read_record_batch(pa.py_buffer(content), run.schema))
    return pa.Table.from_batches(batches, runs[0].schema)
