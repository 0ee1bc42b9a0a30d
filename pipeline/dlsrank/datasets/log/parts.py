"""The last steps of writing a ratings store or a batch for one: its ids, counts and manifest."""

from dataclasses import replace
from functools import partial
from typing import Protocol

import pyarrow as pa

from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.log.sources import store_dataset
from dlsrank.hashing import text_keys
from dlsrank.storage.parts import Part, PartTarget
from dlsrank.storage.ratings import Layout, RatingsStore, RatingsSummary, catalogue_arrays
from dlsrank.storage.store import StoreWriter
from dlsrank.storage.tally import Tally, binned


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
    layout = replace(layout, n_items=(n_items := (layout.n_items or 0) + len(items)))
    tasks = [
        task("write ids", _write_ids, writer.target(f"{role}s{ending}"), role, ids)
        for role, ids in (("user", users), ("item", items))
        if len(ids)
    ]
    if catalogue is not None:
        names = [n for n in catalogue.column_names if catalogue[n].null_count < len(catalogue)]
        if len(names) > 1 or len(catalogue) > n_items or layout.catalogue:
            target, layout = writer.target(f"catalogue{ending}"), replace(layout, catalogue=names)
            tasks.append(task("write catalogue", _write_catalogue, target, catalogue.select(names)))
    return layout, compute(tasks)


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


def _write_ids(target: PartTarget, role: str, ids: pa.Array) -> Part:
    return target.write({f"{role}_ids": ids.to_numpy(False), "keys": text_keys(ids)})


def _write_catalogue(target: PartTarget, catalogue: pa.Table) -> Part:
    return target.write(catalogue_arrays(catalogue))
