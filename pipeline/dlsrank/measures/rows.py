"""Metrics of scored rows, for each group."""

from collections.abc import Sequence
from typing import Any

from dlsrank.arrays import Array, Floats
from dlsrank.errors import InputError
from dlsrank.measures.conventions import ITEM_METRICS, Conventions, depth_of, split_name
from dlsrank.measures.inputs import Groups, as_groups, as_labels, as_scores, check_lengths
from dlsrank.measures.pairs import PAIR_METRICS, count_pairs, pair_metrics
from dlsrank.measures.tie_blocks import TieBlocks, list_metrics


def by_group(
    y: Any,
    scores: Any,
    groups: Any = None,
    names: Sequence[str] = ("misranking", "ndcg@10"),
    conventions: Conventions | None = None,
) -> dict[str, Array]:
    """Each group's value of some metrics, for data in memory.

    Parameters
    ----------
    y, scores, groups : array, series or list
        The labels, the scores and each row's group. A group's rows need not be adjacent.
    names : list of str
        The metrics, like "misranking" and "ndcg@10".
    conventions : Conventions, optional
        The gain, what is relevant, and what a group with nothing relevant is worth.

    Returns
    -------
    dict of arrays
        The ids under "group", in order of first appearance, and their values under each metric's
        name. A group that a metric skips has NaN.

    Examples
    --------
    >>> by_group([1, 0, 1, 0], [0.9, 0.1, 0.2, 0.8], ["a", "a", "b", "b"])["misranking"]
    array([0., 1.])
    """
    conventions = conventions or Conventions()
    labels, scores = as_labels(y), as_scores(scores)
    check_lengths(len(labels), scores=scores)
    conventions.check(names, labels)
    grouping = as_groups(groups, len(labels))
    return {"group": grouping.ids} | measure(labels, scores, grouping, names, conventions)


def measure(
    labels: Floats, scores: Floats, groups: Groups, names: Sequence[str], conventions: Conventions
) -> dict[str, Floats]:
    """`by_group` for input that is already checked."""
    values: dict[str, Floats] = {}
    if any(name in PAIR_METRICS for name in names):
        values |= pair_metrics(count_pairs(labels, scores, groups))
    if listed := listed_names(names):
        ranked, ideal = rank_rows(labels, scores, groups, depth_of(listed), conventions)
        values |= list_metrics(ranked, ideal, listed, conventions.empty_queries)
    return {name: values[name] for name in names}


def rank_rows(
    labels: Floats, scores: Floats, groups: Groups, depth: int, conventions: Conventions
) -> tuple[TieBlocks, TieBlocks]:
    """The tie blocks of each group by score, and by label."""
    judged = conventions.gains(labels), conventions.hits(labels), groups, depth
    return TieBlocks.of(scores, *judged), TieBlocks.of(labels, *judged)


def listed_names(names: Sequence[str]) -> list[str]:
    """The list metrics among the names."""
    for metric in (kind for kind, _ in map(split_name, names) if kind in ITEM_METRICS):
        raise InputError(
            f"{metric.capitalize()} needs item ids. Evaluate lists against truth to measure it."
        )
    return [name for name in names if name not in PAIR_METRICS]
