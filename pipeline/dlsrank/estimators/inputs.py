"""NumPy, SciPy sparse, pandas and Dask inputs, as streams of blocks."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from sklearn.utils.validation import check_array, column_or_1d

from dlsrank.arrays import Array, Floats
from dlsrank.blocks import Block
from dlsrank.cluster import placement
from dlsrank.cluster.collections import computed, from_collections
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_frame, is_indexed_frame, is_lazy
from dlsrank.readers.tables import TableReader, open_table
from dlsrank.rows import Rows, chunk_rows
from dlsrank.storage.workspace import Workspace
from dlsrank.training import plan
from dlsrank.training.inputs.columns import (
    Columns,
    check_dense_width,
    check_features,
    check_sparse_features,
    checked_rows,
    choose_columns,
    forgotten_groups,
    read_features,
)
from dlsrank.training.inputs.sources import dates_in
from dlsrank.training.inputs.staging import stage_dataset, stage_table
from dlsrank.training.methods.sparse import may_stay_sparse
from dlsrank.training.options import Roles
from dlsrank.training.settings import Settings

# From X, or one partition of it, to its blocks of features.
FeatureReader: TypeAlias = Callable[[Any], Iterator[Floats]]


class ArraySource:
    """A `training.fit.LabelledSource` of an estimator's arguments: X, and the values beside it."""

    def __init__(self, given: dict[str, Any], ids: tuple[str, ...]) -> None:
        """`ids` names the columns of a dataframe that are not features."""
        self._given, self._ids, X = given, ids, given["X"]
        self.columns, self._dates = Columns([], []), {}
        self.features: FeatureReader = matrix_blocks
        if is_frame(X):
            reader = open_frame(X)
            self.columns = choose_columns(reader, Roles(ids=ids))
            self._dates = dates_in(reader, self.columns)
            self.features = partial(frame_blocks, self.columns, self._dates)
        elif is_lazy(X):
            as_matrix(X)
        else:
            check_not_records(X)
        if left_out := ", ".join(self.columns.id_like):
            warnings.warn(f"Left out, since they look like ids: {left_out}", stacklevel=4)

    def sparse_rows(self, settings: Settings) -> Rows | None:
        X = self._given["X"]
        if scipy.sparse.issparse(X) and X.ndim == 2 and may_stay_sparse(X.shape, X.nnz, settings):
            given = dict(zip(self._given, computed(**self._given), strict=True))
            (rows,) = labelled(lambda matrix: iter([as_sparse(matrix)]), given, "The input")
            return rows
        return None

    def table(
        self, work: Workspace, settings: Settings | None = None, keep_order: bool = False
    ) -> Table:
        shape: Any = getattr(self._given["X"], "shape", ())
        if settings and len(shape) == 2 and isinstance(shape[0], int):  # Dask may not know it
            plan.check_rows(shape[0], len(self.columns.features) or shape[1], settings)
        rows = read_together(self._given, partial(labelled, self.features), work.root, keep_order)
        return self.staged(rows, work, settings)

    def staged(self, rows: Dataset[Rows], work: Workspace, settings: Settings | None) -> Table:
        """The `Table` of the rows that `read_together` read from X."""
        X, columns = self._given["X"], self.columns
        if is_lazy(X):
            width = len(columns.features) or X.shape[1]
            grouped = self._given.get("groups") is not None
            return stage_dataset(rows, columns, width, grouped, work)
        in_memory = isinstance(X, np.ndarray | pd.DataFrame) and not isinstance(X, np.memmap)
        return stage_table(plan.while_it_fits(rows.blocks(), settings), columns, work, in_memory)

    def group_notes(self) -> list[str]:
        if self._given["groups"] is not None or not is_frame(X := self._given["X"]):
            return []
        names = [name for name in map(str, X.columns) if name not in self._ids]
        return forgotten_groups(names, self.columns.features, "groups=X[{!r}]")

    def describe(self) -> dict[str, object]:
        return {"dates": self._dates}


def check_groups(X: Any, groups: Any) -> None:
    """Refuse the groups' sizes, which LightGBM and XGBoost take, in place of each row's group."""
    if groups is None or is_lazy(X) or is_lazy(groups):
        return
    sizes, rows = np.asarray(groups), X.shape[0] if hasattr(X, "shape") else len(X)
    if sizes.ndim == 1 and sizes.dtype.kind in "iuf" and len(sizes) < rows == sizes.sum():
        raise InputError(
            f"groups holds the sizes of {len(sizes):,} groups, but must give each row's group. "
            "Pass numpy.repeat(range(len(sizes)), sizes)."
        )


def check_not_records(X: Any) -> None:
    if type(X[0] if isinstance(X, list | tuple) and X else X) is dict:
        raise InputError(
            "X must be an array or a dataframe, not dicts. Pass pandas.DataFrame of a list of rows."
        )


def open_frame(frame: Any) -> TableReader:
    """As in scikit-learn, the index is not a feature."""
    return open_table(frame.reset_index(drop=True) if is_indexed_frame(frame) else frame)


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


def read_together(
    columns: dict[str, Any],
    convert: Callable[[dict[str, Any], str], Iterable[Block]],
    folder: str,
    keep_order: bool = False,
) -> Dataset[Block]:
    """The blocks that `convert` makes of `columns["X"]` and the values beside each of its rows.

    A Dask X is read at once, and stays on the workers or is spilled in `folder`. Any other is
    converted as it is read.
    """
    if not is_lazy(columns["X"]):
        given = dict(zip(columns, computed(**columns), strict=True))
        return Dataset.from_chunks([Chunk(given, 0)]).flat_map(convert, "The input")
    sizes = chunk_rows(columns["X"].shape[1]), f"{folder}/rows", placement.MEMORY_BYTES
    return from_collections(columns, partial(_in_partition, convert), *sizes, keep_order=keep_order)


def labelled(features: FeatureReader, columns: dict[str, Any], place: str) -> Iterator[Rows]:
    """Blocks of `Rows` from the columns X, y, and any groups, sample_weight and positions."""
    groups, weights, positions = map(columns.get, ("groups", "sample_weight", "positions"))
    given = {
        "y": as_numbers(columns["y"], "y"),
        "groups": None if groups is None else as_ids(groups, "groups"),
        "sample_weight": None if weights is None else as_numbers(weights, "sample_weight"),
        "positions": None if positions is None else as_numbers(positions, "positions"),
    }
    done = 0
    for block in features(columns["X"]):
        span = slice(done, done + block.shape[0])
        _check_lengths(given, span.stop, exactly=False)
        beside: Any = [None if values is None else values[span] for values in given.values()]
        yield checked_rows(block, beside[0], beside[1], beside[2], place, done, beside[3])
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
