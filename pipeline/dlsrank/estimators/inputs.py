"""NumPy, SciPy sparse, pandas and Dask inputs, as streams of blocks."""

from collections.abc import Iterator
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from sklearn.utils.validation import check_array, column_or_1d

from dlsrank.arrays import Array, Floats
from dlsrank.cluster.tasks import stream
from dlsrank.errors import InputError
from dlsrank.readers.tables import TableReader, open_table
from dlsrank.storage.tables import chunk_rows
from dlsrank.training.columns import check_dense_width, check_features


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def open_frame(frame: Any) -> TableReader:
    """As in scikit-learn, the index is no feature."""
    return open_table(frame.reset_index(drop=True) if hasattr(frame, "reset_index") else frame)


def as_matrix(data: Any) -> Any:
    """A checked two-dimensional array: dense, CSR or Dask. NaN marks a missing value."""
    if not dask.is_dask_collection(data):
        types = [np.float64, np.float32]
        data = check_array(data, "csr", dtype=types, ensure_all_finite=False, input_name="X")
    elif data.ndim != 2:
        raise InputError(f"X must have two dimensions, not {data.ndim}.")
    check_dense_width(data.shape[1], "X")
    return data


def matrix_blocks(matrix: Any, rows: int | None = None) -> Iterator[Floats]:
    """Dense blocks of at most `rows` rows of what `as_matrix` returned."""
    rows, done = rows or chunk_rows(matrix.shape[1]), 0
    lazy = dask.is_dask_collection(matrix)
    for piece in _pieces(matrix.rechunk({1: -1})) if lazy else [matrix]:
        for start in range(0, piece.shape[0], rows):
            block = piece[start : start + rows]
            block = block.toarray() if scipy.sparse.issparse(block) else block
            check_features(block, (), "X", done)
            yield block
            done += len(block)


class Column:
    """Labels, groups or weights, handed out in step with the features however each is cut."""

    def __init__(self, values: Any, name: str) -> None:
        if isinstance(values, str):
            raise InputError(f"{name} takes a value for each row, not the name {values!r}.")
        self._name, self._held = name, np.empty(0)
        pieces = _pieces(values) if dask.is_dask_collection(values) else [values]
        self._pending = (column_or_1d(np.asarray(p), input_name=name, warn=True) for p in pieces)

    def numbers(self, count: int) -> Floats:
        try:
            values = self._take(count)
            return np.asarray(np.where(pd.isna(values), np.nan, values.astype(np.float64)))
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{self._name} must hold numbers, none missing: {error}") from error

    def ids(self, count: int) -> pa.Array:
        values = self._take(count)
        try:
            return pa.array(values, from_pandas=True).cast(pa.string())
        except (pa.ArrowException, OverflowError):  # a mix of types, or unusual ones
            return pa.array(list(map(str, values)), mask=pd.isna(values))

    def check_spent(self) -> None:
        if len(self._held) or any(len(piece) for piece in self._pending):
            raise self._mismatch("more")

    def _take(self, count: int) -> Array:
        while len(self._held) < count:
            if (piece := next(self._pending, None)) is None:
                raise self._mismatch("fewer")
            self._held = np.concatenate([self._held, piece]) if len(self._held) else piece
        taken, self._held = self._held[:count], self._held[count:]
        return taken

    def _mismatch(self, relation: str) -> InputError:
        return InputError(
            f"{self._name} has {relation} values than X has rows: inconsistent numbers of samples."
        )


def _pieces(collection: Any) -> Iterator[Any]:
    return stream(np.ravel(np.asarray(collection.to_delayed(), dtype=object)))
