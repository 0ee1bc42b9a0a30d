"""Tells a header, and the titles above it, from the first rows of data."""

import re
from typing import NamedTuple

from dlsrank.readers.schema.cells import MISSING, is_number
from dlsrank.readers.schema.names import is_known

_TITLE_ROWS = 30


class Row(NamedTuple):
    line: int
    cells: list[str]


def find_header(rows: list[Row], width: int, required: bool) -> int | None:
    """Of the rows above the first that looks like data, the one most like a header."""
    candidates: list[tuple[bool, int, int]] = []
    used = _filled_width(rows)
    for index, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        cells = uncommented(cells, width)
        filled = sum(map(bool, cells))
        fits = len(cells) == width or filled == len(cells) == _filled_width(rows[index + 1 :])
        is_named = filled >= min(2, used) or (len(cells) == 2 and not cells[0])
        if not (fits or sum(map(is_known, cells)) >= 2) or not is_named:
            continue
        score = _header_score(cells, [row for row in rows[index + 1 :] if row.cells != cells])
        if score > 0 or (required and not candidates):
            candidates.append((fits, score, -index))
        is_detail = filled == 2 < width and not re.search(r"\d", cells[0])  # as in "Rows:,100,"
        if fits and not is_detail and (required or score < 0 or (score == 0 and filled == width)):
            break
    return -max(candidates)[2] if candidates else None


def _header_score(cells: list[str], below: list[Row]) -> int:
    """Cells that are unlike the column below them count for a header, and like ones against."""
    numerals = [cell for cell in cells if is_number(cell)]
    # pandas names columns 0, 1, 2, ...: unlikely as data if five or more, or after an index.
    numbered = len(numerals) > bool(cells[0]) and numerals == list(map(str, range(len(numerals))))
    # Any other number but a year marks data, however odd the ids beside it.
    if not numbered and not all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numerals):
        return 2 * sum(map(is_known, cells)) - len(numerals)
    score = int(numbered and (len(numerals) >= 5 or not cells[0]))
    score += not below and not numerals and len(cells) > 2  # names, with no rows under them
    for position, cell in enumerate(cells):
        if cell.lower() in MISSING or (numbered and is_number(cell)):
            continue
        column = [value for value in column_of(below, position) if value.lower() not in MISSING]
        if is_number(cell) or (cell in column and not is_known(cell)):
            score -= 1
        elif column and 2 * sum(map(is_number, column)) >= len(column):
            score += 1 + is_known(cell)
        elif is_known(cell):
            score += 1
        elif _shape(cell) in map(_shape, column):
            score -= 1
        elif column and all("0" in _shape(value) for value in column):
            score += "0" not in _shape(cell)
    return score


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def column_of(rows: list[Row], position: int) -> list[str]:
    return [row.cells[position] for row in rows if position < len(row.cells)]


def _filled_width(rows: list[Row]) -> int:
    """The width of the rows without the empty cells that a trailing separator leaves."""
    return max((n for row in rows for n, cell in enumerate(row.cells, 1) if cell), default=0)


def uncommented(cells: list[str], width: int) -> list[str]:
    """NumPy writes its header as a comment."""
    if cells[0] == "#" and len(cells) == width + 1:
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def is_title(cells: list[str], width: int) -> bool:
    """Whether a line above a table with no header is words, rather than a faulty row."""
    if re.match(r"[#%]( |$)|sep=.?$", cells[0]):
        return True
    filled = [cell for cell in cells if cell]
    if not re.search(r"[^\W\d]{3}", filled[0]):
        return False
    if len(filled) == 1:
        return len(cells) != width or width > 2
    numerals = sum(map(is_number, filled))
    if len(cells) > width:
        return 2 * numerals < len(filled)
    return len(cells) < width and " " in filled[0] and not numerals
