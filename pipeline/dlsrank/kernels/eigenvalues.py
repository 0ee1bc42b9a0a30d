"""Eigenvalues of a kernel's integral operator on a sample, and its effective dimension."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dlsrank.arrays import Floats
from dlsrank.kernels.derived import Centered, KernelFunction


class Spectra(NamedTuple):
    """What `spectra` returns: the n largest eigenvalues of each kernel, largest first."""

    plain: Floats
    centered: Floats
    pair: Floats


def spectra(kernel: KernelFunction, points: ArrayLike) -> Spectra:
    """The eigenvalues of a kernel, and of its centred and pair kernels, in n³ operations.

    Parameters
    ----------
    kernel : callable
        From points (n, p) and (M, p) to their matrix (n, M).
    points : (n, p)

    Returns
    -------
    Spectra
        `plain`, `centered` and `pair`. The last, over all n² ordered pairs, are twice the centred.

    Examples
    --------
    >>> from dlsrank.kernels import Linear
    >>> spectra(Linear(), [[0.0], [2.0]]).centered.round(6).tolist()
    [1.0, 0.0]
    """
    points = np.asarray(points, np.float64)
    centered = _eigenvalues(Centered(kernel, points)(points))
    return Spectra(_eigenvalues(kernel(points, points)), centered, 2 * centered)


def effective_dimension(eigenvalues: Floats, regularization: float) -> float:
    """N(λ) = Σ σ / (σ + λ): about how many directions a fit at this λ is free to use.

    Parameters
    ----------
    eigenvalues : (n,)
        σ, as `spectra` gives them.
    regularization : float
        λ.

    Returns
    -------
    float

    Examples
    --------
    >>> effective_dimension(np.array([3.0, 1.0]), 1.0)
    1.25
    """
    return float(np.sum(eigenvalues / (eigenvalues + regularization)))


def _eigenvalues(matrix: Floats) -> Floats:
    """Those that are lost in the rounding of the largest count as zero."""
    values = np.linalg.eigvalsh(matrix / len(matrix))[::-1]
    return np.where(values > 16 * np.finfo(np.float64).eps * abs(values[0]), values, 0.0)
