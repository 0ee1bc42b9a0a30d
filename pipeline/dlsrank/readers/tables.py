"""One reader for a table in any format, in one file or many."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers import svmlight
from dlsrank.readers.cells import looks_numeric, numbers, texts
from dlsrank.readers.chunks import BadRow, BadRows, Chunk, Part, listed, shown
from dlsrank.readers.columnar import FramePart, ParquetPart
from dlsrank.readers.delimited import DelimitedPart
from dlsrank.readers.files import InputFile, find_files, fingerprint
from dlsrank.readers.names import given_column, same_column
from dlsrank.readers.options import TableOptions
from dlsrank.readers.svmlight import SvmlightPart
from dlsrank.readers.text import text_blocks

# A path, glob, folder, zip or URL; a list of those; a pandas or Dask dataframe; an Arrow table.
Source: TypeAlias = Any

_PARTITION_ROWS = 1_000_000
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip under another name",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"SQLite format": "a database",
    b"ARROW1": "an Arrow file",
}


def open_table(source: Source, options: TableOptions | None = None) -> "TableReader":
    """Look at the head of a table. Its rows are read, in bounded memory, by `batches`."""
    options = options or TableOptions()
    if (paths := paths_of(source)) is None:
        return TableReader(FramePart.name, [], options, source)
    return TableReader(", ".join(paths), find_files(paths), options)


def paths_of(source: Source) -> list[str] | None:
    """The paths that a source names; None for data in memory."""
    sources = source if isinstance(source, list | tuple) and source else [source]
    are_paths = all(isinstance(path, str | os.PathLike) for path in sources)
    return [os.fspath(path) for path in sources] if are_paths else None


@dataclass(frozen=True)
class _Piece:
    """A part, with the columns that its folders' names give it."""

    part: Part
    constants: dict[str, str]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.part.columns, *self.constants]))

    def completed(self, columns: Sequence[str], **where: range) -> Iterator[Chunk]:
        constants = {k: v for k, v in self.constants.items() if k not in self.part.columns}
        own = [column for column in columns if column not in constants] or self.part.columns[:1]
        for chunk in self.part.chunks(own, **where):
            cells = dict(zip(own, chunk.columns, strict=True))
            cells |= {key: pa.repeat(value, len(chunk.lines)) for key, value in constants.items()}
            yield replace(chunk, columns=[cells[column] for column in columns])


@dataclass(frozen=True)
class Partition:
    """Consecutive rows of a Parquet file, which a worker can unpickle and read on its own."""

    rows: int
    _piece: _Piece
    _groups: range
    _columns: list[str]  # as this file spells them
    _numeric: Sequence[str]
    _text: Sequence[str]

    def batches(self) -> Iterator[pa.RecordBatch]:
        strict = BadRows(TableOptions())
        for chunk in self._piece.completed(self._columns, groups=self._groups):
            yield strict.sift(chunk, _converted(chunk, self._numeric, self._text, None))


