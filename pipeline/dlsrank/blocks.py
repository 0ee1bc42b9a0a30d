"""Blocks of rows in memory: an Arrow table, or a named tuple with a column in each field.

A field is a NumPy array with the rows on its first axis, an Arrow array of text, or `None`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array
from dlsrank.fields import by_column

Block = TypeVar("Block", bound=Any)


def row_count(block: Any) -> int:
    return len(block[0] if isinstance(block, tuple) else block)


def byte_count(block: Any) -> int:
    columns = block if isinstance(block, tuple) else [block]
    return sum(column.nbytes for column in columns if column is not None)


def take(block: Block, rows: Array | slice) -> Block:
    """A slice shares the block's memory. An array of positions copies."""

    def taken(column: Any) -> Any:
        if isinstance(rows, slice):
            return column[rows]
        return column.take(rows, axis=0) if isinstance(column, np.ndarray) else column.take(rows)

    return by_column(taken, block) if isinstance(block, tuple) else taken(block)


def concatenate(blocks: Sequence[Block]) -> Block:
    def joined(*columns: Any) -> Any:
        is_text = isinstance(columns[0], pa.Array)
        return pa.concat_arrays(columns) if is_text else np.concatenate(columns)

    if not isinstance(blocks[0], tuple):
        return pa.concat_tables(map(pa.table, blocks), promote_options="permissive")  # type: ignore[no-any-return]
    return blocks[0] if len(blocks) == 1 else by_column(joined, *blocks)


def rebatch(blocks: Iterable[Block], rows: int) -> Iterator[Block]:
    """The same rows in the same order, in blocks of `rows` rows and a shorter last one."""
    pending: list[Block] = []
    room = rows
    for block in blocks:
        while row_count(block):
            pending.append(take(block, slice(room)))
            block, room = take(block, slice(room, None)), room - row_count(pending[-1])
            if not room:
                yield concatenate(pending)
                pending, room = [], rows
    if pending:
        yield concatenate(pending)


def to_arrow(block: Any) -> pa.Table:
    if not isinstance(block, tuple):
        return pa.table(block)
    columns = {name: column for name, column in block._asdict().items() if column is not None}  # type: ignore[attr-defined]
    for name, column in columns.items():
        if getattr(column, "ndim", 1) == 2:
            columns[name] = pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])
    return pa.table(columns)


def from_arrow(batch: pa.RecordBatch, kind: Any) -> Any:
    """Undo `to_arrow`, given the type of the block. NumPy arrays are copied, to be writable."""
    if not issubclass(kind, tuple):
        return pa.table(batch)
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name, column in columns.items():
        if pa.types.is_fixed_size_list(column.type):
            columns[name] = np.array(column.flatten()).reshape(len(column), column.type.list_size)
        elif not pa.types.is_string(column.type):
            columns[name] = np.array(column)
    return kind(*map(columns.get, kind._fields))
