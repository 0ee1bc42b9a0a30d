"""Users' Dask collections as a `Dataset`, with the columns of each row kept together.

After a shuffle, as in `merge` or `set_index`, Dask orders a partition's rows as they happen to
arrive. It also optimises each selection of columns into a shuffle of its own. So columns line up
only if they are computed in one graph, from the very same shuffles. Any others are refused.

Every use of a collection starts here: `partitions` and the readers built on it to read the rows,
`intact` before a lazy step, and `with_columns` for a lazy result that is assigned to its frame.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeAlias, TypeVar

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from dlsrank.arrays import Integers
from dlsrank.blocks import Block
from dlsrank.cluster import placement
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import compute, identity, stream, task
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_dask_array, is_dask_pandas, is_lazy, is_pandas
from dlsrank.storage.workspace import scratch

# The keys are the names that errors use. A value is a Dask collection, data in memory, or None.
NamedColumns: TypeAlias = Mapping[str, Any]
Result = TypeVar("Result")

# Dask has no public way to ask whether rows were shuffled, but its tasks' names show it.
_REORDERING = re.compile(r"(disk|task|simple)shuffle|(shuffle|join)-transfer|broadcastjoin")
_PERSIST = "call `frame = frame.persist()` before you take anything from the dataframe"


class _MisalignedError(Exception):
    """Partitions that were taken to match differ in length."""


def no_rows(frame: Any) -> pd.DataFrame:
    """An empty pandas dataframe with the frame's columns and types."""
    from dask.dataframe.utils import make_meta  # slow to import

    return make_meta(frame) if is_lazy(frame) else frame.iloc[:0]


def partitions(frame: Any) -> list[Delayed]:
    """A task for each partition, in which all columns come from the same shuffles."""
    return _delayed(frame, bool(_reordering_tasks(frame)))


def intact(frame: Any) -> Any:
    """The frame, for a lazy step that takes its partitions whole.

    If Dask's optimiser would misalign its columns, it is returned as an unoptimised graph.
    """
    if not is_lazy(frame) or not _would_misalign(frame):
        return frame
    from dask.dataframe import from_delayed

    divisions = frame.divisions if frame.known_divisions else None
    with dask.config.set({"dataframe.convert-string": False}):
        return from_delayed(partitions(frame), no_rows(frame), divisions, "rows", verify_meta=False)


def with_columns(frame: Any, function: Callable[..., Any], *arguments: Any, meta: Any) -> Any:
    """`function(partition, *arguments)`, lazily. Its columns can be assigned to the frame.

    For that, the function returns the partition with the new columns. `meta` describes its result.
    """
    # Dask assumes that a step uses only the columns that it returns. The anchor returns all the
    # columns of the last shuffle, which stops Dask from shuffling some of them separately.
    source = _expressions(frame).last_regrouping(frame)
    anchor = None if source is None else source.map_partitions(identity, meta=no_rows(source))
    how = {"meta": meta, "align_dataframes": False, "token": "add columns"}
    result = frame.map_partitions(_anchored, anchor, function, *arguments, **how)
    if _would_misalign(result):
        raise InputError(
            "Dask would give the columns of this dataframe separate shuffles, and so mix up its "
            f"rows. To prevent that, {_PERSIST}."
        )
    return result


def from_collections(
    columns: NamedColumns,
    convert: Callable[[dict[str, Any], str], Iterable[Block]],
    rows: int,
    url: str,
    memory: float = 0,
    *,
    keep_order: bool = False,
) -> Dataset[Block]:
    """Match the columns by position, compute them once, and keep them as `Dataset.cache` does.

    `convert` makes blocks from one partition of all the columns, and a name for that partition.
    Unless `keep_order`, shuffled rows are sorted by a hash, so that results can be repeated.
    """

    def cached(zipped: Dataset[Any]) -> Dataset[Block]:
        return zipped.flat_map(_converted, convert).cache("read rows", rows, url, memory)

    return _with_rows_together(columns, cached, keep_order)


