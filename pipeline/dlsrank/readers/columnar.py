"""Inputs whose columns have types already: Parquet files, dataframes and Arrow tables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dlsrank.errors import InputError
from dlsrank.readers import limits
from dlsrank.readers.chunks import Chunk, shown
from dlsrank.readers.files import InputFile


class ParquetPart:
    has_header = True

    def __init__(self, file: InputFile) -> None:
        self._file, self.name = file, file.name
        self.notes: list[str] = []
        with file.open() as stream:
            parquet = pq.ParquetFile(stream)
        names = _checked(self.name, parquet.schema_arrow.names)
        self.columns = [name for name in names if not name.startswith("__index_level_")]
        metadata = parquet.metadata
        self.group_rows = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]

    def chunks(self, columns: Sequence[str], groups: range | None = None) -> Iterator[Chunk]:
        groups = range(len(self.group_rows)) if groups is None else groups
        with self._file.open() as stream:
            parquet = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
            rows, wanted = _batch_rows(columns), list(dict.fromkeys(columns))
            batches = (
                batch
                for group in groups  # Arrow keeps whatever it has read until one call ends
                for batch in parquet.iter_batches(rows, [group], wanted, use_threads=False)
            )
            yield from _numbered(self.name, batches, columns, sum(self.group_rows[: groups.start]))


class FramePart:
    """A pandas or Dask dataframe, or an Arrow table. A named index counts among the columns."""

    has_header = True
    name = "the dataframe"

    def __init__(self, frame: Any) -> None:
        self.notes: list[str] = []
        if isinstance(frame, pa.Table | pa.RecordBatch):
            self._frame, names = pa.table(frame), frame.column_names
        elif hasattr(frame, "columns") and hasattr(frame, "reset_index"):
            levels = getattr(frame.index, "names", [frame.index.name])
            named = all(level is not None and level not in frame.columns for level in levels)
            self._frame = frame.reset_index() if named else frame
            names = list(self._frame.columns)
        else:
            raise InputError(
                f"Cannot read a {type(frame).__name__}. Pass a path, a pandas or Dask dataframe, "
                "or an Arrow table."
            )
        self.columns = _checked(self.name, [str(name) for name in names])
        self._labels = dict(zip(self.columns, names, strict=True))

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        return _numbered(self.name, self._batches(list(dict.fromkeys(columns))), columns, 0)

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        rows = _batch_rows(columns)
        if isinstance(self._frame, pa.Table):
            yield from self._frame.select(columns).to_batches(rows)
            return
        frame = self._frame[[self._labels[column] for column in columns]]
        is_lazy = hasattr(frame, "to_delayed")
        for piece in (part.compute() for part in frame.to_delayed()) if is_lazy else [frame]:
            for start in range(0, len(piece), rows):
                arrays = [_arrow(series) for _, series in piece.iloc[start : start + rows].items()]
                yield from pa.table(arrays, columns).to_batches()


def _arrow(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types
        return pa.array(series.astype("string"), from_pandas=True)


def _checked(name: str, columns: list[str]) -> list[str]:
    limits.check_width(name, len(columns))
    if len(set(columns)) < len(columns):
        repeated = max(columns, key=columns.count)
        raise InputError(f"{name} has several columns named {shown(repeated)}. Rename all but one.")
    return columns


def _batch_rows(columns: Sequence[str]) -> int:
    return max(1, limits.BATCH_CELLS // max(4, len(columns)))


def _numbered(
    name: str, batches: Iterable[pa.RecordBatch], columns: Sequence[str], before: int
) -> Iterator[Chunk]:
    for batch in batches:
        rows = np.arange(before, before + len(batch)) + 1
        yield Chunk(name, [batch.column(column) for column in columns], rows)
        before += len(batch)
