"""Integer codes for ids, and their natural order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Integers
from dlsrank.compiled import compiled


class Vocabulary:
    """Codes for ids, in order of first appearance."""

    def __init__(self) -> None:
        self._ids = pa.array([], pa.string())

    def encode(self, ids: pa.ChunkedArray) -> Array:
        encoded = pc.dictionary_encode(pa.chunked_array([self._ids, *ids.chunks]))
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
        codes, self._ids = codes[len(self._ids) :], encoded.chunks[-1].dictionary
        return codes


def natural_codes(ids: pa.Array) -> tuple[pa.Array, Integers]:
    """The distinct ids in natural order, and each id's place among them."""
    encoded = ids.dictionary_encode()
    places = np.empty(len(order := natural_order(encoded.dictionary)), np.int32)
    places[order] = np.arange(len(order))
    return encoded.dictionary.take(order), places.take(encoded.indices.to_numpy())


def natural_order(ids: pa.Array) -> Array:
    """The positions that sort ids, shorter first so that 9 precedes 10."""
    keys = pa.table({"length": pc.binary_length(ids), "id": ids})
    return np.asarray(pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]))


def places_among(marks: pa.Array, ids: pa.Array) -> Integers:
    """How many of `marks`, which are in natural order, are at or before each id."""
    return _places(*_as_bytes(marks), *_as_bytes(ids))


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
