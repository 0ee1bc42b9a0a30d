"""Decides which columns of a ratings file hold the user, the item, the rating and the time."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers.cells import decoded, looks_numeric, matches, parse_numbers
from dlsrank.readers.names import COUNTS, TITLE, USUAL, first_named, is_known, plain
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.raw import listed, shown
from dlsrank.readers.tables import TableReader

ROLES = ("user", "item", "rating", "time")


def find_roles(table: TableReader, options: RatingsOptions) -> tuple[dict[str, str], bool]:
    """The column of each role, in order, and whether position alone gave the user or the item."""
    if table.label is not None or len(table.columns) < 2 or _is_split_at_decimals(table):
        raise InputError(
            f"{table.name} does not hold ratings, which need a column of users and one of items. "
            "If the cells were not split, name what separates them with --delimiter."
        )
    given = {role: getattr(options, f"{role}_column") for role in ROLES}
    wanted = [role for role in ROLES if role in ROLES[:2] or str(given[role]) != "none"]
    found = {
        role: table.column(given[role], f"--{role}-column")
        for role in wanted
        if given[role] is not None
    }
    guessed_header = table.is_delimited and table.has_header and table.options.header is None
    if guessed_header and all(str(given[role]).isdecimal() for role in found):
        _check_header(table)
    if len(set(found.values())) < len(found):
        raise InputError(f"{table.name}: one column is given two roles. Give each its own.")
    named = {}
    for role in wanted:
        if role not in found and (column := first_named(_free(table, found), USUAL[role])):
            found[role] = named[role] = column
    assumed = not {"user", "item"} <= found.keys()
    if not table.has_header or (assumed and not named and len(table.columns) <= len(ROLES)):
        _by_position(table, found, wanted)
    else:
        _by_elimination(table, found, wanted)
    return {role: found[role] for role in ROLES if role in found}, assumed


def repeats_of(roles: Mapping[str, str], options: RatingsOptions) -> str | None:
    """Whether repeats are a "sum" or the "latest" wins. None if the column's name does not tell."""
    if options.repeats:
        return options.repeats
    if "rating" not in roles or "event" in roles or plain(roles["rating"]) in COUNTS:
        return "sum"
    return "latest" if plain(roles["rating"]) in set(USUAL["rating"]) - {"value", "label"} else None


def item_details(
    table: TableReader, roles: Mapping[str, str], options: RatingsOptions
) -> dict[str, str]:
    """The log's own columns for the items' "title" and "imdb" number."""
    if options.items is not None or str(options.title_column) == "none":
        return {}
    if options.title_column is not None:
        title: str | None = table.column(options.title_column, "--title-column")
    else:
        free = [column for column in table.columns if column != roles["user"]]
        title = first_named(free, (*TITLE, "name", "description"))
    details = {"title": title, "imdb": first_named(table.columns, ["imdbid"])} if title else {}
    return {field: column for field, column in details.items() if column}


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


def _free(table: TableReader, found: dict[str, str]) -> list[str]:
    return [column for column in table.data_columns if column not in found.values()]


def _by_position(table: TableReader, found: dict[str, str], wanted: list[str]) -> None:
    columns = table.data_columns
    order = list(ROLES)
    if len(columns) > 2 and _looks_like_time(table.head(columns[2:3]).columns[0]):
        order[2:] = ["time", "rating"]
    usual = {role: column for role, column in zip(order, columns, strict=False) if role in wanted}
    for role, column in usual.items():
        if column not in found.values():
            found.setdefault(role, column)
    displaced = [role for role in usual if role not in found]
    found.update(zip(displaced, _free(table, found), strict=False))
    if not {"user", "item"} <= found.keys():
        raise InputError(f"{table.name} has no columns left for both the user and the item.")


def _by_elimination(table: TableReader, found: dict[str, str], wanted: list[str]) -> None:
    missing, free = [role for role in ROLES[:2] if role not in found], _free(table, found)
    if missing and len(missing) != len(free):
        options = " and ".join(f"--{role}-column" for role in missing)
        raise InputError(
            f"{table.name}: no column is clearly the {' or the '.join(missing)}. Its columns are "
            f"{listed(table.columns)}; choose with {options}."
        )
    found.update(zip(missing, free, strict=False))
    if "rating" in found or "rating" not in wanted:
        return
    # Ratings under an unknown name must not be read as mere likes, which would spoil every result.
    for column in _free(table, found):
        head = table.head([column])
        cells = head.columns[0]
        if plain(column).endswith(("id", "year")) or _looks_like_time(cells):
            continue
        if looks_numeric(cells, head.decimal) and parse_numbers(cells)[0].null_count < len(cells):
            raise InputError(
                f"{table.name}: no column is named as the rating, but {shown(column)} holds "
                f"numbers. Pass --rating-column {shown(column)}, or --rating-column none if each "
                "row is just a liked item."
            )


def _looks_like_time(cells: pa.Array) -> bool:
    cells = decoded(cells)
    if cells.type == pa.string() and matches(cells[:1], r"^\d{1,4}[-/.]\d\d?[-/.]\d\d").any():
        return True
    values = np.asarray(parse_numbers(cells)[0].drop_null())
    return bool(len(values) and np.median(values) > 1e7)
