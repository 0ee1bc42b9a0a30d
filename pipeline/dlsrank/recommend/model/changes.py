"""A model and a further batch of events, as a new model. Nothing is trained."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from dlsrank.arrays import Array
from dlsrank.blocks import concatenate
from dlsrank.cluster.tasks import thread_count
from dlsrank.datasets.log.append import Appended, add_batch
from dlsrank.datasets.log.parts import Writer
from dlsrank.datasets.options import IngestOptions
from dlsrank.hashing import text_keys
from dlsrank.progress import say
from dlsrank.recommend.fitting.source import tags_of
from dlsrank.recommend.model.id_types import IdTypes
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.user_events import Group
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import Change
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.ratings import read_rows

_SPARE_SHARE = 0.1
_LATEST = 0.98  # this quantile of a batch's times counts as now, since a few may be mistyped


def with_batch(
    model: TrainedModel, writer: Writer, events: Any, options: IngestOptions, folder: str
) -> tuple[TrainedModel, Appended]:
    """Append the events to the model's log, and then let each signal follow them."""
    added = add_batch(model.log, writer, events, options, folder)
    for line in added.lines()[:-1]:
        say(line)
    if not added.is_new:
        return model, added
    trained = model.trained._replace(events_since=model.trained.events_since + added.rows)
    after = _with_ids(replace(model, log=added.store, trained=trained), model.log.n_users)
    signals = _updated_signals(model, after, added)
    return replace(after, scorer=model.scorer._replace(signals=signals)), added


def _touched(model: TrainedModel, added: Appended) -> tuple[RatingsChunk, RatingsChunk, Array]:
    """The events of each user and item in the batch, before and after it, and its known times."""
    codes, values = np.empty(0, np.int32), np.empty(0)
    nothing = CodedRatings(codes, codes, values, values if model.log.has_times else None)
    rows = [read_rows(part, CodedRatings._fields[:-1]) for part in added.parts]
    batch = concatenate(rows or [nothing])
    users, places = np.unique(batch.users, return_inverse=True)
    pairs = np.unique(batch.users.astype(np.int64) << 32 | batch.items)
    names = {part.name for part in added.parts}

    def earlier(group: Group) -> CodedRatings:
        older = [part for part in group.parts.added if part.name not in names]
        if not (group.parts.base or older):
            return nothing
        events = group._replace(parts=group.parts._replace(added=older)).read()
        codes = group.users[events.users]
        keys = codes.astype(np.int64) << 32 | events.items
        is_touched = pairs[pairs.searchsorted(keys).clip(max=len(pairs) - 1)] == keys
        rows = CodedRatings(codes, events.items, events.ratings, events.times).where(is_touched)
        return rows._replace(users=users.searchsorted(rows.users).astype(np.int32))

    batch, groups = batch._replace(users=places.astype(np.int32)), list(model.groups(users))
    with ThreadPoolExecutor(thread_count()) as pool:
        before = concatenate([nothing, *pool.map(earlier, groups)])
    keys = np.concatenate([np.empty(0, np.uint64), *(group.keys for group in groups)])
    after = concatenate([before, batch]).ordered(model.log.summed)
    times = np.empty(0) if batch.times is None else batch.times[np.isfinite(batch.times)]
    return before.as_chunk(0, keys), after.as_chunk(0, keys), times


def _updated_signals(before: TrainedModel, after: TrainedModel, added: Appended) -> Signals:
    signals, catalogue = before.scorer.signals, after.catalogue
    stats, n_items = signals.stats, len(catalogue)
    if n_items >= stats.size:  # no spare code is left
        more = n_items + 1 + int(_SPARE_SHARE * n_items) - stats.size
        stats = stats._replace(counts=np.pad(stats.counts, (0, more), "edge"))
    keys = stats.padded(stats.encoder.item_keys).copy()
    keys[signals.n_items : n_items] = text_keys(catalogue["item"][signals.n_items :])
    encoder, elapsed = stats.encoder._replace(item_keys=keys), 0.0
    earlier, later, times = _touched(after, added)
    old, new = encoder.histories(earlier), encoder.histories(later)
    if len(times):
        now = np.quantile(times, _LATEST, method="lower")
        elapsed = float(np.clip(now - stats.last_time, 0, stats.duration))
    counts, gains = map(np.subtract, new.item_totals(stats.size), old.item_totals(stats.size))
    gains = (before.log.n_users * stats.padded(stats.mean_gains) + gains).clip(0)
    stats = stats._replace(
        encoder=encoder,
        counts=(stats.counts + counts).astype(np.int32),
        mean_gains=(gains / after.log.n_users).astype(np.float32),
        last_time=stats.last_time + elapsed,
    )

    def new_tags() -> Links | None:
        return None if catalogue is before.catalogue else tags_of(catalogue, stats.size)

    change = Change(stats, old, new, elapsed, new_tags)
    by_name = {name: signal.updated(change) for name, signal in signals.by_name.items()}
    return Signals(stats, n_items, by_name)


def _with_ids(model: TrainedModel, known_users: int) -> TrainedModel:
    """With its log's new catalogue, and the rules and types of ids that then hold."""
    known, (users, items), catalogue = len(model.catalogue), model.id_types, model.log.catalogue()
    ids = catalogue["item"].combine_chunks()
    if users.dtype or items.dtype:
        types = IdTypes(users.holding(model.user_ids[known_users:]), items.holding(ids[known:]))
        model = replace(model, id_types=types)
    if catalogue.equals(model.catalogue):
        return model
    allowed = np.append(model.allowed, model.rules.admit(ids[known:]))
    return replace(model, catalogue=catalogue, allowed=allowed)
