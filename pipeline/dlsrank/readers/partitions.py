"""A table cut into pieces, which the workers read from its files.

Parquet is cut between row groups, and plain delimited text into ranges of bytes. Any other file is
one piece, which is read a block at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Chunk, Dataset, add
from dlsrank.cluster.tasks import combined, shared, task
from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.formats.columnar import ParquetParser
from dlsrank.readers.formats.delimited import DelimitedParser
from dlsrank.readers.formats.opening import TableFile, TableFiles
from dlsrank.readers.formats.raw import BadRow, BadRows, RawRows
from dlsrank.readers.tables import TableReader
from dlsrank.urls import is_web

Result = TypeVar("Result")

# A file under this share of a partition fits in one even if compressed, so it is not looked at.
_SMALL_SHARE = 1 / 16
_FAN_IN = 8


class _Piece(NamedTuple):
    """The file at `position`, or the rows of it that `where` picks.

    `size` is exact for Parquet. For text it is an estimate, by which a partition's worth of bytes
    counts as `limits.PARTITION_ROWS` rows. `start` is a task that finds a range's place in a text.
    """

    position: int
    size: int
    opened: TableFile | None = None
    where: dict[str, Any] | None = None
    start: Any = None

    def open(self, files: TableFiles) -> "_Piece":
        return self._replace(opened=self.opened or files.open(self.position))

    def raw_rows(self, files: TableFiles, columns: Sequence[str]) -> Iterator[RawRows]:
        if (opened := self.open(files).opened) is None:
            return iter(())
        where = (self.where or {}) | ({"start": self.start} if self.start else {})
        return opened.raw_rows(files.spelled(opened, columns), **where)


def partitioned(
    table: TableReader, columns: Sequence[str], convert: Callable[[RawRows], pa.RecordBatch]
) -> Dataset[pa.Table]:
    """The rows that `convert` makes of the cells of `columns`, lazily, without the bad rows."""
    if table.files:
        check_shared(table.files[0].url)
    # What all partitions share is sent to each worker once, since it lists every file.
    job, pieces = shared("open files", (table, columns, convert)), list(_pieces(table))
    if table.options.max_bad_rows or not pieces:  # bad rows are counted over the whole input
        whole = [_Piece(position, 0) for position in range(len(table.files) or 1)]
        size, step = sum(piece.size for piece in pieces), partial(_converted, whole)
        return Dataset.from_chunks([Chunk(task("open range", _started, job, None), size, (step,))])
    return Dataset.from_chunks(
        Chunk(task("open range", _started, job, piece.start), piece.size, (step,))
        for piece in pieces
        for step in [partial(_converted, [piece._replace(start=None)])]
    )


def read_in_pieces(
    table: TableReader,
    url: str,
    read: Callable[[TableReader, str], Result],
    combine: Callable[[Sequence[Result]], Result],
    settle: Callable[[], object],
    integers: bool = False,
) -> Result | None:
    """Run `read` on the workers, with a reader of some rows and a name under `url` for its files.

    `settle` is called first, to learn from the head whatever all pieces must read alike. The
    results are combined in the order of the rows, and `table` gets the notes and the bad rows.
    `None` tells the caller to read the table in order, itself. That is so if it is one piece, or if
    any `InputError` arises: only a pass from the start can say which fault is the first.
    With `integers`, the cells of a large text may come as those in place of their spelling.
    """
    sizes, most = [file.size or 0 for file in table.files], _partition_bytes()
    is_small = len(sizes) == 1 and sizes[0] <= most and not table.is_parquet
    if is_small or len(runs := _runs(_pieces(table, integers))) < 2:
        return None
    check_shared(url)
    settle()
    with suppress(InputError):
        check_shared(table.files[0].url)
        job = shared("open files", (table, read))
        tasks = [
            task("read rows", _read_run, job, bare, [own.start for own in run], f"{url}-{number}")
            for number, run in enumerate(runs)
            for bare in [[own._replace(start=None) for own in run]]
        ]
        merge = partial(_merged, combine, table.options.max_bad_rows)
        if outcome := combined("read rows", tasks, merge, _FAN_IN):
            table.table_files.opened |= outcome.noted
            table.bad_rows[:] = (bad_rows := BadRows(table.options, outcome.bad_rows)).rows
            bad_rows.save()
            result: Result = outcome.result
            return result
    return None


def spilled_in_pieces(
    table: TableReader,
    quantities: Sequence[str],
    blocks_of: Callable[[TableReader], Iterable[Any]],
    rows: int,
    url: str,
) -> Dataset[Any] | None:
    """`read_in_pieces` for the blocks that are made of a table, in chunks of at most `rows` rows.

    It is `None` too if the head does not show which of the `quantities` are dates, and how written.
    """
    settle, read = (
        partial(table.date_forms, quantities),
        partial(_spill, blocks_of, quantities, rows),
    )
    chunks, forms = read_in_pieces(table, url, read, add, settle) or ([], [])
    if not chunks or [settle()] * len(forms) != forms:
        return None
    return Dataset.from_chunks(chunks)


def report(bad_rows: BadRows) -> None:
    """Save the rows that a task has set aside, and warn the user, whichever machine it runs on."""
    bad_rows.save()
    for note in bad_rows.notes:
        from distributed import warn

        warn(note)


def _partition_bytes() -> int:
    return limits.PARTITION_BLOCKS * limits.BLOCK_BYTES


def _pieces(table: TableReader, integers: bool = False) -> Iterator[_Piece]:
    most = _partition_bytes()
    for position, file in enumerate(table.files):
        size = file.size or 0
        is_small = size < _SMALL_SHARE * most and position > 0
        ratio = None if is_small else file.compression_ratio()
        can_cut = size > most and ratio is None and file.member is None and not is_web(file.path)
        opened = table.table_files.open(position) if table.is_parquet or can_cut else None
        if opened and isinstance(opened.parser, ParquetParser):
            for groups, rows in _runs_of_groups(opened.parser.group_rows):
                yield _Piece(position, rows, opened, {"groups": groups})
        elif opened and can_cut and isinstance(opened.parser, DelimitedParser) and not opened.sides:
            # Only the bytes before a range show its first line's number, and if a quote is open.
            start = None
            for stop in [*range(most, size - limits.BLOCK_BYTES, most), None]:
                where = {"stop": stop, "integers": integers}
                yield _Piece(position, limits.PARTITION_ROWS, opened, where, start)
                start = task("count lines", opened.parser.skip, start, stop)
        else:
            yield _Piece(position, int(size * (ratio or 1) / most * limits.PARTITION_ROWS))


def _runs_of_groups(sizes: Sequence[int]) -> Iterator[tuple[range, int]]:
    start = rows = 0
    for end, size in enumerate(sizes, 1):
        rows += size
        if rows >= limits.PARTITION_ROWS or (rows and end == len(sizes)):
            yield range(start, end), rows
            start, rows = end, 0


def _runs(pieces: Iterable[_Piece]) -> list[list[_Piece]]:
    """Small pieces share a task."""
    runs: list[list[_Piece]] = []
    room = -1
    for piece in pieces:
        if (room := room - piece.size) < 0:
            runs.append([])
            room = limits.PARTITION_ROWS - piece.size
        runs[-1].append(piece)
    return runs


def _started(job: tuple[Any, ...], start: Any) -> tuple[Any, ...]:
    return *job, start


def _converted(pieces: list[_Piece], job: tuple[Any, ...]) -> Iterator[pa.Table]:
    table, columns, convert, start = job
    bad_rows = BadRows(table.options)
    for piece in pieces:
        for raw in piece._replace(start=start).raw_rows(table.table_files, columns):
            if len(batch := bad_rows.sift(raw, convert(raw))):
                yield pa.table(batch)
    report(bad_rows)


class _Outcome(NamedTuple):
    result: Any
    bad_rows: list[BadRow]
    noted: dict[int, TableFile | None]  # the files of which there is something to tell the user


def _read_run(
    job: tuple[TableReader, Callable[..., Any]], run: list[_Piece], starts: list[Any], url: str
) -> _Outcome | None:
    """A fault is not raised, or other tasks would still be writing while the job cleans up."""
    table, read = job
    whole, files = table.table_files, copy(table.table_files)
    # The reader is this task's own, and takes these pieces for the whole table.
    own = deepcopy(table, {id(whole): files, id(table.files): table.files})
    own.options = replace(table.options, bad_rows_file=None)
    try:
        run = [piece.open(whole)._replace(start=at) for piece, at in zip(run, starts, strict=True)]
        files.raw_rows = partial(_raw_rows, run, whole)  # type: ignore[method-assign]
        result = read(own, url)
    except InputError:
        return None
    noted = {p.position: p.opened for p in run if p.opened and p.opened.parser.notes}
    return _Outcome(result, own.bad_rows, dict(noted))


def _spill(
    blocks_of: Callable[..., Any],
    quantities: Sequence[str],
    rows: int,
    table: TableReader,
    url: str,
) -> tuple[list[Chunk], list[dict[str, str]]]:
    return Dataset.from_stream(blocks_of(table), rows, url).chunks, [table.date_forms(quantities)]


def _raw_rows(run: list[_Piece], files: TableFiles, columns: Sequence[str]) -> Iterator[RawRows]:
    return chain.from_iterable(piece.raw_rows(files, columns) for piece in run)


def _merged(
    combine: Callable[[Sequence[Any]], Any], most_bad: int, given: Sequence[_Outcome | None]
) -> _Outcome | None:
    outcomes = list(filter(None, given))
    bad_rows = [row for own in outcomes for row in own.bad_rows]
    if len(outcomes) < len(given) or len(bad_rows) > most_bad:
        return None
    noted = {position: file for own in outcomes for position, file in own.noted.items()}
    return _Outcome(combine([own.result for own in outcomes]), bad_rows, noted)
