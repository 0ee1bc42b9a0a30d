"""Visitors' events, made into what the model's log would hold if they were its users."""

from dataclasses import replace

import numpy as np

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.datasets.log.filters import RowFilter
from dlsrank.hashing import text_keys
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.storage.events import CodedRatings, RatingsChunk


def visits(model: TrainedModel, rows: CodedRatings, ids: Array) -> tuple[RatingsChunk, Booleans]:
    """The events of each of the `ids`, and whether the signals were learned on those very events.

    Unknown items, whose code is -1, are left out. Rows with no times are taken as oldest first.
    """
    stats, log = model.scorer.stats, model.log
    rows = rows.where(rows.items >= 0)
    if not log.has_times:
        rows = rows._replace(times=None)
    elif rows.times is None:
        rows = rows._replace(times=stats.last_time - _rows_after(rows.users))
    if len(rows.users):
        rows, _ = RowFilter(log.recorded.schema.min_rating, log.summed).apply(rows)
    events = rows.as_chunk(0, np.array(text_keys(ids)))
    # A history that the model holds keeps its user's way of breaking ties, whatever its id.
    twins = model.twins(events, model.users.of(ids))
    events.user_keys[twins >= 0] = model._user_keys[twins[twins >= 0]]
    if stats.is_live and events.times is not None:
        events = events._replace(times=_up_to_now(model, events.times, rows.users, len(ids)))
    return events, (twins >= 0) & (twins < model.trained.users)


def _rows_after(users: Integers) -> Floats:
    """For each row, how many later ones its user has."""
    order, after = np.argsort(users, kind="stable"), np.empty(len(users))
    after[order] = np.cumsum(np.bincount(users))[users[order]] - 1 - np.arange(len(users))
    return after


def _up_to_now(model: TrainedModel, times: Floats, users: Integers, count: int) -> Floats:
    """A visit long after the model's last event is of now. In a log it would pass for misdated."""
    stats = model.scorer.stats
    latest = np.full(count, stats.last_time)
    np.fmax.at(latest, users, times)
    is_far = np.isinf(stats.ages(replace(model.nobody, times=latest)))
    return np.asarray(times - np.where(is_far, latest - stats.last_time, 0)[users])
