"""Learning the signals: the events become shards, and each signal adds its steps to a graph."""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.handover import Handover, Kept, fetched, for_workers
from dlsrank.cluster.tasks import active_client, compute, task
from dlsrank.progress import stage
from dlsrank.recommend.fitting.graph import Graph
from dlsrank.recommend.fitting.shards import Shard, longest_piece, stacked
from dlsrank.recommend.fitting.source import Cuts, Source
from dlsrank.recommend.fitting.survey import Survey
from dlsrank.recommend.histories import HistoryEncoder
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.periods import Clock, Timeline
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import ItemStats, Later, signal_names, signal_type
from dlsrank.storage import paths
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.workspace import scratch

ONE_SHARD_RATINGS = 1_500_000
_FEW_SHARDS, _SMALL_SHARD, _SHARD_RATINGS = 8, 1_000_000, 4_000_000
_PAIRS, _PAIRS_PER_RATING = 2e9, 100  # the larger of the two bounds the pairs that are counted


def shard_count(source: Source) -> int:
    """An even number if there are several, to divide evenly among cores."""
    if (size := source.events.size) <= ONE_SHARD_RATINGS:
        return 1
    return 2 * math.ceil(max(min(size / _SMALL_SHARD, _FEW_SHARDS), size / _SHARD_RATINGS) / 2)


@contextmanager
def handover_for(source: Source, folder: str) -> Iterator[Handover]:
    """Through `folder`, which all workers must see. Threads too keep large data out of memory."""
    with ExitStack() as stack:
        handover = for_workers(folder)
        if shard_count(source) > 1 and active_client() is None:
            handover = Handover(
                folder if paths.is_local(folder) else stack.enter_context(scratch())
            )
        yield (handover := handover.within(uuid.uuid4().hex))
        handover.clear()


class Learning(NamedTuple):
    """All that holds for a whole training, whichever of its events are learned from."""

    objective: Objective
    surveyed: Survey
    handover: Handover

    def signals(self, source: Source, earlier: Any = None) -> Any:
        """The `Signals`, as one of the handover's `results`. So are any `earlier` ones."""
        with self.training_on(source) as training:
            if earlier is not None:
                (training.earlier,) = compute([task("choices", _choices, earlier)])
            names = signal_names() if training.stats.counts.any() else []  # all may be returns
            learned = self.results(signal_type(name).learn(training) for name in names)
        loads = [self.handover.shared("item stats", training.stats), *learned]
        together = partial(_signals, source.n_items, names)
        return self.handover.results([task("signals", self.handover.made, together, loads)])[0]

    def results(self, values: Iterable[Later | None]) -> list[Any]:
        """Run the steps, and give these values as the handover's `results`."""
        return self.handover.results([value.source if value else Kept(None) for value in values])

    @contextmanager
    def training_on(self, source: Source) -> Iterator[Graph]:
        """The shards last as long as the block."""
        rows, stats = self.handover.within(uuid.uuid4().hex), self._first_stats(source)
        chunks, count = source.events.chunks, shard_count(source)
        # Each shard has users from all over the range of ids, so some shards are a fair sample.
        events = Dataset[RatingsChunk]([chunks[at::count] for at in range(count)]).nonempty()
        pairs = max(_PAIRS, _PAIRS_PER_RATING * source.events.size)
        how = source.cuts, rows.shared("item keys", stats), longest_piece(source.user_counts, pairs)
        with stage("shards"):
            shards = rows.results(events.tasks("shard", _shard, *how, rows))
            training = Graph([Later(shard) for shard in shards], self.handover, rows)
            totals = training.total("counts", _totals, len(source.item_keys), stats.objective.every)
            counts, gains, training.users, timelines = fetched(totals.source)
        mean_gains = np.asarray(gains / max(training.users, 1), np.float32)
        stats = stats._replace(counts=counts, mean_gains=mean_gains)
        if stats.is_live and counts.any():
            clock = Clock.of(Timeline.merged(timelines), stats.period)
            stats = stats._replace(last_time=clock.now, doubted_time=clock.doubted)
        training.stats, training.tags, training.earlier = stats, source.tags, {}
        yield training
        rows.clear()

    def _first_stats(self, source: Source) -> ItemStats:
        """With no counts yet."""
        objective, surveyed, _ = self
        encoder = HistoryEncoder(surveyed.scale, source.cuts.summed, source.item_keys)
        times = surveyed.times
        for cut in source.cuts.cuts:
            times = times if cut.holdout.date is None else times[times < cut.holdout.dates[0]]
        # Quantiles, so that a few mistyped dates do not stretch the data's duration.
        first, last = np.quantile(times, [0.002, 0.998]).tolist() if len(times) else (0.0, 0.0)
        stats = ItemStats(
            objective, encoder, np.empty(0, int), np.empty(0), len(times) > 0, first, last
        )
        is_long = surveyed.long_sequences and objective.by == "time" and not objective.include_seen
        return stats._replace(long_sequences=is_long, pairs=surveyed.pairs)


def learn_signals(
    source: Source,
    objective: Objective,
    surveyed: Survey,
    folder: str,
    earlier: Signals | None = None,
) -> Signals:
    """In the coordinator, and with the choices that any `earlier` signals made."""
    with handover_for(source, folder) as handover:
        given = earlier and handover.shared("signals", earlier)
        signals: Signals = fetched(Learning(objective, surveyed, handover).signals(source, given))
    return signals


def _choices(load: Callable[[], Signals]) -> dict[str, bool]:
    """For each signal that there is, the `choice` that it made between two ways, if it has one."""
    return {name: getattr(signal, "choice", False) for name, signal in load().by_name.items()}


def _signals(n_items: int, names: Sequence[str], stats: ItemStats, *learned: Any) -> Signals:
    fed = {name: signal for name, signal in zip(names, learned, strict=True) if signal is not None}
    return Signals(stats, n_items, fed)


def _shard(
    run: Dataset[RatingsChunk],
    cuts: Cuts,
    load: Callable[[], ItemStats],
    longest: int,
    handover: Handover,
) -> Callable[[], Shard]:
    encoder = (stats := load()).encoder
    parts = (encoder.histories(cuts.split(events, encoder.item_keys)[0]) for events in run.blocks())
    return handover(
        Shard.of(stacked(parts, stats.sequential, stats.objective.include_seen), longest)
    )


def _totals(shard: Shard, size: int, every: float | None) -> tuple[Any, ...]:
    """Each item's users and gains, the number of users, and for a live model its timeline."""
    users = shard.users
    timelines = [Timeline.of(users.times, every)] if every and users.times is not None else []
    return *users.item_totals(size), int(np.count_nonzero(users.rated.counts)), timelines
