"""The options of every command that reads delimited text."""

from dataclasses import dataclass, fields
from typing import Annotated

from dlsrank.cli.common import option
from dlsrank.readers.options import TableOptions

READING = "Reading"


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

    def table_options(self, out: str) -> TableOptions:
        """`out` is the command's output, beside which bad rows are kept."""
        given = {field.name: getattr(self, field.name) for field in fields(TableFlags)}
        return TableOptions(**given, bad_rows_file=f"{out.rstrip('/')}.bad-rows.csv")
