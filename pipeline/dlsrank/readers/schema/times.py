"""From times as people write them to epoch seconds, kept to the microsecond.

A time without a zone is taken as UTC.
"""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans, Floats
from dlsrank.errors import InputError
from dlsrank.ids import respelled
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.schema.cells import (
    are_slips,
    as_text,
    decoded,
    is_missing,
    is_number,
    matches,
    parse_numbers,
)
from dlsrank.storage import log_schema
from dlsrank.storage.log_schema import EARLIEST_EPOCH, EPOCH, RELATIVE, TimeStyle

# The forms that a column of quantities can have. Models store them.
NUMBERS, DATES, DAY_FIRST, MONTH_FIRST = "numbers", "dates", "day first", "month first"
YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[/.-])(?P<second>\d{1,2})[/.-](?P<year>\d{4})\b,?"
EITHER_ORDER = rf"{YEAR_LAST}|^\d\d?/\d\d?/\d\d\b"
SHOWS_ORDER = r"((1[3-9]|[23]\d)[/.-]\d\d?|\d\d?[/.-](1[3-9]|[23]\d))[/.-]\d{4}"

_SPREADSHEET_DAYS = (25_569, 60_000)  # its numbers for 1970 and 2064
_LATEST_SECONDS = 1e11  # the year 5138; larger counts are of milli-, micro- or nanoseconds
_ALL_DIGITS = {"%Y%m%d": (19e6, 21e6), "%Y%m%d%H%M%S": (19e12, 21e12)}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.][12]\d{3}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?-{_MONTH}-\d\d"
    rf"|\d\d?[-/.]\d\d?[-/.]9999|([a-z]+, )?(\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}})"
    r"(,?[ T]+\d\d?(:|\d|$).*)?\s*$"
)


class Times(NamedTuple):
    """Seconds, NaN where there are none. A `stray` is a number that is no date, among dates."""

    seconds: Floats
    unread: Booleans
    stray: Booleans


def read_times(columns: Sequence[pa.Array], style: TimeStyle, decimal: str | None = None) -> Times:
    """Of one column, or of a date and a time of day. Each row is read by itself."""
    cells, *others = map(decoded, columns)
    if others and style.clock_digits:
        days, clock = read_times([cells], style, decimal), read_clock(others[0], style.clock_digits)
        unread = days.unread | (np.isnan(clock) & ~is_missing(as_text(others[0])))
        return Times(days.seconds + np.nan_to_num(clock), unread, days.stray)
    if others:
        parts = (as_text(part).fill_null("") for part in (cells, *others))
        cells = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, " "))
    if style.format and not is_dated(cells.type):
        cells = respelled(as_text(cells))
    elif cells.type == pa.string():
        cells = _as_iso(cells)
    values, written = parse_numbers(cells, likely=decimal)
    seconds, stray = np.array(values), np.zeros(len(cells), bool)
    if cells.type == pa.string() and style.format:
        written |= ~np.isnan(seconds)
    elif not pa.types.is_temporal(cells.type):
        is_counted = style.unit in (EPOCH, RELATIVE)
        seconds = _from_counts(seconds) if is_counted else _from_day_numbers(seconds)
        stray = stray if is_counted else np.isnan(seconds) & np.asarray(values.is_valid())
    if cells.type == pa.string() and written.any():
        seconds[written] = _from_text(cells.filter(written), style.day_first, style.format)
    return Times(seconds.round(6), np.isinf(seconds) | (written & np.isnan(seconds)), stray)


