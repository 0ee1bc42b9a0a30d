"""Judging a kernel on held-out training rows, at its best regularization."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.errors import ConvergenceError
from dlsrank.kernels import Basis, Kernel
from dlsrank.rows import Rows, join_rows
from dlsrank.solvers.moments import NormalEquations, scatter, transform_for
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.line_search import DOWN, UP, line_search
from dlsrank.training.rarity import PARTS, upweighted
from dlsrank.training.sampling import distinct_points

_ROWS_TO_JUDGE = 4000
_FOLDS_BYTES = 2**27  # each fold has its own copy of the rows, and of the centres
# λ runs over half decades, as a multiple of the features' variance in the kernel's space.
FIRST_STEP, _LOWEST_STEP, _HIGHEST_STEP = -6, -20, 4
_LEAST_GAIN = 1e-4
_ROUNDING_ALLOWED = 1e-7


class Fold(NamedTuple):
    train: Rows
    held_out: Rows
    metric: Floats | None = None  # learned from `train` alone, and already applied to both

    def stretched(self, stretch: Floats) -> "Fold":
        train, held_out = (rows._replace(features=rows.features @ stretch) for rows in self[:2])
        return Fold(train, held_out, stretch if self.metric is None else self.metric @ stretch)


def make_folds(rows: Rows) -> list[Fold]:
    """Each holds out a fifth of the rows or groups. Small tables get more, to be judged as well."""
    parts = rows.cut(PARTS)
    room = max(_FOLDS_BYTES // rows.features.nbytes, 1)
    count = min(len(parts), math.ceil(_ROWS_TO_JUDGE / parts[0].size), room)
    return [Fold(join_rows(parts[:k] + parts[k + 1 :]), _judging(parts[k])) for k in range(count)]


@dataclass(frozen=True)
class Candidate:
    """A kernel and a number of centres, fitted on each fold."""

    kernel: Kernel
    centers: int
    folds: list[Fold]
    loss: float  # the held-out squared error on pairs, as a share of that of predicting nothing
    step: int
    penalty: float
    fits: list[tuple[Basis, Floats]]

    def beats(self, other: "Candidate", margin: float) -> bool:
        return self.loss < other.loss * (1 - margin)


class RidgePath:
    """A fold's sums for one kernel, after which each λ costs one small solve."""

    def __init__(self, kernel: Kernel, fold: Fold, centers: int, rounding_allowed: float) -> None:
        self._whitening = Whitening(kernel, spread_centers(fold.train, centers))
        self.basis = self._whitening.basis
        transform = transform_for(self._whitening, rounding_allowed)
        total = scatter(self.basis, fold.train, transform)
        self.sums = NormalEquations.of(total, self._whitening, transform is not None)

    def coefficients(self, penalty: float) -> Floats:
        return self._whitening.coefficients(self.sums.solve(penalty))


def fit_candidate(
    kernel: Kernel, centers: int, folds: list[Fold], step: int, penalty: float | None
) -> Candidate:
    """Without a `penalty`, walk its path from `step`."""
    paths = [RidgePath(kernel, fold, centers, _ROUNDING_ALLOWED) for fold in folds]
    variance = float(np.trace(paths[0].sums.gram)) or 1.0
    baseline = sum(_squared_error(fold.held_out, 0.0) for fold in folds) or 1.0

    def at(step: int) -> Candidate:
        strength = penalty or variance * 10 ** (step / 2)
        try:
            fits = [(path.basis, path.coefficients(strength)) for path in paths]
        except ConvergenceError:
            return Candidate(kernel, centers, folds, math.inf, step, strength, [])
        error = sum(
            _squared_error(fold.held_out, basis.apply(fold.held_out.features, coefficients))
            for fold, (basis, coefficients) in zip(folds, fits, strict=True)
        )
        return Candidate(kernel, centers, folds, error / baseline, step, strength, fits)

    def improves(new: Candidate, old: Candidate, direction: int) -> bool:
        return new.beats(old, _LEAST_GAIN) if direction == DOWN else new.loss <= old.loss

    room = {} if penalty else {DOWN: step - _LOWEST_STEP, UP: _HIGHEST_STEP - step}
    return line_search(at(step), lambda trial, move: at(trial.step + move), improves, room)


def spread_centers(rows: Rows, count: int) -> Floats:
    """Distinct points from all over a sample, not only from its first few groups."""
    return distinct_points(rows.features, rows.priorities, count)


def _judging(rows: Rows) -> Rows:
    if rows.priorities is None:
        return rows
    return rows._replace(weights=upweighted(rows.centering.weights, rows.priorities, rows.groups))


def _squared_error(rows: Rows, scores: Floats | float) -> float:
    errors = rows.labels - scores
    return float(errors @ rows.centering.apply(errors))
