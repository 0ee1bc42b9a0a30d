"""Hashes of ids' text. Stores and models keep them, so they must never change."""

from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array
from dlsrank.compiled import compiled


def text_keys(texts: Any) -> Array:
    """A 64-bit key for each text in an Arrow array or a sequence. A null counts as empty."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.cast(pa.large_string()).combine_chunks()
    if not isinstance(texts, pa.Array):
        texts = pa.array(texts, pa.large_string())
    if not len(texts):
        return np.empty(0, np.uint64)
    texts = texts.cast(pa.large_string()).fill_null("")
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return scramble(_fnv1a(bounds, np.frombuffer(content or b"", np.uint8)))


def seeded(keys: Array, *seeds: int) -> Array:
    """A random 64-bit number for each key, which depends on that key and the seeds alone."""
    salt = np.random.SeedSequence([seed % 2**64 for seed in seeds]).generate_state(1, np.uint64)
    return scramble(keys ^ salt)


def scramble(keys: Array) -> Array:
    """The finaliser of SplitMix64: every bit of a key moves every bit of the result."""
    keys = (keys ^ keys >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ keys >> 31)


@compiled
def _fnv1a(bounds: Array, content: Array) -> Array:
    keys = np.full(len(bounds) - 1, 0xCBF29CE484222325, np.uint64)
    for row in range(len(keys)):
        for position in range(bounds[row], bounds[row + 1]):
            keys[row] = (keys[row] ^ np.uint64(content[position])) * np.uint64(0x100000001B3)
    return keys
