"""From a block of a log's cells to events, by its schema alone. No row depends on another."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans
from dlsrank.ids import respelled
from dlsrank.readers.formats.columnar import FrameParser
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.options import missing_ids
from dlsrank.readers.schema.cells import as_mask, from_pandas, matches, numbers, says_no, texts
from dlsrank.readers.schema.names import is_flag
from dlsrank.readers.schema.times import EITHER_ORDER, read_times
from dlsrank.storage.log_schema import Condition, LogSchema

# The causes for which rows are skipped, as a summary names them.
UNWANTED, NO_ID = "left out by --where", {"user": "guest, with no user", "item": "no item"}
_REMEDY = (
    "Give the format, as in --time-format %d/%m/%Y, or another column with --time-column, or pass "
    "--time-column none."
)


def convert(
    raw: RawRows, schema: LogSchema, needs_ids: bool = False, integers: bool = False
) -> pa.RecordBatch:
    """A row for each of `raw`, which starts with the columns `schema.needed`.

    The user, item and event are text, and the rating and the epoch seconds are float64. Rows that
    are bad or to be skipped are marked in `raw`, and so is the first unreadable time. If it
    `needs_ids`, a row with an empty id is bad. With `integers`, ids that are those may stay so.
    """
    cells = dict(zip(schema.needed, raw.columns, strict=False))
    for condition in schema.where:
        raw.skip(~meets(raw, cells[condition.column], condition), UNWANTED)
    arrays = {}
    for role in schema.roles:
        names = schema.columns[role]
        columns = [cells[name] for name in names]
        if role in NO_ID:
            arrays[role] = ids = _ids(raw, columns, schema, role, integers)
            if needs_ids or (role == "item" and not schema.summed):
                raw.require(ids, f"the {role} is empty")
            elif ids.null_count:
                raw.skip(np.asarray(ids.is_null()), NO_ID[role])
        elif role == "event":
            arrays[role] = texts(raw, columns[0], names[0])
            raw.require(arrays[role], "the event is empty")
        elif role == "rating":
            values = numbers(raw, columns[0], names[0], schema.decimal)
            raw.flag(as_mask(pc.is_inf(values)), lambda _: "the rating is infinite")
            # A view has no quantity, and counts once.
            arrays[role] = values.fill_null(1.0) if "event" in schema.roles else values
        else:
            arrays[role] = _times(raw, columns, schema)
    return pa.record_batch(arrays)


def frame_rows(frame: Any, schema: LogSchema, name: str, before: int = 0) -> RawRows:
    """A pandas dataframe as one block for `convert`. Errors count `before` rows before it."""
    parser = FrameParser(frame)
    columns = [from_pandas(parser.frame[parser.labels[column]]) for column in schema.needed]
    whole = [c.combine_chunks() if isinstance(c, pa.ChunkedArray) else c for c in columns]
    return RawRows(name, whole, before + 1 + np.arange(len(frame)))


def meets(raw: RawRows, cells: pa.Array, condition: Condition) -> Booleans:
    """The rows that a condition keeps. Values match in any case, and * matches all."""
    given, wanted = texts(raw, cells, condition.column).fill_null(""), pa.array(condition.values)
    is_listed = as_mask(pc.is_in(*(respelled(pc.utf8_lower(text)) for text in (given, wanted))))
    if is_flag(condition.column) and says_no(wanted).any():
        is_listed = is_listed | says_no(given)
    return np.asarray((is_listed | ("*" in condition.values)) == condition.keeps)


def _ids(
    raw: RawRows, columns: Sequence[pa.Array], schema: LogSchema, role: str, integers: bool
) -> pa.Array:
    as_floats, missing = role in (schema.float_ids or ()), missing_ids(schema.missing_ids, role)
    is_plain = integers and len(columns) == 1 and not as_floats and not missing
    if is_plain and pa.types.is_integer(columns[0].type):
        return columns[0]
    parts = [
        respelled(texts(raw, cells, name), as_floats)
        for cells, name in zip(columns, schema.columns[role], strict=True)
    ]
    ids = parts[0] if len(parts) == 1 else joined_ids(parts)
    if missing:
        nobody = respelled(pa.array(missing), as_floats)
        for cells in parts if len(parts) == 1 else [ids, *parts]:
            raw.skip(as_mask(pc.is_in(cells, nobody)), NO_ID[role])
    if raw.block is not None and '"' in raw.block.text:
        raw.flag(
            as_mask(pc.match_substring(ids, "\n")),
            lambda row: f"a stray quote runs the {role} {shown(ids[row])} over several lines",
        )
    return ids


def joined_ids(parts: Sequence[pa.Array]) -> pa.Array:
    """One id like `Can | Intro`, or none if all parts are empty. A bar in a part is doubled."""
    escaped = (pc.replace_substring(part.fill_null(""), "|", "||") for part in parts)
    ids = pc.binary_join_element_wise(*escaped, " | ")
    return pc.if_else(pc.coalesce(*parts).is_valid(), ids, None)


def _times(raw: RawRows, columns: Sequence[pa.Array], schema: LogSchema) -> pa.Array:
    """Most jobs never use the times, so an unreadable one stops only those that do."""
    style = schema.times
    seconds, unread, stray = read_times(columns, style, raw.decimal)

    def spelled(row: int) -> str:
        return " ".join(str(cells[row]) for cells in columns)

    def no_date(row: int) -> str:
        may_count = re.match(r"[1-9]\d{0,5}(\.|$)", time := spelled(row))
        remedy = " (if they all count seconds, pass --time-format '%s')" if may_count else ""
        return f"the time {shown(time)} is no date, though the others are{remedy}"

    raw.flag(stray, no_date)
    if unread.any() and (unread := unread & raw.kept()).any():
        time = spelled(row := int(unread.argmax()))
        is_open = style.day_first is None and not style.format
        is_open = is_open and bool(matches(pa.array([time]), EITHER_ORDER)[0])
        cause = "may have the day or the month first" if is_open else "cannot be read"
        place = raw.place(int(raw.lines[row]))
        raw.time_problem = f"{place}: the time {shown(time)} {cause}. {_REMEDY}"
    known = np.isfinite(seconds)
    return pa.array(seconds, mask=None if known.all() else ~known)
