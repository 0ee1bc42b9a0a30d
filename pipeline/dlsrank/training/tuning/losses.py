"""Choosing λ for a loss, on held-out terms of a sample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.errors import ConvergenceError
from dlsrank.fields import join_rows
from dlsrank.progress import update
from dlsrank.solvers.losses import HINGE, LOGISTIC, Terms
from dlsrank.solvers.newton import Step, first_step, newton_rounds
from dlsrank.solvers.risk import LossTerms, Risk
from dlsrank.training.tuning.line_search import DOWN, UP, line_search
from dlsrank.training.tuning.rarity import PARTS, upweighted

_TERMS_TO_JUDGE = 3000
_FACTOR = math.sqrt(10)
_MOST_MOVES_DOWN, _MOST_MOVES_UP = 16, 7
_TOL = 0.02
_MOST_STEPS = 40  # a λ that needs more is too dear for the whole table
_LEAST_GAIN = 0.01  # of the error, or of what has been gained on it if that is less


class _PenaltyFit(NamedTuple):
    penalty: float
    error: float
    points: Sequence[Floats | None]


class TermFold(NamedTuple):
    train: LossTerms
    held_out: LossTerms


def term_folds(parts: Sequence[Terms], priorities: Floats | None) -> list[TermFold]:
    """Each holds out one of the `parts`. There are none if fewer than two of those have terms."""
    parts = [part for part in parts if part.size]
    if len(parts) < 2:
        return []
    # Many pairs over few items say little more than two pairs per item.
    judges = min(parts[0].size, 2 * len(np.unique(parts[0].items)))
    return [
        TermFold(join_rows(parts[:k] + parts[k + 1 :]), _judging(parts[k], priorities))
        for k in range(fold_count(len(parts), judges))
    ]


def fold_count(parts: int, judges: int) -> int:
    """How many of the parts to hold out in turn, if each has this many independent terms."""
    return min(parts, math.ceil(_TERMS_TO_JUDGE / judges))


def tune_penalty(risk: Risk, split: Sequence[TermFold]) -> float:
    """Walk by half decades from `risk.penalty`.

    The answer is for both sides of a fold: the best ridge, λn, changes little as data is added.
    """
    folds = [(replace(risk, terms=fold.train), fold.held_out) for fold in split]
    at_zero = sum(held.sweep(risk.loss, risk.scores(0 * risk.penalties)).value for _, held in folds)
    # Where a few signs can be separated, their loss falls for ever and the order only worsens.
    floor = at_zero / 2 if risk.loss.form in (LOGISTIC, HINGE) else 0.0

    def neighbor(near: _PenaltyFit, direction: int) -> _PenaltyFit:
        return _trial(folds, near.penalty * _FACTOR**direction, near.points)

    def improves(new: _PenaltyFit, old: _PenaltyFit, direction: int) -> bool:
        if direction == UP:
            return new.error < old.error or old.error == math.inf
        yardstick = min(max(old.error, floor), abs(at_zero - old.error))
        return new.error < old.error - _LEAST_GAIN * yardstick

    # Starting high keeps each solve short, since the last one's answer is its first guess.
    start = _trial(folds, _FACTOR * risk.penalty, [None] * len(folds))
    best = line_search(start, neighbor, improves, {DOWN: _MOST_MOVES_DOWN, UP: _MOST_MOVES_UP})
    return best.penalty * (1 - 1 / PARTS)


def _judging(terms: Terms, priorities: Floats | None) -> Terms:
    """A term is as rare as its rarest item."""
    if priorities is None:
        return terms
    own = priorities[terms.items].reshape(-1, terms.size).min(axis=0)
    return terms._replace(weights=upweighted(terms.weights, own))


def _trial(
    folds: list[tuple[Risk, LossTerms]], penalty: float, guesses: Sequence[Floats | None]
) -> _PenaltyFit:
    update(f"trying regularization {penalty:.2g}")
    error, points = 0.0, []
    for (risk, held_out), guess in zip(folds, guesses, strict=True):
        if (step := _solved(replace(risk, penalty=penalty), guess)) is None:
            return _PenaltyFit(penalty, math.inf, guesses)
        error += held_out.sweep(risk.loss, risk.scores(step.point)).value
        points.append(step.point)
    return _PenaltyFit(penalty, error, points)


def _solved(risk: Risk, guess: Floats | None) -> Step | None:
    try:
        *_, last = islice(newton_rounds(risk, first_step(risk, guess), _TOL), _MOST_STEPS)
    except ConvergenceError:
        return None
    return last if last.converged else None
