"""Options for reading a file. Any that is not given is worked out from the file."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dlsrank.errors import InputError

ROLES = ("user", "item", "rating", "time", "event")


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
    """Columns are given by name or by position from 1, and all but the ids may be "none"."""

    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    time_format: str | None = None
    event_column: str | None = None
    event_weights: str | Mapping[str, float] | None = None
    repeats: str | None = None  # "latest" or "sum"
    items: Any = None  # a catalogue's path, or a dataframe, which is held as an Arrow table
    items_id_column: str | None = None  # of the catalogue
    title_column: str | None = None  # of the catalogue, or else of the log

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.repeats not in (None, "latest", "sum"):
            raise InputError(f"--repeats takes latest or sum, not {self.repeats!r}.")
        parsed_weights(self.event_weights)
        if isinstance(self.items, os.PathLike):
            object.__setattr__(self, "items", os.fspath(self.items))
        elif not isinstance(self.items, str | list | tuple | None):
            from dlsrank.readers.formats.columnar import FrameParser  # Arrow is slow to import

            # Options are compared, which dataframes do not allow.
            object.__setattr__(self, "items", FrameParser(self.items).table())

    @property
    def names_a_column(self) -> bool:
        """Whether a column is given by name, so that the file must have a header."""
        given = [getattr(self, f"{role}_column") for role in ROLES]
        return any(name not in (None, "none") and not str(name).isdecimal() for name in given)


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
