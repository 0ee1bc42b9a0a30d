"""A kernel at a set of centres: the matrix Φ = K(points, centres), as an operator."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import InputError
from dlsrank.kernels import tiles

if TYPE_CHECKING:
    from dlsrank.kernels.functions import Kernel


class Basis:
    """Each product with n points costs nM kernel values, and memory for one tile.

    `dtype` is the precision of the tiles. Arguments and results are float64 either way.
    """

    def __init__(self, kernel: "Kernel", centers: Floats, dtype: DTypeLike = np.float64) -> None:
        self.kernel, self.centers = kernel, np.asarray(centers, dtype=np.float64)
        self._origin = kernel.origin(self.centers)
        self._right = np.ascontiguousarray(kernel.right(self.centers - self._origin).T, dtype)

    def __len__(self) -> int:
        return len(self.centers)

    def __sizeof__(self) -> int:
        return self.centers.nbytes + self._right.nbytes

    def matrix(self, points: Floats) -> Floats:
        """Φ itself, (n, M), in the tiles' precision."""
        out = np.empty((len(points), len(self)), self._right.dtype)
        tiles.fill(*self._factors(points), out)
        return out

    def apply(self, points: Floats, coefficients: Floats) -> Floats:
        """Φβ: (n,) for coefficients (M,), or (c, n) for c sets of them, (c, M)."""
        scores = tiles.product(*self._factors(points), self._cast(np.atleast_2d(coefficients)))
        return scores[0] if coefficients.ndim == 1 else scores

    def apply_transposed(self, points: Floats, values: Floats) -> Floats:
        """Φᵀv, (M,), for values (n,)."""
        return tiles.transposed_product(*self._factors(points), _doubles(values))

    def round_trip(
        self,
        points: Floats,
        coefficients: Floats,
        targets: Floats,
        weights: Floats,
        edges: Integers | None = None,
        column_sums: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Both products in one pass: see `tiles.round_trip`."""
        return tiles.round_trip(
            *self._factors(points),
            self._cast(coefficients),
            _doubles(targets),
            _doubles(weights),
            np.array([] if edges is None else edges, dtype=np.int64),
            np.empty(0) if column_sums is None else column_sums,
        )

    def _factors(self, points: Floats) -> tuple[Floats, Floats, tiles.Profile]:
        if points.ndim != 2 or points.shape[1] != len(self._origin):
            raise InputError(
                f"Points must have shape (n, {len(self._origin)}), not {points.shape}."
            )
        left = self._cast(self.kernel.left(points - self._origin))
        return left, _writable(self._right), self.kernel.profile

    def _cast(self, values: Floats) -> Floats:
        return _writable(np.ascontiguousarray(values, self._right.dtype))


def _doubles(values: Floats) -> Floats:
    return _writable(np.ascontiguousarray(values, np.float64))


def _writable(values: Floats) -> Floats:
    """Arrays from another process arrive read-only, which numba would compile for afresh."""
    return np.require(values, requirements="W")
