"""Integer codes for ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Integers


class Vocabulary:
    """Codes for ids, in order of first appearance."""

    def __init__(self) -> None:
        self._ids = pa.array([], pa.string())

    def encode(self, ids: pa.ChunkedArray) -> Array:
        encoded = pc.dictionary_encode(pa.chunked_array([self._ids, *ids.chunks]))
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
        codes, self._ids = codes[len(self._ids) :], encoded.chunks[-1].dictionary
        return codes

    def in_natural_order(self) -> tuple[pa.Array, Integers]:
        """The ids in natural order, and each code's place among them."""
        order = natural_order(self._ids)
        return self._ids.take(order), np.argsort(order).astype(np.int32)


def natural_order(ids: pa.Array) -> Array:
    """The positions that sort ids, shorter first so that 9 precedes 10."""
    keys = pa.table({"length": pc.binary_length(ids), "id": ids})
    return np.asarray(pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]))
