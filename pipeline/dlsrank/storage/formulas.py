"""Keeping text in a CSV file from running as a spreadsheet's formula.

Such a cell is written with a leading apostrophe, which dlsrank takes off when it reads the file.
"""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"^('*[=+\-@\t\r])"
_NUMBER = r"^[+-](\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?$"
# Ids like @ann and -xK_3 can run nothing, and other programs match them by their spelling.
_WORD = r"^[+\-@][\w.\-]*$"
_ID_COLUMN = re.compile(r"user|item|similar|group|query|.*id", re.IGNORECASE)


def as_text(table: pa.Table) -> pa.Table:
    """With an apostrophe before each cell and column name that would be taken for a formula."""
    columns = [
        _guarded(cells, _WORD if _ID_COLUMN.fullmatch(name) else _NUMBER)
        for name, cells in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.table(columns, names_as_text(table.column_names))


def names_as_text(names: Iterable[str]) -> list[str]:
    return list(_guarded(pa.array(names, pa.string()), _NUMBER).to_pylist())


def as_written(cells: pa.Array) -> pa.Array:
    """Undo `as_text`."""
    return pc.replace_substring_regex(cells, f"^'{_FORMULA[1:]}", r"\1")


def _guarded(cells: Any, harmless: str) -> Any:
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return cells
    cells = cells.cast(kind)
    if not pc.any(pc.match_substring_regex(cells, _FORMULA)).as_py():
        return cells
    guarded = pc.replace_substring_regex(cells, _FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, harmless), cells, guarded)
