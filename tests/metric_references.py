"""Metrics the slow, obvious way: every pair listed, and every order of tied rows tried."""

from itertools import combinations, groupby, permutations, product

import numpy as np


def pair_counts(labels, scores):
    """Concordant, discordant, tied in score only, tied in label only, tied in both."""
    counts = [0] * 5
    for (y1, s1), (y2, s2) in combinations(zip(labels, scores, strict=True), 2):
        if y1 == y2:
            counts[4 if s1 == s2 else 3] += 1
        else:
            counts[2 if s1 == s2 else int((y1 < y2) != (s1 < s2))] += 1
    return counts


def misranking(labels, scores):
    labels, scores = np.asarray(labels), np.asarray(scores)
    ordered = labels[:, None] > labels
    return (scores[:, None] <= scores)[ordered].mean() if ordered.any() else np.nan


def orders(scores):
    """Every order of the rows by descending score."""
    rows = sorted(range(len(scores)), key=lambda row: -scores[row])
    ties = [permutations(tied) for _, tied in groupby(rows, key=lambda row: scores[row])]
    return [[row for tied in order for row in tied] for order in product(*ties)]


def list_metrics(labels, scores, k, truth=None):
    """Means over tie orders. `truth` is all the labels, if the list holds only some of them."""
    truth = labels if truth is None else truth
    each = [_of_one_order([labels[row] for row in order], k, truth) for order in orders(scores)]
    return {f"{name}@{k}": np.mean([own[name] for own in each]) for name in each[0]}


def _of_one_order(labels, k, truth):
    relevant = sum(label > 0 for label in truth)
    if not relevant:
        return dict.fromkeys(["ndcg", "map", "mrr", "precision", "recall", "hit_rate"], np.nan)
    hits = [position for position, label in enumerate(labels[:k], 1) if label > 0]
    return {
        "ndcg": _dcg(labels[:k]) / _dcg(sorted(truth, reverse=True)[:k]),
        "map": sum(count / position for count, position in enumerate(hits, 1)) / relevant,
        "mrr": 1 / hits[0] if hits else 0,
        "precision": len(hits) / k,
        "recall": len(hits) / relevant,
        "hit_rate": float(bool(hits)),
    }


def _dcg(labels):
    return sum((2**label - 1) / np.log2(place + 2) for place, label in enumerate(labels))
