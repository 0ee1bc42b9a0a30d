"""Negative samples: items that a user has never had."""

from collections.abc import Hashable
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from dlsrank.arrays import Array
from dlsrank.cluster.collections import is_lazy, no_rows
from dlsrank.compiled import compiled
from dlsrank.errors import InputError
from dlsrank.hashing import seeded, text_keys
from dlsrank.prepare.columns import Frame, Ids, check_whole, distinct, find_columns, in_type
from dlsrank.prepare.partitions import by_user, map_partitions


def negatives(
    frame: Frame,
    per_positive: int = 4,
    *,
    seed: int = 0,
    user_column: Hashable | None = None,
    item_column: Hashable | None = None,
) -> Frame:
    """Label each (user, item) 1, and add items that the user has never had, labelled 0.

    Negatives are drawn uniformly from the frame's items. A user gets an item twice only after
    getting every item that they have not had, and a user who has had everything gets none. The
    draws depend on the seed and the ids' text. On a Dask frame this is lazy.

    Parameters
    ----------
    frame : pandas or Dask dataframe
        Each row is a positive, whatever its rating. A repeated pair counts once.
    per_positive : int
        The number of negatives per positive.
    seed : int
        Seed of the draws.
    user_column, item_column : str, optional
        Needed only if the columns do not have usual names.

    Returns
    -------
    dataframe
        The user and item columns, and ``label``. Each user's rows are together. Other columns are
        left out, because only positives would have values in them.

    Examples
    --------
    >>> frame = pd.DataFrame({"user": [1, 2], "item": ["x", "y"]})
    >>> negatives(frame, per_positive=1).to_numpy().tolist()
    [[1, 'x', 1], [1, 'y', 0], [2, 'y', 1], [2, 'x', 0]]
    """
    check_whole(0, per_positive=per_positive, seed=seed)
    given, (user, item) = find_columns(frame, user=user_column, item=item_column)
    if "label" in (user, item):
        raise InputError("The result has its own column 'label'. Rename the column of ids.")
    pairs = given[[user, item]]
    meta = no_rows(pairs)
    pairs = map_partitions("distinct pairs", pd.DataFrame.drop_duplicates, pairs, meta=meta)
    items = partial(_items, item)
    if is_lazy(pairs):
        catalogue = pairs.reduction(items, meta=items(meta), token="find items")
    else:
        catalogue = items(pairs)
    draw = partial(_with_negatives, int(per_positive), int(seed), meta[item].dtype)
    meta = meta.assign(label=np.empty(0, np.int64)).reset_index(drop=True)
    grouped = by_user(pairs, user)
    labelled = map_partitions("draw negatives", draw, grouped, catalogue, meta=meta, new_index=True)
    return cast(Frame, labelled)


def _items(item: Hashable, rows: pd.DataFrame) -> pd.DataFrame:
    """The distinct items in natural order, so that their type makes no difference to the draws."""
    items = distinct(rows[item])
    return items.iloc[np.argsort(Ids.of(items).codes)].reset_index(drop=True).to_frame()


def _with_negatives(
    per_positive: int, seed: int, dtype: Any, rows: pd.DataFrame, catalogue: pd.DataFrame
) -> pd.DataFrame:
    """`rows` hold whole users."""
    user, item = rows.columns
    users, known = Ids.of(rows[user]), Ids.of(catalogue[item]).texts
    keys = users.codes.astype(np.int64) << 32 | Ids.of(rows[item]).codes_in(known)
    keys, firsts = np.unique(keys, return_index=True)
    counts = np.bincount(keys >> 32)
    sizes = counts * np.where(counts < len(known), 1 + per_positive, 1)
    seeds = seeded(text_keys(users.texts), seed).astype(np.uint32)
    items, labels = _draw(keys & 0xFFFFFFFF, counts, sizes, seeds, len(known))
    owners = np.repeat(firsts[np.cumsum(counts) - counts], sizes)
    return pd.DataFrame(
        {
            user: rows[user].iloc[owners].reset_index(drop=True),
            item: in_type(catalogue[item], dtype).iloc[items].reset_index(drop=True),
            "label": labels,
        }
    )


@compiled
def _draw(
    had: Array, counts: Array, sizes: Array, seeds: Array, n_items: int
) -> tuple[Array, Array]:
    """Items and labels: for user u, the next `counts[u]` of `had`, then draws up to `sizes[u]`."""
    items, labels = np.empty(sizes.sum(), np.int64), np.zeros(sizes.sum(), np.int64)
    taken_by, row, positive = np.full(n_items, -1), 0, 0
    for user in range(len(counts)):
        np.random.seed(seeds[user])  # noqa: NPY002 - numba keeps a generator per thread
        for place in range(sizes[user]):
            if place < counts[user]:
                item, labels[row] = had[positive], 1
                positive += 1
            elif place < n_items:
                item = items[row - 1]
                while taken_by[item] == user:
                    item = np.random.randint(0, n_items)  # noqa: NPY002
            else:  # every item is taken, so the negatives start again
                item = items[row - (n_items - counts[user])]
            items[row], taken_by[item] = item, user
            row += 1
    return items, labels
