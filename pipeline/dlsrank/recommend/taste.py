"""Taste: how one user orders items, from a small LSRank on their own ratings.

Its kernel is linear in item factors of two kinds: who rated an item, and who rated it above or
below expectation. Every item has factors, however rare, and a user's cost is linear in their
ratings.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import vectorized
from dlsrank.recommend.histories import Shard, Total
from dlsrank.recommend.scale import user_means
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.storage.records import StoredAs

RIDGES = (1.5, 0.3)  # the rankers weigh the two fits
_RANK = 128
_LARGEST_TABLE = 16_000_000  # numbers in the factors of one kind
_PASSES = 3
# The mean squared length of each kind of factor, and the weight of the bias, in the kernel.
_AUDIENCE_SHARE, _OPINION_SHARE, _BIAS_SHARE = 0.7, 0.3, 0.15
# How many ratings it takes to be believed half way.
_AUDIENCE_PRIOR, _OPINION_PRIOR, _BIAS_PRIOR, _OFFSET_PRIOR = 5, 30, 7, 2.0


class Taste(NamedTuple):
    """A row of `factors` is an item's audience factors, opinion factors and weighted bias.

    `strengths` are the squared singular values behind the first two kinds. `expected` is the bias
    that an item's audience and popularity alone suggest.
    """

    factors: Floats
    strengths: Floats
    audience_rank: Annotated[int, StoredAs("audience_rank")]
    biases: Floats
    expected: Floats

    @classmethod
    def learn(cls, total: Total, counts: Integers, seed: int) -> Self:
        rated = partial(_audience_values, counts=counts)
        audience, first = _factorize(total, "audience", rated, counts, _AUDIENCE_SHARE, seed)
        biases, expected = _biases(total, counts, audience)
        surprising = partial(_opinion_values, counts=counts, biases=biases)
        opinions, second = _factorize(total, "opinions", surprising, counts, _OPINION_SHARE, seed)
        factors = np.column_stack([audience, opinions, _BIAS_SHARE**0.5 * biases])
        return cls(factors, np.concatenate([first, second]), len(first), biases, expected)

    def without_own(self, user: Shard, counts: Integers) -> Floats:
        """The factors of a user's items, less what that user put into them.

        Left in, it would let their ratings explain themselves.
        """
        factors, cut = self.factors[user.items], self.audience_rank
        rated, surprising = (
            _audience_values(user, counts),
            _opinion_values(user, counts, self.biases),
        )
        _deflate(factors, rated, self.strengths[:cut], 0)
        _deflate(factors, surprising, self.strengths[cut:], cut)
        return factors


def preferences(factors: Floats, labels: Floats) -> Floats:
    """LSRank's weights (len(RIDGES), k) for centred factors (n, k), by the smaller system."""
    dual = len(factors) < factors.shape[1]
    gram, right = (factors @ factors.T, labels) if dual else (factors.T @ factors, labels @ factors)
    solved = np.array([RidgeSolver(gram.copy(), ridge).solve(right) for ridge in RIDGES])
    return solved @ factors if dual else solved


@vectorized
def _deflate(factors: Floats, values: Floats, strengths: Floats, first: int) -> None:
    """F -= v (vᵀF / strengths), on the columns from `first` on, with no temporary matrix."""
    own = np.zeros(len(strengths), np.float32)
    for row, value in enumerate(values):
        line = factors[row, first:]
        for column in range(len(own)):
            own[column] += value * line[column]
    for column in range(len(own)):
        own[column] /= strengths[column]
    for row, value in enumerate(values):
        line = factors[row, first:]
        for column in range(len(own)):
            line[column] -= value * own[column]


def _surprises(shard: Shard, biases: Floats) -> Floats:
    residuals = shard.standings - biases[shard.items]
    return residuals - user_means(shard.offsets, residuals, _OFFSET_PRIOR)


def _audience_values(shard: Shard, counts: Integers) -> Floats:
    return 1 / np.sqrt(counts[shard.items] + _AUDIENCE_PRIOR, dtype=np.float32)


def _opinion_values(shard: Shard, counts: Integers, biases: Floats) -> Floats:
    sizes = np.sqrt(counts[shard.items] + _OPINION_PRIOR, dtype=np.float32)
    return _surprises(shard, biases) / sizes


def _biases(total: Total, counts: Integers, audience: Floats) -> tuple[Floats, Floats]:
    """Mean standings net of users' offsets, shrunk towards a regression on the audience."""
    design = np.column_stack([np.ones(len(counts)), np.log1p(counts), audience])
    trust = _BIAS_PRIOR / (counts + _BIAS_PRIOR)
    penalties = np.diag([0.0, 0.01, *[5.0] * audience.shape[1]])
    solver = RidgeSolver(design.T @ (design * (trust * counts)[:, None]) + penalties, 0.01)
    biases = np.zeros(len(counts), np.float32)
    for _ in range(_PASSES):
        sums = total("biases", _surprise_sums, biases) + counts * biases
        expected = design @ solver.solve((trust * sums) @ design)
        biases = ((sums + _BIAS_PRIOR * expected) / (counts + _BIAS_PRIOR)).astype(np.float32)
    return biases, expected.astype(np.float32)


def _surprise_sums(shard: Shard, biases: Floats) -> Floats:
    return np.bincount(shard.items, _surprises(shard, biases), len(biases)).astype(np.float64)


def _factorize(
    total: Total,
    name: str,
    values: Callable[[Shard], Floats],
    counts: Integers,
    share: float,
    seed: int,
) -> tuple[Floats, Floats]:
    """Factors F with FFᵀ ∝ ZᵀZ nearly, for the users × items matrix Z of `values`.

    Subspace iteration, where each pass Y = ZᵀZQ gives the Nyström factors Y(QᵀY)^-½.
    """
    rank = min(_RANK, len(counts), max(16, _LARGEST_TABLE // len(counts)))
    basis = np.random.default_rng(seed).standard_normal((len(counts), rank), np.float32)
    if rank == len(counts):
        basis = np.eye(rank, dtype=np.float32)
    for _ in range(_PASSES):
        image = total(name, _there_and_back, values, basis)
        sizes, directions = _spectrum(basis.T @ image)
        factors = image @ (directions / np.sqrt(sizes))
        strengths, directions = _spectrum(factors.T @ factors)
        factors = factors @ directions
        basis = factors / np.sqrt(strengths)
    length = float(np.average(np.einsum("ik,ik->i", factors, factors), weights=counts))
    return factors * (share / (length or 1)) ** 0.5, strengths


def _there_and_back(shard: Shard, values: Callable[[Shard], Floats], basis: Floats) -> Floats:
    from scipy.sparse import csr_array

    shape = len(shard.offsets) - 1, len(basis)
    matrix = csr_array((values(shard), shard.items, shard.offsets), shape=shape)
    return np.asarray(matrix.T @ (matrix @ basis))


def _spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues that stand clear of float32's rounding, and their vectors."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    clear = values > max(1e-5 * values.max(initial=0), 1e-9)
    return values[clear].astype(np.float32), vectors[:, clear].astype(np.float32)
