"""LSRank on the rows that one machine holds."""

import sys

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import Kernel
from dlsrank.rows import Rows
from dlsrank.solvers.cholesky import RidgeSolver

_BLOCK_ROWS = 256


class LocalSolver:
    """The matrix M = (WK + ridge I)⁻¹W, which maps labels to LSRank's coefficients α.

    With ridge = λn/2, f = Kα minimises (2/n)(y - f)ᵀW(y - f) + λ|f|². It is applied as
    Rᵀ(RKRᵀ + ridge I)⁻¹R, which is symmetric.
    """

    def __init__(self, kernel: Kernel, rows: Rows, penalty: float) -> None:
        self._centering = centering = rows.centering
        kernel_matrix = kernel(rows.features)  # the factor takes over its memory
        centering.root_in_place(kernel_matrix)
        for start in range(0, len(kernel_matrix), _BLOCK_ROWS):
            block = kernel_matrix[start : start + _BLOCK_ROWS]
            columns = np.ascontiguousarray(block.T)
            centering.root_in_place(columns)
            block[:] = columns.T
        self._system = RidgeSolver(kernel_matrix, penalty * centering.total / 2)

    def __sizeof__(self) -> int:
        return sys.getsizeof(self._system)

    def solve(self, values: Floats) -> Floats:
        centering = self._centering
        return centering.root_transposed(self._system.solve(centering.root(values)))
