"""How well some scores order held-out rows, beside the best single column."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.measures.conventions import Conventions, Gain, merit
from dlsrank.measures.inputs import as_groups
from dlsrank.measures.rows import measure
from dlsrank.rows import Rows
from dlsrank.solvers.ranks import ranks_within
from dlsrank.training.inputs.column_stats import ColumnStats
from dlsrank.training.tuning.folds import parts_of

_NDCG, _MISRANKING = "ndcg@10", "misranking"
_RIVALS, _SCREENED_ROWS = 5, 4000  # the columns that agree most with the labels are measured
_GIVEN_AWAY = 0.01  # the misranking of a column that is too good to be true,
_ROWS_TO_WARN = 30  # if so many held-out rows differ from the commonest label


def held_out_figures(
    rows: Rows, scores: dict[int, Floats], stats: ColumnStats, gain: Gain = "exponential"
) -> dict[str, Any] | None:
    """As JSON values, from the scores of some parts of raw `rows`. None if those have no pair."""
    parts, conventions = parts_of(rows), Conventions(gain)
    held = np.flatnonzero(np.isin(parts, list(scores)))
    kept = held[drawn := _counted(rows._replace(features=rows.labels).take(held))]
    # Each fold has a model of its own, so no pair may span folds.
    groups = as_groups((parts if rows.groups is None else rows.groups)[kept], len(kept))
    is_graded = rows.groups is not None and not conventions.objection(_NDCG, rows.labels)
    labels, names = rows.labels[kept], ["concordance", *[_NDCG] * is_graded]

    def figures(values: Floats) -> dict[str, float]:
        found = measure(labels, values, groups, names, conventions)
        known = {name: own[~np.isnan(own)] for name, own in found.items()}
        means = {name: float(own.mean()) if len(own) else np.nan for name, own in known.items()}
        return means | {_MISRANKING: 1 - means["concordance"]}  # or a flag would lose by its ties

    metric = _NDCG if is_graded else _MISRANKING
    own = figures(np.concatenate([scores[k] for k in sorted(scores)])[drawn])
    rivals = [(figures(values[kept]), c) for c, values in _likely_columns(rows, parts, stats)]
    if np.isnan(list(own.values())).any() or not rivals:
        return None
    alone, column = max(rivals, key=lambda rival: merit(metric, rival[0][metric]))
    counts = np.unique(rows.labels[np.unique(kept)], return_counts=True)[1]
    is_certain = len(stats.gaps) > 1 and counts.sum() - counts.max() >= _ROWS_TO_WARN
    return {
        "metric": metric,
        "model": own[metric],
        "best_column": stats.names[column] if stats.names else f"column {column + 1}",
        "column_alone": alone[metric],
        "gives_label_away": bool(is_certain and alone[_MISRANKING] <= _GIVEN_AWAY),
        "held_out_rows": len(held),
    }


def leak_notes(validation: dict[str, Any] | None) -> list[str]:
    if not (validation and validation["gives_label_away"]):
        return []
    return [
        f"{validation['best_column']} alone nearly gives the label away: it orders over "
        f"{1 - _GIVEN_AWAY:.0%} of the pairs. If it will not be known when you rank, leave it out."
    ]


def _counted(rows: Rows) -> Integers:
    """Rows without groups are drawn by their weights, since the metrics count each row once."""
    if rows.weights is None or rows.groups is not None:
        return np.arange(rows.size)
    ends, count = np.cumsum(rows.weights), 4 * rows.size
    return np.asarray(ends.searchsorted((np.arange(count) + 0.5) * ends[-1] / count))


def _likely_columns(
    rows: Rows, parts: Integers, stats: ColumnStats
) -> Iterator[tuple[int, Floats]]:
    """Each as scores in its better direction, with empty cells at the end where they fit best."""
    labels = rows.centering.deviations(ranks_within(rows.labels))
    varied = np.flatnonzero((stats.lowest < stats.highest) | stats.gaps).tolist()
    forms = [(c, end) for c in varied for end in (np.inf, -np.inf)[: 1 + int(stats.gaps[c])]]

    def values(column: int, end: float, count: int) -> Floats:
        if column in stats.texts:
            return _means_elsewhere(rows, column, labels, parts)[:count]
        return np.nan_to_num(rows.features[:count, column], nan=end)

    few = rows._replace(labels=labels).take(slice(_SCREENED_ROWS))
    centering, agreement = few.centering, {}
    for form in forms:
        ranks = centering.root(ranks_within(values(*form, few.size)))
        agreement[form] = centering.root(few.labels) @ ranks / (np.linalg.norm(ranks) + 1e-300)
        if form[0] in stats.texts:  # a mean that leaves a part out is against that part by design
            agreement[form] = max(agreement[form], 0)
    for form in sorted(forms, key=lambda form: -abs(agreement[form]))[:_RIVALS]:
        yield form[0], np.copysign(1, agreement[form]) * values(*form, rows.size)


def _means_elsewhere(rows: Rows, column: int, labels: Floats, parts: Integers) -> Floats:
    """The mean label of each row's text, in the other parts."""
    texts = np.unique(rows.features[:, column], return_inverse=True)[1]
    cells, weights = texts * (parts.max() + 1) + parts, rows.centering.weights
    total, weight = (
        np.bincount(texts, own)[texts] - np.bincount(cells, own)[cells]
        for own in (weights * labels, weights)
    )
    return np.asarray(total / (weight + weights.mean()))
