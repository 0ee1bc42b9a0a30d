"""Taste: how one user orders items, from a small LSRank on their own ratings.

Its kernel is linear in item factors of two kinds: who rated an item, and who rated it above or
below expectation. A user's cost is linear in their ratings. A user's own part in the factors is
removed first, or their ratings would explain themselves.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import vectorized
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    by_item,
    by_user,
    item_factors,
)
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.sparse.factors import FACTORED_ITEMS, dots
from dlsrank.sparse.links import Links
from dlsrank.sparse.prefetch import prefetch
from dlsrank.sparse.ridge import solve_ridge

RIDGES = np.array([1.5, 0.3], np.float32)  # the rating ranker weighs the two fits
_BIAS_PASSES = 3
# The mean squared length of each kind of factor, and the weight of the bias, in the kernel.
_AUDIENCE_SHARE, _OPINION_SHARE, _BIAS_SHARE = 0.7, 0.3, 0.15
# Shrinkage: the number of ratings at which an estimate counts half.
_AUDIENCE_PRIOR, _OPINION_PRIOR, _BIAS_PRIOR, _OFFSET_PRIOR, _LEVEL_PRIOR = 5, 30, 7, 2, 5
_USUAL_VARIANCE = 0.7  # the share of all variance that lies within a user
_NAMES = "taste", "opinion taste", "predicted rating", "sharper taste"
_Factors = tuple[Floats, Floats]  # a row per place, and the eigenvalues


class Taste(NamedTuple):
    """A row of `factors` is an item's audience factors, opinion factors and weighted bias.

    `strengths` are the eigenvalues behind the first two kinds. `expected` is the bias that an
    item's audience and popularity alone suggest. `places` gives each item's row. In a very large
    catalogue the rarer items share a last row of zeros, so that the others can have longer rows.
    """

    factors: Floats
    strengths: Floats
    audience_rank: int
    biases: Floats
    expected: Floats
    places: Integers

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        stats, counts = training.stats, training.stats.counts
        if not stats.encoder.scale.varies:
            return None
        head: Integers = np.arange(stats.size - 1)
        if len(head) > FACTORED_ITEMS:
            head = stats.most_used(FACTORED_ITEMS)
        places = stats.places(head)
        how = int(places[-1]) + 1, _matrix, places, counts
        found = item_factors(training, "audience", *how)
        audience = training.run("audience", _scaled, found, _AUDIENCE_SHARE, places, counts)
        prior, biases = training.run("biases", _Prior.of, audience, places, counts), None
        for _ in range(_BIAS_PASSES):
            sums = training.total("biases", _deviation_sums, biases, stats.size)
            biases = training.run("biases", _Prior.shrunk, prior, sums, biases, counts)
        found = item_factors(training, "opinions", *how, biases)
        opinions = training.run("opinions", _scaled, found, _OPINION_SHARE, places, counts)
        return training.run("taste", cls._of, audience, opinions, biases, head, places)

    @classmethod
    def _of(
        cls, audience: _Factors, opinion: _Factors, biases: Floats, head: Integers, places: Integers
    ) -> Self:
        (audiences, first), (opinions, second) = audience, opinion
        if len(second) % 16 == 0:  # drop the weakest for the bias, so that rows fill SIMD vectors
            opinions, second = opinions[:, 1:], second[1:]
        weighted = np.float32(_BIAS_SHARE**0.5) * biases[0, np.append(head, -1)]
        factors = np.column_stack([audiences, opinions, weighted])
        strengths = np.append(first, second)
        return cls(factors, strengths, len(first), biases[0], biases[1], places)

    def updated(self, change: Change) -> Self:
        padded = change.stats.padded
        biases, expected = padded(self.biases), padded(self.expected)
        return self._replace(places=padded(self.places), biases=biases, expected=expected)

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        if not stats.is_vast:
            return self._columns(users, stats, for_ratings=False)
        return self._bias_columns()

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        return self._columns(users, stats, for_ratings=True)

    def _bias_columns(self) -> Iterator[Features]:
        yield by_item("bias", self.biases)
        yield by_item("expected bias", self.expected)

    def _columns(self, users: Histories, stats: ItemStats, for_ratings: bool) -> Iterator[Features]:
        rated, cut, ridges = users.rated, self.audience_rank, RIDGES[: 1 + for_ratings]
        standardised, levels, spreads = z_scores(users)
        residuals = standardised - self.biases[rated.items]
        offsets = rated.means(residuals)
        deviations, levels = residuals - rated.repeated(offsets), levels + spreads * offsets
        user_values = np.zeros((2, len(deviations)), np.float32)
        if users.learned:
            user_values[0] = _audience_values(users, stats.counts)
            user_values[1] = _opinion_values(users, stats.counts, self.biases, standardised)
        places = self.places[rated.items]
        longest, width = max(rated.counts.max(initial=0), 1), self.factors.shape[1]

        def at(items: Links) -> list[Floats]:
            wanted = items._replace(items=self.places[items.items])
            weights = np.zeros((len(ridges) + 1, users.n_users, width), np.float32)
            centres = np.zeros((users.n_users, width), np.float32)
            near = np.zeros((2, len(items.items) * for_ratings), np.float32)
            rows, vectors, room = (np.empty((n, width), np.float32) for n in (longest, 3, 3))
            _fit_users(
                *(rated.offsets, places, deviations, user_values),
                *(self.factors, self.strengths, cut),
                *(ridges, rows, vectors, room, np.empty(longest, np.float32), weights, centres),
                *(wanted.offsets, wanted.items, near),
            )
            weights[-1, :, cut:-1] = weights[0, :, cut:-1]
            fits = dots(weights, self.factors, wanted)
            fits[:-1] -= items.repeated(np.vecdot(weights[:-1], centres))
            opinion = fits[-1] - items.repeated(np.vecdot(weights[-1], centres))
            taste = self.biases[items.items] + fits[0]
            predicted = items.repeated(levels) + items.repeated(spreads) * taste
            return [taste, opinion, predicted, *([fits[1] - fits[0], *near] * for_ratings)]

        names = (*_NAMES, "nearest", "neighbours' surprise") if for_ratings else _NAMES[:3]
        yield Features(names, at, share=float(for_ratings))
        yield from self._bias_columns()
        if not for_ratings:
            yield by_user("generosity", levels)


SIGNAL = Taste


def z_scores(users: Histories) -> tuple[Floats, Floats, Floats]:
    """Scores standardised within each user, and each user's mean and spread."""
    rated = users.rated
    levels = rated.means(users.scores, _LEVEL_PRIOR)
    gaps = users.scores - rated.repeated(levels)
    spreads = np.sqrt(_USUAL_VARIANCE + rated.means(gaps**2 - _USUAL_VARIANCE, _LEVEL_PRIOR))
    return gaps / rated.repeated(spreads), levels, spreads


