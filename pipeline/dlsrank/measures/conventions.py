"""Metric names, and the choices on which list metrics depend."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from dlsrank.arrays import Booleans, Floats
from dlsrank.errors import InputError
from dlsrank.measures.pairs import PAIR_METRICS

Gain = Literal["exponential", "linear", "binary"]
EmptyQueries = Literal["skip", "zero", "one"]

LIST_METRICS = ("ndcg", "map", "mrr", "precision", "recall", "hit_rate")
WHOLE_METRICS = ("r_precision", "bpref")  # which take no cut-off
ITEM_METRICS = ("coverage", "evenness", "novelty", "popularity_bias")  # which need items' ids
LOWER_IS_BETTER = ("misranking", "popularity_bias")
# The expected figures of a random order.
CHANCE = {"misranking": 0.5, "concordance": 0.5, "auc": 0.5, "kendall_tau": 0.0}
WHOLE = 2**62  # the cut-off of a metric that has none
_HIGHEST_GRADE = 30  # labels past this are amounts, and 2^label would see only the largest


@dataclass(frozen=True)
class Conventions:
    """How labels become gains and hits, and what a group with neither is worth.

    Parameters
    ----------
    gain : {"exponential", "linear", "binary"}
        NDCG's worth of a row: 2^label - 1, the label, or 1 for a relevant row.
    relevant : float, optional
        The least label that is a hit. By default, any label above 0 is.
    empty_queries : {"skip", "zero", "one"}
        Whether a group with no gain or hit to find is left out, or scores 0 or 1.

    Examples
    --------
    >>> Conventions(gain="linear", empty_queries="zero").relevant is None  # as trec_eval has it
    True
    """

    gain: Gain = "exponential"
    relevant: float | None = None
    empty_queries: EmptyQueries = "skip"

    def __post_init__(self) -> None:
        for name, choices in ("gain", get_args(Gain)), ("empty_queries", get_args(EmptyQueries)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")
        if self.relevant is not None and not np.isfinite(self.relevant):
            raise InputError(f"The relevance threshold is {self.relevant}. Give a finite number.")

    def hits(self, labels: Floats) -> Booleans:
        return labels > 0 if self.relevant is None else labels >= self.relevant

    def gains(self, labels: Floats) -> Floats:
        if self.gain == "exponential":
            grades = labels.clip(max=_HIGHEST_GRADE)  # `objection` refuses the rest
            return np.asarray(np.exp2(grades) - 1)
        return labels if self.gain == "linear" else self.hits(labels).astype(np.float64)

    def objection(self, name: str, labels: Floats) -> str | None:
        """Why a metric makes no sense for these labels (or their `outline`), if it does not."""
        metric, _ = split_name(name)
        if metric == "auc" and len(outline(labels)) > 2:
            return "AUC needs two-valued labels. Concordance is its general form."
        if metric not in ("ndcg", "dcg") or self.gain == "binary" or not len(labels):
            return None
        if labels.min() < 0:
            return (
                f"{metric.upper()} is undefined for negative labels (down to {labels.min():g}). "
                "Use the binary gain with a relevance threshold."
            )
        if self.gain == "exponential" and labels.max() > _HIGHEST_GRADE:
            return (
                f"{metric.upper()} with the gain 2^label - 1 makes no sense for labels up to "
                f"{labels.max():g}. Use the linear gain."
            )
        return None

    def check(self, names: Iterable[str], labels: Floats) -> None:
        for name in names:
            if reason := self.objection(name, labels):
                raise InputError(reason)


def outline(labels: Floats) -> Floats:
    """The lowest and highest label, and one between if any. Those of parts give the whole's."""
    if not len(labels):
        return labels
    low, high = labels.min(), labels.max()
    between = labels[np.argmax((labels > low) & (labels < high))]
    return np.unique([low, between, high])


def list_names(cutoffs: int | Iterable[int]) -> list[str]:
    """The name of every list metric at each cut-off: `ndcg@10` and so on."""
    cutoffs = list(dict.fromkeys(cutoffs)) if isinstance(cutoffs, Iterable) else [cutoffs]
    if min(cutoffs, default=0) < 1:
        raise InputError(f"The cut-offs {cutoffs} leave nothing to measure. Give k of 1 or more.")
    return [f"{metric}@{k}" for k in cutoffs for metric in LIST_METRICS]


def split_name(name: str) -> tuple[str, int]:
    """A metric and its cut-off, which is 0 for a pair metric and `WHOLE` if it has none."""
    metric, _, cutoff = name.partition("@")
    if name in PAIR_METRICS:
        return name, 0
    if name in (*LIST_METRICS, *WHOLE_METRICS):
        return name, WHOLE
    cut = (*LIST_METRICS, "dcg", "capped_map", *ITEM_METRICS)
    if metric in cut and cutoff.isdecimal() and 0 < int(cutoff) < WHOLE:
        return metric, int(cutoff)
    known = ", ".join([*PAIR_METRICS, *WHOLE_METRICS, *(f"{metric}@K" for metric in cut)])
    raise InputError(f"Unknown metric {name!r}. Choose from {known}, with K at least 1.")


def full_names(given: str | Iterable[str]) -> list[str]:
    """Metrics as users type them, checked and spelled in one way."""
    parts = (split_name(name.lower()) for name in ([given] if isinstance(given, str) else given))
    return [metric if k in (0, WHOLE) else f"{metric}@{k}" for metric, k in parts]


def merit(name: str, values: Any) -> Any:
    """A metric's values, negated if lower is better."""
    return -values if name.partition("@")[0] in LOWER_IS_BETTER else values


def depth_of(names: Iterable[str]) -> int:
    """How far down a list these metrics look."""
    return max((split_name(name)[1] for name in names), default=0)


def high_rating(lowest: float, highest: float, mean: float = math.inf) -> float:
    """The least rating that is high on a scale: three quarters of the way up, as 4 is of 1 to 5.

    Data may hold only the top of its scale, so the scale starts no higher than a fifth of its top.
    Play counts and the like have no top, which shows in a `mean` in the lowest tenth of their
    range. Of those, any above the mean is high.
    """
    if mean < lowest + (highest - lowest) / 10:
        return mean
    bottom = min(lowest, highest / 5)
    return bottom + 0.75 * (highest - bottom)
