"""Inputs whose columns have types already: Parquet files, dataframes and Arrow tables."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_arrow_like, is_frame, is_indexed_frame, is_lazy, is_sparse_matrix
from dlsrank.readers.files import limits
from dlsrank.readers.files.listing import InputFile, reading
from dlsrank.readers.formats.raw import RawRows
from dlsrank.readers.schema.cells import from_pandas
from dlsrank.readers.schema.names import positions_of

_NAMELESS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_INT96_UNIT = "us"  # in nanoseconds, times after 2262 would wrap around


class ParquetParser:
    has_header = True

    def __init__(self, file: InputFile) -> None:
        self._file, self.name = file, file.name
        self.notes: list[str] = []
        with file.open() as stream:
            parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit=_INT96_UNIT)
        metadata, self._schema = parquet.metadata, parquet.schema_arrow
        self.index, self._ranges = _stored_index(self._schema, metadata.num_rows)
        self.columns = _checked(self.name, [*self._schema.names, *self._ranges])
        self.group_rows = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]

    def type_of(self, column: str) -> pa.DataType:
        return pa.int64() if column in self._ranges else self._schema.field(column).type

    def raw_rows(
        self, columns: Sequence[str], groups: range | None = None, rows: int | None = None
    ) -> Iterator[RawRows]:
        """A given number of `rows` in a block is for a look at the head, and reads little more."""
        groups = range(len(self.group_rows)) if groups is None else groups
        wanted = _stored(columns, self._ranges, self.columns)
        # Each column has a buffer, and filling one is a request to an object store.
        ahead = max(2**16, 0 if rows else limits.BLOCK_BYTES // len(wanted))
        rows = rows or _batch_rows(columns)
        with self._file.open() as stream:
            parquet = pq.ParquetFile(
                stream, buffer_size=ahead, pre_buffer=False, coerce_int96_timestamp_unit=_INT96_UNIT
            )
            batches = (
                batch
                for group in groups  # Arrow keeps whatever it has read until one call ends
                for batch in parquet.iter_batches(rows, [group], wanted, use_threads=False)
            )
            before = sum(self.group_rows[: groups.start])
            yield from _numbered(self.name, batches, columns, before, self._ranges)


class FrameParser:
    """An Arrow table, or whatever `as_frame` takes. A named index counts among the columns."""

    has_header = True
    name = "the dataframe"

    def __init__(self, frame: Any) -> None:
        self.notes: list[str] = []
        self._ranges: dict[str, range] = {}
        if isinstance(frame, pa.Table | pa.RecordBatch):
            self.index, self._ranges = _stored_index(frame.schema, len(frame))
            self.frame, names = pa.table(frame), [*frame.column_names, *self._ranges]
        elif is_indexed_frame(frame := as_frame(frame)):
            levels = getattr(frame.index, "names", [frame.index.name])
            named = all(level is not None and level not in frame.columns for level in levels)
            self.frame = frame.reset_index() if named else frame
            self.index, names = list(map(str, levels)) if named else [], list(self.frame.columns)
        else:
            raise InputError(
                f"Cannot read a {type(frame).__name__}. Pass a path, a pandas, Dask or polars "
                "dataframe (a lazy polars frame once collected), an Arrow table, or a SciPy sparse "
                "matrix of users by items."
            )
        self.columns = _checked(self.name, [str(name) for name in names])
        self.labels = {str(name): name for name in names}

    def type_of(self, column: str) -> pa.DataType:
        if column in self._ranges:
            return pa.int64()
        cells = self.frame[self.labels[column]]
        if isinstance(cells, pa.ChunkedArray):
            return cells.type
        kind = next(_tables(cells.to_frame()), pa.table([pa.nulls(0)], [column]))[0].type
        if pa.types.is_dictionary(kind):  # later partitions may have more categories
            return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        return kind

    def raw_rows(self, columns: Sequence[str], before: int = 0) -> Iterator[RawRows]:
        batches = self._batches(_stored(columns, self._ranges, self.columns))
        return _numbered(self.name, batches, columns, before, self._ranges)

    def table(self) -> pa.Table:
        """All rows at once."""
        parts = [pa.table(raw.columns, self.columns) for raw in self.raw_rows(self.columns)]
        empty = pa.table([pa.nulls(0)] * len(self.columns), self.columns)
        return pa.concat_tables([empty, *parts], promote_options="permissive")

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        rows = _batch_rows(columns)
        if isinstance(self.frame, pa.Table):
            yield from self.frame.select(columns).to_batches(rows)
            return
        for table in _tables(self.frame[[self.labels[column] for column in columns]]):
            yield from table.to_batches(rows)


def as_frame(data: Any) -> Any:
    """Another library's frame or series as that of pandas. Anything else is returned as it is.

    Arrow's protocol covers polars and its like. A SciPy sparse matrix of users by items gives a
    row for each stored entry, with its row and column numbers as the ids.
    """
    if is_sparse_matrix(data):
        return _entries(data).to_pandas()
    if not is_arrow_like(data):
        return data
    import pandas as pd

    is_series = not hasattr(data, "schema") and not is_frame(data)
    name = getattr(data, "name", None) or None if is_series else None
    table = pa.table({"": pa.chunked_array(data)}) if is_series else pa.table(data)
    # With gaps, whole numbers would become floats, which merge long ids.
    gapped = {c.type for c in table.columns if c.null_count and pa.types.is_integer(c.type)}
    frame = table.cast(pa.schema(map(_plain_field, table.schema), table.schema.metadata)).to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if kind in gapped else None,
        date_as_object=False,
    )
    return frame[""].rename(name) if is_series else frame


def _plain_field(field: pa.Field) -> pa.Field:
    """polars exports views of strings and unsigned codes, which pandas does not take."""
    if pa.types.is_dictionary(kind := field.type):
        values = _plain_field(field.with_type(kind.value_type)).type
        return field.with_type(pa.dictionary(pa.int32(), values, kind.ordered))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_plain_field(kind.value_field)))
    return field.with_type(pa.large_string()) if pa.types.is_string_view(kind) else field


def matrix_market(file: InputFile) -> FrameParser:
    """The entries of a Matrix Market file, with the ids that it spells, which start at 1."""
    from scipy import io as scipy_io
    from scipy import sparse

    with reading(file.name):
        matrix = sparse.coo_array(scipy_io.mmread(io.BytesIO(b"".join(file.blocks()))))
        parser = FrameParser(_entries(matrix, first=1))
    parser.name = file.name
    return parser


def _entries(matrix: Any, first: int = 0) -> pa.Table:
    """A matrix of ones says only who had what, so it has no column of values."""
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    if matrix.format == "bsr":  # its blocks are padded with zeros, which are no ratings
        entries.eliminate_zeros()
    ids = {
        "user": entries.row.astype(np.int64) + first,
        "item": entries.col.astype(np.int64) + first,
    }
    return pa.table(ids | ({} if (entries.data == 1).all() else {"value": entries.data}))


def _tables(frame: Any) -> Iterator[pa.Table]:
    if not is_lazy(frame):
        return _converted({"frame": frame})
    from dlsrank.cluster.collections import read_in_order  # Dask is slow to import

    return read_in_order({"frame": frame}, _converted, _batch_rows(frame.columns))


def _converted(given: dict[str, Any], _: str = "") -> Iterator[pa.Table]:
    frame = given["frame"]
    names, rows = list(map(str, frame.columns)), _batch_rows(frame.columns)
    for start in range(0, len(frame), rows):
        yield pa.table([from_pandas(c) for _, c in frame.iloc[start : start + rows].items()], names)


def _stored_index(schema: pa.Schema, rows: int) -> tuple[list[str], dict[str, range]]:
    """The names of pandas' index, and the values of those that its metadata alone holds."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in levels
        if isinstance(level, dict) and level["name"] not in (None, *schema.names)
    }
    # A filtered table keeps its old metadata, whose range then no longer fits the rows.
    ranges = {name: values for name, values in ranges.items() if len(values) == rows}
    return [*(level for level in levels if isinstance(level, str)), *ranges], ranges


def _stored(wanted: Sequence[str], ranges: dict[str, range], columns: list[str]) -> list[str]:
    """The stored columns to read for `wanted`. One at least is needed, to count the rows."""
    return [name for name in dict.fromkeys(wanted) if name not in ranges] or columns[:1]


def _checked(name: str, columns: list[str]) -> list[str]:
    limits.check_width(name, len(columns))
    positions_of(name, columns, columns)  # refuses a repeated name
    return [column for column in columns if not _NAMELESS_INDEX.fullmatch(column)]


def _batch_rows(columns: Sequence[str]) -> int:
    return max(1, limits.BATCH_CELLS // max(4, len(columns)))


def _numbered(
    name: str,
    batches: Iterable[pa.RecordBatch],
    columns: Sequence[str],
    before: int,
    ranges: dict[str, range],
) -> Iterator[RawRows]:
    for batch in batches:
        rows = np.arange(before, before + len(batch))
        counted = {name: pa.array(run.start + run.step * rows) for name, run in ranges.items()}
        cells = [counted[name] if name in counted else batch.column(name) for name in columns]
        yield RawRows(name, cells, rows + 1)
        before += len(batch)
