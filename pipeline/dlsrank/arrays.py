"""Names for the array types that signatures share, and runs of positions in arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Booleans: TypeAlias = NDArray[np.bool_]


def offsets_of(counts: Array) -> Integers:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=offsets[1:])
    return offsets


def runs(starts: Integers, counts: Integers) -> Integers:
    """`counts[r]` consecutive numbers from each of `starts`."""
    offsets = offsets_of(counts)
    return np.asarray(np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(counts))
