"""Works out from the head of a text file how its table is laid out."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

import clevercsv

from dlsrank.errors import InputError
from dlsrank.readers import limits
from dlsrank.readers.cells import MISSING, decimal_mark, is_number
from dlsrank.readers.chunks import counted, shown
from dlsrank.readers.names import is_known
from dlsrank.readers.options import TableOptions
from dlsrank.readers.records import UNIT_SEPARATOR, Dialect, records
from dlsrank.readers.text import Block

_HEAD_ROWS, _HEAD_CELLS, _TITLE_ROWS = 200, 20_000, 30
_SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
_MOVIELENS_ROW = re.compile(r"[^,;\t]*::[^,;\t]*(::|$)")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]  # positions from 1 where the file gives none
    width: int  # cells in a row, which may end in empty ones that have no name
    first_line: int  # of the data
    header: str | None  # the header's line, as prepared text
    decimal: str | None
    notes: list[str]


class _Row(NamedTuple):
    line: int
    cells: list[str]


def find_layout(name: str, head: Block, options: TableOptions, quoted: bool = True) -> Layout:
    dialect = _dialect(head.text, options.delimiter, quoted)
    text = dialect.prepared(head.text)
    rows = _head_rows(name, Block(head.first_line, text), dialect)
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    header = None if options.header is False else _header(rows, width, bool(options.header))
    if header is None:
        above = list(takewhile(lambda row: _is_title(row.cells, width), rows[:-1]))
        body, names = rows[len(above) :], [""] * width
        first_line = above[-1].line + 1 if above else 1
    else:
        above, body = rows[:header], rows[header + 1 :]
        names = _uncommented(rows[header].cells, width)
        first_line = rows[header].line + 1 + "".join(names).count("\n")
    width = max(width, len(names))
    while len(names) > 1 and not names[-1] and not any(_column(body, len(names) - 1)):
        names = names[:-1]
    if any(any(row.cells[len(names) :]) for row in body):
        width = len(names)
    notes = [
        f"Skipped {counted(len(above), 'line')} above the table in {name}, starting "
        f"{shown(row.cells[0])}."
        for row in above[:1]
    ]
    return Layout(
        dialect,
        [cell or str(position) for position, cell in enumerate(names, 1)],
        width,
        first_line,
        None if header is None else text.split("\n", first_line)[first_line - 1 - head.first_line],
        decimal_mark(cell for row in body for cell in row.cells),
        notes,
    )


def _dialect(text: str, given: str | None, quoted: bool) -> Dialect:
    delimiter = _SPELLED_DELIMITERS.get(given, given) if given else _sniffed(text)
    return Dialect(delimiter, quoted and len(delimiter) == 1)


def _sniffed(text: str) -> str:
    if for_excel := re.match(r'"?sep=(.)"?\n', text):
        return for_excel[1]
    found = re.finditer(r"(?m)^(?!# ).*\w.*", text)
    lines = [line[0].strip(" ")[:2000] for line in islice(found, 60)]
    if 2 * sum(bool(_MOVIELENS_ROW.match(line)) for line in lines) >= max(len(lines), 1):
        return "::"
    # The sniffer is slow, so it sees the start of each line, with quoted text and padding cut out.
    sample = re.sub(r'"[^"\n]*"', "q", "\n".join(lines))
    sample = re.sub(r" *([,;\t|]) *|( ) +", r"\1\2", sample)
    sample = re.sub(r"(?m)^((?:[^,;\t| \n]*+[,;\t| ]){40}).*", r"\1q", sample)
    # Titles are full of spaces, which separate cells only where nothing plainer does.
    is_marked = all(re.search("[;\t|]", line) for line in lines)
    dialect = clevercsv.Detector().detect(sample + "\n", ",;\t|" if is_marked else ",;\t| ")
    delimiter: str = dialect.delimiter if dialect else ","
    if not delimiter or 2 * sum(delimiter in line for line in lines) < len(lines):
        return UNIT_SEPARATOR  # one column
    return delimiter


def _head_rows(name: str, head: Block, dialect: Dialect) -> list[_Row]:
    rows: list[_Row] = []
    cells = 0
    for line, _, row in islice(records(head, dialect), _HEAD_ROWS):
        if row is not None:
            check_width(name, len(row))
            rows.append(_Row(line, row))
            cells += len(row)
        if cells > _HEAD_CELLS and len(rows) > 5:
            break
    if not rows:
        raise InputError(f"{name} holds no row that can be read. Check the file and its quotes.")
    return rows


def check_width(name: str, columns: int) -> None:
    if columns > limits.COLUMNS:
        raise InputError(
            f"{name} has more than {limits.COLUMNS:,} columns, which is the limit, since rows are "
            "held dense. Select or project the features first."
        )


def _header(rows: list[_Row], width: int, required: bool) -> int | None:
    """Of the rows above the first that looks like data, the one most like a header."""
    candidates: list[tuple[bool, int, int]] = []
    used = _filled_width(rows)
    for index, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        cells = _uncommented(cells, width)
        filled = sum(map(bool, cells))
        fits = len(cells) == width or filled == len(cells) == _filled_width(rows[index + 1 :])
        is_named = filled >= min(2, used) or (len(cells) == 2 and not cells[0])
        if not (fits or sum(map(is_known, cells)) >= 2) or not is_named:
            continue
        score = _header_score(cells, rows[index + 1 :])
        if score > 0 or (required and not candidates):
            candidates.append((fits, score, -index))
        is_detail = filled == 2 < width and not re.search(r"\d", cells[0])  # as in "Rows:,100,"
        if fits and not is_detail and (score < 0 or (score == 0 and filled == width)):
            break
    return -max(candidates)[2] if candidates else None


def _header_score(cells: list[str], below: list[_Row]) -> int:
    """Cells that are unlike the column below them count for a header, and like ones against."""
    numerals = [cell for cell in cells if is_number(cell)]
    # pandas names columns 0, 1, 2, ...: too much for chance from five on, or after its index.
    numbered = len(numerals) > bool(cells[0]) and numerals == list(map(str, range(len(numerals))))
    # Any other number but a year marks data, however odd the ids beside it.
    if not numbered and not all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numerals):
        return 2 * sum(map(is_known, cells)) - len(numerals)
    score = int(numbered and (len(numerals) >= 5 or not cells[0]))
    score += not below and not numerals and len(cells) > 2  # names, with no rows under them
    for position, cell in enumerate(cells):
        if cell.lower() in MISSING or (numbered and is_number(cell)):
            continue
        column = [value for value in _column(below, position) if value.lower() not in MISSING]
        if is_number(cell):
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


def _column(rows: list[_Row], position: int) -> list[str]:
    return [row.cells[position] for row in rows if position < len(row.cells)]


def _filled_width(rows: list[_Row]) -> int:
    """The width of the rows without the empty cells that a trailing separator leaves."""
    return max((n for row in rows for n, cell in enumerate(row.cells, 1) if cell), default=0)


def _uncommented(cells: list[str], width: int) -> list[str]:
    """NumPy writes its header as a comment."""
    if cells[0] == "#" and len(cells) == width + 1:
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _is_title(cells: list[str], width: int) -> bool:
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
