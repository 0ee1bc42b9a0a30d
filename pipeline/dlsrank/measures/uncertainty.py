"""Means over groups, their confidence intervals, and paired tests."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.measures.inputs import as_numbers

CONFIDENCE = 0.95
_ROUNDING = 1e-12


class Estimate(NamedTuple):
    """A `mean` over some `groups`, with its 95% Student interval from `low` to `high`.

    Below two groups the interval is NaN. With weights, `groups` is the effective sample size.
    """

    mean: float
    low: float
    high: float
    groups: int


class Difference(NamedTuple):
    """A `mean` difference over the same `groups`, with its 95% interval from `low` to `high`.

    `p_value` is that of a two-sided paired t-test.
    """

    mean: float
    low: float
    high: float
    groups: int
    p_value: float


class Moments(NamedTuple):
    """What a mean and its interval need to know of some values. Parts merge exactly."""

    size: int
    mean: float
    squares: float  # summed squared distance from the mean

    @classmethod
    def of(cls, values: Any) -> Self:
        """The moments of the values that are not NaN."""
        values = np.asarray(values, dtype=np.float64)
        values = np.sort(values[~np.isnan(values)])  # so that the order of groups moves no digit
        mean = float(values.mean()) if len(values) else math.nan
        return cls(len(values), mean, float(np.square(values - mean).sum()))

    @classmethod
    def clustered(cls, values: Any, clusters: Any) -> Self:
        """For values that depend on each other within `clusters`, which are codes from 0.

        The mean is that of all values, as a ratio of the clusters' sums. `size` counts clusters.
        """
        known = ~np.isnan(values)
        values, clusters = values[known], clusters[known]
        if (counts := np.bincount(clusters)).max(initial=0) <= 1:
            return cls.of(values)
        mean, size = float(values.mean()), int(np.count_nonzero(counts))
        residuals = (np.bincount(clusters, values) - mean * counts) * size / len(values)
        return cls(size, mean, float(np.square(residuals).sum()))

    @classmethod
    def merge(cls, parts: Iterable["Moments"]) -> Self:
        parts = [part for part in parts if part.size]
        if len(parts) == 1:
            return cls(*parts[0])
        size = sum(part.size for part in parts)
        mean = math.fsum(part.size * part.mean for part in parts) / size if size else math.nan
        squares = math.fsum(part.squares + part.size * (part.mean - mean) ** 2 for part in parts)
        return cls(size, mean, squares)

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.squares / (self.size - 1) / self.size) if self.size > 1 else math.nan

    def estimate(self, lowest: float = -math.inf, highest: float = math.inf) -> Estimate:
        """The mean and its interval, cut to the range that the values can take."""
        from scipy.special import stdtrit

        margin = stdtrit(self.size - 1, (1 + CONFIDENCE) / 2) * self.standard_error
        highest = max(highest, self.mean)  # corrected clicks can exceed their range
        low, high = np.clip([self.mean - margin, self.mean + margin], lowest, highest).tolist()
        return Estimate(self.mean, low, high, self.size)

    def difference(self) -> Difference:
        """Taking the values as paired differences, a test of whether their mean is 0."""
        from scipy.special import stdtr

        if self.standard_error == 0:
            return Difference(*self.estimate(), float(self.mean == 0))
        statistic = abs(self.mean) / self.standard_error
        return Difference(*self.estimate(), float(2 * stdtr(self.size - 1, -statistic)))


class WeightedSums(NamedTuple):
    """Of values v with weights w: what a weighted mean and its interval need. Parts add up."""

    size: int
    total: float  # Σw
    weighted: float  # Σwv
    squares: Floats  # Σw², Σw²v and Σw²v²

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> Self:
        """A value that is NaN, or has no weight, is left out."""
        kept = ~np.isnan(values) & (weights > 0)
        v, w = values[kept], weights[kept]
        return cls(len(v), float(w.sum()), float(w @ v), np.array([w**2 @ v**n for n in range(3)]))

    @property
    def moments(self) -> Moments:
        """Of an unweighted sample that is as large in effect, and whose mean is as precise."""
        if not self.size:
            return Moments(0, math.nan, 0.0)
        mean, size = self.weighted / self.total, effective_size(self.total, self.squares[0])
        spread = float(self.squares @ [mean**2, -2 * mean, 1])
        spread *= spread > _ROUNDING * self.squares[2]
        return Moments(round(size), mean, spread * (round(size) / self.total) ** 2)


def effective_size(total: float, squares: float) -> float:
    """Kish's: the count of equal weights that is as precise as weights with these sums."""
    return float(total**2 / squares) if squares else 0.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding stays at the level chosen. NaN stays."""
    given = np.array(p_values, np.float64)
    order = np.argsort(given)[: np.count_nonzero(~np.isnan(given))]
    given[order] = np.maximum.accumulate(given[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return list(given.tolist())


def estimate(values: Any) -> Estimate:
    """The mean of some groups' values, with its 95% Student interval.

    Parameters
    ----------
    values : array
        One value per group. NaN marks a group to leave out.

    Returns
    -------
    Estimate
        `mean`, `low`, `high`, and the number of `groups`.

    Examples
    --------
    >>> estimate([0.25, 0.75, float("nan")]).mean
    0.5
    """
    return Moments.of(values).estimate()


def paired_test(values: Any, baseline: Any) -> Difference:
    """A two-sided paired t-test of whether `values - baseline` is 0 on average.

    Parameters
    ----------
    values, baseline : array
        One value per group, in the same order. A group with NaN in either is left out.

    Returns
    -------
    Difference
        The `mean` difference, its interval from `low` to `high`, `groups` and `p_value`.

    Examples
    --------
    >>> round(paired_test([0.5, 0.7, 0.9], [0.4, 0.5, 0.6]).p_value, 3)
    0.074
    """
    others: Any = baseline if np.isscalar(baseline) else as_numbers(baseline, "baseline values")
    return Moments.of(as_numbers(values, "values") - others).difference()
