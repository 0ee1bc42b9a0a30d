"""Kernel functions, centred and pair kernels, their spectra, and products with their matrices."""

from dlsrank.kernels.basis import Basis, Kernel
from dlsrank.kernels.derived import Centered, PairKernel
from dlsrank.kernels.eigenvalues import Spectra, effective_dimension, spectra
from dlsrank.kernels.functions import (
    KERNELS,
    DistanceKernel,
    Gaussian,
    InverseMultiquadric,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    make_kernel,
)

__all__ = [
    "KERNELS",
    "Basis",
    "Centered",
    "DistanceKernel",
    "Gaussian",
    "InverseMultiquadric",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "PairKernel",
    "Polynomial",
    "Spectra",
    "effective_dimension",
    "make_kernel",
    "spectra",
]
