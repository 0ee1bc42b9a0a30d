"""A workbook's table. It is read as the delimited text that the spreadsheet would save."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO

from dlsrank.errors import InputError
from dlsrank.readers.files.listing import InputFile, check_archive
from dlsrank.readers.files.text import text_blocks
from dlsrank.readers.formats.delimited import DelimitedParser
from dlsrank.readers.formats.raw import RawRows, listed
from dlsrank.readers.options import TableOptions

ZIP = b"PK\x03\x04"
STARTS = (ZIP, b"\xd0\xcf\x11\xe0")  # xlsx and ods; xls


@dataclass(frozen=True)
class _Saved(InputFile):
    text: bytes = field(default=b"", repr=False)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self.text)


class WorkbookParser:
    """The largest visible sheet, and any others that start with the same row."""

    def __init__(self, file: InputFile, options: TableOptions) -> None:
        sheets = _sheets(file)
        top = max(sheets.values(), key=len, default="").partition("\n")[0]
        chosen = [name for name, text in sheets.items() if text.partition("\n")[0] == top]
        saved = _Saved(**vars(file), text="".join(map(sheets.__getitem__, chosen)).encode())
        if (head := next(text_blocks(saved, "utf-8"), None)) is None:
            raise InputError(f"{file.name} is empty. Check that it was saved whole.")
        parser = DelimitedParser(saved, head, replace(options, encoding="utf-8", delimiter=","))
        self.name, self.columns, self.has_header = file.name, parser.columns, parser.has_header
        self.notes, self._parser = parser.notes, parser
        if len(sheets) > 1:
            self.notes.append(
                f"Of the sheets {listed(list(sheets))} in {file.name}, read {listed(chosen)}. To "
                "read another, save it as a file of its own."
            )

    def raw_rows(self, columns: Sequence[str]) -> Iterator[RawRows]:
        return self._parser.raw_rows(columns)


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
                rows = cells.to_python(skip_empty_area=False)
                text = io.StringIO()
                csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
                sheets[sheet.name] = text.getvalue()
    except CalamineError as error:
        raise InputError(
            f"{file.name} cannot be read as a workbook: {error}. Save the table as CSV, or if the "
            "file is a zip of tables, end its name in .zip."
        ) from error
    return {name: text for name, text in sheets.items() if text.strip(',"\n')}


def _cell(value: object) -> object:
    """Spreadsheets hold every number as a float, but show the id 7 without a point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
