"""The arguments and options with which commands read tables and ratings."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from dlsrank.cli.common import option
from dlsrank.datasets.options import IngestOptions
from dlsrank.keywords import with_keywords

Ratings = Annotated[
    str,
    typer.Argument(
        help="A text, Parquet, JSON Lines or xlsx file, a glob or folder of them, a MovieLens or "
        "RecBole folder or zip, a store, or the word sample.",
        show_default=False,
    ),
]
TableArgument = Annotated[
    str, typer.Argument(help="Delimited text, Parquet, SVMlight/LETOR, a glob or a store.")
]
READING, _KEEP = "Reading", "Filters"


@dataclass(frozen=True)
class TableFlags:
    encoding: Annotated[str | None, option("The text encoding, like cp1250.", READING)] = None
    delimiter: Annotated[str | None, option("What separates the fields.", READING)] = None
    decimal: Annotated[str | None, option("The decimal mark.", READING)] = None
    header: Annotated[
        bool | None, option("Whether the first row names the columns.", READING, show_default=False)
    ] = None
    max_bad_rows: Annotated[
        int, option("Set this many unreadable rows aside, in <out>.bad-rows.csv.", READING, min=0)
    ] = 0

    def keywords(self, out: str) -> dict[str, Any]:
        """`out` is the command's output, beside which bad rows are kept."""
        return vars(self) | {"bad_rows_file": f"{out.rstrip('/')}.bad-rows.csv"}


@dataclass(frozen=True)
class DatedTableFlags(TableFlags):
    day_first: Annotated[
        bool | None,
        option(
            "The order in dates like 01/02/2020.",
            READING,
            "--day-first/--month-first",
            show_default=False,
        ),
    ] = None


def _column(role: str, more: str = "") -> object:
    return option(f"The {role} column, by name or position from 1{more}.", READING, metavar="COL")


@dataclass(frozen=True)
class RatingsFlags(TableFlags):
    user_column: Annotated[str | None, _column("user", ", or A+B")] = None
    item_column: Annotated[str | None, _column("item", ", or A+B")] = None
    rating_column: Annotated[str | None, _column("rating or count", ", or none")] = None
    time_column: Annotated[str | None, _column("time", ", A+B or none")] = None
    time_format: Annotated[str | None, option("How dates are written, like %d/%m/%Y.", READING)] = (
        None
    )
    event_column: Annotated[str | None, _column("event", ", or none")] = None
    event_weights: Annotated[
        str | None,
        option("What each event is worth, like purchase=5,view=1.", READING, metavar="WEIGHTS"),
    ] = None
    where: Annotated[
        list[str] | None,
        option("Keep only rows like status=paid,shipped or status!=void.", READING, metavar="TEST"),
    ] = None
    missing_id: Annotated[
        list[str] | None,
        option("An id that means nobody or no item, or none.", READING, metavar="VALUE"),
    ] = None
    items: Annotated[
        str | None,
        option("A catalogue: ids, with titles, tags, numbers or text.", READING, metavar="FILE"),
    ] = None
    items_id_column: Annotated[str | None, _column("catalogue's id")] = None
    title_column: Annotated[str | None, _column("title", ", or none")] = None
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
        return with_keywords(self.keywords(out), IngestOptions())[0]


@dataclass(frozen=True)
class LogFlags(RatingsFlags):
    """For every command but the paper's studies, whose `--repeats` counts their draws."""

    repeats: Annotated[
        str | None,
        option("What several rows of one user and item mean.", READING, metavar="latest|sum"),
    ] = None
