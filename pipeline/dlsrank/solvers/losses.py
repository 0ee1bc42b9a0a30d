"""Losses on pairs or on single rows, as functions of the items' scores."""

import math
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.fields import take_rows

SQUARED, LOGISTIC, HINGE, PINBALL, SOFTMAX = range(5)
LOSSES = {
    "squared": SQUARED,
    "logistic": LOGISTIC,
    "hinge": HINGE,
    "pinball": PINBALL,
    "softmax": SOFTMAX,
}


class Loss(NamedTuple):
    """What a margin F costs against a target a.

        squared    (a - F)²
        logistic   log(1 + exp(-aF))
        hinge      max(0, 1 - aF)
        pinball    max(τ(a - F), (τ - 1)(a - F)), with τ the `quantile`

    For the logistic and the hinge, a is 1 for a win and -1 for a loss. Between those it counts as
    (1 + a)/2 of a win and the rest as a loss, so a draw is 0. Hinge and pinball have no curvature,
    so their derivatives are those of the loss with each kink rounded off over `width`. The softmax
    loss is one on whole lists, which `solvers.softmax` defines.
    """

    form: int
    quantile: float = 0.5
    width: float = 1.0

    @property
    def kinked(self) -> bool:
        return self.form in (HINGE, PINBALL)


class Sweep(NamedTuple):
    """Weighted sums over terms. H is the Hessian by the scores: a weighted graph Laplacian."""

    value: float
    slack: float  # the duality gap that rounding the kinks leaves
    curvature: float
    gradient: Floats  # by the scores, (n,)
    image: Floats  # H times the direction, (n,), if there was one


class Terms(NamedTuple):
    """Each term's margin is the first item's score, less the second's if there are seconds."""

    first: Integers
    second: Integers | None
    targets: Floats
    weights: Floats

    @property
    def size(self) -> int:
        return len(self.first)

    @property
    def total(self) -> float:
        return float(self.weights.sum())

    @property
    def items(self) -> Integers:
        """The first items, and then the second."""
        return self.first if self.second is None else np.concatenate([self.first, self.second])

    def take(self, index: Array | slice) -> "Terms":
        return take_rows(self, index)

    def shifted(self, by: int) -> "Terms":
        second = None if self.second is None else self.second + by
        return self._replace(first=self.first + by, second=second)

    def compact(self) -> tuple[Integers, "Terms"]:
        """The items that occur, in order, and the terms with those numbered from 0."""
        items, places = np.unique(self.items, return_inverse=True)
        second = None if self.second is None else places[self.size :]
        return items, self._replace(first=places[: self.size], second=second)

    def sweep(self, loss: Loss, scores: Floats, direction: Floats | None = None) -> Sweep:
        return self._sweep(loss, scores, np.empty(0) if direction is None else direction)

    def draw(self, loss: Loss, scores: Floats, rate: float, seed: tuple[int, ...]) -> "Terms":
        """Terms whose weights estimate H: each is drawn with chance `rate` times its curvature."""
        curvatures = np.empty(self.size)
        self._sweep(loss, scores, np.empty(0), curvatures)
        drawn = np.random.default_rng(seed).random(self.size) / rate < curvatures
        return self._replace(weights=np.maximum(curvatures, 1 / rate)).take(drawn)

    def _sweep(
        self, loss: Loss, scores: Floats, direction: Floats, curvatures: Floats | None = None
    ) -> Sweep:
        # One set of types, none read-only, so that the loop is compiled once.
        sides = (self.first, () if self.second is None else self.second)
        numbers = (self.targets, self.weights, scores, direction)
        first, second = (np.require(side, np.int32, ["C", "W"]) for side in sides)
        targets, weights, scores, direction = (np.require(v, float, ["C", "W"]) for v in numbers)
        curvatures = np.empty(0) if curvatures is None else curvatures
        return Sweep(*_sweep(first, second, targets, weights, loss, scores, direction, curvatures))


@compiled
def _kink(z: float, width: float) -> tuple[float, float, float, float]:
    """max(0, z): its value, its slack, and its two derivatives once rounded off."""
    slope = min(max(z / width + 0.5, 0.0), 1.0)
    return max(z, 0.0), max(z, 0.0) - slope * z, slope, 1 / width if 0 < slope < 1 else 0.0


@compiled
def _term(loss: Loss, margin: float, target: float) -> tuple[float, float, float, float]:
    """The value, the slack and the two derivatives by the margin."""
    if loss.form == SQUARED:
        return (margin - target) ** 2, 0.0, 2 * (margin - target), 2.0
    if loss.form == PINBALL:
        value, slack, slope, curvature = _kink(margin - target, loss.width)
        return value + loss.quantile * (target - margin), slack, slope - loss.quantile, curvature
    won = (1 + target) / 2
    lost = 1 - won
    if loss.form == LOGISTIC:
        odds = math.exp(-abs(margin))
        upset = odds / (1 + odds)
        value = math.log1p(odds) + (lost * margin if margin > 0 else -won * margin)
        return value, 0.0, lost - upset if margin > 0 else upset - won, upset / (1 + odds)
    up, down = _kink(1 - margin, loss.width), _kink(1 + margin, loss.width)
    value, slack = won * up[0] + lost * down[0], won * up[1] + lost * down[1]
    return value, slack, lost * down[2] - won * up[2], won * up[3] + lost * down[3]


@compiled
def _sweep(
    first: Integers,
    second: Integers,
    targets: Floats,
    weights: Floats,
    loss: Loss,
    scores: Floats,
    direction: Floats,
    curvatures: Floats,
) -> tuple[float, float, float, Floats, Floats]:
    """`second`, `direction` and `curvatures`, which is filled in, may each be empty."""
    gradient, image = np.zeros(len(scores)), np.zeros(len(direction))
    values = slacks = total_curvature = 0.0
    paired = len(second) > 0
    for t in range(len(first)):
        i, j, weight = first[t], second[t] if paired else 0, weights[t]
        value, slack, slope, curvature = _term(loss, scores[i] - paired * scores[j], targets[t])
        values += weight * value
        slacks += weight * slack
        total_curvature += weight * curvature
        gradient[i] += weight * slope
        gradient[j] -= paired * weight * slope
        if len(direction):
            change = weight * curvature * (direction[i] - paired * direction[j])
            image[i] += change
            image[j] -= paired * change
        if len(curvatures):
            curvatures[t] = weight * curvature
    return values, slacks, total_curvature, gradient, image
