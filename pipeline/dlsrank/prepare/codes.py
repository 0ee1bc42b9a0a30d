"""Ids as the numbers 0, 1, 2, ..., in a dataframe or as the rows and columns of a matrix."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_matrix

from dlsrank.arrays import Array, Floats
from dlsrank.cluster.collections import no_rows
from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.log.values import refuse_repeats
from dlsrank.errors import InputError
from dlsrank.prepare.columns import (
    FRAME_NAME,
    Frame,
    Ids,
    distinct,
    find_columns,
    id_texts,
    in_type,
    positions,
    seconds,
    union,
)
from dlsrank.prepare.partitions import as_dataset, distinct_ids, map_partitions
from dlsrank.prepare.values import Weights, Worth, find_log
from dlsrank.storage.privacy import as_private_as_inputs


@as_private_as_inputs
def encode(
    frame: Frame,
    *,
    users: Any = None,
    items: Any = None,
    user_column: Hashable | None = None,
    item_column: Hashable | None = None,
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
    user_column, item_column : str, optional
        Needed only if the columns do not have usual names.

    Returns
    -------
    coded : dataframe
        The frame, with int32 codes in its two id columns.
    users, items : pandas.Index
        The ids by code, in the frame's own type.

    Examples
    --------
    >>> coded, users, items = encode(pd.DataFrame({"user": [30, 7, 30], "item": list("yxx")}))
    >>> coded.user.tolist(), users.tolist()
    ([1, 0, 1], [7, 30])
    """
    frame, user, item, _ = find_log(frame, (user_column, item_column, None, None), None)
    meta, columns, found = no_rows(frame), [user, item], [None, None]
    if users is None or items is None:
        with as_dataset(frame, columns) as rows:
            found = distinct_ids(rows, columns)
    users, items = map(_by_code, (users, items), found, (meta[name] for name in columns))
    coded = partial(_coded, dict(zip(columns, map(id_texts, (users, items)), strict=True)))
    return map_partitions("encode ids", coded, frame), users, items


def _by_code(given: Any, found: pd.Series, column: pd.Series) -> pd.Index:
    """The ids that the caller gave, or else those found, sorted and in the column's type."""
    if given is not None:
        if not pd.api.types.is_list_like(given) or len(Ids.of(pd.Series(given)).texts) < len(given):
            raise InputError("users and items are lists of distinct ids, as encode returns them.")
        return pd.Index(given, name=column.name)
    try:
        found = found.sort_values()
    except TypeError:  # numbers mixed with text
        found = found.sort_values(key=lambda ids: ids.astype(str))
    return pd.Index(in_type(found, column.dtype), name=column.name)


def _coded(known: dict[Hashable, pa.Array], rows: pd.DataFrame) -> pd.DataFrame:
    coded = rows.copy(deep=False)
    for name, ids in known.items():
        coded[name] = Ids.of(rows[name]).codes_in(ids)
    is_known = (coded[list(known)].to_numpy() >= 0).all(axis=1)
    return coded if is_known.all() else coded[is_known]


class _Entries(NamedTuple):
    """A partition's rows. Entry r belongs to `users[rows[r]]` and `items[columns[r]]`."""

    users: pd.Series
    items: pd.Series
    rows: Array
    columns: Array
    values: Floats
    times: pd.Series | None  # as given, since they are read only if a pair repeats


