"""Training a shared ranker. Its examples stay in their chunks, which are the local machines."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, offsets_of
from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.table import Table
from dlsrank.kernels import Kernel, Linear
from dlsrank.progress import muted
from dlsrank.recommend.fitting.examples import InputLayout
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.rows import Rows
from dlsrank.solvers.losses import SOFTMAX, Loss
from dlsrank.solvers.risk import Risk
from dlsrank.solvers.softmax import SoftmaxTerms
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.newton import ItemMachines, features_at
from dlsrank.training.settings import Settings

CENTERS = 192
_LEAST_USERS = 30
_SAMPLE_ROWS = 8192
_MOST_MACHINES, _ROWS_PER_MACHINE = 4, 50_000
_DEPENDENT = 1e-6  # in float32, centres that are this close to dependent count as dependent
TOLERANCE, _MOST_STEPS = 0.1, 20
_LOSS = Loss(SOFTMAX)


class Ridge(NamedTuple):
    """The weights of |f|² for the kernel's correction, and for a linear one before it, if any."""

    kernel: float
    linear: float | None = None


def fit_ranker(
    examples: Dataset[Rows], layout: InputLayout, ridge: Ridge, seed: int
) -> SharedRanker:
    """Minimise the sum of the softmax losses plus the `ridge`, by Newton's method."""
    ranker = SharedRanker.untrained(names := layout.names)
    if not examples.size:
        return ranker
    sums = examples.reduce("labels", _without_features, layout.activity_row)
    if sum(map(len, sums[0])) < _LEAST_USERS:
        return ranker
    sizes, activities, labels, weights, guesses = map(np.concatenate, sums)
    terms = SoftmaxTerms(offsets_of(sizes), labels, weights)
    slope, table = _slope(terms, guesses), Table(examples, len(names), grouped=True)

    # Half of the centres are rows with high labels, which are few and matter most.
    random = np.random.default_rng(seed)
    drawn = np.append(
        random.choice(len(labels), CENTERS // 2, p=labels / labels.sum()),
        random.integers(len(labels), size=_SAMPLE_ROWS),
    )
    distinct, places = np.unique(drawn, return_inverse=True)
    sample = features_at(table, distinct)[places]
    ranker = replace(
        ranker,
        slope=slope,
        least_activity=float(np.quantile(activities, 0.02)),
        means=sample.mean(axis=0),
        spreads=sample.std(axis=0) + 1e-4,
    )
    count = int(np.clip(table.size // (2 * _ROWS_PER_MACHINE) * 2, 1, _MOST_MACHINES))
    table = replace(table, rows=examples.repartition(count))
    count, history = len(table.rows.partitions), RoundHistory()

    def fitted(kernel: Kernel, penalty: float, scores: Floats) -> tuple[Whitening, Risk, Floats]:
        """A correction to the `scores`: its basis, its risk, and the point that minimises that."""
        whitening = Whitening(kernel, ranker.points(sample[:CENTERS]), _DEPENDENT)
        machines = ItemMachines(table, ranker.points, whitening, count, history.meter, np.float32)
        given = terms._replace(offsets=scores)
        risk = Risk(machines, given, _LOSS, penalty / terms.total, len(whitening), seed=seed)
        with muted():
            point = history.newton(risk, Settings(tol=TOLERANCE, rounds=_MOST_STEPS)).point
        return whitening, risk, point

    scores = slope * guesses
    if ridge.linear:
        whitening, risk, point = fitted(Linear(), ridge.linear, scores)
        ranker = replace(ranker, linear=whitening.coefficients(point) @ whitening.basis.centers)
        scores, history = scores + risk.scores(point), RoundHistory()
    whitening, _, point = fitted(ranker.kernel, ridge.kernel, scores)
    coefficients = whitening.coefficients(point)
    residuals = [row["residual"] for row in history.rows]
    return replace(
        ranker, centers=whitening.basis.centers, coefficients=coefficients, residuals=residuals
    )


def _without_features(rows: Rows, activity: int) -> tuple[list[Floats], ...]:
    """Each group's size and activity, and each row's label, weight and first guess."""
    centering = rows.centering
    activities = rows.features[centering.edges[:-1], activity]
    columns = np.diff(centering.edges), activities, rows.labels, centering.weights
    return tuple([column] for column in (*columns, rows.features[:, 0].astype(float)))


def _slope(terms: SoftmaxTerms, guesses: Floats) -> float:
    """The best multiple of the first guess alone, kept positive and modest."""
    slope = 0.5
    for _ in range(3):
        sweep = terms.sweep(_LOSS, slope * guesses, guesses)
        step = float(guesses @ sweep.gradient / (guesses @ sweep.image + 1e-9))
        slope = float(np.clip(slope - step, slope / 3, slope + 0.7))
    return slope
