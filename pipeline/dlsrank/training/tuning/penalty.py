"""Choosing λ by held-out error: from a whole path of solutions, or by a walk if each is costly."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats

HALF_DECADE = math.sqrt(10)
_TIE = 1e-4  # errors that differ by less than this share count as equal
_MOST_STEPS_UP = 7


class PenaltyFit(NamedTuple):
    """The solution on each fold at one λ. The error is infinite if one did not converge."""

    penalty: float
    error: float
    points: list[Floats]


def best_on_path(errors: Floats) -> int:
    """The place of the highest λ that has the lowest error. `errors` go by rising λ."""
    return int(np.flatnonzero(errors <= errors.min() * (1 + _TIE))[-1])


def walk_penalty(
    solve: Callable[[float, list[Floats]], PenaltyFit],
    start: PenaltyFit,
    least_gain: Callable[[float], float],
    most_steps_down: int,
) -> PenaltyFit:
    """Lower λ by half decades while that pays, or else raise it while the error falls.

    `solve` takes λ and the last solutions, to start from. A lower λ takes more rounds, so it must
    save `least_gain(error)`.
    """
    best = start
    for _ in range(most_steps_down):
        lower = solve(best.penalty / HALF_DECADE, best.points)
        if not lower.error < best.error - least_gain(best.error):
            break
        best = lower
    for _ in range(_MOST_STEPS_UP if best is start else 0):
        higher = solve(best.penalty * HALF_DECADE, best.points)
        if math.isfinite(best.error) and not higher.error < best.error:
            break
        best = higher
    return best
