"""Preconditioned conjugate gradients, which sees a problem only through four calls."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from dlsrank.arrays import Floats


class Quadratic(Protocol):
    """An objective J(x) = J(0) + 2 xᵀAx - 4 bᵀx, with A positive definite.

    Where `careful` is false, a problem may use a cheaper precision.
    """

    @property
    def objective_at_zero(self) -> float: ...

    def measure(self, point: Floats, careful: bool) -> tuple[Floats, Floats, float]:
        """Afresh from the data: the point with any cached part renewed, b - Ax, and J(x)."""

    def product(self, direction: Floats, careful: bool) -> Floats:
        """Ax."""

    def precondition(self, remainder: Floats) -> Floats:
        """An approximation of A⁻¹r."""

    def inner(self, direction: Floats, remainder: Floats) -> float:
        """xᵀr."""


class Iterate(NamedTuple):
    """Where the rounds stand. It holds all that is needed to carry on from here."""

    round: int
    point: Floats
    objective: float
    residual: float
    converged: bool
    remainder: Floats
    direction: Floats
    energy: float
    careful: bool

    @property
    def notes(self) -> dict[str, object]:
        return {"precision": "float64" if self.careful else "float32"}


def relative_residual(energy: float, objective: float, objective_at_zero: float) -> float:
    """√(rᵀP⁻¹r / bᵀx): the error that is left, as a share of the solution, in the norm of A."""
    gain = max(objective_at_zero - objective, 0.0) / 2
    scale = gain + abs(energy) + np.finfo(np.float64).eps * objective_at_zero
    return math.sqrt(abs(energy) / scale) if energy else 0.0


def start_from(problem: Quadratic, point: Floats, tol: float, careful: bool = True) -> Iterate:
    """Round 0."""
    iterate = _measured(problem, point, 0, tol, careful)
    if iterate.converged and not careful:
        return _measured(problem, point, 0, tol, careful=True)
    return iterate


def conjugate_rounds(problem: Quadratic, iterate: Iterate, tol: float) -> Iterator[Iterate]:
    """The rounds after `iterate`, until one converges. The caller decides when to give up.

    The recurrences drift from the truth, so only a careful measurement can declare convergence.
    One is also taken on a breakdown, and the rounds restart from it, carefully from then on.
    """
    while not iterate.converged:
        iterate = _step(problem, iterate)
        if iterate.residual <= tol or not iterate.energy > 0:
            iterate = _measured(problem, iterate.point, iterate.round, tol, careful=True)
        yield iterate


def _measured(problem: Quadratic, point: Floats, round: int, tol: float, careful: bool) -> Iterate:
    point, remainder, objective = problem.measure(point, careful)
    direction = problem.precondition(remainder)
    energy = problem.inner(direction, remainder)
    residual = relative_residual(energy, objective, problem.objective_at_zero)
    converged = residual <= tol and energy >= 0
    return Iterate(
        round, point, objective, residual, converged, remainder, direction, energy, careful
    )


def _step(problem: Quadratic, last: Iterate) -> Iterate:
    image = problem.product(last.direction, last.careful)
    curvature = problem.inner(last.direction, image)
    if not (curvature > 0 and last.energy > 0):
        # Rounding has swamped both. A plain step clears what the inner product cannot see.
        return last._replace(round=last.round + 1, point=last.point + last.direction, energy=0.0)
    length = last.energy / curvature
    remainder = last.remainder - length * image
    preconditioned = problem.precondition(remainder)
    energy = problem.inner(preconditioned, remainder)
    objective = last.objective - 2 * length * last.energy
    return last._replace(
        round=last.round + 1,
        point=last.point + length * last.direction,
        objective=objective,
        residual=relative_residual(energy, objective, problem.objective_at_zero),
        remainder=remainder,
        direction=preconditioned + energy / last.energy * last.direction,
        energy=energy,
    )
