"""Decides which columns of a log hold the user, the item, the value, the time and the event."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import listed, shown
from dlsrank.readers.options import ROLES, RatingsOptions, parsed_weights
from dlsrank.readers.schema import times
from dlsrank.readers.schema.cells import decoded, looks_numeric, matches, parse_numbers
from dlsrank.readers.schema.names import (
    COUNTS,
    EVENT,
    EVENT_WEIGHTS,
    RATINGS,
    USUAL,
    VALUES,
    first_named,
    is_id,
    is_known,
    plain,
    title_column,
    words,
)
from dlsrank.readers.tables import TableReader

_IDS, _IN_ORDER = ROLES[:2], ROLES[:4]
_SAMPLE_ROWS = 2000
_ATTRIBUTES = frozenset({"price", "cost", "year", "age", "lat", "lon", "latitude", "longitude"})
_TIME_SPANS = (
    *((6.3e8 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)),  # from the epoch
    *((1990e4 * unit, 2040e4 * unit) for unit in (1, 1e6)),  # 20200403 and 20200403153000
    (32_874, 51_136),  # a spreadsheet's days
)


def find_roles(table: TableReader, options: RatingsOptions) -> tuple[dict[str, str], bool]:
    """The column of each role, in order, and whether position alone gave the user or the item.

    Options come first, then usual names, then what the cells hold. What is left in doubt is asked.
    """
    if table.label is not None or len(table.columns) < 2 or _is_split_at_decimals(table):
        raise InputError(
            f"{table.name} does not hold ratings, which need a column of users and one of items. "
            "If the cells were not split, name what separates them with --delimiter."
        )
    search = _Search(table, options)
    found = search.found
    if "item" not in found and not first_named(search.free, USUAL["item"]):
        search.refuse_matrix()
    guessed_header = table.is_untyped and table.has_header and table.options.header is None
    if guessed_header and all(str(getattr(options, f"{r}_column")).isdecimal() for r in found):
        _check_header(table)
    given = len(found)
    search.by_name()
    assumed, is_unnamed = not found.keys() >= set(_IDS), len(found) == given
    search.find_event()
    if not table.has_header or (assumed and is_unnamed and len(table.columns) <= len(_IN_ORDER)):
        search.by_position()
    else:
        search.by_elimination()
    return {role: found[role] for role in ROLES if role in found}, assumed


def repeats_of(roles: Mapping[str, str], options: RatingsOptions) -> str | None:
    """Whether repeats are a "sum" or the "latest" wins. None if the column's name does not tell."""
    if options.repeats:
        return options.repeats
    if "rating" not in roles or "event" in roles or plain(roles["rating"]) in COUNTS:
        return "sum"
    return "latest" if plain(roles["rating"]) in RATINGS else None


def item_details(
    table: TableReader, roles: Mapping[str, str], options: RatingsOptions
) -> dict[str, str]:
    """The log's own columns for the items' "title" and "imdb" number."""
    given = options.title_column
    if str(given) == "none" or (given is not None and options.items is not None):
        return {}
    if given is None:
        title = title_column([c for c in table.columns if c != roles["user"]], roles["item"])
    else:
        title = table.column(given, "--title-column")
    details = {"title": title, "imdb": first_named(table.columns, ["imdbid"])} if title else {}
    return {field: column for field, column in details.items() if column}


