"""What an objective leaves to the data: whether the log is live, and the length of its period."""

from dataclasses import replace

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.errors import InputError
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.options import By
from dlsrank.recommend.periods import DAY, usual_period
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.log_schema import EARLIEST_EPOCH
from dlsrank.storage.ratings import RatingsStore

_SAMPLED_TIMES = 20_000
_LEAST_RETURNING, _LEAST_ORDERED = 0.02, 0.2  # shares of the users


def checked_objective(objective: Objective, store: RatingsStore) -> Objective:
    """Check the objective against the data, and settle what it leaves open."""
    by, every, chosen = objective.by, objective.every, list(objective.chosen)
    if by in ("time", "date") or every:
        store.require_times()
    if objective.relevant is not None and objective.relevant > store.summary.maximum:
        raise InputError(
            f"No rating in {store.summary.source} reaches --relevant {objective.relevant:g}; "
            f"the highest is {store.summary.maximum:g}. Lower it."
        )
    chosen += ["by"] * (by == "auto")
    if store.has_times and by in ("auto", "random") and (every or objective.include_seen):
        by = "date"
    is_log = store.has_times and (store.implicit or store.summed)
    if (by == "auto" and is_log) or (by == "date" and not every):
        times, spans = _sample(store)
        by = _aim(times, spans) if by == "auto" else by
        if by == "date":
            every = usual_period(times, store.recorded.events) if len(times) else DAY
            chosen.append("every")
    return replace(objective, by="random" if by == "auto" else by, every=every, chosen=(*chosen,))


def _aim(times: Floats, spans: Floats) -> By:
    """Nightly lists are for users who come back. In a log of single visits, the order counts."""
    if not len(times) or np.median(times) < EARLIEST_EPOCH:
        return "random"
    later = min(DAY, float(np.ptp(np.quantile(times, [0.05, 0.95]))) / 8)
    if later and np.mean(spans >= later) >= _LEAST_RETURNING:
        return "date"
    return "time" if np.mean(spans > 0) >= _LEAST_ORDERED else "random"


def _sample(store: RatingsStore) -> tuple[Floats, Floats]:
    """Some of the times, in order, and how long some users were active."""
    step = store.recorded.events // _SAMPLED_TIMES + 1
    times, spans = map(np.concatenate, event_dataset(store).reduce("times", _of_chunk, step))
    return np.sort(times), spans


def _of_chunk(events: RatingsChunk, step: int) -> tuple[list[Floats], list[Floats]]:
    times, starts = events.times, events.offsets[:-1][events.counts > 0]
    assert times is not None
    spans = np.fmax.reduceat(times, starts) - np.fmin.reduceat(times, starts)
    some = times[::step]
    return [some[np.isfinite(some)]], [spans[:: len(spans) // _SAMPLED_TIMES + 1]]
