"""Files of one value per row: another tool's scores, or a list of items."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.errors import InputError
from dlsrank.readers.files.listing import find_files
from dlsrank.readers.formats.raw import listed, shown
from dlsrank.readers.formats.records import UNIT_SEPARATOR
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema.cells import numbers
from dlsrank.readers.schema.names import USUAL, first_named, is_known, same_column
from dlsrank.readers.tables import Source, TableReader, open_table, paths_of

_SCORE = ("score", "scores", "prediction", "predictions", "pred", "ypred")


def open_scored(source: Source, options: TableOptions) -> TableReader:
    """A first row that ends in "score" is a header, even if the other names are positions."""
    table = open_table(source, options)
    is_guessed = table.is_delimited and not table.has_header and options.header is None
    if is_guessed and table.head(table.columns[-1:]).columns[0][:1].to_pylist() == ["score"]:
        return open_table(source, replace(options, header=True))
    return table


def read_scores(source: Source, options: TableOptions | None = None) -> Iterator[Floats]:
    """The scores in order, in blocks. No row is set aside, as later scores would shift."""
    options = replace(options or TableOptions(), max_bad_rows=0)
    table = open_scored(source, options)
    if options.decimal == "," and options.delimiter is None and len(table.columns) <= 2:
        table = open_table(source, replace(options, delimiter=";"))
    columns = table.data_columns
    column = columns[0] if len(columns) == 1 else first_named(table.columns, _SCORE)
    if column is None:
        raise InputError(
            f"{table.name} should hold one score per row, or a column named score; its columns are "
            f"{listed(table.columns)}. If its commas are decimal marks, pass --decimal ,"
        )
    for raw in table.chunks([column]):
        scores = numbers(raw, raw.columns[0], column, options.decimal)
        raw.require(scores, "the score is missing or NaN")
        for line, cause in sorted(raw.faults.items()):
            raise InputError(f"{raw.place(line)}: {cause}. Give every row a score.")
        yield np.asarray(scores)


def read_ids(source: Source) -> list[str]:
    """The ids in a table's item column, or in a file with one per line. An empty file has none."""
    if is_empty(source):
        return []
    table = open_table(source)
    column = first_named(table.columns, (*USUAL["item"], "id")) or table.columns[0]
    if not any(map(is_known, table.columns)):  # each line is an id, even with commas
        table = open_table(source, TableOptions(header=False, delimiter=UNIT_SEPARATOR))
        column = table.columns[0]
    return list(table.read(text=[column])[0].drop_null().to_pylist())


def read_users(source: Source, logs_column: str) -> list[str]:
    """Users who are to be deleted, so among several columns theirs is never guessed."""
    if is_empty(source):
        return []
    if len(open_table(source).data_columns) == 1:
        return read_ids(source)
    table = open_table(source, TableOptions(header=True if paths_of(source) else None))
    usual = [column for column in table.columns if first_named([column], USUAL["user"])]
    if not (column := same_column(table.columns, logs_column)) and len(usual) != 1:
        raise InputError(
            f"{table.name} has the columns {listed(table.columns)}, and none is clearly the "
            f"users'. Call it {shown(logs_column)}, or give one id per line."
        )
    return list(table.read(text=[column or usual[0]])[0].drop_null().to_pylist())


def is_empty(source: Source) -> bool:
    """Whether it names files, and none has any content."""
    paths = paths_of(source) or []
    return bool(paths) and all(file.size == 0 for file in find_files(paths))
