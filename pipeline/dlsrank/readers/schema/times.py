"""From times as people write them to epoch seconds, kept to the microsecond."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans, Floats
from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.schema.cells import (
    are_slips,
    decoded,
    is_missing,
    is_number,
    matches,
    parse_numbers,
)

# The forms that a column of quantities can have. Models store them.
NUMBERS, DATES, DAY_FIRST, MONTH_FIRST = "numbers", "dates", "day first", "month first"

_SPREADSHEET_DAYS = (25_569, 60_000)  # its numbers for 1970 and 2064
_LATEST_SECONDS = 1e11  # the year 5138; larger counts are of milli-, micro- or nanoseconds
_YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[/.-])(?P<second>\d{1,2})[/.-](?P<year>\d{4})\b,?"
_SHORT_YEAR = r"^(\d\d?/\d\d?/)(\d\d)\b"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.][12]\d{3}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?-{_MONTH}-\d\d"
    rf"|\d\d?[-/.]\d\d?[-/.]9999|([a-z]+, )?(\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}})"
    r"(,?[ T]+\d\d?(:|\d|$).*)?\s*$"
)
_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_ALL_DIGITS = {"%Y%m%d": rf"^{_DAY}$", "%Y%m%d%H%M%S": rf"^{_DAY}[0-2]\d[0-5]\d[0-5]\d$"}
_REMEDY = (
    "Give the format, as in --time-format %d/%m/%Y, or another column with --time-column, or pass "
    "--time-column none."
)


@dataclass
class TimeParser:
    """Reads a column block by block. The first cells that show how to read it settle that for all.

    Most jobs never use the times, so an unreadable one is no error here: it becomes `problem`, and
    all later times are null. A time without a zone is taken as UTC.
    """

    _format: str | None
    _day_first: bool | None = None
    _in_days: bool | None = None
    _is_first: bool = True
    problem: str | None = None

    @property
    def day_first(self) -> bool | None:
        """The order of day and month, if it was given or the cells have shown it."""
        return self._day_first

    def agrees_with(self, other: "TimeParser") -> bool:
        """Whether both have learned the same of how to read the times."""
        return replace(self, problem=other.problem) == other

    def parse(self, raw: RawRows, cells: pa.Array) -> pa.Array:
        if self.problem is not None:
            return pa.nulls(len(cells), pa.float64())
        cells = decoded(cells)
        if self._is_first and len(cells):
            self._format, self._is_first = self._format or _digits_format(cells), False
        seconds, unread = self._seconds(cells, raw.decimal)
        if unread.any():
            row = int(unread.argmax())
            is_ambiguous = self._day_first is None and not self._format
            cause = (
                "may have the day or the month first"
                if is_ambiguous and matches(pa.array([str(cells[row])]), _YEAR_LAST)[0]
                else "cannot be read"
            )
            place = raw.place(int(raw.lines[row]))
            self.problem = f"{place}: the time {shown(cells[row])} {cause}. {_REMEDY}"
        known = np.isfinite(seconds)
        return pa.array(seconds.round(6), mask=None if known.all() else ~known)

    def _seconds(self, cells: pa.Array, decimal: str | None) -> tuple[Floats, Booleans]:
        """The seconds, with NaN where there are none, and a mask of the unreadable cells."""
        if self._format and pa.types.is_integer(cells.type):
            cells = cells.cast(pa.string())
        if cells.type == pa.string() and not self._format:
            cells = _as_iso(cells)
        values, written = parse_numbers(cells, likely=decimal)
        seconds = np.array(values)
        if cells.type == pa.string() and self._format:
            written |= ~np.isnan(seconds)
        if not pa.types.is_temporal(cells.type):
            seconds = self._in_seconds(seconds)
        if cells.type == pa.string() and written.any():
            coded = cells.filter(written).dictionary_encode()
            seconds[written] = self._dates(coded.dictionary)[coded.indices.to_numpy()]
        return seconds, np.isinf(seconds) | (written & np.isnan(seconds))

    def _in_seconds(self, counts: Floats) -> Floats:
        if self._in_days is None and len(known := counts[np.isfinite(counts)]):
            self._in_days = are_spreadsheet_days(known)
        if self._in_days:
            counts = ((counts - _SPREADSHEET_DAYS[0]) * 86_400).round(3)
        for _ in range(0 if self._in_days else 3):
            if not (is_finer := np.abs(counts) >= _LATEST_SECONDS).any():
                return counts
            counts[is_finer] /= 1000
        counts[np.abs(counts) >= _LATEST_SECONDS] = np.inf
        return counts

    def _dates(self, cells: pa.Array) -> Floats:
        if self._format:
            return parse_dates(cells, self._format)
        if self._day_first is None:
            self._day_first = _shows_day_first([cells])
        return _date_seconds(cells, self._day_first)


def are_spreadsheet_days(values: Floats) -> bool:
    return bool(_SPREADSHEET_DAYS[0] < values.min() and values.max() < _SPREADSHEET_DAYS[1])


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


def ordered_form(first: pa.Array, column: Iterable[pa.Array]) -> str:
    """The form of a column of dates. It is read only as far as the first day above 12."""
    first = decoded(first)
    if first.type != pa.string() or not matches(first, _YEAR_LAST).any():
        return DATES
    day_first = _shows_day_first(c for c in map(decoded, column) if c.type == pa.string())
    return DATES if day_first is None else DAY_FIRST if day_first else MONTH_FIRST


def dates(raw: RawRows, cells: pa.Array, column: str, form: str) -> pa.Array:
    """Cells as epoch seconds, null where missing. Cells that are not dates are flagged in `raw`."""
    cells = decoded(cells)
    if is_dated((typed := _as_iso(cells) if cells.type == pa.string() else cells).type):
        return parse_numbers(typed)[0]
    coded = cells.cast(pa.string()).fill_null("").dictionary_encode()
    spelled, rows = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
    if form == DATES and (doubtful := matches(spelled, f"{_YEAR_LAST}|{_SHORT_YEAR}")[rows]).any():
        row = int(doubtful.argmax())
        raise InputError(
            f"{raw.place(int(raw.lines[row]))}: {shown(cells[row])} in column {shown(column)} "
            "may have the day or the month first. Write dates like 2020-12-31, or tell fit and "
            "predict which it is, with --day-first or --month-first."
        )
    written = pc.if_else(matches(spelled, _DATE), spelled, "")
    # As in POSIX, the years 69 to 99 are those of the last century.
    for years, century in (r"69|[7-9]\d", 19), (r"\d\d", 20):
        short = rf"^(\d\d?/\d\d?/|\d\d?-\pL+\.?-)({years})\b"
        written = pc.replace_substring_regex(written, short, rf"\1{century}\2")
    seconds = _date_seconds(written, None if form == DATES else form == DAY_FIRST)
    order = "" if form == DATES else f" with the {form} (see --day-first and --month-first)"
    raw.flag(
        (np.isnan(seconds) & ~is_missing(spelled))[rows],
        lambda row: f"{shown(cells[row])} in column {shown(column)} is not a date{order}",
    )
    return pa.array(seconds[rows], from_pandas=True)


def parse_dates(cells: pa.Array, time_format: str) -> Floats:
    """Epoch seconds, NaN where a cell does not fit the format. A time without a zone is UTC."""
    import pandas as pd

    try:
        times = pd.to_datetime(cells.to_pandas(), format=time_format, utc=True, errors="coerce")
    except ValueError as error:
        raise InputError(f"--time-format {time_format!r} is not usable: {error}.") from error
    return np.array(parse_numbers(pa.array(times))[0])


def is_dated(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _shows_day_first(column: Iterable[pa.Array]) -> bool | None:
    """A day above 12 shows the order. Failing that, dates with points have the day first."""
    has_points = False
    for cells in column:
        if len(found := pc.extract_regex(cells, _YEAR_LAST).drop_null()):
            first, second = (
                pc.sum(pc.greater(found.field(part).cast(pa.int8()), 12)).as_py()
                for part in ("first", "second")
            )
            if first or second:
                return bool(first >= second)
            has_points = found.field("mark")[0].as_py() == "."
    return has_points or None


def _date_seconds(cells: pa.Array, day_first: bool | None) -> Floats:
    if day_first is not None:
        order = r"\4-\3-\1" if day_first else r"\4-\1-\3"
        cells = pc.replace_substring_regex(cells, _YEAR_LAST, order)
        cells = pc.if_else(matches(cells, r"^\d{4}-(1[3-9]|[2-9]\d)-"), "", cells)
    seconds = parse_dates(cells, "ISO8601")
    # Month names and 12-hour clocks are parsed one by one, and only with a four-digit year.
    worded = np.isnan(seconds) & matches(cells, r"(?i)^\d{4}[-/]|[a-z]{3}.*\b\d{4}\b")
    seconds[worded] = parse_dates(cells.filter(worded), "mixed")
    return seconds


def _digits_format(cells: pa.Array) -> str | None:
    """The format of dates like 20200403, which would otherwise pass for epoch times."""
    if cells.type != pa.string() and not pa.types.is_integer(cells.type):
        return None
    texts = cells.cast(pa.string())
    texts = texts.filter(matches(texts, r"\d"))
    fits = (name for name, pattern in _ALL_DIGITS.items() if matches(texts, pattern).all())
    return next(fits, None) if len(texts) else None


def _as_iso(cells: pa.Array) -> pa.Array:
    """Timestamps if every cell is ISO 8601, which Arrow reads fast; otherwise the cells."""
    if matches(cells[:1], r"^\d{4}-\d\d-").any():
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                return cells.cast(pa.timestamp("us", zone))
    return cells
