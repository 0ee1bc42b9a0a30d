"""LSRank on a Nyström basis: (ΦᵀWΦ/n + (λ/2) K_zz) β = ΦᵀWy/n, nM kernel values per round."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from dlsrank.arrays import Floats
from dlsrank.kernels import Basis
from dlsrank.rows import Rows
from dlsrank.solvers.batches import Half
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.solvers.moments import NormalEquations
from dlsrank.solvers.whitening import Whitening

_FLOAT32_ERROR_ALLOWED = 5e-3
_OUTLYING_ROWS = 2
_DAMPING_STEP = 4  # dampings are its powers, since each costs a Cholesky factor


class PassRequest(NamedTuple):
    """What the coordinator asks of every machine: one pass over its rows with this function."""

    basis: Basis
    coefficients: Floats
    shift: float  # about the mean error: subtracted from each, so that the sums stay small
    labelled: bool  # errors against the labels and the sums below, or else against zero


class Sums(NamedTuple):
    """A machine's answer. With e its errors and v its weights:"""

    gradient: Floats  # Φᵀve
    error: float  # Σve
    squares: float  # Σve²
    total: float  # Σv
    columns: Floats  # Φᵀv, which only a labelled pass without groups needs
    labels: float  # Σvy, and Σvy², each with any group's mean subtracted from y
    label_squares: float


def pass_over(rows: Rows, request: PassRequest) -> Sums:
    centering, grouped = rows.centering, rows.groups is not None
    labels = centering.deviations(rows.labels) if grouped else rows.labels
    columns = np.zeros(len(request.basis) if request.labelled and not grouped else 0)
    errors, gradient = request.basis.round_trip(
        rows.features,
        request.coefficients,
        labels * request.labelled + request.shift,
        centering.weights,
        centering.edges if grouped else None,
        columns,
    )
    weighted, weights = centering.weights * errors, centering.weights
    of_errors = float(weighted.sum()), float(weighted @ errors)
    of_labels = float(weights @ labels), float(weights @ labels**2)
    return Sums(gradient, *of_errors, centering.total, columns, *of_labels)


class Preconditioners:
    """The system of a sample, from its `moments`, to stand in for that of all the `rows`.

    The centres' own rows join at the weight they have among all rows. Otherwise a centre far from
    the sample seems to have no data, which doubles the rounds on heavy tails. The first `moved`
    centres are no rows of the table, and stay out.
    """

    def __init__(
        self, moments: NormalEquations, whitening: Whitening, rows: int, penalty: float, moved: int
    ) -> None:
        are_rows = whitening.kept >= moved
        centers = whitening.factor * are_rows[:, None]  # whitened, the centres' rows are L's
        total = centers.sum(axis=0)
        gram = lapack.dlauum(centers, lower=1, overwrite_c=1)[0]
        self._ridge = blas.dsyr(-1 / max(are_rows.sum(), 1), total, lower=1, a=gram, overwrite_a=1)
        self._ridge /= rows
        self._ridge[np.diag_indices_from(gram)] += penalty / 2
        diagonal = np.einsum("ij,ij->i", whitening.factor, whitening.factor)  # K(z, z)
        self._rows_outweighed = rows * penalty / 2 / (diagonal.max(initial=0) or 1.0)
        self._sample, self._damped = moments.gram.T, lru_cache(1)(self._factored)
        self.whole = self._factored(1.0)

    def at(self, share: float) -> RidgeSolver:
        """For a `share` of the rows, among which the centres and the penalty weigh more.

        Without that, an outlying row in an early batch would throw its score far off. A penalty
        that outweighs a few rows is enough, and more would keep the steps from mending the start.
        """
        share *= max(1, self._rows_outweighed / _OUTLYING_ROWS)
        damping = _DAMPING_STEP ** round(-math.log(min(share, 1), _DAMPING_STEP))
        return self.whole if damping == 1 else self._damped(damping)

    def _factored(self, damping: float) -> RidgeSolver:
        matrix = damping * self._ridge
        matrix += self._sample
        return RidgeSolver(matrix, 0.0)


class NystromProblem:
    """A `Quadratic` in whitened coordinates. `ask` sends a request to all machines.

    Labels must be near zero on average. `column_means` is an estimate of Φ's, or `None` with
    groups; the first measurement makes it exact, and finds the objective at zero.
    """

    def __init__(
        self,
        ask: Callable[[PassRequest], Sums],
        whitening: Whitening,
        system: RidgeSolver,
        penalty: float,
        column_means: Floats | None,
    ) -> None:
        self._ask, self._whitening, self._system, self._penalty = ask, whitening, system, penalty
        self._quick_basis = Basis(whitening.basis.kernel, whitening.basis.centers, np.float32)
        self.column_means, self.objective_at_zero = column_means, math.nan

    def measure(self, point: Floats, float64: bool) -> tuple[Floats, Floats, float]:
        sums = self._pass(point, float64, labelled=True)
        if self.column_means is not None:
            self.column_means = sums.columns / sums.total
        residual, objective, self.objective_at_zero, _ = self.half(point, sums, sums.total)
        return point, residual, objective

    def half(self, point: Floats, sums: Sums, total: float) -> Half:
        """From a labelled pass over any rows. All rows together weigh `total`."""
        means = None if self.column_means is None else sums.columns / sums.total
        risk = 2 * _variance(sums.error, sums.squares, sums.total)
        return Half(
            -self._gradient(point, sums, means),
            risk + self._penalty * float(point @ point),
            2 * _variance(sums.labels, sums.label_squares, sums.total),
            sums.total / total,
        )

    def product(self, direction: Floats, float64: bool) -> Floats:
        sums = self._pass(direction, float64, labelled=False)
        return self._gradient(direction, sums, self.column_means)

    def precondition(self, residual: Floats) -> Floats:
        return self._system.solve(residual)

    def inner(self, direction: Floats, residual: Floats) -> float:
        return float(direction @ residual)

    def float32_is_safe(self, sample: Rows, point: Floats) -> bool:
        """Whether the two precisions agree on the sample's gradient at its solution, `point`.

        They often do not with a Gaussian kernel, and rounds in float32 alone would not notice.
        """
        with np.errstate(all="ignore"):
            sums = (pass_over(sample, self.request(point, fine, False)) for fine in (False, True))
            quick, exact = (self._gradient(point, own, self.column_means) for own in sums)
            error = quick - exact
            preconditioned_norm = error @ self.precondition(error)
        return bool(preconditioned_norm < _FLOAT32_ERROR_ALLOWED**2 * (point @ exact))

    def _pass(self, point: Floats, float64: bool, labelled: bool) -> Sums:
        return self._ask(self.request(point, float64, labelled))

    def request(self, point: Floats, float64: bool, labelled: bool) -> PassRequest:
        coefficients = self._whitening.coefficients(point)
        shift = 0.0 if self.column_means is None else float(self.column_means @ coefficients)
        basis = self._whitening.basis if float64 else self._quick_basis
        return PassRequest(basis, coefficients, shift, labelled)

    def _gradient(self, point: Floats, sums: Sums, means: Floats | None) -> Floats:
        gradient = sums.gradient if means is None else sums.gradient - sums.error * means
        return self._whitening.whiten(gradient / sums.total) + self._penalty / 2 * point


def _variance(first: float, second: float, total: float) -> float:
    return float(second / total - (first / total) ** 2)
