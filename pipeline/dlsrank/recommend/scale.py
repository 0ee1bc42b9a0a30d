"""Ratings as percentiles of all ratings, so that their scale does not matter."""

from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.solvers.ranks import rank_curve

_KNOTS = 256
_LEAST_GAIN = 0.2  # rating an item at all shows some interest in it


class RatingScale(NamedTuple):
    """At each of some `ratings`, ascending: a gain, of mean square 1, and a standard score.

    Both are linear in the share of ratings that are lower, ties counting half. So stars, marks
    from -10 to 10 and play counts come out alike.
    """

    ratings: Floats
    gains: Floats
    scores: Floats

    @classmethod
    def of(cls, sample: Floats) -> Self:
        knots, places = rank_curve(sample, _KNOTS)
        placed = np.interp(sample, knots, places)
        gains = (_LEAST_GAIN + places) / np.sqrt(np.mean(np.square(_LEAST_GAIN + placed)))
        return cls(knots, gains, (places - placed.mean()) / (placed.std() or 1))

    @property
    def varies(self) -> bool:
        return len(self.ratings) > 1

    def gains_and_scores(self, ratings: Floats) -> tuple[Floats, Floats]:
        both = np.interp(ratings, self.ratings, self.gains + 1j * self.scores)  # in one search
        return both.real.astype(np.float32), both.imag.astype(np.float32)
