"""From a table's columns to the points that the kernel sees, and from labels to targets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.rows import Rows, group_edges
from dlsrank.solvers.ranks import rank_curve, ranks_within
from dlsrank.training.inputs.column_stats import ColumnStats
from dlsrank.training.inputs.sparse_scaling import zero_is_a_gap

_MOST_GRADES = 32
_WIDEST_STEP = 10  # between grades, in the narrowest steps
_LABEL_KNOTS = 1024
_MANY_ZEROS = 0.25  # as a share of the labels, from which the others count as amounts
_LEAST_AMOUNTS = 30  # among fewer, none counts as an outlier
# An outlier exceeds a multiple of the top percentile, whose rank is kept within these bounds.
_OUTLIER_FACTOR, _OUTLIER_SHARE, _OUTLIER_PLACES = 1.5, 0.01, (3, 5)
_LEAST_DEVIATION = 0.25
_LIGHT_TAIL = 3  # interquartile ranges; a normal column's rows lie within 2.5, but for 1 in 1,000
_NEARLY_LINEAR, _LINEAR = 10, 1e6
_BLOCK_CELLS = 2**22


class Preprocessing(NamedTuple):
    """Learned from a sample, and stored with the model. An empty array turns its step off."""

    numeric: Integers  # the columns kept as quantities
    medians: Floats  # which fill their empty cells
    flagged: Integers  # those of them that also get a column saying "was empty"
    # One 0/1 column for each (column, key of a text), and each quantity in which 0 means missing.
    category_columns: Integers
    category_keys: Floats
    spreads: Floats  # x becomes (asinh((x - median) / spread) - mean) / deviation
    means: Floats
    deviations: Floats
    metric: Floats  # a last matrix to multiply by

    @classmethod
    def unchanged(cls, width: int) -> "Preprocessing":
        """Takes an empty cell as 0, and does nothing else."""
        no_columns, off = np.empty(0, int), np.empty(0)
        return cls(np.arange(width), np.zeros(width), no_columns, no_columns, *[off] * 5)

    def points(self, features: Floats) -> Floats:
        points = features.take(self.numeric, axis=1).astype(np.float64, copy=False)
        empty = np.isnan(points)
        if empty.any():
            np.copyto(points, self.medians, where=empty)
        if self.category_keys.size:
            gappy = np.isin(self.numeric, self.category_columns)
            if gappy.any():
                np.copyto(points, self.medians, where=gappy & (points == 0))
        if self.spreads.size:
            points = _compressed(points, self.medians, self.spreads) - self.means
            points /= self.deviations
        if self.flagged.size or self.category_keys.size:
            chosen = features[:, self.category_columns] == self.category_keys
            points = np.column_stack([points, empty[:, self.flagged], chosen])
        return stretched(points, self.metric)

    @property
    def width(self) -> int:
        """Of the points, which text columns can make far wider than the table."""
        return len(self.numeric) + len(self.flagged) + len(self.category_keys)

    @property
    def sources(self) -> Integers:
        """The table's column behind each of the points'."""
        return np.concatenate([self.numeric, self.numeric[self.flagged], self.category_columns])

    def after(self, columns: Integers) -> "Preprocessing":
        """With these further columns, which need no scaling, as the first of the points."""

        def before(value: float, values: Floats) -> Floats:
            return np.append(np.full(len(columns), value), values)

        return self._replace(
            numeric=np.append(columns, self.numeric),
            medians=before(0, self.medians),
            flagged=self.flagged + len(columns),
            spreads=before(_LINEAR, self.spreads),
            means=before(0, self.means),
            deviations=before(1 / _LINEAR, self.deviations),
        )

    def describe(self) -> str:
        scaling = "asinh" if self.spreads.size else "none"
        return f"{scaling}, learned metric" if self.metric.size else scaling


class Targets(NamedTuple):
    """Labels less an offset, or else their ranks, which heavy tails cannot dominate."""

    offset: float = 0.0
    knots: Floats = np.empty(0)  # quantiles of the labels, if they become ranks
    ranks: Floats = np.empty(0)
    limit: float = np.inf  # on the size of a label that does not become a rank

    def describe(self) -> str:
        if self.knots.size:
            return "as ranks"
        return "as they are" + (f", up to {self.limit:.4g}" if self.limit < np.inf else "")

    def of(self, rows: Rows) -> Floats:
        if not self.knots.size:
            labels = np.asarray(rows.labels, np.float64).clip(-self.limit, self.limit)
            return np.asarray(labels - self.offset)
        if rows.groups is None:
            return np.asarray(np.interp(rows.labels, self.knots, self.ranks))
        return ranks_within(rows.labels, group_edges(rows.groups, rows.size), rows.weights) - 0.5


@dataclass(frozen=True)
class RowTransform:
    """What a worker does to a chunk before the solvers see it."""

    preprocessing: Preprocessing
    targets: Targets

    def __call__(self, rows: Rows) -> Rows:
        points = self.preprocessing.points(rows.features)
        return rows._replace(features=points, labels=self.targets.of(rows))


def stretched(points: Floats, metric: Floats) -> Floats:
    """The points times the `metric`. An empty one stands for the identity."""
    return points @ metric if metric.size else points


def learn_preprocessing(features: Floats, stats: ColumnStats, scale: bool) -> Preprocessing:
    """`stats` say which columns and texts count, and the sample's `features` give their scale."""
    useful = ~np.isnan(stats.lowest)
    if scale:  # otherwise constants stay, since a polynomial kernel sees them
        useful &= (stats.lowest < stats.highest) | stats.gaps
    numeric = np.setdiff1d(np.flatnonzero(useful), list(stats.texts))
    categories = stats.known_texts()
    if not len(numeric) + len(categories):
        raise InputError("Every feature is empty or constant, so nothing tells the rows apart.")
    # A few columns at a time, since the statistics make several copies.
    blocks = np.array_split(numeric, 1 + len(features) * len(numeric) // _BLOCK_CELLS)
    learned = [
        _statistics(features[:, b], stats.lowest[b], stats.highest[b], scale) for b in blocks
    ]
    gappy, medians, spreads, means, deviations = map(np.concatenate, zip(*learned, strict=True))
    categories += [(column, 0.0) for column in numeric[gappy]]
    columns, keys = np.array(categories, np.float64).reshape(-1, 2).T
    flagged = np.flatnonzero(stats.gaps[numeric] & scale)
    encoding = numeric, medians, flagged, columns.astype(int), keys
    return Preprocessing(*encoding, spreads, means, deviations, metric=np.empty(0))


def learn_targets(rows: Rows, extremes: tuple[float, float], rank: bool) -> Targets:
    """Labels become ranks, unless they are a few evenly spaced grades, or are often zero.

    Ranks of sales that are often zero would show how often a row sells, and hardly how much.
    """
    offset = float(np.average(rows.labels, weights=rows.weights))
    steps = np.diff(np.union1d(rows.labels, extremes))
    if not rank or (len(steps) < _MOST_GRADES and steps.max() <= _WIDEST_STEP * steps.min()):
        return Targets(offset)
    if np.average(rows.labels == 0, weights=rows.weights) >= _MANY_ZEROS:
        limit = _limit_on_amounts(rows, extremes)
        offset = float(np.average(rows.labels.clip(-limit, limit), weights=rows.weights))
        return Targets(offset, limit=limit)
    rare = rows.labels[:0] if rows.priorities is None else rows.labels[rows.priorities < np.inf]
    knots, ranks = rank_curve(rows.labels, _LABEL_KNOTS, np.append(extremes, rare), rows.weights)
    return Targets(offset, knots, ranks - 0.5)


def _limit_on_amounts(rows: Rows, extremes: tuple[float, float]) -> float:
    """Where to clip the labels, lest outliers dominate. The lightest row counts as one row."""
    sizes, weights = np.abs(rows.labels), rows.centering.weights
    order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    counts = np.cumsum(weights[order] / weights.min())
    if not len(counts) or counts[-1] < _LEAST_AMOUNTS:
        return np.inf
    place = np.clip(_OUTLIER_SHARE * counts[-1], *_OUTLIER_PLACES)
    limit = _OUTLIER_FACTOR * float(sizes[order[counts.searchsorted(place)]])
    return limit if limit < np.abs(extremes).max() else np.inf


def _zero_gaps(values: Floats) -> Array:
    """For each column, whether it has zeros that stand for missing values."""
    gappy = (values == 0).any(axis=0)
    cells = values[:, gappy]
    rows, columns = np.nonzero(np.abs(cells) > 0)
    gappy[gappy] = zero_is_a_gap(cells[rows, columns], columns, cells.shape[1])
    return np.asarray(gappy)


def _statistics(values: Floats, lowest: Floats, highest: Floats, scale: bool) -> list[Array]:
    """Where 0 means missing; then medians, spreads, means and deviations.

    The table's range stands in for what the sample missed.
    """
    gappy = _zero_gaps(values) if scale else np.zeros(values.shape[1], bool)
    if gappy.any():
        values = np.where(gappy & (values == 0), np.nan, values)
    empty = np.isnan(values)
    values = np.where(empty.all(axis=0), lowest, values)
    medians = (np.nanmedian if empty.any() else np.median)(values, axis=0)
    if not scale:
        return [gappy, medians, *np.empty((3, 0))]
    np.copyto(values, medians, where=empty)
    lower, upper = np.quantile(values, [0.25, 0.75], axis=0).reshape(2, -1)
    gaps = np.abs(values - medians)
    typical_gap = gaps.sum(axis=0) / np.maximum(np.count_nonzero(gaps, axis=0), 1)
    candidates = [upper - lower, typical_gap, highest - lowest]
    spreads = np.select([spread > 0 for spread in candidates], candidates, 1.0)
    # A column with light tails stays nearly linear, since compressing it would only cost accuracy.
    widening = np.where(np.quantile(gaps, 0.999, axis=0) < _LIGHT_TAIL * spreads, _NEARLY_LINEAR, 1)
    compressed = _compressed(values, medians, spreads * widening)
    # Without a floor, a column that is nearly always zero would scale its other rows to outliers.
    deviations = np.maximum(compressed.std(axis=0), _LEAST_DEVIATION / widening)
    return [gappy, medians, spreads * widening, compressed.mean(axis=0), deviations]


def _compressed(values: Floats, medians: Floats, spreads: Floats) -> Floats:
    return np.asarray(np.arcsinh((values - medians) / spreads))
