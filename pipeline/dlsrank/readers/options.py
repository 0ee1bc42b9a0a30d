"""Options for reading a file. Any that is not given is worked out from the file."""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dlsrank.errors import InputError
from dlsrank.keywords import option, several
from dlsrank.storage.log_schema import ROLES, Condition

reading_option = partial(option, panel="Reading")
pairs_option = partial(option, panel="Pairs")


def _column(role: str, more: str = "") -> Any:
    return reading_option(None, f"The {role} column, by name or position from 1{more}.", "COL")


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read delimited text, and how many unreadable rows to put up with."""

    encoding: str | None = reading_option(None, "The text encoding, like cp1250.")
    delimiter: str | None = reading_option(None, "What separates the fields, like ; or tab.")
    decimal: str | None = reading_option(None, "The decimal mark: a point or a comma.")
    header: bool | None = reading_option(None, "Whether the first row names the columns.")
    day_first: bool | None = reading_option(
        None, "The order in dates like 01/02/2020.", names=["--day-first/--month-first"]
    )
    max_bad_rows: int = reading_option(
        0, "Set this many unreadable rows aside, in <out>.bad-rows.csv.", min=0
    )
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

    A user, an item or a time may lie in several columns, as in "artist+track". `items` is a
    path or a dataframe. `title_column` is in that catalogue, or else in the log.
    """

    user_column: str | None = _column("user", ". A+B makes one id from two columns")
    item_column: str | None = _column("item", ". A+B makes one id, as in artist+track")
    rating_column: str | None = _column("rating or count", ", or none")
    time_column: str | None = _column("time", ", A+B or none")
    time_format: str | None = reading_option(
        None, "How dates are written, like %d/%m/%Y. With %s, all numbers are seconds."
    )
    event_column: str | None = _column("event", ", or none")
    event_weights: str | Mapping[str, float] | None = reading_option(
        None,
        "What events are worth, like purchase=10,quote=2. Others keep their usual weights.",
        "WEIGHTS",
    )
    repeats: str | None = reading_option(
        None,
        "Of one user's rows for an item, take the latest or the sum. By default ratings take the "
        "latest, and counts and events the sum.",
        "latest|sum",
    )
    where: str | Sequence[str] | None = reading_option(
        None,
        "Keep only rows like status=paid,shipped or status!=void. May repeat, and a row must then "
        "meet all.",
        "TEST",
    )
    missing_id: Any = reading_option(
        None,
        "Skip the rows whose user or item is this, like 0, or user=0 to spare item 0. May repeat; "
        "none says that all other ids are real.",
        "VALUE",
        type=list[str],
    )
    items: Any = reading_option(
        None, "A catalogue: ids, with titles, tags, numbers or text.", "FILE"
    )
    items_id_column: str | None = _column("catalogue's id", ", or A+B")
    title_column: str | None = _column("title", ", or none")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.repeats not in (None, "latest", "sum"):
            raise InputError(f"--repeats takes latest or sum, not {self.repeats!r}.")
        parsed_weights(self.event_weights)
        for name in "where", "missing_id":  # as tuples of text, so equal options compare equal
            given = getattr(self, name)
            values = () if given is None else tuple(map(str, several(given)))
            object.__setattr__(self, name, values or None)
        parsed_conditions(self.where)
        if isinstance(self.items, os.PathLike):
            object.__setattr__(self, "items", os.fspath(self.items))
        elif not isinstance(self.items, str | list | tuple | None):
            from dlsrank.readers.formats.columnar import FrameParser  # Arrow is slow to import

            # An Arrow table can be compared with ==, as options are. A dataframe cannot.
            object.__setattr__(self, "items", FrameParser(self.items).table())

    @property
    def columns(self) -> dict[str, str]:
        """The columns that are given, by role."""
        given = {role: getattr(self, f"{role}_column") for role in ROLES}
        return {role: str(name) for role, name in given.items() if name is not None}

    @property
    def names_a_column(self) -> bool:
        """Whether a column is given by name, so that the file must have a header."""
        given = [*self.columns.values(), *(c.column for c in parsed_conditions(self.where))]
        return not all(re.fullmatch(r"none|[\d+]+", name) for name in given)


@dataclass(frozen=True)
class PairColumns:
    """The columns of a table of comparisons, by name or position, where their names do not tell."""

    first: str | None = pairs_option(None, "The first item, or the winner.", "COLUMN")
    second: str | None = pairs_option(None, "The second item, or the loser.", "COLUMN")
    outcome: str | None = pairs_option(
        None, "How the first item did; none if it always won.", "COLUMN"
    )
    outcomes: str | None = pairs_option(
        None, "signed, or the spellings of WIN,LOSS,DRAW, like 1,2,X.", "CODES"
    )
    weight: str | None = option(None, "How many comparisons each row counts as.", "COLUMN")
    wins: str | None = pairs_option(
        None, "The columns that count each item's wins, and perhaps draws.", "A,B"
    )
    scores: str | None = pairs_option(
        None, "The columns of each item's score. The higher wins.", "A,B"
    )

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if isinstance(given, list | tuple):
                object.__setattr__(self, name, ",".join(map(str, given)))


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
    """The values of `--missing-id` that apply to a role. `user=0` does not apply to item 0."""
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
