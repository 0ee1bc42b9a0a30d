"""A table cut into pieces, which the workers read from its files.

Parquet is cut between row groups, and plain delimited text into ranges of bytes. Any other file is
one piece, which is read a block at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Chunk, Dataset, add
from dlsrank.cluster.tasks import active_client, combined, compute, shared, task
from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.formats.columnar import FrameParser, ParquetParser
from dlsrank.readers.formats.delimited import DelimitedParser
from dlsrank.readers.formats.opening import TableFile, TableFiles
from dlsrank.readers.formats.raw import BadRow, BadRows, RawRows
from dlsrank.readers.tables import TableReader
from dlsrank.storage.paths import overlapped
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


class _Tally(NamedTuple):
    """What one partition adds to a pass: its rows, and its bad rows or its fault."""

    rows: int
    bad_rows: list[BadRow]
    fault: InputError | None
    noted: dict[int, TableFile]  # the files of which there is something to tell the user


def partitioned(table: TableReader) -> Dataset[TableReader]:
    """A reader for each piece, lazily. Bad rows are limited in all, so allowing any leaves one."""
    check_shared(table.files[0].url)
    pieces = list(_pieces(table))
    if table.options.max_bad_rows or not pieces:
        size = sum(piece.size for piece in pieces)
        return Dataset.from_chunks([Chunk(task("open files", table.part, table.raw_rows), size)])
    return _readers(table, [[piece] for piece in pieces])


def read_in_pieces(
    table: TableReader,
    url: str,
    read: Callable[[TableReader, str], Result],
    combine: Callable[[Sequence[Result]], Result],
    settle: Callable[[], object] = tuple,
    integers: bool = False,
    columns: Sequence[str] = (),
) -> Result | None:
    """Run `read` on the workers, with a reader of some rows and a name under `url` for its files.

    `settle` is called first, to learn from the head whatever all pieces must read alike. The
    results are combined in the order of the rows, and `table` gets the notes and the bad rows.
    `None` tells the caller to read the table itself, as it is one piece or the workers cannot see
    it. With `integers`, the cells of a large text may come as those in place of their spelling.

    A caller whose result does not depend on the pieces names the `columns` that it reads. Then a
    cluster also reads a Dask frame, and a large file that cannot be cut.
    """
    sizes, most = [file.size or 0 for file in table.files], _partition_bytes()
    is_sent = bool(columns) and active_client() is not None
    if is_sent and table.is_lazy:
        if table.frame.npartitions < 2 or not _is_shared(url):
            return None
        settle()
        readers = _frame_readers(table, columns)
    else:
        least = 1 if is_sent and sum(sizes) > 2 * limits.BLOCK_BYTES else 2
        is_small = least == 2 and len(sizes) == 1 and sizes[0] <= most and not table.is_parquet
        if is_small or len(runs := _runs(_pieces(table, integers))) < least:
            return None
        if len(runs) > 1:
            check_shared(url)
        elif not _is_shared(url):
            return None
        if not _is_shared(table.files[0].url):
            return None
        settle()
        readers = _readers(table, runs)
    urls = [f"{url}-{number}" for number in range(len(readers.partitions))]
    tasks = readers.tasks("read rows", _read, shared("read rows", read), each=urls)
    results, tallies = combined("read rows", tasks, partial(_merged, combine), _FAN_IN)
    rows, bad_rows = 0, BadRows(table.options)
    for chunk, name, tally in zip(readers.chunks, urls, tallies, strict=True):
        if tally.fault or len(bad_rows.rows) + len(tally.bad_rows) > table.options.max_bad_rows:
            # Only now are the rows before the first fault counted, which its message needs.
            compute([task("read rows", _read_after, chunk.source, name, read, rows, bad_rows.rows)])
            raise tally.fault or InputError(f"{table.name} changed while it was read.")
        rows += tally.rows
        bad_rows.rows += tally.bad_rows
        table.table_files.opened |= tally.noted
    table.bad_rows[:] = bad_rows.rows
    bad_rows.save()
    result: Result = results[0]
    return result


def spilled_in_pieces(
    table: TableReader,
    quantities: Sequence[str],
    blocks_of: Callable[[TableReader], Iterable[Any]],
    rows: int,
    url: str,
) -> Dataset[Any] | None:
    """`read_in_pieces` for the blocks that are made of a table, in chunks of at most `rows` rows.

    It is `None` too if the head does not show which of the `quantities` are dates.
    """
    settle = partial(table.date_forms, quantities)
    read = partial(_spill, blocks_of, quantities, rows)
    chunks, forms = read_in_pieces(table, url, read, add, settle) or ([], [])
    if not chunks or [settle()] * len(forms) != forms:
        return None
    return Dataset.from_chunks(chunks)


def _is_shared(url: str) -> bool:
    try:
        check_shared(url)
    except InputError:
        return False
    return True


def _partition_bytes() -> int:
    return limits.PARTITION_BLOCKS * limits.BLOCK_BYTES


def _pieces(table: TableReader, integers: bool = False) -> Iterator[_Piece]:
    most, positions = _partition_bytes(), range(len(table.files) * table.is_parquet)
    footers = overlapped(table.files[0].url, table.table_files.open, positions) if positions else []
    for position, file in enumerate(table.files):
        opened = footers[position] if footers else None
        if opened and isinstance(opened.parser, ParquetParser):
            for groups, rows in _runs_of_groups(opened.parser.group_rows):
                yield _Piece(position, rows, opened, {"groups": groups})
            continue
        size = file.size or 0
        is_small = size < _SMALL_SHARE * most and position > 0
        ratio = None if is_small else file.compression_ratio()
        can_cut = size > most and ratio is None and file.member is None and not is_web(file.path)
        opened = table.table_files.open(position) if can_cut else None
        if opened and isinstance(opened.parser, DelimitedParser) and not opened.sides:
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


def _readers(table: TableReader, runs: list[list[_Piece]]) -> Dataset[TableReader]:
    job = shared("open files", table)  # sent to each worker once, since it lists every file
    return Dataset.from_chunks(
        Chunk(task("open range", _reader, job, bare, starts), sum(piece.size for piece in run))
        for run in runs
        for bare, starts in [([p._replace(start=None) for p in run], [p.start for p in run])]
    )


def _frame_readers(table: TableReader, columns: Sequence[str]) -> Dataset[TableReader]:
    """Errors number the rows, so each partition is told how many come before it."""
    from dlsrank.cluster.collections import no_rows, partitions

    labels = {str(label): label for label in table.frame.columns}
    frame = table.frame[[labels[column] for column in dict.fromkeys(columns)]]
    job = shared("open files", TableReader(table.name, [], table.options, no_rows(frame)))
    readers: list[Chunk] = []
    before: Any = 0
    for rows in partitions(frame):
        readers.append(Chunk(task("open range", _frame_reader, job, rows, before), 0))
        before = task("count lines", _rows_after, before, rows)
    return Dataset.from_chunks(readers)


def _rows_after(before: int, frame: Any) -> int:
    return before + len(frame)


def _frame_reader(table: TableReader, frame: Any, before: int) -> TableReader:
    opened = TableFile(FrameParser(frame), {})
    return table.part(_Rows(table.table_files, [_Piece(0, 0, opened, {"before": before})], {}))


def _reader(table: TableReader, run: list[_Piece], starts: list[Any]) -> TableReader:
    pieces = [piece._replace(start=start) for piece, start in zip(run, starts, strict=True)]
    return table.part(_Rows(table.table_files, pieces, {}))


@dataclass(frozen=True)
class _Rows:
    """Gives the blocks of some pieces, and keeps the files that have notes."""

    files: TableFiles
    pieces: list[_Piece]
    noted: dict[int, TableFile]

    def __call__(self, columns: Sequence[str]) -> Iterator[RawRows]:
        for piece in self.pieces:
            if opened := piece.opened or self.files.open(piece.position):
                where = (piece.where or {}) | ({"start": piece.start} if piece.start else {})
                yield from opened.raw_rows(self.files.spelled(opened, columns), **where)
                if opened.parser.notes:
                    self.noted[piece.position] = opened


def _read(
    partition: Dataset[TableReader], url: str, read: Callable[..., Any]
) -> tuple[list[Any], list[_Tally]]:
    """A fault is not raised, or other tasks would still be writing while the job cleans up."""
    reader: Any = next(partition.blocks())
    try:
        result = read(reader, url)
    except InputError as fault:
        return [], [_Tally(0, [], fault, {})]
    return [result], [_Tally(reader.rows_read, reader.bad_rows, None, reader.raw_rows.noted)]


def _read_after(
    reader: TableReader, url: str, read: Callable[..., Any], rows: int, bad_rows: list[BadRow]
) -> None:
    read(reader.part(reader.raw_rows, rows, bad_rows), url)


def _merged(combine: Callable[[Sequence[Any]], Any], outcomes: Sequence[Any]) -> Any:
    results, tallies = add(outcomes)
    return [combine(results)] if results else [], tallies


def _spill(
    blocks_of: Callable[..., Any],
    quantities: Sequence[str],
    rows: int,
    table: TableReader,
    url: str,
) -> tuple[list[Chunk], list[dict[str, str]]]:
    return Dataset.from_stream(blocks_of(table), rows, url).chunks, [table.date_forms(quantities)]
