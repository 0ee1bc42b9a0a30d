"""Cells that each hold a whole list: Arrow's lists, or text like `[10, 11]` or `10 11`."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.readers.files.text import text_blocks
from dlsrank.readers.formats.json_rows import ObjectsParser
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.schema.cells import decoded, matches, texts
from dlsrank.readers.tables import TableReader

_ENTRY = r"""'([^'\\]*)'|"([^"\\]*)"|([^\s,'"()\[\]{}]+)"""
_FLAT = re.compile(rf"\[(?:\s*+(?>{_ENTRY})\s*+,?)*+\s*\]")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")


def holds_lists(cells: pa.Array) -> bool:
    if pa.types.is_nested(cells.type) and hasattr(cells.type, "value_type"):
        return True
    if (cells := decoded(cells[:1000])).type != pa.string():
        return False
    filled = cells.filter(matches(cells, r"\S"))
    return bool(len(filled) and matches(filled, r"(?s)^\[.*\]$").all())


def check_flat(reader: TableReader, column: str) -> None:
    """Refuse JSON lists of objects. They are read flattened, so scores would pass for items."""
    if isinstance(reader.table_files.first.parser, ObjectsParser):
        head = next(text_blocks(reader.files[0], reader.options.encoding)).text
        if re.search(rf'"{re.escape(column.rpartition(".")[2])}"\s*:\s*\[\s*[{{\[]', head):
            raise InputError(
                f"{reader.name}: the lists in {shown(column)} hold more than ids. Save them as "
                "Parquet, or keep only the ids, best first."
            )


def as_lists(raw: RawRows, cells: pa.Array, separator: str | None) -> pa.Array:
    """Arrow's lists, of values or of records. Text that is neither is flagged in `raw`."""
    if separator:
        return split(texts(raw, cells, ""), separator)
    if not pa.types.is_nested((cells := decoded(cells)).type):
        lists = [_entries(text or "[]") for text in cells.to_pylist()]
        raw.flag(
            np.array([entries is None for entries in lists], bool),
            lambda row: f"{shown(cells[row])} is not a whole list like [10, 11]",
        )
        is_flat = all(isinstance(entries[0], str) for entries in lists if entries)
        cells = pa.array(lists, pa.list_(pa.string()) if is_flat else None)
    return cells


def split(cells: pa.Array, separator: str) -> pa.Array:
    trimmed = pc.ascii_trim(pc.replace_substring(cells, "\u00a0", " "), f" {separator}")
    return pc.split_pattern_regex(trimmed, f" *[{separator}] *")


def lengths(lists: pa.Array) -> Any:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _entries(text: str) -> list[Any] | None:
    """As JSON, Python or NumPy prints them. NumPy cuts a long list short with three dots."""
    if _FLAT.fullmatch(text := _NUMPY_SCALAR.sub(r"\1", text)):
        entries = ["".join(groups) for groups in re.findall(_ENTRY, text)]
        return None if "..." in entries else entries
    with suppress(ValueError):
        entries = json.loads(text, parse_int=str, parse_float=str)
        if isinstance(entries, list) and {*map(type, entries)} in ({str}, {dict}):
            return entries
    return None
