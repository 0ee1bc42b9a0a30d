"""Writing a store's parts again, so that batches never pile up. No item's code changes.

Every few batches their parts are joined. Once they hold a large share of the events, they are
folded into the chunks. So an event is rewritten only a few times, however long the log grows.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Integers
from dlsrank.cluster.tasks import compute, shared, task
from dlsrank.datasets.log import builder
from dlsrank.datasets.log.parts import Writer, write_ids
from dlsrank.storage import ratings
from dlsrank.storage.events import CodedRatings, latest_time
from dlsrank.storage.parts import Part, PartTarget
from dlsrank.storage.ratings import Layout, RatingsStore, even_bounds
from dlsrank.storage.ratings_arrays import chunk_arrays, chunk_name, event_arrays

MOST_UNMERGED = 6  # batches
_MOST_ADDED = 0.25  # as a share of all rows


class AddedPart(NamedTuple):
    """A part of appended events, with its number of rows in each chunk and its last time."""

    part: Part
    sizes: Integers
    latest: float | None

    @classmethod
    def write(cls, target: PartTarget, rows: CodedRatings, first_users: list[int]) -> "AddedPart":
        """`rows` are in the order of users."""
        part = target.write({"users": rows.users} | event_arrays(rows))
        return cls(part, np.diff(rows.users.searchsorted(first_users)), latest_time(rows.times))


def with_added(layout: Layout, parts: list[AddedPart]) -> Layout:
    chunks = {added.part.name: np.flatnonzero(added.sizes).tolist() for added in parts}
    latest = {added.part.name: added.latest for added in parts}
    return replace(layout, added=layout.added | chunks, latest=layout.latest | latest)


def chunk_runs(n_chunks: int, rows: int) -> list[range]:
    """Runs of chunks that would each hold about one part's share of this many appended rows."""
    count = min(-(-rows // builder.CHUNK_RATINGS), n_chunks) or 1
    return [range(*ends) for ends in pairwise(np.arange(count + 1) * n_chunks // count)]


def needs_merging(store: RatingsStore) -> bool:
    """A store of an earlier format does too, to gain the rest of its `Layout`."""
    return store.layout.unmerged >= MOST_UNMERGED or not store.layout.sizes


def merged(store: RatingsStore, writer: Writer, kept: Booleans | None = None) -> RatingsStore:
    """The same events in few parts, all of them the writer's. Only the `kept` users stay."""
    if kept is None and store.layout.sizes and not store.layout.unmerged:
        copies = [task("copy part", writer.target(n).copy, p) for n, p in store.parts.items()]
        return RatingsStore(store.path, store.layout, store.recorded, compute(copies))
    layout, users = store.layout, store.user_ids()
    digests = layout.batches
    if layout.added and not (layout.sizes or store.has_times):  # format 2 may lack the first one
        digests = [_first_digest(store), *digests]
    fresh = Layout(layout.first_users, [], digests, tallied=False, lists_items=layout.lists_items)
    if kept is None and layout.sizes and layout.added_rows <= _MOST_ADDED * sum(layout.sizes):
        layout, parts = _joined(store, fresh, writer)
    else:
        kept = np.ones(store.n_users, bool) if kept is None else kept
        (layout, parts), users = _folded(store, fresh, writer, kept), users.filter(kept)
    layout, ids = write_ids(writer, layout, users, store.item_ids(), store.catalogue())
    return RatingsStore(store.path, layout, store.recorded, [*parts, *ids])


def _first_digest(store: RatingsStore) -> str:
    """Of the events that came before any batch."""
    keys, chunks = (store.user_keys(), store.item_keys()), range(len(store.named("chunk")))
    rows = (store.parts_of(index)._replace(added=[]).rows(with_kinds=False) for index in chunks)
    return f"{sum(block.digest(*keys) for block in rows) % 2**64:016x}"


def _joined(store: RatingsStore, layout: Layout, writer: Writer) -> tuple[Layout, list[Part]]:
    """The chunks as they are, and all appended events in as few parts as will do."""
    old, chunks = store.layout, store.named("chunk")
    copies = compute(
        task("copy chunk", writer.target(chunk_name(index)).copy, part)
        for index, part in enumerate(chunks)
    )
    runs = chunk_runs(store.n_chunks, old.added_rows) if old.added else []
    sent = shared("open store", store)
    found = compute(
        task("join events", _join, writer.target(f"events-000000-{run.start:05d}"), sent, run)
        for run in runs
        if any(store.parts_of(index).added for index in run)
    )
    latest = {copy.name: old.latest[part.name] for copy, part in zip(copies, chunks, strict=True)}
    layout = replace(layout, sizes=old.sizes, added_rows=old.added_rows, latest=latest)
    return with_added(layout, found), [*copies, *(added.part for added in found)]


def _join(target: PartTarget, store: RatingsStore, run: range) -> AddedPart:
    names = [name for name, chunks in store.layout.added.items() if set(chunks) & set(run)]
    first, stop = store.first_users[run.start], store.first_users[run.stop]
    parts = ratings.ChunkParts(first, stop, None, [store.parts[name] for name in names])
    rows = parts.rows(store.has_kinds).ordered(store.summed)
    return AddedPart.write(target, rows, store.first_users)


def _folded(
    store: RatingsStore, layout: Layout, writer: Writer, kept: Booleans
) -> tuple[Layout, list[Part]]:
    """Each chunk with its appended events. One that has grown large is cut in pieces."""
    sizes = store.layout.sizes or [0] * store.n_chunks

    def tasks() -> Iterator[object]:
        for index, (first, stop) in enumerate(pairwise(store.first_users)):
            if kept[first:stop].any():
                pieces = range(max(1, round(sizes[index] / builder.CHUNK_RATINGS)))
                targets = [writer.target(f"{chunk_name(index)}-{piece:03d}") for piece in pieces]
                yield task("fold chunk", _fold, targets, store.at(index), kept[first:stop])

    parts, users, rows, latest = zip(*chain(*compute(tasks())), strict=True)
    return replace(
        layout,
        first_users=list(accumulate(users, initial=0)),
        sizes=list(rows),
        latest={part.name: last for part, last in zip(parts, latest, strict=True)},
    ), list(parts)


def _fold(
    targets: list[PartTarget], chunk: ratings.StoredChunk, kept: Booleans
) -> list[tuple[Part, int, int, float | None]]:
    """For each piece: its part, its numbers of users and of rows, and its last time."""
    events, ids, places = chunk.events(), chunk.user_ids(), np.flatnonzero(kept)
    bounds, pieces = even_bounds(events.counts[places], len(targets)), []
    for target, (start, stop) in zip(targets, pairwise(bounds), strict=False):
        piece = events.of_users(users := places[start:stop])
        part = target.write(chunk_arrays(piece, ids.take(users)))
        pieces.append((part, len(users), len(piece.items), latest_time(piece.times)))
    return pieces
