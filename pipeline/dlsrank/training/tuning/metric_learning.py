"""Learning the distance: directions in which a fitted function changes fast are stretched."""

from collections.abc import Callable

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import Basis, DistanceKernel, Laplacian
from dlsrank.rows import Rows
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.training.tuning.rarity import is_rare

DISTANCE_ROWS, _DISTANCES_FROM = 500, 64
_GRADIENT_ROWS, _RARE_ROWS = 1000, 200
_EXACT_ROWS, _EXACT_STEPS, _EXACT_WIDTH, _EXACT_RIDGE = 1500, 6, 2.0, 0.01
_LEAST_SCALE = 0.003
_ROUNDING = 1e-13
_RARE_SHARE = 0.08  # of the ordinary rows' weight
_LEAST_SHARE = 1e-4  # of the mean eigenvalue, so that no direction is lost for good


def median_distance(points: Floats) -> float:
    """Between distinct points among the first few, which should be in random order."""
    few = points[:DISTANCE_ROWS]
    squares = squared_distances(few[:_DISTANCES_FROM], few)
    return float(np.sqrt(np.median(squares[squares > 0]))) if squares.any() else 1.0


def squared_distances(points: Floats, others: Floats) -> Floats:
    """By one matrix product. What rounding cannot tell from 0 is 0."""
    points, others = points - points[0], others - points[0]
    lengths = np.add.outer(*(np.einsum("ij,ij->i", side, side) for side in (points, others)))
    squares = points @ (-2 * others.T)
    squares += lengths
    squares[squares < _ROUNDING * lengths] = 0
    return np.asarray(squares)


def gradients_at(basis: Basis, coefficients: Floats, points: Floats) -> Floats:
    """Of f, (n, p), for a kernel of distances."""
    assert isinstance(basis.kernel, DistanceKernel)
    slopes = basis.kernel.slope(squared_distances(points, basis.centers))
    slopes *= 2 * coefficients
    return np.asarray(slopes.sum(axis=1)[:, None] * points - slopes @ basis.centers)


def stretch_for(basis: Basis, coefficients: Floats, rows: Rows) -> Floats:
    """The fourth root of the mean outer product of f's gradients, (p, p).

    It is scaled to keep the median distance, so that the bandwidth keeps its meaning.
    """
    points = rows.features[:: -(-rows.size // _GRADIENT_ROWS)]
    gradients = gradients_at(basis, coefficients, points)
    outer = gradients.T @ gradients
    if rows.priorities is not None and (rare := is_rare(rows.priorities)).any() and not rare.all():
        # A rare flag makes f jump, which no gradient shows, so the metric would drop it.
        ends = (np.flatnonzero(rare)[:_RARE_ROWS], np.flatnonzero(~rare)[:_GRADIENT_ROWS])
        secants = _secants(basis, coefficients, *(rows.features[places] for places in ends))
        outer += _RARE_SHARE * len(points) / len(secants) * secants.T @ secants
    identity = np.eye(len(outer))
    if not outer.any():
        return identity
    stretch = _power(outer / outer.diagonal().mean() + _LEAST_SHARE * identity, 1 / 4)
    return stretch * median_distance(points) / median_distance(points @ stretch)


def column_scales(rows: Rows) -> Floats:
    """A factor for each column: the size of the gradient of an exact fit that uses the last ones.

    Unlike the fourth root in `stretch_for`, this soon drops all but the columns that matter.
    """
    few = rows.take(slice(_EXACT_ROWS))
    points, labels = few.features, few.centering.deviations(few.labels)
    scales = np.ones(points.shape[1])
    for _ in range(_EXACT_STEPS):
        scaled = points * scales
        basis = Basis(Laplacian(_EXACT_WIDTH * median_distance(scaled)), scaled)
        coefficients = RidgeSolver(basis.matrix(scaled), _EXACT_RIDGE).solve(labels)
        sizes = scales * np.linalg.norm(gradients_at(basis, coefficients, scaled[::2]), axis=0)
        if not sizes.any():
            break
        scales = (sizes / sizes.max()).clip(min=_LEAST_SCALE)
    return np.asarray(scales * median_distance(points) / median_distance(points * scales))


def average_metric(metrics: list[Floats]) -> Floats:
    """The matrix whose squared distances are the mean of these matrices'."""
    if len(metrics) == 1 or not metrics[0].size:
        return metrics[0]
    return _power(np.mean([metric @ metric.T for metric in metrics], axis=0), 1 / 2)


def _secants(basis: Basis, coefficients: Floats, points: Floats, others: Floats) -> Floats:
    """The slope of f from each point to the nearest of the `others`, as a vector."""
    distances = squared_distances(points, others)
    distances[distances == 0] = np.inf
    nearest = others[distances.argmin(axis=1)]
    rises = basis.apply(points, coefficients) - basis.apply(nearest, coefficients)
    return np.asarray((points - nearest) * (rises / distances.min(axis=1))[:, None])


def on_eigenvalues(function: Callable[[Floats], Floats], matrix: Floats) -> Floats:
    """The function of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * function(values)) @ vectors.T)


def _power(matrix: Floats, exponent: float) -> Floats:
    return on_eigenvalues(lambda values: values.clip(min=0) ** exponent, matrix)