class _Search:
    """The roles `found` so far, and the ways to find more."""

    def __init__(self, table: TableReader, options: RatingsOptions) -> None:
        given = {role: getattr(options, f"{role}_column") for role in ROLES}
        self._table, self._options = table, options
        self._wanted = [role for role in ROLES if role in _IDS or str(given[role]) != "none"]
        self.found = {
            role: table.column(given[role], f"--{role}-column")
            for role in self._wanted
            if given[role] is not None
        }
        if len(set(self.found.values())) < len(self.found):
            raise InputError(f"{table.name}: one column is given two roles. Give each its own.")

    @property
    def free(self) -> list[str]:
        return [column for column in self._table.data_columns if column not in self.found.values()]

    def _lacks(self, role: str) -> bool:
        return role in self._wanted and role not in self.found

    @cached_property
    def _head(self) -> dict[str, pa.Array]:
        cells = self._table.head(self._table.columns).columns
        return {c: decoded(own) for c, own in zip(self._table.columns, cells, strict=True)}

    def _sample(self, column: str) -> pa.Array:
        """The column's first cells that are filled."""
        cells = self._head[column].drop_null()
        return (cells.filter(pc.not_equal(cells, "")) if _is_text(cells) else cells)[:_SAMPLE_ROWS]

    def _numbers(self, column: str) -> pa.Array | None:
        """None unless the column holds numbers."""
        cells = self._sample(column)
        return parse_numbers(cells)[0].drop_null() if looks_numeric(cells, None) else None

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
        if column := named or next(filter(self._holds_events, others), None):
            self.found["event"] = column
        elif self._options.event_weights:
            raise self._unclear("event")

    def _holds_events(self, column: str) -> bool:
        if not _is_text(cells := self._sample(column)):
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
            others = [column for column in self.free if not self._holds_dates(column)]
            if len(others) != len(missing):
                raise self._unclear(*missing)
            self.found.update(zip(missing, others, strict=True))
        dated = list(filter(self._holds_times, self.free)) if self._lacks("time") else []
        if len(dated) > 1:
            raise InputError(
                f"{self._table.name}: the columns {listed(dated)} all hold times. Choose the one "
                "that says when each row happened with --time-column, or pass --time-column none."
            )
        self.found.update(zip(["time"], dated, strict=False))
        if self._lacks("rating") and not ("event" in self.found and self._table.has_header):
            self._ask_for_value()

    def _ask_for_value(self) -> None:
        """Ratings under an unknown name must not be read as mere likes."""
        candidates = [
            column
            for column in self.free
            if not _is_attribute(column) and self._numbers(column)
            if not self._looks_like_time(column)
        ]
        if candidates:
            is_one = len(candidates) == 1
            raise InputError(
                f"{self._table.name}: no column is named as a rating or a count, but "
                f"{listed(candidates)} {'holds' if is_one else 'hold'} numbers. If "
                f"{'that' if is_one else 'one of them'} says how much the user liked or used the "
                f"item, pass --rating-column {shown(candidates[0]) if is_one else 'NAME'}. If all "
                "rows count alike, pass --rating-column none."
            )

    def _holds_dates(self, column: str) -> bool:
        return bool(times.form_of(self._sample(column)) == times.DATES)

    def _holds_times(self, column: str) -> bool:
        """Dates, or numbers that all lie from 1990 to 2040 in one way of counting time."""
        if self._holds_dates(column):
            return True
        if _is_attribute(column) or not (numbers := self._numbers(column)):
            return False
        low, high = (values := np.asarray(numbers)).min(), values.max()
        return any(first <= low and high < last for first, last in _TIME_SPANS)

    def _looks_like_time(self, column: str) -> bool:
        cells = self._sample(column)
        if _is_text(cells) and matches(cells[:1], r"^\d{1,4}[-/.]\d\d?[-/.]\d\d").any():
            return True
        values = np.asarray(parse_numbers(cells)[0].drop_null())
        return bool(len(values) and np.median(values) > 1e7) or self._holds_dates(column)

    def refuse_matrix(self) -> None:
        """A row per user and a column per item: read as a log, its ratings would become ids."""
        table, (first, *rest) = self._table, self._table.columns
        if len(rest) < 2 or any(is_known(c) or plain(c) in COUNTS for c in rest if len(rest) < 9):
            return
        if any(self._numbers(column) is None or self._holds_times(column) for column in rest[:50]):
            return
        users = self._head[first]
        is_listed = len(users) > 1 and not pa.types.is_nested(users.type)
        is_listed = is_listed and len(users.unique()) == len(users)
        if table.has_header:
            marks = (np.asarray(parse_numbers(self._head[column])[0]) for column in rest)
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
    return is_id(column) or not _ATTRIBUTES.isdisjoint(words(column).split())


def _is_text(cells: pa.Array) -> bool:
    return bool(cells.type == pa.string())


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
