"""Running one function on a pandas dataframe, or on each partition of a Dask one."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from dlsrank.cluster.collections import intact, no_rows, partitions
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import active_client, in_line
from dlsrank.frame_kinds import is_lazy
from dlsrank.hashing import text_keys
from dlsrank.prepare.events import CodedIds, in_type
from dlsrank.storage.log_schema import LogSchema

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


def by_user(frame: Any, schema: LogSchema, growth: int = 1) -> Any:
    """The frame with all of a user's rows in one partition, in the order in which they came.

    A step that makes `growth` rows of each gets that many times the partitions, so that its own
    are no larger than the frame's. `Dataset.shuffle` computes at once, so this uses Dask's shuffle.
    """
    if not is_lazy(frame := intact(frame)) or frame.npartitions * growth == 1:
        return frame
    meta = no_rows(frame)
    keyed = frame.map_partitions(
        _with_user_key, schema, meta=_with_user_key(meta, schema), enforce_metadata=False
    )
    restored = partial(_restored, dict(meta.select_dtypes("category").dtypes))
    # On a cluster Dask's default buffers up to 1 GiB per worker, whereas tasks' results can spill.
    method = dask.config.get("dataframe.shuffle.method", None) or (active_client() and "tasks")
    shuffled = keyed.shuffle(on=_KEY, npartitions=frame.npartitions * growth, shuffle_method=method)
    return map_partitions("restore order", restored, shuffled, meta=meta)


def _with_user_key(
    rows: pd.DataFrame, schema: LogSchema, partition_info: dict[str, Any] | None = None
) -> pd.DataFrame:
    users = CodedIds.read(rows, schema, "user")
    if not (has_user := users.codes >= 0).all():
        rows, users = rows[has_user], users.where(has_user)
    first = (partition_info or {"number": 0})["number"] << 36
    keys = text_keys(users.texts)[users.codes].astype(np.uint32)
    return rows.assign(**{_KEY: keys, _PLACE: first + np.arange(len(rows))})


def _restored(categorical: dict[Hashable, Any], rows: pd.DataFrame) -> pd.DataFrame:
    """Dask's shuffle delivers rows in any order, and drops categories that vary by partition."""
    rows = rows.sort_values(_PLACE).drop(columns=[_KEY, _PLACE])
    for name, dtype in categorical.items():
        rows[name] = in_type(rows[name], dtype)
    return rows


@contextmanager
def as_dataset(frame: Any, schema: LogSchema | None = None) -> Iterator[Dataset[pd.DataFrame]]:
    """A block per partition, of the columns that a `schema` needs. Pandas' tasks run in line."""
    if schema is not None:
        frame = frame[[name for name in frame.columns if str(name) in schema.needed]]
    if is_lazy(frame):
        yield Dataset.from_chunks(Chunk(partition, 0) for partition in partitions(frame))
        return
    with in_line():
        yield Dataset.in_memory([frame])
