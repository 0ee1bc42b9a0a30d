"""Visitors' events, made into what the model's log would hold if they were its users."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.storage.events import CodedRatings, RatingsChunk

_NO_ID = pa.array([""])


def visits(model: TrainedModel, rows: CodedRatings, ids: pa.Array) -> tuple[RatingsChunk, Booleans]:
    """The events of each of the `ids`, and whether the signals were learned on those very events.

    Unknown items, whose code is -1, are left out.
    """
    stats, log, count = model.scorer.stats, model.log, len(ids)
    rows, are_steps = rows.where(rows.items >= 0), np.zeros(count, bool)
    if not log.has_times:
        rows = rows._replace(times=None)
    else:
        times = np.full(len(rows.users), np.nan) if rows.times is None else rows.times
        are_steps = np.bincount(rows.users[~np.isnan(times)], minlength=count) == 0
        if are_steps.any():
            times = np.where(are_steps[rows.users], _steps(model, rows.users), times)
        rows = rows._replace(times=times)
    if (least := log.recorded.schema.min_rating) is None or not len(rows.users):
        rows = rows.ordered(log.summed)
    else:
        from dlsrank.datasets.log.filters import RowFilter  # which imports Dask

        rows, _ = RowFilter(least, log.summed).apply(rows)
    # Ties are broken alike under any id. A history that the model holds keeps its user's way.
    events, twins = rows.as_chunk(0, np.zeros(count, np.uint64)), np.full(count, -1)
    if not are_steps.all():
        twins = np.where(are_steps, -1, model.twins(events, ids))
        events.user_keys[twins >= 0] = model._user_keys[twins[twins >= 0]]
        if stats.is_live and events.times is not None:
            events = events._replace(times=_up_to_now(model, events.times, rows.users, count))
    return events, (twins >= 0) & (twins < model.trained.users)


def one_visit(model: TrainedModel, rows: CodedRatings) -> Histories:
    """The history of a visitor who has no id. The rows are all of user 0."""
    events, learned = visits(model, rows, _NO_ID)
    return replace(model.scorer.stats.encoder.histories(events), learned=bool(learned[0]))


def _steps(model: TrainedModel, users: Integers) -> Floats:
    """Times for rows that have none: positions as in the log, or else seconds up to now."""
    order, counts = np.argsort(users, kind="stable"), np.bincount(users)
    places = np.empty(len(users))
    places[order] = np.arange(len(users)) - (np.cumsum(counts) - counts)[users[order]]
    stats = model.scorer.stats
    firsts = stats.first_time if model.has_positions else stats.last_time + 1 - counts[users]
    return places + firsts


def _up_to_now(model: TrainedModel, times: Floats, users: Integers, count: int) -> Floats:
    """A visit long after the model's last event is of now. In a log it would pass for misdated."""
    stats = model.scorer.stats
    latest = np.full(count, stats.last_time)
    np.fmax.at(latest, users, times)
    is_far = np.isinf(stats.ages(replace(model.nobody, times=latest)))
    return np.asarray(times - np.where(is_far, latest - stats.last_time, 0)[users])
