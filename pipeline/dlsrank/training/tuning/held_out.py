"""How well the search's winner orders held-out rows, beside the best single column."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.measures.conventions import Conventions, merit
from dlsrank.measures.inputs import as_groups
from dlsrank.measures.rows import measure
from dlsrank.rows import Rows
from dlsrank.training.tuning.contest import Contest
from dlsrank.training.tuning.folds import parts_of
from dlsrank.training.tuning.validation import Candidate

_NDCG, _MISRANKING = "ndcg@10", "misranking"
_RIVALS = 5  # the columns that agree most with the labels are measured
_GIVEN_AWAY, _ROWS_TO_WARN = 0.01, 200  # the misranking, and the held-out rows that must show it


def held_out_figures(contest: Contest, best: Candidate, count: int) -> dict[str, Any] | None:
    """As JSON values, for a trial on `count` rows. None if those held out have no pair to rank."""
    places = (rows := contest.numbered(count)).labels.astype(int)
    rows, parts = rows._replace(labels=contest.rows.labels[places]), parts_of(rows)
    held, scores = parts < len(best.scores), np.concatenate(best.scores)
    truth = rows._replace(features=rows.labels).take(held)
    truth = truth.take(kept := _counted(truth))
    # Each fold has a model of its own, so no pair may span folds.
    groups = parts[held][kept] if truth.groups is None else truth.groups
    is_graded = truth.groups is not None and not Conventions().objection(_NDCG, rows.labels)
    names = [_NDCG, _MISRANKING] if is_graded else [_MISRANKING]

    def figures(values: Floats) -> dict[str, float]:
        grouping = as_groups(groups, truth.size)
        found = measure(truth.labels, values[kept], grouping, names, Conventions())
        known = {name: own[~np.isnan(own)] for name, own in found.items()}
        return {name: float(own.mean()) if len(own) else np.nan for name, own in known.items()}

    metric, own = names[0], figures(scores)
    if np.isnan(list(own.values())).any():
        return None
    targets = rows._replace(labels=contest.targets[places])
    rivals = [(figures(values[held]), c) for c, values in _likely_columns(contest, targets, places)]
    alone, column = max(rivals, key=lambda rival: merit(metric, rival[0][metric]))
    known, width = contest.sample.stats.names, len(contest.sample.stats.gaps)
    is_certain = width > 1 and held.sum() >= _ROWS_TO_WARN
    return {
        "metric": metric,
        "model": own[metric],
        "best_column": known[column] if known else f"column {column + 1}",
        "column_alone": alone[metric],
        "gives_label_away": bool(is_certain and alone[_MISRANKING] <= _GIVEN_AWAY),
        "held_out_rows": int(held.sum()),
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


def _likely_columns(contest: Contest, rows: Rows, places: Integers) -> Iterator[tuple[int, Floats]]:
    """Each as scores: a number in its better direction, or a text's mean in the other parts."""
    learned, centering = contest.transform.preprocessing, rows.centering
    labels, parts = centering.deviations(rows.labels), parts_of(rows)
    values = np.ascontiguousarray(contest.points[places, : len(learned.numeric)])
    centering.root_in_place(values)
    agreement = centering.root(labels) @ values / (np.linalg.norm(values, axis=0) + 1e-300)
    for at in np.argsort(-abs(agreement), kind="stable")[:_RIVALS]:
        yield int(learned.numeric[at]), np.copysign(1, agreement[at]) * contest.points[places, at]
    means = {c: _means_elsewhere(rows, c, labels, parts) for c in contest.sample.stats.texts}
    closest = sorted(means, key=lambda c: centering.weights @ (means[c] - labels) ** 2)
    yield from ((column, means[column]) for column in closest[:_RIVALS])


def _means_elsewhere(rows: Rows, column: int, labels: Floats, parts: Integers) -> Floats:
    texts = np.unique(rows.features[:, column], return_inverse=True)[1]
    cells, weights = texts * (parts.max() + 1) + parts, rows.centering.weights
    total, weight = (
        np.bincount(texts, own)[texts] - np.bincount(cells, own)[cells]
        for own in (weights * labels, weights)
    )
    return np.asarray(total / (weight + weights.mean()))
