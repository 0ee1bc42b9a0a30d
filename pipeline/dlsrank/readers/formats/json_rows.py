"""JSON objects as rows: JSON Lines, or one array of objects."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.readers.files.listing import InputFile, reading
from dlsrank.readers.files.text import TextBlock, text_blocks
from dlsrank.readers.formats.raw import RawRows
from dlsrank.readers.options import TableOptions

START = re.compile(r'((//|#|```).*\n)*\s*(\[\s*)?\{\s*"')

_BETWEEN = re.compile(r"[\s,\[\]]*")
# Numbers stay text, as in a delimited file, so a key may hold both 7 and "A7".
_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=lambda number: number.removesuffix(".0"),
    parse_constant=lambda name: None if name == "NaN" else name,
)


class ObjectsParser:
    """The keys of all rows are the columns. A key within a key is named `outer.inner`."""

    has_header = True

    def __init__(self, file: InputFile, options: TableOptions) -> None:
        self._file, self._encoding, self.name = file, options.encoding, file.name
        self.notes: list[str] = []
        self._paths: dict[str, tuple[str, ...]] = {}
        first: list[dict[str, Any]] = []
        for rows, _ in self._blocks():
            self._paths |= {".".join(path): path for path in _paths_in(rows)}
            limits.check_width(file.name, len(self._paths))
            first += rows[: 2 - len(first)]
        self.columns = list(self._paths)
        if len(first) < 2 and all(isinstance(v, dict | list) for r in first for v in r.values()):
            raise InputError(
                f"{file.name} is JSON, but not an object per row. Save it as JSON Lines, as pandas "
                "does with to_json(FILE, orient='records', lines=True), or as CSV."
            )

    def raw_rows(self, columns: Sequence[str]) -> Iterator[RawRows]:
        for rows, raw in self._blocks():
            with reading(self.name):
                raw.columns = [_cells(rows, self._paths[column]) for column in columns]
            yield raw

    def _blocks(self) -> Iterator[tuple[list[dict[str, Any]], RawRows]]:
        """Each block's objects, with their lines and faults."""
        tail = None
        for block, following in pairwise(chain(text_blocks(self._file, self._encoding), [None])):
            assert block is not None
            whole = TextBlock(tail.first_line, tail.text + block.text) if tail else block
            (line, text), tail = whole, None
            if rows := _one_per_line(text):
                yield rows, RawRows(self.name, [], line + np.arange(len(rows)), whole, ".")
                continue
            rows, lines, faults, start, end = [], [], {}, 0, 0
            while (begin := _BETWEEN.match(text, end).end()) < len(text):  # type: ignore[union-attr]
                line, start = line + text.count("\n", start, begin), begin
                try:
                    row, end = _DECODER.raw_decode(text, start)
                except (json.JSONDecodeError, RecursionError) as error:
                    is_cut = getattr(error, "pos", 0) >= len(text) and following is not None
                    if is_cut and len(text) - start <= limits.LINE_CHARACTERS:
                        tail = TextBlock(line, text[start:])
                        break
                    row, end = None, text.index("\n", start)
                if isinstance(row, dict):
                    rows.append(row)
                    lines.append(line)
                else:
                    faults[line] = "the row is not a whole JSON object"
            yield rows, RawRows(self.name, [], np.array(lines, np.int64), whole, ".", faults)


def _one_per_line(text: str) -> list[dict[str, Any]]:
    """The objects if each line is one, and else none. One call is much faster than many."""
    with suppress(json.JSONDecodeError, RecursionError):
        rows = _DECODER.decode("[" + text[:-1].replace("\n", ",\n") + "]")
        if len(rows) == text.count("\n") and {*map(type, rows)} == {dict}:
            return list(rows)
    return []


def _paths_in(rows: list[dict[str, Any]], outer: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    nested = defaultdict(list)
    if len(outer) < 3 and dict in map(type, chain.from_iterable(map(dict.values, rows))):
        for key, value in chain.from_iterable(map(dict.items, rows)):
            if isinstance(value, dict):
                nested[key].append(value)
    for key, count in Counter(chain.from_iterable(rows)).items():
        if len(nested[key]) < count:
            yield (*outer, key)
        yield from _paths_in(nested[key], (*outer, key)) if nested[key] else ()


def _cells(rows: list[dict[str, Any]], path: tuple[str, ...]) -> pa.Array:
    """Text, or lists of text if any cell is a list."""
    cells: list[Any] = rows
    for key in path:
        cells = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
    if list in (types := set(map(type, cells))):
        return pa.array([list(leaves(cell)) for cell in cells], pa.list_(pa.string()))
    if types - {str}:
        cells = ["|".join(leaves(cell)) for cell in cells]
    return pc.ascii_trim(pa.array(cells, pa.string()), " \t")


def leaves(value: Any) -> Iterator[str]:
    """The plain values within nested lists and objects, as text."""
    if isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from leaves(inner)
    elif value is not None:
        yield value if isinstance(value, str) else str(value).lower()
