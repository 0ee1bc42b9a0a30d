"""What is known of the items, as plain arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self, get_type_hints

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.recommend.companions import Companions
from dlsrank.recommend.reach import Reach
from dlsrank.recommend.scale import RatingScale
from dlsrank.recommend.taste import Taste


class ItemSignals(NamedTuple):
    """Arrays by item code. One more code, the last, stands for any item that is unknown.

    `appeal` is an item's gain summed over its raters, a user. `places` locate items in `head`.
    """

    scale: RatingScale
    counts: Integers
    appeal: Floats
    head: Integers
    places: Integers
    ridge: float
    reach: Reach
    sharper_reach: Reach
    companions: Companions
    taste: Taste

    def to_arrays(self) -> dict[str, Array]:
        return _flattened(self)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        signals: Self = _rebuilt(cls, arrays)
        return signals


def _flattened(record: Any, prefix: str = "") -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, value in record._asdict().items():
        if isinstance(value, tuple):
            arrays |= _flattened(value, f"{prefix}{name}-")
        else:
            arrays[prefix + name] = np.atleast_1d(value)
    return arrays


def _rebuilt(kind: Any, arrays: Mapping[str, Array], prefix: str = "") -> Any:
    values = []
    for name, field in get_type_hints(kind).items():
        if hasattr(field, "_fields"):
            values.append(_rebuilt(field, arrays, f"{prefix}{name}-"))
        else:
            array = arrays[prefix + name]
            values.append(array.item() if field in (int, float) else array)
    return kind(*values)
