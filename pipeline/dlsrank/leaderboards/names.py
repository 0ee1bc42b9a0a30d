"""The items' ids: numbering them as they come, and what a user should be warned of."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Integers
from dlsrank.ids import respelled
from dlsrank.readers.formats.raw import listed, shown

_NAMED_GROUPS, _NAMED_ITEMS = 10, 5


class Entrants:
    """A `Lookup` that takes any id. Spellings that look the same, and 7 and 7.0, are one item."""

    def __init__(self) -> None:
        self._spellings = pa.array([], pa.string())
        self._places: Integers = np.array([-1])  # of each spelling, and last of an empty cell
        self._by_look: dict[str, int] = {}

    @property
    def ids(self) -> pa.Array:
        """Each item as it was first spelled."""
        return self._spellings.take(np.unique(self._places[:-1], return_index=True)[1])

    def __call__(self, ids: pa.Array) -> Integers:
        found = pc.index_in(ids, self._spellings)
        if len(new := ids.filter(found.is_null()).drop_null().unique()):
            spellings = respelled(new).tolist()
            looks = (" ".join(unicodedata.normalize("NFC", text).split()) for text in spellings)
            places = [self._by_look.setdefault(look, len(self._by_look)) for look in looks]
            self._places = np.concatenate([self._places[:-1], places, [-1]])
            self._spellings = pa.concat_arrays([self._spellings, new])
            found = pc.index_in(ids, self._spellings)
        return np.asarray(self._places[np.asarray(found.fill_null(-1))])


def cautions(board: pd.DataFrame) -> list[str]:
    notes = [_groups_apart(board), _lookalikes(board["item"])]
    if board["comparisons"].median() < 1:
        notes.append(
            "The weights leave most items less than one comparison, so the prior decides their "
            "scores. A weight counts comparisons: scale the weights to a mean of 1."
        )
    return list(filter(None, notes))


def _groups_apart(board: pd.DataFrame) -> str | None:
    if (count := board["group"].max()) == 1:
        return None
    lines = [
        f"These {count:,} groups never met, so their scores cannot be compared. Each is ranked on "
        "its own, and the column group tells them apart."
    ]
    for group, items in board[board["group"] <= _NAMED_GROUPS].groupby("group")["item"]:
        more = f" and {len(items) - _NAMED_ITEMS:,} more" * (len(items) > _NAMED_ITEMS)
        lines.append(f"  {group}: {', '.join(map(shown, items.head(_NAMED_ITEMS)))}{more}")
    return "\n".join(lines + ["  ..."] * int(count > _NAMED_GROUPS))


def _lookalikes(items: pd.Series) -> str | None:
    """They are not merged, since some ids do differ by case alone."""
    keys = items.astype(str).str.normalize("NFKC").str.casefold().str.rstrip(". ")
    alike = items[keys[keys.duplicated(keep=False)].sort_values(kind="stable").index]
    if alike.empty:
        return None
    return (
        f"These ids are nearly the same, and are ranked as different items: {listed(list(alike))}. "
        "Where two mean one item, spell them alike."
    )
