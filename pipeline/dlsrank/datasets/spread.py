"""How ratings are spread over their scale."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.dataset import Dataset
from dlsrank.errors import InputError

MOST_VALUES = 12
BINS = 10


class Spread(NamedTuple):
    minimum: float
    maximum: float
    mean: float
    histogram: list[list[float]]


@dataclass(frozen=True)
class RatingCounts:
    """Of some ratings: their number, their sum, and how often each value occurs.

    Of more than `MOST_VALUES` values only the ends are kept, to show the range and the excess.
    """

    size: int
    total: float
    counts: Counter[float]

    @classmethod
    def of(cls, ratings: Floats) -> "RatingCounts":
        values, counts = np.unique(ratings, return_counts=True)
        ends = np.r_[: min(len(values), MOST_VALUES), -min(len(values), 1) : 0]
        found = dict(zip(values[ends].tolist(), counts[ends].tolist(), strict=True))
        return cls(len(ratings), float(ratings.sum()), Counter(found))

    def __add__(self, other: "RatingCounts") -> "RatingCounts":
        counts = self.counts + other.counts
        return RatingCounts(self.size + other.size, self.total + other.total, counts)

    def spread(self, ratings: Dataset[Floats]) -> Spread:
        """Count each value, or when there are many, read the ratings again to count ten bins."""
        low, high, mean = min(self.counts), max(self.counts), self.total / self.size
        if len(self.counts) <= MOST_VALUES:
            return Spread(low, high, mean, [[v, v, n] for v, n in sorted(self.counts.items())])
        edges = np.linspace(low, high, BINS + 1).tolist()
        binned = ratings.reduce("bin ratings", _binned, edges).tolist()
        return Spread(low, high, mean, [[*edges[i : i + 2], binned[i]] for i in range(BINS)])


def refuse_ambiguous_zeros(ratings: Dataset[Floats], zeros: int, source: str) -> None:
    """Where most ratings are 0 and the rest lie high on a scale, 0 may mean "seen, not rated".

    Counts and 0/1 flags are mostly 0 too, but there the rest lie low or take few values.
    """
    if not ratings.size / 2 < zeros < ratings.size:
        return
    rest = ratings.map(_nonzero).reduce("count values", RatingCounts.of)
    mean, high = rest.total / rest.size, max(rest.counts)
    if min(rest.counts) > 0 and len(rest.counts) > 2 and mean >= 0.6 * high:
        raise InputError(
            f"{source}: {zeros / ratings.size:.0%} of the ratings are 0, while the rest average "
            f'{mean:.2g} of {high:g}. If 0 means "seen, not rated", pass '
            "--unrated-value 0. If it is a real rating, pass --unrated-value none."
        )


def _binned(ratings: Floats, edges: list[float]) -> Integers:
    return np.histogram(ratings, edges)[0]


def _nonzero(ratings: Floats) -> Floats:
    return np.compress(ratings != 0, ratings)