def to_sparse(
    frame: Any,
    *,
    users: Any = None,
    items: Any = None,
    repeats: Literal["latest", "sum"] | None = None,
    event_weights: Weights = None,
    user_column: Hashable | None = None,
    item_column: Hashable | None = None,
    rating_column: Hashable | None = None,
    event_column: Hashable | None = None,
    time_column: Hashable | None = None,
    time_format: str | None = None,
) -> tuple[csr_matrix, pd.Index, pd.Index]:
    """The matrix of users by items, as `implicit`, LightFM and scikit-learn take it.

    The call computes a Dask frame once, in one graph. The matrix is in memory, so this process
    needs about 60 bytes per row while it is built.

    Parameters
    ----------
    frame : pandas or Dask dataframe
        A row per rating or event. A row with a missing rating gives no entry.
    users, items : sequence of ids, optional
        The ids by row and by column from an earlier call, to give a test matrix the training
        matrix's shape. Rows with other ids are left out.
    repeats : {"latest", "sum"}, optional
        What several rows of one (user, item) mean. By default the latest rating wins, or the
        highest where times are equal or absent. A column named like a count, such as "quantity"
        or "plays", is summed, and so are kinds of event, by their weights. With neither, an entry
        is the number of rows.
    event_weights : str or dict, optional
        What each kind of event is worth, like ``{"purchase": 5, "view": 1}``.
    user_column, item_column, rating_column, event_column, time_column : str, optional
        Needed only if the columns do not have usual names. "none" ignores any but the ids.
    time_format : str, optional
        How times that are text are written, like "%d/%m/%Y".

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
    given = user_column, item_column, rating_column, event_column
    frame, user, item, values = find_log(frame, given, repeats, event_weights)
    frame, times = find_columns(frame, ["time"], time="none" if values.summed else time_column)
    meta, columns = no_rows(frame), [user, item, *(time for time in times if time is not None)]
    with as_dataset(frame, [*columns, *values.columns]) as dataset:
        found = dataset.apply("read entries", _entries, columns, values)
    users = _by_code(users, union([own.users for own in found]), meta[user])
    items = _by_code(items, union([own.items for own in found]), meta[item])
    matrix = _matrix(found, id_texts(users), id_texts(items), values, time_format)
    return matrix, users, items


def _entries(partition: Dataset[Any], columns: list[Any], values: Worth) -> _Entries:
    (rows,), (user, item, *time) = partition.blocks(), columns
    users, items = distinct(rows[user]), distinct(rows[item])
    codes = [
        Ids.of(rows[name]).codes_in(id_texts(ids)) for name, ids in ((user, users), (item, items))
    ]
    times = rows[time[0]].reset_index(drop=True) if time else None
    return _Entries(users, items, codes[0], codes[1], values.read(rows), times)


def _time_order(column: pd.Series, time_format: str | None) -> Floats:
    """Numbers that order the rows by time, with missing times first."""
    as_is = pd.api.types.is_numeric_dtype(column) and time_format is None
    times = column.to_numpy(float, na_value=np.nan) if as_is else seconds(column, time_format)
    return np.nan_to_num(times, nan=-np.inf)


def _recoded(partitions: list[tuple[pd.Series, Array]], known: pa.Array) -> Array:
    """From each partition's ids and its codes for them, to all rows' positions among `known`."""
    places = positions(pa.concat_arrays([id_texts(ids) for ids, _ in partitions]), known)
    starts = np.cumsum([0, *(len(ids) for ids, _ in partitions)])
    return np.concatenate([places[starts[i] :][own] for i, (_, own) in enumerate(partitions)])


def _matrix(
    found: Sequence[_Entries],
    users: pa.Array,
    items: pa.Array,
    meaning: Worth,
    time_format: str | None,
) -> csr_matrix:
    rows = _recoded([(own.users, own.rows) for own in found], users)
    columns = _recoded([(own.items, own.columns) for own in found], items)
    keys = rows.astype(np.int64) << 32 | columns  # negative where either id is unknown
    values = np.concatenate([own.values for own in found])
    order = np.flatnonzero((keys >= 0) & ~np.isnan(values))
    order = order[np.argsort(keys[order])]
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    if len(starts) < len(order):  # sort repeats by their contents, so that row order is irrelevant
        if meaning.repeats is None:
            refuse_repeats(len(order) - len(starts), len(order), FRAME_NAME, str(meaning.rating))
        times = [own.times for own in found if own.times is not None and len(own.times)]
        by_time = [_time_order(pd.concat(times), time_format)[order]] if times else []
        order = order[np.lexsort((values[order], *by_time, keys[order]))]
    lasts = order[np.append(starts, len(order))[1:] - 1]
    entries = np.add.reduceat(values[order], starts) if meaning.summed else values[lasts]
    bounds = np.searchsorted(rows[lasts], np.arange(len(users) + 1))
    return csr_matrix(
        (entries.astype(np.float32), columns[lasts], bounds), (len(users), len(items))
    )
