"""Opens each file of a table with the parser for its format, and matches the files' columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers.files.listing import InputFile
from dlsrank.readers.files.text import text_blocks
from dlsrank.readers.formats import json_rows, svmlight, workbook
from dlsrank.readers.formats.columnar import FrameParser, ParquetParser, matrix_market
from dlsrank.readers.formats.delimited import DelimitedParser
from dlsrank.readers.formats.raw import Parser, RawRows, counted, listed, shown
from dlsrank.readers.formats.side_files import Sides, side_files
from dlsrank.readers.formats.svmlight import SvmlightParser
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema.names import same_column

_NAMED_FILES = 20
_OTHER_FORMATS = {
    b"SQLite format": "a database",
    b"ARROW1": "an Arrow file",
}
_FROM_NETFLIX = (
    """Give each row its film with: awk 'BEGIN {print "item,user,rating,date"} """
    """/:/ {item = $0 + 0; next} {print item "," $0}' FILES > ratings.csv"""
)


@dataclass(frozen=True)
class TableFile:
    """A file's parser, with the columns that its folders' names and its side files give it."""

    parser: Parser
    constants: dict[str, str]
    sides: Sides | None = None

    @property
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
        """`where` picks some of the rows, and is passed on to the parser."""
        constants = {k: v for k, v in self.constants.items() if k not in self.parser.columns}
        added = {*constants, *self.side_columns.values()}
        parsed = [column for column in columns if column not in added] or self.parser.columns[:1]
        blocks = self.parser.raw_rows(parsed, **where)
        for raw, cells in self.sides.beside(blocks) if self.sides else ((b, {}) for b in blocks):
            cells |= dict(zip(parsed, raw.columns, strict=True))
            cells |= {key: pa.repeat(value, len(raw.lines)) for key, value in constants.items()}
            yield replace(raw, columns=[cells[column] for column in columns])


class TableFiles:
    """The files of one table. The first names the columns, and the others are matched by name."""

    def __init__(
        self, name: str, files: list[InputFile], options: TableOptions, frame: Any
    ) -> None:
        self.files, self.options, self._frame = files, options, frame
        self.opened: dict[int, TableFile | None] = {}
        self.has_sides: bool | None = None
        if (first := next(iter(self), None)) is None:
            raise InputError(f"{name} is empty. Check that it was saved whole.")
        self.first, self.is_sparse = first, isinstance(first.parser, SvmlightParser)
        if unused := list(dict.fromkeys(name for file in files for name in file.unused)):
            names = ", ".join(unused[:_NAMED_FILES]) + ", ..." * (len(unused) > _NAMED_FILES)
            first.parser.notes.insert(0, f"Did not read {counted(len(unused), 'file')}: {names}.")

    def raw_rows(self, columns: Sequence[str]) -> Iterator[RawRows]:
        return chain.from_iterable(
            opened.raw_rows(self.spelled(opened, columns)) for opened in self
        )

    def sparse_counts(self) -> tuple[int, int]:
        """The rows and the filled cells of the SVMlight files."""
        parsers = [file.parser for file in self if isinstance(file.parser, SvmlightParser)]
        return sum(parser.size for parser in parsers), sum(parser.cells for parser in parsers)

    def __iter__(self) -> Iterator[TableFile]:
        """Files are opened when they are first reached."""
        for index in range(max(1, len(self.files))):
            if opened := self.opened.setdefault(index, self.open(index)):
                yield opened

    def open(self, index: int) -> TableFile | None:
        """One of the files, opened. None if it is empty."""
        if index in self.opened:
            return self.opened[index]
        if not self.files:
            return TableFile(FrameParser(self._frame), {})
        file = self.files[index]
        if (parser := _open_parser(file, self.options)) is None:
            return None
        first = next(filter(None, self.opened.values()), None)
        if first and parser.has_header and not isinstance(parser, SvmlightParser):
            names = {*parser.columns} - {*first.columns}
            if more := listed(
                sorted(name for name in names if not same_column(first.columns, name))
            ):
                parser.notes.append(f"Did not read {more} in {file.name}: not in the first file.")
        # Looking costs requests, so the first file tells whether the others have side files.
        is_plain = self.has_sides is False or isinstance(parser, ParquetParser)
        found = {} if is_plain else side_files(file)
        self.has_sides = self.has_sides or bool(found)
        prefix = f"{index + 1}-" if len(self.files) > 1 else ""
        return TableFile(
            parser, file.folder_values, Sides(parser, found, prefix) if found else None
        )

    def spelled(self, opened: TableFile, columns: Sequence[str]) -> list[str]:
        """`columns` as this file names them."""
        if opened.side_columns.keys() != self.first.side_columns.keys() and not self.is_sparse:
            raise InputError(
                f"{opened.parser.name} and {self.files[0].name} differ in the files of groups and "
                "weights beside them. Give all files the same kinds."
            )
        names = {name: name for name in opened.columns}
        if not opened.parser.has_header and len(names) != len(self.first.columns):
            raise InputError(
                f"{opened.parser.name} has {len(names)} columns, but {self.files[0].name} has "
                f"{len(self.first.columns)}. Name only the files of one table."
            )
        if not opened.parser.has_header:  # it was cut from a larger file
            names = dict(zip(self.first.columns, opened.columns, strict=True))
        spelled = []
        for name in columns:
            is_implied = isinstance(opened.parser, SvmlightParser) and svmlight.is_optional(name)
            found = name if is_implied else names.get(name) or same_column(opened.columns, name)
            if found is None:
                raise InputError(
                    f"{opened.parser.name} has no column {shown(name)}; its columns are "
                    f"{listed(opened.columns)}. Add the column, or name only files that have it."
                )
            spelled.append(found)
        return spelled


def _open_parser(file: InputFile, options: TableOptions) -> Parser | None:
    """None if the file is empty."""
    with file.open() as stream:
        start = stream.read(16)
    if start.startswith(b"PAR1") or file.base_name.endswith(".parquet"):
        return ParquetParser(file)
    if start.startswith(workbook.STARTS):
        return workbook.WorkbookParser(file, options)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{file.name} is {kind}. Save the table as CSV or Parquet.")
    head = next(text_blocks(file, options.encoding), None)
    if head is None:
        return None
    if json_rows.START.match(head.text):
        return json_rows.ObjectsParser(file, options)
    if head.text.startswith("%%MatrixMarket"):
        return matrix_market(file)
    if re.match(r"\s*<(\?xml|!doctype|html)", head.text, re.IGNORECASE):
        raise InputError(f"{file.name} is markup. Save the table as CSV or Parquet.")
    if re.match(r"\d+:\n\d+(,|\n)", head.text):
        raise InputError(f"{file.name} is in the Netflix Prize's layout. {_FROM_NETFLIX}")
    if options.delimiter is None and svmlight.is_svmlight(head):
        return SvmlightParser(file, options)
    return DelimitedParser(file, head, options)
