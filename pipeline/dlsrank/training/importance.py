"""Which features matter: how far the scores move when a feature takes another row's value."""

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.kernels import DistanceKernel, Linear
from dlsrank.rows import Rows
from dlsrank.training.inputs.preprocessing import stretched
from dlsrank.training.model import Model
from dlsrank.training.tuning.metric_learning import gradients_at

_ROWS = 256
_MOST_SWAPPED = 128


def importances(model: Model, sample: Rows) -> Floats:
    """The squared changes of score for each column. The sample is raw, and in random order.

    Values come from within a row's group, since what a whole group shares changes no order.
    """
    width, places = model.details["width"], np.arange(sample.size - 1)
    if sample.groups is not None:
        places = places[sample.groups[:-1] == sample.groups[1:]]
    places = places[:: max(1, len(places) // _ROWS)][:_ROWS]
    rows, others = (sample.features[at, :width] for at in (places, places + 1))
    weights, moves = sample.centering.weights[places], np.zeros(width)
    varied = np.flatnonzero((rows != others).any(axis=0))
    if len(varied) > _MOST_SWAPPED and isinstance(model.kernel, DistanceKernel | Linear):
        moves = weights @ _first_order(model, rows, others) ** 2
    elif len(varied):
        before = model.predict(rows)
        for batch in np.array_split(varied, 1 + len(varied) * width // 2**13):
            swapped = np.where(batch[:, None, None] == np.arange(width), others, rows)
            scores = model.predict(swapped.reshape(-1, width)).reshape(len(batch), len(rows))
            moves[batch] = (scores - before) ** 2 @ weights
    return moves


def _first_order(model: Model, rows: Floats, others: Floats) -> Floats:
    """The moves as f's gradient predicts them, which takes one pass however wide the table is."""
    unstretched = model.preprocessing._replace(metric=np.empty(0))
    here, there = (unstretched.points(model.with_neighbors(side)) for side in (rows, others))
    metric = model.preprocessing.metric
    gradients: Floats = model.coefficients @ model.centers
    if isinstance(model.kernel, DistanceKernel):
        gradients = gradients_at(model.basis, model.coefficients, stretched(here, metric))
    steps = stretched(gradients, metric.T) * (there - here)
    width, planes = rows.shape[1], model.neighbors.planes if model.neighbors else []
    moves = np.zeros((width + (model.neighbors.width if model.neighbors else 0), len(rows)))
    np.add.at(moves, unstretched.sources, steps.T)
    by_plane = np.array_split(moves[width:], len(planes) or 1)
    for plane, of_plane in zip(planes, by_plane, strict=False):
        moves[plane] += of_plane.sum(axis=0) / len(plane)
    return moves[:width].T
