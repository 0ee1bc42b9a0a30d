"""Neighbour features: the mean label and residual of the rows nearby in a few columns.

A *plane* is one to three columns. Its rows are sorted by their texts, and then along a Z-order
curve through the ranks of their numbers. Each cell of a grid of any fineness is then a run of
rows, and running sums give its mean. No training row sees its own label, or its group's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.placement import stays_in_memory
from dlsrank.cluster.tasks import hold, shared
from dlsrank.compiled import compiled
from dlsrank.datasets.table import Table
from dlsrank.hashing import scramble
from dlsrank.rows import Rows
from dlsrank.training.inputs.fingerprints import row_keys
from dlsrank.training.tuning.sampling import group_keys

FOLDS = 8
_PLACES, _BITS = 1024, 11  # ranks in a column, and the bits that hold one once it is shifted
_SHIFTS = (0, 341, 682)  # of the grids whose means are averaged, which hides the cells' edges
_EMPTY = np.finfo(float).max  # an empty cell lies beyond the highest number
_TEXT_BIT = 3 * _BITS
# Each mean counts the next coarser cell's as this many rows: two for labels, two for residuals.
_PRIORS = np.array([1.0, 8.0, 2.0, 16.0])
PER_PLANE = len(_PRIORS)

_SCREENED_BITS = 14  # planes are screened on this many bits' worth of rows
_PAIRED_COLUMNS, _RIVALS = 16, 48
_MOST_PLANES = 4
_LEAST_CORRELATION, _LEAST_DEVIATIONS = 0.02, 3.5


class _Curve(NamedTuple):
    """The sorted codes of all rows, then those of each fold, with sums of what comes before."""

    codes: Integers
    sums: Floats  # of weights, and of weighted labels and residuals
    edges: Integers


@dataclass(frozen=True)
class Neighbors:
    """The rows that the means are taken over. `sites` holds their cells in the `columns`."""

    planes: list[list[int]]
    texts: list[int]
    sites: Floats
    values: Floats  # weight, label and residual
    folds: Integers

    @classmethod
    def of(
        cls,
        planes: list[list[int]],
        texts: Sequence[int],
        rows: Rows,
        residuals: Floats,
        folds: Integers,
    ) -> "Neighbors":
        centering = rows.centering
        weights = centering.weights / centering.weights.mean()
        values = np.column_stack([weights, *map(centering.deviations, (rows.labels, residuals))])
        values[:, 1:] /= values[:, 1:].std(axis=0) + np.finfo(float).tiny
        sites = rows.features[:, _columns(planes)]
        return cls(planes, list(texts), sites, values.astype(np.float32), folds.astype(np.int8))

    @property
    def width(self) -> int:
        return PER_PLANE * len(self.planes)

    def __reduce__(self) -> tuple[object, ...]:
        # The curves are many times the size of the rows, and quick to make again.
        return Neighbors, tuple(getattr(self, field.name) for field in fields(self))

    def means(self, features: Floats, folds: Integers | None = None) -> Floats:
        """(n, width). Given its fold, a row sees the other folds' rows alone."""
        skipped = np.full(len(features), FOLDS) if folds is None else folds.astype(np.int64)
        places = self._places(features[:, _columns(self.planes)])
        means = np.zeros((len(self.planes), len(features), PER_PLANE))
        for plane, curves, out in zip(self.planes, self._curves, means, strict=True):
            numbers = len(set(plane) - set(self.texts))
            levels = np.arange(_BITS - 1, -1, -2 if numbers == 1 else -1)[: _BITS * numbers]
            drops = np.append(_TEXT_BIT, numbers * levels)
            for shift, curve in zip(_SHIFTS, curves, strict=False):
                codes = _codes(plane, self.texts, places, shift)
                _add_means(*curve, codes, skipped, codes.argsort(), drops, out)
            out /= len(curves)
        return np.hstack(list(means))

    def _places(self, cells: Floats) -> dict[int, Integers]:
        columns = zip(_columns(self.planes), cells.T, self._knots, strict=True)
        return {column: _placed(values, knots) for column, values, knots in columns}

    @cached_property
    def _knots(self) -> list[Floats | None]:
        columns = zip(_columns(self.planes), self.sites.T, strict=True)
        return [None if column in self.texts else _knots(values) for column, values in columns]

    @cached_property
    def _curves(self) -> list[list[_Curve]]:
        places, terms = self._places(self.sites), self.values.astype(np.float64)
        terms[:, 1:] *= terms[:, :1]
        counts = np.bincount(self.folds, minlength=FOLDS + 1)
        edges = len(terms) + np.append(0, np.cumsum(counts))

        def curve(codes: Integers) -> _Curve:
            order = codes.argsort()
            order = np.append(order, order[self.folds[order].argsort(kind="stable")])
            sums = np.zeros((len(order) + 1, 3))
            np.cumsum(terms[order], axis=0, out=sums[1:])
            return _Curve(codes[order], sums, edges)

        return [
            [curve(_codes(plane, self.texts, places, shift)) for shift in shifts]
            for plane in self.planes
            for shifts in [_SHIFTS[:1] if set(plane) <= set(self.texts) else _SHIFTS]
        ]


