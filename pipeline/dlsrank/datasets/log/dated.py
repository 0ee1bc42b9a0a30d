"""A log as a nightly job would have met it: all that came before a moment, and then batches."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.handover import Handover
from dlsrank.datasets.ingest import as_store_in
from dlsrank.datasets.log.sources import KnownRatings, event_dataset, store_in
from dlsrank.datasets.options import Filters, IngestOptions, epoch_seconds
from dlsrank.progress import muted
from dlsrank.readers import catalogue
from dlsrank.readers.ratings import open_ratings
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import Workspace


class Active(NamedTuple):
    """The codes of some `users`, and all their events."""

    users: Integers
    events: RatingsChunk

    def between(self, start: float, stop: float) -> "Active":
        """Those who have an event from `start` to `stop`."""
        places = np.flatnonzero(self.events.within(start, stop).counts)
        return Active(self.users[places], self.events.of_users(places))


@dataclass(frozen=True)
class DatedLog:
    """`whole` holds the `source` as the `options` read it, with no filter but those of dates.

    The other filters count ratings, so they could tell the past about the future.
    """

    source: Any
    options: IngestOptions
    whole: RatingsStore

    @classmethod
    def of(
        cls, source: Any, options: IngestOptions, work: Workspace, store: RatingsStore | None = None
    ) -> Self:
        """`store` has the source under all the filters, if it was ingested already."""
        dates = Filters(since=options.filters.since, until=options.filters.until)
        if store is None or dates != options.filters:
            store = as_store_in(work.within("whole"), source, replace(options, filters=dates))
        store.require_times()
        return cls(source, options, store)

    def before(self, date: float, work: Workspace) -> RatingsStore:
        """The store that the source would have given at `date`, with its own ids, titles and scale.

        The whole log has settled what the values mean, so those questions are not asked again.
        """
        options = self.options
        filters: Filters = replace(_Past(**asdict(options.filters)), until=date)
        if (until := epoch_seconds(options.filters.until, "--until")) is not None:
            filters = replace(options.filters, until=min(until, date))
        read = replace(options.read, repeats="sum" if self.whole.summed else "latest")
        unrated = "none" if options.unrated is None else options.unrated
        with muted():
            return as_store_in(work, self.source, IngestOptions(read, filters, unrated))

    def active_since(self, start: float, folder: str) -> Dataset[Active]:
        """Kept in files under `folder`, so that the work for a period follows its own users."""
        found = event_dataset(self.whole).apply("active users", _active, start, Handover(folder))
        return Dataset.from_chunks(found)

    def catalogues(self, bounds: Floats) -> dict[int, pa.Table]:
        """What the batch of each period between the `bounds` would tell of its items.

        A store's catalogue has no dates. Titles in the log's own rows are gathered in one pass.
        """
        if store_in(self.source, self.options):
            return dict.fromkeys(range(len(bounds)), self.whole.catalogue())
        found: dict[int, list[pa.Table]] = defaultdict(list)
        for batch in open_ratings(self.source, self.options.read).titled_events():
            periods = bounds.searchsorted(np.asarray(batch["time"], float), "right") - 1
            for period in set(np.unique(periods).tolist()) - {-1, len(bounds) - 1}:
                rows = pa.table(batch.filter(periods == period))
                found[period] = [catalogue.merged([*found[period], rows])]
        return {period: catalogue.settled(titles) for period, (titles,) in found.items()}

    def batch(
        self, users: Dataset[Active], period: Floats, log: RatingsStore, items: pa.Table | None
    ) -> KnownRatings:
        """The events between the ends of a `period`, in the form that `log` has its own."""
        whole, weights = self.whole, self.whole.recorded.event_weights if log.has_kinds else {}

        def events() -> Iterator[pa.RecordBatch]:
            ids = whole.user_ids(), whole.item_ids()
            for rows in users.stream("period", _rows, *period):
                columns = {"user": ids[0].take(rows.users), "item": ids[1].take(rows.items)}
                columns |= {"time": rows.times} | ({} if log.implicit else {"rating": rows.ratings})
                if weights:
                    columns["event"] = pa.array(list(weights), pa.string()).take(rows.kinds)
                yield pa.record_batch(columns)

        known = partial(KnownRatings, weights=weights, lists_other_items=False)
        return known("A period", events, lambda: items, log.recorded.schema, not log.implicit)


class _Past(Filters):
    keeps_undated = True


def _active(chunk: Dataset[RatingsChunk], start: float, handover: Handover) -> Chunk:
    events = next(chunk.blocks())
    active = Active(events.first_user + np.arange(events.n_users), events).between(start, np.inf)
    return Chunk(handover(active), len(active.events.items))


def _rows(chunk: Dataset[Active], start: float, stop: float) -> CodedRatings:
    users, events = next(chunk.blocks())
    rows = events.within(start, stop)
    return CodedRatings(users[rows.users], rows.items, rows.ratings, rows.times, rows.kinds)
