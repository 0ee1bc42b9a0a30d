"""A model and a further batch of events, as a new model. Nothing is trained."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.blocks import concatenate
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.handover import for_workers
from dlsrank.cluster.placement import placed
from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.log.append import Appended, add_batch
from dlsrank.datasets.log.parts import InMemory, Writer
from dlsrank.datasets.options import IngestOptions
from dlsrank.hashing import text_keys
from dlsrank.progress import say
from dlsrank.recommend.fitting.source import tags_of
from dlsrank.recommend.following import Touched, followed
from dlsrank.recommend.measuring.schedule import Extent, iso
from dlsrank.recommend.model.id_types import IdTypes
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.reading import Fetched, read_groups
from dlsrank.recommend.periods import Timeline
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import ItemStats
from dlsrank.recommend.training import learned_again
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.ratings_arrays import read_rows, take_users

_SPARE_SHARE, _FAR_PERIODS = 0.1, 4
_DECAYING = "live_vectors", "recency"


def with_batch(
    model: TrainedModel,
    writer: Writer,
    events: Any,
    options: IngestOptions,
    folder: str,
    fetched: Fetched | None = None,
) -> tuple[TrainedModel, Appended]:
    """Append the events to the model's log, and then let each signal follow them."""
    added = add_batch(model.log, writer, events, options, folder)
    for line in added.lines()[:-1]:
        say(line)
    if not added.is_new:
        return model, added
    trained = model.trained._replace(events_since=model.trained.events_since + added.rows)
    after = _with_ids(replace(model, log=added.store, trained=trained), model.log.n_users)
    with placed(worth_sending=not isinstance(writer, InMemory)):
        check_shared(model.log.path)
        signals = _updated_signals(model, after, added, folder, fetched)
    return replace(after, scorer=model.scorer._replace(signals=signals)), added


def _touched(
    model: TrainedModel, added: Appended, stats: ItemStats, folder: str, fetched: Fetched | None
) -> Touched:
    """Only the batch's own pairs come back from the tasks, which read their users' histories."""
    codes, values = np.empty(0, np.int32), np.empty(0)
    nothing = CodedRatings(codes, codes, values, values if model.log.has_times else None)
    rows = [read_rows(part, CodedRatings._fields[:-1]) for part in added.parts]
    batch = concatenate(rows or [nothing]).ordered(model.log.summed)
    names, groups = {part.name for part in added.parts}, [*model.groups(np.unique(batch.users))]
    older = [group.before(names) for group in groups]
    is_old = [bool(group.all_parts) for group in older]
    histories = iter(read_groups([*compress(older, is_old)], fetched))
    load, tasks = for_workers(f"{folder}/stats").shared("stats", stats), []
    for group, has_events in zip(groups, is_old, strict=True):
        own = take_users(batch, group.users[0], group.users[-1] + 1)
        own = own._replace(users=group.users.searchsorted(own.users).astype(np.int32))
        earlier = next(histories) if has_events else nothing.as_chunk(0, group.keys)
        tasks.append(task("touched", _of_group, earlier, own.as_chunk(0, group.keys), load))
    nobody = nothing.as_chunk(0, np.empty(0, np.uint64))
    return Touched.joined(compute(tasks) or [Touched.of(nobody, nobody, stats)])


def _of_group(earlier: RatingsChunk, batch: RatingsChunk, load: Callable[[], ItemStats]) -> Touched:
    return Touched.of(earlier, batch, load())


def _updated_signals(
    before: TrainedModel, after: TrainedModel, added: Appended, folder: str, fetched: Fetched | None
) -> Signals:
    signals, catalogue = before.scorer.signals, after.catalogue
    stats, n_items = signals.stats, len(catalogue)
    if n_items >= stats.size:  # no spare code is left
        more = n_items + 1 + int(_SPARE_SHARE * n_items) - stats.size
        stats = stats._replace(counts=np.pad(stats.counts, (0, more), "edge"))
    keys = stats.padded(stats.encoder.item_keys).copy()
    keys[signals.n_items : n_items] = text_keys(catalogue["item"][signals.n_items :])
    stats = stats._replace(encoder=stats.encoder._replace(item_keys=keys))

    def new_tags() -> Links | None:
        return None if catalogue is before.catalogue else tags_of(catalogue, stats.size)

    touched = _touched(after, added, stats, folder, fetched)
    signals = followed(
        Signals(stats, n_items, signals.by_name), touched, before.log.n_users, new_tags
    )
    return _set_back(signals, touched.times, after.log, folder) if stats.is_live else signals


def _set_back(signals: Signals, times: Floats, log: RatingsStore, folder: str) -> Signals:
    """With the clock set back, if a batch at these `times` shows that it has run far ahead.

    Two misdated batches in a row look like a log that goes on after a break, and move the clock.
    Every later batch would then count as ancient.
    """
    stats = signals.stats
    long_ago = stats.last_time - _FAR_PERIODS * stats.period
    if not len(times) or np.median(times) >= long_ago:
        return signals
    trusted = Extent.of(log, stats.period).timeline
    now = trusted.now(stats.period)
    if now >= long_ago or not _is_end_of(trusted, times):
        return signals
    say(f"The events around {iso(stats.last_time)[:10]} look misdated, so trends now ignore them.")
    stats = stats._replace(last_time=now, doubted_time=stats.last_time)
    return learned_again(replace(signals, stats=stats), _DECAYING, log, folder)


def _is_end_of(timeline: Timeline, times: Floats) -> bool:
    """Whether few other events follow the middle of these `times`. Many follow late events."""
    middle = max(0, int(timeline.times.searchsorted(np.median(times), "right")) - 1)
    return bool(np.sum(times >= timeline.times[middle]) > 0.75 * timeline.counts[middle:].sum())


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
