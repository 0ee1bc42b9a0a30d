"""One function per metric. Each takes NumPy, pandas or Dask columns, matched by position.

A NaN score, or a missing or infinite label, raises `InputError`.
"""

import inspect
from typing import Any

from dlsrank.frame_kinds import is_lazy
from dlsrank.measures.conventions import Conventions, EmptyQueries, Gain
from dlsrank.measures.loops import Function
from dlsrank.measures.rows import by_group
from dlsrank.measures.uncertainty import Moments

_PARAMETERS = {
    "y": """y, scores : array, series or list, in memory or in Dask
    The true labels and the scores, matched by position. Higher is better in both.""",
    "groups": """groups : array, series or list, optional
    Each row's group, such as its query. By default all rows are one group.""",
    "k": """k : int or None
    The cut-off. With None, the whole list counts.""",
    "gain": """gain : {"exponential", "linear", "binary"}
    What a row is worth.""",
    "relevant": """relevant : float, optional
    The least relevant label. By default, any label above 0 is relevant.""",
    "empty_queries": """empty_queries : {"skip", "zero", "one"}
    Whether a group with nothing relevant is left out, or scores 0 or 1.""",
}
_SECTIONS = """Parameters
----------
{}

Returns
-------
float
    The mean over groups, or NaN if no group has a value.

Examples"""


def _documented(metric: Function) -> Function:
    """Add the sections that all metrics share to the docstring."""
    names = inspect.signature(metric).parameters
    sections = _SECTIONS.format("\n".join(_PARAMETERS[name] for name in names if name != "scores"))
    metric.__doc__ = inspect.cleandoc(metric.__doc__ or "").replace("Examples", sections)
    return metric


@_documented
def misranking_risk(y: Any, scores: Any, groups: Any = None) -> float:
    """The share of pairs with y_i > y_j for which score_i ≤ score_j. Lower is better.

    A tie in score is an error, so constant scores give 1. Groups whose labels are all equal are
    skipped. Exact, in O(n log n).

    Examples
    --------
    >>> round(misranking_risk([2, 1, 0], [0.9, 0.1, 0.4]), 3)
    0.333
    """
    return _mean("misranking", y, scores, groups)


@_documented
def concordance(y: Any, scores: Any, groups: Any = None) -> float:
    """The share of pairs with y_i > y_j for which score_i > score_j, a tie in score counting half.

    Groups whose labels are all equal are skipped.

    Examples
    --------
    >>> round(concordance([2, 1, 0], [0.9, 0.1, 0.4]), 3)
    0.667
    """
    return _mean("concordance", y, scores, groups)


@_documented
def kendall_tau(y: Any, scores: Any, groups: Any = None) -> float:
    """Tau-b: (concordant - discordant) / √(pairs untied in label × pairs untied in score).

    Groups whose labels are all equal are skipped. Constant scores give 0, where SciPy gives NaN,
    so that a model cannot raise its mean by declining to rank hard groups.

    Examples
    --------
    >>> round(kendall_tau([2, 1, 0], [0.9, 0.1, 0.4]), 3)
    0.333
    """
    return _mean("kendall_tau", y, scores, groups)


@_documented
def auc(y: Any, scores: Any, groups: Any = None) -> float:
    """The area under the ROC curve: concordance for two-valued labels, the higher being positive.

    More than two values raise `InputError`. Groups with one value are skipped.

    Examples
    --------
    >>> round(auc([1, 1, 0], [0.9, 0.1, 0.4]), 3)
    0.5
    """
    return _mean("auc", y, scores, groups)


@_documented
def ndcg(
    y: Any,
    scores: Any,
    groups: Any = None,
    *,
    k: int | None = 10,
    gain: Gain = "exponential",
    relevant: float | None = None,
    empty_queries: EmptyQueries = "skip",
) -> float:
    """Σ gain / log2(1 + position) over the first k rows, divided by that sum for the best order.

    The gain is 2^label - 1, the label ("linear"), or 1 for a relevant row ("binary"). Tied rows
    share their mean gain. Groups shorter than k count, and groups with no gain follow
    `empty_queries`. Negative gains, and an exponential gain of labels over 30, raise `InputError`.

    Examples
    --------
    >>> round(ndcg([2, 1, 0], [0.9, 0.1, 0.4], k=2), 3)
    0.826
    """
    return _mean("ndcg", y, scores, groups, Conventions(gain, relevant, empty_queries), k)


