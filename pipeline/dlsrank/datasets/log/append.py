"""The one way to add a batch of events to a log, under `append` and `update`.

The batch is first built as a temporary store, so it is read, checked and sorted as any log is. Then
it gets parts of its own. Of the earlier events, only those that it may repeat are read.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.placement import placed
from dlsrank.datasets.log import builder
from dlsrank.datasets.log.batch import batch_catalogue, ids_and_times, read_batch, settled_summary
from dlsrank.datasets.log.merging import AddedPart, with_added
from dlsrank.datasets.log.new_rows import CodedBatch, rows_on_days, survey, write_new_rows
from dlsrank.datasets.log.overlap import UNDATED
from dlsrank.datasets.log.parts import InMemory, Writer, title_count, write_ids
from dlsrank.datasets.options import IngestOptions
from dlsrank.hashing import text_keys
from dlsrank.ids import Vocabulary
from dlsrank.readers.catalogue import FIELDS, aligned
from dlsrank.readers.options import RatingsOptions
from dlsrank.storage.parts import Part
from dlsrank.storage.ratings import RatingsStore, RatingsSummary


class Appended(NamedTuple):
    """The `store` as it now is, what was read of the `batch`, and the codes of its `users`.

    `rows` were added, in these `parts`, and `skipped` ones were in the store already. Unless the
    batch `is_new` in its rows or its catalogue, nothing has changed.
    """

    store: RatingsStore
    batch: RatingsSummary
    users: Integers
    is_new: bool
    rows: int = 0
    skipped: int = 0
    parts: tuple[Part, ...] = ()

    def lines(self) -> list[str]:
        """The outcome as users read it."""
        outcome = "Appended." if self.is_new else "Nothing is new, so nothing changed."
        return [
            *(self.batch.lines() if len(self.users) else ["The batch has no events by users."]),
            f"{outcome} Rows added: {self.rows:,}. Skipped, as the store has them: "
            f"{self.skipped:,}. It now holds {self.store.recorded.events:,} with a value.",
        ]


def add_batch(
    store: RatingsStore, writer: Writer, source: Any, options: IngestOptions, folder: str
) -> Appended:
    """Write the parts for a batch. The caller commits the new store, which is otherwise a draft.

    `folder` is for temporary files. A catalogue that the options name overrules the store's.
    """
    is_in_memory, log = isinstance(writer, InMemory), settled_summary(store)
    events = read_batch(source, options, log, "The log" if is_in_memory else store.path, folder)
    overrules = options.read.items is not None
    if events is None:
        listed = batch_catalogue(source, options, log) if overrules else None
        after = _with_catalogue(store, writer, listed)
        empty = RatingsSummary("The batch", {}, summed=store.summed, implicit=True)
        return Appended(after, empty, np.empty(0, np.int32), after is not store)
    is_small = sum(events.layout.sizes) <= builder.CHUNK_RATINGS
    if not (is_in_memory or is_small):
        check_shared(store.path)
    with placed(parallel=not (is_in_memory or is_small)):
        in_file = partial(ids_and_times, source, options, log)
        return _added(store, writer, events.loaded() if is_small else events, overrules, in_file)


def _with_catalogue(store: RatingsStore, writer: Writer, listed: pa.Table | None) -> RatingsStore:
    """For a batch with no new events. It is the very same store if the catalogue adds nothing."""
    held, no_ids = store.catalogue(), pa.array([], pa.string())
    catalogue = listed and joined_catalogue(held, listed, held["item"].combine_chunks(), True)
    return _extended(store, writer, "", [], no_ids, no_ids, catalogue) if catalogue else store


def _added(
    store: RatingsStore,
    writer: Writer,
    events: RatingsStore,
    overrules: bool,
    in_file: Callable[[], Iterable[pa.RecordBatch]],
) -> Appended:
    held, known_users = store.catalogue(), store.user_ids()
    listed = held["item"].combine_chunks()
    users, new_users = Vocabulary(known_users).extended(events.user_ids())
    items, new_items = Vocabulary(listed).extended(events.item_ids())
    user_ids = pa.concat_arrays([known_users, new_users])
    item_ids = pa.concat_arrays([listed, new_items])
    catalogue = joined_catalogue(held, events.catalogue(), item_ids, overrules)

    keys = text_keys(user_ids.take(users)), text_keys(item_ids.take(items))
    digest, earliest, days = survey(events, *keys)
    size, digests = sum(events.layout.sizes), store.layout.batches
    if not store.has_times:  # only a whole batch or the whole log can be recognised
        if not any(digests):
            digests = [*digests, survey(store, store.user_keys(), store.item_keys())[0]]
        earliest = UNDATED if size >= sum(store.layout.sizes) else np.inf
        days = np.array([UNDATED] if earliest == UNDATED else [])

    summary = _joined_summary(store.recorded, events.summary)
    kinds = [list(summary.event_weights).index(name) for name in events.summary.event_weights]
    codes = users, items, np.array(kinds, np.min_scalar_type(len(summary.event_weights)))
    bounds = _bounds(store, events.user_counts()[users >= store.n_users])
    lists_items = store.layout.lists_items or events.layout.lists_items or len(held) > store.n_items
    grown = store.changed(first_users=bounds, batches=digests, lists_items=lists_items)
    written = []
    if digest not in digests:
        batch = CodedBatch(store, events, *codes, bounds, earliest, days)
        ids = Vocabulary(user_ids), Vocabulary(item_ids)
        written = write_new_rows(
            batch, writer, _ending(grown), lambda: rows_on_days(in_file(), *ids, days)
        )
    if parts := [added for added, _ in written]:
        summary = replace(summary, repeats=summary.repeats + sum(rated for _, rated in written))
        coded = item_ids[store.n_items : max(store.n_items, int(items.max()) + 1)]
        after = _extended(
            grown.changed(summary), writer, digest, parts, new_users, coded, catalogue
        )
    else:
        after = _with_catalogue(store, writer, catalogue if overrules else None)
    rows = sum(int(added.sizes.sum()) for added in parts)
    new = tuple(added.part for added in parts)
    return Appended(
        after, events.summary, np.unique(users), after is not store, rows, size - rows, new
    )


def _joined_summary(old: RatingsSummary, new: RatingsSummary) -> RatingsSummary:
    return replace(
        old,
        schema=new.schema,
        event_weights=old.event_weights | new.event_weights,
        whole_seconds=old.whole_seconds and new.whole_seconds,
        guests=old.guests + new.guests,
        dropped=dict(Counter(old.dropped) + Counter(new.dropped)),
    )


def _bounds(store: RatingsStore, counts: Integers) -> list[int]:
    """Each chunk's first user, once new users with these counts fill the last chunk and more."""
    *firsts, stop = store.first_users
    chunks = (store.layout.sizes[-1] + np.cumsum(counts) - counts) // builder.CHUNK_RATINGS
    starts = stop + np.flatnonzero(np.diff(chunks, prepend=0))
    return [*firsts, *starts.tolist(), stop + len(counts)]


