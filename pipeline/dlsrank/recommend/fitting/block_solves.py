"""EASE in overlapping blocks of items: the paper's local machines, cut by items.

Each block is one task. It reads its own items' rows of users from each shard, sums their Gram
matrix over whole histories, and solves it exactly.
"""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.signals.protocol import ItemStats, Later, Training
from dlsrank.sparse.blocks import Block, blocks_of, gram_of, regressions
from dlsrank.sparse.links import Links

CELL, HALO = 1000, 1000
LEAST_EVENTS, LEAST_ITEMS = 1_500_000, 4000  # under these, local ridge and `ease` lose little
LEAST_USERS, EVENTS_PER_ITEM, COVER = 10, 100, 0.97
LEAST_SAMPLED_USERS = 50  # with fewer, local ridge on all users does better
RIDGE, DIAGONAL_SHARE = 2.5, 0.35  # the first times the root of a cell's mean diagonal
KEPT = 32, 128  # a regression keeps a weight for each user of its item, within these bounds
MOST_LINKS = 160  # the regressions that one item stays in, which bounds the cost of scoring
_NEIGHBOURS = 48


class Solved(NamedTuple):
    """`weights` has a row for each of the `items`, which are those of all cells in turn."""

    items: Integers
    weights: Links

    def by_source(self, start: int, stop: int, ones: Floats) -> Links:
        weights = self.weights.columns(start, stop)
        return weights._replace(items=self.items[weights.items]).largest(MOST_LINKS, ones)


def block_items(stats: ItemStats, share: float = 1.0) -> Integers:
    """The items that blocks are for, if any, when they learn from a `share` of the users.

    Their budget follows the events.
    """
    events = int(stats.counts.sum())
    least = LEAST_USERS if share == 1 else int(LEAST_SAMPLED_USERS / share)
    head = stats.most_used(int(share * events) // EVENTS_PER_ITEM, least)
    head = head[: np.cumsum(stats.counts[head]).searchsorted(COVER * events) + 1]
    return head if stats.pairs >= LEAST_EVENTS and len(head) >= LEAST_ITEMS else head[:0]


def block_solves(
    training: Training, head: Integers, sums: Later, discounts: Later, unit: Later, trial_step: int
) -> Later:
    """The `Solved` regressions of the `head`, without one user in every `trial_step`.

    `sums` are each item's strongest co-occurrences, which the `discounts` turn into cosines.
    `unit` is the mean weight of a rating.
    """
    stats, count = training.stats, -(-len(head) // CELL)
    near = training.by_items("cosines", _cosines, np.ones(len(head)), sums, discounts, head, stats)
    blocks = training.run("cells", _blocks, near, np.sqrt(stats.counts[head]), stats.objective.seed)
    shards = training.by_sample("columns", _columns, head, stats.size, trial_step)
    kept = (training.sampled_share * stats.counts[head]).astype(int).clip(*KEPT)
    parts = training.each("block", _solve, range(count), blocks, shards, head, kept, unit)
    return training.run("block weights", _solved, blocks, parts, head)


def _cosines(
    start: int, stop: int, sums: Links, discounts: Floats, head: Integers, stats: ItemStats
) -> Links:
    places, items = stats.places(head), head[start:stop]
    near = sums.rows(items).strongest(_NEIGHBOURS, discounts * (places < len(head)))
    return near.scaled(discounts[items], discounts)._replace(items=places[near.items])


def _blocks(cosines: list[Links], sizes: Floats, seed: int) -> list[Block]:
    return blocks_of(Links.stacked(cosines), sizes, CELL, HALO, seed)


def _columns(shard: Shard, head: Integers, size: int, trial_step: int) -> Links:
    columns = shard.columns(head, size)
    return columns.where(columns.items % trial_step > 0)


def _solve(
    number: int,
    blocks: list[Block],
    shards: list[Links],
    head: Integers,
    kept: Integers,
    unit: float,
) -> Links:
    items, targets = blocks[number]
    gram = gram_of((columns.rows(items) for columns in shards), len(items))
    squares = np.diag(gram)
    ridge = RIDGE * np.sqrt(unit * (squares[:targets].mean() + unit))
    weights = regressions(gram, ridge + DIAGONAL_SHARE * squares)
    found = Links.dense(weights[:, :targets].T).largest(kept[items[:targets]], np.sqrt(squares))
    return found._replace(items=head[items][found.items])


def _solved(blocks: list[Block], parts: list[Links], head: Integers) -> Solved:
    cells = [block.items[: block.targets] for block in blocks]
    return Solved(head[np.concatenate(cells)], Links.stacked(parts))
