"""The last steps of writing a ratings store or a batch for one: its ids, counts and manifest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from dlsrank.cluster.tasks import compute, identity, task
from dlsrank.datasets.log.sources import store_dataset
from dlsrank.hashing import text_keys
from dlsrank.storage.parts import Part, PartTarget
from dlsrank.storage.ratings import Layout, RatingsStore, RatingsSummary
from dlsrank.storage.ratings_arrays import catalogue_arrays
from dlsrank.storage.store import StoreWriter
from dlsrank.storage.tally import Tally, binned

PART_USERS = 250_000


class Writer(Protocol):
    """Says where new parts go: a `StoreWriter`, or `InMemory`."""

    def target(self, name: str) -> PartTarget: ...


class InMemory:
    def target(self, name: str) -> PartTarget:
        return PartTarget(name)


def write_ids(
    writer: Writer,
    layout: Layout,
    users: pa.Array,
    items: pa.Array,
    catalogue: pa.Table | None,
    ending: str = "",
) -> tuple[Layout, list[Part]]:
    """Write the ids that are new, and a whole catalogue if one is given that tells anything.

    The names of a batch's parts have an `ending`.
    """
    runs = np.split(np.arange(len(users)), range(PART_USERS, len(users), PART_USERS))
    # A slice would be pickled with the whole array.
    pieces = [(len(run), partial(identity, users.take(run))) for run in runs if len(run)]
    layout, tasks = id_tasks(writer, layout, pieces, items, catalogue, ending)
    return layout, compute(tasks)


def id_tasks(
    writer: Writer,
    layout: Layout,
    users: Sequence[tuple[int, Callable[[], pa.Array]]],
    items: pa.Array,
    catalogue: pa.Table | None,
    ending: str = "",
) -> tuple[Layout, list[Delayed]]:
    """The tasks of `write_ids`. `users` has each part's number of ids, and what loads them."""
    n_items, counts = (layout.n_items or 0) + len(items), [count for count, _ in users]
    layout = replace(layout, n_items=n_items, id_counts=[*layout.id_counts, *counts])
    stem = f"users{ending or '-000000'}"  # before any batch's
    names = [f"{stem}-{i:05d}" for i in range(len(users))] if users[1:] else [f"users{ending}"]
    tasks = [
        task("write ids", _write_ids, writer.target(name), "user", load)
        for name, (_, load) in zip(names, users, strict=False)
    ]
    if len(items):
        target = writer.target(f"items{ending}")
        tasks.append(task("write ids", _write_ids, target, "item", partial(identity, items)))
    if catalogue is not None:
        names = [n for n in catalogue.column_names if catalogue[n].null_count < len(catalogue)]
        if len(names) > 1 or len(catalogue) > n_items or layout.catalogue:
            target, layout = writer.target(f"catalogue{ending}"), replace(layout, catalogue=names)
            tasks.append(task("write catalogue", _write_catalogue, target, catalogue.select(names)))
    return layout, tasks


def commit(
    writer: StoreWriter, layout: Layout, summary: RatingsSummary, parts: list[Part], tally: Tally
) -> RatingsStore:
    """Publish a new store, with the figures of the `tally` of all its events."""
    chunks = (part.name for part in parts if part.name.startswith("chunk"))
    layout = replace(layout, sizes=tally.sizes, latest=dict(zip(chunks, tally.latest, strict=True)))
    draft = RatingsStore(writer.url, layout, summary, [*parts, writer.add("counts", tally.counts)])
    count_bins = partial(store_dataset(draft).reduce, "bin ratings", binned)
    summary = replace(tally.summary(summary, count_bins), titles=title_count(draft))
    attributes = RatingsStore(writer.url, layout, summary, parts).attributes
    return RatingsStore.of(writer.commit(attributes, parts))


def title_count(store: RatingsStore) -> int:
    return 0 if (titles := store.titles()) is None else len(titles) - int(titles.null_count)


def _write_ids(target: PartTarget, role: str, load: Callable[[], pa.Array]) -> Part:
    ids = load()
    return target.write({f"{role}_ids": ids.to_numpy(False), "keys": text_keys(ids)})


def _write_catalogue(target: PartTarget, catalogue: pa.Table) -> Part:
    return target.write(catalogue_arrays(catalogue))
