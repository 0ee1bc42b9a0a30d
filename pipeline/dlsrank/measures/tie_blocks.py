"""Top-k metrics, averaged in closed form over every order of tied rows.

A list is held as tie blocks: runs of rows with one score, best first. Everything below the depth
that matters is one last block, so a list of any length is small, and lists of parts merge exactly.
"""

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.measures.conventions import WHOLE, EmptyQueries, split_name
from dlsrank.measures.inputs import Groups, as_groups
from dlsrank.measures.loops import loop

_EMPTY_VALUES = {"skip": np.nan, "zero": 0.0, "one": 1.0}


class TieBlocks(NamedTuple):
    """Group g owns blocks `starts[g]` up to `starts[g + 1]`."""

    starts: Integers
    scores: Floats
    sizes: Floats
    gains: Floats
    hits: Floats

    @classmethod
    def of(cls, scores: Floats, gains: Floats, hits: Array, groups: Groups, depth: int) -> Self:
        rows, starts = groups.arrange()
        columns = scores[rows], np.ones(len(scores)), gains[rows], hits[rows].astype(np.float64)
        return cls(*_condense(starts, *columns, depth))

    @classmethod
    def merge(cls, parts: Sequence["TieBlocks"], depth: int) -> Self:
        """One list from the lists of its parts."""
        scores, *totals = map(np.concatenate, list(zip(*parts, strict=True))[1:])
        _, starts = as_groups(None, len(scores)).arrange()
        return cls(*_condense(starts, scores, totals[0], totals[1], totals[2], depth))

    @property
    def owners(self) -> Integers:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def sums(self, values: Floats) -> Floats:
        """A value per block, summed over each group."""
        return np.bincount(self.owners, values, len(self.starts) - 1).astype(np.float64)


def list_metrics(
    ranked: TieBlocks, ideal: TieBlocks, names: Iterable[str], empty_queries: EmptyQueries
) -> dict[str, Floats]:
    """Each group's value of the named metrics. `ideal` is the same groups in order of label."""
    relevant, fractions, values = ideal.sums(ideal.hits), {}, {}
    for name in names:
        metric, k = split_name(name)
        if metric == "dcg":  # which has no upper bound, and skips no group
            values[name] = gains_and_hits(ranked, k)[0]
            continue
        if metric == "r_precision":
            found, possible = _walk(*ranked, relevant.astype(np.int64))[1], relevant
        elif metric == "bpref":
            found, possible = _preferences(ranked, ideal, relevant), relevant
        else:
            if k not in fractions:
                fractions[k] = _fractions(ranked, ideal, relevant, k)
            found, possible = fractions[k][metric]
        empty = np.full(len(found), _EMPTY_VALUES[empty_queries])
        values[name] = np.divide(found, possible, out=empty, where=possible > 0).clip(max=1)
    return values


def gains_and_hits(ranked: TieBlocks, k: int) -> tuple[Floats, Floats]:
    """Each group's discounted gain and its hits, in the first k places."""
    dcg, hits, *_ = _walk(*ranked, np.full(len(ranked.starts) - 1, k))
    return dcg, hits


def top_chances(scores: Floats, groups: Groups, k: int) -> Floats:
    """Each row's chance of being among its group's first k, when ties fall at random."""
    rows, starts = groups.arrange()
    chances = np.empty(len(scores))
    chances[rows] = _top_chances(starts, scores[rows], k)
    return chances


def _fractions(
    ranked: TieBlocks, ideal: TieBlocks, relevant: Floats, k: int
) -> dict[str, tuple[Floats, Floats]]:
    """Each metric's numerator and denominator. A denominator of 0 marks an empty group."""
    cutoffs, judged = np.full(len(relevant), k), np.sign(relevant)
    dcg, hits, precisions, reciprocal_rank, any_hit = _walk(*ranked, cutoffs)
    places = ranked.sums(ranked.sizes).clip(min=1) if k == WHOLE else k
    return {
        "ndcg": (dcg, _walk(*ideal, cutoffs)[0]),
        "map": (precisions, relevant),
        "capped_map": (precisions, relevant.clip(max=k)),
        "mrr": (reciprocal_rank, judged),
        "precision": (hits, places * judged),
        "recall": (hits, relevant),
        "hit_rate": (any_hit, judged),
    }