def read_in_order(
    columns: NamedColumns, convert: Callable[[dict[str, Any], str], Iterable[Block]], rows: int
) -> Iterator[Block]:
    """The blocks that `convert` makes of one dataframe, for a reader that may stop at the head."""
    ((name, frame),) = columns.items()
    if _reordering_tasks(frame):  # in one graph, or each wave of tasks would repeat the shuffle
        with scratch() as folder:
            kept = from_collections(
                columns, convert, rows, f"{folder}/rows", placement.MEMORY_BYTES, keep_order=True
            )
            yield from kept.blocks()
        return
    first, *others = _delayed(frame, shuffled=False)
    for partition in chain(compute([first]), stream(others)):
        yield from convert({name: partition}, "")


def computed(**columns: Any) -> list[Any]:
    """The columns in memory, with their rows matched."""
    if not is_lazy(*columns.values()):
        return list(columns.values())
    lazy = {name: values for name, values in columns.items() if is_lazy(values)}
    _partitions_of(columns)  # those in memory must be able to match the others
    parts = _with_rows_together(lazy, lambda data: data.apply("read rows", _only), True)
    whole = {name: _concatenated([part[name] for part, _ in parts]) for name in lazy}
    return list((columns | whole).values())


def check_settled_order(collection: Any, name: str, remedy: str) -> None:
    """Refuse a collection whose rows may come in another order each time it is computed."""
    if is_lazy(collection) and _reordering_tasks(collection):
        raise InputError(
            f"The rows of {name} were shuffled by Dask, as `merge` and `set_index` do, so their "
            f"positions change each time that they are computed. {remedy}, or {_PERSIST}."
        )


def _with_rows_together(
    columns: NamedColumns, use: Callable[[Dataset[Any]], Result], keep_order: bool
) -> Result:
    """Columns of one dataframe match partition by partition. Others cost a pass to count rows."""
    partitions, shuffled = _partitions_of(columns)
    sort = shuffled and not keep_order
    given = [name for name, values in columns.items() if values is not None]
    if len(partitions) == len(given) and len(set(map(len, partitions.values()))) == 1:
        try:
            pieces = {name: [[piece] for piece in partitions[name]] for name in given}
            return use(_zipped(pieces, sort))
        except _MisalignedError:
            pass
    return use(_zipped(_realigned({name: columns[name] for name in given}, partitions), sort))


def _partitions_of(columns: NamedColumns) -> tuple[dict[str, list[Delayed]], bool]:
    """The partitions of each lazy column, and whether their rows were shuffled."""
    given = {name: values for name, values in columns.items() if values is not None}
    shuffles = {name: _reordering_tasks(values) for name, values in given.items()}
    first, *others = shuffles
    for other in others:
        if shuffles[other] != shuffles[first]:
            raise InputError(
                f"{first} and {other} cannot be matched row by row. Dask has shuffled rows, as "
                "`merge` and `set_index` do, and would not order both alike. Pass columns of one "
                f"dataframe, as in `frame[features], frame['label']`, or {_PERSIST}."
            )
    shuffled = bool(shuffles[first])
    lazy = {name: values for name, values in given.items() if is_lazy(values)}
    return {name: _delayed(values, shuffled) for name, values in lazy.items()}, shuffled


def _expressions(frame: Any) -> Any:
    """`cluster.expressions`, which is slow to import, with Dask made safe to plan this frame."""
    from dlsrank.cluster import expressions

    expressions.lift_locks(frame)
    return expressions


def _would_misalign(frame: Any) -> bool:
    """Whether Dask's optimiser would take the frame's columns from separate copies of a shuffle."""
    # Asked first, since listing a frame's tasks may run some of them.
    if not _expressions(frame).may_repeat_shuffle(frame):
        return False
    return len(_reordering_tasks(frame.simplify())) > len(_reordering_tasks(frame))