def read_clock(cells: pa.Array, digits: int) -> Floats:
    """Seconds since midnight of times like 18:30, 6:30 PM or 1830. NaN for anything else."""
    cells = respelled(as_text(cells).fill_null(""))
    padded = pc.utf8_rpad(pc.utf8_lpad(cells, digits, "0"), 6, "0")
    spelled = pc.replace_substring_regex(padded, r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
    cells = pc.if_else(matches(cells, rf"^\d{{1,{digits}}}$"), spelled, cells)
    dated = pc.binary_join_element_wise("1970-01-01", cells, " ")
    return _from_text(pc.if_else(matches(cells, r"^\d\d?:\d\d"), dated, ""), None)


def unit_of(head: pa.Array, column: Iterable[pa.Array]) -> str | None:
    """What the numbers in a column of times stand for, given its first filled cells.

    Relative times may pass through the range of a spreadsheet's days, so all must confirm those.
    """
    values = np.asarray(parse_numbers(head, likely=".")[0].drop_null())
    if is_dated(head.type) or 2 * len(values) < len(head):
        return log_schema.DATES
    if not len(values := values[values != 0]):
        return RELATIVE if len(head) else None
    if pa.types.is_temporal(head.type):  # durations
        return RELATIVE
    if np.isfinite(_from_digits(values)).mean() > 0.5:
        return log_schema.DATES
    if not _is_day(values).mean() > 0.5:
        return EPOCH if np.median(values) >= EARLIEST_EPOCH else RELATIVE
    days = others = zeros = 0
    for cells in column:
        values = np.asarray(parse_numbers(cells, likely=".")[0].drop_null())
        days, zeros = days + _is_day(values).sum(), zeros + (values == 0).sum()
        others += (~_is_day(values) & (values != 0)).sum()
    return log_schema.DATES if days >= 20 * others + 4 * bool(zeros) else RELATIVE


def day_first_in(head: pa.Array, column: Iterable[pa.Array]) -> bool | None:
    """The order of dates like 01/02/2020, if the `head` has any, from the first day above 12.

    Failing that, dates with points have the day first.
    """
    if (head := decoded(head)).type != pa.string() or not matches(head, YEAR_LAST).any():
        return None
    for cells in (cells for cells in map(decoded, column) if cells.type == pa.string()):
        found = pc.extract_regex(cells, YEAR_LAST).drop_null()
        first, second = (
            pc.greater(found.field(part).cast(pa.int8()), 12).true_count
            for part in ("first", "second")
        )
        if first or second:
            return bool(first >= second)
    return bool(matches(head, r"^\d\d?\.\d\d?\.\d{4}").any()) or None


def day_first_of(time_format: str | None) -> bool | None:
    found = re.match(r"%([dm])\W%[dm]", time_format or "")
    return found[1] == "d" if found else None


def are_spreadsheet_days(values: Floats) -> bool:
    return bool(_is_day(values).all())


def form_of(cells: pa.Array) -> str | None:
    """DATES if the cells are dates, None if they are empty, and otherwise NUMBERS."""
    cells = decoded(cells)
    if cells.null_count == len(cells):
        return None
    if cells.type != pa.string():
        return DATES if is_dated(cells.type) else NUMBERS
    if is_number(str(cells[0])) and is_number(str(cells[-1])):
        return NUMBERS
    if not (filled := ~is_missing(cells)).any():
        return None
    dated = matches(cells, _DATE)
    return DATES if are_slips(cells, filled & ~dated, dated) else NUMBERS


def dates(raw: RawRows, cells: pa.Array, column: str, form: str) -> pa.Array:
    """A feature's cells as epoch seconds, null where missing. Other cells are flagged in `raw`."""
    cells = decoded(cells)
    if is_dated((typed := _as_iso(cells) if cells.type == pa.string() else cells).type):
        return parse_numbers(typed)[0]
    coded = cells.cast(pa.string()).fill_null("").dictionary_encode()
    spelled, rows = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
    if form == DATES and (doubtful := matches(spelled, EITHER_ORDER)[rows]).any():
        row = int(doubtful.argmax())
        raise InputError(
            f"{raw.place(int(raw.lines[row]))}: {shown(cells[row])} in column {shown(column)} "
            "may have the day or the month first. Write dates like 2020-12-31, or tell fit and "
            "predict which it is, with --day-first or --month-first."
        )
    seconds = _from_text(pc.if_else(matches(spelled, _DATE), spelled, ""), form == DAY_FIRST)
    order = "" if form == DATES else f" with the {form} (see --day-first and --month-first)"
    raw.flag(
        (np.isnan(seconds) & ~is_missing(spelled))[rows],
        lambda row: f"{shown(cells[row])} in column {shown(column)} is not a date{order}",
    )
    return pa.array(seconds[rows], from_pandas=True)


def is_dated(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _is_day(values: Floats) -> Booleans:
    return (_SPREADSHEET_DAYS[0] < values) & (values < _SPREADSHEET_DAYS[1])


def _from_counts(counts: Floats) -> Floats:
    """Seconds, or a finer unit as each one's size shows. `counts` is overwritten."""
    for _ in range(3):
        if not (is_finer := np.abs(counts) >= _LATEST_SECONDS).any():
            return counts
        counts[is_finer] /= 1000
    counts[np.abs(counts) >= _LATEST_SECONDS] = np.inf
    return counts


def _from_day_numbers(values: Floats) -> Floats:
    """NaN for a number that is no date in digits, spreadsheet's day or epoch time."""
    days = ((values - _SPREADSHEET_DAYS[0]) * 86_400).round(3)
    seconds = np.where(_is_day(values), days, _from_digits(values))
    is_epoch = (values >= EARLIEST_EPOCH) & ~((values >= 1e13) & (values < 1e14))
    return np.where(is_epoch, _from_counts(values.copy()), seconds)


def _from_digits(values: Floats) -> Floats:
    seconds = np.full(len(values), np.nan)
    for time_format, (low, high) in _ALL_DIGITS.items():
        if (rows := (low <= values) & (values < high)).any():
            seconds[rows] = _from_text(pa.array(values[rows].astype(np.int64)), None, time_format)
    return seconds


def _from_text(cells: pa.Array, day_first: bool | None, time_format: str | None = None) -> Floats:
    """NaN for what is no date. With no `day_first`, so is one that fits both orders."""
    coded = cells.dictionary_encode()
    cells, rows = coded.dictionary.cast(pa.string()), coded.indices.to_numpy()
    if time_format:
        return np.take(_parsed(cells, time_format), np.asarray(rows))
    # As in POSIX, the years 69 to 99 are those of the last century.
    starts = r"\d\d?-[A-Za-z]+\.?-" + ("" if day_first is None else r"|\d\d?/\d\d?/")
    for years, century in (r"69|[7-9]\d", 19), (r"\d\d", 20):
        cells = pc.replace_substring_regex(cells, rf"^({starts})({years})\b", rf"\1{century}\2")
    seconds = _in_order(cells, day_first is not False)
    if day_first is None and (either := matches(cells, YEAR_LAST)).any():
        one, other = seconds[either], _in_order(cells.filter(either), False)
        seconds[either] = np.where(np.abs(one - other) > 0, np.nan, np.fmax(one, other))
    return np.take(seconds, np.asarray(rows))


def _in_order(cells: pa.Array, day_first: bool) -> Floats:
    cells = pc.replace_substring_regex(cells, YEAR_LAST, r"\4-\3-\1" if day_first else r"\4-\1-\3")
    cells = pc.if_else(matches(cells, r"^\d{4}-(1[3-9]|[2-9]\d)-"), "", cells)
    seconds = _parsed(cells, "ISO8601")
    # Month names and 12-hour clocks are parsed one by one, and only with a four-digit year.
    worded = np.isnan(seconds) & matches(cells, r"(?i)^\d{4}[-/]|[a-z]{3}.*\b\d{4}\b")
    if worded.any():
        seconds[worded] = _parsed(cells.filter(worded), "mixed")
    return seconds


def _parsed(cells: pa.Array, time_format: str) -> Floats:
    import pandas as pd

    try:
        times = pd.to_datetime(cells.to_pandas(), format=time_format, utc=True, errors="coerce")
    except ValueError as error:
        raise InputError(f"--time-format {time_format!r} is not usable: {error}.") from error
    return np.array(parse_numbers(pa.array(times))[0])


def _as_iso(cells: pa.Array) -> pa.Array:
    """Timestamps if every cell is ISO 8601, which Arrow reads fast; otherwise the cells."""
    if matches(cells[:1], r"^\d{4}-\d\d-").any():
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                return cells.cast(pa.timestamp("us", zone))
    return cells
