"""A further batch of events for a store. It gets parts of its own, and nothing else changes.

The batch is first built as a temporary store, so it is read, checked and sorted as any log is.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import compute, shared, task
from dlsrank.datasets.log import builder
from dlsrank.datasets.log.parts import commit, write_ids
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.datasets.log.summary import Tally
from dlsrank.hashing import scramble
from dlsrank.readers.catalogue import FIELDS, aligned
from dlsrank.readers.options import RatingsOptions
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.ratings import RatingsChunk, RatingsStore, RatingsSummary, event_arrays
from dlsrank.storage.store import StoreExtender


class Appended(NamedTuple):
    """The `store` as it now is, what was read of the `batch`, and the codes of its `users`.

    If the store held this batch already, `is_new` is false and nothing has changed.
    """

    store: RatingsStore
    batch: RatingsSummary
    users: Integers
    is_new: bool

    def lines(self) -> list[str]:
        """The outcome as users read it."""
        held = "Appended." if self.is_new else "This batch was added before, so nothing changed."
        return [*self.batch.lines(), f"{held} The store holds:", self.store.summary.lines()[0]]


class _Codes(NamedTuple):
    """The store's code for each of the batch's. An id that is left out has -1."""

    users: Integers
    items: Integers
    kinds: Integers


def add_batch(writer: StoreExtender, batch: RatingsStore, lists_items: bool) -> Appended:
    """If the batch `lists_items`, its catalogue overrules the store's."""
    store = RatingsStore(writer.store)
    check_shared(store.path)
    digests, digest = store.layout.batches or [digest_of(store)], digest_of(batch)
    users, new_users = _codes(store.user_ids(), batch.user_ids(), batch.user_counts())
    if digest in digests:
        return Appended(store, batch.summary, np.sort(users[users >= 0]), False)
    items, new_items = _codes(item_ids := store.item_ids(), batch.item_ids(), batch.item_counts())
    weights = store.summary.event_weights | batch.summary.event_weights
    kinds = [list(weights).index(name) for name in batch.summary.event_weights]
    codes = _Codes(users, items, np.array(kinds, np.min_scalar_type(len(weights))))
    bounds = _extended(store, batch.user_counts()[users >= store.n_users])
    ending, codes_task = f"-{len(digests):06d}", shared("number ids", codes)
    names = [f"events{ending}-{index:05d}" for index in range(batch.n_chunks)]
    parts = compute(
        task("write events", _write, writer.part_url(name), batch, index, codes_task, store.summary)
        for index, name in enumerate(names)
    )
    added = {
        part.name: np.unique(np.searchsorted(bounds, own[own >= 0], "right") - 1).tolist()
        for part, own in zip(parts, np.split(users, batch.first_users[1:-1]), strict=True)
    }
    layout = replace(
        store.layout,
        first_users=bounds,
        batches=[*digests, digest],
        added=store.layout.added | added,
    )
    all_items = pa.concat_arrays([item_ids, new_items])
    catalogue = joined_catalogue(store.catalogue(), batch.catalogue(), all_items, lists_items)
    layout, described = write_ids(writer, ending, layout, new_users, new_items, catalogue)
    old, new = store.summary, batch.summary
    summary = replace(
        old,
        users=bounds[-1],
        items=store.n_items + len(new_items),
        event_weights=weights,
        whole_seconds=old.whole_seconds and new.whole_seconds,
        guests=old.guests + new.guests,
        dropped=dict(Counter(old.dropped) + Counter(new.dropped)),
    )
    draft = RatingsStore(writer.draft(layout.with_summary(summary), [*parts, *described]))
    chunks = (Chunk(partial(draft.events, index), 0) for index in range(draft.n_chunks))
    tally = Dataset.from_chunks(chunks).reduce("count events", Tally.of, summary, fan_in=8)
    store = commit(writer, ending, layout, summary, [*parts, *described], tally)
    return Appended(store, batch.summary, np.sort(users[users >= 0]), True)


def digest_of(store: RatingsStore) -> str:
    """Equal for the same events, whatever their order, file or format."""
    return f"{event_dataset(store).reduce('hash events', _hashed, store.item_keys()) % 2**64:016x}"


def _hashed(events: RatingsChunk, item_keys: Array) -> int:
    events = events.rated()
    keys = np.repeat(events.user_keys, events.counts)
    for column in (item_keys[events.items], events.ratings, events.times):
        keys = keys if column is None else scramble(scramble(keys) ^ column.view(np.uint64))
    return int(keys.sum())


def _codes(known: pa.Array, ids: pa.Array, counts: Integers) -> tuple[Integers, pa.Array]:
    """The code of each of `ids`, and the ids that are new. A new one needs a rating."""
    codes = np.array(pc.index_in(ids, known).fill_null(-1))
    is_new = (codes < 0) & (counts > 0)
    codes[is_new] = len(known) + np.arange(is_new.sum())
    return codes, ids.filter(is_new)


def _extended(store: RatingsStore, counts: Integers) -> list[int]:
    """Each chunk's first user, once new users with these counts fill the last chunk and more."""
    *firsts, stop = store.first_users
    held = int(store.user_counts()[firsts[-1] :].sum())
    chunks = (held + np.cumsum(counts) - counts) // builder.CHUNK_RATINGS
    starts = stop + np.flatnonzero(np.diff(chunks, prepend=0))
    return [*firsts, *starts.tolist(), stop + len(counts)]


def _write(
    url: str, batch: RatingsStore, index: int, codes: _Codes, summary: RatingsSummary
) -> Part:
    own = batch.events(index)
    times = own.times if summary.has_times else None
    kinds = None if own.kinds is None else codes.kinds[own.kinds]
    rows = CodedRatings(codes.users[own.users], codes.items[own.items], own.ratings, times, kinds)
    rows = rows.where((rows.users >= 0) & (rows.items >= 0)).ordered(summary.summed)
    return write_part(url, {"users": rows.users} | event_arrays(rows))


def joined_catalogue(
    held: pa.Table, given: pa.Table, item_ids: pa.Array, lists_items: bool
) -> pa.Table | None:
    """Both catalogues as one, with a row for each of `item_ids` first. None if nothing is new."""
    ids = item_ids
    for table in (held, given):
        ids = aligned(ids, table, RatingsOptions())["item"].combine_chunks()
    columns: dict[str, pa.ChunkedArray] = {}
    for table in (held, given):
        table = aligned(ids, table, RatingsOptions())[: len(ids)]
        for name, cells in zip(table.column_names, table.columns, strict=True):
            both = [columns.get(name, cells), cells][:: -1 if lists_items else 1]
            is_alike = both[0].type == both[1].type
            columns[name] = pc.coalesce(
                *(own if is_alike else own.cast(pa.string()) for own in both)
            )
    names = sorted(columns, key=lambda name: FIELDS.index(name) if name in FIELDS else len(FIELDS))
    return None if (table := pa.table(columns).select(names)).equals(held) else table
