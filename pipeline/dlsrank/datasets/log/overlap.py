"""Which rows of a batch the store has already, as when two exports overlap.

With exact times, a row that equals a stored one is that row. With dates it may be a second purchase
on that day. So it is skipped only where the batch repeats a stretch of the log: all the day's rows
of the batch or of the store, or a run at one end of the day. Without times, the log is one day.
"""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.blocks import take
from dlsrank.hashing import scramble
from dlsrank.storage.events import CodedRatings, undated_first
from dlsrank.storage.parts import Part
from dlsrank.storage.ratings import ChunkParts, RatingsStore

UNDATED = -np.inf
_DATE_STEP = 900  # seconds: midnight in any zone is a multiple of this


def instants(rows: CodedRatings) -> Floats:
    if rows.times is None:
        return np.full(len(rows.users), UNDATED)
    return undated_first(rows.times)


def are_dates(times: Floats) -> bool:
    return not (times[times != UNDATED] % _DATE_STEP).any()


def row_keys(rows: CodedRatings) -> Array:
    """A hash of each row. Equal rows are told apart by how many of them came before."""
    keys: Array = scramble(rows.users.astype(np.uint64) << 32 | rows.items.astype(np.uint64))
    for column in rows.ratings, rows.times:
        if column is not None:
            keys = scramble(keys ^ np.nan_to_num(column, nan=UNDATED).view(np.uint64))
    ordered = keys[order := keys.argsort(kind="stable")]
    keys[order] += (np.arange(len(keys)) - ordered.searchsorted(ordered)).astype(np.uint64)
    return scramble(keys)


def count_on(days: Floats, times: Floats) -> Integers:
    """How many of the `times` fall on each of some distinct days, which are in ascending order."""
    return np.bincount(days.searchsorted(times[np.isin(times, days)]), minlength=len(days))


def held_rows(
    store: RatingsStore, index: int, rows: CodedRatings, earliest: float, days: Floats
) -> tuple[Booleans, Integers]:
    """Which of a batch's `rows` one chunk has, and how many rows it has on each of the `days`.

    A part that ends before the batch's `earliest` time is not read.
    """

    def is_recent(part: Part) -> bool:
        last = store.layout.latest[part.name]
        return earliest <= (UNDATED if last is None else last)

    first, stop, base, added = store.parts_of(index)
    base, added = base if base and is_recent(base) else None, list(filter(is_recent, added))
    if not (base or added) or not (len(rows.users) or len(days)):
        return np.zeros(len(rows.users), bool), np.zeros(len(days), np.int64)
    stored = ChunkParts(first, stop, base, added).rows(with_kinds=False)
    stored = stored.where(instants(stored) >= earliest)
    return np.isin(row_keys(rows), row_keys(stored)), count_on(days, instants(stored))


class DayCounts(NamedTuple):
    """For each day: the batch's rows, those of them that the store has, and the store's rows."""

    given: Integers
    held: Integers
    stored: Integers
    held_elsewhere: int  # rows with exact times

    def repeated(self, days: Floats, has_times: bool) -> Booleans:
        """The days on which the held rows are a stretch of the log, and not new by coincidence."""
        is_all_given, is_all_stored = self.held == self.given, self.held == self.stored
        if not has_times:
            return np.asarray(is_all_stored)
        is_sure = (is_all_given & (days != UNDATED)) | (is_all_stored & (self.held > 1))
        overlaps = is_sure.any() or self.held_elsewhere
        return np.asarray(is_all_given | is_all_stored if overlaps else is_sure)


def runs_at_ends(in_file: CodedRatings, held: CodedRatings) -> Array:
    """The `row_keys` of `held` rows that stand together at the start or the end of their day.

    Both have only users, items and times. One such row alone is no stretch.
    """
    found, held_keys = [np.empty(0, np.uint64)], row_keys(held)
    for day in np.unique(instants(held)):
        rows = in_file.where(instants(in_file) == day)
        for keys in row_keys(rows), row_keys(take(rows, slice(None, None, -1))):
            run = keys[np.logical_and.accumulate(np.isin(keys, held_keys))]
            found.append(run if len(run) > 1 else run[:0])
    return np.concatenate(found)
