"""The last steps of writing a ratings store or a batch for one: its ids, counts and manifest.

The names of a batch's parts have an `ending`, which is empty for a new store.
"""

from collections import Counter
from dataclasses import replace

import pyarrow as pa

from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.log.summary import Tally
from dlsrank.hashing import text_keys
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.ratings import Layout, RatingsStore, RatingsSummary, catalogue_arrays
from dlsrank.storage.store import StoreWriter


def write_ids(
    writer: StoreWriter,
    ending: str,
    layout: Layout,
    users: pa.Array,
    items: pa.Array,
    catalogue: pa.Table | None,
) -> tuple[Layout, list[Part]]:
    """Write the ids that are new, and a whole catalogue if one is given that tells anything."""
    tasks = [
        task("write ids", _write_ids, writer.part_url(f"{role}s{ending}"), role, ids)
        for role, ids in (("user", users), ("item", items))
    ]
    if catalogue is not None:
        names = [n for n in catalogue.column_names if catalogue[n].null_count < len(catalogue)]
        if len(names) > 1 or layout.catalogue:
            url, layout = writer.part_url(f"catalogue{ending}"), replace(layout, catalogue=names)
            tasks.append(task("write catalogue", _write_catalogue, url, catalogue.select(names)))
    return layout, compute(tasks)


def commit(
    writer: StoreWriter,
    ending: str,
    layout: Layout,
    summary: RatingsSummary,
    parts: list[Part],
    tally: Tally,
) -> RatingsStore:
    """Publish the store, with the figures of the `tally` of all its events."""
    writer.add(f"counts{ending}", tally.counts)
    draft = RatingsStore(writer.draft(layout.with_summary(summary), parts))
    summary, dropped = tally.summary(draft), Counter(summary.dropped)
    dropped["repeated pair"] = 0 if summary.summed else summary.repeats
    titled = 0 if (titles := draft.titles()) is None else len(titles) - titles.null_count
    summary = replace(summary, titles=titled, dropped=dict(+dropped))
    return RatingsStore(writer.commit(layout.with_summary(summary), parts))


def _write_ids(url: str, role: str, ids: pa.Array) -> Part:
    return write_part(url, {f"{role}_ids": ids.to_numpy(False), "keys": text_keys(ids)})


def _write_catalogue(url: str, catalogue: pa.Table) -> Part:
    return write_part(url, catalogue_arrays(catalogue))
