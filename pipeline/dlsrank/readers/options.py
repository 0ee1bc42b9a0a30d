"""Options for reading a file. Any that is not given is worked out from the file."""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dlsrank.errors import InputError
from dlsrank.storage.log_schema import ROLES, Condition


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read delimited text, and how many unreadable rows to put up with."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    day_first: bool | None = None  # for dates like 01/02/2020
    max_bad_rows: int = 0
    bad_rows_file: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.delimiter is not None and (
            not self.delimiter or set(self.delimiter) & set('"\r\n')
        ):
            raise InputError(
                f"--delimiter {self.delimiter!r} cannot separate cells. Try ';' or tab."
            )
        if self.max_bad_rows < 0:
            raise InputError("--max-bad-rows must be 0 or more.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is unknown. Use a name like utf-8 or cp1252."
            ) from None


@dataclass(frozen=True, kw_only=True)
class RatingsOptions(TableOptions):
    """Columns are given by name or by position from 1, and all but the ids may be "none".

    A user, an item or a time may lie in several columns, as in "artist+track".
    """

    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    time_format: str | None = None
    event_column: str | None = None
    event_weights: str | Mapping[str, float] | None = None
    repeats: str | None = None  # "latest" or "sum"
    where: str | Sequence[str] | None = None  # like "status=paid,shipped" or "status!=cancelled"
    missing_id: Any = None  # one or several ids that mean nobody or no item, or "none"
    items: Any = None  # a catalogue's path, or a dataframe, which is held as an Arrow table
    items_id_column: str | None = None  # of the catalogue
    title_column: str | None = None  # of the catalogue, or else of the log

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.repeats not in (None, "latest", "sum"):
            raise InputError(f"--repeats takes latest or sum, not {self.repeats!r}.")
        parsed_weights(self.event_weights)
        for name in "where", "missing_id":  # one spelling, since options are compared
            given = getattr(self, name)
            is_one = isinstance(given, str) or not isinstance(given, Iterable)
            values = () if given is None else tuple(map(str, [given] if is_one else given))
            object.__setattr__(self, name, values or None)
        parsed_conditions(self.where)
        if isinstance(self.items, os.PathLike):
            object.__setattr__(self, "items", os.fspath(self.items))
        elif not isinstance(self.items, str | list | tuple | None):
            from dlsrank.readers.formats.columnar import FrameParser  # Arrow is slow to import

            # Options are compared, which dataframes do not allow.
            object.__setattr__(self, "items", FrameParser(self.items).table())

    @property
    def columns(self) -> dict[str, str]:
        """Those that are given, by role."""
        given = {role: getattr(self, f"{role}_column") for role in ROLES}
        return {role: str(name) for role, name in given.items() if name is not None}

    @property
    def names_a_column(self) -> bool:
        """Whether a column is given by name, so that the file must have a header."""
        given = [*self.columns.values(), *(c.column for c in parsed_conditions(self.where))]
        return not all(re.fullmatch(r"none|[\d+]+", name) for name in given)


def parsed_conditions(where: Iterable[str] | None) -> list[Condition]:
    conditions = []
    for text in where or ():
        if not (found := re.fullmatch(r"(.+?)\s*(!=|==?)(.*)", text.strip())):
            raise InputError(
                f"--where takes a column and its values, like status=paid,shipped or "
                f"status!=cancelled, not {text!r}."
            )
        values = [
            value.strip() for value in next(csv.reader([found[3]], skipinitialspace=True)) or [""]
        ]
        conditions.append(Condition(found[1], found[2] != "!=", values))
    return conditions


def missing_ids(given: Iterable[str], role: str) -> list[str]:
    """Those of `--missing-id` that hold for a role. `user=0` leaves the item 0 alone."""
    other = "item=" if role == "user" else "user="
    return [t.removeprefix(f"{role}=") for t in given if t != "none" and not t.startswith(other)]


def parsed_weights(given: str | Mapping[str, float] | None) -> dict[str, float]:
    """Events' weights from a dict, or from text like ``purchase=5,view=1``."""
    try:
        if isinstance(given, str):
            pairs = [pair.rsplit("=", 1) for pair in given.strip(", ").split(",")]
            weights = {name.strip(): float(weight) for name, weight in pairs}
        else:
            weights = {str(name): float(weight) for name, weight in dict(given or {}).items()}
        if all(map(math.isfinite, weights.values())):
            return weights
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"--event-weights takes names with numbers, like purchase=5,view=1, not {given!r}."
    )
