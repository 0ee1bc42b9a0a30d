"""A dataframe's rows into training, validation and test frames."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.arrays import Integers
from dlsrank.cluster.collections import no_rows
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
from dlsrank.frame_kinds import is_lazy
from dlsrank.hashing import text_keys
from dlsrank.keywords import FrameKeywords
from dlsrank.prepare.events import FrameEvents
from dlsrank.prepare.log import Frame, FrameLog
from dlsrank.prepare.partitions import by_user, map_partitions
from dlsrank.readers.schema.times import read_times
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.privacy import as_private_as_inputs

_PART = "__part__"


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
    **keywords: Unpack[FrameKeywords],
) -> tuple[Frame, ...]:
    """Divide ratings by the rule of ``dlsrank split``. On a Dask frame this is lazy.

    Every held-out user also has a training row. The parts are disjoint and together hold every
    row, even when they are computed separately. Left out are rows with no user, the newcomers of
    a split at a date, and rows with a missing rating that would be held out. A missing time counts
    as the oldest.

    At random no pair of a user and an item is on both sides, and a summed log is drawn by baskets.
    By time, a user's events at one instant stay on one side. All rows of a rated pair go where its
    latest goes, except at a `date`. Of a pandas frame, a warning says if too little is held out.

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
        The part starts at this moment, in UTC unless it has a zone. A number is read like
        those in a numeric time column.
    keep_newcomers : bool
        Newcomers have no row early enough to train on, and by default they are in no part. If
        true, their rows are held out by their times like all others.
    seed : int
        Seed of the random choices.
    **keywords
        How to read the frame, such as ``user_column``, ``repeats`` or ``where``.
        `dlsrank.keywords.FrameKeywords` describes them all.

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
    frame, log = FrameLog.of(frame, keywords)
    if not (holdout.needs_times or log.named.summed):
        log = log.without_times()
    rule = _Rule(holdout, (date, validation_date), keep_newcomers, warns=not is_lazy(frame))
    inputs = by_user(frame, log.named), log.lazy_schema(frame)
    meta = no_rows(frame).assign(**{_PART: np.int8(0)})
    marked = map_partitions("split", rule.marked, *inputs, meta=meta)
    parts = (TRAIN, VALIDATION, TEST) if holdout.has_validation else (TRAIN, TEST)
    return tuple(map_partitions("take part", partial(_part, p), marked) for p in parts)


@dataclass(frozen=True)
class _Rule:
    holdout: Holdout
    given_dates: tuple[Any, Any]
    keep_newcomers: bool
    warns: bool

    def marked(self, rows: pd.DataFrame, cell: pd.DataFrame) -> pd.DataFrame:
        """Whole users' rows, with a column that gives each one's part."""
        events = FrameEvents.read(rows, cell.schema.item())
        return events.rows.assign(
            **{_PART: self._parts(events) if len(events.rows) else np.int8(0)}
        )

    def _parts(self, events: FrameEvents) -> Integers:
        (rows, users, items, schema), times = events, None
        if self.holdout.needs_times or schema.summed:
            times, problem = events.times()
            if problem:
                raise InputError(problem)
        if self.holdout.needs_times and times is None:
            raise InputError("No column is clearly the time. Choose one with --time-column.")
        # Each row's position takes the place of its kind, to show where sorting has put it.
        values, places = np.where(events.rated(), 1.0, np.nan), np.arange(len(rows))
        coded = CodedRatings(users.codes, items.codes, values, times, places).ordered(False)
        chunk, holdout = coded.as_chunk(0, text_keys(users.texts)), self._holdout(events)
        assigned = assign_parts(chunk, text_keys(items.texts), holdout, schema.summed)
        if self.keep_newcomers and (is_new := assigned == NEWCOMER).any():
            assigned[is_new] = parts_at_dates(chunk, holdout)[is_new]
        if self.warns and times is not None:
            size = len(rows) if holdout.needs_times else int(chunk.pair_starts().sum())
            if cause := shortfall(
                holdout, int((assigned == TEST).sum()), size, chunk.n_users, True
            ):
                warnings.warn(str(InputError(cause)), stacklevel=6)  # with options as keywords
        parts = np.empty(len(rows), np.int8)
        parts[coded.kinds] = assigned
        return parts

    def _holdout(self, events: FrameEvents) -> Holdout:
        """With any date that is a number read as the column's numbers are, such as milliseconds."""
        numbers = {
            name: read_times([pa.array([float(given)])], events.schema.times).seconds[0]
            for name, given in zip(("date", "validation_date"), self.given_dates, strict=True)
            if isinstance(given, Real)
        }
        return replace(self.holdout, **{n: s for n, s in numbers.items() if np.isfinite(s)})


def _part(part: int, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows[_PART].to_numpy() == part].drop(columns=_PART)
