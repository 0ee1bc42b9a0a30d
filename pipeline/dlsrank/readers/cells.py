"""From cells of any type to numbers and to text."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans, Floats
from dlsrank.errors import InputError
from dlsrank.readers.chunks import Chunk, shown

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "?")

_OTHER_MARK = {".": ",", ",": "."}
_SPACE = "[ '\u00a0\u202f\u2019]"  # what people put between thousands, besides the other mark
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2},\d{3}$"  # 1,234 is a thousand or a fraction
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]|$)"


def _number_pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(([{_OTHER_MARK[mark]}]\d{{3}})+|({_SPACE}\d{{3}})+)"
    return rf"^[+-]?(((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"


_NUMBER = {
    mark: re.compile(_number_pattern(mark), re.IGNORECASE | re.ASCII) for mark in _OTHER_MARK
}


def is_number(cell: str) -> bool:
    return any(pattern.match(cell.replace("−", "-")) for pattern in _NUMBER.values())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells need in order to be numbers; None if none needs either."""
    fits = ([mark for mark, pattern in _NUMBER.items() if pattern.match(cell)] for cell in cells)
    votes = Counter(marks[0] for marks in fits if len(marks) == 1)
    return max(votes, key=votes.__getitem__, default=None)


def numbers(chunk: Chunk, cells: pa.Array, column: str, decimal: str | None) -> pa.Array:
    """Cells as float64, null where missing. Those that are no numbers are flagged in `chunk`."""
    values, faulty = parse_numbers(cells, decimal, chunk.decimal)

    def cause(row: int) -> str:
        cell = f"{shown(cells[row])} in column {shown(column)}"
        if is_number(str(cells[row])):
            return f"the decimal mark of {cell} is in doubt (say --decimal , or --decimal .)"
        return f"{cell} is not a number"

    chunk.flag(faulty, cause)
    return values


def parse_numbers(
    cells: pa.Array, decimal: str | None = None, likely: str | None = None
) -> tuple[pa.Array, Booleans]:
    """The values, and which cells are neither numbers nor missing.

    The decimal mark is `decimal` if given, else what the cells themselves show, else `likely`.
    Times and durations count as their seconds.
    """
    cells = decoded(cells)
    faulty = np.zeros(len(cells), bool)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return _seconds(cells, pa.timestamp("us", getattr(cells.type, "tz", None))), faulty
    if pa.types.is_duration(cells.type):
        return _seconds(cells, pa.duration("us")), faulty
    if cells.type != pa.string() or (decimal or likely) != ",":
        try:
            values = cells.cast(pa.float64(), safe=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
        else:
            return _without(values, pc.is_nan(values)), faulty
    if cells.type != pa.string():
        return pa.nulls(len(cells), pa.float64()), as_mask(cells.is_valid())
    coded = cells.fill_null("").dictionary_encode()
    values, faulty = _parse_spelled(coded.dictionary, decimal, likely)
    # Among numbers a date is a slip: spreadsheets turn 3.4 into one.
    if values.null_count == len(values) and (dated := matches(coded.dictionary, _ISO_DATE)).any():
        seconds = parse_dates(pc.if_else(dated, coded.dictionary, None), "ISO8601")
        values, faulty = pa.array(seconds, from_pandas=True), faulty & np.isnan(seconds)
    return values.take(coded.indices), faulty[coded.indices.to_numpy()]


def parse_dates(cells: pa.Array, time_format: str) -> Floats:
    """Epoch seconds, NaN where a cell does not fit the format. A time without a zone is UTC."""
    import pandas as pd

    try:
        times = pd.to_datetime(cells.to_pandas(), format=time_format, utc=True, errors="coerce")
    except ValueError as error:
        raise InputError(f"--time-format {time_format!r} is not usable: {error}.") from error
    return np.array(parse_numbers(pa.array(times))[0])


def _seconds(cells: pa.Array, in_microseconds: pa.DataType) -> pa.Array:
    counts = cells.cast(in_microseconds, safe=False).cast(pa.int64())
    return pc.divide(counts.cast(pa.float64(), safe=False), 1e6)


def _parse_spelled(
    cells: pa.Array, decimal: str | None, likely: str | None
) -> tuple[pa.Array, Booleans]:
    cells = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "\u2212", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    fits = {mark: matches(cells, pattern.pattern) for mark, pattern in _NUMBER.items()}
    lead = int(fits[","].sum()) - int(fits["."].sum())
    mark = decimal or ("," if lead > 0 else "." if lead < 0 else likely)
    if mark is None and (fits["."] != fits[","]).any():
        mark = "."
    readable = fits[mark or "."]
    if mark is None:
        readable = readable & ~matches(cells, _EITHER_WAY)
    digits = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark or '.']}]|{_SPACE}", "")
    values = pc.if_else(readable, pc.replace_substring(digits, ",", "."), None).cast(pa.float64())
    return values, ~readable & ~as_mask(pc.is_in(cells, pa.array(MISSING)))


def looks_numeric(cells: pa.Array, likely: str | None) -> bool:
    """Whether a column is meant as numbers. A few slips leave it so, to be refused by line."""
    if pa.types.is_dictionary(cells.type):  # categories, even if they are numbered
        return False
    cells = decoded(cells)
    if cells.type != pa.string():
        return not parse_numbers(cells)[1].any()
    if matches(cells, r"^0\d+$").any():  # a code such as 007
        return False
    values, faulty = parse_numbers(cells, likely=likely or ".")
    good, bad = len(values) - values.null_count, int(faulty.sum())
    return bad == 0 or (bad < good and bad <= max(1, good // 10))


def texts(chunk: Chunk, cells: pa.Array, column: str) -> pa.Array:
    """Cells as strings, null where empty. A whole number has no point, whatever its type."""
    cells = decoded(cells)
    try:
        if pa.types.is_floating(cells.type):
            cells = _without(cells.cast(pa.float64()), pc.is_nan(cells))
            whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**63))
            integers = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False)
            return pc.coalesce(integers.cast(pa.string()), cells.cast(pa.string()))
        cells = cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"{chunk.name}: column {shown(column)} holds {cells.type}, which is neither text nor "
            "a number. Convert it or leave it out."
        ) from error
    return _without(cells, pc.equal(pc.binary_length(cells), 0))


def decoded(cells: pa.Array) -> pa.Array:
    """Plain values in place of categories, and one type for all of Arrow's strings."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type):
        return cells.cast(pa.string())
    return cells


def matches(cells: pa.Array, pattern: str) -> Booleans:
    return as_mask(pc.match_substring_regex(cells, pattern))


def as_mask(condition: pa.Array) -> Booleans:
    return np.asarray(condition.fill_null(False))


def _without(values: pa.Array, missing: pa.Array) -> pa.Array:
    return pc.if_else(missing, None, values) if missing.true_count else values
