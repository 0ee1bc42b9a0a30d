"""Ids on their way into a store: as numbers where they can be, and in buckets by natural order."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Integers
from dlsrank.compiled import compiled
from dlsrank.ids import natural_order


def as_numbers(ids: pa.Array) -> Any:
    """Ids as a NumPy array if each is a small number or its plain spelling, and else as text.

    Numbers have the ids' natural order, and are much quicker to move, compare and hash.
    """
    with suppress(pa.ArrowInvalid):
        ids[:100].cast(pa.uint32())  # failing is slow
        numbers = ids.cast(pa.uint32()).to_numpy()
        if ids.type != pa.string():
            return numbers
        ends, text = _as_bytes(ids)
        if ((text.take(ends[:-1]) > ord("0")) | (np.diff(ends) == 1)).all():
            return numbers
    return as_text(ids)


def as_text(ids: Any) -> pa.Array:
    """Undo `as_numbers`."""
    return pc.cast(ids, pa.string())


def number_lookup(ids: pa.Array) -> Any:
    """For `looked_up`, of ids that are numbers: a table of their places, unless it is large."""
    numbers = ids.cast(pa.uint32())
    if (size := pc.max(numbers).as_py() + 1) > 8 * len(ids) + 2**20:
        return numbers
    table = np.zeros(size, np.min_scalar_type(len(ids)))
    table[numbers.to_numpy()] = np.arange(len(ids))
    return table


def looked_up(ids: Any, lookup: Any) -> Integers:
    """Each id's place, in a small type. `lookup` is all the ids, or from `number_lookup`."""
    if isinstance(lookup, np.ndarray):
        return np.asarray(lookup.take(ids))
    return np.asarray(pc.index_in(ids, lookup).to_numpy(), np.min_scalar_type(len(lookup)))


def natural_codes(ids: Any) -> tuple[pa.Array, Integers]:
    """Of text or numbers: the distinct ids as text in natural order, and each id's place there."""
    encoded = pc.dictionary_encode(ids)
    order = natural_order(distinct := encoded.dictionary.cast(pa.string()))
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return distinct.take(order), places.take(encoded.indices.to_numpy())


def places_among(marks: pa.Array, ids: Any) -> Integers:
    """How many of `marks`, which are text in natural order, are at or before each id.

    Large numbers are compared without their last few bits, so that a small table has the answer.
    """
    if isinstance(ids, pa.Array):
        return _places(*_as_bytes(marks), *_as_bytes(ids))
    numbers = marks.cast(pa.int64()).to_numpy()
    shift = max(0, int(numbers[-1]).bit_length() - 20)
    table = np.bincount(numbers >> shift).cumsum().astype(np.min_scalar_type(len(marks)))
    return np.asarray(table.take(ids >> shift, mode="clip"))


def _as_bytes(ids: pa.Array) -> tuple[Array, Array]:
    _, offsets, content = ids.buffers()
    arrays = np.frombuffer(offsets, np.int32)[ids.offset :], np.frombuffer(content or b"", np.uint8)
    for array in arrays:
        array.flags.writeable = False  # or the loop is compiled for each mixture
    return arrays[0][: len(ids) + 1], arrays[1]


@compiled
def _places(mark_ends: Array, marks: Array, ends: Array, text: Array) -> Integers:
    """Bisection. NumPy and Arrow could do this only by sorting the ids, ten times as slowly."""
    places = np.empty(len(ends) - 1, np.int32)
    for row in range(len(places)):
        start, length = ends[row], ends[row + 1] - ends[row]
        low, high = 0, len(mark_ends) - 1
        while low < high:
            middle = (low + high) >> 1
            mark = mark_ends[middle]
            lead, at = length - (mark_ends[middle + 1] - mark), 0
            while lead == 0 and at < length:
                lead = np.int64(text[start + at]) - np.int64(marks[mark + at])
                at += 1
            low, high = (low, middle) if lead < 0 else (middle + 1, high)
        places[row] = low
    return places
