"""Live vectors: an item is described by the users who have had it lately.

A user's vector is the sum of the factors of their last items, scaled to length 1. An item's is the
decayed mean of its users' vectors. That is a sum over events, so an item has one from its first
user on, with no training.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories, latest_items
from dlsrank.recommend.signals.protocol import Change, Features, ItemStats, Training
from dlsrank.sparse.factors import dots, factorize, gram_product, summed_rows, unit
from dlsrank.sparse.links import Links

HALF_LIVES = np.array([2, 32], np.float32)
_NAMES = tuple(f"live vector{kind}, half-life {h:g}" for h in HALF_LIVES for kind in ("", " lift"))
_RANK = 32
_PRIOR_USERS, _FACTOR_PRIOR = 2, 5


@dataclass(frozen=True)
class LiveVectors:
    """`sums` is by item and half-life. It holds the users' vectors, and last their number."""

    factors: Floats
    sums: Floats

    @classmethod
    def learn(cls, training: Training) -> Self | None:
        if not (stats := training.stats).is_live:
            return None
        scales = ((stats.counts + _FACTOR_PRIOR) ** -0.5).astype(np.float32)
        times_gram = partial(training.total, "live factors", _times_gram, scales)
        factors, _ = factorize(times_gram, stats.size, stats.objective.seed, _RANK)
        return cls(factors, training.total("live vectors", _of_shard, factors, stats))

    def updated(self, change: Change) -> Self:
        stats, factors = change.stats, change.stats.padded(self.factors)
        fading = np.exp2(-change.elapsed / stats.period / HALF_LIVES)[:, None]
        sums = stats.padded(self.sums) * fading
        items, places = np.unique(change.after.rated.items, return_inverse=True)
        pairs = Links.of(change.after.rated.counts, places, stats.ages(change.after, is_new=True))
        sums[items] += _summed(pairs, _vectors(change.latest, factors), len(items))
        return type(self)(factors, sums)

    @cached_property
    def _usual(self) -> Floats:
        """The mean vector of all users, at each half-life."""
        totals = self.sums.sum(axis=0, dtype=np.float64)
        return np.asarray(totals[:, :-1] / (totals[:, -1:] + 1e-9), np.float32)

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        vectors = unit(summed_rows(latest_items(users.rated), self.factors))
        width, usual = self.sums.shape[2], self._usual @ vectors.T
        # Against a row of `sums`: a product at each half-life, and that less the usual user's.
        weights = np.zeros((len(HALF_LIVES), 2, users.n_users, len(HALF_LIVES), width), np.float32)
        for place, both in enumerate(weights):
            both[:, :, place, :-1], both[1, :, place, -1] = vectors, -usual[place]
        table = self.sums.reshape(len(self.sums), -1)
        weights = weights.reshape(len(_NAMES), users.n_users, table.shape[1])

        def products(items: Links) -> Floats:
            counts = self.sums[items.items, :, -1].T.repeat(2, axis=0)
            return np.asarray(dots(weights, table, items) / (counts + _PRIOR_USERS))

        yield Features(_NAMES, products)

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        yield from ()


SIGNAL = LiveVectors


def _vectors(latest: Links, factors: Floats) -> Floats:
    """Each user's vector, and then a 1."""
    return np.pad(unit(summed_rows(latest, factors)), [(0, 0), (0, 1)], constant_values=1)


def _summed(ages: Links, vectors: Floats, size: int) -> Floats:
    """From each user's items, weighted by their ages, to the `sums` of `size` items."""
    by_item = ages.transposed(size)
    weighted = (by_item.weighted(np.exp2(-by_item.weights / half_life)) for half_life in HALF_LIVES)
    return np.stack([summed_rows(users, vectors) for users in weighted], axis=1)


def _of_shard(shard: Shard, factors: Floats, stats: ItemStats) -> Floats:
    rated, ages = shard.users.rated, stats.ages(shard.users)
    recent = rated.weighted(ages).where(ages < 16 * HALF_LIVES[-1])  # older ones add nothing
    return _summed(recent, _vectors(latest_items(rated), factors), stats.size)


def _times_gram(shard: Shard, scales: Floats, basis: Floats) -> Floats:
    rated = latest_items(shard.users.rated)
    return gram_product(rated.scaled((rated.counts + 1.0) ** -0.25, scales), basis)
