"""From cells of any type to numbers and to text."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans
from dlsrank.errors import TOO_MANY_DIGITS, InputError
from dlsrank.readers.formats.raw import RawRows, shown

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "?")

_OTHER_MARK = {".": ",", ",": "."}
_SPACE = "[ '\u00a0\u202f\u2019]"  # what people put between thousands, besides the other mark
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}(e-2)?$"  # 1,234 is a thousand or a fraction
_CODES = "usd|eur|gbp|jpy|chf|cad|aud|cny|inr|brl|sek|nok|dkk|pln|kr|zł"
_CURRENCY = rf"(?:(?:us|ca|au|nz|hk|[acrs])?\$|[£€¥₹₩₽₪₺]|\b(?:{_CODES})(?:{_SPACE}|$))"
_HAS_UNIT = re.compile(f"%|{_CURRENCY}")
_WITHOUT_UNIT = {
    rf"^({_CURRENCY}{_SPACE}*)?\((.*\d.*)\)$": r"-\1\2",  # an accountant's minus
    rf"^([+-]?){_CURRENCY}{_SPACE}*": r"\1",
    rf"{_SPACE}*{_CURRENCY}$": "",
    rf"(\d){_SPACE}?%$": r"\1e-2",
}
_MANY_NUMBERS = 20  # distinct numbers per distinct word, in a column that is meant as numbers


def _number_pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(([{_OTHER_MARK[mark]}]\d{{3}})+|({_SPACE}\d{{3}})+)"
    return rf"^[+-]?(((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"


_NUMBER = {
    mark: re.compile(_number_pattern(mark), re.IGNORECASE | re.ASCII) for mark in _OTHER_MARK
}


def is_number(cell: str) -> bool:
    return bool(_marks(cell))


def _marks(cell: str) -> list[str]:
    """The decimal marks with which the cell is a number."""
    cell = cell.lower().replace("\u2212", "-")
    if len(cell) < 40 and _HAS_UNIT.search(cell):
        for unit, bare in _WITHOUT_UNIT.items():
            cell = re.sub(unit, bare, cell)
    return [mark for mark, pattern in _NUMBER.items() if pattern.match(cell)]


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells need in order to be numbers; None if none needs either."""
    votes = Counter(marks[0] for marks in map(_marks, cells) if len(marks) == 1)
    return max(votes, key=votes.__getitem__, default=None)


def numbers(raw: RawRows, cells: pa.Array, column: str, decimal: str | None) -> pa.Array:
    """Cells as float64, null where missing. Those that are not numbers are flagged in `raw`."""
    values, faulty = parse_numbers(cells, decimal, raw.decimal)

    def cause(row: int) -> str:
        cell = f"{shown(cells[row])} in column {shown(column)}"
        spelled = str(cells[row]).lower()
        if is_number(spelled):
            if _HAS_UNIT.search(spelled) and not re.search(r"\d[.,]\d{3}\b", spelled):
                return f"{cell} differs from the other rows in its currency or its decimal mark"
            return f"the decimal mark of {cell} is in doubt (say --decimal , or --decimal .)"
        return f"{cell} is not a number"

    raw.flag(faulty, cause)
    return values


def flag_merged_integers(raw: RawRows, cells: pa.Array, values: pa.Array, column: str) -> None:
    """Flag whole numbers that differ in `cells`, and are too long to differ in `values`."""
    lowest, highest = (end or 0 for end in pc.min_max(values).as_py().values())
    if max(-lowest, highest) >= 2**53 and not pa.types.is_floating(cells.type):
        large = matches(cells.cast(pa.string()), r"^-?\d{16,}$")
        if len(values.filter(large).unique()) < len(cells.filter(large).unique()):
            raw.flag(large, lambda _: f"column {shown(column)} {TOO_MANY_DIGITS}")


