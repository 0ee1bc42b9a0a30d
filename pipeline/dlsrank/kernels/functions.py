"""The kernels. Each is a function of one inner product, so one matrix product evaluates a tile."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.errors import InputError
from dlsrank.kernels import profiles
from dlsrank.kernels.basis import Kernel


@dataclass(frozen=True)
class DistanceKernel(Kernel):
    """The base of the kernels that depend on the Euclidean distance r, and a `bandwidth` d."""

    bandwidth: float = 1.0

    @property
    @abstractmethod
    def _affine(self) -> tuple[float, float]:
        """a and b, where the kernel is a function of a + b r²."""

    @abstractmethod
    def slope(self, squared: Floats) -> Floats:
        """The derivative of the kernel by r², at these values of r²."""

    def origin(self, centers: Floats) -> Floats:
        # r² = |x|² + |z|² - 2xz loses the digits that x and z share. Outliers would move a mean.
        return np.asarray(np.median(centers, axis=0))

    def left(self, points: Floats, out: Floats) -> None:
        out[:, :-2], out[:, -2], out[:, -1] = points, self._squares(points), 1

    def right(self, centers: Floats) -> Floats:
        a, b = self._affine
        ones = np.ones(len(centers))
        return np.column_stack([-2 * b * centers, b * ones, a + b * self._squares(centers)])

    def _squares(self, points: Floats) -> Floats:
        # Slightly short, so that rounding never puts a point at a distance from itself.
        shortfall = (4 + math.sqrt(points.shape[1])) * np.finfo(np.float64).eps
        return np.asarray(np.einsum("ij,ij->i", points, points) * (1 - shortfall))


@dataclass(frozen=True)
class Gaussian(DistanceKernel):
    """The kernel `exp(-r² / 2d²)` of the distance r, named "gaussian".

    Parameters
    ----------
    bandwidth : float
        d, in the units of the points.

    Examples
    --------
    >>> Gaussian(2.0)([[1.0]], [[2.0]]).round(4).tolist()
    [[0.8825]]
    """

    name = "gaussian"
    profile = (profiles.EXPONENTIAL, 0.0)

    @property
    def _affine(self) -> tuple[float, float]:
        return 0.0, -math.log2(math.e) / (2 * self.bandwidth**2)

    def slope(self, squared: Floats) -> Floats:
        rate = -1 / (2 * self.bandwidth**2)
        return np.asarray(rate * np.exp(rate * squared))


@dataclass(frozen=True)
class Laplacian(DistanceKernel):
    """The kernel `exp(-r / d)` of the distance r, named "laplacian".

    Parameters
    ----------
    bandwidth : float
        d, in the units of the points.

    Examples
    --------
    >>> Laplacian(2.0)([[1.0]], [[2.0]]).round(4).tolist()
    [[0.6065]]
    """

    name = "laplacian"
    profile = (profiles.MATERN_1, 0.0)

    @property
    def _affine(self) -> tuple[float, float]:
        return 0.0, 1 / self.bandwidth**2

    def slope(self, squared: Floats) -> Floats:
        s = np.sqrt(squared) / self.bandwidth
        at_the_cusp = s < 1e-6
        return -np.exp(-s) / (2 * self.bandwidth**2 * np.where(at_the_cusp, np.inf, s))


@dataclass(frozen=True)
class Matern(DistanceKernel):
    """The kernel `(1 + s) exp(-s)` of the distance r, with `s = √3 r / d`, named "matern".

    Parameters
    ----------
    bandwidth : float
        d, in the units of the points.
    nu : {1.5, 2.5}
        The smoothness. With 2.5 the kernel is `(1 + s + s²/3) exp(-s)`, with `s = √5 r / d`.

    Examples
    --------
    >>> Matern(2.0)([[1.0]], [[2.0]]).round(4).tolist()
    [[0.7849]]
    """

    name = "matern"
    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (1.5, 2.5):
            raise InputError("The Matérn kernel's nu must be 1.5 or 2.5. For 0.5, use Laplacian.")

    @property
    def profile(self) -> tuple[int, float]:
        return (profiles.MATERN_3 if self.nu == 1.5 else profiles.MATERN_5), 0.0

    @property
    def _affine(self) -> tuple[float, float]:
        return 0.0, 2 * self.nu / self.bandwidth**2

    def slope(self, squared: Floats) -> Floats:
        rate = self._affine[1]
        s = np.sqrt(rate * squared)
        return np.asarray(-rate * np.exp(-s) * (1 / 2 if self.nu == 1.5 else (1 + s) / 6))


@dataclass(frozen=True)
class InverseMultiquadric(DistanceKernel):
    """The kernel `(d² + r²) ^ -power` of the distance r, named "inverse-multiquadric".

    Parameters
    ----------
    bandwidth : float
        d, in the units of the points.
    power : float

    Examples
    --------
    >>> InverseMultiquadric(2.0)([[1.0]], [[2.0]]).round(4).tolist()
    [[0.4472]]
    """

    name = "inverse-multiquadric"
    power: float = 0.5

    @property
    def profile(self) -> tuple[int, float]:
        return profiles.INVERSE_POWER, float(self.power)

    @property
    def _affine(self) -> tuple[float, float]:
        return self.bandwidth**2, 1.0

    def slope(self, squared: Floats) -> Floats:
        return -self.power * (self.bandwidth**2 + squared) ** (-self.power - 1)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """The kernel `(1 + <x, u> / d²) ^ degree`, named "polynomial".

    Parameters
    ----------
    bandwidth : float
        d, in the units of the points.
    degree : int

    Examples
    --------
    >>> Polynomial(1.0, degree=2)([[1.0]], [[2.0]]).round(4).tolist()
    [[9.0]]
    """

    name = "polynomial"
    bandwidth: float = 1.0
    degree: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.degree != int(self.degree):
            raise InputError(f"The polynomial's degree must be whole, not {self.degree}.")

    @property
    def profile(self) -> tuple[int, float]:
        return profiles.POWER, float(self.degree)

    def left(self, points: Floats, out: Floats) -> None:
        out[:, :-1], out[:, -1] = points, 1

    def right(self, centers: Floats) -> Floats:
        return np.column_stack([centers / self.bandwidth**2, np.ones(len(centers))])


@dataclass(frozen=True)
class Linear(Kernel):
    """The inner product `<x, u>`, named "linear".

    Examples
    --------
    >>> Linear()([[1.0]], [[2.0]]).round(4).tolist()
    [[2.0]]
    """

    name = "linear"
    profile = (profiles.POWER, 1.0)

    def left(self, points: Floats, out: Floats) -> None:
        out[:] = points

    def right(self, centers: Floats) -> Floats:
        return centers


KERNELS = Kernel.by_name
"""The kernel classes, by name."""


def make_kernel(name: str, **parameters: float) -> Kernel:
    """The kernel of this name. The linear kernel ignores a bandwidth.

    Parameters
    ----------
    name : str
        A key of `KERNELS`.
    **parameters
        Those of its class.

    Returns
    -------
    Kernel

    Examples
    --------
    >>> make_kernel("matern", bandwidth=2.0)
    Matern(bandwidth=2.0, nu=1.5)
    """
    if name not in KERNELS:
        raise InputError(f"There is no kernel named {name!r}. Choose from: {', '.join(KERNELS)}.")
    return Linear() if name == Linear.name else KERNELS[name](**parameters)
