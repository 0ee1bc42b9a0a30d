"""Ridge systems (A + ridge I) x = b, with A positive semi-definite."""

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from dlsrank.arrays import Floats
from dlsrank.errors import ConvergenceError


class RidgeSolver:
    """Factors once, in k³/3 operations and in `matrix`'s own memory; each solve costs 2k².

    Of a matrix in Fortran order, only the lower triangle is read.
    """

    def __init__(self, matrix: Floats, ridge: float) -> None:
        matrix[np.diag_indices_from(matrix)] += ridge
        # The matrix is its own transpose, and LAPACK copies all but Fortran order.
        fortran = matrix if matrix.flags.f_contiguous else matrix.T
        try:
            self._factor = cho_factor(fortran, lower=True, overwrite_a=True, check_finite=False)
        except LinAlgError as error:
            raise ConvergenceError(
                "The regularization is smaller than the rounding in this kernel's values. "
                "Raise it, or scale the features."
            ) from error

    def __sizeof__(self) -> int:
        return int(self._factor[0].nbytes)

    def solve(self, values: Floats) -> Floats:
        return np.asarray(cho_solve(self._factor, values, check_finite=False))