class OutOfFold(NamedTuple):
    """Puts the neighbour features after the columns of training rows, which are raw."""

    neighbors: Neighbors
    weighted: bool

    def means(self, rows: Rows, sampled: bool = True) -> Floats:
        return self.neighbors.means(rows.features, folds_of(rows, self.weighted, sampled))

    def of_rows(self, rows: Rows, sampled: bool = True) -> Rows:
        return rows._replace(features=np.hstack([rows.features, self.means(rows, sampled)]))

    def of_table(self, table: Table, url: str) -> Table:
        """Once for all rounds. A table that is out of core is written again at `url`."""
        sent, rows = hold([shared("share sites", self)])[0], table.rows.repartition()
        wider = replace(table, width=table.width + self.neighbors.width)
        memory = 0 if rows.in_files and not stays_in_memory(wider.nbytes) else np.inf
        urls = (f"{url}-{index}" for index in range(len(rows.partitions)))
        return replace(wider, rows=rows.rechunk("add neighbours", _added, sent, memory, each=urls))


def folds_of(rows: Rows, weighted: bool, sampled: bool) -> Integers:
    """A row's fold follows from its values or its group, so it is the same wherever it is read.

    In a weighted table, the rows that count one case's clicks and non-clicks share a fold.
    """
    if rows.groups is not None:
        keys = group_keys(rows.groups, sampled)
    else:
        keys = row_keys(rows.features, None if weighted else rows.labels)
    return (keys % FOLDS).astype(np.int64)


def folds_to_average(sample: Rows, weighted: bool) -> Integers:
    """Each row's fold, with equal rows spread over the folds, since such rows recur in use."""
    folds = folds_of(sample, weighted, sampled=True)
    if weighted or sample.groups is not None:
        return folds
    keys = row_keys(sample.features, sample.labels, np.arange(sample.features.shape[1], dtype="u8"))
    order = keys.argsort(kind="stable")
    folds[order] += np.arange(sample.size) - keys[order].searchsorted(keys[order])
    return folds % FOLDS


def find_planes(
    rows: Rows, residuals: Floats, folds: Integers, texts: Sequence[int], columns: Sequence[int]
) -> list[list[int]]:
    """The planes in which neighbours' residuals agree, each given what the earlier ones explain.

    Planes are drawn from `columns`, whose order settles ties.
    """
    centering = rows.centering
    kept = np.random.default_rng(0).permutation(rows.size)[: 2**_SCREENED_BITS]
    labels, left = (centering.deviations(values)[kept] for values in (rows.labels, residuals))
    rows, folds = Rows(rows.features[kept], labels, None, centering.weights[kept]), folds[kept]
    roots = np.sqrt(rows.centering.weights)
    places = {
        column: _placed(values, None if column in texts else _knots(values))
        for column in columns
        for values in [rows.features[:, column]]
    }

    def scored(planes: Sequence[tuple[int, ...]], values: Floats) -> dict[tuple[int, ...], float]:
        values = values * roots  # so that a pair of rows counts by its weights
        values = values.clip(-3 * values.std(), 3 * values.std())
        return {
            plane: _agreement(_codes(plane, texts, places, 0), values, folds) for plane in planes
        }

    def best(scores: dict[tuple[int, ...], float], count: int) -> list[tuple[int, ...]]:
        return sorted(scores, key=lambda plane: -round(scores[plane], 6))[:count]

    scores = scored([(column,) for column in columns], left)
    on_labels = scored(list(scores), labels)
    informative = best(
        {plane: 3 * scores[plane] + on_labels[plane] for plane in scores}, _PAIRED_COLUMNS
    )
    paired = [column for column in columns if (column,) in informative]
    scores |= scored(list(combinations(paired, 2)), left)
    least = max(_LEAST_CORRELATION, _LEAST_DEVIATIONS / np.sqrt(2 * rows.size))
    planes: list[list[int]] = []
    while len(planes) < _MOST_PLANES and max(scores.values(), default=0) > least:
        for pair in [plane for plane in best(scores, 2) if len(plane) == 2]:
            wider = (tuple(c for c in paired if c in (*pair, third)) for third in paired)
            scores |= scored([plane for plane in wider if plane not in scores], left)
        planes.append(list(*best(scores, 1)))
        guess = Neighbors.of(planes[-1:], texts, rows, left, folds).means(rows.features, folds)
        left = left - guess @ np.linalg.lstsq(guess * roots[:, None], left * roots)[0]
        rivals = [plane for plane in best(scores, _RIVALS) if list(plane) not in planes]
        scores = dict.fromkeys(scores, 0.0) | scored(rivals, left)
    return planes


def _added(chunk: Dataset[Rows], url: str, features: OutOfFold, memory: float) -> list[Chunk]:
    rows = features.of_rows(chunk.read(), sampled=False)
    return Dataset.from_stream([rows], rows.size, url, memory).chunks


