"""The back end of `dlsrank.metrics` for Dask arrays and series, which are never loaded whole."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from dlsrank.cluster.collections import from_collections
from dlsrank.evaluation import partitions
from dlsrank.evaluation.scored import Measurement, ScoredColumns, checked, label_outline, summarize
from dlsrank.measures.conventions import Conventions
from dlsrank.measures.inputs import as_column, as_numbers
from dlsrank.storage.workspace import scratch


def mean_over_groups(
    name: str, y: Any, scores: Any, groups: Any, conventions: Conventions | None
) -> float:
    """One metric of columns that are matched by position, however each is partitioned."""
    conventions = conventions or Conventions()
    columns = ScoredColumns("", "y", ["scores"], None if groups is None else "groups")
    given = {"y": y, "scores": scores, "groups": groups}
    with scratch() as folder:
        sizes = partitions.CHUNK_ROWS, f"{folder}/rows", partitions.memory_bytes()
        rows = from_collections(given, partial(_as_table, columns), *sizes, keep_order=True)
        if not rows.size:
            return math.nan
        conventions.check([name], label_outline(rows))
        summary = summarize(rows, Measurement(columns, [name], conventions), folder)
    return summary.moments["scores", name].mean


def _as_table(columns: ScoredColumns, given: dict[str, Any], place: str) -> Iterator[pa.Table]:
    arrays = [as_numbers(given["y"], "labels"), as_numbers(given["scores"], "scores")]
    if columns.group:
        ids = pd.Series(as_column(given["groups"], "groups"), dtype="string")
        arrays.append(pa.array(ids, pa.string()))
    return checked([pa.table(arrays, columns.names)], columns._replace(source=place.capitalize()))
