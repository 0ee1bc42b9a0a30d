"""Works out from the head of a text file how its table is laid out."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, takewhile

import clevercsv

from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.files.text import TextBlock
from dlsrank.readers.formats.raw import counted, shown
from dlsrank.readers.formats.records import UNIT_SEPARATOR, Dialect, records
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema.cells import decimal_mark
from dlsrank.readers.schema.header import Row, column_of, find_header, is_title, uncommented

_HEAD_ROWS, _HEAD_CELLS = 200, 20_000
_SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
# A line that is no comment, with any further lines that its quoted cells run over.
_RECORD = re.compile(r'(?m)^(?!# )(?:[^"\n]++|(?<![^\n,;\t| ])"(?:[^"]++|"")*+"(?=[\n,;\t| ])|")++')
_MOVIELENS_ROW = re.compile(r"[^,;\t|]*::[^,;\t]*(::|$)")


@dataclass(frozen=True)
class TextLayout:
    dialect: Dialect
    names: list[str]  # positions from 1 where the file gives none
    width: int  # cells in a row, counting any empty, nameless ones at its end
    first_line: int  # of the data
    header: str | None  # the header's line, as prepared text
    decimal: str | None
    notes: list[str]


def find_layout(name: str, head: TextBlock, options: TableOptions, quoted: bool) -> TextLayout:
    dialect = _dialect(head.text, options.delimiter, quoted)
    text = dialect.prepared(head.text)
    rows = _head_rows(name, TextBlock(head.first_line, text), dialect)
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    header = None if options.header is False else find_header(rows, width, bool(options.header))
    if header is None:
        above = list(takewhile(lambda row: is_title(row.cells, width), rows[:-1]))
        body, names = rows[len(above) :], [""] * width
        first_line = above[-1].line + 1 if above else 1
    else:
        above, body = rows[:header], rows[header + 1 :]
        names = uncommented(rows[header].cells, width)
        first_line = rows[header].line + 1 + "".join(names).count("\n")
    width = max(width, len(names))
    while len(names) > 1 and not names[-1] and not any(column_of(body, len(names) - 1)):
        names = names[:-1]
    if any(any(row.cells[len(names) :]) for row in body):
        width = len(names)
    taken = set(names)
    notes = [
        f"Skipped {counted(len(above), 'line')} above the table in {name}, starting "
        f"{shown(row.cells[0])}."
        for row in above[:1]
    ]
    return TextLayout(
        dialect,
        [cell or _unnamed(position, taken) for position, cell in enumerate(names, 1)],
        width,
        first_line,
        None if header is None else text.split("\n", first_line)[first_line - 1 - head.first_line],
        decimal_mark(cell for row in body for cell in row.cells),
        notes,
    )


def _unnamed(position: int, taken: set[str]) -> str:
    """A column goes by its position or, where another has that name, by what pandas calls it."""
    return f"Unnamed: {position - 1}" if str(position) in taken else str(position)


def _dialect(text: str, given: str | None, quoted: bool) -> Dialect:
    delimiter = _SPELLED_DELIMITERS.get(given, given) if given else _sniffed(text)
    return Dialect(delimiter, quoted and len(delimiter) == 1)


def _sniffed(text: str) -> str:
    if for_excel := re.match(r'"?sep=(.)"?\n', text):
        return for_excel[1]
    # The sniffer is slow, so it sees the start of each line, with quoted text and padding cut out.
    found = (record[0] for record in _RECORD.finditer(text) if re.search(r"\w", record[0]))
    lines = [re.sub(r'"[^"]*"', "q", line).strip(" ")[:2000] for line in islice(found, 60)]
    if 2 * sum(bool(_MOVIELENS_ROW.match(line)) for line in lines) >= max(len(lines), 1):
        return "::"
    sample = re.sub(r" *([,;\t|]) *|( ) +", r"\1\2", "\n".join(lines))
    sample = re.sub(r"(?m)^((?:[^,;\t| \n]*+[,;\t| ]){40}).*", r"\1q", sample)
    # Titles are full of spaces, which separate cells only where nothing plainer does.
    is_marked = all(re.search("[;\t|]", line) for line in lines)
    dialect = clevercsv.Detector().detect(sample + "\n", ",;\t|" if is_marked else ",;\t| ")
    delimiter: str = dialect.delimiter if dialect else ","
    if not delimiter or 2 * sum(delimiter in line for line in lines) < len(lines):
        return UNIT_SEPARATOR  # one column
    return delimiter


def _head_rows(name: str, head: TextBlock, dialect: Dialect) -> list[Row]:
    rows: list[Row] = []
    cells = 0
    for line, _, row in islice(records(head, dialect), _HEAD_ROWS):
        if row is not None:
            limits.check_width(name, len(row))
            rows.append(Row(line, row))
            cells += len(row)
        if cells > _HEAD_CELLS and len(rows) > 5:
            break
    if not rows:
        raise InputError(f"{name} holds no row that can be read. Check the file and its quotes.")
    return rows
