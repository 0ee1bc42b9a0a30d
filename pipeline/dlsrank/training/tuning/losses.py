"""Choosing the settings for a loss: by least squares on a proxy, and λ by the loss itself."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.errors import ConvergenceError, InputError
from dlsrank.progress import muted, stage, update
from dlsrank.rows import Rows
from dlsrank.solvers.losses import HINGE, LOGISTIC, SQUARED, Terms
from dlsrank.solvers.risk import HeldItems, LossTerms, Risk
from dlsrank.storage.workspace import Workspace
from dlsrank.training import plan
from dlsrank.training.inputs.preprocessing import RowTransform, Targets, learn_preprocessing
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.newton import (
    LossProblem,
    TuningSample,
    blas_threads,
    position_codes,
    whitening_on,
)
from dlsrank.training.settings import AUTO, Settings
from dlsrank.training.tuning.choices import Choices, make_choices
from dlsrank.training.tuning.contest import Refinements, needs_search, untuned_kernel
from dlsrank.training.tuning.folds import parts_of
from dlsrank.training.tuning.held_out import held_out_figures
from dlsrank.training.tuning.metric_learning import DISTANCE_ROWS
from dlsrank.training.tuning.penalty import HALF_DECADE, PenaltyFit, walk_penalty
from dlsrank.training.tuning.rarity import PARTS

_METHOD = "dlsrank-cg"
_EXACT_ITEMS = 1500  # up to this many, "auto" makes every item a centre
_MOST_AUTO_CENTERS = 2000
_TUNING_CENTERS = 500
_FEW_TERMS_PENALTY = 1e-3
_LEAST_EFFECT = 0.05  # or one click at the foot of a list would outweigh all others
_MOST_STEPS_DOWN = 16
_TRIAL = Settings(tol=0.02, rounds=40)  # a λ that needs more rounds costs too much on the table
_LEAST_GAIN = 0.01  # of the error, or of what has been gained on it if that is less


def choices_for_loss(
    problem: LossProblem, asked: Settings, workspace: Workspace | None
) -> tuple[Choices, Rows]:
    """Also the tuning sample's items, with any neighbour features that were chosen."""
    if problem.proxy is None and asked.regularization == AUTO:
        asked = replace(asked, regularization=_FEW_TERMS_PENALTY)
    chosen = _on_proxy(problem, asked, workspace)
    sample = chosen.with_neighbors(problem.tuning.items.rows)
    if problem.positions is not None:  # the proxy is credited for copying the old ranker
        chosen = chosen._replace(validation=None)
    if asked.regularization == AUTO:
        with stage("Choosing the regularization"), blas_threads(_TUNING_CENTERS):
            penalty, validation = _penalty(problem, sample, chosen)
        settings = replace(chosen.settings, regularization=penalty)
        chosen = chosen._replace(settings=settings, validation=validation or chosen.validation)
    return chosen, sample


def _on_proxy(problem: LossProblem, asked: Settings, workspace: Workspace | None) -> Choices:
    if asked.method not in (AUTO, _METHOD):
        raise InputError(f"{asked.method} solves least squares on labels alone. Leave method out.")
    size, centers, sample = problem.items.size, asked.centers, problem.tuning.items
    if centers == "all" or (centers == AUTO and size <= _EXACT_ITEMS):
        centers = size
    elif centers == AUTO and problem.proxy is None:
        centers = max(_EXACT_ITEMS, 2 * sample.stats.most_texts)
    counted = replace(asked, method=AUTO, machines=AUTO, centers=centers)
    if centers != AUTO:
        plan.plan(problem.items, counted)  # refuses what memory cannot hold
        plan.check_centers(sample.stats, counted)
    all_given = centers != AUTO and asked.scale is None and not needs_search(asked)
    if problem.proxy is None or all_given:
        features = sample.rows.features
        preprocessing = learn_preprocessing(features, sample.stats, asked.scale == AUTO)
        plan.plan(problem.items, counted, preprocessing.width)
        kernel = untuned_kernel(asked, preprocessing.points(features[:DISTANCE_ROWS]))
        bandwidth = kernel.describe().get("bandwidth", AUTO)
        settings = replace(counted, method=_METHOD, kernel=kernel, bandwidth=bandwidth)
        return Choices(settings, RowTransform(preprocessing, Targets()), sample)
    searched = replace(counted, centers=AUTO) if asked.centers == AUTO else counted
    chosen = make_choices(
        problem.proxy, searched, workspace, _refinements(problem, asked), sample.stats
    )
    if centers == AUTO:
        count = chosen.settings.centers
        count = _EXACT_ITEMS if count == "all" else min(int(count), _MOST_AUTO_CENTERS)
        centers = max(count, 2 * chosen.sample.stats.most_texts)
    return chosen._replace(settings=replace(chosen.settings, method=_METHOD, centers=centers))


