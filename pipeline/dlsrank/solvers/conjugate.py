"""Preconditioned conjugate gradients, which sees a problem only through four calls."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dlsrank.arrays import Floats

_SURE = 0.85  # the share of the tolerance that a round must be expected to reach


class Quadratic(Protocol):
    """An objective J(x) = J(0) + 2 xᵀAx - 4 bᵀx, with A positive definite.

    Where `float64` is false, a problem may use a cheaper precision.
    """

    @property
    def objective_at_zero(self) -> float: ...

    def measure(self, point: Floats, float64: bool) -> tuple[Floats, Floats, float]:
        """Afresh from the data: the point with any cached part renewed, b - Ax, and J(x)."""

    def product(self, direction: Floats, float64: bool) -> Floats:
        """Ax."""

    def precondition(self, residual: Floats) -> Floats:
        """An approximation of A⁻¹r."""

    def inner(self, direction: Floats, residual: Floats) -> float:
        """xᵀr."""


@dataclass(frozen=True)
class LinearSystem:
    """Ax = b as a `Quadratic`. If b has several columns, one product with A serves them all."""

    multiply: Callable[[Floats], Floats]
    precondition: Callable[[Floats], Floats]
    wanted: Floats  # b
    objective_at_zero = 0.0

    def measure(self, point: Floats, float64: bool) -> tuple[Floats, Floats, float]:
        image = self.multiply(point) if point.any() else point
        return point, self.wanted - image, self.inner(point, 2 * image - 4 * self.wanted)

    def product(self, direction: Floats, float64: bool) -> Floats:
        return self.multiply(direction)

    def inner(self, direction: Floats, residual: Floats) -> float:
        return float(np.vdot(direction, residual))


class Iterate(NamedTuple):
    """The state after a round, with all that is needed to resume."""

    round: int
    point: Floats
    objective: float
    relative_residual: float
    converged: bool
    residual: Floats
    direction: Floats
    preconditioned_norm: float
    float64: bool
    length: float = 0.0  # of the last step,
    contraction: float = 1.0  # and the share of the residual that it left

    @property
    def notes(self) -> dict[str, object]:
        return {"precision": "float64" if self.float64 else "float32"}


def relative_size(preconditioned_norm: float, objective: float, objective_at_zero: float) -> float:
    """√(rᵀP⁻¹r / bᵀx): the error that is left, as a share of the solution, in the norm of A."""
    gain = max(objective_at_zero - objective, 0.0) / 2
    scale = gain + abs(preconditioned_norm) + np.finfo(np.float64).eps * objective_at_zero
    return math.sqrt(abs(preconditioned_norm) / scale) if preconditioned_norm else 0.0


def start_from(
    problem: Quadratic, point: Floats, tol: float, float64: bool = True, round: int = 0
) -> Iterate:
    iterate = _measured(problem, point, round, tol, float64)
    if iterate.converged and not float64:
        return _measured(problem, point, round, tol, float64=True)
    return iterate


def conjugate_rounds(problem: Quadratic, iterate: Iterate, tol: float) -> Iterator[Iterate]:
    """The rounds after `iterate`, until one converges. The caller decides when to give up.

    The recurrences drift from the truth, so only a measurement in float64 can declare convergence.
    One is also taken on a breakdown, and the rounds restart from it, in float64 from then on.
    """
    while not iterate.converged:
        if not iterate.float64 and iterate.relative_residual * iterate.contraction <= _SURE * tol:
            # This round should be the last. Reusing the step length saves a pass over the data.
            point = iterate.point + iterate.length * iterate.direction
            iterate = iterate._replace(round=iterate.round + 1, point=point, relative_residual=0.0)
        else:
            iterate = _step(problem, iterate)
        if iterate.relative_residual <= tol or not iterate.preconditioned_norm > 0:
            iterate = _measured(problem, iterate.point, iterate.round, tol, float64=True)
        yield iterate


def _measured(problem: Quadratic, point: Floats, round: int, tol: float, float64: bool) -> Iterate:
    point, residual, objective = problem.measure(point, float64)
    direction = problem.precondition(residual)
    norm = problem.inner(direction, residual)
    size = relative_size(norm, objective, problem.objective_at_zero)
    converged = size <= tol and norm >= 0
    return Iterate(round, point, objective, size, converged, residual, direction, norm, float64)


def _step(problem: Quadratic, last: Iterate) -> Iterate:
    image = problem.product(last.direction, last.float64)
    curvature = problem.inner(last.direction, image)
    if not (curvature > 0 and last.preconditioned_norm > 0):
        # Breakdown from rounding: take a unit step, after which the rounds restart.
        return last._replace(
            round=last.round + 1, point=last.point + last.direction, preconditioned_norm=0.0
        )
    length = last.preconditioned_norm / curvature
    residual = last.residual - length * image
    preconditioned = problem.precondition(residual)
    preconditioned_norm = problem.inner(preconditioned, residual)
    objective = last.objective - 2 * length * last.preconditioned_norm
    return last._replace(
        round=last.round + 1,
        point=last.point + length * last.direction,
        objective=objective,
        relative_residual=relative_size(preconditioned_norm, objective, problem.objective_at_zero),
        residual=residual,
        direction=preconditioned + preconditioned_norm / last.preconditioned_norm * last.direction,
        preconditioned_norm=preconditioned_norm,
        length=length,
        contraction=math.sqrt(abs(preconditioned_norm) / last.preconditioned_norm),
    )
