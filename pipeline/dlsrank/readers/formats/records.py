"""Splits text into cells one record at a time: exact about lines and quotes, but slow.

It reads the head of a file, and any block that is too irregular to trust to Arrow, which accepts
an unclosed quote and swallows the rows after it. So does the csv module, which also drops the
quotes of a title like "Great Performances" Cats.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlsrank.readers.files import limits
from dlsrank.readers.files.text import TextBlock

UNIT_SEPARATOR = "\x1f"


class Record(NamedTuple):
    line: int
    start: int  # where in the text
    cells: list[str] | None  # None if the quoting is broken


class Dialect(NamedTuple):
    """A space stands for any run of blanks. Longer delimiters, like `::`, have no quoting."""

    delimiter: str
    quoted: bool = True

    @property
    def separator(self) -> str:
        """The one byte between cells in `prepared` text."""
        return self.delimiter if len(self.delimiter.encode()) == 1 else UNIT_SEPARATOR

    def prepared(self, text: str) -> str:
        if self.delimiter == " ":
            text = text.replace("\t", " ")
            # Searching a string for two characters is ten times slower than this.
            blank = np.frombuffer(text.encode(), np.uint8) <= ord(" ")
            if not (blank[1:] & blank[:-1]).any():
                return text.removeprefix(" ")
            while "  " in text:
                text = text.replace("  ", " ")
            return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")
        return text.replace(self.delimiter, self.separator)


def records(block: TextBlock, dialect: Dialect, width: int | None = None) -> Iterator[Record]:
    """The records of prepared text, without the empty ones.

    A record that runs over several lines must have `width` cells. Otherwise its first line is taken
    to be broken, and reading goes on with the next, so one stray quote costs one row.
    """
    separator = re.escape(dialect.separator)
    blanks = "" if dialect.separator == " " else " *+"
    cell = re.compile(
        rf'(?:{blanks}"((?:[^"]++|"")*+)"{blanks}|([^{separator}\n]*+))([{separator}\n])'
    )
    line, text, start = block.first_line, block.text, 0
    while start < len(text):
        end = text.index("\n", start) + 1
        cells: list[str] | None
        if dialect.quoted and text.find('"', start, end) >= 0:
            cells, last = _quoted_cells(text, start, cell, width or limits.COLUMNS)
            if cells is not None and (last == end or width in (None, len(cells))):
                end = last
            else:
                cells = None
        else:
            cells = text[start:end].split(dialect.separator)
        cells = cells and [cell.strip(" \t\n") for cell in cells]
        if cells is None or any(cells):
            yield Record(line, start, cells)
        line += text.count("\n", start, end)
        start = end


def _quoted_cells(
    text: str, start: int, cell: re.Pattern[str], width: int
) -> tuple[list[str] | None, int]:
    cells: list[str] = []
    line_end = text.index("\n", start)
    for match in cell.finditer(text, start):
        if len(cells) >= width and match.start() > line_end:
            break
        quoted, bare, ending = match.groups()
        # Paired quotes in a bare cell are part of its text, as in: "Great Performances" Cats (1998)
        if quoted is None and bare.lstrip().startswith('"') and bare.count('"') % 2:
            break
        cells.append(bare if quoted is None else quoted.replace('""', '"'))
        if ending == "\n":
            return cells, match.end()
    return None, start
