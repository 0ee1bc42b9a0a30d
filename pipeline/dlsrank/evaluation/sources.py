"""Finding the label, scores and group in a user's table, and reading them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from dlsrank.blocks import rebatch
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.collections import check_settled_order
from dlsrank.cluster.dataset import Dataset
from dlsrank.errors import InputError
from dlsrank.evaluation import partitions
from dlsrank.evaluation.scored import ScoredColumns, checked
from dlsrank.readers.formats.raw import listed
from dlsrank.readers.options import TableOptions
from dlsrank.readers.partitions import spilled_in_pieces
from dlsrank.readers.schema.names import first_named
from dlsrank.readers.scores import open_scored, read_scores
from dlsrank.readers.tables import TableReader, open_table, paths_of
from dlsrank.redaction import redacted
from dlsrank.storage.store import is_store

_USUAL = {
    "label": ("label", "relevance", "rating", "target"),
    "score": ("score", "prediction"),
    "group": ("group", "groupid", "qid", "queryid", "query", "userid", "user"),
}


class ScoredTable(NamedTuple):
    """A table, its score columns, and the sources of further scores by name."""

    reader: TableReader
    columns: ScoredColumns
    outside: dict[str, Any]

    @classmethod
    def open(
        cls,
        source: Any,
        label: str | None,
        score: Sequence[str],
        group: str | None,
        scores: Sequence[Any],
        options: TableOptions,
        slice: str | None,
        first: str | None,
        corrections: dict[str, str | None],
    ) -> "ScoredTable":
        for lazy in (source, *scores) if scores else ():
            check_settled_order(lazy, "a dataframe", "Put the scores in a column of the table")
        if isinstance(source, str | os.PathLike) and is_store(source):
            reader = _open_store(os.fspath(source))
        else:
            reader = open_scored(source, options)
        label = reader.column(label, "--label") if label else reader.label
        # `predict` keeps a nameless label beside its scores, under its position.
        if len(reader.columns) == 2 and reader.columns[0].isdecimal() and reader.has("score"):
            label = label or reader.columns[0]
        label = label or _usual(reader, "label")
        slice = reader.column(slice, "--slice") if slice else None
        group = reader.column(group, "--group") if group else reader.group
        columns = [reader.column(given, "--score") for given in score]
        columns = columns if columns or scores else [_usual(reader, "score")]
        names = [name_of(given, f"scores {i}") for i, given in enumerate(scores, 1)]
        if len({*columns, *names}) < len(columns) + len(names):
            raise InputError("The same scores are given twice. Name each column or file once.")
        rankings, outside = [*columns, *names], dict(zip(names, scores, strict=True))
        if first is not None:
            if first not in score and redacted(first) not in rankings:
                raise InputError(f"first must be one of {listed(rankings)}, not {first!r}.")
            leader = columns[score.index(first)] if first in score else redacted(first)
            rankings.sort(key=lambda name: name != leader)
        named = {role: reader.column(own, f"--{role}") for role, own in corrections.items() if own}
        roles = ScoredColumns(reader.name, label, rankings, group, slice, **named)
        return cls(reader, roles, outside)

    @property
    def notes(self) -> list[str]:
        """What the reader assumed, and a hint if the rows seem to have groups all the same."""
        unused = not self.columns.group and first_named(self.reader.columns, _USUAL["group"])
        hint = f"All rows are one group. To rank within each {unused!r}, pass it as --group."
        return [*self.reader.notes, *[hint] * bool(unused)]

    def read(self, folder: str) -> Dataset[pa.Table]:
        """The workers read a large table, unless its rows must meet scores from elsewhere."""
        columns, url = self.columns, f"{folder}/rows"
        numeric = [columns.label, *(name for name in columns.scores if name not in self.outside)]
        numeric += columns.corrections.values()
        text = [] if columns.group is None else [columns.group]
        wanted = numeric, [*text, *filter(None, [columns.slice])], numeric + text
        if not self.outside:
            read = partial(_checked, wanted, columns)
            rows = spilled_in_pieces(self.reader, numeric, read, partitions.CHUNK_ROWS, url)
            if rows is not None:
                return rows
        names = [f"column {place}" for place in range(len(numeric) + len(wanted[1]))]  # all differ
        tables = _rebatched(batch.rename_columns(names) for batch in self.reader.batches(*wanted))
        for place, name in enumerate(columns.scores, start=1):
            if name in self.outside:
                tables = self._with_scores(tables, name, place)
        return partitions.gathered(checked(tables, columns), url)

    def _with_scores(self, tables: Iterable[pa.Table], name: str, place: int) -> Iterator[pa.Table]:
        given = self.reader.options
        options = TableOptions(encoding=given.encoding, decimal=given.decimal)
        columns = (pa.table({"score": block}) for block in read_scores(self.outside[name], options))
        rows = scores = 0
        for table, column in zip_longest(tables, _rebatched(columns), fillvalue=pa.table({})):
            rows, scores = rows + len(table), scores + len(column)
            if rows == scores:
                yield table.add_column(place, name, column["score"])
        if rows != scores:
            raise InputError(
                f"{name} holds {scores:,} scores, but {self.reader.name} has {rows:,} rows. "
                "Give one score per row, in the table's order."
            )


def name_of(source: Any, unnamed: str) -> str:
    return redacted(", ".join(paths_of(source) or [unnamed]))


def _checked(wanted: Any, columns: ScoredColumns, reader: TableReader) -> Iterator[pa.Table]:
    return checked(reader.batches(*wanted), columns, reader.rows_before)


def _rebatched(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    return rebatch(tables, partitions.CHUNK_ROWS)


def _open_store(location: str) -> TableReader:
    """A table store as a lazy dataframe, with its rows in the order that `predict` scores them."""
    import dask.dataframe as dd

    from dlsrank.datasets.table import open_table_store

    table = open_table_store(location)
    check_shared(location)
    label = table.attributes.get("label") or "label"
    group = (table.attributes.get("group") or "group") if table.grouped else None
    frame = dd.from_map(_frame, table.chunks, args=[(table.feature_names, label, group)])
    reader = open_table(frame)
    reader.name, reader.label, reader.group = redacted(location), label, group
    return reader


def _frame(chunk: Any, names: tuple[Sequence[str], str, str | None]) -> pd.DataFrame:
    rows, (features, label, group) = chunk.load(), names
    frame = pd.DataFrame(rows.features, columns=features).assign(**{label: rows.labels})
    return frame if group is None else frame.assign(**{group: rows.groups})


def _usual(reader: TableReader, role: str) -> str:
    if (column := first_named(reader.columns, _USUAL[role])) is None:
        others = ", or give --scores FILE or --truth RATINGS" if role == "score" else ""
        cause = (
            f"{reader.name} has no column named {role}. Its columns are {listed(reader.columns)}"
        )
        raise InputError(
            f"{cause}; choose one with --{role}{others}.", f"{cause}; choose one with --{role}."
        )
    return column
