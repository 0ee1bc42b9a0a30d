"""Eigenvalues of a kernel's integral operator on a sample, and its effective dimension."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dlsrank.arrays import Floats
from dlsrank.kernels.derived import Centered, KernelFunction


class Spectra(NamedTuple):
    """The n largest eigenvalues of each operator, largest first."""

    plain: Floats
    centered: Floats
    pair: Floats


def spectra(kernel: KernelFunction, points: ArrayLike) -> Spectra:
    """In n³ operations. The pair kernel's, over all n² ordered pairs, are twice the centred."""
    points = np.asarray(points, np.float64)
    centered = _eigenvalues(Centered(kernel, points)(points))
    return Spectra(_eigenvalues(kernel(points, points)), centered, 2 * centered)


def effective_dimension(eigenvalues: Floats, regularization: float) -> float:
    """N(λ) = Σ σ / (σ + λ): about how many directions a fit at this λ is free to use."""
    return float(np.sum(eigenvalues / (eigenvalues + regularization)))


def _eigenvalues(matrix: Floats) -> Floats:
    """Those that are lost in the rounding of the largest count as zero."""
    values = np.linalg.eigvalsh(matrix / len(matrix))[::-1]
    return np.where(values > 16 * np.finfo(np.float64).eps * abs(values[0]), values, 0.0)
