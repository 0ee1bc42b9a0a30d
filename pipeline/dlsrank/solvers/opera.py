"""OPERA: after row t arrives, F moves by -γ_t/(t-1) Σ_j (F(x_t, x_j) - y_t + y_j) K̃((x_t, x_j), ·).

F is f(x) - f(x'), so only f is kept. Each form has a `learn`, which leaves it unchanged and returns
the next state and the rows' errors: each row's residual before it was learned, less the mean
residual of the rows before it.

With `relative`, γ_t is the given step divided by the mean of K̃ on the diagonal at row t's pairs.
Relative steps below 2 cannot diverge, whatever the kernel and the scale of the features.
"""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled, vectorized
from dlsrank.kernels import Kernel
from dlsrank.solvers.whitening import Whitening

_APART = 1e-12  # of the kernel's values: points that are closer together count as one


class ExactStream(NamedTuple):
    """f = Σ θ_i K(x_i, ·) over the k distinct points so far. A row costs k² operations."""

    points: Floats
    coefficients: Floats
    counts: Floats
    label_sums: Floats

    @classmethod
    def empty(cls, width: int) -> "ExactStream":
        return cls(np.empty((0, width)), np.empty(0), np.empty(0), np.empty(0))

    def learn(
        self,
        kernel: Kernel,
        points: Floats,
        labels: Floats,
        steps: Floats,
        relative: bool,
        most_points: float,
    ) -> tuple["ExactStream", Floats]:
        """Stops before a row that would be one point too many, and so returns fewer errors."""
        known = {point.tobytes(): place for place, point in enumerate(self.points)}
        places, distinct = [], list(self.points)
        for point in points:
            if (place := known.setdefault(point.tobytes(), len(known))) >= most_points:
                break
            places.append(place)
            distinct += [point] * (place == len(distinct))
        grown = (np.pad(values, (0, len(distinct) - len(self.points))) for values in self[1:])
        after = ExactStream(np.array(distinct), *grown)
        rows = (np.array(places, np.int64), labels, steps, relative)
        return after, _exact_steps(
            kernel(after.points), after.coefficients, after.counts, after.label_sums, *rows
        )


class BudgetStream(NamedTuple):
    """f = Ψw on M fixed centres, with running sums of Ψ and y. A row costs M² operations."""

    coordinates: Floats
    mean: Floats  # of [ψ y], and below it the sum of the outer products of their deviations
    scatter: Floats
    seen: Floats  # the number of rows, (1,)

    @classmethod
    def of(cls, exact: ExactStream, whitening: Whitening) -> "BudgetStream":
        """The same function and the same past, if the centres span the exact form's points."""
        features = whitening.features(exact.points)
        rows = np.column_stack([features, exact.label_sums / exact.counts])
        mean = np.average(rows, axis=0, weights=exact.counts)
        scatter = (rows - mean).T[:-1] * exact.counts @ (rows - mean)
        return cls(exact.coefficients @ features, mean, scatter, exact.counts.sum(keepdims=True))

    def learn(
        self, whitening: Whitening, points: Floats, labels: Floats, steps: Floats, relative: bool
    ) -> tuple["BudgetStream", Floats]:
        after = BudgetStream(*(np.array(values, order="C") for values in self))
        rows = np.ascontiguousarray(np.column_stack([whitening.features(points), labels]))
        return after, _budget_steps(*after, rows, steps, relative)


@vectorized
def _dot(left: Floats, right: Floats) -> float:
    """Over the length of `left`."""
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@vectorized
def _add(total: Floats, factor: float, values: Floats) -> None:
    for j in range(len(total)):
        total[j] += factor * values[j]


@compiled
def _exact_steps(
    gram: Floats,
    coefficients: Floats,
    counts: Floats,
    label_sums: Floats,
    places: Integers,
    labels: Floats,
    steps: Floats,
    relative: bool,
) -> Floats:
    errors, diagonal = np.zeros(len(places)), np.diag(gram)
    for t, place in enumerate(places):
        seen, before = np.count_nonzero(counts), counts.sum()
        scores = np.array([_dot(coefficients[:seen], gram[j]) for j in range(seen)])
        residual = _dot(coefficients[:seen], gram[place]) - labels[t]
        # For each earlier point, the sum of its pairs' errors with this row, over t - 1.
        pulls = (counts[:seen] * (residual - scores) + label_sums[:seen]) / before
        errors[t] = pulls.sum()
        spread = diagonal[place] + _dot(counts[:seen], diagonal - 2 * gram[place]) / before
        if spread > _APART * diagonal[place]:
            step = steps[t] / spread if relative else steps[t]
            coefficients[:seen] += step * pulls
            coefficients[place] -= step * errors[t]
        counts[place] += 1
        label_sums[place] += labels[t]
    return errors


@compiled
def _budget_steps(
    coordinates: Floats,
    mean: Floats,
    scatter: Floats,
    seen: Floats,
    rows: Floats,
    steps: Floats,
    relative: bool,
) -> Floats:
    """The sum over earlier rows is the pair with their mean, plus their own scatter about it."""
    size, errors = len(coordinates), np.empty(len(rows))
    gradient = np.empty(size)
    for t, row in enumerate(rows):
        gap, before, spread = row - mean, seen[0], 0.0
        errors[t] = _dot(coordinates, gap) - gap[size]
        for i in range(size):
            line = scatter[i]
            gradient[i] = errors[t] * gap[i] + (_dot(coordinates, line) - line[size]) / before
            spread += gap[i] ** 2 + line[i] / before
            _add(line, gap[i] * before / (before + 1), gap)
        if spread > _APART * _dot(mean[:size], mean):
            coordinates -= (steps[t] / spread if relative else steps[t]) * gradient
        seen[0] += 1
        mean += gap / seen[0]
    return errors
