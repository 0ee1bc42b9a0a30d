"""Opens each file as what it is, and turns its cells into batches."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers import svmlight
from dlsrank.readers.cells import flag_merged_integers, numbers, texts
from dlsrank.readers.columnar import FrameParser, ParquetParser
from dlsrank.readers.delimited import DelimitedParser
from dlsrank.readers.files import InputFile
from dlsrank.readers.options import TableOptions
from dlsrank.readers.raw import Parser, RawRows, shown
from dlsrank.readers.sides import Sides
from dlsrank.readers.svmlight import SvmlightParser
from dlsrank.readers.text import text_blocks
from dlsrank.readers.times import NUMBERS, dates, form_of, is_dated

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip under another name",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"SQLite format": "a database",
    b"ARROW1": "an Arrow file",
}


@dataclass(frozen=True)
class TableFile:
    """A file's parser, with the columns that its folders' names and its side files give it."""

    parser: Parser
    constants: dict[str, str]
    sides: Sides | None = None

    @cached_property
    def side_columns(self) -> dict[str, str]:
        return self.sides.columns if self.sides else {}

    @cached_property
    def columns(self) -> list[str]:
        added = [*self.constants, *self.side_columns.values()]
        return list(dict.fromkeys([*self.parser.columns, *added]))

    def type_of(self, column: str) -> pa.DataType:
        if isinstance(self.parser, ParquetParser | FrameParser) and column in self.parser.columns:
            return self.parser.type_of(column)
        return pa.string()

    def raw_rows(self, columns: Sequence[str], **where: Any) -> Iterator[RawRows]:
        """`where` picks some of the rows, as the parser's own `raw_rows` takes it."""
        constants = {k: v for k, v in self.constants.items() if k not in self.parser.columns}
        added = {*constants, *self.side_columns.values()}
        own = [column for column in columns if column not in added] or self.parser.columns[:1]
        blocks = self.parser.raw_rows(own, **where)
        for raw, cells in self.sides.beside(blocks) if self.sides else ((b, {}) for b in blocks):
            cells |= dict(zip(own, raw.columns, strict=True))
            cells |= {key: pa.repeat(value, len(raw.lines)) for key, value in constants.items()}
            yield replace(raw, columns=[cells[column] for column in columns])


class Selection(NamedTuple):
    """The columns to read, and what to make of them."""

    numeric: Sequence[str]
    text: Sequence[str]
    required: Sequence[str]
    decimal: str | None
    forms: dict[str, str]  # of the numeric columns, as far as they are known
    types: dict[str, pa.DataType]  # of the columns that are not to become text after all

    @property
    def columns(self) -> list[str]:
        return [*self.numeric, *self.text]

    def converted(self, raw: RawRows) -> pa.RecordBatch:
        cells = iter(raw.columns)
        arrays = [self._quantities(raw, next(cells), name) for name in self.numeric]
        arrays += [self._carried(raw, next(cells), name) for name in self.text]
        for name, values in zip(self.columns, arrays, strict=True):
            if name in self.required:
                raw.require(values, f"column {shown(name)} is empty or NaN")
        return pa.record_batch(arrays, self.columns)

    def _quantities(self, raw: RawRows, cells: pa.Array, name: str) -> pa.Array:
        form = self.forms.get(name) or form_of(cells) or NUMBERS
        if form != NUMBERS:
            return dates(raw, cells, name, form)
        if is_dated(cells.type):  # to be refused, as dates among numbers are in a text file
            cells = cells.cast(pa.string())
        values = numbers(raw, cells, name, self.decimal)
        if name in self.required:  # labels, scores and ranks, in which a false tie would count
            flag_merged_integers(raw, cells, values, name)
        return values

    def _carried(self, raw: RawRows, cells: pa.Array, name: str) -> pa.Array:
        if (kind := self.types.get(name)) is None:
            return texts(raw, cells, name)
        try:
            return cells.cast(kind)
        except pa.ArrowException as error:
            raise InputError(
                f"{raw.name}: column {shown(name)} holds both {kind} and {cells.type}. Give it "
                "one type, or leave it out."
            ) from error


def open_parser(file: InputFile, options: TableOptions) -> Parser | None:
    """None if the file is empty."""
    with file.open() as stream:
        start = stream.read(16)
    if start.startswith(b"PAR1") or file.base_name.endswith(".parquet"):
        return ParquetParser(file)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{file.name} is {kind}. Save the table as CSV or Parquet.")
    head = next(text_blocks(file, options.encoding), None)
    if head is None:
        return None
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html)', head.text, re.IGNORECASE):
        raise InputError(f"{file.name} is JSON or markup. Save the table as CSV or Parquet.")
    if options.delimiter is None and svmlight.is_svmlight(head):
        return SvmlightParser(file, options)
    return DelimitedParser(file, head, options)
