"""EASE in overlapping blocks of items: the paper's local machines, cut by items.

A block reads its own items' rows of users from each shard, sums their Gram matrix over whole
histories, and solves it exactly. Blocks overlap, so in a very large log they read a sample of the
shards, which bounds what each worker has to fetch.
"""

from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.fields import add
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.signals.protocol import ItemStats, Later, Training
from dlsrank.sparse.blocks import Cluster, gram_of, regressions
from dlsrank.sparse.links import Links

CELL, HALO = 1000, 1000
LEAST_EVENTS, LEAST_ITEMS = 1_500_000, 4000  # under these, local ridge and `ease` lose little
LEAST_USERS, EVENTS_PER_ITEM, COVER = 10, 100, 0.97
RIDGE, DIAGONAL_SHARE = 2.5, 0.35  # the first times the root of a cell's mean diagonal
KEPT = 32, 128  # a regression keeps a weight for each user of its item, within these bounds
MOST_LINKS = 160  # the regressions that one item stays in, which bounds the cost of scoring
_NEIGHBOURS = 16
_CELLS_PER_TASK = 32
_LEAST_TASKS = 16  # fewer blocks than this sum their shards in parts


class Solved(NamedTuple):
    """`weights` has a row for each of the `items`, which are those of all cells in turn."""

    items: Integers
    weights: Links

    def by_source(self, start: int, stop: int, ones: Floats) -> Links:
        weights = self.weights.columns(start, stop)
        return weights._replace(items=self.items[weights.items]).largest(MOST_LINKS, ones)


class _Sums(NamedTuple):
    """A block's Gram matrix. The first `targets` of its `items` are its cell."""

    items: Integers
    targets: int
    gram: Floats


def block_items(stats: ItemStats, share: float = 1.0) -> Integers:
    """The items that blocks are for, if any, when they learn from a `share` of the users.

    Their budget follows the events.
    """
    events = int(stats.counts.sum())
    head = stats.most_used(int(share * events) // EVENTS_PER_ITEM, int(LEAST_USERS / share))
    head = head[: np.cumsum(stats.counts[head]).searchsorted(COVER * events) + 1]
    return head if stats.pairs >= LEAST_EVENTS and len(head) >= LEAST_ITEMS else head[:0]


def block_solves(
    training: Training,
    head: Integers,
    sums: list[Later],
    discounts: Later,
    unit: Later,
    trial_step: int,
) -> Later:
    """The `Solved` regressions of the `head`, without one user in every `trial_step`.

    `sums` are the strongest co-occurrences of each run of items, which the `discounts` turn into
    cosines. `unit` is the mean weight of a rating.
    """
    stats, count = training.stats, -(-len(head) // CELL)
    places, sizes = stats.places(head), np.sqrt(stats.counts[head])
    near = training.each("cosines", _nearest, sums, discounts, places < len(head))
    whole = training.run("cells", _cluster, near, discounts, head, places, count)
    cells = training.run("cells", add, _cells(training, whole, count))
    shards = training.by_sample("columns", _columns, head, stats.size, trial_step)
    kept = (training.sampled_share * stats.counts[head]).astype(int).clip(*KEPT)
    step = min(-(-_LEAST_TASKS // count), -(-len(shards) // 2))
    parts, solved = [shards[first::step] for first in range(step)], []
    for number in range(count):
        block, how = (number, cells, whole, sizes), (head, kept, unit)
        if step == 1:  # a Gram matrix is large, so it is solved where it is summed
            solved += training.each("block", _sum_and_solve, parts, *how, *block)
        else:
            grams = training.each("block sums", _gram, parts, *block)
            solved += training.each("block", _solve, [grams], *how)
    return training.run("block weights", _solved, cells, solved, head)


def _cells(training: Training, cluster: Later, count: int) -> list[Later]:
    """Lists of its `count` cells. The halves of a large cluster are cut side by side."""
    seed = training.stats.objective.seed
    if count <= _CELLS_PER_TASK:
        return training.each("cells", Cluster.cells, [cluster], seed)
    order, cells = training.run("cells", Cluster.order, cluster, seed), []
    for which in 0, 1:
        (half,) = training.each("cells", Cluster.half, [cluster], order, which)
        cells += _cells(training, half, (count + which) // 2)
    return cells


def _nearest(sums: Links, discounts: Floats, is_head: Booleans) -> Links:
    return sums.strongest(_NEIGHBOURS, discounts * is_head)


def _cluster(
    nearest: list[Links], discounts: Floats, head: Integers, places: Integers, count: int
) -> Cluster:
    near = Links.stacked(nearest).rows(head)
    cosines = near.scaled(discounts[head], discounts)._replace(items=places[near.items])
    return Cluster.of(cosines, count)


def _columns(shard: Shard, head: Integers, size: int, trial_step: int) -> Links:
    columns = shard.columns(head, size)
    return columns.where(columns.items % trial_step > 0)


def _gram(
    shards: list[Links], number: int, cells: list[Integers], whole: Cluster, sizes: Floats
) -> _Sums:
    items = whole.block(cells[number], sizes, HALO)
    gram = gram_of((columns.rows(items) for columns in shards), len(items))
    return _Sums(items, len(cells[number]), gram)


def _sum_and_solve(
    shards: list[Links], head: Integers, kept: Integers, unit: float, *block: Any
) -> Links:
    return _solve([_gram(shards, *block)], head, kept, unit)


def _solve(parts: list[_Sums], head: Integers, kept: Integers, unit: float) -> Links:
    (items, targets, _), gram = parts[0], add([part.gram for part in parts])
    squares = np.diag(gram)
    ridge = RIDGE * np.sqrt(unit * (squares[:targets].mean() + unit))
    weights = regressions(gram, ridge + DIAGONAL_SHARE * squares)
    found = Links.dense(weights[:, :targets].T).largest(kept[items[:targets]], np.sqrt(squares))
    return found._replace(items=head[items][found.items])


def _solved(cells: list[Integers], parts: list[Links], head: Integers) -> Solved:
    return Solved(head[np.concatenate(cells)], Links.stacked(parts))
