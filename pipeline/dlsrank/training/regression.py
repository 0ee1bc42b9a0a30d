"""Regularized regression: a loss on each row's prediction."""

from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.rows import Rows
from dlsrank.solvers.losses import HINGE, PINBALL, Terms
from dlsrank.training.fit import fit_loss
from dlsrank.training.methods.newton import LossProblem, TermTable
from dlsrank.training.model import Model
from dlsrank.training.pairs.problems import folds_by_rows, labels_of, loss_named, tuning_sample
from dlsrank.training.settings import Settings

VARIANTS = ("offset", "plain", "centered-labels", "centered-kernel")


def fit_regression(
    table: Table, settings: Settings, variant: str, loss: str, quantile: float
) -> Model:
    """The model predicts f + b, and its `details` give b as the intercept.

    With the centred kernel the predictions are those with an offset, whatever the loss. Only the
    split differs: f averages zero over the rows, and b takes the rest.
    """
    if variant not in VARIANTS:
        raise InputError(f"variant must be {' or '.join(map(repr, VARIANTS))}, not {variant!r}.")
    if not (isinstance(quantile, Real) and 0 < quantile < 1):
        raise InputError(f"quantile must be above 0 and below 1, not {quantile!r}.")
    form = loss_named(loss, "squared", "pinball", "hinge")._replace(quantile=float(quantile))
    everything, free = labels_of(table), variant in ("offset", "centered-kernel")
    labels, weights = everything.labels.astype(np.float64), everything.centering.weights
    base = 0.0 if variant == "plain" else float(np.average(labels, weights=weights))
    if form.form == HINGE:
        base, threshold = 0.0, _between_classes(labels, variant)
    elif form.form == PINBALL:
        base = _quantile(labels, weights, quantile) if free else base
        form = form._replace(width=_spread(labels, weights))

    def terms_of(rows: Rows) -> Terms:
        values = rows.labels.astype(np.float64)
        targets = np.sign(values - threshold) if form.form == HINGE else values - base
        return Terms(np.arange(rows.size, dtype=np.int32), None, targets, rows.centering.weights)

    tuning = tuning_sample(table, settings.seed, partial(folds_by_rows, terms_of))
    terms = TermTable.of([terms_of(everything)])
    model = fit_loss(LossProblem(table, terms, table, tuning, form, offset=free), settings)
    model = replace(model, offset=model.offset + base)
    intercept = model.offset
    if variant == "centered-kernel":
        intercept = table.rows.reduce("score rows", _score_sum, model) / everything.centering.total
    return model.noting(loss=loss, intercept=intercept)


def _between_classes(labels: Floats, variant: str) -> float:
    if variant == "centered-labels":
        raise InputError("The hinge loss sees classes, which cannot be centred. Use 'offset'.")
    if len(classes := np.unique(labels)) > 2:
        raise InputError(f"The hinge loss needs labels of two values, not {len(classes):,}.")
    return float(classes.mean())


def _quantile(values: Floats, weights: Floats, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def _spread(labels: Floats, weights: Floats) -> float:
    """A typical distance from the median, which outliers and ties do not move."""
    gaps = np.abs(labels - _quantile(labels, weights, 0.5))
    return _quantile(gaps[gaps > 0], weights[gaps > 0], 0.5) if gaps.any() else 1.0


def _score_sum(rows: Rows, model: Model) -> float:
    return float(rows.centering.weights @ model.predict(rows.features))
