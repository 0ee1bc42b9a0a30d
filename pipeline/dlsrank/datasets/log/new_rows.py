"""Writing the rows of a batch that the store lacks, with a task for each run of chunks."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.blocks import concatenate
from dlsrank.cluster.tasks import compute, shared, task
from dlsrank.datasets.log import overlap
from dlsrank.datasets.log.merging import AddedPart, chunk_runs
from dlsrank.datasets.log.parts import Writer
from dlsrank.fields import add
from dlsrank.ids import Vocabulary
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.parts import PartTarget
from dlsrank.storage.ratings import RatingsChunk, RatingsStore
from dlsrank.storage.ratings_arrays import take_users


class CodedBatch(NamedTuple):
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


def survey(events: RatingsStore, user_keys: Array, item_keys: Array) -> tuple[str, float, Floats]:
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


def write_new_rows(
    batch: CodedBatch, writer: Writer, ending: str, in_file: Callable[[], CodedRatings]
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
    targets = (writer.target(f"events{ending}-{run.start:05d}") for run in runs)
    written = compute(
        task("write events", _write, target, sent, run, new_days, run_keys)
        for target, run in zip(targets, runs, strict=True)
    )
    return list(filter(None, written))


def _day_counts(batch: CodedBatch, chunks: range) -> overlap.DayCounts:
    rows, held, stored = batch.rows(chunks)
    times = overlap.instants(rows)
    given, repeated = (overlap.count_on(batch.days, some) for some in (times, times[held]))
    return overlap.DayCounts(given, repeated, stored, int(held.sum() - repeated.sum()))


def _held_on(batch: CodedBatch, chunks: range, days: Floats) -> CodedRatings:
    rows, held, _ = batch.rows(chunks)
    return _without_values(rows).where(held & np.isin(overlap.instants(rows), days))


def _without_values(rows: CodedRatings) -> CodedRatings:
    return CodedRatings(rows.users, rows.items, None, rows.times)


def rows_on_days(
    batches: Iterable[pa.RecordBatch], users: Vocabulary, items: Vocabulary, days: Floats
) -> CodedRatings:
    blocks = (
        CodedRatings(users.of(b["user"]), items.of(b["item"]), None, np.asarray(b["time"], float))
        for b in batches
    )
    return concatenate([rows.where(np.isin(overlap.instants(rows), days)) for rows in blocks])


def _write(
    target: PartTarget, batch: CodedBatch, chunks: range, new_days: Floats, run_keys: Array
) -> tuple[AddedPart, int] | None:
    rows, held, _ = batch.rows(chunks)
    doubtful = held & np.isin(overlap.instants(rows), new_days)
    held[doubtful] = np.isin(overlap.row_keys(_without_values(rows).where(doubtful)), run_keys)
    if held.all():
        return None
    rows = rows.where(~held)
    rated = int(np.count_nonzero(~np.isnan(np.asarray(rows.ratings))))
    return AddedPart.write(target, rows, batch.bounds), rated
