"""Negative samples: items that a user has never had."""

from collections.abc import Hashable
from functools import partial
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from dlsrank.arrays import Array
from dlsrank.cluster.collections import is_lazy, no_rows
from dlsrank.compiled import compiled
from dlsrank.errors import InputError
from dlsrank.hashing import seeded, text_keys
from dlsrank.prepare.columns import Frame, Ids, check_whole, distinct, in_type
from dlsrank.prepare.partitions import by_user, map_partitions
from dlsrank.prepare.values import Weights, Worth, find_log
from dlsrank.storage.privacy import as_private_as_inputs

_SUM = "label"  # the one name that no column of ids has


@as_private_as_inputs
def negatives(
    frame: Frame,
    per_positive: int = 4,
    *,
    seed: int = 0,
    repeats: Literal["latest", "sum"] | None = None,
    event_weights: Weights = None,
    user_column: Hashable | None = None,
    item_column: Hashable | None = None,
    rating_column: Hashable | None = None,
    event_column: Hashable | None = None,
) -> Frame:
    """Label each (user, item) 1, and add items that the user has never had, labelled 0.

    Negatives are drawn uniformly from the frame's items. A user gets an item twice only after
    getting every item that they have not had, and a user who has had everything gets none. The
    draws depend on the seed and the ids' text. On a Dask frame this is lazy.

    Parameters
    ----------
    frame : pandas or Dask dataframe
        Each rated pair is a positive, whatever its rating, and a repeated pair counts once. In a
        summed log, a pair whose sum is 0 or less is only seen: it is left out, and never drawn.
    per_positive : int
        The number of negatives per positive.
    seed : int
        Seed of the draws.
    repeats : {"latest", "sum"}, optional
        Whether the log is summed. By default its columns' names tell, as in `to_sparse`.
    event_weights : str or dict, optional
        What each kind of event is worth, like ``{"purchase": 5, "view": 1}``.
    user_column, item_column, rating_column, event_column : str, optional
        Needed only if the columns do not have usual names. "none" ignores any but the ids.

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
    columns = user_column, item_column, rating_column, event_column
    given, user, item, values = find_log(frame, columns, repeats, event_weights)
    if "label" in (user, item):
        raise InputError("The result has its own column 'label'. Rename the column of ids.")
    rows = given[[user, item, *values.columns]]
    meta = no_rows(rows)[[user, item]]
    pairs = map_partitions("sum pairs", partial(_summed, values), rows)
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


def _summed(values: Worth, rows: pd.DataFrame) -> pd.DataFrame:
    """A row per pair, with a number that adds up to over 0 if the pair is a positive."""
    worth = values.read(rows)
    users, items = (Ids.of(rows.iloc[:, place]).codes for place in (0, 1))
    keys = users.astype(np.int64) << 32 | items
    _, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
    sums = np.bincount(pairs, np.nan_to_num(worth) if values.summed else ~np.isnan(worth))
    return rows.iloc[firsts, :2].assign(**{_SUM: sums.astype(float)})


def _items(item: Hashable, rows: pd.DataFrame) -> pd.DataFrame:
    """The distinct items in natural order, so that their type makes no difference to the draws."""
    items = distinct(rows[item])
    return items.iloc[np.argsort(Ids.of(items).codes)].reset_index(drop=True).to_frame()


def _with_negatives(
    per_positive: int, seed: int, dtype: Any, rows: pd.DataFrame, catalogue: pd.DataFrame
) -> pd.DataFrame:
    """`rows` hold whole users."""
    user, item, _ = rows.columns
    users, known = Ids.of(rows[user]), Ids.of(catalogue[item]).texts
    keys = users.codes.astype(np.int64) << 32 | Ids.of(rows[item]).codes_in(known)
    keys, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
    liked = np.bincount(pairs, rows[_SUM]) > 0
    counts, positives = np.bincount(keys >> 32), np.bincount(keys >> 32, liked).astype(np.int64)
    sizes = counts + positives * np.where(counts < len(known), per_positive, 0)
    seeds = seeded(text_keys(users.texts), seed).astype(np.uint32)
    items, labels = _draw(keys & 0xFFFFFFFF, counts, sizes, seeds, len(known))
    wanted = labels == 0
    wanted[~wanted] = liked
    owners = np.repeat(firsts[np.cumsum(counts) - counts], sizes)[wanted]
    return pd.DataFrame(
        {
            user: rows[user].iloc[owners].reset_index(drop=True),
            item: in_type(catalogue[item], dtype).iloc[items[wanted]].reset_index(drop=True),
            "label": labels[wanted],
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
