"""Decides which columns of a log hold the user, the item, the value, the time and the event."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import listed
from dlsrank.readers.options import RatingsOptions, parsed_weights
from dlsrank.readers.schema import questions, times
from dlsrank.readers.schema.cells import as_text, looks_numeric, matches, parse_numbers
from dlsrank.readers.schema.names import (
    COUNT_WORDS,
    COUNTS,
    EVENT,
    EVENT_WEIGHTS,
    RATING_WORDS,
    RATINGS,
    USUAL,
    VALUES,
    first_named,
    has_word,
    is_flag,
    is_id,
    is_known,
    plain,
    same_column,
    title_column,
)
from dlsrank.readers.schema.sample import LogSample
from dlsrank.readers.tables import TableReader
from dlsrank.storage.log_schema import ROLES, TimeStyle

Roles: TypeAlias = dict[str, list[str]]

_IDS, _IN_ORDER = ROLES[:2], ROLES[:4]
_SAMPLE_ROWS = 2000
_DATE_START = r"^\d{1,4}[-/.]\d\d?[-/.]\d\d"
_ATTRIBUTES = frozenset({"price", "cost", "year", "age", "lat", "lon", "latitude", "longitude"})
_TIME_SPANS = (
    *((6.3e8 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)),  # from the epoch
    *((1990e4 * unit, 2040e4 * unit) for unit in (1, 1e6)),  # 20200403 and 20200403153000
    (32_874, 51_136),  # a spreadsheet's days
)


def find_roles(sample: LogSample, options: RatingsOptions) -> tuple[Roles, bool]:
    """The columns of each role, in order, and whether position alone gave the user or the item.

    Options come first, then usual names, then what the cells hold. What is left in doubt is asked.
    """
    table = sample.table
    if table.label is not None or len(table.columns) < 2 or _is_split_at_decimals(table):
        raise InputError(
            f"{table.name} does not hold ratings, which need a column of users and one of items. "
            "If the cells were not split, name what separates them with --delimiter."
        )
    search = _Search(sample, options)
    found = search.found
    if "item" not in found and not first_named(search.free, USUAL["item"]):
        questions.refuse_lines_of_items(sample)
        search.refuse_matrix()
    guessed_header = table.is_untyped and table.has_header and table.options.header is None
    if guessed_header and not options.names_a_column:
        _check_header(table)
    given = len(found)
    search.by_name()
    assumed, is_unnamed = not found.keys() >= set(_IDS), len(found) == given
    search.find_event()
    if not table.has_header or (assumed and is_unnamed and len(table.columns) <= len(_IN_ORDER)):
        search.by_position()
    else:
        search.by_elimination()
    return {r: [found[r], *search.further.get(r, [])] for r in ROLES if r in found}, assumed


def repeats_of(roles: Mapping[str, Sequence[str]], given: str | None) -> str | None:
    """Whether repeats are a "sum" or the "latest" wins. None if the column's name does not tell."""
    if given or "rating" not in roles or "event" in roles:
        return given or "sum"
    name = roles["rating"][0]
    if plain(name) in COUNTS or has_word(name, COUNT_WORDS) or re.search("(?i)qty|quantity", name):
        return "sum"
    return "latest" if plain(name) in RATINGS or has_word(name, RATING_WORDS) else None


def item_details(table: TableReader, roles: Roles, options: RatingsOptions) -> dict[str, str]:
    """The log's own columns for the items' "title" and "imdb" number."""
    given = options.title_column
    if str(given) == "none" or (given is not None and options.items is not None):
        return {}
    if given is None:
        title = title_column(
            [c for c in table.columns if c not in roles["user"]], roles["item"][-1]
        )
    else:
        title = table.column(given, "--title-column")
    details = {"title": title, "imdb": first_named(table.columns, ["imdbid"])} if title else {}
    return {field: column for field, column in details.items() if column}


