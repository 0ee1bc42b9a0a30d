"""Local solves: the rows are split into cells, and each fits the model's residuals exactly.

A basis of a few thousand centres misses fine structure, which lives on a few nearby rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.tasks import compute, hold, shared, task
from dlsrank.kernels import Basis, Laplacian
from dlsrank.rows import Rows
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.training.inputs.preprocessing import stretched
from dlsrank.training.tuning.folds import row_fold
from dlsrank.training.tuning.metric_learning import median_distance, squared_distances, stretch_for
from dlsrank.training.tuning.validation import FoldFit, tasks_on

_CELL_ROWS, _FITTED_ROWS = 300, 700
_DIRECTIONS, _DIRECTION_ROWS = 24, 4000
_BLENDED_CELLS = 3
_CELLS_PER_TASK = 3
_KERNEL = Laplacian(1.0)
_SCREENED_CELLS = 12
_RIDGES = (0.03, 0.5)
_METRIC_STEPS = 1


class _Cell(NamedTuple):
    members: Integers
    metric: Floats
    coefficients: Floats


@dataclass(frozen=True)
class LocalSolves:
    """`points` are the rows along the `directions` of most variance. Other arrays go by cell."""

    ridge: float
    directions: Floats
    points: Floats
    middles: Floats
    members: Integers
    metrics: Floats
    coefficients: Floats

    @classmethod
    def of(cls, rows: Rows, ridge: float, steps: int = _METRIC_STEPS) -> "LocalSolves":
        """The rows are prepared, and their labels are the residuals."""
        directions, rows = _projected(rows)
        middles = _middles(rows.features)
        cells = [cell for (cell,) in _solved(rows, middles, [ridge], steps)]
        by_cell = map(np.array, zip(*cells, strict=True))
        return cls(ridge, directions, rows.features.astype(np.float32), middles, *by_cell)

    def corrections(self, points: Floats) -> Floats:
        """From the nearest cells, weighted by the distance to the power -4."""
        points, count = points @ self.directions, min(_BLENDED_CELLS, len(self.middles) - 1)
        squares = squared_distances(self.middles, points).T
        nearest = np.argpartition(squares, count, axis=1)[:, : count + 1]
        weights = (np.take_along_axis(squares, nearest, axis=1) + 1e-12) ** -2
        # Less the next cell's weight, so that scores do not jump where the nearest cells change.
        weights = weights[:, :-1] - weights[:, -1:] * (1 - 1e-9)
        nearest, values = nearest[:, :-1].ravel(), np.empty(weights.size)
        order = nearest.argsort()
        cells, starts = np.unique(nearest[order], return_index=True)
        # Making a cell's basis would be most of a query's time. Bulk work need not keep them all.
        keep = len(points) < _FITTED_ROWS
        for cell, places in zip(cells, np.split(order, starts[1:]), strict=True):
            inside = points[places // count] @ self.metrics[cell]
            values[places] = self._basis(cell, keep).apply(inside, self.coefficients[cell])
        return np.asarray(np.average(values.reshape(weights.shape), axis=1, weights=weights))

    def __reduce__(self) -> tuple[object, ...]:
        return LocalSolves, tuple(getattr(self, field.name) for field in fields(self))

    def _basis(self, cell: int, keep: bool) -> Basis:
        if (basis := self._kept.get(cell)) is None:
            basis = Basis(_KERNEL, self.points[self.members[cell]] @ self.metrics[cell])
            if keep:
                self._kept[cell] = basis
        return basis

    @cached_property
    def _kept(self) -> dict[int, Basis]:
        """Not a cache of `_basis`, which would make a cycle, and so outlive the model."""
        return {}


def screened_ridge(fit: FoldFit, everything: Rows, most_left: float) -> float | None:
    """The best ridge in a few cells, if it leaves under this share of their held-out error."""
    train, held_out = _residuals(fit, everything, 0)
    directions, train = _projected(train)
    middles, points = _middles(train.features), held_out.features @ directions
    homes = squared_distances(middles, points).argmin(axis=0)
    tried = np.unique(np.linspace(0, len(middles) - 1, _SCREENED_CELLS).round().astype(int))
    errors = np.tile(held_out.centering.deviations(held_out.labels), (1 + len(_RIDGES), 1))
    for index, cells in zip(tried, _solved(train, middles[tried], _RIDGES, 0), strict=True):
        inside = homes == index
        errors[1:, inside] -= [_values(cell, train.features, points[inside]) for cell in cells]
    before, *after = (held_out.centering.weights * errors**2)[:, np.isin(homes, tried)].sum(axis=1)
    return _RIDGES[np.argmin(after)] if min(after) < most_left * before else None


def held_out_corrections(fit: FoldFit, everything: Rows, k: int, ridge: float) -> Floats:
    """Without the cells' own metrics, which take most of the time."""
    train, held_out = _residuals(fit, everything, k)
    return LocalSolves.of(train, ridge, steps=0).corrections(held_out.features)


