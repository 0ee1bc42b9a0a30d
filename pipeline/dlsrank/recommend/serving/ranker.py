"""The kernel ranker that all users share, and that weighs the signals."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import Basis, Gaussian
from dlsrank.recommend.serving.candidates import Inputs

BANDWIDTH = 1.3  # times the root of the number of inputs
_SQUASH = 2.0  # standard deviations past which an input counts by its square root


@dataclass(frozen=True)
class SharedRanker:
    """The first guess times `slope`, plus a Gaussian kernel's correction from all the inputs.

    Regularization thus shrinks it towards the first guess, which also stands alone where there
    was too little to learn from. The correction fades where the input that `is_activity` is under
    `least_activity`, as training saw few such users. `residuals` are those of its training rounds.
    The correction may have a `linear` part too.

    Without times, a ranker learns only from items held out at random. Those are closer to the rest
    of a history than the user's next items are. To make up for that, an input that finds more
    distant items is added to the score directly, times its `direct_weight`.
    """

    names: list[str]
    slope: float
    least_activity: float
    means: Floats
    spreads: Floats
    centers: Floats
    coefficients: Floats
    residuals: list[float] = field(default_factory=list)
    linear: Floats | None = None

    @classmethod
    def untrained(cls, names: list[str]) -> "SharedRanker":
        nothing = np.empty((0, len(names)))
        return cls(names, 1.0, 0.0, np.zeros(len(names)), np.ones(len(names)), nothing, np.empty(0))

    @property
    def kernel(self) -> Gaussian:
        return Gaussian(BANDWIDTH * len(self.names) ** 0.5)

    def points(self, features: Floats) -> Floats:
        """From a row of inputs per item."""
        points: Floats = np.subtract(features, self.means.astype(np.float32))
        points /= self.spreads.astype(np.float32)
        roots = np.square(points * np.float32(1 / _SQUASH))
        roots += 1
        points /= np.sqrt(np.sqrt(roots, out=roots), out=roots)
        return points

    def score(self, inputs: Inputs) -> Floats:
        values, names = inputs.values, inputs.names
        scores: Floats = self.slope * values[0].astype(np.float64)
        if len(self.centers):
            features = values if names == self.names else self._as_trained(inputs)
            shortfall = np.maximum(self.least_activity - values[inputs.activity_row], 0)
            corrections = self._basis.apply(points := self.points(features.T), self.coefficients)
            if self.linear is not None:
                corrections += _weighed(self.linear, points.T)
            scores += np.exp(-2 * shortfall) * corrections + _weighed(inputs.direct_weight, values)
        return scores

    def _as_trained(self, inputs: Inputs) -> Floats:
        """The inputs that it was trained on, found by name. A missing one takes its mean."""
        rows = {name: row for row, name in enumerate(inputs.names)}
        found = np.array([rows.get(name, -1) for name in self.names])
        features: Floats = inputs.values[found]
        features[found < 0] = self.means[found < 0, None]
        return features

    @cached_property
    def _basis(self) -> Basis:
        return Basis(self.kernel, self.centers, np.float32)


def _weighed(weights: Floats, rows: Floats) -> Floats:
    """Their product. BLAS would round equal columns differently, and so break ties by chance."""
    return np.asarray(np.einsum("i,ij", weights.astype(np.float32, copy=False), rows))
