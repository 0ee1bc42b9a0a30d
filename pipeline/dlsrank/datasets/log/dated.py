"""A log as a nightly job would have met it: all that came before a moment, and then batches."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from operator import getitem
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.handover import Handover, for_workers
from dlsrank.cluster.tasks import hold, task
from dlsrank.datasets.ingest import as_store_in
from dlsrank.datasets.log import builder
from dlsrank.datasets.log.sources import (
    KnownRatings,
    Spread,
    store_in,
    stored_ratings,
)
from dlsrank.datasets.options import Filters, IngestOptions, epoch_seconds
from dlsrank.progress import muted
from dlsrank.readers import catalogue
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.ratings import RatingsReader, open_ratings
from dlsrank.storage.events import RatingsChunk, undated_first
from dlsrank.storage.ratings import RatingsStore, StoredChunk
from dlsrank.storage.workspace import Workspace

_Titles: TypeAlias = dict[int, pa.Table]  # by period, with -1 for all that came earlier


class Active(NamedTuple):
    """The codes and `ids` of some `users`, and all their events."""

    users: Integers
    ids: pa.Array
    events: RatingsChunk

    def between(self, start: float, stop: float) -> "Active":
        """Those who have an event from `start` to `stop`."""
        places = np.flatnonzero(self.events.within(start, stop).counts)
        return Active(self.users[places], self.ids.take(places), self.events.of_users(places))


@dataclass
class DatedLog:
    """`whole` holds the `source` as the `options` read it, with no filter but those of dates.

    The other filters count ratings, so they could tell the past about the future.
    """

    source: Any
    options: IngestOptions
    whole: RatingsStore
    work: Workspace
    _pasts: dict[str, RatingsStore] = field(default_factory=dict)
    _found: dict[bytes, _Titles] = field(default_factory=dict)

    @classmethod
    def of(
        cls, source: Any, options: IngestOptions, work: Workspace, store: RatingsStore | None = None
    ) -> Self:
        """`store` has the source under all the filters, if it was ingested already."""
        dates = Filters(since=options.filters.since, until=options.filters.until)
        if store is None or dates != options.filters:
            store = as_store_in(work.within("whole"), source, replace(options, filters=dates))
        store.require_times()
        return cls(source, options, store, work)

    def before(self, bounds: Floats, period: int, work: Workspace) -> RatingsStore:
        """The store that the source would have given when a period between the `bounds` began.

        It has its own ids, titles and scale. What the values mean is settled by the whole log.
        """
        if work.root not in self._pasts:
            self._pasts = {work.root: self._ingested(bounds, period, work)}
        return self._pasts[work.root]

    def _ingested(self, bounds: Floats, period: int, work: Workspace) -> RatingsStore:
        options, date = self.options, float(bounds[period])
        filters: Filters = replace(_Past(**asdict(options.filters)), until=date)
        if self._until is not None:
            filters = replace(options.filters, until=min(self._until, date))
        read = replace(options.read, repeats="sum" if self.whole.summed else "latest")
        source, unrated = self.source, "none" if options.unrated is None else options.unrated
        with muted():
            if reader := self._reader:

                def items() -> pa.Table | None:
                    titles = self._titles(bounds)
                    return reader.catalogue([titles[k] for k in sorted(titles) if k < period])

                source, unrated = stored_ratings(self._parsed, RatingsOptions()), "none"
                source = replace(
                    source, catalogue=items, lists_other_items=reader.lists_other_items
                )
            return as_store_in(work, source, IngestOptions(read, filters, unrated))

    def active_since(
        self, start: float, folder: str, summary: Callable[[RatingsChunk], Any]
    ) -> tuple[Dataset[Active], list[Any]]:
        """Those users stay on the cluster, so that the work for a period follows its own users.

        The same pass takes a `summary` of each chunk of the whole log, which the tasks give.
        """
        chunks, how = map(self.whole.at, range(self.whole.n_chunks)), (Handover(folder), summary)
        both = [task("active users", _active, chunk, start, *how) for chunk in chunks]
        held = hold(task("active users", getitem, pair, side) for pair in both for side in (0, 1))
        return Dataset.from_chunks(Chunk(load, 0) for load in held[::2]), held[1::2]

    def batch(
        self,
        users: Dataset[Active],
        sizes: Sequence[int],
        bounds: Floats,
        period: int,
        log: RatingsStore,
    ) -> KnownRatings:
        """A period's events in the form that `log` has its own. `sizes` count them by chunk."""
        weights = self.whole.recorded.event_weights if log.has_kinds else {}
        how = bounds[period : period + 2], self._item_ids, [*weights], log.implicit
        chunks = map(Chunk, users.tasks("period", _rows, *how), sizes)
        batches = Dataset.from_chunks(chunk for chunk in chunks if chunk.size)
        events = Spread(batches.repartition(-(-batches.size // builder.BLOCK_ROWS)))

        def items() -> pa.Table | None:
            if not self._reader:  # a store's catalogue has no dates
                return self.whole.catalogue()
            titles = self._titles(bounds).get(period)
            return None if titles is None else catalogue.settled(titles)

        known = partial(KnownRatings, weights=weights, lists_other_items=False)
        return known("A period", events, items, log.recorded.schema, not log.implicit)

    def _titles(self, bounds: Floats) -> _Titles:
        """Those in the log's own rows, gathered in one pass for all periods."""
        assert self._reader
        if (key := bounds.tobytes()) not in self._found:
            read = partial(
                _titles_by_period, bounds.clip(None, np.inf if self._until is None else self._until)
            )
            self._found[key] = self._reader.read_titled(self.work.root, read, _joined) or {}
        return self._found[key]

    @cached_property
    def _reader(self) -> RatingsReader | None:
        """For the catalogue alone. None if the source is a store."""
        if store_in(self.source, self.options):
            return None
        reader = open_ratings(self.source, self.options.read)
        reader.schema = self.whole.recorded.schema
        return reader

    @cached_property
    def _parsed(self) -> RatingsStore:
        """With every user and item. `since` drops those that never come again, as `whole` knows."""
        if self.options.filters.since is None:
            return self.whole
        options = replace(self.options, filters=Filters(until=self._until))
        return as_store_in(self.work.within("parsed"), self.source, options)

    @cached_property
    def _item_ids(self) -> Any:
        return for_workers(self.work.url("item ids")).shared("item ids", self.whole.item_ids())

    @property
    def _until(self) -> float | None:
        return epoch_seconds(self.options.filters.until, "--until")


class _Past(Filters):
    keeps_undated = True


def _active(
    chunk: StoredChunk,
    start: float,
    handover: Handover,
    summary: Callable[[RatingsChunk], Any],
) -> tuple[Callable[[], Active], Any]:
    events = chunk.events()
    users = events.first_user + np.arange(events.n_users)
    active = Active(users, chunk.user_ids(), events).between(start, np.inf)
    return handover(active), summary(events)


def _rows(
    chunk: Dataset[Active],
    ends: Floats,
    item_ids: Callable[[], pa.Array],
    kinds: list[str],
    is_implicit: bool,
) -> pa.RecordBatch:
    _, ids, events = next(chunk.blocks())
    rows = events.within(*ends)
    columns = {"user": ids.take(rows.users), "item": item_ids().take(rows.items)}
    columns |= {"time": rows.times} | ({} if is_implicit else {"rating": rows.ratings})
    columns |= {"event": pa.array(kinds, pa.string()).take(rows.kinds)} if kinds else {}
    return pa.record_batch(columns)


def _titles_by_period(bounds: Floats, batches: Iterable[pa.RecordBatch], _: str) -> _Titles:
    found: _Titles = {}
    for batch in batches:
        periods = bounds.searchsorted(undated_first(np.asarray(batch["time"], float)), "right") - 1
        for period in set(np.unique(periods).tolist()) - {len(bounds) - 1}:
            rows = pa.table(batch.filter(periods == period))
            found[period] = catalogue.merged([found[period], rows] if period in found else [rows])
    return found


def _joined(parts: Sequence[_Titles]) -> _Titles:
    tables = defaultdict(list)
    for period, titles in (entry for part in parts for entry in part.items()):
        tables[period].append(titles)
    return {period: catalogue.merged(some) for period, some in tables.items()}
