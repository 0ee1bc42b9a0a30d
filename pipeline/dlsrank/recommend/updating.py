"""A model and a further batch of events, as a new model. Nothing is trained."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Integers
from dlsrank.blocks import concatenate
from dlsrank.cluster.tasks import thread_count
from dlsrank.datasets.appending import digest_of, joined_catalogue
from dlsrank.datasets.ingest import read_batch
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.hashing import scramble, text_keys
from dlsrank.progress import muted, say
from dlsrank.readers.ratings import open_ratings
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.ids import Codes, IdType, IdTypes
from dlsrank.recommend.links import Links
from dlsrank.recommend.model import TrainedModel
from dlsrank.recommend.scorer import Signals
from dlsrank.recommend.signal import Change, Facts, Signal
from dlsrank.recommend.source import tags_of
from dlsrank.recommend.user_events import Group, joined, rows_of
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.ratings import RatingsStore, RatingsSummary

_SPARE_SHARE = 0.1
_LATEST = 0.98  # the quantile of a batch's times that counts as now, since a few may be mistyped


class Batch(NamedTuple):
    """The events in order, with the codes of a model that has these `new_users` and `catalogue`."""

    rows: CodedRatings
    digest: str
    new_users: pa.Array
    catalogue: pa.Table


@dataclass(frozen=True)
class Update:
    """What a batch of events did to a model, and how far the model now is from its training.

    Attributes
    ----------
    is_new : bool
        False if the model held this batch already. Then nothing was added.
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
    def between(cls, before: TrainedModel, after: TrainedModel, batch: Batch) -> "Update":
        is_new, added, origin = after is not before, after.events.added, after.origin
        return cls(
            is_new,
            events=is_new * len(batch.rows.users),
            users=is_new * len(np.unique(batch.rows.users)),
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
            added if self.is_new else "The model has these events already, so none was added.",
            f"Since the training on {self.events_trained:,} events, {self.events_since:,} have "
            f"come ({self.events_since / self.events_trained:.1%}). "
            f"New users: {self.users_since:,}. New items: {self.items_since:,}.",
        ]


def read_events(model: TrainedModel, source: Any, options: IngestOptions, folder: str) -> Batch:
    """Read a batch as the model's log was read. `folder` is for temporary files."""
    origin, lists_items = model.origin, options.read.items is not None
    store = read_batch(source, _as_the_log(model, source, options), origin.log, "The model", folder)
    for note in store.summary.lines():
        say(note)
    _check_scale(model, store.summary)
    users, new_users = _coded(store.user_ids(), model.users, model.id_types.user)
    items, new_items = _coded(store.item_ids(), model.items, model.id_types.item)
    catalogue = model.catalogue
    if len(new_items) or lists_items:
        ids = pa.concat_arrays([model.items.known, new_items])
        catalogue = joined_catalogue(catalogue, store.catalogue(), ids, lists_items) or catalogue
    rows = _all_rows(store)
    times = rows.times if origin.log.has_times else None
    rows = CodedRatings(users[rows.users], items[rows.items], rows.ratings, times)
    if origin.min_rating is not None and rows.ratings is not None:
        # a rating that is too low still shows what was seen
        rows = rows._replace(
            ratings=np.where(rows.ratings < origin.min_rating, np.nan, rows.ratings)
        )
    return Batch(rows.ordered(origin.log.summed), digest_of(store), new_users, catalogue)


def with_batch(model: TrainedModel, batch: Batch) -> TrainedModel:
    """The very same model, if it holds this batch already."""
    if batch.digest in model.origin.batches:
        return model
    rows, keys, log = batch.rows, text_keys(batch.new_users), model.origin.log
    events, users = model.events.extended([], keys), np.unique(rows.users)
    own = rows_of(rows, users)
    assert own is not None
    with ThreadPoolExecutor(thread_count()) as pool:
        pieces = list(pool.map(partial(_earlier, rows), events.groups(users)))
    before = _joined_groups(pieces, own)
    # Without times, only the whole log can be told from people who come back.
    if log.has_times or len(rows.users) >= log.events:
        held = int(np.isin(_hashes(own), _hashes(before)).sum())
        if held == len(rows.users):
            return model
        if held and log.summed and log.has_times:
            say(
                f"{held:,} of these events equal earlier ones, and count again. Do batches overlap?"
            )
    earlier = before.as_chunk(0, np.concatenate([piece.user_keys for piece in pieces]))
    signals = _updated_signals(model, batch, earlier, joined(earlier, own, log.summed))
    model_now = replace(
        model,
        scorer=model.scorer._replace(signals=signals),
        user_ids=pa.concat_arrays([model.user_ids, batch.new_users]),
        events=model.events.extended([rows], keys),
        origin=replace(model.origin, batches=[*model.origin.batches, batch.digest]),
    )
    return _with_ids(model_now, batch)


def _as_the_log(model: TrainedModel, source: Any, options: IngestOptions) -> IngestOptions:
    """With the log's columns and formats, unless others are given or the batch is laid out anew."""
    given = {
        name: own
        for name, own in model.origin.reading.items()
        if getattr(options.read, name) is None
    }
    read = replace(options.read, **given)
    try:
        open_ratings(source, replace(read, event_weights=model.origin.log.event_weights or None))
    except InputError:
        return options
    return replace(options, read=read)


