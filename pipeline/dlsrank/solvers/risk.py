"""The risk J(w) = mean loss of the scores Ψw + λ|w|², split between items and terms.

Items turn coordinates into scores and back, at nM operations. Terms see scores alone, so a
million more pairs cost no kernel value. Either side may be spread over machines.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import laplacian

from dlsrank.arrays import Floats, Integers
from dlsrank.solvers.cholesky import RidgeSolver
from dlsrank.solvers.losses import Loss, Sweep, Terms
from dlsrank.solvers.whitening import Whitening

_BLOCK_TERMS = 2048
_TERMS_PER_CENTER = 6
_FREE_OPERATIONS = 2**26  # a preconditioner this cheap may as well take more terms
_OFFSET_DAMPING = 1e-6
_POSITION_PRIOR = 0.1  # in terms of average weight


class Items(Protocol):
    """The items' whitened features Ψ, (n, M)."""

    @property
    def patience(self) -> float:
        """About how many products cost as much as a new preconditioner."""

    def scores(self, coordinates: Floats) -> Floats:
        """Ψw."""

    def pull(self, values: Floats) -> Floats:
        """Ψᵀv."""

    def gram(self, terms: Terms) -> Floats:
        """ΨᵀLΨ, with L the terms' weighted Laplacian."""


class LossTerms(Protocol):
    """`Terms`, wherever they are."""

    @property
    def size(self) -> int: ...

    @property
    def total(self) -> float: ...

    def sweep(self, loss: Loss, scores: Floats, direction: Floats | None = None) -> Sweep: ...

    def draw(self, loss: Loss, scores: Floats, rate: float, seed: tuple[int, ...]) -> Terms: ...


class Preconditioner(Protocol):
    def solve(self, values: Floats) -> Floats:
        """Roughly the Hessian's inverse times `values`."""


class HeldItems:
    """Items few enough for one machine to keep Ψ."""

    def __init__(self, whitening: Whitening, points: Floats) -> None:
        self._features = whitening.features(points)
        centers = len(whitening)
        self.patience = centers * min(_TERMS_PER_CENTER * centers / len(points), 2) / 70

    def scores(self, coordinates: Floats) -> Floats:
        return self._features @ coordinates

    def pull(self, values: Floats) -> Floats:
        return values @ self._features

    def gram(self, terms: Terms) -> Floats:
        features = self._features
        if terms.second is None or terms.size < 2 * len(features):
            return summed_gram(terms, features.shape[1], features.__getitem__)
        shape = (len(features),) * 2
        meetings = coo_array((terms.weights, (terms.first, terms.second)), shape).tocsr()
        return np.asarray(features.T @ (laplacian(meetings + meetings.T) @ features))


def summed_gram(
    terms: Terms,
    width: int,
    rows_at: Callable[[Integers], Floats],
    transform: Callable[[Floats], Floats] = np.asarray,
) -> Floats:
    """Σ weight ddᵀ, where d is `transform` of the first item's row less the second's."""
    gram = np.zeros((width, width))
    for start in range(0, terms.size, _BLOCK_TERMS):
        block = terms.take(slice(start, start + _BLOCK_TERMS))
        rows = rows_at(block.first)
        if block.second is not None:
            rows -= rows_at(block.second)
        rows *= np.sqrt(block.weights)[:, None]
        columns = transform(rows.T)
        gram += columns @ columns.T
    return gram


@dataclass(frozen=True)
class Risk:
    """A point is w, then a number for each of any `positions`, and last any `offset`.

    An item's score gets the number of its position, which is a code from 0, and the offset. The
    offset has no penalty, and a position's only keeps it finite if it was never clicked.
    """

    items: Items
    terms: LossTerms
    loss: Loss
    penalty: float
    centers: int
    offset: bool = False
    seed: int = 0
    positions: Integers | None = None

    @cached_property
    def effects(self) -> slice:
        """Where the positions' numbers lie in a point."""
        count = 0 if self.positions is None else int(self.positions.max()) + 1
        return slice(self.centers, self.centers + count)

    @property
    def penalties(self) -> Floats:
        penalties = np.zeros(self.effects.stop + self.offset)
        penalties[: self.centers] = self.penalty
        if self.positions is not None:
            penalties[self.effects] = _POSITION_PRIOR / self.terms.size
        return penalties

    def ridges(self, loss: Loss) -> Floats:
        """The penalty's Hessian. The offset gets a little, since it may have no other curvature."""
        damping = np.full(int(self.offset), _OFFSET_DAMPING / loss.width)
        return np.append(2 * self.penalties[: self.effects.stop], damping)

    def scores(self, point: Floats) -> Floats:
        scores = self.items.scores(point[: self.centers]) + point[self.effects.stop :].sum()
        if self.positions is not None:
            scores += point[self.effects][self.positions]
        return np.asarray(scores)

    def pull(self, values: Floats) -> Floats:
        """From a sum's gradient by the scores to the mean's gradient by the point."""
        effects = np.empty(0) if self.positions is None else np.bincount(self.positions, values)
        pulled = np.concatenate([self.items.pull(values), effects, [values.sum()] * self.offset])
        return np.asarray(pulled / self.terms.total)

    def objective(self, point: Floats, sweep: Sweep) -> float:
        return float(sweep.value / self.terms.total + self.penalties @ point**2)

    def gradient(self, point: Floats, sweep: Sweep) -> Floats:
        return self.pull(sweep.gradient) + 2 * self.penalties * point

    def preconditioner(self, loss: Loss, scores: Floats) -> Preconditioner:
        """The Hessian of a sample of the terms, drawn by their curvature."""
        wanted = max(_TERMS_PER_CENTER * self.centers, _FREE_OPERATIONS // self.centers**2)
        rate = math.inf
        if wanted < self.terms.size and (curvature := self.terms.sweep(loss, scores).curvature):
            rate = wanted / curvature
        drawn = self.terms.draw(loss, scores, rate, (self.seed,))
        further = len(self.penalties) - self.centers
        hessian = np.pad(self.items.gram(drawn), (0, further)) / self.terms.total
        if self.positions is not None:
            hessian[self.effects, self.effects] = self._among_positions(drawn) / self.terms.total
        if self.offset:
            weights = np.bincount(drawn.first, drawn.weights, len(scores)).astype(np.float64)
            hessian[-1] = hessian[:, -1] = self.pull(weights)
        return RidgeSolver(hessian + np.diag(self.ridges(loss)), 0.0)

    def _among_positions(self, drawn: Terms) -> Floats:
        """Their Laplacian. A position that was not drawn counts as part of one term."""
        assert self.positions is not None
        count, ends = self.effects.stop - self.centers, self.positions[drawn.items].reshape(2, -1)
        meetings = coo_array((drawn.weights, tuple(ends)), (count, count)).toarray()
        least = drawn.total / (2 * drawn.size + 1)
        return np.asarray(laplacian(meetings + meetings.T) + least * np.eye(count))
