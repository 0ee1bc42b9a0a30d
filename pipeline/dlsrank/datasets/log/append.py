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

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.blocks import concatenate
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.placement import placed
from dlsrank.cluster.tasks import compute, shared, task
from dlsrank.datasets.log import builder, overlap
from dlsrank.datasets.log.batch import batch_catalogue, ids_and_times, read_batch, settled_summary
from dlsrank.datasets.log.merging import AddedPart, chunk_runs, with_added
from dlsrank.datasets.log.parts import InMemory, Writer, title_count, write_ids
from dlsrank.datasets.options import IngestOptions
from dlsrank.fields import add
from dlsrank.hashing import text_keys
from dlsrank.ids import Vocabulary
from dlsrank.readers.catalogue import FIELDS, aligned
from dlsrank.readers.options import RatingsOptions
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.parts import Part, PartTarget
from dlsrank.storage.ratings import RatingsChunk, RatingsStore, RatingsSummary, take_users

_NO_CODES = np.empty(0, np.int32)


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
        outcome = "Appended." if self.is_new else "This batch was added before, so nothing changed."
        return [
            *self.batch.lines(),
            f"{outcome} Rows added: {self.rows:,}. Skipped, as the store has them: "
            f"{self.skipped:,}. It now holds {self.store.recorded.events:,} with a value.",
        ]


class _Batch(NamedTuple):
    """A temporary store of `events`, with the `store`'s code for each of its codes.

    `bounds` are the first users of the store's chunks, once they hold the new users too. No row of
    the store before the `earliest` time can be repeated. On the `days`, which are dates, equal rows
    may be new all the same.
    """

    store: RatingsStore
    events: RatingsStore
    users: Integers
    items: Integers
    kinds: Integers
    bounds: list[int]
    earliest: float
    days: Floats

    def rows(self, chunks: range) -> tuple[CodedRatings, Booleans, Integers]:
        """Those in these chunks, which of them the store has, and its own rows on each day."""
        first, stop = self.bounds[chunks.start], self.bounds[chunks.stop]
        wanted = np.flatnonzero((first <= self.users) & (self.users < stop))
        sources = np.unique(np.searchsorted(self.events.first_users, wanted, "right") - 1).tolist()
        blocks = map(self._coded, map(self.events.events, sources or [0]))
        rows = concatenate([b.where((first <= b.users) & (b.users < stop)) for b in blocks])
        rows = rows.ordered(self.store.summed)
        held, counts = np.zeros(len(rows.users), bool), np.zeros(len(self.days), np.int64)
        for index in range(chunks.start, min(chunks.stop, self.store.n_chunks)):
            some = take_users(rows, *self.bounds[index : index + 2])
            found, stored = overlap.held_rows(self.store, index, some, self.earliest, self.days)
            held[rows.users.searchsorted(self.bounds[index]) :][: len(found)] = found
            counts += stored
        return rows, held, counts

    def _coded(self, events: RatingsChunk) -> CodedRatings:
        times = events.times if self.store.has_times else None
        if times is None and self.store.has_times:
            times = np.full(len(events.items), np.nan)
        kinds = self.kinds[events.kinds] if self.store.has_kinds else None
        users, items = self.users[events.users], self.items[events.items]
        return CodedRatings(users, items, events.ratings, times, kinds)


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
        return _with_catalogue(store, writer, listed)
    is_small = sum(events.layout.sizes) <= builder.CHUNK_RATINGS
    if not (is_in_memory or is_small):
        check_shared(store.path)
    with placed(parallel=not (is_in_memory or is_small)):
        in_file = partial(ids_and_times, source, options, log)
        return _added(store, writer, events.loaded() if is_small else events, overrules, in_file)


