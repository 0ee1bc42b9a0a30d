"""Asking what repeats mean, where the name of the value's column does not tell."""

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import shown

MANY_DIFFERING = 0.02  # the share of rows above which the meaning of repeats is asked for


def differing_repeats(users: Integers, items: Integers, values: Floats) -> int:
    """How many rows, in any order, repeat a pair whose values are not all alike."""
    keys = users.astype(np.int64) << 32 | items
    _, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
    differs = np.bincount(pairs, values != values[firsts][pairs]) > 0
    return int((np.bincount(pairs) - 1)[differs].sum())


def refuse_many(differing: int, rows: int, source: str, column: str) -> None:
    if differing > max(1, MANY_DIFFERING * rows):
        raise InputError(
            f"{source}: {differing:,} of {rows:,} rows repeat a user and an item that have "
            f"another value in {shown(column)}. If the values add up, as quantities and plays do, "
            "pass --repeats sum. If the newest replaces the others, as a rating does, pass "
            "--repeats latest."
        )
