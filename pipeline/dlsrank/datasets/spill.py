"""Sorting ratings by user and item on disk, so that memory holds only the ids and one block."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Integers
from dlsrank.datasets.shuffle import read_bucket, write_run
from dlsrank.storage import paths
from dlsrank.storage.ratings import even_bounds

ROW = np.dtype([("user", np.int32), ("item", np.int32), ("rating", float), ("time", float)])
BLOCK_ROWS = 1_000_000
_PACKED_ROW = pa.binary(ROW.itemsize)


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
        """The ids, shorter first so that 9 precedes 10, and each code's place among them."""
        keys = pa.table({"length": pc.binary_length(self._ids), "id": self._ids})
        order = pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]).to_numpy()
        return self._ids.take(order), np.argsort(order).astype(np.int32)


class Spill:
    """Rows in a file."""

    def __init__(self, file: Any) -> None:
        self._file, self.n_rows = file, 0

    def append(self, rows: Array) -> None:
        self._file.seek(self.n_rows * ROW.itemsize)
        self._file.write(rows.view(np.uint8))
        self.n_rows += len(rows)

    def clear(self) -> None:
        self.n_rows = self._file.truncate(0)

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Array]:
        stop = self.n_rows if stop is None else stop
        for first in range(start, stop, BLOCK_ROWS):
            rows = np.empty(min(BLOCK_ROWS, stop - first), ROW)
            self._file.seek(first * ROW.itemsize)
            self._file.readinto(rows.view(np.uint8))
            yield rows


@contextmanager
def open_spill(folder: str | None) -> Iterator[Spill]:
    """The file has no name, so even a killed job leaves nothing behind."""
    with tempfile.TemporaryFile(dir=folder) as file:
        yield Spill(file)


def by_user(
    spill: Spill, user_codes: Integers, item_codes: Integers, folder: str
) -> Iterator[Array]:
    """Yield blocks of whole users under these new codes, sorted by user, item and file order.

    The rows move from the spill to runs in `folder`, which is removed afterwards.
    """
    counts = np.zeros(len(user_codes), np.int64)
    for rows in spill.blocks():
        counts[user_codes] += np.bincount(rows["user"], minlength=len(counts))
    sizes = np.diff(even_bounds(counts, -(-spill.n_rows // BLOCK_ROWS)))
    bucket_of = np.repeat(np.arange(len(sizes)), sizes)
    runs = []
    for index, rows in enumerate(spill.blocks()):
        rows["user"], rows["item"] = user_codes[rows["user"]], item_codes[rows["item"]]
        packed = pa.Array.from_buffers(
            _PACKED_ROW, len(rows), [None, pa.py_buffer(rows.view("u1"))]
        )
        table, buckets = pa.table({"row": packed}), bucket_of[rows["user"]]
        runs.append(write_run(f"{folder}/{index}", table, buckets, len(sizes)))
    spill.clear()
    for bucket in range(len(sizes)):
        packed = read_bucket(runs, bucket)["row"].combine_chunks()
        rows = np.frombuffer(packed.buffers()[1], ROW, len(packed))
        yield rows.take(np.argsort(pair_keys(rows), kind="stable"))
    paths.remove(folder)


def pair_keys(rows: Array) -> Array:
    return np.asarray(rows["user"].astype(np.int64) << 32 | rows["item"])
