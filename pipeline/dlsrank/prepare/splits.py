"""A dataframe's rows into training, validation and test frames."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.collections import is_lazy, no_rows
from dlsrank.datasets.holdout import TEST, TRAIN, VALIDATION, Holdout, assign_parts, parts_at_dates
from dlsrank.datasets.options import Date
from dlsrank.hashing import text_keys
from dlsrank.prepare.columns import Frame, Ids, find_columns, seconds
from dlsrank.prepare.partitions import by_user, map_partitions
from dlsrank.storage.ratings import RatingsChunk

_PART = "__part__"
_SHOWS_DATE_ORDER = r"(?:(?:1[3-9]|[23]\d)[/.-]\d\d?|\d\d?[/.-](?:1[3-9]|[23]\d))[/.-]\d{4}"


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
    user_column: Hashable | None = None,
    item_column: Hashable | None = None,
    time_column: Hashable | None = None,
    time_format: str | None = None,
) -> tuple[Frame, ...]:
    """Divide ratings by the rule of ``dlsrank split``. On a Dask frame this is lazy.

    Every held-out user also has a training row. The parts are disjoint and together hold every
    row, even when they are computed separately, except for the newcomers of a split at a date.

    A random split keeps all rows of a (user, item) on one side. A split by time places each row by
    its own time, so a pair that recurs later can be on both sides.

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
        Seed of the random choices, and of the order of equal times.
    user_column, item_column, time_column : str, optional
        Needed only if the columns do not have usual names. Times are epoch seconds, datetimes or
        text. A missing time counts as the oldest.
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
    timed = {"time": time_column} if holdout.needs_times else {}
    frame, columns = find_columns(frame, (), user=user_column, item=item_column, **timed)
    rule = _Rule(holdout, columns, time_format, isinstance(date, Real), keep_newcomers)
    examples = _date_examples(frame, columns[2]) if timed and not time_format else []
    marked = map_partitions("split", rule.marked, by_user(frame, columns[0]), *examples)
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
    columns: list[Hashable]  # the user, the item and, if it is needed, the time
    time_format: str | None
    date_is_number: bool
    keep_newcomers: bool

    def marked(self, rows: pd.DataFrame, *examples: pd.DataFrame) -> pd.DataFrame:
        """Whole users' rows, with a column that gives each one's part."""
        parts = self._parts(rows, self._times(rows, examples)) if len(rows) else np.int8(0)
        return rows.assign(**{_PART: parts})

    def _parts(self, rows: pd.DataFrame, times: Floats) -> Integers:
        users, items = (Ids.of(rows[name]) for name in self.columns[:2])
        times = np.nan_to_num(times, nan=-np.inf)
        if self.keep_newcomers and self.holdout.date is not None:
            return parts_at_dates(times, self.holdout)
        # Rows that agree in user, item and time count as one rating, and so stay together.
        pairs = users.codes.astype(np.int64) << 32 | items.codes
        order = np.lexsort((times, pairs))
        pairs, times = pairs[order], times[order]
        is_first = np.append(True, (pairs[1:] != pairs[:-1]) | (times[1:] != times[:-1]))
        firsts = order[is_first]
        chunk = RatingsChunk(
            first_user=0,
            offsets=np.append(0, np.cumsum(np.bincount(users.codes[firsts]))),
            items=items.codes[firsts],
            ratings=np.ones(len(firsts)),
            times=times[is_first],
            user_keys=text_keys(users.texts),
        )
        parts = np.empty(len(rows), np.int8)
        assigned = assign_parts(chunk, text_keys(items.texts), self.holdout)
        parts[order] = assigned[np.cumsum(is_first) - 1]
        return parts

    def _times(self, rows: pd.DataFrame, examples: Sequence[pd.DataFrame]) -> Floats:
        if not self.holdout.needs_times:
            return np.zeros(len(rows))
        column = rows[self.columns[2]]
        if self.date_is_number and pd.api.types.is_numeric_dtype(column):
            return np.asarray(column.to_numpy(float, na_value=np.nan))
        dates = [own[column.name] for own in examples if len(own)]
        return seconds(pd.concat([*dates, column]), self.time_format)[len(dates) :]


def _part(part: int, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows[_PART].to_numpy() == part].drop(columns=_PART)
