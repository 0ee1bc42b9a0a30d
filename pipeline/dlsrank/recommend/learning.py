"""The item signals, learned by Dask graphs that sum over shards of users."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import compute, shared, task
from dlsrank.recommend import reach
from dlsrank.recommend.companions import Companions
from dlsrank.recommend.histories import Shard
from dlsrank.recommend.scale import RatingScale, standings
from dlsrank.recommend.signals import ItemSignals
from dlsrank.recommend.source import KeptAndHeld, TrainingRatings
from dlsrank.recommend.taste import Taste
from dlsrank.storage import paths
from dlsrank.storage.parts import Part, write_part

# One task's sums are as large as the model, so there are few tasks, of several chunks each.
CHUNKS_PER_SHARD = 7
_SCALE_SAMPLE = 200_000


def learn_scale(source: TrainingRatings) -> RatingScale:
    size = math.ceil(_SCALE_SAMPLE / source.store.n_chunks)
    samples = source.splits().apply("scale", _sample, size)
    return RatingScale.of(np.concatenate(samples))


def learn_signals(
    source: TrainingRatings, scale: RatingScale, folder: str, seed: int
) -> ItemSignals:
    """The shards are written to `folder`, which all workers must see, and removed at the end."""
    runs = source.splits().repartition(math.ceil(source.store.n_chunks / CHUNKS_PER_SHARD))
    urls = (f"{folder}/shard-{index}" for index in range(len(runs.partitions)))
    shards = Dataset.from_chunks(runs.apply("shard", _write_shard, source, scale, each=urls))

    def total(name: str, function: Callable[..., Any], *arguments: object) -> Any:
        sent = shared(f"{name} input", arguments)
        return shards.reduce(name, _on_shard, function, sent, fan_in=2)

    counts, gains, weight = total("counts", _tallies, source.store.n_items + 1)
    places = reach.head_places(counts)
    head = np.argsort(places)[np.count_nonzero(places < 0) :].astype(np.int32)
    appeal = (gains / source.store.n_users).astype(np.float32)
    gram, trial = total("gram", reach.grams, places, weight / counts.sum())
    ridge = reach.choose_ridge(gram, trial)
    sent = shared("gram", gram)
    smooth, sharp = compute(
        task("reach", reach.Reach.fit, sent, value) for value in (ridge, ridge / reach.SHARPER)
    )
    companions = Companions.learn(total, counts)
    taste = Taste.learn(total, counts, seed)
    paths.remove(folder)
    return ItemSignals(scale, counts, appeal, head, places, ridge, smooth, sharp, companions, taste)


def _on_shard(shard: Shard, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    return function(shard, *arguments)


def _sample(chunk: Dataset[KeptAndHeld], size: int) -> Floats:
    """Evenly spaced order statistics, the least and the greatest among them."""
    ratings = np.sort(next(chunk.blocks())[0].ratings)
    return ratings[np.linspace(0, len(ratings) - 1, min(size, len(ratings))).astype(np.int64)]


def _write_shard(
    run: Dataset[KeptAndHeld], url: str, source: TrainingRatings, scale: RatingScale
) -> Chunk:
    pieces = []
    for split in run.blocks():
        offsets, items, ratings, _ = source.in_time_order(split[0])
        standing = standings(offsets, scale.score(ratings))[0]
        pieces.append((np.diff(offsets), items, scale.gain(ratings), standing))
    counts, *rows = map(np.concatenate, zip(*pieces, strict=True))
    part = write_part(url, Shard(np.concatenate([[0], np.cumsum(counts)]), *rows)._asdict())
    return Chunk(partial(_read_shard, part), int(counts.sum()))


def _read_shard(part: Part) -> Shard:
    return Shard(**part.read())


def _tallies(shard: Shard, size: int) -> tuple[Any, ...]:
    """Each item's ratings and gains, and the sum over ratings of their user's weight."""
    counts = np.bincount(shard.items, minlength=size).astype(np.int32)
    gains = np.bincount(shard.items, shard.gains, size)
    return counts, gains, np.sqrt(np.diff(shard.offsets)).sum()
