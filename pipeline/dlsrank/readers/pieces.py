"""Opens each file as what it is, and turns its cells into batches."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers import svmlight
from dlsrank.readers.cells import numbers, texts
from dlsrank.readers.chunks import BadRows, Chunk, Part, shown
from dlsrank.readers.columnar import ParquetPart
from dlsrank.readers.delimited import DelimitedPart
from dlsrank.readers.files import InputFile
from dlsrank.readers.options import TableOptions
from dlsrank.readers.svmlight import SvmlightPart
from dlsrank.readers.text import text_blocks

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip under another name",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"SQLite format": "a database",
    b"ARROW1": "an Arrow file",
}


@dataclass(frozen=True)
class Piece:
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


class Selection(NamedTuple):
    """The columns to read, and what to make of them."""

    numeric: Sequence[str]
    text: Sequence[str]
    required: Sequence[str]
    decimal: str | None

    @property
    def columns(self) -> list[str]:
        return [*self.numeric, *self.text]

    def converted(self, chunk: Chunk) -> pa.RecordBatch:
        cells = iter(chunk.columns)
        arrays = [numbers(chunk, next(cells), name, self.decimal) for name in self.numeric]
        arrays += [texts(chunk, next(cells), name) for name in self.text]
        for name, values in zip(self.columns, arrays, strict=True):
            if name in self.required:
                chunk.require(values, f"column {shown(name)} is empty or NaN")
        return pa.record_batch(arrays, self.columns)


@dataclass(frozen=True)
class Partition:
    """Consecutive rows of a Parquet file, which a worker can unpickle and read on its own."""

    rows: int
    _piece: Piece
    _groups: range
    _columns: list[str]  # as this file spells them
    _selection: Selection

    def batches(self) -> Iterator[pa.RecordBatch]:
        strict = BadRows(TableOptions())
        for chunk in self._piece.completed(self._columns, groups=self._groups):
            yield strict.sift(chunk, self._selection.converted(chunk))


def open_part(file: InputFile, options: TableOptions, group_prefix: str) -> Part | None:
    """None if the file is empty."""
    with file.open() as stream:
        start = stream.read(16)
    if start.startswith(b"PAR1") or file.base_name.endswith(".parquet"):
        return ParquetPart(file)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{file.name} is {kind}. Save the table as CSV or Parquet.")
    head = next(text_blocks(file, options.encoding), None)
    if head is None:
        return None
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html)', head.text, re.IGNORECASE):
        raise InputError(f"{file.name} is JSON or markup. Save the table as CSV or Parquet.")
    if options.delimiter is None and svmlight.is_svmlight(head):
        return SvmlightPart(file, options, group_prefix)
    return DelimitedPart(file, head, options)
