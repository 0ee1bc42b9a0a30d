"""Metrics of recommendation lists against the items that users turned out to like."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.measures.conventions import WHOLE, Conventions, depth_of, list_names
from dlsrank.measures.exposure import Exposure
from dlsrank.measures.inputs import (
    Groups,
    as_column,
    as_groups,
    as_labels,
    as_scores,
    check_lengths,
)
from dlsrank.measures.rows import listed_names
from dlsrank.measures.tie_blocks import TieBlocks, list_metrics, top_chances


class ScoredItems(NamedTuple):
    """A row per user and item, with its score or label. An item's code is -1 if it is unknown."""

    users: Groups
    items: Integers
    values: Floats

    @property
    def keys(self) -> Integers:
        return pair_keys(self.users.codes, self.items)


def pair_keys(users: Integers, items: Integers) -> Integers:
    return np.asarray(users, np.int64) << 32 | items


def find(keys: Integers, among: Integers) -> Integers:
    """Where each key is, or -1."""
    order = np.append(np.argsort(among), -1)
    ordered = np.append(among, np.iinfo(np.int64).max)[order]
    places = ordered.searchsorted(keys)
    return np.where(ordered[places] == keys, order[places], -1)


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
        By default every relevant row gains 1. With a graded gain, every label above 0 counts.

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
    conventions.check(names, labels.clip(min=0))
    judged = listed_users >= 0
    listed = ScoredItems(
        Groups(listed_users[judged], users.ids), listed_items[judged], scores[judged]
    )
    true = ScoredItems(users, items.codes, labels)
    for keys in listed.keys[listed.items >= 0], true.keys:
        if not np.diff(np.sort(keys)).all():
            raise InputError("A user has the same item twice. Keep one row for each user and item.")
    return {"group": users.ids} | measure_lists(listed, true, names, conventions)


def measure_lists(
    listed: ScoredItems, true: ScoredItems, names: Sequence[str], conventions: Conventions
) -> dict[str, Floats]:
    """Join lists to the truth, and give each user's figures. Both have the same users' ids.

    A label of NaN marks a row that nobody judged. Only bpref tells that from an irrelevant one.
    """

    def blocks(order: Floats, grades: Floats, groups: Groups, depth: int) -> TieBlocks:
        hits = conventions.hits(grades)
        gains = conventions.gains(grades if conventions.gain == "binary" else np.fmax(grades, 0))
        return TieBlocks.of(order, gains, hits, groups, depth)

    listed_names(names)
    (owners, _, scores), (users, _, labels) = listed, true
    found = np.append(labels, np.nan)[find(listed.keys, true.keys)]
    known, others = np.flatnonzero(~np.isnan(labels)), [name for name in names if name != "bpref"]
    ideal = blocks(labels[known], labels[known], users.only(known), depth_of(names))
    ranked = blocks(scores, found, owners, depth_of(others) or 1)
    values = list_metrics(ranked, ideal, others, conventions.empty_queries)
    if "bpref" in names:
        known = np.flatnonzero(~np.isnan(found))
        ranked = blocks(scores[known], found[known], owners.only(known), WHOLE)
        values |= list_metrics(ranked, ideal, ["bpref"], conventions.empty_queries)
    return {name: values[name] for name in names}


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
    scores = as_scores(lists[2])
    users = as_groups(lists[0], len(scores), "users")
    items = as_groups(lists[1], len(scores), "items")
    exposure = Exposure.of(items.codes, top_chances(scores, users, k), len(items.ids))
    return exposure.coverage(catalogue)


def _shared_codes(
    known: Any, listed: Any, known_rows: int, listed_rows: int, name: str
) -> tuple[Groups, Array]:
    """Number the ids in truth, and the listed ids likewise; -1 for those not in truth."""
    import pandas as pd

    groups = as_groups(known, known_rows, name)
    codes = pd.Index(groups.ids).get_indexer(as_column(listed, name))
    check_lengths(listed_rows, **{name: codes})
    return groups, codes
