"""The distributed methods on the exact basis, where f = Kα has one coefficient per row.

A function travels as the pair (α, Kα), shaped (2, n), so that the inner product aᵀKb needs no
kernel product. A gradient travels as its coefficients (n,), divided by 4.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.errors import ConvergenceError
from dlsrank.kernels import Basis
from dlsrank.rows import Centering, Rows
from dlsrank.solvers.conjugate import Iterate, relative_size
from dlsrank.solvers.local import LocalSolver

_HOPELESS = 1e12  # times the objective at zero: stop before the numbers overflow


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
        return self._solve_own(values[self._span])

    def solve_kernel_product(self, basis: Basis, coefficients: Floats) -> Floats:
        return self._solve_own(self.kernel_product(basis, coefficients))

    def _solve_own(self, values: Floats) -> Floats:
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
        """DLSRank: the weighted average of the local solutions."""
        return self._machines.average(self._layout.shares, self._layout.labels)

    def objective(self, function: Floats) -> float:
        errors = function[1] - self._layout.labels
        norm = function[0] @ function[1]
        return float(2 * errors @ self._spread(errors) + self._penalty * norm)

    def measure(self, point: Floats, float64: bool) -> tuple[Floats, Floats, float]:
        point = self._machines.function(point[0]) if float64 else point
        gradient = self._spread(point[1] - self._layout.labels) + self._penalty / 2 * point[0]
        return point, -gradient, self.objective(point)

    def product(self, direction: Floats, float64: bool) -> Floats:
        return np.asarray(self._spread(direction[1]) + self._penalty / 2 * direction[0])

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

    def _spread(self, values: Floats) -> Floats:
        return self._layout.overall.apply(values) / self._layout.overall.total


def published_start(problem: ExactProblem, tol: float) -> Iterate:
    """Round 0 of DLSRank-C, which is DLSRank."""
    return _published(problem, problem.average(), 0, tol)


def published_rounds(problem: ExactProblem, iterate: Iterate, tol: float) -> Iterator[Iterate]:
    """The paper's Newton-Raphson rounds after `iterate`, without end."""
    for round in count(iterate.round + 1):
        iterate = _published(problem, iterate.point + iterate.direction, round, tol)
        if not iterate.objective < _HOPELESS * problem.objective_at_zero:
            check_not_diverged(problem, iterate)
        yield iterate


def check_not_diverged(problem: ExactProblem, last: Iterate) -> None:
    """A round or two may worsen and then recover, so only the last is judged."""
    if not last.objective <= problem.objective_at_zero:
        raise ConvergenceError(
            f"dlsrank-c diverged: after round {last.round} its objective is {last.objective:.3g}, "
            f"above the {problem.objective_at_zero:.3g} of predicting nothing. Use dlsrank-cg, "
            "which converges with the same local solves, or fewer machines or more regularization."
        )


def _published(problem: ExactProblem, point: Floats, round: int, tol: float) -> Iterate:
    residual = -problem.summed_local_gradients(point)
    direction = problem.precondition(residual)
    norm, objective = problem.inner(direction, residual), problem.objective(point)
    size = relative_size(norm, objective, problem.objective_at_zero)
    return Iterate(round, point, objective, size, size <= tol, residual, direction, norm, True)
