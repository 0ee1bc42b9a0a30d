"""Standard errors: the diagonal of the inverse Hessian, for scores centred in each group."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.errors import ConvergenceError
from dlsrank.leaderboards.games import Games
from dlsrank.leaderboards.graph import Edges, GroupMeans, Jacobi, summed
from dlsrank.leaderboards.scores import machines_for
from dlsrank.progress import update
from dlsrank.solvers.conjugate import LinearSystem, conjugate_rounds, start_from

_EXACT_ITEMS, _EXACT_BATCH, _EXACT_TOL = 500, 64, 1e-6
_LEAST_DISPERSION = 0.05
_BATCH, _MOST_BATCHES = 16, 16
_SAMPLING_ERROR = 0.02  # of a standard error, as a root mean square over the items
_TOL = 3e-3
_MOST_ROUNDS = 10_000


def standard_errors(games: Games, scores: Floats, ridge: float, seed: int) -> Floats:
    size, centered = len(scores), GroupMeans(games.groups)
    edges = machines_for(games).map(Edges.of, scores)
    degrees = summed(edges, Edges.degrees, size)
    # A draw lies nearer to what was expected than a win or a loss does, so games with draws vary
    # less than the loss supposes. Fitting takes up to 1 per item from the sum of 4p(1 - p).
    dispersion = max(1 - games.evenness / (2 * degrees.sum() + size), _LEAST_DISPERSION)
    ridge *= dispersion
    hessian = _Hessian(edges, ridge, Jacobi(degrees + ridge, centered))
    variances = _solved(hessian) if size <= _EXACT_ITEMS else _sampled(hessian, seed)
    return np.sqrt(dispersion * np.maximum(variances, 0))


@dataclass(frozen=True)
class _Hessian:
    edges: Dataset[Edges]
    ridge: float
    jacobi: Jacobi

    def times(self, columns: Floats) -> Floats:
        return summed(self.edges, Edges.product, columns) + self.ridge * columns

    def solve(self, wanted: Floats, tol: float) -> Floats:
        """X with HX = `wanted`. One pass over the edges serves all the columns."""
        problem = LinearSystem(self.times, self.jacobi.solve, wanted)
        start = start_from(problem, np.zeros_like(wanted), tol)
        for iterate in islice(conjugate_rounds(problem, start, tol), _MOST_ROUNDS):
            if iterate.converged:
                return iterate.point
        raise ConvergenceError("The intervals did not converge. Lower --prior.")


def _solved(hessian: _Hessian) -> Floats:
    """An item's variance is its own entry in the solution for its centred unit vector."""
    size, variances = len(hessian.jacobi.diagonal), []
    for first in range(0, size, _EXACT_BATCH):
        units = np.eye(size, min(_EXACT_BATCH, size - first), -first)
        solved = hessian.solve(hessian.jacobi.centered(units), _EXACT_TOL)
        variances.append(solved.diagonal(-first))
    return np.concatenate(variances)


def _sampled(hessian: _Hessian, seed: int) -> Floats:
    """An item's variance given its opponents' scores is known. Only what they add is sampled.

    If b has covariance H, then x = H⁻¹b has covariance H⁻¹, and the mean of xᵢ given the others
    is xᵢ - bᵢ/Hᵢᵢ. Where items mix well that varies little, so one batch is enough.
    """
    diagonal, centered = hessian.jacobi
    known = (1 - (2 - hessian.ridge / diagonal) / centered.sizes) / diagonal
    squares, played = np.zeros(len(diagonal)), centered.sizes > 1
    for batch in range(1, _MOST_BATCHES + 1):
        update(f"batch {batch}")
        noise = _noise(hessian, (seed, batch))
        solved = hessian.solve(noise, _TOL)
        squares += ((solved - noise / diagonal[:, None]) ** 2).mean(axis=1)
        added = squares / batch
        shares = added[played] / (known + added)[played]
        if np.mean(shares**2) / (2 * batch * _BATCH) <= _SAMPLING_ERROR**2:
            break
    return np.asarray(known + added)


def _noise(hessian: _Hessian, seed: tuple[int, int]) -> Floats:
    """Centred columns whose covariance is the Hessian."""
    shape = len(hessian.jacobi.diagonal), _BATCH
    seeds = [(*seed, 1 + index) for index in range(len(hessian.edges.partitions))]
    noise = np.sqrt(hessian.ridge) * np.random.default_rng(seed).standard_normal(shape)
    noise += sum(hessian.edges.stream("noise", _machine_noise, shape, each=seeds))
    return hessian.jacobi.centered(noise)


def _machine_noise(
    machine: Dataset[Edges], seed: tuple[int, ...], shape: tuple[int, int]
) -> Floats:
    random, noise = np.random.default_rng(seed), np.zeros(shape)
    for edges in machine.blocks():
        edges.add_noise(noise, random)
    return noise
