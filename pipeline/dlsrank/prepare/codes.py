"""Ids as the numbers 0, 1, 2, ..., in a dataframe or as the rows and columns of a matrix."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_matrix

from dlsrank.arrays import Array, Floats
from dlsrank.cluster.collections import partitions
from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.log.filters import RowFilter
from dlsrank.datasets.log.values import refuse_repeats
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_lazy
from dlsrank.ids import Vocabulary
from dlsrank.keywords import FrameKeywords
from dlsrank.prepare.events import NAME, CodedIds, FrameEvents, check_ids, in_type
from dlsrank.prepare.log import Frame, FrameLog
from dlsrank.prepare.partitions import as_dataset, map_partitions
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.log_schema import LogSchema
from dlsrank.storage.privacy import as_private_as_inputs

_ROLES = "user", "item"


@as_private_as_inputs
def encode(
    frame: Frame,
    *,
    users: Any = None,
    items: Any = None,
    **keywords: Unpack[FrameKeywords],
) -> tuple[Frame, pd.Index, pd.Index]:
    """Replace the ids of users and items by codes 0, 1, 2, ..., in the ids' sorted order.

    The distinct ids must be computed: the call reads a Dask frame's id columns once, in one graph,
    unless both `users` and `items` are given. The frame that it returns is lazy.

    Parameters
    ----------
    frame : pandas or Dask dataframe
        A row per rating or event.
    users, items : sequence of ids, optional
        The ids by code from an earlier call, to give a test frame the training frame's codes.
        Rows with other ids are left out.
    **keywords
        How to read the frame, such as ``user_column``, ``repeats`` or ``where``.
        `dlsrank.keywords.FrameKeywords` describes them all.

    Returns
    -------
    coded : dataframe
        The frame, with int32 codes in its two id columns. One called "a+b" replaces a and b.
    users, items : pandas.Index
        The ids by code, in the frame's own type.

    Examples
    --------
    >>> coded, users, items = encode(pd.DataFrame({"user": [30, 7, 30], "item": list("yxx")}))
    >>> coded.user.tolist(), users.tolist()
    ([1, 0, 1], [7, 30])
    """
    frame, log = FrameLog.of(frame, keywords | {"time_column": "none"})
    schema, found, given = log.named, [None, None], (users, items)
    if not is_lazy(frame):
        events = FrameEvents.read(frame, schema)
        found = _distinct(events)
    elif users is None or items is None:
        pairs = replace(schema, columns={role: schema.columns[role] for role in _ROLES})
        with as_dataset(frame, pairs) as rows:
            found = rows.map(FrameEvents.read, schema).reduce(
                "find ids", _distinct, combine=_unions, fan_in=8
            )
    users, items = _by_code(frame, log, given, found)
    known = {index.name: _texts(index) for index in (users, items)}
    replaced = [name for name in log.labels(frame, *_ROLES) if name not in known]
    code = partial(_coded, known, replaced)
    if not is_lazy(frame):
        return code(events), users, items
    return map_partitions("encode ids", partial(_read_and_coded, schema, code), frame), users, items


def _distinct(events: FrameEvents) -> list[Any]:
    return [events.users.labels, events.items.labels]


def _unions(found: Sequence[Sequence[pd.Series]]) -> list[Any]:
    return [CodedIds.of(*labels).labels for labels in zip(*found, strict=True)]


def _by_code(
    frame: Any, log: FrameLog, given: Sequence[Any], found: Sequence[Any]
) -> list[pd.Index]:
    """The users and the items that the caller gave, or else those found, in the frame's types."""
    indexes = []
    for role, ids, labels in zip(_ROLES, given, found, strict=True):
        column = log.no_ids(frame, role)
        if ids is None:
            try:
                ids = in_type(labels.sort_values(), column.dtype)
            except TypeError:  # numbers mixed with text
                ids = in_type(labels.sort_values(key=lambda ids: ids.astype(str)), column.dtype)
        elif not pd.api.types.is_list_like(ids) or len(CodedIds.of(ids).texts) < len(ids):
            raise InputError("users and items are lists of distinct ids, as encode returns them.")
        indexes.append(pd.Index(ids, name=column.name))
    return indexes


def _texts(index: pd.Index) -> pa.Array:
    return (ids := CodedIds.of(index)).texts.take(ids.codes)


def _read_and_coded(
    schema: LogSchema, code: Callable[[FrameEvents], Any], rows: pd.DataFrame
) -> Any:
    return code(FrameEvents.read(rows, schema))


