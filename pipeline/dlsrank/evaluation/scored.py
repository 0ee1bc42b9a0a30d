"""Metrics of scored rows, of any number and in groups of any size."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.progress import update
from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.hashing import text_keys
from dlsrank.errors import InputError
from dlsrank.evaluation.pieces import (
    Piece,
    count_rows,
    pack,
    park,
    pieces_for,
    read_all,
    rechunk,
    regroup,
)
from dlsrank.evaluation.summary import Summary
from dlsrank.evaluation.whole import measure_whole
from dlsrank.metrics.conventions import Conventions, outline
from dlsrank.metrics.inputs import as_groups
from dlsrank.metrics.rows import measure
from dlsrank.storage.workspace import scratch

_MOST_PIECES = 2  # a task loads at most this many pieces' worth of rows


class Layout(NamedTuple):
    """What the source calls its columns. Parked, they are "label", "score0", ... and "group"."""

    source: str
    label: str
    scores: Sequence[str]
    group: str | None

    @property
    def score_columns(self) -> dict[str, str]:
        return {name: f"score{index}" for index, name in enumerate(self.scores)}

    @property
    def columns(self) -> list[str]:
        return ["label", *self.score_columns.values(), *["group"] * (self.group is not None)]


class ScoredRows(NamedTuple):
    """Checked rows, and the `outline` of their labels."""

    pieces: list[Piece]
    labels: Floats

    @classmethod
    def of(
        cls, tables: Iterable[pa.Table], layout: Layout, url: str, first_row: int | None = None
    ) -> Self:
        """Check and park a whole stream or, from a task, the part that starts at `first_row`."""
        outlines: list[Floats] = [np.empty(0)]

        def checked() -> Iterator[pa.Table]:
            row = first_row or 0
            for table in rechunk(tables):
                table = table.rename_columns(layout.columns)
                _check(table, layout, row)
                outlines.append(outline(table["label"].to_numpy()))
                row += len(table)
                update(f"{row:,} rows")
                yield table

        pieces = park(checked(), url, hold=first_row is None)
        return cls(pieces, outline(np.concatenate(outlines)))

    @classmethod
    def merge(cls, parts: Sequence["ScoredRows"]) -> Self:
        pieces = [piece for part in parts for piece in part.pieces]
        return cls(pieces, outline(np.concatenate([part.labels for part in parts])))


class Request(NamedTuple):
    """What to measure, and whether to keep each group's values."""

    layout: Layout
    names: Sequence[str]
    conventions: Conventions
    detailed: bool = False


def summarize(pieces: Sequence[Piece], request: Request, folder: str) -> Summary:
    """Bring each group's rows together, and measure them."""
    if request.layout.group is None:
        return _measure_together(pieces, "", request, f"{folder}/all")
    count = pieces_for(count_rows(pieces))
    buckets = regroup(pieces, partial(_bucket_of, count), count, f"{folder}/groups")
    return Summary.merge(
        compute(
            task("measure", _measure_bucket, bucket, request, f"{folder}/bucket-{index}")
            for index, bucket in enumerate(buckets)
        )
    )


def _measure_bucket(pieces: Sequence[Piece], request: Request, url: str) -> Summary:
    """Measure whole groups. Large ones overfill a bucket, which is then taken in turns."""
    if _fits(pieces):
        return _measure_table(read_all(pieces), request, url)
    parts = []
    for turn, ids in enumerate(_turns(pieces)):
        with scratch(beside=url) as own:
            tables = (piece.read().filter(pc.field("group").isin(ids)) for piece in pieces)
            chosen = park(tables, f"{own}/rows", hold=True)
            parts.append(_measure_together(chosen, ids[0], request, f"{url}-{turn}"))
    return Summary.merge(parts)


def _turns(pieces: Sequence[Piece]) -> list[list[str]]:
    """Sets of groups that each fit in memory, or are one group that does not."""
    counts = (piece.read()["group"].to_pandas().value_counts() for piece in pieces)
    sizes = pd.concat(counts).groupby(level=0).sum()
    large = sizes.map(pieces_for) > 1
    turns = sizes[~large].groupby(pack(sizes[~large].to_numpy()))
    return [[name] for name in sizes.index[large]] + [list(turn.index) for _, turn in turns]


def _measure_together(pieces: Sequence[Piece], name: str, request: Request, url: str) -> Summary:
    """Measure rows that either fit in memory or are all the one group of this name."""
    if _fits(pieces):
        return _measure_table(read_all(pieces), request, url)
    values = {}
    for ranking, column in request.layout.score_columns.items():
        with scratch(beside=url) as own:
            values[ranking] = measure_whole(pieces, column, request.names, request.conventions, own)
    return Summary.of(np.array([name]), values, url if request.detailed else None)


def _measure_table(table: pa.Table, request: Request, url: str) -> Summary:
    labels = np.array(table["label"])
    ids = None if request.layout.group is None else table["group"].to_pandas()
    groups = as_groups(ids, len(table))
    values = {
        ranking: measure(
            labels, np.array(table[column]), groups, request.names, request.conventions
        )
        for ranking, column in request.layout.score_columns.items()
    }
    return Summary.of(groups.ids, values, url if request.detailed else None)


def _fits(pieces: Sequence[Piece]) -> bool:
    return pieces_for(count_rows(pieces)) <= _MOST_PIECES


def _bucket_of(count: int, table: pa.Table) -> Integers:
    return text_keys(table["group"]) % count


def _check(table: pa.Table, layout: Layout, first_row: int) -> None:
    faults = [(layout.label, ~np.isfinite(table["label"]), "label is missing or infinite")]
    for name, column in layout.score_columns.items():
        faults.append((name, np.isnan(table[column]), "score is NaN"))
    if layout.group is not None:
        faults.append((layout.group, np.asarray(table["group"].is_null()), "group is missing"))
    for name, bad, cause in faults:
        if bad.any():
            raise InputError(
                f"{layout.source}, data row {first_row + bad.argmax() + 1:,}, column {name!r}: "
                f"the {cause}. Fill it in or drop the row."
            )
