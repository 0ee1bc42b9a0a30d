"""Ratings that need no parsing: a store as a `Dataset`, or as a reader for `ingest`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.errors import InputError
from dlsrank.readers.options import RatingsOptions
from dlsrank.storage.ratings import RatingsChunk, RatingsStore
from dlsrank.storage.store import is_store


@dataclass(frozen=True)
class KnownRatings:
    name: str
    batches: Callable[[], Iterable[pa.RecordBatch]]
    catalogue: Callable[[], pa.Table | None]
    has_rating: bool = True
    has_time: bool = True
    time_problem: str | None = None
    mapping: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    bad_rows: list[Any] = field(default_factory=list)
    skipped: int = 0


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


def stored_ratings(store: RatingsStore) -> KnownRatings:
    return KnownRatings(
        store.summary.source,
        lambda: (batch for i in range(store.n_chunks) for batch in store.table(i).to_batches()),
        store.catalogue,
        has_rating=not store.implicit,
        has_time=store.has_times,
        time_problem=store.summary.time_problem,
        mapping=store.summary.columns,
    )


def store_dataset(store: RatingsStore) -> Dataset[RatingsChunk]:
    """A partition per chunk of the store, whose size is its number of ratings."""
    return _by_chunk(store, store.chunk)


def event_dataset(store: RatingsStore) -> Dataset[RatingsChunk]:
    """The same partitions and sizes as `store_dataset`, with every event."""
    return _by_chunk(store, store.events)


def _by_chunk(store: RatingsStore, load: Callable[[int], RatingsChunk]) -> Dataset[RatingsChunk]:
    sizes = np.add.reduceat(store.user_counts(), store.first_users[:-1], dtype=np.int64)
    return Dataset.from_chunks(
        Chunk(partial(load, index), int(size)) for index, size in enumerate(sizes)
    )
