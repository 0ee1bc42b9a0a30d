"""Companions: the items that users rate just before or after a given one.

They cover the whole catalogue, so they carry a user's rarer items to rarer candidates. Without
times a history is in random order, and companions are a sample of the items rated together.
"""

from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled, vectorized
from dlsrank.recommend.histories import Shard, Total
from dlsrank.recommend.selection import highest

WINDOW = 16
KEPT = 128
_PRIOR_RATINGS = 5


class Companions(NamedTuple):
    """Item i points to `items[offsets[i]:offsets[i + 1]]`, with those `weights`."""

    offsets: Integers
    items: Integers
    weights: Floats

    @classmethod
    def learn(cls, total: Total, counts: Integers) -> Self:
        """w_ij = Σ gain_j / (1 + steps from i to j), over count_i^¾ count_j^¼. Keeps the best."""
        shrunk = (counts + _PRIOR_RATINGS).astype(np.float32)
        sums = total("companions", _strongest_links, shrunk**-0.25)
        kept = [
            low + highest(sums.data[low:high], KEPT, 0.0) for low, high in pairwise(sums.indptr)
        ]
        sizes, rows = [len(links) for links in kept], np.concatenate(kept)
        weights = sums.data[rows] * np.repeat(shrunk**-0.75, sizes)
        return cls(np.cumsum([0, *sizes]), sums.indices[rows].astype(np.int32), weights)

    def add_scores(self, scores: Floats, items: Integers, gains: Floats) -> None:
        """Add Σ_i gain_i w_ij to the score of every item j."""
        _add_scores(scores, self.offsets, self.items, self.weights, items, gains)

    def between(self, items: Integers, targets: Integers) -> Floats:
        """The weights from each of `items` to each of `targets`, which are distinct and few."""
        return _between(self.offsets, self.items, self.weights, items, targets)


def _strongest_links(shard: Shard, discounts: Floats) -> Any:
    from scipy.sparse import csr_array

    size = len(discounts)
    users = np.repeat(np.arange(len(shard.offsets) - 1, dtype=np.int32), np.diff(shard.offsets))
    rows = np.arange(len(users) + 1)
    by_item = csr_array((shard.gains, shard.items, rows), shape=(len(users), size)).tocsc()
    starts, order = by_item.indptr.astype(np.int64), by_item.indices.astype(np.int64)
    values = shard.gains * discounts[shard.items]
    return csr_array(_links(starts, order, users, shard.items, values), shape=(size, size))


@compiled
def _links(
    starts: Integers, order: Integers, users: Integers, items: Integers, values: Floats
) -> tuple[Floats, Integers, Integers]:
    """`order[starts[i]:starts[i + 1]]` are the rows of item i. Returns a CSR matrix's arrays."""
    size = len(starts) - 1
    room = min(size * KEPT, 2 * WINDOW * len(items))
    weights, targets = np.empty(room, np.float32), np.empty(room, np.int32)
    offsets, slots = np.zeros(size + 1, np.int64), np.zeros(size, np.int32)
    met, sums = np.zeros(size, np.int32), np.zeros(size, np.float32)
    for item in range(size):
        count = 0
        for row in order[starts[item] : starts[item + 1]]:
            for other in range(max(row - WINDOW, 0), min(row + WINDOW + 1, len(items))):
                if other != row and users[other] == users[row]:
                    slot = slots[items[other]]
                    if slot >= count or met[slot] != items[other]:
                        slot = slots[items[other]] = count
                        met[slot], sums[slot] = items[other], 0
                        count += 1
                    sums[slot] += values[other] / (1 + abs(other - row))
        end, floor = offsets[item], _floor(sums[:count])
        for slot in range(count):
            if sums[slot] > floor:
                weights[end], targets[end] = sums[slot], met[slot]
                end += 1
        offsets[item + 1] = end
    return weights[: offsets[size]], targets[: offsets[size]], offsets


@vectorized
def _floor(values: Floats) -> float:
    """A value that at most KEPT exceed, by bisection: several times faster than sorting."""
    if len(values) <= KEPT:
        return 0.0
    low, high = np.float32(1e-6), np.float32(1e9)
    for _ in range(20):
        middle, above = np.sqrt(low * high), 0
        for slot in range(len(values)):
            above += values[slot] > middle
        low, high = (middle, high) if above > KEPT else (low, middle)
    return float(high)


@compiled
def _add_scores(
    scores: Floats, offsets: Integers, to: Integers, weights: Floats, items: Integers, gains: Floats
) -> None:
    for row, item in enumerate(items):
        for link in range(offsets[item], offsets[item + 1]):
            scores[np.uint32(to[link])] += gains[row] * weights[link]


@compiled
def _between(
    offsets: Integers, to: Integers, weights: Floats, items: Integers, targets: Integers
) -> Floats:
    # Links to any other item land in a spare column, which is cheaper than a branch.
    columns = np.zeros(len(offsets) - 1, np.uint16)
    for column, target in enumerate(targets):
        columns[target] = column + 1
    found = np.zeros((len(items), len(targets) + 1), np.float32)
    for row, item in enumerate(items):
        for link in range(offsets[item], offsets[item + 1]):
            found[row, columns[np.uint32(to[link])]] = weights[link]
    return found[:, 1:]
