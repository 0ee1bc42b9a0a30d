"""Ratings as places among all ratings, so that nothing depends on the scale they were given on."""

from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.solvers.ranks import rank_curve

_KNOTS = 256
_LEAST_GAIN = 0.2  # rating an item at all shows some interest in it
_PRIOR_RATINGS = 5.0
_USUAL_VARIANCE = 0.7  # the share of all variance that lies within a user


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

    def gain(self, ratings: Floats) -> Floats:
        return np.interp(ratings, self.ratings, self.gains).astype(np.float32)

    def score(self, ratings: Floats) -> Floats:
        return np.interp(ratings, self.ratings, self.scores).astype(np.float32)


def standings(offsets: Integers, scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Scores standardised within each user; and, for each row, its user's mean and spread."""
    means = user_means(offsets, scores, _PRIOR_RATINGS)
    excess = np.square(scores - means) - _USUAL_VARIANCE
    spreads = np.sqrt(_USUAL_VARIANCE + user_means(offsets, excess, _PRIOR_RATINGS))
    return (scores - means) / spreads, means, spreads


@compiled
def user_means(offsets: Integers, values: Floats, prior: float) -> Floats:
    """For each row, the mean of its user's values and `prior` zeros."""
    means = np.empty_like(values)
    for user in range(len(offsets) - 1):
        total = 0.0
        for row in range(offsets[user], offsets[user + 1]):
            total += values[row]
        for row in range(offsets[user], offsets[user + 1]):
            means[row] = total / (offsets[user + 1] - offsets[user] + prior)
    return means
