"""Peers: what the users most like this one choose, beyond what a linear rule would expect.

Users are points in the factors of who had what, and fall into groups by k-means. A group's *lift*
for a popular item is how much more often its users had it than a regression on their factors says.
Regressions between items cannot see that, so the ranker gains from having both.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.hashing import seeded
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    item_factors,
)
from dlsrank.sparse.factors import FACTORED_ITEMS, summed_rows, unit
from dlsrank.sparse.links import Links

LEAST_EVENTS, EVENTS_PER_GROUP, MOST_GROUPS = 1_500_000, 12_000, 1024
LEAST_PEERS = 10  # a smaller group would hold one user's history, even after `forget`
_RANK, _ROUNDS, _LIFTED_ITEMS = 32, 2, 2304
_NEAREST, _SHARPNESS = 8, 30.0
_TURN = 0.4  # radians per factor e in a history's length, so that peers are as active too
_PRIOR_USERS, _FLOOR = 5, 0.01
_BATCH = 4096


class Peers(NamedTuple):
    """`places` gives each item's row of `factors`, and up to the last its column of `lifts`."""

    places: Integers
    factors: Floats
    centres: Floats
    lifts: Floats

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        stats = training.stats
        if (events := stats.pairs) < LEAST_EVENTS or stats.is_live:  # which has live vectors
            return None
        head, seed = stats.most_used(FACTORED_ITEMS), stats.objective.seed
        places = stats.places(head)
        scales = np.append((stats.counts[head] + 20.0) ** -0.25, 0).astype(np.float32)
        found = item_factors(
            training, "audiences", len(scales), _scaled, places, scales, most=_RANK
        )
        factors = training.run("peers' factors", _factors, found, scales)
        users = training.users // (3 * LEAST_PEERS)
        count = max(2, min(events // EVENTS_PER_GROUP, users, MOST_GROUPS))
        keys, lowest = stats.encoder.item_keys, partial(_lowest, count)
        drawn = training.total("draws", _drawn, keys, seed, count, combine=lowest)
        centres = training.run("centres", _first_centres, drawn, places, factors)
        for _ in range(_ROUNDS):
            sums = training.total("groups", _point_sums, places, factors, centres)
            centres = training.run("centres", unit, sums)
        how = places, factors, centres
        sums = training.total("peers", _item_sums, *how, min(len(head), _LIFTED_ITEMS))
        return training.run("lifts", cls._of, sums, *how)

    @classmethod
    def _of(
        cls, totals: tuple[Floats, Integers], places: Integers, factors: Floats, centres: Floats
    ) -> Self | None:
        sums, sizes = totals
        lifts = np.pad(_lifts(sums, sizes, factors[: sums.shape[1]]), ((0, 0), (0, 1)))
        kept = sizes >= LEAST_PEERS
        return cls(places, factors, centres[kept], lifts[kept]) if kept.any() else None

    def updated(self, change: Change) -> Self:
        return self._replace(places=change.stats.padded(self.places))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        points = _points(users.rated, self.places, self.factors)
        closeness = np.exp(_SHARPNESS * (points @ self.centres.T - 1))
        near = Links.dense(closeness).strongest(_NEAREST, np.ones(len(self.centres), np.float32))
        shares = near.weighted(near.weights / near.repeated(near.sums(near.weights)))
        lifts = summed_rows(shares, self.lifts)

        def at(items: Links) -> Floats:
            columns = np.minimum(self.places[items.items], lifts.shape[1] - 1)
            return np.asarray(lifts[items.owners, columns])

        yield Features(("peers' lift",), at)


SIGNAL = Peers


def _scaled(shard: Shard, places: Integers, scales: Floats) -> Links:
    rated = shard.users.rated._replace(items=places[shard.users.rated.items])
    return rated.scaled(np.asarray(rated.counts.clip(1) ** -0.25, np.float32), scales)


def _factors(found: tuple[Floats, Floats], scales: Floats) -> Floats:
    factors, strengths = found
    return factors * (scales[:, None] / np.sqrt(strengths))


def _drawn(shard: Shard, item_keys: Array, seed: int, count: int) -> tuple[Floats, Links]:
    """The lowest draws and their users. A draw follows from a history, and favours a long one."""
    rated = shard.users.rated
    users = np.flatnonzero(rated.counts)
    keys = np.add.reduceat(item_keys[rated.items], rated.offsets[users])
    draws = seeded(keys, seed) / np.sqrt(rated.counts[users])
    first = np.argsort(draws, kind="stable")[:count]
    return draws[first], rated.rows(users[first])


def _lowest(count: int, parts: Sequence[tuple[Floats, Links]]) -> tuple[Floats, Links]:
    draws = np.concatenate([draws for draws, _ in parts])
    first = np.argsort(draws, kind="stable")[:count]
    return draws[first], Links.stacked([users for _, users in parts]).rows(first)


def _first_centres(drawn: tuple[Floats, Links], places: Integers, factors: Floats) -> Floats:
    return _points(drawn[1], places, factors)


def _points(rated: Links, places: Integers, factors: Floats) -> Floats:
    """A row of length 1 for each user: half for what they had, and half for how much."""
    tastes = unit(summed_rows(rated._replace(items=places[rated.items]), factors))
    angles = _TURN * np.log(rated.counts.clip(1), dtype=np.float32)
    return unit(np.column_stack([tastes, np.cos(angles), np.sin(angles)]))


def _groups(points: Floats, centres: Floats) -> Integers:
    batches = np.array_split(points, len(points) // _BATCH + 1)
    return np.concatenate([(batch @ centres.T).argmax(axis=1) for batch in batches])


def _point_sums(shard: Shard, places: Integers, factors: Floats, centres: Floats) -> Floats:
    """For one round of k-means, in which longer histories weigh more."""
    rated = shard.users.rated
    points = _points(rated, places, factors)
    members = Links.of(np.ones(len(points), int), _groups(points, centres), np.sqrt(rated.counts))
    return summed_rows(members.transposed(len(centres)), points)


def _item_sums(
    shard: Shard, places: Integers, factors: Floats, centres: Floats, lifted: int
) -> tuple[Floats, Integers]:
    """Each group's gains in the first `lifted` places, and its number of users."""
    rated, count = shard.users.rated, len(centres)
    groups = _groups(_points(rated, places, factors), centres)
    cells = rated.repeated(groups * (lifted + 1)) + np.minimum(places, lifted)[rated.items]
    sums = np.bincount(cells, rated.weights, count * (lifted + 1)).reshape(count, -1)[:, :-1]
    return sums.astype(np.float32), np.bincount(groups[rated.counts > 0], minlength=count)


def _lifts(sums: Floats, sizes: Integers, factors: Floats) -> Floats:
    """The logarithm of each group's mean gains, over their regression on its mean factors."""
    means = sums / (sizes + _PRIOR_USERS)[:, None]
    inputs, roots = means @ factors, np.sqrt(sizes)[:, None]
    expected = inputs @ np.linalg.pinv(inputs * roots, 1e-3) * roots.T @ means
    return np.asarray(np.log((means + _FLOOR) / (expected.clip(0) + _FLOOR)), np.float32)
