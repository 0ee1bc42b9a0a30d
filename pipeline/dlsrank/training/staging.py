"""From a stream of rows to a table that rounds can pass over, in memory or in a store."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.shuffle import Run, read_bucket, write_run
from dlsrank.datasets.table import Table, chunk_rows
from dlsrank.errors import InputError
from dlsrank.progress import update
from dlsrank.rows import Rows, join_rows
from dlsrank.storage import paths
from dlsrank.storage.store import StoreWriter, create_store
from dlsrank.storage.tables import Chunk, commit_table, write_chunk

_MEMORY_BYTES = 2**27
_CHUNKS_PER_BUCKET = 2


def stage_table(
    blocks: Iterable[Rows],
    url: str,
    names: Sequence[str] = (),
    categorical: Sequence[int] = (),
    in_memory: bool = False,
) -> Table:
    """Rows may come in any order. Unless `in_memory`, a large table becomes a store at `url`."""
    pending, kept = iter(blocks), []
    room = math.inf if in_memory else _MEMORY_BYTES
    while room > 0 and (rows := next(pending, None)) is not None:
        kept.append(rows)
        room -= rows.features.nbytes
    if not any(rows.size for rows in kept):
        raise InputError("There are no rows to train on, or all their weights are zero.")
    if room > 0:
        return Table.of(join_rows(kept), names, categorical)
    width, grouped = kept[0].features.shape[1], kept[0].groups is not None
    drained = (kept.pop(0) for _ in range(len(kept)))
    with create_store(url, "table", overwrite=True) as writer:
        check_shared(writer.folder)
        prefix, chunks = "unsorted" if grouped else "chunk", []
        for index, rows in enumerate(_even(chain(drained, pending), chunk_rows(width))):
            chunks.append(write_chunk(writer.part_url(f"{prefix}-{index:06d}"), rows))
            update(f"{sum(chunk.size for chunk in chunks):,} rows")
        if grouped:
            chunks = _regrouped(chunks, writer)
        return Table.of_store(commit_table(writer, chunks, names, categorical=categorical))


def _even(blocks: Iterator[Rows], size: int) -> Iterator[Rows]:
    waiting: list[Rows] = []
    for block in blocks:
        waiting.append(block)
        if sum(rows.size for rows in waiting) >= size:
            rows = join_rows(waiting)
            whole = rows.size - rows.size % size
            yield from (rows.take(slice(start, start + size)) for start in range(0, whole, size))
            waiting = [rows.take(slice(whole, None))]
    if any(rows.size for rows in waiting):
        yield join_rows(waiting)


def _regrouped(chunks: list[Chunk], writer: StoreWriter) -> list[Chunk]:
    """Bring each group's rows into one chunk, wherever they were."""
    buckets, folder = -(-len(chunks) // _CHUNKS_PER_BUCKET), writer.part_url("runs")
    runs = compute(
        task("split by group", _write_run, chunk, f"{folder}/{index}", buckets)
        for index, chunk in enumerate(chunks)
    )
    gathered = compute(
        task("gather groups", _gather, runs, bucket, writer.part_url(f"chunk-{bucket:06d}"))
        for bucket in range(buckets)
    )
    for url in (folder, *(chunk.part.url for chunk in chunks)):
        paths.remove(url)
    return list(chain.from_iterable(gathered))


def _write_run(chunk: Chunk, url: str, buckets: int) -> Run:
    rows = chunk.load()
    assert rows.groups is not None
    columns = {name: values for name, values in rows._asdict().items() if values is not None}
    columns["features"] = pa.FixedSizeListArray.from_arrays(rows.features.ravel(), chunk.width)
    return write_run(url, pa.table(columns), rows.groups.astype(np.uint64) % buckets, buckets)


def _gather(runs: list[Run], bucket: int, url: str) -> list[Chunk]:
    table = read_bucket(runs, bucket).sort_by("groups").combine_chunks()
    if not len(table):
        return []
    features = table["features"].chunk(0).flatten().to_numpy().reshape(len(table), -1)
    rows = Rows(features, **{name: table[name].to_numpy() for name in table.column_names[1:]})
    pieces = rows.cut(-(-rows.size // chunk_rows(features.shape[1])))
    return [write_chunk(f"{url}-{index}", piece) for index, piece in enumerate(pieces)]
