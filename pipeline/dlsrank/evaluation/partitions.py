"""How many rows an evaluation gives to one task."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Integers
from dlsrank.cluster import placement
from dlsrank.cluster.dataset import Dataset

CHUNK_ROWS = 1_000_000  # about 150 MB while they are measured
_COPIES = 4  # measuring copies its rows, so fewer of them stay in memory


def gathered(tables: Iterable[pa.Table], url: str) -> Dataset[pa.Table]:
    return Dataset.from_stream(tables, CHUNK_ROWS, url, memory_bytes())


def memory_bytes() -> int:
    return placement.MEMORY_BYTES // _COPIES


def chunks_for(rows: int) -> int:
    """How many chunks this many rows fill."""
    return max(1, -(-rows // CHUNK_ROWS))


def pack(sizes: Integers) -> Integers:
    """A bucket for each of some groups. Consecutive ones share, up to about a chunk's rows."""
    return (np.cumsum(sizes) - sizes) // CHUNK_ROWS


def bucket_of(column: str, count: int, table: pa.Table) -> Integers:
    from dlsrank.hashing import text_keys  # it needs numba, which one bucket does without

    return text_keys(table[column]) % count
