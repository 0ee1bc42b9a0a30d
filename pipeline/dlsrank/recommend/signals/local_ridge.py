"""Local ridge: every item is regressed on its nearest neighbours, in one small solve per item.

With G the users' weighted Gram matrix and N the neighbours of item j, the weights solve
(G[N, N] + diag(20 + g_N)) w = G[N, j], where g is G's diagonal. A user's score is xW. Its second
hop xWW reaches items that share no user with theirs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Training,
    entries_per_item,
    linked,
)
from dlsrank.sparse.links import Links, Spans
from dlsrank.sparse.prefetch import prefetch
from dlsrank.sparse.ridge import solve_ridge

RIDGE = 20.0
_GRAM = 16, 400, 12_000_000  # entries kept: per user of an item, for an item, and in all
_NEIGHBOURS = 8, 128, 4_000_000
_MOST_LINKS = 192
_FIRST_HOP = 128
_RARITY_POWER = 0.15  # favours links to rarer items
_DIRECT_WEIGHT = 1.7  # makes the second hop vary within a list about as much as the ranker


@dataclass(frozen=True)
class LocalRidge:
    """Row i of `weights` holds item i's weight in the regressions of other items."""

    weights: Links

    @cached_property
    def squares(self) -> Links:
        return self.weights.weighted(np.square(self.weights.weights))

    @classmethod
    def learn(cls, training: Training) -> Self:
        counts = training.stats.counts
        squares, weight = training.total("squares", _squares, len(counts))
        unit = weight / counts.sum()  # so that a rating weighs 1 on average
        discounts = np.asarray((squares / unit + 1) ** -0.5, np.float32)
        kept = entries_per_item(counts, *_GRAM)
        gram = training.cooccurrences("neighbours", _whole_pieces, kept, discounts)
        sizes = entries_per_item(counts, *_NEIGHBOURS)
        system = gram, 2 * squares + RIDGE * unit, sizes, discounts
        solved = training.by_items("local solves", _regressions, sizes, *system)
        return cls(training.run("transpose", _by_source, solved, counts))

    def updated(self, change: Change) -> Self:
        return replace(self, weights=change.stats.padded(self.weights))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        size = stats.size
        near = linked("local ridge", users.rated, self.weights, size, 1.0)
        yield near
        if not (stats.encoder.scale.varies or stats.long_sequences):  # else these add little
            # The user's own items stay in the first hop, as they too pass their scores on.
            kept = _FIRST_HOP if stats.timed else 4 * _FIRST_HOP
            direct_weight = 0.0 if stats.timed else _DIRECT_WEIGHT
            first_hop = users.rated.times(self.weights, kept, np.ones(size, np.float32))
            yield linked("second hop", first_hop, self.weights, size, 1.0, direct_weight)

            def strengths(items: Links) -> list[Floats]:
                """The score itself, and how much of it is owed to a few strong links."""
                sums = near.at(items).clip(0) + 1e-3
                squares = users.rated.times_at(self.squares, items, size)
                return [np.log(sums), np.sqrt(squares) / (sums + 2e-3)]

            yield Features(("local ridge, unscaled", "strongest links"), strengths)
        if stats.sequential:
            for name, recent in zip(("last", "recent"), users.recent(0.25, 2), strict=True):
                yield linked(f"local ridge, {name}", recent, self.weights, size)

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        # Where all ratings are equal there is no taste, and only this tells items apart.
        if not stats.encoder.scale.varies:
            yield linked("local ridge", users.rated, self.weights, stats.size, 1.0)


SIGNAL = LocalRidge


def _squares(shard: Shard, size: int) -> tuple[Array, float]:
    """The diagonal of G, and the sum of the ratings' weights."""
    rated = shard.by_piece
    weights = rated.repeated(shard.piece_weights)
    return np.bincount(rated.items, weights * rated.weights**2, size), float(weights.sum())


def _whole_pieces(shard: Shard, _: Integers, pieces: Integers) -> tuple[Floats, Spans]:
    return shard.piece_weights[pieces], Spans(shard.pieces[pieces], shard.pieces[1:][pieces])


def _regressions(
    start: int,
    stop: int,
    load: Callable[[], Links],
    diagonal: Floats,
    sizes: Integers,
    discounts: Floats,
) -> Links:
    gram = load()
    rights = gram.between(start, stop).strongest(sizes[start:stop], discounts)
    return local_solves(gram, diagonal.astype(np.float32), rights)


def local_solves(gram: Links, diagonal: Floats, rights: Links) -> Links:
    """For each row of `rights`, with items N and weights b, solve G[N, N] w = b.

    G has this `diagonal`. Its other entries are those that either item's row of `gram` has kept.
    """
    width = int(rights.counts.max(initial=0))
    weights, slots = np.zeros_like(rights.weights), np.full(len(diagonal), width, np.int32)
    system, room = np.empty((width, width + 16), np.float32), np.empty((3, width), np.float32)
    _local_solves(*gram, *rights, diagonal[rights.items], slots, system, room, weights)
    return rights.weighted(weights)


def _by_source(load: Callable[[], Links], counts: Integers) -> Links:
    tilts = np.asarray((counts + 1.0) ** _RARITY_POWER, np.float32)
    by_source = load().scaled(1 / tilts, tilts).transposed(len(counts))
    return by_source.strongest(_MOST_LINKS, np.ones_like(tilts))


@compiled
def _local_solves(
    offsets: Integers,
    items: Integers,
    values: Floats,
    right_offsets: Integers,
    neighbours: Integers,
    rights: Floats,
    diagonals: Floats,
    slots: Integers,
    system: Floats,
    room: Floats,
    weights: Floats,
) -> None:
    """Entries outside the neighbourhood land in a spare column, which is cheaper than a branch."""
    for row in range(len(right_offsets) - 1):
        low, high = right_offsets[row], right_offsets[row + 1]
        for a in range(high - low):
            slots[neighbours[low + a]] = a
        for a in range(high - low):
            item, ahead = neighbours[low + a], neighbours[min(low + a + 1, len(neighbours) - 1)]
            prefetch(items, offsets[ahead], offsets[ahead + 1])
            prefetch(values, offsets[ahead], offsets[ahead + 1])
            for b in range(high - low):
                system[a, b] = 0
            for link in range(np.uint64(offsets[item]), np.uint64(offsets[item + 1])):
                system[a, np.uint32(slots[np.uint32(items[link])])] = values[link]
            for b in range(a):
                system[a, b] = system[b, a] = max(system[a, b], system[b, a])
        for a in range(high - low):
            slots[neighbours[low + a]] = len(system)
        rows = high - high  # not a constant, for which numba would compile the solver again
        solve_ridge(system, rows, diagonals[low:high], rights[low:high], room, weights[low:high])
