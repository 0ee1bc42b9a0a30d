"""Kernel functions, and products with their matrices."""

from dlsrank.kernels.basis import Basis
from dlsrank.kernels.functions import (
    KERNELS,
    DistanceKernel,
    Gaussian,
    InverseMultiquadric,
    Kernel,
    Laplacian,
    Linear,
    Matern,
    Polynomial,
    make_kernel,
)

__all__ = [
    "KERNELS",
    "Basis",
    "DistanceKernel",
    "Gaussian",
    "InverseMultiquadric",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Polynomial",
    "make_kernel",
]
