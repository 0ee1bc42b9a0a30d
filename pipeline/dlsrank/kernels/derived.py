"""Kernels made from another kernel: the centred kernel and the pair kernel."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dlsrank.arrays import Floats
from dlsrank.errors import InputError

# Any function from points (n, p) and (M, p) to their kernel matrix (n, M).
KernelFunction: TypeAlias = Callable[[Floats, Floats], Floats]

_BLOCK_ENTRIES = 2**22


class Centered:
    """A kernel centred on a sample, so that every function in its space averages zero there.

    It is `K(x, u) - mean K(x, ·) - mean K(·, u) + mean K(·, ·)`, and can be called on any points.

    Parameters
    ----------
    kernel : callable
        From points (n, p) and (M, p) to their matrix (n, M).
    sample : (n, p)

    Examples
    --------
    >>> from dlsrank.kernels import Linear
    >>> Centered(Linear(), [[0.0], [2.0]])([[3.0]], [[4.0]]).tolist()
    [[6.0]]
    """

    def __init__(self, kernel: KernelFunction, sample: ArrayLike) -> None:
        self.kernel, self.sample = kernel, np.array(sample, np.float64)
        if self.sample.ndim != 2 or not len(self.sample):
            raise InputError(f"The sample must have shape (n, p), not {self.sample.shape}.")
        self._grand_mean = self._means(self.sample).mean()

    def __call__(self, points: ArrayLike, others: ArrayLike | None = None) -> Floats:
        left = np.asarray(points, np.float64)
        right = left if others is None else np.asarray(others, np.float64)
        means = self._means(left)[:, None] + self._means(right)
        return np.asarray(self.kernel(left, right) - means + self._grand_mean)

    def _means(self, points: Floats) -> Floats:
        blocks = np.array_split(points, 1 + len(points) * len(self.sample) // _BLOCK_ENTRIES)
        return np.concatenate([self.kernel(block, self.sample).mean(axis=1) for block in blocks])


class PairKernel:
    """The kernel between two pairs of points: `K(x, u) + K(x', u') - K(x, u') - K(x', u)`.

    Call it on pairs of points, (n, 2, p) and (M, 2, p). Every function in its space is
    f(x) - f(x'), so the learners keep f and never form this matrix.

    Parameters
    ----------
    kernel : callable
        From points (n, p) and (M, p) to their matrix (n, M).

    Examples
    --------
    >>> from dlsrank.kernels import Linear
    >>> PairKernel(Linear())([[[3.0], [1.0]]], [[[5.0], [2.0]]]).tolist()
    [[6.0]]
    """

    def __init__(self, kernel: KernelFunction) -> None:
        self.kernel = kernel

    def __call__(self, pairs: ArrayLike, others: ArrayLike | None = None) -> Floats:
        x, x_other = _sides(pairs)
        u, u_other = _sides(pairs if others is None else others)
        alike = self.kernel(x, u) + self.kernel(x_other, u_other)
        return alike - (self.kernel(x, u_other) + self.kernel(x_other, u))


def _sides(pairs: ArrayLike) -> tuple[Floats, Floats]:
    points = np.asarray(pairs, np.float64)
    if points.ndim != 3 or points.shape[1] != 2:
        raise InputError(f"Pairs of points must have shape (n, 2, p), not {points.shape}.")
    return points[:, 0], points[:, 1]