def _residuals(fit: FoldFit, everything: Rows, k: int) -> Iterator[Rows]:
    """The two sides of fold k, after the metric, with the fit's residuals for labels."""
    for rows in row_fold(everything, k):
        points = stretched(rows.features, fit.metric)
        residuals = rows.labels - fit.basis.apply(points, fit.coefficients)
        yield rows._replace(features=points, labels=residuals)


def _projected(rows: Rows) -> tuple[Floats, Rows]:
    """The principal directions, and the rows along them, with labels centred in their groups."""
    directions, centering = _principal(rows.features[:_DIRECTION_ROWS], _DIRECTIONS), rows.centering
    weights = centering.weights / centering.weights.mean()
    labels = centering.deviations(rows.labels)
    return directions, Rows(rows.features @ directions, labels, None, weights)


def _principal(points: Floats, count: int) -> Floats:
    centred = points - points.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1][:, -count:]
    return np.asarray(directions * np.copysign(1, centred[0] @ directions))  # LAPACK's sign varies


def _middles(points: Floats) -> Floats:
    """The cells' means, after halving the rows again and again along their main direction."""
    cells = [points]
    while len(cells[0]) > _CELL_ROWS or len(cells) < 2:
        orders = ((cell @ _principal(cell, 1)).ravel().argsort(kind="stable") for cell in cells)
        halves = (np.array_split(cell[order], 2) for cell, order in zip(cells, orders, strict=True))
        cells = [half for pair in halves for half in pair]
    return np.array([cell.mean(axis=0) for cell in cells])


def _solved(rows: Rows, middles: Floats, ridges: Sequence[float], steps: int) -> list[list[_Cell]]:
    """For each cell, a fit with each of the `ridges`."""
    batches = np.array_split(middles, -(-len(middles) // _CELLS_PER_TASK))
    with tasks_on(rows.take(slice(2**15))):
        sent = hold([shared("share rows", rows)])[0]
        tasks = (task("local solve", _solve, sent, batch, ridges, steps) for batch in batches)
        return [cell for batch in compute(tasks) for cell in batch]


def _solve(rows: Rows, middles: Floats, ridges: Sequence[float], steps: int) -> list[list[_Cell]]:
    count, cells = min(_FITTED_ROWS, rows.size), []
    for squares in squared_distances(middles, rows.features):
        within = np.flatnonzero(squares <= np.partition(squares, count - 1)[count - 1])
        members = np.sort(within[squares[within].argsort(kind="stable")[:count]])
        near = rows.take(members)
        metric = np.eye(middles.shape[1]) / median_distance(near.features)
        for step in range(steps + 1):
            points = near.features @ metric
            basis, roots = Basis(_KERNEL, points), np.sqrt(near.centering.weights)
            matrix = basis.matrix(points)
            matrix *= roots
            matrix *= roots[:, None]
            solved = [
                roots * RidgeSolver(matrix.copy(), ridge).solve(roots * near.labels)
                for ridge in ridges
            ]
            if step < steps:
                some = near._replace(features=points).take(slice(None, None, 3))
                metric = metric @ stretch_for(basis, solved[0], some)
        cells.append([_Cell(members.astype(np.int32), metric, fit) for fit in solved])
    return cells


def _values(cell: _Cell, everything: Floats, points: Floats) -> Floats:
    basis = Basis(_KERNEL, everything[cell.members] @ cell.metric)
    return basis.apply(points @ cell.metric, cell.coefficients)
