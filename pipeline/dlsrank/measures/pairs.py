"""Exact counts of ordered, misordered and tied pairs, in O(n log n), and the metrics they give.

Counts are arrays whose last axis holds five kinds of pair: concordant, discordant, tied in score
only, tied in label only, and tied in both.
"""

from collections.abc import Sequence

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.measures.inputs import Groups
from dlsrank.measures.loops import loop

PAIR_METRICS = ("misranking", "concordance", "kendall_tau", "auc")


def count_pairs(labels: Floats, scores: Floats, groups: Groups) -> Integers:
    """Each group's pair counts, shape (groups, 5).

    With rows in order of score and then of label, the discordant pairs are the inversions among
    the labels' ranks.
    """
    by_label, labels = stable_sort(labels)
    by_score, scores = stable_sort(scores[by_label])
    groups = groups.take(by_label)
    ranks, label_ties = _rank_within_groups(labels, groups.codes, len(groups.ids))
    rows, starts = groups.take(by_score).arrange()
    return _count_sorted(ranks[by_score[rows]], scores[rows], starts, label_ties)


def stable_sort(values: Floats) -> tuple[Integers, Floats]:
    """A stable argsort and the sorted values, several times sooner than by `np.argsort`.

    NumPy sorts plain integers with SIMD, so each value's leading bits are packed with its row
    number. The few values that differ only in the bits left out are put right afterwards.
    """
    mask = (1 << len(values).bit_length()) - 1
    order = _pack((values + 0.0).view(np.int64), mask)  # adding 0 turns -0.0 into 0.0
    order.sort()
    order &= mask
    values = values[order]
    if (values[1:] < values[:-1]).any():
        repair = np.argsort(values, kind="stable")
        return order[repair], values[repair]
    return order, values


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


def count_table_pairs(table: Sequence[Integers]) -> Array:
    """Pair counts from a table of row counts by label (down) and score (across), both ascending.

    The result holds Python integers, since 10^10 rows have more pairs than int64 can count.
    """
    counts = np.zeros(5, dtype=object)
    above = np.zeros(len(table[0]), dtype=object)  # rows with lower labels, by score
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


@loop
def _pack(bits: Integers, mask: int) -> Integers:
    for row in range(len(bits)):
        ordered = bits[row] ^ ((bits[row] >> 63) & (2**63 - 1))  # negative floats count downwards
        bits[row] = (ordered & ~mask) | row
    return bits


@loop
def _rank_within_groups(
    ascending: Floats, codes: Integers, groups: int
) -> tuple[Integers, Integers]:
    """Each value's dense rank in its group, and each group's tied pairs."""
    ranks = np.empty(len(ascending), np.uint32)
    latest = np.full(groups, np.nan)
    distinct, equal_before, ties = np.zeros((3, groups), np.int64)
    for row in range(len(ascending)):
        group = codes[row]
        tied = ascending[row] == latest[group]
        latest[group] = ascending[row]
        equal_before[group] = (equal_before[group] + 1) * tied
        ties[group] += equal_before[group]
        distinct[group] += not tied
        ranks[row] = distinct[group] - 1
    return ranks, ties


@loop
def _count_sorted(
    ranks: Integers, scores: Floats, starts: Integers, label_ties: Integers
) -> Integers:
    """Counts for rows arranged by group, score and label."""
    counts = np.zeros((len(starts) - 1, 5), np.int64)
    for group in range(len(counts)):
        first, last = starts[group], starts[group + 1]
        score_ties = both_ties = same_score = same_both = 0
        for row in range(first + 1, last):
            tied = scores[row] == scores[row - 1]
            same_score = (same_score + 1) * tied
            same_both = (same_both + 1) * (tied & (ranks[row] == ranks[row - 1]))
            score_ties += same_score
            both_ties += same_both
        wrong = _inversions(ranks[first:last]) if last - first > 1 else 0
        score_only, label_only = score_ties - both_ties, label_ties[group] - both_ties
        pairs = (last - first) * (last - first - 1) // 2
        right = pairs - wrong - score_only - label_only - both_ties
        # Assigning a whole row would take numba two more seconds to compile.
        for column, count in enumerate((right, wrong, score_only, label_only, both_ties)):
            counts[group, column] = count
    return counts


@loop
def _inversions(ranks: Integers) -> int:
    """Pairs with the greater rank first, each counted at the highest bit in which they differ.

    It makes one pass per bit, with no branch to mispredict. Five grades need only three passes.
    """
    highest = ranks.max()
    inversions = bit = 0
    while highest >> bit:
        ones_seen = np.zeros((highest >> (bit + 1)) + 1, np.uint32)  # by the bits above this one
        for row in range(len(ranks)):
            prefix, one = np.uint32(ranks[row] >> (bit + 1)), (ranks[row] >> bit) & 1
            inversions += ones_seen[prefix] * (1 - one)
            ones_seen[prefix] += one
        bit += 1
    return inversions