def _anchored(rows: Any, _anchor: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(rows, *arguments)


def _reordering_tasks(values: Any) -> set[str]:
    if is_dask_pandas(values):
        _expressions(values)
    keys = values.__dask_graph__() if is_lazy(values) else ()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return set(filter(_REORDERING.search, names))


def _delayed(collection: Any, shuffled: bool) -> list[Delayed]:
    if isinstance(collection, Delayed):
        return [collection]
    if is_dask_array(collection):
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return list(whole_rows.to_delayed(optimize_graph=False).ravel())
    # Simplifying reads only the columns that are used, but would give each its own shuffle.
    planned = collection if shuffled else collection.simplify()
    return list(planned.to_delayed(optimize_graph=False))


def _realigned(columns: NamedColumns, partitions: dict[str, list[Delayed]]) -> dict[str, list[Any]]:
    """For each column and each partition of the first lazy one, the slices that make it up."""
    pieces: dict[str, list[Any]] = {name: [values] for name, values in columns.items()}
    pieces |= partitions
    lengths = compute(_lengths(columns[name], parts) for name, parts in pieces.items())
    edges = {name: np.cumsum([0, *counts]) for name, counts in zip(pieces, lengths, strict=True)}
    leader = next(iter(partitions))
    for name, bounds in edges.items():
        if bounds[-1] != edges[leader][-1]:
            raise InputError(
                f"{leader} has {edges[leader][-1]:,} rows but {name} has {bounds[-1]:,}: "
                "inconsistent numbers of samples. Give one value per row."
            )
    return {
        name: [list(_overlaps(parts, edges[name], *span)) for span in pairwise(edges[leader])]
        for name, parts in pieces.items()
    }


def _lengths(column: Any, pieces: list[Any]) -> Delayed:
    """A task for the pieces' numbers of rows, which computes them only if Dask does not know."""
    if not is_lazy(column):
        return task("count rows", list, [_length(column)])
    if is_dask_array(column) and not np.isnan(column.shape[0]):
        return task("count rows", list, column.chunks[0])
    return task("count rows", list, [task("count rows", _length, piece) for piece in pieces])


def _overlaps(pieces: list[Any], edges: Integers, low: int, high: int) -> Iterator[Any]:
    """The parts of the pieces that hold the rows `low:high`."""
    first = min(int(np.searchsorted(edges, low, "right")), len(pieces)) - 1
    for index in range(first, max(int(np.searchsorted(edges, high)), first + 1)):
        piece, rows = pieces[index], slice(max(low - edges[index], 0), high - edges[index])
        if low <= edges[index] and edges[index + 1] <= high:
            yield piece
        else:
            cut = partial(task, "slice rows", _rows) if isinstance(piece, Delayed) else _rows
            yield cut(piece, rows)


def _zipped(pieces: dict[str, list[Any]], sort: bool) -> Dataset[Any]:
    return Dataset.from_chunks(
        Chunk(task("match rows", _zip, f"partition {index}", list(pieces), sort, *parts), 0)
        for index, parts in enumerate(zip(*pieces.values(), strict=True))
    )


def _zip(place: str, names: list[str], sort: bool, *values: Any) -> tuple[dict[str, Any], str]:
    columns = dict(zip(names, map(_concatenated, values), strict=True))
    if len(set(map(_length, columns.values()))) > 1:
        raise _MisalignedError
    if sort:
        tables = (pd.DataFrame(column) for column in columns.values())
        hashes = [
            pd.util.hash_pandas_object(table, index=False, categorize=False) for table in tables
        ]
        order = np.lexsort([hashed.to_numpy() for hashed in hashes])
        columns = {name: _rows(column, order) for name, column in columns.items()}
    return columns, place


def _converted(zipped: tuple[dict[str, Any], str], convert: Callable[..., Any]) -> Any:
    return convert(*zipped) if _length(next(iter(zipped[0].values()))) else ()


def _only(partition: Dataset[Any]) -> Any:
    return next(partition.blocks())


def _length(values: Any) -> int:
    return int(values.shape[0]) if hasattr(values, "shape") else len(values)


def _rows(values: Any, rows: slice | Integers) -> Any:
    return (values.iloc if is_pandas(values) else values)[rows]


def _concatenated(pieces: Sequence[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    return (pd.concat if is_pandas(pieces[0]) else np.concatenate)(pieces)
