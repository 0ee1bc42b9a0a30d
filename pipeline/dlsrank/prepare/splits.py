"""A dataframe's rows into training, validation and test frames."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.collections import is_lazy, no_rows
from dlsrank.datasets.holdout import (
    NEWCOMER,
    TEST,
    TRAIN,
    VALIDATION,
    Holdout,
    assign_parts,
    parts_at_dates,
    shortfall,
)
from dlsrank.datasets.options import Date
from dlsrank.errors import InputError
from dlsrank.hashing import text_keys
from dlsrank.prepare.columns import Frame, Ids, find_columns, seconds
from dlsrank.prepare.partitions import by_user, map_partitions
from dlsrank.prepare.values import Worth, find_log
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsChunk

_PART = "__part__"
_SHOWS_DATE_ORDER = r"(?:(?:1[3-9]|[23]\d)[/.-]\d\d?|\d\d?[/.-](?:1[3-9]|[23]\d))[/.-]\d{4}"


@as_private_as_inputs
def split(
    frame: Frame,
    test: float = 0.2,
    *,
    by: Literal["random", "time"] = "random",
    validation: float = 0.0,
    last: int | None = None,
    validation_last: int = 0,
    date: Date | None = None,
    validation_date: Date | None = None,
    keep_newcomers: bool = False,
    seed: int = 0,
    repeats: Literal["latest", "sum"] | None = None,
    user_column: Hashable | None = None,
    item_column: Hashable | None = None,
    rating_column: Hashable | None = None,
    event_column: Hashable | None = None,
    time_column: Hashable | None = None,
    time_format: str | None = None,
) -> tuple[Frame, ...]:
    """Divide ratings by the rule of ``dlsrank split``. On a Dask frame this is lazy.

    Every held-out user also has a training row. The parts are disjoint and together hold every
    row, even when they are computed separately. Left out are rows with no user, the newcomers of
    a split at a date, and rows with a missing rating that would be held out.

    A user's events at one instant stay on one side, except in a random split of ratings. All rows
    of a rated pair go where its latest goes, except at a `date`. Of a pandas frame, a warning says
    if that leaves too little to measure on.

    Parameters
    ----------
    frame : pandas or Dask dataframe
        A row per rating or event.
    test, validation : float
        The share of each user's ratings in each part.
    by : {"random", "time"}
        Which ratings fill the shares: a random set, or the latest.
    last, validation_last : int
        Test on each user's last N ratings, and validate on this many before those.
    date, validation_date : str, datetime or float
        The part starts at this moment, in UTC unless it has a zone. A number is compared with a
        numeric time column as it is.
    keep_newcomers : bool
        Newcomers have no row early enough to train on, and by default they are in no part. If
        true, their rows are held out by their times like all others.
    seed : int
        Seed of the random choices.
    repeats : {"latest", "sum"}, optional
        Whether the rows are ratings or a summed log. By default the columns' names tell.
    user_column, item_column, rating_column, event_column, time_column : str, optional
        Needed only if the columns do not have usual names. Times are epoch seconds, datetimes or
        text. A missing time counts as the oldest. "none" ignores a column that is not needed.
    time_format : str, optional
        How times that are text are written, like "%d/%m/%Y".

    Returns
    -------
    tuple of dataframes
        ``train, test``, or ``train, validation, test`` if a validation part is asked for. Rows
        keep their index and columns. A Dask frame's rows are regrouped by user.

    Examples
    --------
    >>> frame = pd.DataFrame({"user": [1, 1, 2, 2], "item": list("xyxz"), "time": [1, 2, 4, 3]})
    >>> train, test = split(frame, last=1)
    >>> test.item.tolist()
    ['y', 'x']
    """
    holdout = Holdout(by, test, validation, last, validation_last, date, validation_date, seed)
    given = user_column, item_column, rating_column, event_column
    frame, user, item, values = find_log(frame, given, repeats)
    time_column = time_column if holdout.needs_times or values.summed else "none"
    frame, (time,) = find_columns(frame, [] if holdout.needs_times else ["time"], time=time_column)
    as_is = isinstance(date, Real)
    rule = _Rule(holdout, (user, item), values, time, time_format, as_is, keep_newcomers)
    examples = _date_examples(frame, time) if time is not None and not time_format else []
    marked = map_partitions("split", rule.marked, by_user(frame, user), *examples)
    if time is not None and not is_lazy(frame) and len(frame):
        tested, users = int((marked[_PART] == TEST).sum()), marked[user].nunique()
        if warning := shortfall(holdout, tested, len(marked), users, timed=True):
            warnings.warn(str(InputError(warning)), stacklevel=2)  # it spells options as keywords
    parts = (TRAIN, VALIDATION, TEST) if holdout.has_validation else (TRAIN, TEST)
    return tuple(map_partitions("take part", partial(_part, p), marked) for p in parts)


def _date_examples(frame: Any, time: Hashable) -> list[Any]:
    """For partitioned text, a lazy frame with one date, like 25/01/2020, that shows its order.

    Every partition reads it first, since its own dates may all fit both orders.
    """
    if not is_lazy(frame) or frame[time].dtype.kind not in "OU":
        return []
    first, times = partial(_first_clear_date, time), frame[[time]]
    return [times.reduction(first, meta=first(no_rows(times)), token="find date order")]


def _first_clear_date(time: Hashable, rows: pd.DataFrame) -> pd.DataFrame:
    texts = rows[time].drop_duplicates().astype("string")
    return texts[texts.str.match(_SHOWS_DATE_ORDER, na=False)].head(1).to_frame()


@dataclass(frozen=True)
class _Rule:
    holdout: Holdout
    ids: tuple[Hashable, Hashable]
    values: Worth
    time: Hashable | None  # if the rule looks at it
    time_format: str | None
    date_is_number: bool
    keep_newcomers: bool

    def marked(self, rows: pd.DataFrame, *examples: pd.DataFrame) -> pd.DataFrame:
        """Whole users' rows, with a column that gives each one's part."""
        parts = self._parts(rows, self._times(rows, examples)) if len(rows) else np.int8(0)
        return rows.assign(**{_PART: parts})

    def _parts(self, rows: pd.DataFrame, times: Floats | None) -> Integers:
        users, items = (Ids.of(rows[name]) for name in self.ids)
        pairs = users.codes.astype(np.int64) << 32 | items.codes
        by_time = [] if times is None else [np.nan_to_num(times, nan=-np.inf)]
        order = np.lexsort((*by_time, pairs))
        events = RatingsChunk(
            first_user=0,
            offsets=np.append(0, np.cumsum(np.bincount(users.codes))),
            items=items.codes[order],
            ratings=np.where(self.values.known(rows)[order], 1.0, np.nan),
            times=None if times is None else times[order],
            user_keys=text_keys(users.texts),
        )
        assigned = assign_parts(events, text_keys(items.texts), self.holdout, self.values.summed)
        if self.keep_newcomers and (is_new := assigned == NEWCOMER).any():
            assigned[is_new] = parts_at_dates(events, self.holdout)[is_new]
        parts = np.empty(len(rows), np.int8)
        parts[order] = assigned
        return parts

    def _times(self, rows: pd.DataFrame, examples: Sequence[pd.DataFrame]) -> Floats | None:
        if self.time is None:
            return None
        column = rows[self.time]
        if self.date_is_number and pd.api.types.is_numeric_dtype(column):
            return np.asarray(column.to_numpy(float, na_value=np.nan))
        dates = [own[column.name] for own in examples if len(own)]
        return seconds(pd.concat([*dates, column]), self.time_format)[len(dates) :]


def _part(part: int, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows[_PART].to_numpy() == part].drop(columns=_PART)
