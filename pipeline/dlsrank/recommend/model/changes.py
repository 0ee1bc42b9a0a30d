"""A model and a further batch of events, as a new model. Nothing is trained."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Booleans
from dlsrank.blocks import concatenate, take
from dlsrank.cluster.tasks import thread_count
from dlsrank.hashing import text_keys
from dlsrank.ids import Vocabulary
from dlsrank.progress import muted, say
from dlsrank.recommend.fitting.source import tags_of
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.model.batch import Batch, row_keys
from dlsrank.recommend.model.id_types import IdTypes
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.user_events import Group, joined, rows_of
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import Change, ItemStats, Signal
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.ratings import RatingsSummary

_SPARE_SHARE = 0.1
_LATEST = 0.98  # the quantile of a batch's times that counts as now, since a few may be mistyped


@dataclass(frozen=True)
class Update:
    """What a batch of events did to a model, and how far the model now is from its training.

    Attributes
    ----------
    is_new : bool
        False if the model held these events and this catalogue already. Then nothing changed.
    events, users, new_users, new_items : int
        The events that were added, their users, and the users and items that the model lacked.
    events_since, users_since, items_since : int
        The events, new users and new items of all updates since the training.
    events_trained : int
        The events that the model was trained on.
    """

    is_new: bool
    events: int
    users: int
    new_users: int
    new_items: int
    events_since: int
    users_since: int
    items_since: int
    events_trained: int

    @classmethod
    def between(cls, before: TrainedModel, after: TrainedModel, rows: CodedRatings) -> "Update":
        added, origin = after.events.added, after.origin
        return cls(
            is_new=after is not before,
            events=len(rows.users),
            users=len(np.unique(rows.users)),
            new_users=len(after.user_ids) - len(before.user_ids),
            new_items=len(after.catalogue) - len(before.catalogue),
            events_since=0 if added is None else len(added.users),
            users_since=len(after.events.new_keys),
            items_since=len(after.catalogue) - origin.items,
            events_trained=origin.log.events,
        )

    def lines(self) -> list[str]:
        """The outcome as users read it."""
        added = (
            f"Events added: {self.events:,}. Their users: {self.users:,}. "
            f"New users: {self.new_users:,}. New items: {self.new_items:,}."
        )
        return [
            added if self.is_new else "Nothing was added: the model has all of this already.",
            f"Since the training on {self.events_trained:,} events, {self.events_since:,} have "
            f"come ({self.events_since / self.events_trained:.1%}). "
            f"New users: {self.users_since:,}. New items: {self.items_since:,}.",
        ]


def with_batch(model: TrainedModel, batch: Batch) -> tuple[TrainedModel, CodedRatings]:
    """The model, and the events that it lacked. It is the very same one if nothing is new."""
    keys, log = text_keys(batch.new_users), model.origin.log
    rows = take(batch.rows, np.arange(0)) if batch.digest in model.origin.batches else batch.rows
    events, users = model.events.extended([], keys), np.unique(rows.users)
    with ThreadPoolExecutor(thread_count()) as pool:
        pieces = list(pool.map(partial(_earlier, rows), events.groups(users)))
    own = rows._replace(users=users.searchsorted(rows.users).astype(np.int32))
    before = _joined_groups(pieces, own)
    is_new = ~_are_held(own, before, log)
    if not is_new.any() and batch.catalogue is model.catalogue:
        return model, rows.where(is_new)
    if is_new.any() and not is_new.all():
        say(f"The model has {np.count_nonzero(~is_new):,} of these events, so they are skipped.")
    batch = batch._replace(rows=rows.where(is_new))
    earlier = before.as_chunk(0, np.concatenate([keys[:0], *(own.user_keys for own in pieces)]))
    later = joined(earlier, own.where(is_new), log.summed)
    model_now = replace(
        model,
        scorer=model.scorer._replace(signals=_updated_signals(model, batch, earlier, later)),
        user_ids=pa.concat_arrays([model.user_ids, batch.new_users]),
        events=model.events.extended([batch.rows], keys),
        origin=replace(model.origin, batches=[*model.origin.batches, batch.digest]),
    )
    return _with_ids(model_now, batch), batch.rows


def _are_held(rows: CodedRatings, earlier: CodedRatings, log: RatingsSummary) -> Booleans:
    """Which of `rows` the model has, as when exports overlap."""
    is_held = np.isin(row_keys(rows), row_keys(earlier))
    if rows.times is not None:
        return is_held if is_held.all() else np.asarray(is_held & np.isfinite(rows.times))
    # Without times, only the whole log can be told from people who come back.
    return np.full(len(is_held), len(is_held) >= log.events and is_held.all())


def _earlier(rows: CodedRatings, group: Group) -> RatingsChunk:
    """A group's events so far, of the pairs of a user and an item that `rows` has too."""
    events, later = group.read(), rows_of(rows, group.users)
    assert later is not None
    pairs = (own.users.astype(np.int64) << 32 | own.items for own in (events, later))
    held, wanted = pairs
    return events.take(wanted[wanted.searchsorted(held).clip(max=len(wanted) - 1)] == held)


