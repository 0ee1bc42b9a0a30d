"""Coordinates on a Nyström basis in which the norm of a function is the Euclidean norm."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from dlsrank.arrays import Floats
from dlsrank.kernels import Basis, Kernel, Linear


class Whitening:
    """With K(Z, Z) = LLᵀ, the function Φβ has coordinates w = Lᵀβ and features Ψ = ΦL⁻ᵀ.

    Centres that depend on others are dropped by a pivoted Cholesky factorisation, since jitter
    would change the problem. The linear kernel takes the unit vectors as centres, so that its
    features are the points themselves.
    """

    def __init__(self, kernel: Kernel, centers: Floats, dependent: float = 1e-12) -> None:
        if isinstance(kernel, Linear):
            centers = np.eye(centers.shape[1])
        matrix = kernel(centers)
        # Dependence is judged on a unit diagonal, or one long row would hide all the others.
        lengths = np.sqrt(matrix.diagonal())
        matrix /= lengths
        matrix /= lengths[:, None]
        factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=dependent, lower=1, overwrite_a=1)
        self.kept = kept = pivots[:rank] - 1  # the places of the basis's centres among those given
        self.basis = Basis(kernel, centers[kept])
        self.factor = np.triu(factor[:rank, :rank].T).T
        self.factor *= lengths[kept, None]

    def __len__(self) -> int:
        return len(self.factor)

    def coefficients(self, coordinates: Floats) -> Floats:
        """β = L⁻ᵀw."""
        return self._solve(coordinates, "T")

    def whiten(self, values: Floats) -> Floats:
        """L⁻¹g, which turns Φᵀe into Ψᵀe. `values` is (M,) or (M, k)."""
        return self._solve(values, "N")

    def features(self, points: Floats) -> Floats:
        """Ψ, (n, M)."""
        return self.whiten(self.basis.matrix(points).T).T

    def whiten_gram(self, gram: Floats) -> Floats:
        """L⁻¹GL⁻ᵀ, which turns ΦᵀWΦ into ΨᵀWΨ."""
        lower = np.tril(lapack.dsygst(gram.T, self.factor, lower=1)[0])
        return np.asarray(lower + np.tril(lower, -1).T)

    def inverse(self) -> Floats:
        """L⁻ᵀ."""
        return np.asarray(lapack.dtrtri(self.factor, lower=1)[0].T)

    def gram_rounding(self) -> float:
        """A generous estimate of the error that `whiten_gram` makes of the rounding in ΦᵀWΦ/n."""
        squares = np.einsum("ij,ij->i", self.factor, self.factor)
        magnification = (squares / self.factor.diagonal() ** 2).max()
        return float(np.finfo(np.float64).eps * np.median(squares) * magnification)

    def _solve(self, values: Floats, form: str) -> Floats:
        return np.asarray(solve_triangular(self.factor, values, form, True, check_finite=False))