def _with_catalogue(store: RatingsStore, writer: Writer, listed: pa.Table | None) -> Appended:
    """For a batch with no events, as on a day when a shop is closed."""
    held, nothing = store.catalogue(), pa.array([], pa.string())
    catalogue = listed and joined_catalogue(held, listed, held["item"].combine_chunks(), True)
    empty = replace(store.recorded, ratings=0, repeats=0, users=0, items=0, titles=0, notes=[])
    if not catalogue:
        return Appended(store, empty, _NO_CODES, False)
    changed = _extended(store, writer, store.recorded, "", [], nothing, nothing, catalogue)
    return Appended(changed, empty, _NO_CODES, True)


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
    digest, earliest, days = _survey(events, *keys)
    size, summary = sum(events.layout.sizes), _joined_summary(store.recorded, events.summary)
    if not store.has_times:
        is_all = size >= sum(store.layout.sizes)  # only the whole log can be recognised
        earliest, days = (
            (overlap.UNDATED, np.array([overlap.UNDATED])) if is_all else (np.inf, days[:0])
        )
    if not (store.layout.batches or store.has_times):
        digests = [_survey(store, store.user_keys(), store.item_keys())[0]]
        store = RatingsStore(
            store.path, replace(store.layout, batches=digests), store.recorded, store.parts.values()
        )
    written: list[tuple[AddedPart, int]] = []
    if digest not in store.layout.batches:
        kinds = [list(summary.event_weights).index(name) for name in events.summary.event_weights]
        codes = users, items, np.array(kinds, np.min_scalar_type(len(summary.event_weights)))
        bounds = _bounds(store, events.user_counts()[users >= store.n_users], len(new_users))
        batch = _Batch(store, events, *codes, bounds, earliest, days)
        ids = Vocabulary(user_ids), Vocabulary(item_ids)
        written = _write_events(batch, writer, lambda: _file_rows(in_file(), *ids, days))
    parts = [added for added, _ in written]
    rows = sum(int(added.sizes.sum()) for added in parts)
    outcome = Appended(store, events.summary, np.unique(users), False, rows, size - rows)
    if not rows:
        unchanged = _with_catalogue(store, writer, catalogue if overrules else None)
        return outcome._replace(store=unchanged.store, is_new=unchanged.is_new)
    summary = replace(summary, repeats=summary.repeats + sum(rated for _, rated in written))
    store = RatingsStore(
        store.path, replace(store.layout, first_users=bounds), summary, store.parts.values()
    )
    coded = item_ids[store.n_items : max(store.n_items, int(items.max()) + 1)]
    store = _extended(store, writer, summary, digest, parts, new_users, coded, catalogue)
    return outcome._replace(store=store, is_new=True, parts=tuple(added.part for added in parts))


def _survey(events: RatingsStore, user_keys: Array, item_keys: Array) -> tuple[str, float, Floats]:
    """The events' digest, their earliest time, and the days on which equal rows may be new."""
    sent = shared("open batch", (events, user_keys, item_keys))
    found = compute(task("hash events", _surveyed, sent, index) for index in range(events.n_chunks))
    digests, earliest, times, are_dates = zip(*found, strict=True)
    days = np.unique(np.concatenate(times))
    days = days if all(are_dates) else days[days == overlap.UNDATED]
    return f"{sum(digests) % 2**64:016x}", min(earliest), days


def _surveyed(
    given: tuple[RatingsStore, Array, Array], index: int
) -> tuple[int, float, Floats, bool]:
    store, user_keys, item_keys = given
    rows = store.parts_of(index).rows(with_kinds=False)
    times = overlap.instants(rows)
    are_dates = overlap.are_dates(times)
    days = np.unique(times if are_dates else times[times == overlap.UNDATED])
    return rows.digest(user_keys, item_keys), float(times.min(initial=np.inf)), days, are_dates


def _joined_summary(old: RatingsSummary, new: RatingsSummary) -> RatingsSummary:
    return replace(
        old,
        schema=new.schema,
        event_weights=old.event_weights | new.event_weights,
        whole_seconds=old.whole_seconds and new.whole_seconds,
        guests=old.guests + new.guests,
        dropped=dict(Counter(old.dropped) + Counter(new.dropped)),
    )