def _joined_groups(pieces: list[RatingsChunk], like: CodedRatings) -> CodedRatings:
    """Their rows, with the users numbered in turn and the columns of `like`."""
    blocks, first = [like.where(like.users < 0)], 0
    for own in pieces:
        if len(own.items):
            blocks.append(CodedRatings(own.users + first, own.items, own.ratings, own.times))
        first += own.n_users
    return concatenate(blocks)


def _updated_signals(
    model: TrainedModel, batch: Batch, before: RatingsChunk, after: RatingsChunk
) -> Signals:
    signals, n_items = model.scorer.signals, len(batch.catalogue)
    if n_items >= signals.stats.size:
        signals = _grown(signals, n_items + 1 + int(_SPARE_SHARE * n_items))
    stats, keys = signals.stats, signals.stats.encoder.item_keys.copy()
    keys[signals.n_items : n_items] = text_keys(batch.catalogue["item"][signals.n_items :])
    encoder, elapsed = stats.encoder._replace(item_keys=keys), 0.0
    old, new = encoder.histories(before), encoder.histories(after)
    if (times := batch.rows.times) is not None and len(times := times[np.isfinite(times)]):
        now = np.quantile(times, _LATEST, method="lower")
        elapsed = float(np.clip(now - stats.last_time, 0, stats.duration))
    (counts, gains), users = (
        _tallies(new, stats.size) - _tallies(old, stats.size),
        len(model.user_ids),
    )
    stats = stats._replace(
        encoder=encoder,
        counts=(stats.counts + counts).astype(np.int32),
        mean_gains=(
            (users * stats.mean_gains + gains).clip(0) / (users + len(batch.new_users))
        ).astype(np.float32),
        last_time=stats.last_time + elapsed,
    )
    is_tagged_anew = "tags" in signals.by_name and batch.catalogue is not model.catalogue
    tags = tags_of(batch.catalogue, stats.size) if is_tagged_anew else None
    change = Change(stats, old, new, elapsed, tags)
    by_name = {
        name: own.updated(change) if hasattr(own, "updated") else own
        for name, own in signals.by_name.items()
    }
    return Signals(stats, n_items, by_name)


def _tallies(users: Histories, size: int) -> Array:
    rated = users.rated
    return np.array([np.bincount(rated.items, weights, size) for weights in (None, rated.weights)])


def _grown(signals: Signals, size: int) -> Signals:
    """With more spare codes. Each is like the last, which stands for any unknown item."""
    stats, more = signals.stats, size - signals.stats.size

    def longer(value: Any) -> Any:
        if isinstance(value, Links) and value.n_rows == stats.size:
            return value._replace(offsets=np.pad(value.offsets, (0, more), "edge"))
        if isinstance(value, np.ndarray) and len(value) == stats.size:
            return np.concatenate([value, value[-1:].repeat(more, axis=0)])
        return value

    def grown(signal: Any) -> Signal:
        names = [own.name for own in fields(signal)] if is_dataclass(signal) else signal._fields
        return cast(Signal, type(signal)(*(longer(getattr(signal, name)) for name in names)))

    encoder = stats.encoder._replace(item_keys=longer(stats.encoder.item_keys))
    wider = ItemStats(*map(longer, stats))._replace(encoder=encoder)
    return Signals(
        wider, signals.n_items, {name: grown(own) for name, own in signals.by_name.items()}
    )


def _with_ids(model: TrainedModel, batch: Batch) -> TrainedModel:
    """With the batch's catalogue, and the rules and types of ids that then hold."""
    known, (users, items) = len(model.catalogue), model.id_types
    ids = batch.catalogue["item"].combine_chunks()
    with muted():
        allowed = (
            model.rules.allowed(Vocabulary(ids))[known:] if len(ids) > known else model.allowed[:0]
        )
    if users.dtype or items.dtype:
        types = IdTypes(users.holding(batch.new_users), items.holding(ids[known:]))
        model = replace(model, id_types=types)
    return replace(model, catalogue=batch.catalogue, allowed=np.append(model.allowed, allowed))
