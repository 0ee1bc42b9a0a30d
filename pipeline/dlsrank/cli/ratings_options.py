"""The argument and the options of every command that reads RATINGS."""

from dataclasses import asdict, dataclass
from typing import Annotated

import typer

from dlsrank.cli.common import option
from dlsrank.cli.table_options import READING, TableFlags
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.readers.options import RatingsOptions

Ratings = Annotated[
    str,
    typer.Argument(
        help="A text or Parquet file, a glob or folder of them, a MovieLens folder or zip, "
        "a store, or the word sample.",
        show_default=False,
    ),
]
_KEEP = "Filters"


def _column(role: str, more: str = "") -> object:
    return option(f"The {role} column, by name or position from 1{more}.", READING, metavar="COL")


@dataclass(frozen=True)
class RatingsFlags(TableFlags):
    user_column: Annotated[str | None, _column("user")] = None
    item_column: Annotated[str | None, _column("item")] = None
    rating_column: Annotated[str | None, _column("rating", ", or none")] = None
    time_column: Annotated[str | None, _column("time", ", or none")] = None
    time_format: Annotated[str | None, option("How dates are written, like %d/%m/%Y.", READING)] = (
        None
    )
    unrated_value: Annotated[
        str | None, option("The rating that means 'not rated', or none.", READING, metavar="NUMBER")
    ] = None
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
        """`out` is the command's output, beside which bad rows are kept."""
        read = RatingsOptions(
            **asdict(self.table_options(out)),
            user_column=self.user_column,
            item_column=self.item_column,
            rating_column=self.rating_column,
            time_column=self.time_column,
            time_format=self.time_format,
        )
        dates = self.since, self.until
        filters = Filters(self.min_user_ratings, self.min_item_ratings, self.min_rating, *dates)
        return IngestOptions(read, filters, self.unrated_value)
