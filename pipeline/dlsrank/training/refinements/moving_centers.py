"""Moving centres to where they lower the error, so that a few hundred do the work of thousands.

Each step solves for the coefficients exactly on a batch of rows, and then takes the centres and the
metric a little way down the gradient of the error that is left (variable projection).
"""

from itertools import cycle
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import Basis, DistanceKernel
from dlsrank.rows import Rows
from dlsrank.solvers.moments import NormalEquations, scatter
from dlsrank.training.tuning.metric_learning import on_eigenvalues, squared_distances

_BATCH_ROWS, _EPOCHS, _LEAST_STEPS = 4000, 8, 32
_BLOCK_ROWS = 256  # whose slopes stay in the cache
_MOMENTUM = 0.7
_CENTER_STEP = 0.03  # of the rows' distance from their mean
_METRIC_STEP = 0.07  # in the logarithm of a stretch
_PENALTY_SHARE = 0.3  # or the metric would grow merely to escape the penalty
_JITTER = 1e-13  # of the trace, for centres that coincide


class Moved(NamedTuple):
    """The centres lie among the points that have been multiplied by `stretch`."""

    centers: Floats
    stretch: Floats


def move_centers(kernel: DistanceKernel, centers: Floats, rows: Rows, penalty: float) -> Moved:
    stretch = np.eye(centers.shape[1])
    center_speed, metric_speed = np.zeros_like(centers), np.zeros_like(stretch)
    batches = rows.cut(max(1, round(rows.size / _BATCH_ROWS)))
    steps, penalty = max(_EPOCHS * len(batches), _LEAST_STEPS), _PENALTY_SHARE * penalty
    for step, raw in zip(range(steps), cycle(batches)):
        batch, basis = raw._replace(features=raw.features @ stretch), Basis(kernel, centers)
        by_center, by_metric = gradients(basis, _coefficients(basis, batch, penalty), batch)
        # The coefficients span many decades, so only the gradients' directions are of use.
        center_speed = _MOMENTUM * center_speed + _over(by_center, np.linalg.norm(by_center, 2, 1))
        metric_speed = _MOMENTUM * metric_speed + on_eigenvalues(_signed_roots, by_metric)
        pace = min(1.0, 2 * (1 - step / steps))  # slowing down averages the batches' noise
        radius = np.sqrt(batch.features.var(axis=0).sum())
        change = on_eigenvalues(np.exp, -pace * _METRIC_STEP * metric_speed)
        centers = (centers - pace * _CENTER_STEP * radius * center_speed) @ change
        stretch = stretch @ change
    return Moved(centers, stretch)


def gradients(basis: Basis, coefficients: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """Of eᵀWe / 4: by the centres, and by a matrix that multiplies them and the points, at I."""
    assert isinstance(basis.kernel, DistanceKernel)
    points, centers = rows.features, basis.centers
    errors = rows.centering.apply(basis.apply(points, coefficients) - rows.labels)
    terms = np.column_stack([points, np.ones(rows.size)]) * errors[:, None]
    sums, by_row = np.zeros((len(centers), terms.shape[1])), np.empty(rows.size)
    for start in range(0, rows.size, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        slopes = basis.kernel.slope(squared_distances(points[block], centers))
        sums += slopes.T @ terms[block]
        by_row[block] = slopes @ coefficients
    sums *= coefficients[:, None]
    by_center = sums[:, -1:] * centers - sums[:, :-1]
    by_points = (terms[:, :-1].T * by_row) @ points - sums[:, :-1].T @ centers
    return by_center, by_points + centers.T @ by_center


def _coefficients(basis: Basis, rows: Rows, penalty: float) -> Floats:
    """Without whitening: it is costly, and a step needs only a rough direction."""
    sums = scatter(basis, rows)
    gram = sums.matrix[:-1, :-1] / sums.total + penalty / 2 * basis.matrix(basis.centers)
    return NormalEquations(gram, sums.matrix[-1, :-1] / sums.total).solve(_JITTER * np.trace(gram))


def _over(values: Floats, sizes: Floats) -> Floats:
    return np.asarray((values.T / (sizes + np.finfo(float).tiny)).T)


def _signed_roots(values: Floats) -> Floats:
    return np.asarray(np.sign(values) * np.sqrt(_over(abs(values), abs(values).max())))