def _deviations(users: Histories, biases: Floats, standardised: Floats | None = None) -> Floats:
    standardised = z_scores(users)[0] if standardised is None else standardised
    residuals = standardised - biases[users.rated.items]
    return residuals - users.rated.repeated(users.rated.means(residuals, _OFFSET_PRIOR))


def _audience_values(users: Histories, counts: Integers) -> Floats:
    return 1 / np.sqrt(counts[users.rated.items] + _AUDIENCE_PRIOR, dtype=np.float32)


def _opinion_values(
    users: Histories, counts: Integers, biases: Floats, standardised: Floats | None = None
) -> Floats:
    sizes = np.sqrt(counts[users.rated.items] + _OPINION_PRIOR, dtype=np.float32)
    return _deviations(users, biases, standardised) / sizes


class _Prior(NamedTuple):
    """The regression of biases on the audience. Items of one place and count share a row."""

    design: Floats
    rows: Integers
    solver: RidgeSolver

    @classmethod
    def of(cls, audience: _Factors, places: Integers, counts: Integers) -> Self:
        _, first, rows = np.unique(places * (counts.max() + np.int64(1)) + counts, True, True)
        design = np.column_stack(
            [np.ones(len(first)), np.log1p(counts[first]), audience[0][places[first]]]
        )
        weights = np.bincount(rows, _BIAS_PRIOR / (counts + _BIAS_PRIOR) * counts)
        penalties = np.diag([0.0, 0.01, *[5.0] * len(audience[1])])
        return cls(
            design, rows, RidgeSolver(design.T @ (design * weights[:, None]) + penalties, 0.01)
        )

    def shrunk(self, deviations: Floats, biases: Floats | None, counts: Integers) -> Floats:
        """Two rows: mean z-scores net of users' offsets, and what they are shrunk towards."""
        design, rows, solver = self
        sums = deviations if biases is None else deviations + counts * biases[0]
        by_row = np.bincount(rows, _BIAS_PRIOR / (counts + _BIAS_PRIOR) * sums)
        expected = (design @ solver.solve(by_row @ design))[rows]
        means = (sums + _BIAS_PRIOR * expected) / (counts + _BIAS_PRIOR)
        return np.array([means, expected], np.float32)


