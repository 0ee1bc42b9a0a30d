"""Negative samples: items that a user has never had."""

from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np
import pandas as pd

from dlsrank.arrays import Array
from dlsrank.cluster.collections import intact
from dlsrank.compiled import compiled
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_lazy
from dlsrank.hashing import seeded, text_keys
from dlsrank.keywords import FrameKeywords
from dlsrank.prepare.events import CodedIds, FrameEvents, check_ids, in_type
from dlsrank.prepare.log import Frame, FrameLog, check_whole
from dlsrank.prepare.partitions import by_user, map_partitions
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.log_schema import LogSchema
from dlsrank.storage.privacy import as_private_as_inputs

_MOST_GROWTH = 32  # in partitions, each of which costs a task for every partition of the input


@as_private_as_inputs
def negatives(
    frame: Frame,
    per_positive: int = 4,
    *,
    seed: int = 0,
    **keywords: Unpack[FrameKeywords],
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
    **keywords
        How to read the frame, such as ``user_column``, ``repeats`` or ``where``.
        `dlsrank.keywords.FrameKeywords` describes them all.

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
    given, log = FrameLog.of(frame, keywords, drops_columns=True)
    log = log.without_times()
    meta = pd.concat([log.no_ids(given, role) for role in ("user", "item")], axis=1)
    if "label" in meta:
        raise InputError("The result has its own column 'label'. Rename the column of ids.")
    meta = meta.assign(label=np.empty(0, np.int64)).reset_index(drop=True)
    rows, items = intact(log.narrowed(given)), partial(_items, log.named)
    if is_lazy(rows):
        no_items = meta.iloc[:, 1].to_frame("item")
        catalogue = rows.reduction(items, _union, _union, no_items, token="find items")
    else:
        catalogue = items(rows)
    draw = partial(_with_negatives, int(per_positive), int(seed), not is_lazy(rows), meta)
    growth = min(1 + int(per_positive), _MOST_GROWTH)
    inputs = by_user(rows, log.named, growth), catalogue, log.lazy_schema(rows)
    return cast(Frame, map_partitions("draw negatives", draw, *inputs, meta=meta, new_index=True))


def _items(schema: LogSchema, rows: pd.DataFrame) -> pd.DataFrame:
    """The distinct items. Whether a row may lack one is checked later, once the schema is known."""
    return FrameEvents.read(rows, replace(schema, repeats="sum")).items.labels.to_frame("item")


def _union(items: pd.DataFrame) -> pd.DataFrame:
    return CodedIds.of(items["item"]).labels.to_frame("item")


def _with_negatives(
    per_positive: int,
    seed: int,
    is_whole: bool,
    meta: pd.DataFrame,
    rows: pd.DataFrame,
    catalogue: pd.DataFrame,
    cell: pd.DataFrame,
) -> pd.DataFrame:
    """`rows` hold whole users. Items go in natural order, so their type cannot change the draws."""
    events, known = (
        FrameEvents.read(rows, schema := cell.schema.item()),
        CodedIds.of(catalogue["item"]),
    )
    if not len(events.rows):
        return meta
    coded = CodedRatings(events.users.codes, events.items.codes_in(known.texts), events.values())
    if is_whole:
        check_ids((events.users.texts, known.texts), (coded.users, coded.items), schema)
    pairs = coded.ordered(schema.summed).as_chunk(0, text_keys(events.users.texts))
    pairs = pairs.merged(schema.summed)
    liked = pairs.ratings > 0 if schema.summed else ~np.isnan(pairs.ratings)
    counts, positives, n_items = pairs.counts, pairs.take(liked).counts, len(known.texts)
    sizes = counts + positives * np.where(counts < n_items, per_positive, 0)
    seeds = seeded(pairs.user_keys, seed).astype(np.uint32)
    items, labels = _draw(pairs.items, counts, sizes, seeds, n_items)
    wanted = labels == 0
    wanted[~wanted] = liked
    users, result = np.repeat(np.arange(pairs.n_users), sizes), {}
    for name, ids, codes in zip(meta, (events.users, known), (users, items), strict=False):
        result[name] = in_type(ids.labels, meta[name].dtype).array.take(codes[wanted])
    return pd.DataFrame(result | {"label": labels[wanted]}, copy=False)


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