def _preferences(ranked: TieBlocks, ideal: TieBlocks, relevant: Floats) -> Floats:
    """The numerator of bpref, for lists that hold judged rows only.

    Of the misses in its own block, a hit is equally likely to have any number above it.
    """
    owners, misses = ranked.owners, ranked.sizes - ranked.hits
    before = np.append(0, misses.cumsum())
    most = np.minimum(relevant, ideal.sums(ideal.sizes) - relevant)[owners]
    above = np.minimum(before[:-1] - before[ranked.starts[owners]], most)
    room = np.minimum(most - above, misses)
    above += room * (misses + (1 - room) / 2) / (misses + 1)
    return ranked.sums(ranked.hits * (1 - above / most.clip(min=1)))


@loop
def _walk(
    starts: Integers, _scores: Floats, sizes: Floats, gains: Floats, hits: Floats, k: Integers
) -> Floats:
    """Expected DCG, hits, summed precision at hits, reciprocal rank and chance of a hit, to k."""
    sums = np.zeros((5, len(starts) - 1))
    for group in range(len(starts) - 1):
        position, hits_before, missed = 0, 0.0, 1.0
        for block in range(starts[group], starts[group + 1]):
            size, found = sizes[block], hits[block]
            if position == k[group]:
                break
            if found == 0 and gains[block] == 0:
                position = min(position + int(size), k[group])
                continue
            for within in range(min(int(size), k[group] - position)):
                position += 1
                # Given a hit here, the block's other hits are spread evenly over its other places.
                hits_so_far = hits_before + 1 + within * (found - 1) / max(size - 1, 1)
                first_hit = missed * min(found / (size - within), 1)
                missed -= first_hit
                sums[0, group] += gains[block] / size / math.log2(position + 1)
                sums[1, group] += found / size
                sums[2, group] += found / size * hits_so_far / position
                sums[3, group] += first_hit / position
            hits_before += found
        sums[4, group] = 1 - missed
    return sums


@loop
def _condense(
    starts: Integers, scores: Floats, sizes: Floats, gains: Floats, hits: Floats, depth: int
) -> tuple[Integers, Floats, Floats, Floats, Floats]:
    """Sum rows, or blocks, into blocks of equal score. All below the depth share the last."""
    bounds = np.zeros_like(starts)
    blocks = np.zeros((4, np.minimum(starts[1:] - starts[:-1], depth + 1).sum()))
    for group in range(len(starts) - 1):
        first, last, base = starts[group], starts[group + 1], bounds[group]
        levels = _highest(scores[first:last], depth)
        count, level = len(levels), len(levels) - 1
        for row in range(first, last):
            if scores[row] < levels[0]:
                block, count = base + len(levels), len(levels) + 1
                blocks[0, block] = -np.inf
            else:
                level = max(level - 1, 0)  # where it is if the rows come in order
                if levels[level] != scores[row]:
                    level = np.searchsorted(levels, scores[row])
                block = base + len(levels) - 1 - level
                blocks[0, block] = scores[row]
            blocks[1, block] += sizes[row]
            blocks[2, block] += gains[row]
            blocks[3, block] += hits[row]
        bounds[group + 1] = base + count
    end = bounds[-1]
    return bounds, blocks[0, :end], blocks[1, :end], blocks[2, :end], blocks[3, :end]


@loop
def _highest(values: Floats, count: int) -> Floats:
    """The distinct values among the `count` highest, ascending."""
    falling = 1
    while falling < len(values) and values[falling] < values[falling - 1]:
        falling += 1
    if falling >= len(values):
        return values[:count][::-1].copy()
    heap = [values[i] for i in range(min(count, len(values)))]
    heapq.heapify(heap)
    for value in values[count:]:
        if value > heap[0]:
            heapq.heapreplace(heap, value)
    levels, distinct = np.empty(len(heap)), 0
    while heap:
        levels[distinct] = heapq.heappop(heap)
        if distinct == 0 or levels[distinct] > levels[distinct - 1]:
            distinct += 1
    return levels[:distinct]


@loop
def _top_chances(starts: Integers, scores: Floats, k: int) -> Floats:
    chances = np.zeros(len(scores))
    for group in range(len(starts) - 1):
        first, last = starts[group], starts[group + 1]
        if first < last:
            listed = scores[first:last]
            edge = _highest(listed, k)[0]
            share = min((k - (listed > edge).sum()) / (listed == edge).sum(), 1)
            for row in range(first, last):
                chances[row] = share if scores[row] == edge else scores[row] > edge
    return chances
