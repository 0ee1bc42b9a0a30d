"""Ratings that need no parsing: a store as a `Dataset`, or as a reader for `ingest`."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.placement import placed
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.readers.catalogue import SAMPLE, catalogue_files, read_catalogue
from dlsrank.readers.files.listing import find_files
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.ratings import RatingsReader, open_ratings
from dlsrank.storage.log_schema import LogSchema
from dlsrank.storage.parts import LoadedPart
from dlsrank.storage.ratings import RatingsChunk, RatingsStore, StoredChunk
from dlsrank.storage.store import is_store

_LARGE_BYTES = 30_000_000
_MOST_COUNTED_HERE = 1_000_000  # events


@dataclass(frozen=True)
class Spread:
    """The `events` of `KnownRatings`, where workers can read them."""

    batches: Dataset[pa.RecordBatch]

    def __call__(self) -> Iterator[pa.RecordBatch]:
        return self.batches.blocks()


@dataclass(frozen=True)
class KnownRatings:
    """Events in the form that `RatingsReader.events` gives. Any `weights` are applied already."""

    name: str
    events: Callable[[], Iterable[pa.RecordBatch]]
    catalogue: Callable[[], pa.Table | None]
    schema: LogSchema = field(default_factory=partial(LogSchema, repeats="latest"))
    has_rating: bool = True
    has_time: bool = True
    weights: dict[str, float] = field(default_factory=dict)
    lists_other_items: bool = True
    digests: list[str] = field(default_factory=list)  # of the batches that the events came in
    time_problem: str | None = None
    mapping: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)


Reader: TypeAlias = RatingsReader | KnownRatings


def existing_store(source: Any, options: RatingsOptions) -> RatingsStore | None:
    """The store that `source` is or names, if any. Options for parsing it are refused."""
    if isinstance(source, str | os.PathLike) and is_store(source):
        source = RatingsStore.open(source)
    if not isinstance(source, RatingsStore):
        return None
    if replace(options, max_bad_rows=0, bad_rows_file=None) != RatingsOptions():
        raise InputError(
            f"{source.path} is a store, whose columns were settled when it was ingested. "
            "Leave out the reading options, or ingest the original file again with them."
        )
    return source


def store_in(source: Any, options: IngestOptions) -> RatingsStore | None:
    """A store keeps its events, so it can be given another catalogue or rule for repeats."""
    parsing = replace(options.read, repeats=None)
    if parsing.items is not None:
        parsing = replace(parsing, items=None, items_id_column=None, title_column=None)
    return existing_store(source, parsing)


def reader_of(source: Any, options: IngestOptions) -> Reader:
    if isinstance(source, KnownRatings):
        return source
    store = store_in(source, options)
    return stored_ratings(store, options.read) if store else open_ratings(source, options.read)


def is_large(location: str) -> bool:
    """Whether the work on these ratings outweighs the seconds that workers take to start."""
    if is_store(location):
        return RatingsStore.open(location).summary.events > _LARGE_BYTES / 25
    files = [] if location == SAMPLE else find_files([location])
    return sum(file.size or _LARGE_BYTES for file in files) >= _LARGE_BYTES


def stored_ratings(store: RatingsStore, options: RatingsOptions) -> KnownRatings:
    """`options` may give another catalogue, or another rule for repeats."""
    ids, summary = None if options.items is None else store.item_ids(), store.summary
    listed = read_catalogue(catalogue_files([], options), options, ids)
    catalogue = store.catalogue() if listed is None else listed
    return KnownRatings(
        summary.source,
        Spread(event_dataset(store).map(with_ids, store)),
        lambda: catalogue,
        replace(summary.schema, repeats=options.repeats or summary.schema.repeats),
        has_rating=not store.implicit,
        has_time=store.has_times,
        weights=summary.event_weights,
        lists_other_items=listed is not None or store.lists_items,
        digests=store.layout.batches,
        time_problem=summary.time_problem,
        mapping=summary.columns,
    )


def with_ids(chunk: RatingsChunk, store: RatingsStore) -> pa.RecordBatch:
    """Any rows of one of the store's chunks, as a reader gives them."""
    users = store.user_ids(store.chunk_of(chunk.first_user))
    kinds = pa.array(list(store.recorded.event_weights), pa.string())
    columns = {
        "user": users.take(chunk.users - chunk.first_user),
        "item": store.item_ids().take(chunk.items),
        "rating": chunk.ratings,
        "time": chunk.times,
        "event": None if chunk.kinds is None else kinds.take(chunk.kinds),
    }
    return pa.record_batch({name: cells for name, cells in columns.items() if cells is not None})


def store_dataset(store: RatingsStore) -> Dataset[RatingsChunk]:
    """A partition per chunk of the store, whose size is its number of ratings."""
    return _by_chunk(store, StoredChunk.ratings)


def event_dataset(store: RatingsStore) -> Dataset[RatingsChunk]:
    """The same partitions and sizes as `store_dataset`, with every event."""
    return _by_chunk(store, StoredChunk.events)


def counted(store: RatingsStore) -> RatingsStore:
    """The same store. Figures that an append has outdated are counted by tasks."""

    def total(function: Callable[..., Any], *arguments: object) -> Any:
        chunks = (Chunk(store.at(index), 1) for index in range(store.n_chunks))
        in_memory = any(isinstance(part, LoadedPart) for part in store.parts.values())
        with placed(parallel=sum(store.layout.sizes) > _MOST_COUNTED_HERE and not in_memory):
            check_shared(store.path)
            return Dataset.from_chunks(chunks).reduce("count store", function, *arguments, fan_in=8)

    store.count_with(total)
    return store


def _by_chunk(store: RatingsStore, load: Callable[[StoredChunk], Any]) -> Dataset[RatingsChunk]:
    sizes = np.add.reduceat(counted(store).user_counts(), store.first_users[:-1], dtype=np.int64)
    return Dataset.from_chunks(
        Chunk(partial(load, store.at(index)), int(size)) for index, size in enumerate(sizes)
    )
