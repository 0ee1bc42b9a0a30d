"""The argument and the options of every command that reads RATINGS."""

from dataclasses import asdict, dataclass
from typing import Annotated

import typer

from dlsrank.cli.common import option
from dlsrank.datasets.options import Filters, IngestOptions, epoch_seconds
from dlsrank.readers.options import RatingsOptions

Ratings = Annotated[
    str,
    typer.Argument(
        help="A text or Parquet file, a glob or folder of them, a MovieLens folder or zip, "
        "a store, or the word sample.",
        show_default=False,
    ),
]
_READ, _KEEP = "Reading ratings", "Filters"


def _column(role: str, more: str = "") -> object:
    return option(f"The {role} column, by name or position from 1{more}.", _READ, metavar="COL")


@dataclass(frozen=True)
class Reading:
    user_column: Annotated[str | None, _column("user")] = None
    item_column: Annotated[str | None, _column("item")] = None
    rating_column: Annotated[str | None, _column("rating", ", or none")] = None
    time_column: Annotated[str | None, _column("time", ", or none")] = None
    time_format: Annotated[str | None, option("How dates are written, like %d/%m/%Y.", _READ)] = (
        None
    )
    unrated_value: Annotated[
        str | None, option("The rating that means 'not rated', or none.", _READ, metavar="NUMBER")
    ] = None
    encoding: Annotated[str | None, option("The text encoding, like cp1250.", _READ)] = None
    delimiter: Annotated[str | None, option("What separates the fields.", _READ)] = None
    decimal: Annotated[str | None, option("The decimal mark.", _READ)] = None
    header: Annotated[
        bool | None, option("Whether the first row names the columns.", _READ, show_default=False)
    ] = None
    max_bad_rows: Annotated[
        int, option("Set this many unreadable rows aside, in <out>.bad-rows.csv.", _READ, min=0)
    ] = 0
    min_user_ratings: Annotated[int, option("Keep users with this many ratings.", _KEEP, min=1)] = 1
    min_item_ratings: Annotated[int, option("Keep items with this many ratings.", _KEEP, min=1)] = 1
    min_rating: Annotated[float | None, option("Keep ratings of this or more.", _KEEP)] = None
    since: Annotated[
        str | None, option("Keep ratings from this date on.", _KEEP, metavar="DATE")
    ] = None
    until: Annotated[
        str | None, option("Keep ratings from before this date.", _KEEP, metavar="DATE")
    ] = None

    def options(self, out: str) -> IngestOptions:
        given = asdict(self)
        filters = Filters(
            given.pop("min_user_ratings"),
            given.pop("min_item_ratings"),
            given.pop("min_rating"),
            epoch_seconds(given.pop("since"), "--since"),
            epoch_seconds(given.pop("until"), "--until"),
        )
        unrated_value = given.pop("unrated_value")
        read = RatingsOptions(**given, bad_rows_file=f"{out.rstrip('/')}.bad-rows.csv")
        return IngestOptions(read, filters, unrated_value)
