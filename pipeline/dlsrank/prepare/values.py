"""What a dataframe's rows are worth, and whether repeats add up, as the commands decide it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dlsrank.arrays import Booleans, Floats
from dlsrank.cluster.collections import is_lazy
from dlsrank.datasets.log.values import event_weights, weighed
from dlsrank.errors import InputError
from dlsrank.prepare.columns import FRAME_NAME, Ids, arrow, find_columns
from dlsrank.readers.formats.raw import shown
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.schema.cells import parse_numbers
from dlsrank.readers.schema.names import RATINGS, plain
from dlsrank.readers.schema.roles import repeats_of

Weights = str | Mapping[str, float] | None


class Worth(NamedTuple):
    """The columns of values and of kinds of event, where the frame has them."""

    rating: Hashable | None
    event: Hashable | None
    weights: Weights
    repeats: str | None  # None where the column's name does not tell

    @property
    def summed(self) -> bool:
        return self.repeats == "sum"

    @property
    def columns(self) -> list[Hashable]:
        return [name for name in (self.rating, self.event) if name is not None]

    @property
    def needed(self) -> list[Hashable]:
        """The column without whose value a row is only seen. A view has none, and counts once."""
        return self.columns if self.event is None else []

    def known(self, rows: pd.DataFrame) -> Booleans:
        return np.asarray(rows[self.needed].notna().all(axis=1), bool)

    def read(self, rows: pd.DataFrame) -> Floats:
        """Each row's value, or 1, times the weight of its kind. NaN where it is only seen."""
        values = np.ones(len(rows)) if self.rating is None else _numbers(rows[self.rating])
        if self.event is None:
            return values
        kinds = Ids.of(rows[self.event])
        counts = dict(zip(kinds.texts.to_pylist(), np.bincount(kinds.codes), strict=True))
        weights = event_weights(counts, self.weights, FRAME_NAME)
        factors = np.fromiter(weights.values(), float)[kinds.codes]
        return weighed(np.nan_to_num(values, nan=1.0), factors)


def find_log(
    frame: Any, columns: Sequence[Hashable | None], repeats: str | None, weights: Weights = None
) -> tuple[Any, Hashable, Hashable, Worth]:
    """As `find_columns`, given the `columns` of the user, the item, the value and the event.

    The frame comes without its rows that have no user, or in a summed log no item.
    """
    options = RatingsOptions(repeats=repeats, event_weights=weights)
    given = dict(zip(("user", "item", "rating", "event"), columns, strict=True))
    frame, (user, item, rating, event) = find_columns(frame, ("rating", "event"), **given)
    if plain(str(rating)) in RATINGS and not weights and given["event"] is None:
        event = None  # ratings say what users think
    if weights and event is None:
        raise InputError("There are no kinds of event to weigh. Name them with event_column.")
    named = {"rating": rating, "event": event}
    roles = {role: [str(column)] for role, column in named.items() if column is not None}
    values = Worth(rating, event, weights, repeats_of(roles, options.repeats))
    for ids in (user, item) if values.summed else (user,):
        frame = _filled(frame, ids)
    return frame, user, item, values


def _filled(frame: Any, column: Hashable) -> Any:
    ids = frame[column]
    if isinstance(ids.dtype, np.dtype) and ids.dtype.kind in "iu":
        return frame
    is_filled = ids.notnull() & ~ids.isin([""]) if ids.dtype.kind in "OU" else ids.notnull()
    return frame[is_filled] if is_lazy(frame) or not is_filled.all() else frame


def _numbers(column: pd.Series) -> Floats:
    numbers, faulty = parse_numbers(arrow(column), ".")
    values = np.asarray(numbers, float)
    if (faulty := faulty | np.isinf(values)).any():
        raise InputError(
            f"{shown(str(column.iloc[faulty.argmax()]))} in the column {shown(str(column.name))} "
            "is not a finite number. Choose another rating_column, or pass rating_column='none'."
        )
    return values
