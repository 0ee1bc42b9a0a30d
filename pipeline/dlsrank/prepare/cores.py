"""The k-core of a dataframe."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.cluster import placement
from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.log.filters import RowFilter, find_core
from dlsrank.frame_kinds import is_lazy
from dlsrank.ids import Vocabulary
from dlsrank.keywords import FrameKeywords
from dlsrank.prepare.events import FrameEvents
from dlsrank.prepare.log import Frame, FrameLog, check_whole
from dlsrank.prepare.partitions import as_dataset, map_partitions
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.log_schema import LogSchema
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch

BLOCK_ROWS = 2_000_000


@as_private_as_inputs
def k_core(
    frame: Frame,
    min_user_ratings: int = 1,
    min_item_ratings: int = 1,
    **keywords: Unpack[FrameKeywords],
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
    **keywords
        How to read the frame, such as ``user_column``, ``repeats`` or ``where``.
        `dlsrank.keywords.FrameKeywords` describes them all.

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
    frame, log = FrameLog.of(frame, keywords | {"time_column": "none"})
    # A row with no quantity still counts if it has a kind of event.
    is_open = "rating" in log.named.roles and log.may_hide_events(frame)
    schema = log.schema(frame) if is_open else log.named
    least = (min_user_ratings, min_item_ratings)
    with as_dataset(frame, schema) as rows, scratch() as url:
        memory = placement.MEMORY_BYTES if is_lazy(frame) else np.inf
        pairs = rows.map(_rated_pairs, schema).cache(
            "read ids", BLOCK_ROWS, f"{url}/read/ids", memory
        )
        count = -(-pairs.size // BLOCK_ROWS) if is_lazy(frame) else 1
        if not pairs.size:
            kept = [pa.array([], pa.string())] * 2
        elif count > 1:
            kept = _core_ids(pairs, least, count, url)
        else:  # all the rounds fit in one task
            (kept,) = pairs.repartition(1).apply("k core", _core_ids, least, 1, url)
    core: Frame = map_partitions("k core", partial(_within, schema, kept), frame)
    return core


def _rated_pairs(rows: pd.DataFrame, schema: LogSchema) -> pa.Table:
    events = FrameEvents.read(rows, schema)
    rated, ids = events.rated(), (events.users, events.items)
    return pa.table([column.texts.take(column.codes[rated]) for column in ids], ["user", "item"])


def _core_ids(
    pairs: Dataset[pa.Table], least: tuple[int, int], count: int, url: str
) -> list[pa.Array]:
    """The text of the users and of the items that stay. Rows are sorted in `count` buckets."""
    users, items = pairs.reduce("find ids", _distinct, combine=_unions, fan_in=8)
    buckets = np.arange(len(users), dtype=np.int32) % count
    rows, _ = RowFilter().by_user(pairs.map(_coded, users, items), buckets, url)
    core = find_core(rows, (len(users), len(items)), least)
    return [users.filter(core.user_counts > 0), items.filter(core.item_counts > 0)]


def _distinct(pairs: pa.Table) -> list[pa.Array]:
    return [ids.unique() for ids in pairs.columns]


def _unions(found: Sequence[list[pa.Array]]) -> list[pa.Array]:
    return [pa.chunked_array(ids).unique() for ids in zip(*found, strict=True)]


def _coded(pairs: pa.Table, users: pa.Array, items: pa.Array) -> CodedRatings:
    return CodedRatings(Vocabulary(users).of(pairs["user"]), Vocabulary(items).of(pairs["item"]))


def _within(schema: LogSchema, kept: list[pa.Array], rows: pd.DataFrame) -> pd.DataFrame:
    rows, users, items, _ = FrameEvents.read(rows, schema)
    return rows[(users.codes_in(kept[0]) >= 0) & (items.codes_in(kept[1]) >= 0)]