def _refinements(problem: LossProblem, asked: Settings) -> Refinements:
    """Neighbour features need labels, and local solves need residuals of least squares."""
    if problem.proxy is not problem.items or asked.method != AUTO:
        return Refinements.NONE
    if problem.positions is not None:  # the clicks of a row's near copies would tell its position
        return Refinements.TEXT_MEANS
    has_residuals = problem.loss.form == SQUARED and problem.offset
    return Refinements.LOCAL_SOLVES if has_residuals else Refinements.NEIGHBORS


def _penalty(
    problem: LossProblem, sample: Rows, chosen: Choices
) -> tuple[float, dict[str, Any] | None]:
    """With positions, also the held-out figures."""
    tuning, settings = problem.tuning, chosen.settings
    guess = float(settings.regularization) / problem.loss.width
    if problem.proxy is problem.items:  # then the proxy's λ is already for all the terms
        guess /= tuning.share
    if not tuning.folds:
        return guess * tuning.share, None
    points = chosen.transform.preprocessing.points(sample.features)
    count = min(int(settings.centers), max(_TUNING_CENTERS, chosen.sample.stats.most_texts))
    whitening = whitening_on(points, sample.priorities, count, chosen)
    shape = (guess, len(whitening), problem.offset, settings.seed)
    risk = Risk(
        HeldItems(whitening, points),
        tuning.folds[0].train,
        problem.loss,
        *shape,
        position_codes(sample.positions)[1],
    )
    folds = [(replace(risk, terms=train), held_out) for train, held_out in tuning.folds]
    # The best ridge, λn, changes little as data is added, and a fold trains on part of the sample.
    best = _walk(risk, folds)
    figures = None if risk.positions is None else _on_corrected_clicks(tuning, risk, best.points)
    return best.penalty * (1 - 1 / PARTS) * tuning.share, figures


def _on_corrected_clicks(
    tuning: TuningSample, risk: Risk, points: list[Floats]
) -> dict[str, Any] | None:
    """Each fold's scores, without the positions, against clicks divided by their effects."""
    rows, parts, scores = tuning.items.rows, parts_of(tuning.items.rows), {}
    for (_, held_out), point in zip(tuning.folds, points, strict=True):
        part = parts[held_out.first[0] if isinstance(held_out, Terms) else held_out.labels.argmax()]
        scores[part] = risk.items.scores(point[: risk.centers])[parts == part]
    shifts = np.mean(points, axis=0)[risk.effects]
    effects = np.exp(shifts - shifts[0]).clip(min=_LEAST_EFFECT)[risk.positions]
    corrected = rows._replace(labels=rows.labels / effects)
    return held_out_figures(corrected, scores, tuning.items.stats, gain="linear")


def _walk(risk: Risk, folds: list[tuple[Risk, LossTerms]]) -> PenaltyFit:
    zero = np.zeros(len(risk.penalties))
    at_zero = sum(held_out.sweep(risk.loss, risk.scores(zero)).value for _, held_out in folds)
    # On separable pairs the loss falls for ever while the order worsens, so gains need a floor.
    floor = at_zero / 2 if risk.loss.form in (LOGISTIC, HINGE) else 0.0

    def least_gain(error: float) -> float:
        return _LEAST_GAIN * min(max(error, floor), abs(at_zero - error))

    # Starting high keeps each solve short, since the last one's answer is its first guess.
    start = _trial(folds, HALF_DECADE * risk.penalty, [zero] * len(folds))
    return walk_penalty(partial(_trial, folds), start, least_gain, _MOST_STEPS_DOWN)


def _trial(
    folds: list[tuple[Risk, LossTerms]], penalty: float, guesses: list[Floats]
) -> PenaltyFit:
    update(f"trying regularization {penalty:.2g}")
    error, points, failed = 0.0, [], PenaltyFit(penalty, math.inf, guesses)
    for (risk, held_out), guess in zip(folds, guesses, strict=True):
        try:
            with muted():
                last = RoundHistory().newton(replace(risk, penalty=penalty), _TRIAL, guess=guess)
        except ConvergenceError:
            return failed
        if not last.converged:
            return failed
        error += held_out.sweep(risk.loss, risk.scores(last.point)).value
        points.append(last.point)
    return PenaltyFit(penalty, error, points)