def _agreement(codes: Integers, values: Floats, folds: Integers) -> float:
    """The correlation of rows that are one or two steps apart on the curve, in different folds."""
    packed = (codes << _SCREENED_BITS) | np.arange(len(codes))  # a few bits of the texts are lost
    order = np.sort(packed) & (2**_SCREENED_BITS - 1)
    values, folds, total, count = values[order], folds[order], 0.0, 1
    for lag in (1, 2):
        apart = folds[lag:] != folds[:-lag]
        total, count = total + (values[lag:] * apart) @ values[:-lag], count + apart.sum()
    return float(total / count / (values.var() or 1.0))


def _columns(planes: list[list[int]]) -> list[int]:
    return sorted({column for plane in planes for column in plane})


def _knots(values: Floats) -> Floats:
    return np.sort(np.fmin(values, _EMPTY))[np.arange(1, _PLACES) * len(values) // _PLACES]


def _placed(values: Floats, knots: Floats | None) -> Integers:
    """A number's rank, or a text's key."""
    if knots is None:
        return values.astype(np.int64)
    return _mid_ranks(knots, np.fmin(values, _EMPTY))


def _codes(
    plane: Sequence[int], texts: Sequence[int], places: dict[int, Integers], shift: int
) -> Integers:
    numbers = [column for column in plane if column not in texts]
    key = np.zeros(len(places[plane[0]]), np.uint64)
    for column in (column for column in plane if column in texts):
        key = scramble(key + places[column].view(np.uint64))
    codes: Integers = (key >> (_TEXT_BIT + 2) << _TEXT_BIT).view(np.int64)
    for axis, column in enumerate(numbers):
        codes |= (_spread(len(numbers)) << axis)[shift:][places[column]]
    return codes


@cache
def _spread(axes: int) -> Array:
    """Each place with its bits `axes` apart."""
    bits = np.arange(_BITS)
    return np.asarray((np.arange(2**_BITS)[:, None] >> bits & 1) @ (1 << axes * bits))


@compiled
def _first_from(codes: Array, low: int, high: int, code: float) -> int:
    """A bisection that steps by arithmetic, since the processor could not predict a branch."""
    left = high - low
    while left > 0:
        half = left >> 1
        low += (codes[np.uint64(low + half)] < code) * (left - half)
        left = half
    return low


@compiled
def _mid_ranks(knots: Floats, values: Floats) -> Integers:
    ranks = np.empty(len(values), np.int64)
    for i, value in enumerate(values):
        ranks[i] = low = _first_from(knots, 0, len(knots), value)
        if low < len(knots) and knots[low] == value:
            ranks[i] = (low + _first_from(knots, low, len(knots), np.nextafter(value, np.inf))) // 2
    return ranks


@compiled
def _add_means(
    codes: Integers,
    sums: Floats,
    edges: Integers,
    queries: Integers,
    folds: Integers,
    order: Integers,
    drops: Integers,
    out: Floats,
) -> None:
    """Narrow down to ever finer cells, less the row's own fold. A cell ignores `drops` low bits.

    In `order`, a row shares its coarser cells with the last row of its fold, so those are kept.
    """
    runs = np.zeros((FOLDS + 1, len(drops) + 1, 5), np.int64)
    means, last = np.zeros((FOLDS + 1, len(drops) + 1, PER_PLANE)), np.full(FOLDS + 1, -1)
    for fold in range(FOLDS + 1):
        _set_row(runs[fold, 0], (0, edges[0], edges[fold], edges[fold + 1], edges[0] + 1))
    for i in order:
        fold, query, level = folds[i], queries[i], 0
        changed, last[fold] = query ^ last[fold], query
        while level < len(drops) and runs[fold, level, 4] > 0 and changed >> drops[level] == 0:
            level += 1
        low, high = runs[fold, level, 0], runs[fold, level, 1]
        fold_low, fold_high = runs[fold, level, 2], runs[fold, level, 3]
        while level < len(drops) and runs[fold, level, 4] > 0:
            drop, before = drops[level], runs[fold, level, 4]
            level += 1
            start = query >> drop << drop
            low = _first_from(codes, low, high, start)
            high = _first_from(codes, low, high, start + (1 << drop))
            fold_low = _first_from(codes, fold_low, fold_high, start)
            fold_high = _first_from(codes, fold_low, fold_high, start + (1 << drop))
            count = high - low - fold_high + fold_low
            _set_row(runs[fold, level], (low, high, fold_low, fold_high, count))
            weight = sums[high, 0] - sums[low, 0] - sums[fold_high, 0] + sums[fold_low, 0]
            for k in range(PER_PLANE):
                j, mean = 1 + k // 2, means[fold, level - 1, k]
                if 0 < count < before:  # the same rows again are no further evidence
                    total = sums[high, j] - sums[low, j] - sums[fold_high, j] + sums[fold_low, j]
                    mean = (total + _PRIORS[k] * mean) / (weight + _PRIORS[k])
                means[fold, level, k] = mean
        for k in range(PER_PLANE):
            out[i, k] += means[fold, level, k]


@compiled
def _set_row(row: Integers, values: tuple[int, ...]) -> None:
    """`row[:] = values`, which numba takes two seconds longer to compile."""
    for place, value in enumerate(values):
        row[place] = value