def _bounds(store: RatingsStore, counts: Integers, n_new: int) -> list[int]:
    """Each chunk's first user, once new users with these counts fill the last chunk and more."""
    *firsts, stop = store.first_users
    chunks = (store.layout.sizes[-1] + np.cumsum(counts) - counts) // builder.CHUNK_RATINGS
    starts = stop + np.flatnonzero(np.diff(chunks[:n_new], prepend=0))
    return [*firsts, *starts.tolist(), stop + n_new]


def _write_events(
    batch: _Batch, writer: Writer, in_file: Callable[[], CodedRatings]
) -> list[tuple[AddedPart, int]]:
    """The parts with the rows that the store lacks, each with its number of rated rows."""
    runs = chunk_runs(len(batch.bounds) - 1, sum(batch.events.layout.sizes))
    sent, new_days, run_keys = shared("open batch", batch), batch.days, np.empty(0, np.uint64)
    if len(batch.days):
        counts = add(compute(task("compare days", _day_counts, sent, run) for run in runs))
        is_new = ~counts.repeated(batch.days, batch.store.has_times)
        new_days, doubtful = batch.days[is_new], batch.days[is_new & (counts.held > 1)]
        if len(doubtful) and batch.store.has_times:
            held = compute(task("compare rows", _held_on, sent, run, doubtful) for run in runs)
            run_keys = overlap.runs_at_ends(in_file(), concatenate(held))
    ending = _ending(batch.store)
    targets = (partial(writer.target, f"events{ending}-{run.start:05d}") for run in runs)
    written = compute(
        task("write events", _write, target(), sent, run, new_days, run_keys)
        for target, run in zip(targets, runs, strict=True)
    )
    return list(filter(None, written))


def _day_counts(batch: _Batch, chunks: range) -> overlap.DayCounts:
    rows, held, stored = batch.rows(chunks)
    times = overlap.instants(rows)
    given, repeated = (overlap.count_on(batch.days, some) for some in (times, times[held]))
    return overlap.DayCounts(given, repeated, stored, int(held.sum() - repeated.sum()))


def _held_on(batch: _Batch, chunks: range, days: Floats) -> CodedRatings:
    rows, held, _ = batch.rows(chunks)
    return _without_values(rows).where(held & np.isin(overlap.instants(rows), days))


def _without_values(rows: CodedRatings) -> CodedRatings:
    return CodedRatings(rows.users, rows.items, None, rows.times)


def _file_rows(
    batches: Iterable[pa.RecordBatch], users: Vocabulary, items: Vocabulary, days: Floats
) -> CodedRatings:
    blocks = (
        CodedRatings(users.of(b["user"]), items.of(b["item"]), None, np.asarray(b["time"], float))
        for b in batches
    )
    return concatenate([rows.where(np.isin(overlap.instants(rows), days)) for rows in blocks])


def _write(
    target: PartTarget, batch: _Batch, chunks: range, new_days: Floats, run_keys: Array
) -> tuple[AddedPart, int] | None:
    rows, held, _ = batch.rows(chunks)
    doubtful = held & np.isin(overlap.instants(rows), new_days)
    held[doubtful] = np.isin(overlap.row_keys(_without_values(rows).where(doubtful)), run_keys)
    if held.all():
        return None
    rows = rows.where(~held)
    rated = int(np.count_nonzero(~np.isnan(np.asarray(rows.ratings))))
    return AddedPart.write(target, rows, batch.bounds), rated


def _ending(store: RatingsStore) -> str:
    return f"-{len(store.layout.batches) + 1:06d}"


def _extended(
    store: RatingsStore,
    writer: Writer,
    summary: RatingsSummary,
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
    store = RatingsStore(store.path, layout, summary, parts)
    return RatingsStore(store.path, layout, replace(summary, titles=title_count(store)), parts)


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