def _check_scale(model: TrainedModel, batch: RatingsSummary) -> None:
    """Marks out of 10 among stars would all count as the best, and could not be taken back."""
    low, high = model.scorer.facts.reading.scale.ratings[[0, -1]].tolist()
    if not model.origin.log.summed and low < high and batch.mean > high + (high - low) / 4:
        raise InputError(
            f"The ratings in {batch.source} average {batch.mean:g}, and the model's run from "
            f"{low:g} to {high:g}. Put them on the model's scale, or train again on all ratings."
        )


def _coded(ids: pa.Array, known: Codes, kind: IdType) -> tuple[Integers, pa.Array]:
    """The code of each of `ids`, and those that are new."""
    codes = np.array(known.of(ids))
    new = ids.filter(codes < 0)
    if kind.values != "string":  # as the numbers of a dataframe are spelled
        new = pc.replace_substring_regex(new, r"^(-?\d+)\.0$", r"\1")
    new = new.dictionary_encode()
    codes[codes < 0] = len(known.known) + np.asarray(new.indices)
    return codes, new.dictionary


def _all_rows(store: RatingsStore) -> CodedRatings:
    chunks = map(store.events, range(store.n_chunks))
    return concatenate(
        [CodedRatings(own.users, own.items, own.ratings, own.times) for own in chunks]
    )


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


def _hashes(rows: CodedRatings) -> Array:
    keys: Array = rows.users.astype(np.uint64) << 32 | rows.items.astype(np.uint64)
    for column in rows.ratings, rows.times:
        keys = keys if column is None else scramble(keys) ^ column.view(np.uint64)
    return keys


def _updated_signals(
    model: TrainedModel, batch: Batch, before: RatingsChunk, after: RatingsChunk
) -> Signals:
    signals, n_items = model.scorer.signals, len(batch.catalogue)
    if n_items >= signals.facts.size:
        signals = _grown(signals, n_items + 1 + int(_SPARE_SHARE * n_items))
    facts, keys = signals.facts, signals.facts.reading.item_keys.copy()
    keys[signals.n_items : n_items] = text_keys(batch.catalogue["item"][signals.n_items :])
    reading, elapsed = facts.reading._replace(item_keys=keys), 0.0
    old, new = reading.histories(before), reading.histories(after)
    if (times := batch.rows.times) is not None and len(times := times[np.isfinite(times)]):
        now = np.quantile(times, _LATEST, method="lower")
        elapsed = float(np.clip(now - facts.last_time, 0, facts.duration))
    (counts, gains), users = (
        _tallies(new, facts.size) - _tallies(old, facts.size),
        len(model.user_ids),
    )
    facts = facts._replace(
        reading=reading,
        counts=(facts.counts + counts).astype(np.int32),
        appeal=((users * facts.appeal + gains).clip(0) / (users + len(batch.new_users))).astype(
            np.float32
        ),
        last_time=facts.last_time + elapsed,
    )
    is_tagged_anew = "tags" in signals.by_name and batch.catalogue is not model.catalogue
    tags = tags_of(batch.catalogue, facts.size) if is_tagged_anew else None
    change = Change(facts, old, new, elapsed, tags)
    by_name = {
        name: own.updated(change) if hasattr(own, "updated") else own
        for name, own in signals.by_name.items()
    }
    return Signals(facts, n_items, by_name)


def _tallies(users: Histories, size: int) -> Array:
    rated = users.rated
    return np.array([np.bincount(rated.items, weights, size) for weights in (None, rated.weights)])


def _grown(signals: Signals, size: int) -> Signals:
    """With more spare codes. Each is like the last, which stands for any unknown item."""
    facts, more = signals.facts, size - signals.facts.size

    def longer(value: Any) -> Any:
        if isinstance(value, Links) and value.n_rows == facts.size:
            return value._replace(offsets=np.pad(value.offsets, (0, more), "edge"))
        if isinstance(value, np.ndarray) and len(value) == facts.size:
            return np.concatenate([value, value[-1:].repeat(more, axis=0)])
        return value

    def grown(signal: Any) -> Signal:
        names = [own.name for own in fields(signal)] if is_dataclass(signal) else signal._fields
        return cast(Signal, type(signal)(*(longer(getattr(signal, name)) for name in names)))

    reading = facts.reading._replace(item_keys=longer(facts.reading.item_keys))
    wider = Facts(*map(longer, facts))._replace(reading=reading)
    return Signals(
        wider, signals.n_items, {name: grown(own) for name, own in signals.by_name.items()}
    )


def _with_ids(model: TrainedModel, batch: Batch) -> TrainedModel:
    """With the batch's catalogue, and the rules and types of ids that then hold."""
    known, (users, items) = len(model.catalogue), model.id_types
    ids = batch.catalogue["item"].combine_chunks()
    with muted():
        allowed = model.rules.allowed(Codes(ids))[known:] if len(ids) > known else model.allowed[:0]
    if users.dtype or items.dtype:
        types = IdTypes(users.holding(batch.new_users), items.holding(ids[known:]))
        model = replace(model, id_types=types)
    return replace(model, catalogue=batch.catalogue, allowed=np.append(model.allowed, allowed))
