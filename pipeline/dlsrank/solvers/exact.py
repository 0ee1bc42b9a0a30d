"""LSRank on the exact basis, where f = Kα has one coefficient per row.

A function travels as the pair (α, Kα), shaped (2, n), so that the inner product aᵀKb needs no
kernel product. A gradient travels as its coefficients (n,), divided by 4.
"""

import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import Basis, Kernel
from dlsrank.rows import Centering, Rows
from dlsrank.solvers.cholesky import RidgeSolver

_BLOCK_ROWS = 256


class LocalSolver:
    """One machine's M = (WK + ridge I)⁻¹W, which maps its labels to LSRank's coefficients α.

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


class Host:
    """Some machines that share a task: their factors, and their rows of K if `keep` is set.

    Each call takes a vector over all n rows, and answers for this host's.
    """

    def __init__(
        self, machines: Sequence[Rows], first_row: int, basis: Basis, penalty: float, keep: bool
    ) -> None:
        self._edges = np.cumsum([0, *(rows.size for rows in machines)])
        self._span = slice(first_row, first_row + self._edges[-1])
        self._solvers = [LocalSolver(basis.kernel, rows, penalty) for rows in machines]
        self._kept = basis.matrix(basis.centers[self._span]) if keep else None

    def __sizeof__(self) -> int:
        return sum(map(sys.getsizeof, self._solvers)) + sys.getsizeof(self._kept)

    def kernel_product(self, basis: Basis, coefficients: Floats) -> Floats:
        if self._kept is not None:
            return self._kept @ coefficients
        return basis.apply(basis.centers[self._span], coefficients)

    def solve(self, values: Floats) -> Floats:
        return self._solve_blocks(values[self._span])

    def solve_kernel_product(self, basis: Basis, coefficients: Floats) -> Floats:
        return self._solve_blocks(self.kernel_product(basis, coefficients))

    def _solve_blocks(self, values: Floats) -> Floats:
        pieces = (values[low:high] for low, high in pairwise(self._edges))
        return np.concatenate(list(map(LocalSolver.solve, self._solvers, pieces)))


class Machines(Protocol):
    """All machines together, wherever they run. M is the block diagonal of the local solves."""

    def function(self, coefficients: Floats) -> Floats:
        """(α, Kα)."""

    def average(self, shares: Floats, labels: Floats) -> Floats:
        """(α, Kα) for α = shares × My."""

    def step(self, shares: Floats, gradient: Floats) -> Floats:
        """(α, Kα) for α = g - shares × MKg."""


class Partitioning(NamedTuple):
    """What the coordinator knows of the rows: their labels, and W for all and for each machine."""

    labels: Floats
    overall: Centering
    local: Centering
    machine_totals: Floats  # for each row, the n_j of its machine
    shares: Floats  # for each row, the w_j = n_j² / Σ n_k² of its machine

    @classmethod
    def of(cls, rows: Rows, sizes: Sequence[int]) -> "Partitioning":
        overall, cuts = rows.centering, np.cumsum([0, *sizes])
        local = Centering(np.union1d(overall.edges, cuts), overall.weights)
        totals = np.add.reduceat(overall.weights, cuts[:-1])
        squares = (totals / totals.max()) ** 2
        shares = np.repeat(squares / squares.sum(), sizes)
        labels = overall.deviations(rows.labels)
        return cls(labels, overall, local, np.repeat(totals, sizes), shares)


class ExactProblem:
    """LSRank as a `Quadratic`, with the machines' local solves as its preconditioner."""

    def __init__(self, machines: Machines, layout: Partitioning, penalty: float) -> None:
        self._machines, self._layout, self._penalty = machines, layout, penalty
        self.objective_at_zero = self.objective(np.zeros((2, len(layout.labels))))

    def average(self) -> Floats:
        """The weighted average of the local solutions."""
        return self._machines.average(self._layout.shares, self._layout.labels)

    def objective(self, function: Floats) -> float:
        errors = function[1] - self._layout.labels
        norm = function[0] @ function[1]
        return float(2 * errors @ self._centered(errors) + self._penalty * norm)

    def measure(self, point: Floats, float64: bool) -> tuple[Floats, Floats, float]:
        point = self._machines.function(point[0]) if float64 else point
        gradient = self._centered(point[1] - self._layout.labels) + self._penalty / 2 * point[0]
        return point, -gradient, self.objective(point)

    def product(self, direction: Floats, float64: bool) -> Floats:
        return np.asarray(self._centered(direction[1]) + self._penalty / 2 * direction[0])

    def precondition(self, residual: Floats) -> Floats:
        return 2 / self._penalty * self._machines.step(self._layout.shares, residual)

    def inner(self, direction: Floats, residual: Floats) -> float:
        return float(direction[1] @ residual)

    def summed_local_gradients(self, function: Floats) -> Floats:
        """The paper's step 3. Unlike the true gradient, it has no pairs that span machines."""
        layout = self._layout
        local = layout.local.apply(function[1] - layout.labels)
        weighted = layout.shares / layout.machine_totals * local
        return np.asarray(weighted + self._penalty / 2 * function[0])

    def _centered(self, values: Floats) -> Floats:
        """Wv/n."""
        return self._layout.overall.apply(values) / self._layout.overall.total
