"""What a kernel is, and its matrix Φ = K(points, centres) as an operator."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.kernels import tiles
from dlsrank.kernels.block import BLOCK_ROWS, PANEL_BYTES

_CACHE_LINE = 64


@dataclass(frozen=True)
class Kernel(ABC):
    """The base of all kernels. Call one on points (n, p) and (M, p) for their matrix (n, M)."""

    name: ClassVar[str]
    by_name: ClassVar[dict[str, type["Kernel"]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Kernel.by_name[cls.name] = cls

    def __post_init__(self) -> None:
        for parameter, value in asdict(self).items():
            if not (isinstance(value, int | float | np.number) and 0 < value < math.inf):
                raise InputError(f"The kernel's {parameter} must be above 0, not {value!r}.")

    def __call__(self, points: ArrayLike, others: ArrayLike | None = None) -> Floats:
        points = np.asarray(points, dtype=np.float64)
        return Basis(self, points if others is None else np.asarray(others)).matrix(points)

    def describe(self) -> dict[str, Any]:
        """What `from_description` needs to build it again."""
        return {"name": self.name} | {key: float(value) for key, value in asdict(self).items()}

    @staticmethod
    def from_description(described: dict[str, Any]) -> "Kernel":
        parameters = dict(described)
        return Kernel.by_name[parameters.pop("name")](**parameters)

    @property
    @abstractmethod
    def profile(self) -> tuple[int, float]:
        """Which of `profiles` turns the inner product into the value, and its parameter."""

    def origin(self, centers: Floats) -> Floats:
        """A point to subtract from all others first, if that changes no value."""
        return np.zeros(centers.shape[1])

    @abstractmethod
    def left(self, points: Floats, out: Floats) -> None:
        """Write the points' factor (n, k) of the inner product."""

    @abstractmethod
    def right(self, centers: Floats) -> Floats:
        """The centres' factor (M, k) of the inner product."""


class Prepared(NamedTuple):
    """Points as one `Basis` multiplies them, for those that take part in many products."""

    left: Floats

    @property
    def size(self) -> int:
        return len(self.left) - BLOCK_ROWS


class Basis:
    """A kernel at M `centers`, for products with Φ = K(points, centers) that never hold Φ whole.

    Each product with n points costs nM kernel values, and memory for one tile.
    `dtype` is the precision of the tiles. Arguments and results are float64 either way.
    """

    def __init__(self, kernel: Kernel, centers: Floats, dtype: DTypeLike = np.float64) -> None:
        self.kernel, self.centers = kernel, np.asarray(centers, dtype=np.float64)
        if self.centers.ndim != 2 or not self.centers.size:
            raise InputError(f"Centres must have shape (M, p), not {self.centers.shape}.")
        self._dtype, self._origin = np.dtype(dtype), kernel.origin(self.centers)
        lanes = PANEL_BYTES // self._dtype.itemsize
        self._padding = -len(self) % lanes
        right = np.pad(
            kernel.right(self.centers - self._origin), [(0, self._padding), (0, 0)], "edge"
        )
        panels = right.reshape(-1, lanes, right.shape[1]).transpose(0, 2, 1)
        self._right = _aligned(panels, self._dtype)

    def __len__(self) -> int:
        return len(self.centers)

    def __sizeof__(self) -> int:
        return self.centers.nbytes + self._right.nbytes

    def __reduce__(self) -> tuple[object, ...]:
        # The panels' width is this process's own, so another machine packs its own.
        return Basis, (self.kernel, self.centers, self._dtype)

    def matrix(self, points: Floats, out: Floats | None = None) -> Floats:
        """Φ itself, (n, M). It may go into the first columns of a C-contiguous `out`."""
        out = np.empty((len(points), len(self))) if out is None else out
        assert len(out) == len(points) and out.shape[1] >= len(self)
        tiles.fill(self._factors(points), len(self), out)
        return out

    def apply(self, points: Floats | Prepared, coefficients: Floats) -> Floats:
        """Φβ: (n,) for coefficients (M,), or (c, n) for c sets of them, (c, M)."""
        scores = tiles.product(self._factors(points), self._padded(np.atleast_2d(coefficients)))
        return scores[0] if coefficients.ndim == 1 else scores

    def apply_transposed(self, points: Floats | Prepared, values: Floats) -> Floats:
        """Φᵀv, (M,), for values (n,)."""
        factors = self._factors(points)
        total = tiles.transposed_product(factors, _for_each(factors.left[BLOCK_ROWS:], values))
        return total[: len(self)]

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
        errors, total = tiles.round_trip(
            self._factors(points),
            self._padded(coefficients),
            _for_each(points, targets),
            _for_each(points, weights),
            np.array([] if edges is None else edges, dtype=np.int64),
            np.empty(0) if column_sums is None else column_sums,
        )
        return errors, total[: len(self)]

    def prepared(self, points: Floats) -> Prepared:
        if points.ndim != 2 or points.shape[1] != len(self._origin):
            raise InputError(
                f"Points must have shape (n, {len(self._origin)}), not {points.shape}."
            )
        left = np.zeros((len(points) + BLOCK_ROWS, self._right.shape[1]), self._dtype)
        # Points that have only the tiles' precision are not worth more on the way there.
        origin = self._origin.astype(np.result_type(points, self._dtype), copy=False)
        self.kernel.left(points - origin, left[: len(points)])
        return Prepared(left)

    def _factors(self, points: Floats | Prepared) -> tiles.Factors:
        (left,) = points if isinstance(points, Prepared) else self.prepared(points)
        if not left.flags.writeable:  # numba would compile anew
            left = left.copy()
        return tiles.Factors(left, self._right, *self.kernel.profile)

    def _padded(self, coefficients: Floats) -> Floats:
        padded = np.zeros((*coefficients.shape[:-1], len(self) + self._padding), self._dtype)
        padded[..., : len(self)] = coefficients
        return _aligned(padded, self._dtype)


def _for_each(points: Floats, values: Floats) -> Floats:
    """A copy of the right length: the loops check no bounds, and recompile for read-only input."""
    return np.array(np.broadcast_to(values, len(points)), np.float64)


def _aligned(values: Array, dtype: np.dtype[np.generic]) -> Floats:
    """A C-contiguous copy that starts on a cache line, so that no vector straddles two."""
    flat = np.empty(values.size + _CACHE_LINE, dtype)
    start = -flat.ctypes.data % _CACHE_LINE // dtype.itemsize
    aligned: Array = flat[start : start + values.size].reshape(values.shape)
    aligned[...] = values
    return aligned
