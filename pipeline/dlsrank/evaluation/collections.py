"""The back end of `dlsrank.metrics` for Dask arrays and series, which are never loaded whole."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dask_expr._expr import are_co_aligned
from dask.delayed import Delayed

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import compute, task
from dlsrank.errors import InputError
from dlsrank.evaluation.scored import Layout, Request, ScoredRows, summarize
from dlsrank.metrics.conventions import Conventions
from dlsrank.metrics.inputs import as_column, as_numbers, check_lengths
from dlsrank.storage.workspace import scratch


def mean_over_groups(
    name: str, y: Any, scores: Any, groups: Any, conventions: Conventions | None
) -> float:
    """One metric of columns that are matched by position, however each is partitioned."""
    conventions = conventions or Conventions()
    layout = Layout("", "y", ["scores"], None if groups is None else "groups")
    blocks = _blocks([y, scores] if groups is None else [y, scores, groups])
    with scratch() as folder:
        check_shared(folder)
        rows = ScoredRows.merge(
            compute(
                task("park", _park, block, layout, index, folder)
                for index, block in enumerate(blocks)
            )
        )
        conventions.check([name], rows.labels)
        if not rows.pieces:
            return math.nan
        summary = summarize(rows.pieces, Request(layout, [name], conventions), folder)
    return summary.moments["scores", name].mean


def _blocks(columns: Sequence[Any]) -> list[Delayed | list[Delayed]]:
    """For each partition, a lazy dataframe of the columns or a list of lazy arrays."""
    if all(isinstance(column, dd.Series) for column in columns) and are_co_aligned(
        *(column.expr for column in columns)
    ):
        # As one frame, they are read once and share one order of rows, even after a shuffle.
        others = {f"column{index}": column for index, column in enumerate(columns[1:])}
        return list(columns[0].to_frame("y").assign(**others).to_delayed())
    arrays = [_as_array(column) for column in columns]
    check_lengths(len(arrays[0]), **dict(zip(["scores", "groups"], arrays[1:], strict=False)))
    chunks = max((array.chunks for array in arrays), key=lambda chunks: len(chunks[0]))
    blocks = [array.rechunk(chunks).to_delayed(optimize_graph=False) for array in arrays]
    return [list(block) for block in zip(*blocks, strict=True)]


def _as_array(column: Any) -> Any:
    if isinstance(column, dd.Series | dd.DataFrame):
        column = column.map_partitions(np.asarray)
    elif not isinstance(column, da.Array):
        return da.from_array(np.asarray(as_column(column, "The columns")), chunks=-1, name=False)
    if np.isnan(column.shape[0]):
        column = column.copy().compute_chunk_sizes()
    if column.shape[1:] not in ((), (1,)):
        raise InputError(f"A column has shape {column.shape}. Give one value for each row.")
    return column.ravel()


def _park(block: Any, layout: Layout, index: int, folder: str) -> ScoredRows:
    if isinstance(block, pd.DataFrame):
        block = [block[name] for name in block]
    columns = [as_numbers(block[0], "labels"), as_numbers(block[1], "scores")]
    columns += [pa.array(pd.Series(ids, dtype="string"), pa.string()) for ids in block[2:]]
    table = pa.table(columns, layout.columns)
    named = layout._replace(source=f"Partition {index}")
    return ScoredRows.of([table], named, f"{folder}/rows-{index}", first_row=0)
