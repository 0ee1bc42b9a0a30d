"""A look at a log before it is read: its first rows, or whole columns where those leave a doubt."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.frame_kinds import is_indexed_frame, is_pandas
from dlsrank.readers.formats.columnar import FrameParser, ParquetParser
from dlsrank.readers.formats.raw import RawRows
from dlsrank.readers.schema.cells import decoded
from dlsrank.readers.schema.convert import meets
from dlsrank.readers.tables import TableReader
from dlsrank.storage.log_schema import Condition

HEAD_ROWS = 10_000


class LogSample:
    """The head is a number of rows, so it is the same however the input is cut into blocks.

    Only rows that meet the conditions in `where` are shown. Nothing is read until it is needed.
    """

    def __init__(self, table: TableReader, where: Sequence[Condition] = ()) -> None:
        self.table, self.where = table, list(where)
        self.likely = table.columns  # read together, since each look may compute a Dask frame
        self._heads: dict[str, pa.Array] = {}
        self._names: list[str] = []
        self._blocks: list[RawRows] = []
        self._rest: Iterator[RawRows] | None = None

    def first_blocks(self, columns: Sequence[str] = ()) -> list[RawRows]:
        """The first `HEAD_ROWS` rows, whether they meet the conditions or not."""
        if not self._names or not set(columns) <= set(self._names):
            self._read_head(list(dict.fromkeys([*self._names, *self.likely, *columns])))
        starts = accumulate((len(raw.lines) for raw in self._blocks), initial=0)
        blocks = zip(self._blocks, starts, strict=False)
        return [self._selected(raw, columns, HEAD_ROWS - start) for raw, start in blocks]

    def all_blocks(self, columns: Sequence[str]) -> Iterator[RawRows]:
        """Every row. The first pass goes on from the head, unless that has columns to spare."""
        rest, self._rest, names = self._rest, None, set(self._names)
        if rest is None or not (
            names >= set(columns) if self.table.is_lazy else names == set(columns)
        ):
            return self.table.raw_rows(columns)
        return (self._selected(raw, columns) for raw in chain(self._blocks, rest))

    @property
    def is_whole(self) -> bool:
        """Whether the head is all that there is."""
        return sum(len(raw.lines) for raw in self.first_blocks()) < HEAD_ROWS

    def head(self, column: str) -> pa.Array:
        if column not in self._heads:
            self._heads[column] = _together(
                cells for (cells,) in self._wanted(self.first_blocks, [column])
            )
        return self._heads[column]

    def filled(self, column: str) -> pa.Array:
        """The head's cells that are not empty."""
        return _filled(self.head(column))

    def first_filled(self, column: str) -> pa.Array:
        """Like `filled`, from as far down as the column is empty."""
        if len(cells := self.filled(column)):
            return cells
        found: list[pa.Array] = []
        for cells in self.column(column):
            found.append(_filled(cells))
            if sum(map(len, found)) >= HEAD_ROWS:
                break
        return _together(found)[:HEAD_ROWS]

    def blocks(self, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        """A pass over these columns of all rows."""
        yield from self._wanted(
            self.first_blocks if self.is_whole else self.table.raw_rows, columns
        )

    def column(self, column: str) -> Iterator[pa.Array]:
        return (cells for (cells,) in self.blocks([column]))

    def has_type(self, column: str, kinds: str) -> bool:
        """Whether this is a dataframe's column of one of NumPy's `kinds`, known without reading."""
        parser = self.table.table_files.first.parser
        if not isinstance(parser, FrameParser) or not is_indexed_frame(parser.frame):
            return False
        return column in parser.labels and parser.frame.dtypes[parser.labels[column]].kind in kinds

    def _read_head(self, columns: list[str]) -> None:
        table, rows = self.table, 0
        self._names, self._blocks = columns, []
        if is_pandas(table.frame):  # converting a whole block is slow
            self._blocks = list(FrameParser(table.frame.iloc[:HEAD_ROWS]).raw_rows(columns))
            return
        first = table.table_files.first
        if isinstance(first.parser, ParquetParser) and sum(first.parser.group_rows[:1]) > HEAD_ROWS:
            self._blocks = [next(first.raw_rows(columns, rows=HEAD_ROWS))]
            return
        self._rest = table.raw_rows(columns)
        while rows < HEAD_ROWS and (raw := next(self._rest, None)):
            self._blocks.append(raw)
            rows += len(raw.lines)

    def _selected(self, raw: RawRows, columns: Sequence[str], rows: int | None = None) -> RawRows:
        cells = [raw.columns[self._names.index(column)][:rows] for column in columns]
        return replace(
            raw, columns=cells, lines=raw.lines[:rows], faults={**raw.faults}, skipped={}
        )

    def _wanted(
        self, read: Callable[[Sequence[str]], Iterable[RawRows]], columns: Sequence[str]
    ) -> Iterator[list[pa.Array]]:
        names = list(dict.fromkeys([*columns, *(condition.column for condition in self.where)]))
        for raw in read(names):
            cells = dict(zip(names, raw.columns, strict=True))
            kept = [meets(raw, cells[condition.column], condition) for condition in self.where]
            chosen = [decoded(cells[column]) for column in columns]
            yield [values.filter(np.all(kept, axis=0)) for values in chosen] if kept else chosen


def _filled(cells: pa.Array) -> pa.Array:
    cells = cells.filter(pc.invert(cells.is_null(nan_is_null=True)))
    return cells.filter(pc.not_equal(cells, "")) if cells.type == pa.string() else cells


def _together(blocks: Iterable[pa.Array]) -> pa.Array:
    """Files and partitions may differ in a column's type. Then those like the first are taken."""
    arrays = list(blocks) or [pa.array([], pa.string())]
    kind = next((cells for cells in arrays if cells.null_count < len(cells)), arrays[0]).type
    return pa.concat_arrays(
        [cells if cells.type == kind else pa.nulls(len(cells), kind) for cells in arrays]
    )
