"""Folds of a sample. It is cut into five parts, and each fold holds one of them out."""

import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.rows import Rows
from dlsrank.solvers.losses import Terms
from dlsrank.solvers.softmax import SoftmaxTerms
from dlsrank.training.tuning.rarity import PARTS, upweighted

_HELD_OUT_ROWS, _HELD_OUT_TERMS = 4000, 3000  # wanted in all folds together
_FOLDS_BYTES = 2**27  # each fold has a copy of the rows, and of the centres

Data = TypeVar("Data", Rows, Terms, SoftmaxTerms)


class Fold(NamedTuple, Generic[Data]):
    train: Data
    held_out: Data


def parts_of(rows: Rows) -> Integers:
    """Each row's part. The rows are in random order, and a group stays in one part."""
    sizes = np.diff(rows.cuts(PARTS))
    return np.repeat(np.arange(len(sizes)), sizes)


def hold_out(data: Data, parts: Integers, k: int, priorities: Floats | None = None) -> Fold[Data]:
    """The fold that holds out part k. Rare rows, by their `priorities`, weigh more there."""
    held_out = data.take(parts == k)
    if priorities is not None:
        groups = held_out.groups if isinstance(held_out, Rows) else None
        weights = np.ones(held_out.size) if held_out.weights is None else held_out.weights
        held_out = held_out._replace(weights=upweighted(weights, priorities[parts == k], groups))
    return Fold(data.take(parts != k), held_out)


def row_fold(rows: Rows, k: int) -> Fold[Rows]:
    return hold_out(rows, parts_of(rows), k, rows.priorities)


def count_row_folds(rows: Rows) -> int:
    sizes, room = np.diff(rows.cuts(PARTS)), max(_FOLDS_BYTES // rows.features.nbytes, 1)
    return min(_count(len(sizes), _HELD_OUT_ROWS, sizes[0]), room)


def term_folds(terms: Terms, parts: Integers, priorities: Floats | None) -> list[Fold[Terms]]:
    """`priorities` are the items'. There is no fold unless two parts have terms."""
    if len(filled := np.unique(parts)) < 2:
        return []
    if priorities is not None:  # a term is as rare as its rarest item
        priorities = priorities[terms.items].reshape(-1, terms.size).min(axis=0)
    # Many pairs over few items say little more than two pairs per item.
    first = terms.take(parts == filled[0])
    independent = min(first.size, 2 * len(np.unique(first.items)))
    count = _count(len(filled), _HELD_OUT_TERMS, independent)
    return [hold_out(terms, parts, k, priorities) for k in filled[:count]]


def list_folds(rows: Rows) -> list[Fold[SoftmaxTerms]]:
    """For the softmax loss. Without groups, each part is a list."""
    parts = parts_of(rows)
    terms = SoftmaxTerms.of(rows._replace(groups=parts) if rows.groups is None else rows)
    filled, positives = np.unique(parts[terms.labels > 0], return_counts=True)
    if len(filled) < 2:
        return []
    count = _count(len(filled), _HELD_OUT_TERMS, positives[0])
    return [hold_out(terms, parts, k) for k in filled[:count]]


def _count(parts: int, wanted: int, each: int) -> int:
    """A small sample gets more folds, so that its held-out error is about as precise."""
    return min(parts, math.ceil(wanted / each))
