"""LSRank with the linear kernel on sparse rows: (XᵀWX/n + (λ/2) I) w = XᵀWy/n.

A round costs two products with X, and no matrix of features by features is ever formed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.rows import Rows

_UNSCALED_SHARE = 0.9


class ColumnMoments(NamedTuple):
    total: float
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, rows: Rows) -> "ColumnMoments":
        matrix: Any = rows.features
        centering = rows.centering
        means, squares = (
            centering.weights @ power / centering.total for power in (matrix, matrix**2)
        )
        return cls(centering.total, means, np.maximum(squares - means**2, 0))


def sparse_pass(rows: Rows, asked: tuple[Floats, float, bool]) -> tuple[Floats, float]:
    """Xᵀve and Σve², for the errors e of these slopes, less their group's mean or else a shift."""
    (slopes, shift, labelled), centering = asked, rows.centering
    errors: Floats = rows.features @ slopes - labelled * rows.labels
    errors = errors - shift if rows.groups is None else centering.deviations(errors)
    weighted = centering.weights * errors
    return weighted @ rows.features, float(weighted @ errors)


class SparseProblem:
    """A `Quadratic`. `ask` sums `sparse_pass` over all rows, whose labels average zero."""

    def __init__(
        self,
        ask: Callable[[tuple[Floats, float, bool]], tuple[Floats, float]],
        moments: ColumnMoments,
        penalty: float,
    ) -> None:
        self._ask, self._moments, self._penalty = ask, moments, penalty
        # Only the strongest columns are scaled down. The ridge holds the weak ones together, and
        # scaling would spread their eigenvalues out.
        variances = moments.variances
        floor = np.quantile(variances[variances > 0], _UNSCALED_SHARE) if variances.any() else 1.0
        self._diagonal = np.maximum(variances, floor) + penalty / 2
        self.objective_at_zero = self.measure(0 * variances, True)[2]

    def measure(self, point: Floats, float64: bool) -> tuple[Floats, Floats, float]:
        gradient, error = self._pass(point, labelled=True)
        return point, -gradient, 2 * error + self._penalty * float(point @ point)

    def product(self, direction: Floats, float64: bool) -> Floats:
        return self._pass(direction, labelled=False)[0]

    def precondition(self, residual: Floats) -> Floats:
        return np.asarray(residual / self._diagonal)

    def inner(self, direction: Floats, residual: Floats) -> float:
        return float(direction @ residual)

    def _pass(self, point: Floats, labelled: bool) -> tuple[Floats, float]:
        total, means, _ = self._moments
        pulled, squares = self._ask((point, float(means @ point), labelled))
        return pulled / total + self._penalty / 2 * point, squares / total
