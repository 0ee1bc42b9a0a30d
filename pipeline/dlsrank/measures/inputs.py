"""Checking labels, scores and groups, and putting each group's rows together."""

from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.errors import TOO_MANY_DIGITS, InputError
from dlsrank.frame_kinds import is_arrow_like, is_lazy
from dlsrank.measures.loops import loop


class Groups(NamedTuple):
    """Row i belongs to the group `ids[codes[i]]`."""

    codes: Integers
    ids: Array

    def take(self, order: Integers) -> "Groups":
        """The groups of the same rows in another order."""
        return self if len(self.ids) == 1 else Groups(self.codes[order], self.ids)

    def only(self, rows: Array) -> "Groups":
        """The groups of some of the rows. Every group stays, even if it is left with none."""
        return Groups(self.codes[rows], self.ids)

    def arrange(self) -> tuple[Integers | slice, Integers]:
        """A stable index that puts each group's rows together, and the groups' bounds in it."""
        if (self.codes[1:] >= self.codes[:-1]).all():
            return slice(None), np.searchsorted(self.codes, np.arange(len(self.ids) + 1))
        return _counting_sort(self.codes, len(self.ids))


@loop
def _counting_sort(codes: Integers, count: int) -> tuple[Integers, Integers]:
    """A stable argsort of codes below `count`, and the bounds of each code's rows in it."""
    starts = np.zeros(count + 1, np.int64)
    for code in codes:
        starts[code + 1] += 1
    starts = starts.cumsum()
    order, free = np.empty(len(codes), np.int64), starts.copy()
    for row, code in enumerate(codes):
        order[free[code]] = row
        free[code] += 1
    return order, starts


def as_groups(groups: Any, rows: int, name: str = "groups") -> Groups:
    """Number ids of any type by first appearance. None puts all rows in one group."""
    if groups is None:
        return Groups(np.zeros(rows, np.intp), np.zeros(1, np.intp))
    import pandas as pd

    if isinstance(groups, list | tuple):
        groups = np.asarray(groups, dtype=object)  # so that 7 and "7" stay apart
    codes, ids = pd.factorize(as_column(groups, name))
    check_lengths(rows, **{name: codes})
    _refuse(codes < 0, name, "has no id")
    return Groups(codes, np.asarray(ids))


def as_scores(values: Any) -> Floats:
    """Scores in float64. An infinite score has a place in an order; NaN has none."""
    scores = as_numbers(values, "scores")
    _refuse(np.isnan(scores), "scores", "is NaN or empty")
    return scores


def as_labels(values: Any) -> Floats:
    """Finite labels in float64."""
    labels = as_numbers(values, "labels")
    _refuse(~np.isfinite(labels), "labels", "is missing or infinite")
    return labels


def check_lengths(rows: int, **columns: Array) -> None:
    for name, column in columns.items():
        if len(column) != rows:
            raise InputError(
                f"There are {rows:,} rows but {len(column):,} {name}. Give one per row."
            )


def _refuse(bad: Array, name: str, cause: str) -> None:
    if bad.any():
        raise InputError(f"{name}: row {bad.argmax() + 1:,} {cause}. Fill it in or drop the row.")


def as_numbers(values: Any, name: str) -> Floats:
    column = as_column(values, name)
    try:
        given = np.asarray(column)
        numbers = np.ascontiguousarray(column, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must all be numbers: {error}.") from error
    may_merge = given.dtype.kind in "iumM" and np.abs(numbers).max(initial=0) >= 2**53
    if may_merge and len(np.unique(numbers)) < len(np.unique(given)):
        raise InputError(f"The column of {name} {TOO_MANY_DIGITS}.")
    return numbers


def as_column(values: Any, name: str) -> Any:
    if is_lazy(values):  # computed one by one, columns may not line up
        raise InputError(
            f"The {name} are a Dask collection, and this function takes data in memory. Compute "
            "the whole dataframe first, and pass its columns."
        )
    shape = np.shape(values)
    if len(shape) == 2 and shape[1] == 1:
        return np.asarray(values)[:, 0]
    if len(shape) != 1:
        raise InputError(f"{name} have shape {shape}. Give one column, with a value for each row.")
    return np.asarray(values) if is_arrow_like(values) else values
