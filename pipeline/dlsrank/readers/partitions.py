"""A table's rows as a `Dataset`, whose partitions the workers read from the files.

Parquet is cut between row groups, and plain delimited text into ranges of bytes. Any other file is
one partition, which is read a block at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import shared, task
from dlsrank.readers import limits
from dlsrank.readers.columnar import ParquetParser
from dlsrank.readers.delimited import DelimitedParser
from dlsrank.readers.formats import TableFile
from dlsrank.readers.raw import BadRows, RawRows
from dlsrank.readers.tables import TableReader
from dlsrank.readers.text import Cursor
from dlsrank.urls import is_web

# A file under this share of a partition fits in one even if compressed, so it is not looked at.
_SMALL_SHARE = 1 / 16


@dataclass(frozen=True)
class _Job:
    """What all partitions share. It is sent to each worker once, since it lists every file."""

    table: TableReader
    columns: Sequence[str]
    convert: Callable[[RawRows], pa.RecordBatch]

    def read(self, files: Iterable[TableFile | None], **where: Any) -> Iterator[pa.Table]:
        bad_rows = BadRows(self.table.options)
        for file in filter(None, files):
            for raw in file.raw_rows(self.table.table_files.spelled(file, self.columns), **where):
                if len(batch := bad_rows.sift(raw, self.convert(raw))):
                    yield pa.table(batch)
        report(bad_rows)


def partitioned(
    table: TableReader, columns: Sequence[str], convert: Callable[[RawRows], pa.RecordBatch]
) -> Dataset[pa.Table]:
    """The rows that `convert` makes of the cells of `columns`, in order, without the bad rows.

    A chunk's size is exact for Parquet. For text it is an estimate, by which a partition's worth of
    bytes counts as `limits.PARTITION_ROWS` rows.
    """
    if table.files:
        check_shared(table.files[0].url)
    job, indices = shared("open files", _Job(table, columns, convert)), range(len(table.files))
    chunks = [chunk for index in indices for chunk in _chunks_of(table, index, job)]
    if table.options.max_bad_rows or not chunks:  # bad rows are counted over the whole input
        size = sum(chunk.size for chunk in chunks)
        chunks = [Chunk(job, size, (partial(_whole_files, indices or [0]),))]
    return Dataset.from_chunks(chunks)


def report(bad_rows: BadRows) -> None:
    """Save the rows that a task has set aside, and warn the user, whichever machine it runs on."""
    bad_rows.save()
    for note in bad_rows.notes:
        from distributed import warn

        warn(note)


def _chunks_of(table: TableReader, index: int, job: Any) -> Iterator[Chunk]:
    file, most = table.files[index], limits.PARTITION_BLOCKS * limits.BLOCK_BYTES
    size = file.size or 0
    is_small = size < _SMALL_SHARE * most and index > 0
    ratio = None if is_small else file.compression_ratio()
    can_seek = ratio is None and file.member is None and not is_web(file.path)
    opened = (
        table.table_files.open(index) if table.is_parquet or (can_seek and size > most) else None
    )
    if opened and isinstance(opened.parser, ParquetParser):
        for groups, rows in _runs_of_groups(opened.parser.group_rows):
            yield Chunk(job, rows, (partial(_row_groups, opened, groups),))
    elif opened and can_seek and isinstance(opened.parser, DelimitedParser) and not opened.sides:
        # Only the bytes before a range show its first line's number, and whether a quote is open.
        start = None
        for stop in [*range(most, size - limits.BLOCK_BYTES, most), None]:
            source = task("open range", _pair, job, start)
            yield Chunk(source, limits.PARTITION_ROWS, (partial(_byte_range, opened, stop),))
            start = task("count lines", opened.parser.skip, start, stop)
    else:
        rows = int(size * (ratio or 1) / most * limits.PARTITION_ROWS)
        yield Chunk(job, rows, (partial(_whole_files, [index]),))


def _runs_of_groups(sizes: Sequence[int]) -> Iterator[tuple[range, int]]:
    start = rows = 0
    for end, size in enumerate(sizes, 1):
        rows += size
        if rows >= limits.PARTITION_ROWS or (rows and end == len(sizes)):
            yield range(start, end), rows
            start, rows = end, 0


def _whole_files(indices: Iterable[int], job: _Job) -> Iterator[pa.Table]:
    return job.read(map(job.table.table_files.open, indices))


def _row_groups(file: TableFile, groups: range, job: _Job) -> Iterator[pa.Table]:
    return job.read([file], groups=groups)


def _pair(job: _Job, start: Cursor | None) -> tuple[_Job, Cursor | None]:
    return job, start


def _byte_range(
    file: TableFile, stop: int | None, source: tuple[_Job, Cursor | None]
) -> Iterator[pa.Table]:
    job, start = source
    return job.read([file], start=start, stop=stop)