def _coded(known: dict[Hashable, pa.Array], replaced: list[Hashable], events: FrameEvents) -> Any:
    coded = events.rows.drop(columns=replaced)
    for (name, texts), ids in zip(known.items(), (events.users, events.items), strict=True):
        coded[name] = ids.codes_in(texts)
    is_known = (coded[list(known)].to_numpy() >= 0).all(axis=1)
    return coded if is_known.all() else coded[is_known]


def to_sparse(
    frame: Any,
    *,
    users: Any = None,
    items: Any = None,
    **keywords: Unpack[FrameKeywords],
) -> tuple[csr_matrix, pd.Index, pd.Index]:
    """The matrix of users by items, as `implicit`, LightFM and scikit-learn take it.

    Of a pair's ratings the latest wins, or the last where times are equal or absent. Counts such as
    "quantity" are summed, and so are kinds of event, by their weights. With neither, an entry is
    the number of rows.

    The call computes a Dask frame once, in one graph. The matrix is in memory, so this process
    needs about 60 bytes per row while it is built.

    Parameters
    ----------
    frame : pandas or Dask dataframe
        A row per rating or event. A row with a missing rating gives no entry.
    users, items : sequence of ids, optional
        The ids by row and by column from an earlier call, to give a test matrix the training
        matrix's shape. Rows with other ids are left out.
    **keywords
        How to read the frame, such as ``user_column``, ``repeats`` or ``where``.
        `dlsrank.keywords.FrameKeywords` describes them all.

    Returns
    -------
    matrix : scipy.sparse.csr_matrix
        float32 values, with sorted int32 indices. A rating of 0 is a stored entry.
    users, items : pandas.Index
        The ids by row and by column, as `encode` gives them.

    Examples
    --------
    >>> frame = pd.DataFrame({"user": [7, 7, 30], "item": list("xyy"), "rating": [4, 2, 5]})
    >>> matrix, users, items = to_sparse(frame)
    >>> matrix.toarray().tolist()
    [[4.0, 2.0], [0.0, 5.0]]
    """
    frame, log = FrameLog.of(frame, keywords, drops_columns=True)
    log = log.without_times() if log.named.summed else log
    cell = log.lazy_schema(frame := log.narrowed(frame))
    with as_dataset(frame) as rows:
        found = rows.apply("read entries", _entries, partitions(cell)[0] if is_lazy(cell) else cell)
    labels = _unions([(part.users.labels, part.items.labels) for part in found])
    users, items = _by_code(frame, log, (users, items), labels)
    return _matrix(found, _texts(users), _texts(items)), users, items


class _Entries(NamedTuple):
    """A partition's events. Their codes hold only within it."""

    users: CodedIds
    items: CodedIds
    values: Floats
    times: Floats | None
    time_problem: str | None
    schema: LogSchema


def _entries(partition: Dataset[pd.DataFrame], cell: pd.DataFrame) -> _Entries:
    events = FrameEvents.read(next(partition.blocks()), schema := cell.schema.item())
    times, problem = (None, None) if schema.summed else events.times()
    return _Entries(events.users, events.items, events.values(), times, problem, schema)


def _recoded(parts: Sequence[CodedIds], known: pa.Array) -> Array:
    """The position among the `known` of every row's id. They are looked up all at once."""
    places = Vocabulary(known).of(pa.concat_arrays([ids.texts for ids in parts]))
    starts = accumulate((len(ids.texts) for ids in parts), initial=0)
    return np.concatenate([places[s:][ids.codes] for s, ids in zip(starts, parts, strict=False)])


def _matrix(found: Sequence[_Entries], users: pa.Array, items: pa.Array) -> csr_matrix:
    user_ids, item_ids, values, times, time_problems, (schema, *_) = zip(*found, strict=True)
    rows = CodedRatings(
        _recoded(user_ids, users),
        _recoded(item_ids, items),
        np.concatenate(values),
        None if times[0] is None else np.concatenate(times),
    )
    rows = rows.where((rows.users >= 0) & (rows.items >= 0) & ~np.isnan(np.asarray(rows.ratings)))
    if len(rows.users):
        check_ids((users, items), (rows.users, rows.items), schema)
        rows, counts = RowFilter(summed=schema.summed).apply(rows)
        if schema.repeats is None:
            refuse_repeats(counts["repeats"], counts["rated"], NAME, schema.columns["rating"][0])
        if counts["differing"] and any(time_problems):
            raise InputError(next(filter(None, time_problems)))
    pairs = rows._replace(times=None).as_chunk(0, np.empty(len(users))).merged(schema.summed)
    entries = pairs.ratings.astype(np.float32), pairs.items, pairs.offsets
    return csr_matrix(entries, (len(users), len(items)))