class TableReader:
    """The first file names the columns; the others are matched to it by name."""

    def __init__(
        self, name: str, files: list[InputFile], options: TableOptions, frame: Any = None
    ) -> None:
        self.name, self.files, self.options, self._frame = name, files, options, frame
        self._bad = BadRows(options)
        self._opened: list[_Piece] = [] if files else [_Piece(FramePart(frame), {})]
        first = next(self._pieces())
        self.columns, self.has_header = first.columns, first.part.has_header
        self._is_sparse = isinstance(first.part, SvmlightPart)
        self.label = svmlight.LABEL if self._is_sparse else None
        self.group = svmlight.GROUP if self._is_sparse and svmlight.GROUP in self.columns else None
        self.ids = [svmlight.DOCUMENT] if self._is_sparse and self.has(svmlight.DOCUMENT) else []
        if self._is_sparse:
            named = {name for piece in self._pieces() for name in piece.columns}
            features = sorted(filter(svmlight.FEATURE.fullmatch, named), key=lambda f: int(f[1:]))
            self.columns = [*filter(None, [self.label, self.group]), *features, *self.ids]

    @property
    def notes(self) -> list[str]:
        """What was skipped or assumed, to show the user. Whole once every row has been read."""
        return [note for piece in self._opened for note in piece.part.notes][:3] + self._bad.notes

    @property
    def bad_rows(self) -> list[BadRow]:
        return self._bad.rows

    @cached_property
    def fingerprint(self) -> str:
        settings = replace(self.options, bad_rows_file=None)
        if not self.files:
            from dask.base import tokenize

            return fingerprint([], (tokenize(self._frame), settings))
        sides = map(svmlight.query_file, self.files) if self._is_sparse else []
        return fingerprint([*self.files, *filter(None, sides)], settings)

    @cached_property
    def numeric(self) -> list[str]:
        """The columns that look like numbers in the first block, but for an unnamed index."""
        if self._is_sparse:
            return [name for name in self.columns if name not in (self.group, *self.ids)]
        head = self.head(self.columns)
        return [
            name
            for name, cells in zip(self.columns, head.columns, strict=True)
            if looks_numeric(cells, self.options.decimal or head.decimal)
            and not self.is_index(name)
        ]

    def is_index(self, column: str) -> bool:
        """Whether this is the nameless first column in which pandas and R write row numbers."""
        is_nameless = column in ("1", "Unnamed: 0") and "2" not in self.columns
        return self.has_header and column == self.columns[0] and is_nameless

    def has(self, name: str) -> bool:
        return name in self.columns or bool(self._is_sparse and svmlight.FEATURE.fullmatch(name))

    def column(self, given: str, option: str = "the option") -> str:
        """The column that a user gives by name, in any case, or by position from 1."""
        return given_column(self.name, self.columns, str(given), option)

    def batches(
        self, numeric: Sequence[str] = (), text: Sequence[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """The `numeric` columns as float64, then the `text` ones as strings; null if missing."""
        for chunk in self.chunks([*numeric, *text]):
            if len(
                batch := self.sift(chunk, _converted(chunk, numeric, text, self.options.decimal))
            ):
                yield batch

    def read(self, numeric: Sequence[str] = (), text: Sequence[str] = ()) -> pa.Table:
        fields = [(name, pa.float64()) for name in numeric] + [(name, pa.string()) for name in text]
        return pa.Table.from_batches(self.batches(numeric, text), pa.schema(fields))

    def partitions(
        self, numeric: Sequence[str] = (), text: Sequence[str] = ()
    ) -> list[Partition] | None:
        """The same rows as `batches`, in pieces; None if they must be read in one stream."""
        if self.options.max_bad_rows or self.options.decimal:
            return None
        partitions = []
        for piece in self._pieces():
            if not isinstance(piece.part, ParquetPart):
                return None
            columns, sizes = self._spelled(piece, [*numeric, *text]), piece.part.group_rows
            start = rows = 0
            for end, size in enumerate(sizes, 1):
                rows += size
                if rows >= _PARTITION_ROWS or (rows and end == len(sizes)):
                    groups = range(start, end)
                    partitions.append(Partition(rows, piece, groups, columns, numeric, text))
                    start, rows = end, 0
        return partitions

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        """One pass over unconverted cells. Each chunk must go through `sift` once converted."""
        self._bad = BadRows(self.options)
        yield from self._chunks(columns)
        self._bad.save()

    def sift(self, chunk: Chunk, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self._bad.sift(chunk, batch)

    def head(self, columns: Sequence[str]) -> Chunk:
        """The first chunk that has rows, or an empty one."""
        filled = (chunk for chunk in self._chunks(columns) if len(chunk.lines))
        return next(
            filled, Chunk(self.name, [pa.array([], pa.string())] * len(columns), np.arange(0))
        )

    def _chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        return chain.from_iterable(
            piece.completed(self._spelled(piece, columns)) for piece in self._pieces()
        )

    def _pieces(self) -> Iterator[_Piece]:
        """Files are opened when they are first reached."""
        for index in range(max(1, len(self.files))):
            if index == len(self._opened):
                file = self.files[index]
                prefix = f"{index + 1}-" if len(self.files) > 1 else ""
                part = _open_part(file, self.options, prefix)
                self._opened.append(_Piece(part, file.folder_values))
            yield self._opened[index]

    def _spelled(self, piece: _Piece, columns: Sequence[str]) -> list[str]:
        """`columns` as this piece names them."""
        own = {name: name for name in piece.columns}
        if not piece.part.has_header and len(own) == len(self.columns):  # cut from a larger file
            own = dict(zip(self.columns, piece.columns, strict=True))
        elif not piece.part.has_header:
            raise InputError(
                f"{piece.part.name} has {len(own)} columns, but {self.files[0].name} has "
                f"{len(self.columns)}. Name only the files of one table."
            )
        spelled = []
        for name in columns:
            is_zero = isinstance(piece.part, SvmlightPart) and svmlight.FEATURE.fullmatch(name)
            found = name if is_zero else own.get(name) or same_column(piece.columns, name)
            if found is None:
                raise InputError(
                    f"{piece.part.name} has no column {shown(name)}; its columns are "
                    f"{listed(piece.columns)}. Add the column, or name only files that have it."
                )
            spelled.append(found)
        return spelled


def _open_part(file: InputFile, options: TableOptions, group_prefix: str) -> Part:
    with file.open() as stream:
        start = stream.read(16)
    if start.startswith(b"PAR1") or file.base_name.endswith(".parquet"):
        return ParquetPart(file)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{file.name} is {kind}. Save the table as CSV or Parquet.")
    head = next(text_blocks(file, options.encoding), None)
    if head is None:
        raise InputError(f"{file.name} is empty. Check that it was saved whole.")
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html)', head.text, re.IGNORECASE):
        raise InputError(f"{file.name} is JSON or markup. Save the table as CSV or Parquet.")
    if options.delimiter is None and svmlight.is_svmlight(head):
        return SvmlightPart(file, options, group_prefix)
    return DelimitedPart(file, head, options)


def _converted(
    chunk: Chunk, numeric: Sequence[str], text: Sequence[str], decimal: str | None
) -> pa.RecordBatch:
    cells = iter(chunk.columns)
    arrays = [numbers(chunk, next(cells), name, decimal) for name in numeric]
    arrays += [texts(chunk, next(cells), name) for name in text]
    return pa.record_batch(arrays, [*numeric, *text])