@_documented
def mean_average_precision(
    y: Any,
    scores: Any,
    groups: Any = None,
    *,
    k: int | None = 10,
    relevant: float | None = None,
    empty_queries: EmptyQueries = "skip",
) -> float:
    """Σ precision at each relevant row among the first k, divided by all relevant rows.

    Averaged over all orders of tied rows.

    Examples
    --------
    >>> round(mean_average_precision([1, 1, 0], [0.9, 0.1, 0.4]), 3)
    0.833
    """
    return _mean("map", y, scores, groups, Conventions("binary", relevant, empty_queries), k)


@_documented
def mean_reciprocal_rank(
    y: Any,
    scores: Any,
    groups: Any = None,
    *,
    k: int | None = 10,
    relevant: float | None = None,
    empty_queries: EmptyQueries = "skip",
) -> float:
    """1 / the position of the first relevant row, or 0 if it is not among the first k.

    Averaged over all orders of tied rows.

    Examples
    --------
    >>> round(mean_reciprocal_rank([0, 0, 1], [0.9, 0.1, 0.4]), 3)
    0.5
    """
    return _mean("mrr", y, scores, groups, Conventions("binary", relevant, empty_queries), k)


@_documented
def precision(
    y: Any,
    scores: Any,
    groups: Any = None,
    *,
    k: int | None = 10,
    relevant: float | None = None,
    empty_queries: EmptyQueries = "skip",
) -> float:
    """Relevant rows among the first k, divided by k, even in a group shorter than k.

    Averaged over all orders of tied rows.

    Examples
    --------
    >>> round(precision([1, 1, 0], [0.9, 0.1, 0.4], k=2), 3)
    0.5
    """
    return _mean("precision", y, scores, groups, Conventions("binary", relevant, empty_queries), k)


@_documented
def recall(
    y: Any,
    scores: Any,
    groups: Any = None,
    *,
    k: int | None = 10,
    relevant: float | None = None,
    empty_queries: EmptyQueries = "skip",
) -> float:
    """Relevant rows among the first k, divided by all relevant rows.

    Averaged over all orders of tied rows.

    Examples
    --------
    >>> round(recall([1, 1, 0], [0.9, 0.1, 0.4], k=1), 3)
    0.5
    """
    return _mean("recall", y, scores, groups, Conventions("binary", relevant, empty_queries), k)


@_documented
def hit_rate(
    y: Any,
    scores: Any,
    groups: Any = None,
    *,
    k: int | None = 10,
    relevant: float | None = None,
    empty_queries: EmptyQueries = "skip",
) -> float:
    """1 if any of the first k rows is relevant, else 0.

    Averaged over all orders of tied rows.

    Examples
    --------
    >>> round(hit_rate([0, 1, 0], [0.9, 0.1, 0.4], k=2), 3)
    0.0
    """
    return _mean("hit_rate", y, scores, groups, Conventions("binary", relevant, empty_queries), k)


@_documented
def r_precision(
    y: Any,
    scores: Any,
    groups: Any = None,
    *,
    relevant: float | None = None,
    empty_queries: EmptyQueries = "skip",
) -> float:
    """The share of relevant rows among the first R, where R is their number in the group.

    Averaged over all orders of tied rows.

    Examples
    --------
    >>> r_precision([1, 0, 1, 0], [0.9, 0.6, 0.4, 0.1])
    0.5
    """
    return _mean("r_precision", y, scores, groups, Conventions("binary", relevant, empty_queries))


@_documented
def bpref(
    y: Any,
    scores: Any,
    groups: Any = None,
    *,
    relevant: float | None = None,
    empty_queries: EmptyQueries = "skip",
) -> float:
    """The mean over the R relevant rows of 1 - min(n, R) / min(N, R).

    Of the N irrelevant rows, n are above that row. Averaged over all orders of tied rows.

    Examples
    --------
    >>> bpref([1, 0, 1, 0], [0.9, 0.6, 0.4, 0.1])
    0.75
    """
    return _mean("bpref", y, scores, groups, Conventions("binary", relevant, empty_queries))


def _mean(
    metric: str,
    y: Any,
    scores: Any,
    groups: Any,
    conventions: Conventions | None = None,
    k: int | None = None,
) -> float:
    name = metric if k is None else f"{metric}@{k}"
    if is_lazy(y, scores, groups):
        from dlsrank.evaluation.collections import mean_over_groups  # Dask is slow to import

        return mean_over_groups(name, y, scores, groups, conventions)
    return Moments.of(by_group(y, scores, groups, [name], conventions)[name]).mean
