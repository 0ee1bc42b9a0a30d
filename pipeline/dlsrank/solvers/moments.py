"""ΦᵀWΦ, ΦᵀWy and yᵀWy, summed outright: nM² operations, after which any λ costs M³/3."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import Basis
from dlsrank.rows import Rows
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.solvers.whitening import Whitening

_BLOCK_ROWS, _BLOCK_COLUMNS = 4096, 256


class Scatter(NamedTuple):
    """[Φ y]ᵀW[Φ y] over some rows, with the mean row of [Φ y] and the total weight."""

    matrix: Floats
    mean: Floats
    total: float


def scatter(basis: Basis, rows: Rows, transform: Floats | None = None) -> Scatter:
    """One machine's share, from blocks of Φ, each times any upper triangular `transform`."""
    matrix = np.zeros((len(basis) + 1,) * 2)
    room = np.empty((min(rows.size, _BLOCK_ROWS), len(basis) + 1))
    # A block's first and last groups may continue in the next blocks, so their means are kept.
    ends: list[tuple[Floats, float, int]] = []
    for start in range(0, rows.size, _BLOCK_ROWS):
        block = rows.take(slice(start, start + _BLOCK_ROWS))
        values = basis.matrix(block.features, out=room[: block.size])
        if transform is not None:
            for stop in range(len(basis), 0, -_BLOCK_COLUMNS):  # which skips the triangle of zeros
                band = slice(max(stop - _BLOCK_COLUMNS, 0), stop)
                values[:, band] = values[:, :stop] @ transform[:stop, band]
        values[:, -1] = block.labels
        means, totals = block.centering.root_in_place(values)
        matrix += values.T @ values
        for end in (0, -1)[: len(totals)]:
            group = 0 if block.groups is None else block.groups[end]
            ends.append((means[end].copy(), totals[end], group))
    means, totals, groups = map(np.array, zip(*ends, strict=True))
    mean = Rows(means, totals, groups, totals).centering.root_in_place(means)[0][0]
    matrix += means.T @ means
    return Scatter(matrix, mean, rows.centering.total)


def merge(shares: Iterable[Scatter], grouped: bool) -> Scatter:
    """Add up machines in the order given. Without groups, pairs span machines too."""
    pending = iter(shares)
    matrix, mean, total = next(pending)
    matrix = np.array(matrix)
    for share in pending:
        gap, fraction = share.mean - mean, share.total / (total + share.total)
        matrix += share.matrix
        if not grouped:
            matrix += np.outer(gap, gap * total * fraction)
        mean, total = mean + fraction * gap, total + share.total
    return Scatter(matrix, mean, total)


def transform_for(whitening: Whitening, rounding_allowed: float) -> Floats | None:
    """Whitening the sum is three times cheaper than whitening each row, but less accurate."""
    return None if whitening.gram_rounding() < rounding_allowed else whitening.inverse()


class NormalEquations(NamedTuple):
    """ΨᵀWΨ/n and ΨᵀWy/n, in whitened coordinates."""

    gram: Floats
    cross: Floats

    @classmethod
    def of(cls, total: Scatter, whitening: Whitening, transformed: bool) -> "NormalEquations":
        gram, cross = total.matrix[:-1, :-1] / total.total, total.matrix[-1, :-1] / total.total
        if transformed:
            return cls(gram, cross)
        return cls(whitening.whiten_gram(gram), whitening.whiten(cross))

    def system(self, penalty: float) -> RidgeSolver:
        return RidgeSolver(self.gram.copy(order="K"), penalty / 2)

    def solve(self, penalty: float) -> Floats:
        return self.system(penalty).solve(self.cross)