def _deviation_sums(shard: Shard, biases: Floats | None, size: int) -> Floats:
    deviations = _deviations(
        shard.users, np.zeros(size, np.float32) if biases is None else biases[0]
    )
    return np.bincount(shard.users.rated.items, deviations, size).astype(np.float64)


def _matrix(
    shard: Shard, places: Integers, counts: Integers, biases: Floats | None = None
) -> Links:
    """The users' audience values, or with `biases` their opinion values."""
    users = shard.users
    if biases is None:
        values = _audience_values(users, counts)
    else:
        values = _opinion_values(users, counts, biases[0])
    rated = users.rated._replace(items=places[users.rated.items])
    return rated.weighted(values * (rated.items < places[-1]))


def _scaled(found: _Factors, share: float, places: Integers, counts: Integers) -> _Factors:
    """To a mean squared length of `share`."""
    factors, strengths = found
    length = float(np.average(np.vecdot(factors, factors)[places], weights=counts))
    return factors * np.float32((share / (length or 1)) ** 0.5), strengths


@vectorized
def _fit_users(
    offsets: Integers,
    items: Integers,
    deviations: Floats,
    user_values: Floats,
    factors: Floats,
    strengths: Floats,
    cut: int,
    ridges: Floats,
    rows: Floats,
    vectors: Floats,
    room: Floats,
    lengths: Floats,
    weights: Floats,
    centres: Floats,
    wanted_offsets: Integers,
    wanted: Integers,
    near: Floats,
) -> None:
    """Each user's `weights` at each ridge, on their items' factors F less their `centres`.

    F is first deflated to F - v(vᵀF / strengths), where v is the user's row of `user_values` for
    each kind of factor. Unless `near` is empty, it gets each wanted item's greatest cosine with a
    rated item, and the mean deviation of the rated items that are near it.
    """
    width, (parts, right, diagonal) = factors.shape[1], (vectors[0], vectors[1], vectors[2])
    for user in range(len(offsets) - 1):
        low, size = offsets[user], offsets[user + 1] - offsets[user]
        for b in range(width):
            parts[b] = right[b] = 0
        for a in range(size):
            item = np.uint32(items[low + a])
            first, second = user_values[0, low + a], user_values[1, low + a]
            ahead = items[min(low + a + 6, len(items) - 1)] * width
            prefetch(factors, ahead, ahead + width)
            for b in range(width):
                rows[a, b] = factors[item, b]
                parts[b] += (first if b < cut else second) * rows[a, b]
        for b in range(width):
            parts[b] = parts[b] / strengths[b] if b < len(strengths) else 0
        for a in range(size):
            first, second, square = user_values[0, low + a], user_values[1, low + a], np.float32(0)
            for b in range(width):
                rows[a, b] -= (first if b < cut else second) * parts[b]
                centres[user, b] += rows[a, b] * np.float32(1 / size)
                square += rows[a, b] * rows[a, b] if b < cut else np.float32(0)
            lengths[a] = np.sqrt(square)
        for entry in range(wanted_offsets[user], wanted_offsets[user + 1] if near.size else 0):
            item, square = np.uint32(wanted[entry]), np.float32(0)
            for b in range(cut):
                square += factors[item, b] * factors[item, b]
            nearest, total, weight = np.float32(-1), np.float32(0), np.float32(20)
            for a in range(size):
                cosine = np.float32(0)
                for b in range(cut):
                    cosine += rows[a, b] * factors[item, b]
                cosine /= lengths[a] * np.sqrt(square) + np.float32(1e-9)
                nearest, closeness = max(nearest, cosine), np.exp(np.float32(6) * cosine)
                total, weight = total + closeness * deviations[low + a], weight + closeness
            near[0, entry], near[1, entry] = nearest, total / weight
        for a in range(size):
            deviation = deviations[low + a]
            for b in range(width):
                rows[a, b] -= centres[user, b]
                right[b] += deviation * rows[a, b]
        for kind in range(len(ridges) if size else 0):
            for b in range(width):
                diagonal[b] = ridges[kind]
            solve_ridge(rows, size, diagonal, right, room, weights[kind, user])
