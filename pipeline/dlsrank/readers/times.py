"""From times as people write them to epoch seconds, kept to the microsecond."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans, Floats
from dlsrank.readers.cells import decoded, matches, parse_dates, parse_numbers
from dlsrank.readers.chunks import Chunk, shown

_LATEST_SECONDS = 1e11  # the year 5138; larger counts are of milli-, micro- or nanoseconds
_YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[/.-])(?P<second>\d{1,2})[/.-](?P<year>\d{4})\b,?"
_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_ALL_DIGITS = {"%Y%m%d": rf"^{_DAY}$", "%Y%m%d%H%M%S": rf"^{_DAY}[0-2]\d[0-5]\d[0-5]\d$"}
_REMEDY = (
    "Give the format, as in --time-format %d/%m/%Y, or another column with --time-column, or pass "
    "--time-column none."
)


class TimeParser:
    """Reads a column chunk by chunk. A time without a zone is taken as UTC.

    Most jobs never use the times, so an unreadable one is no error here: it becomes `problem`, and
    all later times are null.
    """

    def __init__(self, time_format: str | None) -> None:
        self._format = time_format
        self._day_first: bool | None = None
        self._in_days: bool | None = None
        self._is_first = True
        self.problem: str | None = None

    def parse(self, chunk: Chunk, cells: pa.Array) -> pa.Array:
        if self.problem is not None:
            return pa.nulls(len(cells), pa.float64())
        cells = decoded(cells)
        if self._is_first and len(cells):
            self._format, self._is_first = self._format or _digits_format(cells), False
        seconds, unread = self._seconds(cells, chunk.decimal)
        if unread.any():
            row = int(unread.argmax())
            is_ambiguous = self._day_first is None and not self._format
            cause = (
                "may have the day or the month first"
                if is_ambiguous and matches(pa.array([str(cells[row])]), _YEAR_LAST)[0]
                else "cannot be read"
            )
            place = chunk.place(int(chunk.lines[row]))
            self.problem = f"{place}: the time {shown(cells[row])} {cause}. {_REMEDY}"
        return pa.array(seconds.round(6), mask=~np.isfinite(seconds))

    def _seconds(self, cells: pa.Array, decimal: str | None) -> tuple[Floats, Booleans]:
        """The seconds, NaN where there are none; and which cells were not empty for all that."""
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
        known = counts[np.isfinite(counts)]
        if self._in_days is None and len(known):
            self._in_days = bool(known.min() > 25_569 and known.max() < 60_000)
        if self._in_days:
            return ((counts - 25_569) * 86_400).round(3)  # a spreadsheet's day 25,569 is 1970
        for _ in range(3):
            counts[np.abs(counts) >= _LATEST_SECONDS] /= 1000
        counts[np.abs(counts) >= _LATEST_SECONDS] = np.inf
        return counts

    def _dates(self, cells: pa.Array) -> Floats:
        if self._format:
            return parse_dates(cells, self._format)
        cells = self._year_first(cells)
        seconds = parse_dates(cells, "ISO8601")
        # Month names and 12-hour clocks go one by one. Without a full year a date is a guess.
        worded = np.isnan(seconds) & matches(cells, r"(?i)^\d{4}-|[a-z]{3}.*\b\d{4}\b")
        seconds[worded] = parse_dates(cells.filter(worded), "mixed")
        return seconds

    def _year_first(self, cells: pa.Array) -> pa.Array:
        """Rewrite 31/12/2020 as 2020-12-31, once some date has shown which comes first."""
        found = pc.extract_regex(cells, _YEAR_LAST).drop_null()
        if self._day_first is None and len(found):
            first, second = (
                pc.max(found.field(part).cast(pa.int8())).as_py() for part in ("first", "second")
            )
            if first > 12 or second > 12 or found.field("mark")[0].as_py() == ".":
                self._day_first = first > 12 or second <= 12
        if self._day_first is None:
            return cells
        order = r"\4-\3-\1" if self._day_first else r"\4-\1-\3"
        rewritten = pc.replace_substring_regex(cells, _YEAR_LAST, order)
        return pc.if_else(matches(rewritten, r"^\d{4}-(1[3-9]|[2-9]\d)-"), "", rewritten)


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
