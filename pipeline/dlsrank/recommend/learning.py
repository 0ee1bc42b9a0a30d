"""The item signals, learned by Dask graphs that sum over shards of users."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.tasks import compute, shared, task
from dlsrank.recommend import reach
from dlsrank.recommend.companions import Companions
from dlsrank.recommend.histories import Shard
from dlsrank.recommend.scale import RatingScale, standings
from dlsrank.recommend.signals import ItemSignals
from dlsrank.recommend.source import Source
from dlsrank.recommend.taste import Taste
from dlsrank.storage import paths
from dlsrank.storage.parts import Part, write_part

# A task's partial sums are as large as the model, so it takes several chunks at once.
CHUNKS_PER_SHARD = 7
_SCALE_SAMPLE = 200_000


def learn_scale(source: Source) -> RatingScale:
    size = math.ceil(_SCALE_SAMPLE / source.store.n_chunks)
    chunks = range(source.store.n_chunks)
    samples = compute(task("scale", _sample, source, index, size) for index in chunks)
    return RatingScale.of(np.concatenate(samples))


def learn_signals(source: Source, scale: RatingScale, folder: str, seed: int) -> ItemSignals:
    """`folder` is room, seen by all workers, for the shards while they are needed."""
    chunks = np.arange(source.store.n_chunks)
    runs = np.array_split(chunks, math.ceil(len(chunks) / CHUNKS_PER_SHARD))
    shards = _Shards(
        compute(
            task("shard", _write_shard, source, scale, run.tolist(), f"{folder}/shard-{run[0]}")
            for run in runs
        )
    )
    counts, gains, weight = shards.total("counts", _tallies, source.store.n_items + 1)
    places = reach.head_places(counts)
    head = np.argsort(places)[np.count_nonzero(places < 0) :].astype(np.int32)
    appeal = (gains / source.store.n_users).astype(np.float32)
    gram, trial = shards.total("gram", reach.grams, places, weight / counts.sum())
    ridge = reach.choose_ridge(gram, trial)
    sent = shared("gram", gram)
    smooth, sharp = compute(
        task("reach", reach.Reach.fit, sent, value) for value in (ridge, ridge / reach.SHARPER)
    )
    companions = Companions.learn(shards.total, counts)
    taste = Taste.learn(shards.total, counts, seed)
    paths.remove(folder)
    return ItemSignals(scale, counts, appeal, head, places, ridge, smooth, sharp, companions, taste)


class _Shards:
    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts

    def total(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        """Summed in a fixed tree, so that the order in which tasks finish moves no digit."""
        sent = shared(f"{name} input", arguments)
        sums = [task(name, _on_shard, function, part, sent) for part in self._parts]
        while len(sums) > 1:
            pairs = (sums[start : start + 2] for start in range(0, len(sums), 2))
            sums = [task(f"{name} sum", _sum, pair) for pair in pairs]
        return compute(sums)[0]


def _on_shard(function: Callable[..., Any], part: Part, arguments: tuple[object, ...]) -> Any:
    return function(Shard(**part.read()), *arguments)


def _sum(terms: list[Any]) -> Any:
    if isinstance(terms[0], tuple):
        return tuple(_sum(list(column)) for column in zip(*terms, strict=True))
    return sum(terms[1:], terms[0])


def _sample(source: Source, index: int, size: int) -> Floats:
    """Evenly spaced order statistics, the least and the greatest among them."""
    ratings = np.sort(source.split(index)[0].ratings)
    return ratings[np.linspace(0, len(ratings) - 1, min(size, len(ratings))).astype(np.int64)]


def _write_shard(source: Source, scale: RatingScale, indices: list[int], url: str) -> Part:
    pieces = []
    for index in indices:
        offsets, items, ratings, _ = source.histories(index)
        standing = standings(offsets, scale.score(ratings))[0]
        pieces.append((np.diff(offsets), items, scale.gain(ratings), standing))
    counts, *rows = map(np.concatenate, zip(*pieces, strict=True))
    return write_part(url, Shard(np.concatenate([[0], np.cumsum(counts)]), *rows)._asdict())


def _tallies(shard: Shard, size: int) -> tuple[Any, ...]:
    """Each item's ratings and gains, and the sum over ratings of their user's weight."""
    counts = np.bincount(shard.items, minlength=size).astype(np.int32)
    gains = np.bincount(shard.items, shard.gains, size)
    return counts, gains, np.sqrt(np.diff(shard.offsets)).sum()
