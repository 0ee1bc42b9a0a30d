"""From rows in any order to a `Table`, in which each group lies in one chunk."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain

import numpy as np

from dlsrank.arrays import Integers
from dlsrank.blocks import rebatch
from dlsrank.cluster import placement
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.datasets.table import Table, chunk_count, in_chunks, split_among
from dlsrank.errors import InputError
from dlsrank.fields import join_rows
from dlsrank.progress import update
from dlsrank.rows import Rows, chunk_rows
from dlsrank.storage import paths
from dlsrank.storage.store import create_store
from dlsrank.storage.tables import StoredRows, commit_table, write_chunk
from dlsrank.storage.workspace import Workspace
from dlsrank.training.inputs.columns import Columns

TABLE_STAGE = "table"
_CHUNKS_PER_BUCKET = 2
_NO_ROWS = "There are no rows to train on, or all their weights are zero."


def stage_table(
    blocks: Iterable[Rows], columns: Columns, work: Workspace, in_memory: bool = False
) -> Table:
    """Rows that this process reads. Unless `in_memory`, a large table becomes a stage's store."""
    pending, kept, room = iter(blocks), [], np.inf if in_memory else placement.MEMORY_BYTES
    while room > 0 and (rows := next(pending, None)) is not None:
        kept.append(rows)
        room -= rows.features.nbytes
    if not any(rows.size for rows in kept):
        raise InputError(_NO_ROWS)
    if room > 0:
        return Table.of(join_rows(kept), columns.features, columns.categorical)
    size, grouped = chunk_rows(kept[0].features.shape[1]), kept[0].groups is not None
    everything = _counted(chain((kept.pop(0) for _ in range(len(kept))), pending))

    def write(spills: str, prefix: str) -> list[StoredRows]:
        if not grouped:
            return _written(rebatch(everything, size), prefix)
        unsorted = Dataset.from_stream(everything, size, f"{spills}/rows")
        return _by_group(unsorted, size, f"{spills}/buckets", prefix)

    return _stored(write, columns, work)


def stage_spilled(data: Dataset[Rows], columns: Columns, work: Workspace) -> Table:
    """The table that `stage_table` would make of these rows. The workers write a large one."""
    width = len(columns.features)
    if 8 * data.size * width < placement.MEMORY_BYTES:
        return stage_table(data.blocks(), columns, work)
    size = chunk_rows(width)

    def write(spills: str, prefix: str) -> list[StoredRows]:
        if columns.group:
            return _by_group(data, size, f"{spills}/buckets", prefix)
        urls = (f"{prefix}-{index:06d}" for index in range(data.size))
        even = data.recut([*range(0, data.size, size), data.size])
        return even.apply("write chunk", _write_partition, each=urls)

    return _stored(write, columns, work)


def stage_dataset(
    data: Dataset[Rows], columns: Columns, width: int, grouped: bool, work: Workspace
) -> Table:
    """Rows that the workers hold or have spilled. None comes to this process."""
    if not data.size:
        raise InputError(_NO_ROWS)
    size = chunk_rows(width)
    if grouped and placement.stays_in_memory(8 * data.size * width):
        data = data.repartition(1).rechunk("gather groups", _whole_groups)
    elif grouped:
        stored = _by_group(data, size, work.url("buckets"), work.url("chunk"))
        data = Dataset.from_chunks(Chunk(chunk.load, chunk.size) for chunk in stored)
    else:  # a partition is a task in every round, however the user cut the rows
        count = -(-data.size // size) if data.in_files else chunk_count(data.size, width)
        data = split_among(data, count)
    return Table(data, width, grouped, columns.features, columns.categorical)


def _stored(
    write: Callable[[str, str], list[StoredRows]], columns: Columns, work: Workspace
) -> Table:
    """`write` is given a folder for temporary files, and the start of the chunks' URLs."""

    def create(url: str) -> None:
        with create_store(url, "table", overwrite=True) as writer:
            check_shared(writer.folder)
            chunks = write(writer.part_url("spills"), writer.part_url("chunk"))
            paths.remove(writer.part_url("spills"))
            commit_table(writer, chunks, columns.features, categorical=columns.categorical)

    return Table.of_store(work.cached_store(TABLE_STAGE, create))


def _write_partition(rows: Dataset[Rows], url: str) -> StoredRows:
    return write_chunk(url, rows.read())


def _counted(blocks: Iterable[Rows]) -> Iterable[Rows]:
    done = 0
    for rows in blocks:
        update(f"{(done := done + rows.size):,} rows")
        yield rows


def _by_group(data: Dataset[Rows], size: int, spills: str, prefix: str) -> list[StoredRows]:
    """Bring each group's rows together, and write chunks of about `size` rows."""
    count = -(-data.size // (_CHUNKS_PER_BUCKET * size))
    check_shared(prefix)
    buckets = data.shuffle("split by group", partial(_bucket_of, count), count, spills).nonempty()
    prefixes = (f"{prefix}-{index:06d}" for index in range(count))
    return list(chain(*buckets.apply("gather groups", _write_bucket, size, each=prefixes)))


def _bucket_of(count: int, rows: Rows) -> Integers:
    assert rows.groups is not None
    return (rows.groups.astype(np.uint64) % count).astype(np.int64)


def _write_bucket(bucket: Dataset[Rows], prefix: str, size: int) -> list[StoredRows]:
    return _written(in_chunks(bucket.read(), -(-bucket.size // size)), prefix)


def _written(blocks: Iterable[Rows], prefix: str) -> list[StoredRows]:
    return [write_chunk(f"{prefix}-{index:06d}", rows) for index, rows in enumerate(blocks)]


def _whole_groups(everything: Dataset[Rows]) -> Sequence[Chunk]:
    return Dataset.in_memory(in_chunks(everything.read())).chunks
