"""A quadratic's minimum in one pass: each round takes a larger batch of fresh rows, and one step.

A batch comes as two random halves. What their gradients share is the error that is left, and what
they differ by is the noise of sampling. So each batch tests the steps before it.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.fields import by_column
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.solvers.conjugate import relative_size

_FORGETTING = 1.25  # above 1, since early batches were measured further from the minimum
_MOST_ERROR = 2.5  # as a multiple of what an exact fit to the rows seen would leave
# Beyond these shares of the objective and of the solution, even a part of the sampling error shows.
_MOST_OF_OBJECTIVE, _MOST_OF_SOLUTION = 0.02, 0.1
_UNEVEN = 2.0  # a half may be this far from its share of the weight


class Half(NamedTuple):
    """Some rows' means at a point, as in `Quadratic.measure`, and their share of all the weight."""

    residual: Floats
    objective: float
    objective_at_zero: float
    share: float


class Batch(NamedTuple):
    """The state after a round, with all that is needed to resume.

    Its figures were measured before its step, which only lowers them.
    """

    round: int
    point: Floats
    objective: float
    relative_residual: float
    converged: bool
    seen: float  # the share of the weight, with the first point's sample. 0 once abandoned
    last_point: Floats
    norm: float  # rᵀP⁻¹r
    # Of an exact fit to all rows, as a share of the solution. 0 until the end.
    sampling_error: float

    @property
    def notes(self) -> dict[str, object]:
        return {}


def batch_edges(sample_share: float, growth: float) -> Floats:
    """From 0 to 1, such that each batch multiplies the rows seen by at most `growth`."""
    count = math.ceil(math.log(1 + 1 / sample_share, growth))
    inner = np.geomspace(sample_share, 1 + sample_share, count + 1)[1:-1] - sample_share
    return np.concatenate([[0.0], inner, [1.0]])


def first_batch(point: Floats, sample_share: float, objective: float) -> Batch:
    """Round 0, at a sample's own minimum."""
    return Batch(0, point, objective, 1.0, False, sample_share, point, math.inf, 0.0)


def batch_rounds(
    halves: Callable[[Floats, float, float], tuple[Half, Half] | None],
    system_at: Callable[[float], RidgeSolver],
    edges: Floats,
    last: Batch,
) -> Iterator[Batch]:
    """The rounds after `last`. They end early, and not converged, if the steps cannot be trusted.

    `halves` measures the rows between two `edges`. `system_at` stands in for the Hessian, once a
    share of the rows has been seen.
    """
    while last.round + 1 < len(edges) and last.seen:
        low, high = edges[last.round : last.round + 2]
        pair = halves(last.point, low, high)
        if pair and all(1 / _UNEVEN < 2 * half.share / (high - low) < _UNEVEN for half in pair):
            last = _step(last, *pair, system_at, is_final=high == 1)
        else:  # a few groups or weights dominate
            last = _abandoned(last, last.point)
        yield last


def _step(
    last: Batch,
    first: Half,
    second: Half,
    system_at: Callable[[float], RidgeSolver],
    is_final: bool,
) -> Batch:
    share = first.share + second.share
    part, seen = first.share / share, last.seen + share
    residual, objective, at_zero, _ = by_column(lambda a, b: b + part * (a - b), first, second)
    system, gap = system_at(1.0 if is_final else seen), first.residual - second.residual
    direction, noise = system.solve(residual), part * (1 - part) * float(gap @ system.solve(gap))
    error, sampling = float(direction @ residual) - noise, noise * share
    is_small = error <= _MOST_ERROR * sampling / last.seen
    if not (is_small or error < last.norm):
        return _abandoned(last, last.last_point)
    of_solution = relative_size(sampling, objective, at_zero)
    is_slight = 2 * sampling <= _MOST_OF_OBJECTIVE * objective and of_solution <= _MOST_OF_SOLUTION
    return Batch(
        last.round + 1,
        last.point + (1 - (last.seen / seen) ** _FORGETTING) * direction,
        objective,
        relative_size(max(error, sampling / last.seen), objective, at_zero),
        is_final and is_small and is_slight,
        seen,
        last.point,
        error + noise,
        of_solution if is_final else 0.0,
    )


def _abandoned(last: Batch, point: Floats) -> Batch:
    return last._replace(round=last.round + 1, point=point, seen=0.0)
