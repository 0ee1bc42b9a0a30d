"""Newton's method with a line search. Conjugate rounds solve each step's system."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.solvers.conjugate import LinearSystem, conjugate_rounds, relative_size, start_from
from dlsrank.solvers.losses import Loss, Sweep
from dlsrank.solvers.risk import Preconditioner, Risk

_INNER_TOL = 0.1
_MOST_INNER_ROUNDS = 100
_FLAT = 0.05  # the share of its first slope at which a line search ends
_MOST_LENGTHS = 40
_NARROWING = 4
_TINY = 1e-100  # a line along the offset alone may have no curvature
_LEAST_GAIN = 1e-3  # of the objective: the least gain that the duality gap is divided by


class Step(NamedTuple):
    """The state after a Newton step, with all that is needed to resume."""

    round: int
    point: Floats
    objective: float
    relative_residual: float
    converged: bool
    objective_at_zero: float
    width: float
    inner_rounds: int
    anchor: Floats  # the point and the width at which the preconditioner was made,
    anchor_width: float
    preconditioner_age: int  # and the inner rounds that it has served

    @property
    def notes(self) -> dict[str, object]:
        return {"inner_rounds": self.inner_rounds}


def first_step(risk: Risk, point: Floats | None = None) -> Step:
    """Round 0, at zero or at a guess."""
    point = np.zeros(len(risk.penalties)) if point is None else point
    scores, width = risk.scores(point), risk.loss.width
    at_zero = risk.objective(0 * point, risk.terms.sweep(risk.loss, 0 * scores))
    objective = at_zero
    if point.any():
        objective = risk.objective(point, risk.terms.sweep(risk.loss, scores))
    return Step(0, point, objective, 1.0, False, at_zero, width, 0, point, width, 0)


def newton_rounds(risk: Risk, last: Step, tol: float) -> Iterator[Step]:
    """The steps after `last`, until one converges. The caller decides when to give up."""
    system = None
    while not last.converged:
        scores = risk.scores(last.point)
        # A preconditioner is kept until its rounds have cost as much as a new one would.
        if last.preconditioner_age > risk.items.patience:
            last = last._replace(anchor=last.point, anchor_width=last.width, preconditioner_age=0)
            system = None
        if system is None:
            at = scores if last.anchor is last.point else risk.scores(last.anchor)
            system = risk.preconditioner(risk.loss._replace(width=last.anchor_width), at)
        last = _step(risk, last, scores, system, tol)
        yield last


def _step(risk: Risk, last: Step, scores: Floats, system: Preconditioner, tol: float) -> Step:
    loss = risk.loss._replace(width=last.width)
    gradient = risk.gradient(last.point, risk.terms.sweep(loss, scores))
    direction, rounds = _direction(risk, loss, scores, gradient, system)
    decrement = float(-gradient @ direction)
    point, sweep = _line_search(risk, loss, last.point, scores, direction, decrement)
    objective, width = risk.objective(point, sweep), last.width
    if loss.kinked:
        # The decrement can hide most of what is left here, so the duality gap is the residual.
        gain = np.clip(last.objective_at_zero - objective, _LEAST_GAIN * objective, objective)
        slack, gradient = sweep.slack / risk.terms.total, risk.gradient(point, sweep)
        gap = slack + gradient @ gradient / (4 * risk.penalty)
        relative_residual = float(gap / gain) if gain else 0.0
        if slack > max(decrement, tol * gain / 2):
            width /= _NARROWING
    else:
        relative_residual = relative_size(decrement / 4, objective, last.objective_at_zero)
    return last._replace(
        round=last.round + 1,
        point=point,
        objective=objective,
        relative_residual=relative_residual,
        converged=relative_residual <= tol,
        width=width,
        inner_rounds=rounds,
        preconditioner_age=last.preconditioner_age + rounds,
    )


def _direction(
    risk: Risk, loss: Loss, scores: Floats, gradient: Floats, system: Preconditioner
) -> tuple[Floats, int]:
    """x with Hx = -g, and the rounds that it took.

    It is rough, and has no check in float64, since the next step corrects the rest.
    """

    def hessian_times(direction: Floats) -> Floats:
        sweep = risk.terms.sweep(loss, scores, risk.scores(direction))
        return risk.pull(sweep.image) + risk.ridges(loss) * direction

    problem = LinearSystem(hessian_times, system.solve, -gradient)
    iterate = start_from(problem, np.zeros(len(gradient)), 0.0)
    rounds = conjugate_rounds(problem, iterate, 0.0)
    for iterate in islice(rounds, _MOST_INNER_ROUNDS):
        if iterate.relative_residual <= _INNER_TOL:
            break
    return iterate.point, iterate.round


def _line_search(
    risk: Risk, loss: Loss, point: Floats, scores: Floats, direction: Floats, decrement: float
) -> tuple[Floats, Sweep]:
    """Near the lowest point along `direction`, by Newton steps kept within a bracket.

    Scores are linear along the line, so a trial costs one sweep and no kernel value.
    """
    change, total = risk.scores(direction), risk.terms.total
    pull = 2 * risk.penalties * direction
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(_MOST_LENGTHS):
        trial = point + length * direction
        sweep = risk.terms.sweep(loss, scores + length * change, change)
        slope = float(change @ sweep.gradient / total + pull @ trial)
        if abs(slope) <= _FLAT * decrement or decrement <= 0:
            break
        low, high = (length, high) if slope < 0 else (low, length)
        length -= float(slope / (change @ sweep.image / total + pull @ direction + _TINY))
        if not low < length < min(high, 4 * low + 1):
            length = (low + min(high, 4 * low + 1)) / 2
    return trial, sweep
