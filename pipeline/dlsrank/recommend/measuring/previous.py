"""The model in a run's folder, set back so that it can be measured beside the new one.

It has usually learned from the very events that are measured. So it keeps its rankers, objective
and rules, and learns its signals again from its own log without them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.handover import for_workers
from dlsrank.cluster.tasks import shared
from dlsrank.datasets.ingest import as_store_in
from dlsrank.datasets.log.sources import Spread, event_dataset, stored_ratings, with_ids
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.ids import Vocabulary
from dlsrank.measures.lists import find, pair_keys
from dlsrank.progress import muted, say, stage
from dlsrank.readers.options import RatingsOptions
from dlsrank.recommend.fitting.learning import learn_signals
from dlsrank.recommend.fitting.source import Source
from dlsrank.recommend.fitting.survey import survey
from dlsrank.recommend.measuring.schedule import Extent, iso
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.stored import open_model
from dlsrank.recommend.periods import DAY
from dlsrank.storage.events import CodedRatings, RatingsChunk, undated_first
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.store import open_store
from dlsrank.storage.workspace import Workspace

_COMPARED = 10_000  # of the previous model's events are looked for in the new log
_MOST_LACKING = 0.3


class Measured(NamedTuple):
    """The `events` of a `log` that are judged. In a replay they are all from a `start` on.

    If they are the `latest` of their users, earlier events of the same items are not among them.
    """

    log: RatingsStore
    events: Dataset[RatingsChunk]
    latest: bool
    start: float | None = None


class Previous(NamedTuple):
    """`is_dated` if its log has real times, which format 1 did not keep."""

    model: TrainedModel
    is_dated: bool
    fingerprint: str

    @classmethod
    def at(cls, url: str) -> Self:
        store, model = open_store(url), open_model(url)
        return cls(model, store.format > 1 and model.log.has_times, store.fingerprint)

    def objection(self, log: RatingsStore) -> str | None:
        """Why a new log looks cut short or mixed up, if it does.

        Figures cannot show that, since both models are judged on the new log's own events.
        """
        old, since = self.model.log, -np.inf
        if self.is_dated and log.has_times:
            now = Extent.of(log, every := self.model.objective.every or DAY)
            since = now.first  # a log may be a window that moves on
            if self.model.objective.by == "date" and now.end + every < Extent.of(old, every).end:
                return f"this log ends by {iso(now.end)}, and the previous model has later events"
        step = old.recorded.events // _COMPARED + 1
        users, items = map(np.concatenate, event_dataset(old).reduce("sample", _some, since, step))
        users = Vocabulary(log.user_ids()).of(old.user_ids().take(users))
        items = Vocabulary(log.item_ids()).of(old.item_ids().take(items))
        keys = shared("pairs", pair_keys(users, items))
        lacking = len(users) - event_dataset(log).reduce("compare", _held, keys)
        if lacking > _MOST_LACKING * len(users):
            return f"this log lacks {lacking / len(users):.0%} of the previous model's events"
        return None

    def without(self, measured: Measured, work: Workspace) -> TrainedModel | None:
        """None if nothing is left to learn from."""
        old = self.model
        with stage("Previous model"):
            try:
                with muted():
                    log = self._log_without(measured, work)
                source = Source.of_store(log, old.objective)
                surveyed = survey(source)
            except InputError:
                say("The previous model has no events apart from those that are measured.")
                return None
            stats = old.scorer.stats
            surveyed = surveyed._replace(long_sequences=stats.long_sequences, pairs=stats.pairs)
            signals = learn_signals(
                source, old.objective, surveyed, work.url("signals"), old.scorer.signals
            )
        names = [name for name in old.scorer.signals.by_name if name in signals.by_name]
        signals = replace(signals, by_name={name: signals.by_name[name] for name in names})
        model = TrainedModel.of(old.scorer._replace(signals=signals), log, old.least_liked)
        return replace(model, rules=old.rules, allowed=old.allowed[old.items.of(model.items.known)])

    def _log_without(self, measured: Measured, work: Workspace) -> RatingsStore:
        """Kinds of event are left out, so that it takes batches with any."""
        old, log = self.model, self.model.log
        each: list[Any] = [None] * log.n_chunks
        if (start := measured.start if self.is_dated else None) is None:
            ids = measured.log.user_ids(), measured.log.item_ids()
            codes = old.users.of(ids[0]), old.items.of(ids[1])
            load = for_workers(work.url("codes")).shared("codes", codes)
            tasks = measured.events.tasks("pairs", _pairs, load, measured.latest and self.is_dated)
            pairs = Dataset.from_chunks(map(Chunk, tasks, measured.events.sizes))
            chunk_of = partial(_chunk_of, log.first_users)
            hidden = pairs.shuffle("held pairs", chunk_of, log.n_chunks, work.url("pairs"))
            each = hidden.tasks("held pairs", _gathered)
        events = event_dataset(log)
        tasks = events.tasks("keep", _kept, start, each=each)
        kept = Dataset.from_chunks(map(Chunk, tasks, events.sizes))
        known = stored_ratings(log, RatingsOptions())
        known = replace(known, events=Spread(kept.map(with_ids, log)), weights={}, digests=[])
        return as_store_in(work, known, IngestOptions(unrated_value="none"))


def _some(events: RatingsChunk, since: float, step: int) -> tuple[list[Integers], list[Integers]]:
    events = events.rated() if events.times is None else events.rated().within(since, np.inf)
    return [events.users[::step]], [events.items[::step]]


def _held(events: RatingsChunk, keys: Integers) -> int:
    return int(np.count_nonzero(find(keys, pair_keys(events.users, events.items)) >= 0))


def _pairs(
    chunk: Dataset[RatingsChunk], codes: Callable[[], tuple[Integers, Integers]], latest: bool
) -> CodedRatings:
    """Each pair in the old codes, with the time from which its events are hidden."""
    events, (users, items) = next(chunk.blocks()), codes()
    events = events.take(events.pair_starts())
    since = np.asarray(events.times) if latest else np.full(len(events.items), -np.inf)
    rows = CodedRatings(users[events.users], items[events.items], None, since)
    return rows.where((rows.users >= 0) & (rows.items >= 0))


def _chunk_of(first_users: list[int], rows: CodedRatings) -> Integers:
    return np.searchsorted(first_users, rows.users, "right") - 1


def _gathered(pairs: Dataset[CodedRatings]) -> CodedRatings | None:
    return pairs.read() if pairs.chunks else None


def _kept(
    chunk: Dataset[RatingsChunk], hidden: CodedRatings | None, start: float | None
) -> RatingsChunk:
    events = next(chunk.blocks())._replace(kinds=None)
    since: float | Floats = np.inf if start is None else start
    if hidden is not None:
        places = find(pair_keys(events.users, events.items), pair_keys(hidden.users, hidden.items))
        since = np.append(np.asarray(hidden.times), np.inf)[places]
    times = np.zeros(len(events.items)) if events.times is None else undated_first(events.times)
    return events.take(times < since)
