"""Live vectors: an item is described by the users who have had it lately.

A user's vector is the sum of the factors of their last items, scaled to length 1. An item's is the
decayed mean of its users' vectors. That is a sum over events, so an item has one from its first
user on, with no training.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories, latest_items
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    item_factors,
)
from dlsrank.sparse.factors import dots, summed_rows, unit
from dlsrank.sparse.links import Links

HALF_LIVES = np.array([2, 32], np.float32)
_NAMES = tuple(f"live vector, half-life {half_life:g}" for half_life in HALF_LIVES)
_RANK = 128
_PRIOR_USERS, _FACTOR_PRIOR = 1, 5


class LiveVectors(NamedTuple):
    """`sums` is by half-life and item. It holds the users' vectors, and last their number."""

    factors: Floats
    sums: Floats

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        if not (stats := training.stats).is_live:
            return None
        scales = ((stats.counts + _FACTOR_PRIOR) ** -0.5).astype(np.float32)
        found = item_factors(training, "live factors", stats.size, _latest, scales, most=_RANK)
        factors = training.run("live factors", _without_strongest, found)
        sums = training.total("live vectors", _of_shard, factors, stats)
        return training.run("live vectors", cls, factors, sums)

    def updated(self, change: Change) -> Self:
        stats, factors = change.stats, change.stats.padded(self.factors)
        fading = np.exp2(-change.elapsed / stats.period / HALF_LIVES)
        sums = np.array([stats.padded(table) for table in self.sums])
        sums *= fading[:, None, None]
        items, places = np.unique(change.after.rated.items, return_inverse=True)
        pairs = Links.of(change.after.rated.counts, places, stats.ages(change.after, is_new=True))
        sums[:, items] += _summed(pairs, _vectors(change.latest, factors), len(items))
        return type(self)(factors, sums)

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        vectors = _vectors(latest_items(users.rated), self.factors, last=0)

        def products(items: Links) -> Floats:
            found = np.vstack([dots(vectors[None], table, items) for table in self.sums])
            return np.asarray(found / (self.sums[:, items.items, -1] + _PRIOR_USERS))

        yield Features(_NAMES, products)


SIGNAL = LiveVectors


def _vectors(latest: Links, factors: Floats, last: float = 1) -> Floats:
    """Each user's vector, and one more number."""
    return np.pad(unit(summed_rows(latest, factors)), [(0, 0), (0, 1)], constant_values=last)


def _summed(ages: Links, vectors: Floats, size: int) -> Floats:
    """From each user's items, weighted by their ages, to the `sums` of `size` items."""
    by_item = ages.transposed(size)
    weighted = (by_item.weighted(np.exp2(-by_item.weights / half_life)) for half_life in HALF_LIVES)
    return np.stack([summed_rows(users, vectors) for users in weighted])


def _of_shard(shard: Shard, factors: Floats, stats: ItemStats) -> Floats:
    rated, ages = shard.users.rated, stats.ages(shard.users)
    recent = rated.weighted(ages).where(ages < 16 * HALF_LIVES[-1])  # older ones add nothing
    return _summed(recent, _vectors(latest_items(rated), factors), stats.size)


def _latest(shard: Shard, scales: Floats) -> Links:
    rated = latest_items(shard.users.rated)
    return rated.scaled((rated.counts + 1.0) ** -0.5, scales)


def _without_strongest(found: tuple[Floats, Floats]) -> Floats:
    """The strongest factor is what all users share, and would drown their differences."""
    return np.ascontiguousarray(found[0][:, :-1])
