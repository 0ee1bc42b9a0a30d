"""Exact counts of ordered, misordered and tied pairs, in O(n log n), and the metrics they give.

Counts are arrays whose last axis holds five kinds of pair: concordant, discordant, tied in score
only, tied in label only, and tied in both.
"""

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.metrics.inputs import Groups

PAIR_METRICS = ("misranking", "concordance", "kendall_tau", "auc")
_RUN = 16  # rows sorted by direct comparison before merging starts


def count_pairs(labels: Floats, scores: Floats, groups: Groups) -> Integers:
    """Each group's pair counts, shape (groups, 5).

    With rows in order of label and then of score, the discordant pairs are the inversions among
    the scores, which a merge sort counts (Knight's algorithm).
    """
    rows, starts = groups.arrange(np.argsort(labels))
    return _count_sorted(labels[rows], scores[rows], starts)


def pair_metrics(counts: Array) -> dict[str, Floats]:
    """Every pair metric from counts; NaN where no two labels differ."""
    right, wrong, score_tied, label_tied, _ = counts.astype(np.float64).T
    ranked = right + wrong + score_tied
    ranked = np.where(ranked > 0, ranked, np.nan)
    concordance = (right + score_tied / 2) / ranked
    return {
        "misranking": (wrong + score_tied) / ranked,
        "concordance": concordance,
        "kendall_tau": (right - wrong) / np.sqrt(ranked * (right + wrong + label_tied).clip(1)),
        "auc": concordance,
    }


def count_table_pairs(table: Integers) -> Array:
    """Pair counts from a table of row counts by label (down) and score (across), both ascending.

    The result holds Python integers, since 10^10 rows have more pairs than int64 can count.
    """
    counts = np.zeros(5, dtype=object)
    above = np.zeros(table.shape[1], dtype=object)  # rows with lower labels, by score
    for line in table:
        row = line.astype(object)
        up_to = above.cumsum()
        tied = (row * (row - 1)).sum() // 2
        label_tied = row.sum() * (row.sum() - 1) // 2 - tied
        found = [row @ (up_to - above), row @ (up_to[-1] - up_to), row @ above, label_tied, tied]
        counts += np.array(found, dtype=object)
        above += row
    return counts


def untie_scores(counts: Array) -> Array:
    """The change in counts when these pairs, so far taken as tied in score, get their scores."""
    right, wrong, _, label_tied, _ = map(int, counts)
    return np.array([right, wrong, -right - wrong, label_tied, -label_tied], dtype=object)


def untie_labels(counts: Array) -> Array:
    """The change in counts when these pairs, so far taken as tied in label, get their labels."""
    right, wrong, score_tied, _, _ = map(int, counts)
    return np.array([right, wrong, score_tied, -right - wrong, -score_tied], dtype=object)


@compiled
def _count_sorted(labels: Floats, scores: Floats, starts: Integers) -> Integers:
    """Counts for rows arranged by group and label. Sorts each group's scores in place."""
    counts = np.zeros((len(starts) - 1, 5), np.int64)
    spare = np.empty_like(scores)
    for group in range(len(counts)):
        first, last = starts[group], starts[group + 1]
        both_tied, run = 0, first
        for row in range(first + 1, last + 1):
            if row == last or labels[row] != labels[run]:
                if row - run > 1:
                    _sort(scores[run:row], spare)
                    both_tied += _tied_pairs(scores[run:row])
                run = row
        wrong = _sort(scores[first:last], spare)
        label_tied = _tied_pairs(labels[first:last]) - both_tied
        score_tied = _tied_pairs(scores[first:last]) - both_tied
        pairs = (last - first) * (last - first - 1) // 2
        right = pairs - wrong - score_tied - label_tied - both_tied
        counts[group] = right, wrong, score_tied, label_tied, both_tied
    return counts


@compiled
def _tied_pairs(ascending: Floats) -> int:
    pairs = equal_before = 0
    for i in range(1, len(ascending)):
        equal_before = equal_before + 1 if ascending[i] == ascending[i - 1] else 0
        pairs += equal_before
    return pairs


@compiled
def _sort(values: Floats, spare: Floats) -> int:
    """Merge sort in place. Returns the number of pairs that were strictly out of order."""
    size = len(values)
    source, target = spare[:size], values
    inversions = 0
    for first in range(0, size, _RUN):
        inversions += _sort_run(values[first : first + _RUN], source[first : first + _RUN])
    width = _RUN
    while width < size:
        for first in range(0, size, 2 * width):
            last = first + 2 * width
            inversions += _merge(source[first:last], width, target[first:last])
        source, target = target, source
        width *= 2
    for i in range(size):
        values[i] = source[i]
    return inversions


@compiled
def _sort_run(source: Floats, target: Floats) -> int:
    """Sort a few values by counting each one's place, which leaves no branch to mispredict."""
    inversions = 0
    for i in range(len(source)):
        greater_before = smaller_after = 0
        for j in range(i):
            greater_before += source[j] > source[i]
        for j in range(i + 1, len(source)):
            smaller_after += source[j] < source[i]
        target[i - greater_before + smaller_after] = source[i]
        inversions += greater_before
    return inversions


@compiled
def _merge(source: Floats, middle: int, target: Floats) -> int:
    """Merge the sorted halves either side of `middle`, and count the inversions between them."""
    size = len(source)
    middle = min(middle, size)
    left, right, inversions = 0, middle, 0
    if middle < size and source[middle - 1] > source[middle]:
        while left < middle and right < size:
            a, b = source[left], source[right]
            overtakes = int(b < a)
            target[left + right - middle] = min(a, b)
            inversions += overtakes * (middle - left)
            right += overtakes
            left += 1 - overtakes
    for i in range(left, middle):
        target[i + right - middle] = source[i]
    for i in range(right, size):
        target[i] = source[i]
    return inversions
