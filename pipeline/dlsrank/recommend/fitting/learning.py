"""The signals, learned by Dask graphs over shards of users and over runs of items."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.dataset import Chunk, Dataset, add
from dlsrank.cluster.handover import Handover, for_workers
from dlsrank.cluster.tasks import compute, task, thread_count
from dlsrank.errors import InputError
from dlsrank.progress import stage
from dlsrank.recommend.fitting.shards import Shard, longest_piece, stacked
from dlsrank.recommend.fitting.source import Cuts, Source
from dlsrank.recommend.histories import HistoryEncoder
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.periods import Clock, Timeline
from dlsrank.recommend.scale import RatingScale
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import (
    ItemStats,
    Signal,
    SpansOf,
    Training,
    signal_names,
    signal_type,
)
from dlsrank.sparse.links import Links, strongest_sums
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.ratings import even_bounds

ONE_SHARD_RATINGS, SHARD_RATINGS = 1_500_000, 6_500_000
_PAIRS, _PAIRS_PER_RATING = 2e9, 100  # the larger of the two bounds the pairs that are counted
_OCCURRENCES = 2048  # with several shards, an item's links are learned from this many users
_SURVEYED_CHUNKS, _SURVEYED_ROWS, _SURVEYED_USERS = 6, 40_000, 128
_LONG_SEQUENCE = 16  # instants; in shorter histories, second hops do better than similar moments


class Survey(NamedTuple):
    """From a sample: the ratings' scale and mean, and their times in order, if they have any.

    With `long_sequences`, most users have had many items, mostly one at a time.
    """

    scale: RatingScale
    mean: float
    times: Floats
    long_sequences: bool
    pairs: int

    def date_before(self, share: float) -> float:
        """The time at which the last `share` of the events begins."""
        return float(self.times[int(len(self.times) * (1 - share))])


def shard_count(source: Source) -> int:
    """An even number if there are several, to divide evenly among cores."""
    size = source.events.size
    return 1 if size <= ONE_SHARD_RATINGS else 2 * math.ceil(size / (2 * SHARD_RATINGS))


def survey(source: Source) -> Survey:
    chunks = source.events.chunks
    some = Dataset.from_chunks(chunks[at] for at in _spread(len(chunks), _SURVEYED_CHUNKS))
    samples = some.apply("survey", _sample, source.cuts, source.item_keys)
    ratings, times, are_long = zip(*samples, strict=True)
    if not len(sample := np.concatenate(ratings)):
        raise InputError(
            "There is nothing to learn from: in the events to train on, no user's amounts of an "
            "item add up to more than 0. Check the column of amounts, and any --date."
        )
    ordered, is_long = np.sort(np.concatenate(times)), bool(np.concatenate(are_long).mean() > 0.5)
    pairs = int(source.user_counts.sum())
    return Survey(RatingScale.of(sample), float(sample.mean()), ordered, is_long, pairs)


@contextmanager
def training_on(
    source: Source, objective: Objective, surveyed: Survey, folder: str
) -> Iterator[Training]:
    """Large values pass through `folder`, which all workers must see. It is removed at the end."""
    handover = for_workers(folder) if shard_count(source) == 1 else Handover(folder)
    with stage("shards"):
        training = _Training(source, objective, surveyed, handover)
    yield training
    handover.clear()


def learn_signals(
    source: Source,
    objective: Objective,
    surveyed: Survey,
    folder: str,
    earlier: Signals | None = None,
) -> Signals:
    learned = {}
    with training_on(source, objective, surveyed, folder) as training:
        training.earlier = earlier.by_name if earlier else {}
        for name in signal_names() if training.stats.counts.any() else ():  # all may be returns
            with stage(name):
                learned[name] = signal_type(name).learn(training)
    fed = {name: signal for name, signal in learned.items() if signal is not None}
    return Signals(training.stats, source.n_items, fed)


class _Training:
    """Implements `Training`. No result depends on how the items are divided among tasks."""

    def __init__(
        self, source: Source, objective: Objective, surveyed: Survey, handover: Handover
    ) -> None:
        self._handover, self.tags, count = handover, source.tags, shard_count(source)
        self.earlier: Mapping[str, Signal] = {}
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
        stats = stats._replace(long_sequences=is_long, pairs=surveyed.pairs)
        pairs = max(_PAIRS, _PAIRS_PER_RATING * source.events.size)
        most = 2**31 if count == 1 else max(64, _OCCURRENCES // count)
        how = source.cuts, stats, longest_piece(source.user_counts, pairs), most, handover
        shards = source.events.repartition(count).apply("shard", _shard, *how)
        self._shards = Dataset.from_chunks(shards)
        counts, gains, users = self.total("counts", _item_totals, len(source.item_keys))
        mean_gains = (gains / max(users, 1)).astype(np.float32)
        self.stats = stats._replace(counts=counts, mean_gains=mean_gains)
        if stats.is_live and counts.any():
            every = stats.period
            clock = Clock.of(Timeline.merged(self.total("timeline", _timeline, every)), every)
            self.stats = self.stats._replace(last_time=clock.now, doubted_time=clock.doubted)

    def total(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        handover = self._handover.within("sums")
        how, added = (function, handover(arguments), handover), partial(_added, handover)
        total = self._shards.reduce(name, _on_shard, *how, combine=added, fan_in=8)()
        handover.clear()
        return total

    def by_shard(
        self, name: str, function: Callable[..., Any], *arguments: object
    ) -> list[Callable[[], Any]]:
        how = function, self._handover(arguments), self._handover
        return compute(task(name, _loaded, chunk.source, *how) for chunk in self._shards.chunks)

    def each(
        self, name: str, function: Callable[..., Any], jobs: Iterable[Any], *arguments: object
    ) -> list[Callable[[], Any]]:
        how = function, self._handover(arguments), self._handover
        return compute(task(name, _call, *how, job) for job in jobs)

    def by_items(
        self, name: str, function: Callable[..., Links], costs: Array, *arguments: object
    ) -> Callable[[], Links]:
        # Large data has four runs at least, so that a run's links take little memory.
        is_alone = len(self._shards.chunks) == thread_count() == 1
        bounds = even_bounds(costs + 1e-3, 1 if is_alone else max(4, 2 * thread_count()))
        sent, handover = self._handover(arguments), self._handover
        runs = (task(name, _call, function, sent, handover, *run) for run in pairwise(bounds))
        return partial(_stacked, compute(runs))

    def cooccurrences(
        self, name: str, spans: SpansOf, kept: Integers, discounts: Floats
    ) -> Callable[[], Links]:
        shards = [chunk.source for chunk in self._shards.chunks]
        costs = np.minimum(self.stats.counts, _OCCURRENCES) + 20.0 * (kept > 0)
        return self.by_items(name, _cooccurrences, costs, shards, spans, kept, discounts)

    def run(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        sent = self._handover(arguments)
        return compute([task(name, _call, function, sent, self._handover)])[0]()


def _sample(chunk: Dataset[RatingsChunk], cuts: Cuts, item_keys: Array) -> tuple[Array, ...]:
    events = cuts.split(next(chunk.blocks()), item_keys)[0]
    pairs = events.merged(cuts.summed)
    ratings = pairs.ratings[pairs.ratings > (0 if cuts.summed else -np.inf)]
    times = np.empty(0) if events.times is None else events.times[np.isfinite(events.times)]
    ratings, times = (
        np.sort(values)[_spread(len(values), _SURVEYED_ROWS)] for values in (ratings, times)
    )
    some = pairs.of_users(_spread(pairs.n_users, _SURVEYED_USERS))
    each = [()] if some.times is None else np.split(some.times, some.offsets[1:-1])
    are_long = [len(np.unique(own)) >= max(_LONG_SEQUENCE, len(own) / 2) for own in each]
    return ratings, times, np.array(are_long)


def _spread(size: int, most: int) -> Integers:
    """Evenly spaced places, the first and the last among them."""
    return np.linspace(0, size - 1, min(most, size)).astype(int)


def _shard(
    run: Dataset[RatingsChunk],
    cuts: Cuts,
    stats: ItemStats,
    longest: int,
    most: int,
    handover: Handover,
) -> Chunk:
    encoder = stats.encoder
    parts = (encoder.histories(cuts.split(events, encoder.item_keys)[0]) for events in run.blocks())
    users = stacked(parts, stats.sequential, stats.objective.include_seen)
    return Chunk(handover(Shard.of(users, len(encoder.item_keys), longest, most)), run.size)


def _item_totals(shard: Shard, size: int) -> tuple[Any, ...]:
    return *shard.users.item_totals(size), np.count_nonzero(shard.users.rated.counts)


def _timeline(shard: Shard, every: float) -> list[Timeline]:
    times = shard.users.times
    assert times is not None
    return [Timeline.of(times, every)]


def _on_shard(
    shard: Shard, function: Callable[..., Any], sent: Callable[[], Any], handover: Handover
) -> Callable[[], Any]:
    return _call(function, sent, handover, shard)


def _loaded(load: Callable[[], Shard], *how: Any) -> Callable[[], Any]:
    return _on_shard(load(), *how)


def _added(handover: Handover, terms: Sequence[Callable[[], Any]]) -> Callable[[], Any]:
    return handover(add([load() for load in terms]))


def _call(
    function: Callable[..., Any], sent: Callable[[], Any], handover: Handover, *first: object
) -> Callable[[], Any]:
    """`function(*first, *sent())`, handed over."""
    return handover(function(*first, *sent()))


def _stacked(parts: Sequence[Callable[[], Links]]) -> Links:
    return Links.stacked([load() for load in parts])


def _cooccurrences(
    start: int,
    stop: int,
    shards: Sequence[Callable[[], Shard]],
    spans_of: SpansOf,
    kept: Integers,
    discounts: Floats,
) -> Links:
    """Each shard adds its strongest sums to those of the shards before it."""
    kept, diagonal, total = kept[start:stop], Links.identity(stop).between(start, stop), None
    for number, load in enumerate(shards, 1):
        shard = load()
        found, rated = shard.occurrences.between(start, stop), shard.users.rated
        pieces = shard.owners[slice(*shard.occurrences.offsets[[start, stop]])]
        weights, spans = spans_of(shard, found.items, pieces)
        found, spare = found.weighted(found.weights * weights), 3 * kept // 2
        most = kept if len(shards) == 1 else spare
        sums = strongest_sums(found, spans, rated.items, rated.weights, most, discounts, diagonal)
        most = kept if number == len(shards) else spare
        total = sums if total is None else Links.summed([total, sums], None, most, discounts)
    assert total is not None
    return total
