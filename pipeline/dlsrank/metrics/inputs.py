"""Checking labels, scores and groups, and putting each group's rows together."""

from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.errors import InputError


class Groups(NamedTuple):
    """Row i belongs to the group `ids[codes[i]]`."""

    codes: Integers
    ids: Array

    def arrange(self, order: Integers | None = None) -> tuple[Integers | slice, Integers]:
        """An index that puts each group's rows together, and each group's start and end in it.

        Within a group, rows stay in the given order.
        """
        if len(self.ids) == 1:
            return slice(None) if order is None else order, np.array([0, len(self.codes)])
        starts = np.append(0, np.bincount(self.codes, minlength=len(self.ids)).cumsum())
        rows = np.arange(len(self.codes)) if order is None else order
        return _counting_sort(rows, self.codes[rows], starts), starts


@compiled
def _counting_sort(rows: Integers, codes: Integers, starts: Integers) -> Integers:
    arranged = np.empty_like(rows)
    free = starts.copy()
    for i in range(len(rows)):
        arranged[free[codes[i]]] = rows[i]
        free[codes[i]] += 1
    return arranged


def as_groups(groups: Any, rows: int, name: str = "groups") -> Groups:
    """Number ids of any type by first appearance. None puts all rows in one group."""
    if groups is None:
        return Groups(np.zeros(rows, np.intp), np.zeros(1, np.intp))
    import pandas as pd

    if isinstance(groups, list | tuple):
        groups = np.asarray(groups, dtype=object)  # so that 7 and "7" stay apart
    codes, ids = pd.factorize(_column(groups, name))
    check_lengths(rows, **{name: codes})
    _refuse(codes < 0, name, "has no id")
    return Groups(codes, np.asarray(ids))


def as_scores(values: Any, name: str = "scores") -> Floats:
    """Scores in float64. An infinite score has a place in an order; NaN has none."""
    scores = _numbers(values, name)
    _refuse(np.isnan(scores), name, "is NaN or empty")
    return scores


def as_labels(values: Any, name: str = "labels") -> Floats:
    """Finite labels in float64."""
    labels = _numbers(values, name)
    _refuse(~np.isfinite(labels), name, "is missing or infinite")
    return labels


def check_lengths(rows: int, **columns: Array) -> None:
    for name, column in columns.items():
        if len(column) != rows:
            raise InputError(f"There are {rows:,} rows but {len(column):,} {name}. Give one a row.")


def _refuse(bad: Array, name: str, cause: str) -> None:
    if bad.any():
        raise InputError(f"{name}: row {bad.argmax() + 1:,} {cause}. Fill it in or drop the row.")


def _numbers(values: Any, name: str) -> Floats:
    column = _column(values, name)
    try:
        return np.ascontiguousarray(column, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must all be numbers: {error}.") from error


def _column(values: Any, name: str) -> Any:
    shape = np.shape(values)
    if len(shape) == 2 and shape[1] == 1:
        return np.asarray(values)[:, 0]
    if len(shape) != 1:
        raise InputError(f"{name} have shape {shape}. Give one column, with a value for each row.")
    return values
