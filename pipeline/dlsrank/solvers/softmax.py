"""The softmax loss on lists: -Σ v y log(exp f / Σ v exp f) within each group, for weights v.

With p the softmax and Y = Σ v y, a group's Hessian by the scores is Y(diag p - ppᵀ). That is
LSRank's centring with weights Yp, so each Newton step is a weighted, group-centred LSRank.
"""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.rows import Centering, Rows
from dlsrank.solvers.losses import Loss, Sweep, Terms


class SoftmaxTerms(NamedTuple):
    """`solvers.risk.LossTerms`. Group g holds the rows `edges[g]:edges[g + 1]`, and is not empty.

    Labels are 0 or more. A row of weight 2 counts as two rows. `offsets` are added to the scores.
    """

    edges: Integers
    labels: Floats
    weights: Floats
    offsets: Floats | float = 0.0

    @classmethod
    def of(cls, rows: Rows) -> "SoftmaxTerms":
        edges, weights = rows.centering
        return cls(edges, rows.labels.astype(np.float64), weights)

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def total(self) -> float:
        return float(self.weights @ self.labels)

    def take(self, mask: Array) -> "SoftmaxTerms":
        """The other rows get the label 0, which costs nothing, and so all keep their numbers."""
        return self._replace(labels=self.labels * mask)

    def sweep(self, loss: Loss, scores: Floats, direction: Floats | None = None) -> Sweep:
        logs, masses = self._logs(scores), self.weights * self.labels
        shares, totals = self.weights * np.exp(logs), self._by_group(np.add, masses)
        curvatures, image = totals * shares, np.empty(0)
        if direction is not None:
            image = curvatures * Centering(self.edges, shares).deviations(direction)
        return Sweep(-float(masses @ logs), 0.0, self.total, curvatures - masses, image)

    def draw(self, loss: Loss, scores: Floats, rate: float, seed: tuple[int, ...]) -> Terms:
        """Pairs whose Laplacian estimates H: both rows are drawn from one group's softmax."""
        random = np.random.default_rng(seed)
        count = int(min(rate * self.total, 8 * self.size)) + 1
        shares = self.weights * np.exp(self._logs(scores))
        ends = np.cumsum(self._by_group(np.add, self.weights * self.labels) * shares)
        evenly = (np.arange(count) + random.random()) / count
        first = ends.searchsorted(evenly * ends[-1]).clip(max=self.size - 1)
        groups = self.edges.searchsorted(first, side="right") - 1
        second = np.cumsum(shares).searchsorted(groups + random.random(count))
        second = second.clip(self.edges[groups], self.edges[groups + 1] - 1)
        return Terms(first, second, np.zeros(count), np.full(count, self.total / (2 * count)))

    def _logs(self, scores: Floats) -> Floats:
        """Of each row's chance, per unit of its weight."""
        scores = scores + self.offsets
        scores -= self._by_group(np.maximum, scores)
        sums = np.add.reduceat(self.weights * np.exp(scores), self.edges[:-1])
        return np.asarray(scores - np.log(sums).repeat(np.diff(self.edges)))

    def _by_group(self, reduction: np.ufunc, values: Floats) -> Floats:
        return np.asarray(reduction.reduceat(values, self.edges[:-1]).repeat(np.diff(self.edges)))
