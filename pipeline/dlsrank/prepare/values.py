"""What a dataframe's rows are worth, and whether repeats add up, as the commands decide it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dlsrank.arrays import Booleans, Floats
from dlsrank.datasets.meaning import event_weights
from dlsrank.errors import InputError
from dlsrank.prepare.columns import FRAME_NAME, Ids, arrow, find_columns
from dlsrank.readers.cells import parse_numbers
from dlsrank.readers.names import RATINGS, plain
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.raw import shown
from dlsrank.readers.roles import repeats_of

Weights = str | Mapping[str, float] | None


class Values(NamedTuple):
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

    def known(self, rows: pd.DataFrame) -> Booleans:
        """Which rows have a value, if they need one. The others are only seen."""
        return np.ones(len(rows), bool) if self.rating is None else rows[self.rating].notna().values

    def read(self, rows: pd.DataFrame) -> Floats:
        """Each row's value, or 1, times the weight of its kind. NaN where the value is missing."""
        values = np.ones(len(rows)) if self.rating is None else _numbers(rows[self.rating])
        if self.event is None:
            return values
        kinds = Ids.of(rows[self.event])
        counts = dict(zip(kinds.texts.to_pylist(), np.bincount(kinds.codes), strict=True))
        weights = event_weights(counts, self.weights, FRAME_NAME)
        return np.asarray(values * np.fromiter(weights.values(), float)[kinds.codes])


def find_log(
    frame: Any, columns: Sequence[Hashable | None], repeats: str | None, weights: Weights = None
) -> tuple[Any, Hashable, Hashable, Values]:
    """As `find_columns`, given the `columns` of the user, the item, the value and the event."""
    options = RatingsOptions(repeats=repeats, event_weights=weights)
    given = dict(zip(("user", "item", "rating", "event"), columns, strict=True))
    frame, (user, item, rating, event) = find_columns(frame, ("rating", "event"), **given)
    if plain(str(rating)) in RATINGS and not weights and given["event"] is None:
        event = None  # ratings say what users think
    if weights and event is None:
        raise InputError("There are no kinds of event to weigh. Name them with event_column.")
    named = {"rating": rating, "event": event}
    roles = {role: str(column) for role, column in named.items() if column is not None}
    return frame, user, item, Values(rating, event, weights, repeats_of(roles, options))


def _numbers(column: pd.Series) -> Floats:
    numbers, faulty = parse_numbers(arrow(column), ".")
    values = np.asarray(numbers, float)
    if (faulty := faulty | np.isinf(values)).any():
        raise InputError(
            f"{shown(str(column.iloc[faulty.argmax()]))} in the column {shown(str(column.name))} "
            "is not a finite number. Choose another rating_column, or pass rating_column='none'."
        )
    return values