def parse_numbers(
    cells: pa.Array, decimal: str | None = None, likely: str | None = None
) -> tuple[pa.Array, Booleans]:
    """The values, and which cells are neither numbers nor missing.

    The decimal mark is `decimal` if given, else what the cells themselves show, else `likely`.
    Typed times and durations count as their seconds, and 43% as 0.43.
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
    return values.take(coded.indices), faulty[coded.indices.to_numpy()]


def _seconds(cells: pa.Array, in_microseconds: pa.DataType) -> pa.Array:
    counts = cells.cast(in_microseconds, safe=False).cast(pa.int64())
    return pc.divide(counts.cast(pa.float64(), safe=False), 1e6)


def _parse_spelled(
    cells: pa.Array, decimal: str | None, likely: str | None
) -> tuple[pa.Array, Booleans]:
    cells = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), "\u2212", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    missing, doubtful = is_missing(cells), matches(cells, ",")
    if (has_unit := matches(cells, _HAS_UNIT.pattern)).any():
        # Money seldom has three decimals, so $1,234 is a thousand, and 1.234 € may well be.
        likely = likely or ("." if matches(cells, r"^[(-]?[$£¥₹]\d+,\d{3}\b").any() else None)
        signs = pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{_CURRENCY})"), 0)
        doubtful = doubtful | as_mask(signs.is_valid())
        # Amounts in a second currency do not compare with the rest, so they are refused.
        for usual, _ in Counter(signs.drop_null().to_pylist()).most_common(1):
            has_unit = has_unit & ~as_mask(pc.not_equal(signs, usual))
        for unit, bare in _WITHOUT_UNIT.items():
            cells = pc.if_else(has_unit, pc.replace_substring_regex(cells, unit, bare), cells)
    fits = {mark: matches(cells, pattern.pattern) for mark, pattern in _NUMBER.items()}
    lead = int(fits[","].sum()) - int(fits["."].sum())
    mark = decimal or ("," if lead > 0 else "." if lead < 0 else likely)
    if mark is None and (fits["."] != fits[","]).any():
        mark = "."
    readable = fits[mark or "."]
    if mark is None:
        readable = readable & ~(doubtful & matches(cells, _EITHER_WAY))
    digits = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark or '.']}]|{_SPACE}", "")
    values = pc.if_else(readable, pc.replace_substring(digits, ",", "."), None).cast(pa.float64())
    return values, ~readable & ~missing


def is_missing(cells: pa.Array) -> Booleans:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
    return as_mask(pc.is_in(words, pa.array(MISSING)))


def says_no(cells: pa.Array) -> Booleans:
    """Which of a flag's cells, as text, are false, missing or any kind of zero."""
    no = r"f|false|n|no|not?[ _]?(cancel|refund|return).*|-|[^\pL1-9]*0[^\pL1-9]*"
    return is_missing(cells) | matches(cells, f"(?i)^({no})$")


def looks_numeric(cells: pa.Array, likely: str | None) -> bool:
    """Whether a column is meant as numbers. A few typing errors are allowed, as bad rows."""
    if pa.types.is_dictionary(cells.type):  # categories, even if they are numbered
        return False
    cells = decoded(cells)
    if cells.type != pa.string():
        return not parse_numbers(cells)[1].any()
    if matches(cells, r"^0\d+$").any():  # a code such as 007
        return False
    values, faulty = parse_numbers(cells, likely=likely or ".")
    return not faulty.any() or are_slips(cells, faulty, as_mask(values.is_valid()))


def are_slips(cells: pa.Array, faulty: Booleans, sound: Booleans) -> bool:
    """Whether the faulty cells are few, or are a word or two that stand in for many values."""
    bad, good = int(faulty.sum()), int(sound.sum())
    if bad < good and bad <= max(1, good // 10):
        return True
    return good > 0 and (
        len(pc.unique(cells.filter(sound))) >= _MANY_NUMBERS * len(pc.unique(cells.filter(faulty)))
    )


def texts(raw: RawRows, cells: pa.Array, column: str) -> pa.Array:
    """`as_text`, with an error that names the column."""
    try:
        return as_text(cells)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"{raw.name}: column {shown(column)} holds {cells.type}, which is neither text nor "
            "a number. Convert it or leave it out."
        ) from error


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as strings, null where empty. A whole number has no point, whatever its type."""
    cells = decoded(cells)
    if pa.types.is_floating(cells.type):
        cells = _without(cells.cast(pa.float64()), pc.is_nan(cells))
        whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**63))
        integers = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False)
        return pc.coalesce(integers.cast(pa.string()), cells.cast(pa.string()))
    if pa.types.is_decimal(cells.type):  # Arrow spells all its places, and zero as 0E-10
        padded = r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0*)$|^(0)E.*"
        return pc.replace_substring_regex(cells.cast(pa.string()), padded, r"\1\2\3")
    cells = cells.cast(pa.string())
    return _without(cells, pc.equal(pc.binary_length(cells), 0))


def from_pandas(values: Any) -> pa.Array:
    """A series or an index as Arrow cells. Objects of mixed types become text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(values.astype("string"), from_pandas=True)


def decoded(cells: pa.Array) -> pa.Array:
    """Plain values in place of categories, and one type for all of Arrow's strings."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type):
        return cells.cast(pa.string())
    return cells


def value_counts(cells: pa.Array) -> Counter[str]:
    return Counter({entry["values"]: entry["counts"] for entry in cells.value_counts().tolist()})


def matches(cells: pa.Array, pattern: str) -> Booleans:
    return as_mask(pc.match_substring_regex(cells, pattern))


def as_mask(condition: pa.Array) -> Booleans:
    return np.asarray(condition.fill_null(False))


def _without(values: pa.Array, missing: pa.Array) -> pa.Array:
    return pc.if_else(missing, None, values) if missing.true_count else values
