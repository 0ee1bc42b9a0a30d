"""NumPy, SciPy sparse, pandas and Dask inputs, as streams of blocks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from sklearn.utils.validation import check_array, column_or_1d

from dlsrank.arrays import Array, Floats
from dlsrank.blocks import Block
from dlsrank.cluster.collections import MEMORY_BYTES, computed, from_collections, is_lazy
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.errors import InputError
from dlsrank.readers.tables import TableReader, open_table
from dlsrank.rows import Rows, chunk_rows
from dlsrank.storage.workspace import scratch
from dlsrank.training.inputs.columns import (
    Columns,
    check_dense_width,
    check_features,
    check_sparse_features,
    checked_rows,
    read_features,
)

# From X, or one partition of it, to its blocks of features.
FeatureReader: TypeAlias = Callable[[Any], Iterator[Floats]]


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and getattr(data, "ndim", 2) == 2  # a Dask series has columns


def open_frame(frame: Any) -> TableReader:
    """As in scikit-learn, the index is no feature."""
    return open_table(frame.reset_index(drop=True) if hasattr(frame, "reset_index") else frame)


def frame_blocks(columns: Columns, dates: dict[str, str], frame: Any) -> Iterator[Floats]:
    reader = open_frame(frame)
    reader.trained_form = lambda name, _, form: dates.get(name, form)  # alike in all partitions
    return (features for features, _ in read_features(reader, columns))


def as_matrix(data: Any) -> Any:
    """A checked two-dimensional array: dense, CSR or Dask. NaN marks a missing value."""
    if not is_lazy(data):
        types = [np.float64, np.float32]
        data = check_array(data, "csr", dtype=types, ensure_all_finite=False, input_name="X")
    elif data.ndim != 2:
        raise InputError(f"X must have two dimensions, not {data.ndim}.")
    check_dense_width(data.shape[1], "X")
    return data


def as_sparse(data: Any) -> Any:
    """A SciPy sparse matrix of any width as a checked CSR array. NaN marks a missing value."""
    matrix = check_array(data, "csr", dtype=np.float64, ensure_all_finite=False, input_name="X")
    matrix = scipy.sparse.csr_array(matrix)
    check_sparse_features(matrix, (), "X", 0)
    return matrix


def matrix_blocks(data: Any, rows: int | None = None) -> Iterator[Floats]:
    """Dense blocks of at most `rows` rows of an array in memory."""
    matrix = as_matrix(data)
    rows = rows or chunk_rows(matrix.shape[1])
    for start in range(0, matrix.shape[0], rows):
        block = matrix[start : start + rows]
        block = block.toarray() if scipy.sparse.issparse(block) else block
        check_features(block, (), "X", start)
        yield block


@contextmanager
def read_together(
    columns: dict[str, Any],
    convert: Callable[[dict[str, Any], str], Iterable[Block]],
    keep_order: bool = False,
) -> Iterator[Dataset[Block]]:
    """The blocks that `convert` makes of `columns["X"]` and the values beside each of its rows.

    A Dask X is read at once, and stays on the workers. Any other is converted as it is read.
    """
    if not is_lazy(columns["X"]):
        given = dict(zip(columns, computed(**columns), strict=True))
        yield Dataset.from_chunks([Chunk(given, 0)]).flat_map(convert, "The input")
        return
    with scratch() as folder:
        sizes = chunk_rows(columns["X"].shape[1]), f"{folder}/rows", MEMORY_BYTES
        named = partial(_in_partition, convert)
        yield from_collections(columns, named, *sizes, keep_order=keep_order)


def labelled(features: FeatureReader, columns: dict[str, Any], place: str) -> Iterator[Rows]:
    """For `read_together`, from the columns X, y, and any groups and sample_weight."""
    groups, weights = columns.get("groups"), columns.get("sample_weight")
    given = {
        "y": as_numbers(columns["y"], "y"),
        "groups": None if groups is None else as_ids(groups, "groups"),
        "sample_weight": None if weights is None else as_numbers(weights, "sample_weight"),
    }
    done = 0
    for block in features(columns["X"]):
        span = slice(done, done + block.shape[0])
        _check_lengths(given, span.stop, exactly=False)
        beside: Any = [None if values is None else values[span] for values in given.values()]
        yield checked_rows(block, beside[0], beside[1], beside[2], place, done)
        done = span.stop
    _check_lengths(given, done, exactly=True)


def as_numbers(values: Any, name: str) -> Floats:
    column = _as_column(values, name)
    try:
        return np.asarray(np.where(pd.isna(column), np.nan, column.astype(np.float64)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, none missing: {error}") from error


def as_ids(values: Any, name: str) -> pa.Array:
    column = _as_column(values, name)
    try:
        return pa.array(column, from_pandas=True).cast(pa.string())
    except (pa.ArrowException, OverflowError):  # a mix of types, or unusual ones
        return pa.array(list(map(str, column)), mask=pd.isna(column))


def _as_column(values: Any, name: str) -> Array:
    if np.isscalar(values):
        raise InputError(f"{name} takes a value for each row, not the one value {values!r}.")
    column = np.asarray(values)
    if column.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} should be a 1d array, with a value per row, not {column.shape}.")
    return np.asarray(column_or_1d(column, warn=True))


def _check_lengths(columns: dict[str, Any], rows: int, exactly: bool) -> None:
    for name, values in columns.items():
        if values is not None and (len(values) < rows or (exactly and len(values) > rows)):
            raise InputError(
                f"{name} has {'fewer' if len(values) < rows else 'more'} values than X has rows: "
                "inconsistent numbers of samples."
            )


def _in_partition(convert: Callable[..., Any], columns: dict[str, Any], partition: str) -> Any:
    return convert(columns, f"The input's {partition}")