def _ending(store: RatingsStore) -> str:
    return f"-{len(store.layout.batches) + 1:06d}"


def _extended(
    store: RatingsStore,
    writer: Writer,
    digest: str,
    events: list[AddedPart],
    users: pa.Array,
    items: pa.Array,
    catalogue: pa.Table | None,
) -> RatingsStore:
    """With these parts of events, the ids that get codes, and any new catalogue."""
    old = store.layout
    sizes = np.pad(old.sizes, (0, store.n_chunks - len(old.sizes)))
    sizes = sum((added.sizes for added in events), sizes)
    layout = replace(
        with_added(old, events),
        batches=[*old.batches, digest],
        sizes=sizes.tolist(),
        added_rows=old.added_rows + int(sizes.sum()) - sum(old.sizes),
        unmerged=old.unmerged + 1,
        tallied=False,
    )
    layout, ids = write_ids(writer, layout, users, items, catalogue, _ending(store))
    parts = [*store.parts.values(), *(added.part for added in events), *ids]
    store = RatingsStore(store.path, layout, store.recorded, parts)
    return store.changed(replace(store.recorded, titles=title_count(store)))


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
                *(side if is_alike else side.cast(pa.string()) for side in both)
            )
    names = sorted(columns, key=lambda name: FIELDS.index(name) if name in FIELDS else len(FIELDS))
    return None if (table := pa.table(columns).select(names)).equals(held) else table