def clock_digits(sample: LogSample, column: str) -> int | None:
    """The `TimeStyle.clock_digits` of a column of times of day. None for any other column."""
    cells = sample.filled(column)[:_SAMPLE_ROWS]
    if not len(cells) or pa.types.is_nested(cells.type):
        return None
    lengths = pc.utf8_length(pc.replace_substring_regex(as_text(cells), r"\D.*", ""))
    digits = min(6, 2 * -(-(pc.max(lengths).as_py() or 1) // 2))
    return digits if np.isfinite(times.read_clock(cells, digits)).mean() > 0.9 else None


class _Search:
    """The first column of each role that is `found` so far, and the ways to find more."""

    def __init__(self, sample: LogSample, options: RatingsOptions) -> None:
        self._table, self._sample, self._options = sample.table, sample, options
        self._wanted = [r for r in ROLES if r in _IDS or options.columns.get(r) != "none"]
        given = {r: self._given(r) for r in self._wanted if r in options.columns}
        self.found = {role: columns[0] for role, columns in given.items()}
        self.further = {role: columns[1:] for role, columns in given.items()}
        if len(set(taken := [*chain(*given.values())])) < len(taken):
            raise InputError(
                f"{self._table.name}: one column is given two roles. Give each another."
            )

    def _given(self, role: str) -> list[str]:
        given = self._options.columns[role]
        is_one = role in ("rating", "event") or same_column(self._table.columns, given)
        names = [given] if is_one else given.split("+")
        return [self._table.column(name, f"--{role}-column") for name in names]

    @property
    def free(self) -> list[str]:
        taken = {*self.found.values(), *chain(*self.further.values())}
        return [column for column in self._table.data_columns if column not in taken]

    def _is_tested(self, column: str) -> bool:
        return any(condition.column == column for condition in self._sample.where)

    def _lacks(self, role: str) -> bool:
        return role in self._wanted and role not in self.found

    def _cells(self, column: str) -> pa.Array:
        return self._sample.filled(column)[:_SAMPLE_ROWS]

    def by_name(self) -> None:
        for role, usual in (USUAL | {"rating": VALUES}).items():
            if self._lacks(role) and (column := first_named(self.free, usual)):
                self.found[role] = column

    def find_event(self) -> None:
        """Ratings say what users think, so only other logs are searched for kinds of event."""
        is_rated = plain(self.found.get("rating", "")) in RATINGS
        if not self._lacks("event") or (is_rated and not self._options.event_weights):
            return
        # An "event" may also be what was booked, so the name counts only beside an item.
        named = first_named(self.free, EVENT) if "item" in self.found else None
        others = self.free[sum(map(self._lacks, _IDS)) :]
        others = [c for c in others if not (self._is_tested(c) and questions.is_status(c))]
        if column := named or next(filter(self._holds_events, others), None):
            self.found["event"] = column
        elif self._options.event_weights:
            raise self._unclear("event")

    def _holds_events(self, column: str) -> bool:
        if (cells := self._cells(column)).type != pa.string():
            return False
        usual = EVENT_WEIGHTS.keys() | map(plain, parsed_weights(self._options.event_weights))
        kinds = pc.value_counts(cells).to_pylist()
        return 2 * sum(k["counts"] for k in kinds if plain(k["values"]) in usual) > len(cells)

    def by_position(self) -> None:
        """User, item, rating and time. In a log of other columns, only the ids go by position."""
        columns, order = self._table.data_columns, list(_IN_ORDER)
        is_dated_early = any(self._holds_dates(c) for c in columns[:2] if c in self.free)
        if len(columns) > 2 and (is_dated_early or "event" in self.found):
            if not is_dated_early:
                self.found.update(zip(filter(self._lacks, _IDS), self.free, strict=False))
            self.by_elimination()
            return
        if len(columns) > 2 and self._looks_like_time(columns[2]):
            order[2:] = ["time", "rating"]
        usual = {role: c for role, c in zip(order, columns, strict=False) if role in self._wanted}
        for role, column in usual.items():
            if column in self.free:
                self.found.setdefault(role, column)
        self.found.update(zip(list(filter(self._lacks, usual)), self.free, strict=False))
        if any(map(self._lacks, _IDS)):
            name = self._table.name
            raise InputError(f"{name} has no columns left for both the user and the item.")

    def by_elimination(self) -> None:
        if missing := list(filter(self._lacks, _IDS)):
            others = [c for c in self.free if not self._is_tested(c) and not self._holds_dates(c)]
            if len(others) != len(missing):
                raise self._unclear(*missing)
            self.found.update(zip(missing, others, strict=True))
        if self._lacks("time") and (dated := self._dated()):
            self.found["time"] = self._only_time(dated)
        if "time" in self.found and "time" not in self._options.columns:
            self._pair_date_and_time()
        if "rating" in self._wanted and "rating" not in self._options.columns:
            self._ask_for_value()

    def _dated(self) -> list[str]:
        return [column for column in self.free if not is_flag(column) and self._holds_times(column)]

    def _only_time(self, dated: list[str]) -> str:
        if len(dated) > 1:
            raise InputError(
                f"{self._table.name}: the columns {listed(dated)} all hold times. Choose the one "
                "that says when each row happened with --time-column, or pass --time-column none."
            )
        return dated[0]

    def _pair_date_and_time(self) -> None:
        """The date and the time of day may stand apart, and either may have been found."""
        date = time = self.found["time"]
        if not self.free:
            return
        if self._sample.has_type(date, "M") or self._holds_times(date):
            clock = first_named(self.free, [plain(date).replace("date", "time")])
        else:
            cells, dated = self._cells(time), self._dated()
            has_colon = not pa.types.is_nested(cells.type) and matches(as_text(cells), ":").any()
            is_clock = dated and (has_colon or clock_digits(self._sample, time))
            named = first_named(dated, [plain(time).replace("time", "date"), *USUAL["time"]])
            self.found["time"] = date = named or (self._only_time(dated) if is_clock else time)
            clock = None if date == time else time
        if clock and clock_digits(self._sample, clock):
            seconds = times.read_times([self._cells(date)], TimeStyle(day_first=True)).seconds
            if not (seconds % 86_400 > 0).any():
                self.further["time"] = [clock]

    def _ask_for_value(self) -> None:
        """Ratings under an unknown name must not be read as likes, nor a second count ignored."""
        names = [c for c in self.free if not _is_attribute(c) and not is_flag(c)]
        # A condition that leaves one value has explained its column.
        names = [c for c in names if not self._is_tested(c) or len(self._cells(c).unique()) > 1]
        filled = self._sample.filled
        event = self.found.get("event") if self._table.has_header else None
        if value := self.found.get("rating"):
            is_count = plain(value) in COUNTS
            names = [c for c in names if is_count and plain(c) in COUNTS and plain(c) != "weight"]
        elif event:
            telling = {"value", "score", *COUNT_WORDS, *RATING_WORDS}
            names = [column for column in names if has_word(column, telling)]
            filled = self._sample.first_filled  # a rare kind of event may be alone in having one
        names = [column for column in names if _numbers(filled(column))]
        if candidates := [column for column in names if not self._looks_like_time(column)]:
            raise questions.which_value(self._sample, candidates, value, event)

    def _holds_dates(self, column: str) -> bool:
        return bool(times.form_of(self._cells(column)) == times.DATES)

    def _holds_times(self, column: str) -> bool:
        """Dates, or numbers that all lie from 1990 to 2040 in one way of counting time."""
        if self._holds_dates(column):
            return True
        if _is_attribute(column) or not (numbers := _numbers(self._cells(column))):
            return False
        low, high = (values := np.asarray(numbers)).min(), values.max()
        return any(first <= low and high < last for first, last in _TIME_SPANS)

    def _looks_like_time(self, column: str) -> bool:
        cells = self._cells(column)
        if cells.type == pa.string() and matches(cells[:1], _DATE_START).any():
            return True
        values = np.asarray(parse_numbers(cells)[0].drop_null())
        return bool(len(values) and np.median(values) > 1e7) or self._holds_dates(column)

    def refuse_matrix(self) -> None:
        """A row per user and a column per item: read as a log, its ratings would become ids."""
        table, (first, *rest) = self._table, self._table.columns
        if len(rest) < 2 or any(is_known(c) or plain(c) in COUNTS for c in rest if len(rest) < 9):
            return
        if any(_numbers(self._cells(c)) is None or self._holds_times(c) for c in rest[:50]):
            return
        users = self._sample.head(first)
        is_listed = len(users) > 1 and not pa.types.is_nested(users.type)
        is_listed = is_listed and len(users.unique()) == len(users)
        if table.has_header:
            marks = (np.asarray(parse_numbers(self._sample.head(column))[0]) for column in rest)
            is_matrix = is_listed and (len(rest) > 4 or not any((m > 10).any() for m in marks))
        else:  # a header of items' ids passes for a row
            corner = str(users[0]) if len(users) else ""
            is_matrix = len(rest) > 3 or (is_listed and (not corner or is_known(corner)))
        if is_matrix:
            raise InputError(
                f"{table.name} looks like a wide matrix, with a row per user and a column per "
                "item. Make it a row per rating, as with pandas.read_csv(FILE, index_col=0).stack()"
                ".dropna().rename_axis(['user', 'item']).rename('rating').to_csv('long.csv'), "
                "and then pass --unrated-value 0 if 0 marks an empty cell. If it has a row per "
                "rating already, name its columns with --user-column and --item-column."
            )

    def _unclear(self, *roles: str) -> InputError:
        return InputError(
            f"{self._table.name}: no column is clearly the {' or the '.join(roles)}. Its columns "
            f"are {listed(self._table.columns)}; choose with "
            f"{' and '.join(f'--{role}-column' for role in roles)}."
        )


def _is_attribute(column: str) -> bool:
    """Whether the name rules out both the time and the user's interest."""
    return is_id(column) or has_word(column, _ATTRIBUTES)


def _numbers(cells: pa.Array) -> pa.Array | None:
    """None unless the first cells hold numbers."""
    cells = cells[:_SAMPLE_ROWS]
    return parse_numbers(cells)[0].drop_null() if looks_numeric(cells, None) else None


def _is_split_at_decimals(table: TableReader) -> bool:
    """Whether rows like `1 2 3,5` were split at their comma, and would pass for liked items."""
    if table.has_header or len(table.columns) > 2 or table.options.delimiter:
        return False
    first, second = table.head(table.columns).columns
    fits = matches(first, r"^\S+ +\S+ +-?\d+$") & matches(second, r"^\d+$")
    return bool(len(fits) and fits.all())


def _check_header(table: TableReader) -> None:
    """Any text may be an id. So a header needs a usual name, or a word above ratings or times."""
    columns = table.columns
    if table.numbers_rows(columns[0]) or any(map(is_known, columns)):
        return
    if all(name[0].isdigit() for name in columns[2:]):
        raise InputError(
            f"{table.name}: the row that starts {listed(columns[:2])} may name the columns, or "
            "hold a user and an item. Say which, with --header or --no-header."
        )
