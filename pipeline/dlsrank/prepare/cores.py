"""The k-core of a dataframe."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.cluster import placement
from dlsrank.cluster.collections import is_lazy
from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.log.filters import CodedRatings, RowFilter, find_core
from dlsrank.prepare.columns import Frame, Ids, check_whole, id_texts, positions
from dlsrank.prepare.partitions import as_dataset, distinct_ids, map_partitions
from dlsrank.prepare.values import find_log
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch

BLOCK_ROWS = 2_000_000


@as_private_as_inputs
def k_core(
    frame: Frame,
    min_user_ratings: int = 1,
    min_item_ratings: int = 1,
    *,
    user_column: Hashable | None = None,
    item_column: Hashable | None = None,
    rating_column: Hashable | None = None,
) -> Frame:
    """Keep the users and items that have enough ratings among each other.

    Dropping a user can leave an item with too few ratings, and the reverse, so this repeats until
    both limits hold. A repeated (user, item) counts once, and all its rows stay or go together.
    A row with a missing value does not count.

    Which ids stay must be computed: the call reads a Dask frame's ids and values once, and counts
    on a temporary copy of the ids, with a graph per round above two million rows. The frame that it
    returns is a lazy filter of the one given.

    Parameters
    ----------
    frame : pandas or Dask dataframe
        A row per rating or event.
    min_user_ratings, min_item_ratings : int
        The least number of distinct items per user, and of distinct users per item.
    user_column, item_column, rating_column : str, optional
        Needed only if the columns do not have usual names.

    Returns
    -------
    dataframe
        The rows that stay, with their order, index and columns.

    Examples
    --------
    >>> frame = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3], "item": list("xyxyxz")})
    >>> k_core(frame, min_user_ratings=2, min_item_ratings=2).user.tolist()
    [1, 1, 2, 2]
    """
    check_whole(1, min_user_ratings=min_user_ratings, min_item_ratings=min_item_ratings)
    given = user_column, item_column, rating_column, None
    frame, user, item, values = find_log(frame, given, None)
    columns = [user, item, *values.needed]
    least = (min_user_ratings, min_item_ratings)
    with as_dataset(frame, columns) as rows, scratch() as url:
        memory = placement.MEMORY_BYTES if is_lazy(frame) else np.inf
        pairs = rows.map(_texts).cache("read ids", BLOCK_ROWS, f"{url}/read/ids", memory)
        count = -(-pairs.size // BLOCK_ROWS) if is_lazy(frame) else 1
        if not pairs.size:
            kept = [pa.array([], pa.string())] * 2
        elif count > 1:
            kept = _core_ids(pairs, least, count, url)
        else:  # all the rounds fit in one task
            (kept,) = pairs.repartition(1).apply("k core", _core_ids, least, 1, url)
    core: Frame = map_partitions("k core", partial(_within, columns[:2], kept), frame)
    return core


def _texts(rows: pd.DataFrame) -> pa.Table:
    """The ids of the rows that have a value, if there is a column of values."""
    ids = rows.dropna(subset=rows.columns[2:]).iloc[:, :2]
    return pa.table([id_texts(column) for _, column in ids.items()], ["user", "item"])


def _core_ids(
    pairs: Dataset[pa.Table], least: tuple[int, int], count: int, url: str
) -> list[pa.Array]:
    """The text of the users and of the items that stay. Rows are sorted in `count` buckets."""
    users, items = map(id_texts, distinct_ids(pairs.map(_to_pandas), ["user", "item"]))
    buckets = np.arange(len(users), dtype=np.int32) % count
    rows, _ = RowFilter().by_user(pairs.map(_coded, users, items), buckets, url)
    core = find_core(rows, (len(users), len(items)), least)
    return [users.filter(core.user_counts > 0), items.filter(core.item_counts > 0)]


def _to_pandas(pairs: pa.Table) -> pd.DataFrame:
    return pairs.to_pandas(types_mapper=pd.ArrowDtype)


def _coded(pairs: pa.Table, users: pa.Array, items: pa.Array) -> CodedRatings:
    return CodedRatings(positions(pairs["user"], users), positions(pairs["item"], items))


def _within(columns: list[Hashable], kept: list[pa.Array], rows: pd.DataFrame) -> pd.DataFrame:
    users, items = (Ids.of(rows[c]).codes_in(ids) for c, ids in zip(columns, kept, strict=True))
    return rows[(users >= 0) & (items >= 0)]
