"""Finding a dataframe's columns, and reading ids and times from them as the commands do."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Floats
from dlsrank.cluster.collections import is_lazy
from dlsrank.errors import InputError
from dlsrank.ids import natural_order
from dlsrank.readers.formats.columnar import as_frame
from dlsrank.readers.formats.raw import RawRows, listed, shown
from dlsrank.readers.schema.cells import decoded, from_pandas, texts
from dlsrank.readers.schema.names import EVENT, USUAL, VALUES, first_named, given_column, words
from dlsrank.readers.schema.times import DATES, day_first_in, form_of, read_times, unit_of
from dlsrank.storage.log_schema import TimeStyle

Frame = TypeVar("Frame")  # a pandas or a Dask dataframe
FRAME_NAME = "The dataframe"
_USUAL = USUAL | {"rating": VALUES, "event": EVENT}
_SAMPLE_ROWS = 2000
_DATED_NAMES = ("date", "dat", "time", "timestamp", "at")


def find_columns(
    frame: Any, optional: Sequence[str] = (), **given: Hashable | None
) -> tuple[Any, list[Any]]:
    """The frame, and the column of each role in `given`: the one named, or else the usual one.

    An `optional` role gets `None` if it has no column or is given as "none". An index that holds
    a role becomes a column.
    """
    frame = as_frame(frame)
    if not (hasattr(frame, "columns") and hasattr(frame, "reset_index")):
        raise InputError(
            f"Pass a pandas or Dask dataframe, not a {type(frame).__name__}. "
            "dlsrank.read_ratings makes one from a file."
        )
    if not frame.columns.is_unique:
        raise InputError(f"{FRAME_NAME} has several columns of one name. Rename all but one.")
    levels = getattr(frame.index, "names", [frame.index.name])
    labels = {str(name): name for name in [*frame.columns, *filter(None, levels)]}
    wanted = [role for role in given if role not in optional or given[role] != "none"]
    found: dict[str, str | None] = {
        role: given_column(FRAME_NAME, list(labels), str(given[role]), f"{role}_column")
        for role in wanted
        if given[role] is not None
    }
    if len(set(found.values())) < len(found):
        raise InputError("One column is given two roles. Give each its own.")
    for role in (role for role in wanted if role not in found):
        free = {name: label for name, label in labels.items() if name not in found.values()}
        found[role] = first_named(list(free), _USUAL[role])
        if found[role] is None and role == "time":
            found[role] = _lone_dates(frame, free)
        if found[role] is None and role not in optional:
            raise InputError(
                f"No column is clearly the {role}. The columns are {listed(list(labels))}; "
                f"choose with {role}_column."
            )
    columns = [None if (name := found.get(role)) is None else labels[name] for role in given]
    in_index = any(name is not None and name not in frame.columns for name in columns)
    return frame.reset_index() if in_index else frame, columns


def _lone_dates(frame: Any, labels: dict[str, Hashable]) -> str | None:
    dated = [name for name, own in labels.items() if own in frame.columns and _is_dated(frame[own])]
    if len(dated) > 1:
        raise InputError(
            f"The columns {listed(dated)} all hold times. Choose the one that says when each row "
            "happened with time_column, or pass time_column='none'."
        )
    return next(iter(dated), None)


def _is_dated(column: Any) -> bool:
    """Lazy text is not read, so it needs a name like "InvoiceDate"."""
    if column.dtype.kind not in "OU":
        return bool(column.dtype.kind == "M")
    if is_lazy(column):
        return words(str(column.name)).rpartition(" ")[2] in _DATED_NAMES
    return form_of(decoded(arrow(column.head(_SAMPLE_ROWS).dropna()))) == DATES


def check_whole(least: int, **numbers: object) -> None:
    for name, number in numbers.items():
        if not isinstance(number, Integral) or int(number) < least:
            raise InputError(f"{name} must be a whole number of {least} or more, not {number!r}.")


class Ids(NamedTuple):
    """Row r has the id `texts[codes[r]]`. The texts are distinct, and in natural order."""

    codes: Array
    texts: pa.Array

    @classmethod
    def of(cls, column: pd.Series) -> "Ids":
        codes, values = pd.factorize(column)
        spelled = texts(RawRows(FRAME_NAME, [], codes), arrow(values), str(column.name))
        if spelled.null_count or (codes < 0).any():
            raise InputError(
                f"Some rows have no id in the column {shown(str(column.name))}. Leave them out, "
                f"as with frame.dropna(subset=[{column.name!r}]), or fill them in. Empty text "
                "counts as no id too."
            )
        distinct = spelled.unique()  # 7 and "7" are one id
        distinct = distinct.take(natural_order(distinct))
        return cls(positions(spelled, distinct)[codes], distinct)

    def codes_in(self, known: pa.Array) -> Array:
        """The position of each row's id among the `known` texts, or -1."""
        return np.asarray(positions(self.texts, known)[self.codes])


def positions(ids: pa.Array, known: pa.Array) -> Array:
    """The position of each id among the `known`, or -1."""
    return np.asarray(pc.index_in(ids, known).fill_null(-1))


def id_texts(values: Any) -> pa.Array:
    """The text of each id, in the order given."""
    ids = Ids.of(pd.Series(values))
    return ids.texts.take(ids.codes)


def distinct(column: pd.Series) -> pd.Series:
    """A row per id, with plain values in place of categories, which may vary by partition."""
    values = column.drop_duplicates().reset_index(drop=True)
    values = values[~pd.Series(Ids.of(values).codes).duplicated()]
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    return values.astype(values.cat.categories.dtype) if is_categorical else values


def union(columns: Sequence[pd.Series]) -> pd.Series:
    """The distinct ids of all. An empty partition may have another type, so it is left out."""
    return distinct(pd.concat([own for own in columns if len(own)] or columns[:1]))


def in_type(ids: pd.Series, dtype: Any) -> pd.Series:
    """Make values categorical again if `dtype` is. Categories unknown to Dask come from `ids`."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return ids
    return ids.astype(dtype if ids.dropna().isin(dtype.categories).all() else "category")


def seconds(column: pd.Series, time_format: str | None) -> Floats:
    """Times as epoch seconds, NaN where there is none."""
    filled = (cells := arrow(column)).drop_null()
    style = TimeStyle(time_format, unit_of(filled, [filled]), day_first_in(filled, [filled]))
    times, is_unread, is_stray = read_times([cells], style)
    if (is_unread | is_stray).any():
        unread = column[is_unread | is_stray].iloc[0]
        raise InputError(
            f"The time {shown(str(unread))} in the column {shown(str(column.name))} cannot be "
            "read, or could be read in two ways. Give the format, as in time_format='%d/%m/%Y', or "
            "another column with time_column."
        )
    return times


def arrow(values: Any) -> pa.Array:
    cells = from_pandas(values)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
