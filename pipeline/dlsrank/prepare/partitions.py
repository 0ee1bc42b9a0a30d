"""Running one function on a pandas dataframe, or on each partition of a Dask one."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from dlsrank.cluster.collections import intact, is_lazy, no_rows, partitions
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import active_client, in_line
from dlsrank.hashing import text_keys
from dlsrank.prepare.columns import Ids, distinct, in_type, union

_KEY, _PLACE = "__user_key__", "__place__"


def map_partitions(
    name: str,
    function: Callable[..., Any],
    frame: Any,
    *others: Any,
    meta: Any = None,
    new_index: bool = False,
) -> Any:
    """`function(partition, *others)`: now on a pandas frame, or lazily in tasks called `name`.

    Each of `others` is a dataframe of one partition. `meta` has the result's columns and types; by
    default the function is tried on no rows. Pass `new_index` if the function replaces the index.
    """
    if not is_lazy(frame):
        return function(frame, *others)
    meta = function(*map(no_rows, (frame, *others))) if meta is None else meta
    how = {"enforce_metadata": False, "align_dataframes": False, "clear_divisions": new_index}
    return intact(frame).map_partitions(function, *others, meta=meta, token=name, **how)


def by_user(frame: Any, user: Hashable) -> Any:
    """The same rows, with all of a user's in one partition, in the order in which they came.

    `Dataset.shuffle` computes at once, so this lazy step uses Dask's own shuffle.
    """
    if not is_lazy(frame := intact(frame)) or frame.npartitions == 1:
        return frame
    meta = no_rows(frame)
    keyed = frame.map_partitions(
        _with_user_key, user, meta=_with_user_key(meta, user), enforce_metadata=False
    )
    restored = partial(_restored, dict(meta.select_dtypes("category").dtypes))
    # On a cluster Dask's default buffers up to 1 GiB per worker, whereas tasks' results can spill.
    method = dask.config.get("dataframe.shuffle.method", None) or (active_client() and "tasks")
    shuffled = keyed.shuffle(on=_KEY, shuffle_method=method)
    return map_partitions("restore order", restored, shuffled, meta=meta)


def _with_user_key(
    rows: pd.DataFrame, user: Hashable, partition_info: dict[str, Any] | None = None
) -> pd.DataFrame:
    users, first = Ids.of(rows[user]), (partition_info or {"number": 0})["number"] << 36
    keys = text_keys(users.texts)[users.codes].astype(np.uint32)
    return rows.assign(**{_KEY: keys, _PLACE: first + np.arange(len(rows))})


def _restored(categorical: dict[Hashable, Any], rows: pd.DataFrame) -> pd.DataFrame:
    """Dask's shuffle delivers rows in any order, and drops categories that vary by partition."""
    rows = rows.sort_values(_PLACE).drop(columns=[_KEY, _PLACE])
    for name, dtype in categorical.items():
        rows[name] = in_type(rows[name], dtype)
    return rows


@contextmanager
def as_dataset(frame: Any, columns: Sequence[Hashable]) -> Iterator[Dataset[pd.DataFrame]]:
    """These columns, with a block per partition. Tasks on a pandas frame run in this process."""
    if is_lazy(frame):
        yield Dataset.from_chunks(Chunk(own, 0) for own in partitions(frame[list(columns)]))
        return
    with in_line():
        yield Dataset.in_memory([frame[list(columns)]])


def distinct_ids(rows: Dataset[pd.DataFrame], columns: Sequence[Hashable]) -> list[pd.Series]:
    """The distinct ids of each column, found in one graph."""
    return list(rows.reduce("find ids", _distinct_ids, columns, combine=_unions, fan_in=8))


def _distinct_ids(rows: pd.DataFrame, columns: Sequence[Hashable]) -> list[pd.Series]:
    return [distinct(rows[name]) for name in columns]


def _unions(found: Sequence[list[pd.Series]]) -> list[pd.Series]:
    return list(map(union, zip(*found, strict=True)))
