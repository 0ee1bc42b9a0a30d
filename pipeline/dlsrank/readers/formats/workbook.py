"""A workbook's table. It is read as the delimited text that the spreadsheet would save."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from dlsrank.errors import InputError
from dlsrank.readers.files.listing import InputFile, check_archive
from dlsrank.readers.files.text import text_blocks
from dlsrank.readers.formats.delimited import DelimitedParser
from dlsrank.readers.formats.raw import RawRows, listed, shown
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema.cells import matches

ZIP = b"PK\x03\x04"
STARTS = (ZIP, b"\xd0\xcf\x11\xe0")  # xlsx and ods; xls
_ERROR = r"^#(NAME\?|[A-Z][A-Z/0]+!)$"  # such as #DIV/0! or #REF!


@dataclass(frozen=True)
class _Saved(InputFile):
    text: bytes = field(default=b"", repr=False)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self.text)


class WorkbookParser:
    """The largest visible sheet, and any others with the same header."""

    def __init__(self, file: InputFile, options: TableOptions) -> None:
        if not (sheets := _sheets(file)):
            raise InputError(f"{file.name} is empty. Check that it was saved whole.")
        options, parsers = replace(options, encoding="utf-8", delimiter=","), {}
        for sheet, text in sheets.items():
            name = f"{file.name}, sheet {shown(sheet)}" if len(sheets) > 1 else file.name
            saved = _Saved(**vars(replace(file, name=name)), text=text.encode())
            parsers[sheet] = DelimitedParser(saved, next(text_blocks(saved, "utf-8")), options)
        main = parsers[max(sheets, key=lambda sheet: len(sheets[sheet]))]
        self.name, self.columns, self.has_header = file.name, main.columns, main.has_header
        self._parsers = {
            sheet: parser
            for sheet, parser in parsers.items()
            if parser is main or (main.has_header and {*parser.columns} == {*main.columns})
        }
        self.notes = main.notes
        if len(sheets) > 1:
            self.notes.append(
                f"Of the sheets {listed([*sheets])} in {file.name}, read "
                f"{listed([*self._parsers])}. To read another, save it as a file of its own."
            )

    def raw_rows(self, columns: Sequence[str]) -> Iterator[RawRows]:
        for raw in (raw for parser in self._parsers.values() for raw in parser.raw_rows(columns)):
            for column, cells in zip(columns, raw.columns, strict=True):
                for row in np.flatnonzero(matches(cells, _ERROR)):
                    cause = f"column {shown(column)} holds the error {cells[row]}"
                    raw.faults.setdefault(int(raw.lines[row]), cause)
            yield raw


def _sheets(file: InputFile) -> dict[str, str]:
    """Each visible sheet that is not empty, as CSV."""
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    with file.open() as stream:
        stored = stream.read()
        if stored.startswith(ZIP):
            check_archive(file.name, stored)
    sheets = {}
    try:
        book = load_workbook(io.BytesIO(stored))
        for sheet in book.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                rows = cells.to_python(skip_empty_area=False, preserve_errors=True)
                text = io.StringIO()
                csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
                sheets[sheet.name] = text.getvalue()
    except CalamineError as error:
        raise InputError(
            f"{file.name} cannot be read as a workbook: {error}. Save the table as CSV, or if the "
            "file is a zip of tables, end its name in .zip."
        ) from error
    return {name: text for name, text in sheets.items() if text.strip(', \t"\n')}


def _cell(value: Any) -> object:
    """As the spreadsheet shows it: 7.0 as 7, and an error by its name. #N/A means no value."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value.value.replace("#N/A", "") if hasattr(value, "value") else value
