"""Learning the distance: directions in which a fitted function changes fast are stretched."""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from dlsrank.arrays import Floats
from dlsrank.kernels import Basis, DistanceKernel
from dlsrank.rows import Rows
from dlsrank.training.rarity import is_rare

DISTANCE_ROWS = 500
_GRADIENT_ROWS, _RARE_ROWS = 2000, 200
_RARE_SHARE = 0.02  # of the ordinary rows' weight
_LEAST_SHARE = 1e-4  # of the mean eigenvalue, so that no direction is lost for good


def median_distance(points: Floats) -> float:
    """Between distinct points among the first few, which should be in random order."""
    distances = pdist(points[:DISTANCE_ROWS])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def stretch_for(basis: Basis, coefficients: Floats, rows: Rows) -> Floats:
    """The fourth root of the mean outer product of f's gradients, (p, p).

    It is scaled to keep the median distance, so that the bandwidth keeps its meaning.
    """
    assert isinstance(basis.kernel, DistanceKernel)
    points = rows.features[:_GRADIENT_ROWS]
    pulls = basis.kernel.slope(cdist(points, basis.centers, "sqeuclidean")) * coefficients
    gradients = pulls.sum(axis=1)[:, None] * points - pulls @ basis.centers
    outer = gradients.T @ gradients
    if rows.priorities is not None and (rare := is_rare(rows.priorities)).any() and not rare.all():
        # A rare flag moves f by a leap that no gradient shows, and would be shrunk to nothing.
        ends = (np.flatnonzero(rare)[:_RARE_ROWS], np.flatnonzero(~rare)[:_GRADIENT_ROWS])
        leaps = _secants(basis, coefficients, *(rows.features[places] for places in ends))
        outer += _RARE_SHARE * len(points) / len(leaps) * leaps.T @ leaps
    identity = np.eye(len(outer))
    if not outer.any():
        return identity
    stretch = _power(outer / outer.diagonal().mean() + _LEAST_SHARE * identity, 1 / 4)
    return stretch * median_distance(points) / median_distance(points @ stretch)


def average_metric(metrics: list[Floats]) -> Floats:
    """The matrix whose squared distances are the mean of these matrices'."""
    return _power(np.mean([metric @ metric.T for metric in metrics], axis=0), 1 / 2)


def _secants(basis: Basis, coefficients: Floats, points: Floats, others: Floats) -> Floats:
    """The slope of f from each point to the nearest of the `others`, as a vector."""
    distances = cdist(points, others, "sqeuclidean")
    distances[distances == 0] = np.inf
    nearest = others[distances.argmin(axis=1)]
    rises = basis.apply(points, coefficients) - basis.apply(nearest, coefficients)
    return np.asarray((points - nearest) * (rises / distances.min(axis=1))[:, None])


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * values.clip(min=0) ** exponent) @ vectors.T)
