"""Options for reading a file. Any that is not given is worked out from the file."""

from dataclasses import dataclass

from dlsrank.errors import InputError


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
    """Columns are given by name or by position from 1; "none" leaves out the rating or the time."""

    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    time_format: str | None = None

    @property
    def names_a_column(self) -> bool:
        """Whether a column is given by name, so that the file must have a header."""
        given = self.user_column, self.item_column, self.rating_column, self.time_column
        return any(name not in (None, "none") and not str(name).isdecimal() for name in given)
