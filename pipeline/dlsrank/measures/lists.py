"""Metrics of recommendation lists against the items that users turned out to like."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dlsrank.arrays import Array, Floats
from dlsrank.errors import InputError
from dlsrank.measures.conventions import Conventions, depth_of, list_names
from dlsrank.measures.inputs import (
    Groups,
    as_column,
    as_groups,
    as_labels,
    as_scores,
    check_lengths,
)
from dlsrank.measures.tie_blocks import TieBlocks, list_metrics, top_chances


def lists_by_user(
    lists: tuple[Any, Any, Any],
    truth: tuple[Any, Any, Any],
    names: Sequence[str] = tuple(list_names([10])),
    conventions: Conventions | None = None,
) -> dict[str, Array]:
    """Each user's value of some list metrics, for data in memory.

    Parameters
    ----------
    lists : three columns
        User, item and score. A user with no list scores 0, and a list with no truth is ignored.
    truth : three columns
        User, item and label. Here and in `lists`, a user has each item at most once.
    names : list of str
        The metrics, like "ndcg@10".
    conventions : Conventions, optional
        By default every relevant row gains 1. A row that is not relevant never gains.

    Returns
    -------
    dict of arrays
        The users in `truth` under "group", and their values under each metric's name.

    Examples
    --------
    >>> lists, truth = ([1, 1], [7, 8], [0.9, 0.5]), ([1], [8], [1])
    >>> lists_by_user(lists, truth, ["mrr@10"])["mrr@10"]
    array([0.5])
    """
    conventions = conventions or Conventions(gain="binary")
    scores, labels = as_scores(lists[2]), as_labels(truth[2])
    users, listed_users = _shared_codes(truth[0], lists[0], len(labels), len(scores), "users")
    items, listed_items = _shared_codes(truth[1], lists[1], len(labels), len(scores), "items")
    hits = conventions.hits(labels)
    conventions.check(names, labels[hits])
    gains = np.where(hits, conventions.gains(labels), 0.0)

    judged = listed_users >= 0
    readers = Groups(listed_users[judged], users.ids)
    listed_items = listed_items[judged]
    keys = np.where(listed_items < 0, -1, readers.codes * len(items.ids) + listed_items)
    match = _find(keys, users.codes * len(items.ids) + items.codes)
    depth = depth_of(names)
    found = np.append(gains, 0.0)[match], np.append(hits, False)[match]
    ranked = TieBlocks.of(scores[judged], *found, readers, depth)
    ideal = TieBlocks.of(labels, gains, hits, users, depth)
    return {"group": users.ids} | list_metrics(ranked, ideal, names, conventions.empty_queries)


def coverage(lists: tuple[Any, Any, Any], catalogue: int, k: int = 10) -> float:
    """The share of a catalogue that is among the first k items of some list.

    Parameters
    ----------
    lists : three columns
        User, item and score.
    catalogue : int
        The number of items that could be listed.
    k : int
        The cut-off.

    Returns
    -------
    float
        With ties at the cut-off, the expected share.

    Examples
    --------
    >>> coverage(([1, 1, 2], [7, 8, 7], [0.9, 0.5, 0.3]), catalogue=4, k=1)
    0.25
    """
    _, missed = miss_chances(lists, k)
    return float((1 - missed).sum() / catalogue) if catalogue else np.nan


def miss_chances(lists: tuple[Any, Any, Any], k: int) -> tuple[Array, Floats]:
    """The listed items, and each one's chance of being in nobody's first k."""
    scores = as_scores(lists[2])
    users = as_groups(lists[0], len(scores), "users")
    items = as_groups(lists[1], len(scores), "items")
    missed = np.ones(len(items.ids))
    np.multiply.at(missed, items.codes, 1 - top_chances(scores, users, k))
    return items.ids, missed


def _shared_codes(
    known: Any, listed: Any, known_rows: int, listed_rows: int, name: str
) -> tuple[Groups, Array]:
    """Number the ids in truth, and the listed ids likewise; -1 for those not in truth."""
    import pandas as pd

    groups = as_groups(known, known_rows, name)
    codes = pd.Index(groups.ids).get_indexer(as_column(listed, name))
    check_lengths(listed_rows, **{name: codes})
    return groups, codes


def _find(keys: Array, among: Array) -> Array:
    """Where each key is, or -1."""
    import pandas as pd

    index = pd.Index(among)
    if not (index.is_unique and pd.Index(keys[keys >= 0]).is_unique):
        raise InputError("A user has the same item twice. Keep one row for each user and item.")
    return np.asarray(index.get_indexer(keys))
