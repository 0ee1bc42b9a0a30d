"""EASE in overlapping blocks of items: the paper's local machines, cut by items.

Each block is one task. It reads its own items' rows of users from each shard, sums their Gram
matrix over whole histories, and solves it exactly.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.signals.protocol import ItemStats, Training
from dlsrank.sparse.blocks import Block, blocks_of, gram_of, regressions
from dlsrank.sparse.links import Links

CELL, HALO = 1000, 1000
LEAST_EVENTS, LEAST_ITEMS = 1_500_000, 4000  # under these, local ridge and `ease` lose little
LEAST_USERS, EVENTS_PER_ITEM, COVER = 10, 100, 0.97
RIDGE, DIAGONAL_SHARE = 2.5, 0.35  # the first times the root of a cell's mean diagonal
KEPT = 32, 128  # a regression keeps a weight for each user of its item, within these bounds
MOST_LINKS = 160  # the regressions that one item stays in, which bounds the cost of scoring
_NEIGHBOURS = 48


class Solved(NamedTuple):
    """Each part has a row for each item of a cell, and `items` are those of all cells in turn."""

    items: Integers
    parts: list[Callable[[], Links]]

    def by_source(self, size: int) -> Links:
        weights = Links.stacked([load() for load in self.parts]).transposed(size)
        weights = weights._replace(items=self.items[weights.items])
        return weights.largest(MOST_LINKS, np.ones(size, np.float32))


def block_items(stats: ItemStats) -> Integers:
    """The items that blocks are for, if any: within a budget that follows the events."""
    events = int(stats.counts.sum())
    head = stats.most_used(events // EVENTS_PER_ITEM, LEAST_USERS)
    head = head[: np.cumsum(stats.counts[head]).searchsorted(COVER * events) + 1]
    return head if stats.pairs >= LEAST_EVENTS and len(head) >= LEAST_ITEMS else head[:0]


def block_solves(
    training: Training,
    head: Integers,
    sums: Callable[[], Links],
    discounts: Floats,
    unit: float,
    trial_step: int,
) -> Solved:
    """The regressions of the `head`, without one user in every `trial_step`.

    `sums` loads each item's strongest co-occurrences, which the `discounts` turn into cosines.
    `unit` is the mean weight of a rating.
    """
    stats = training.stats
    blocks = training.run("cells", _blocks, sums, discounts, head, stats)
    shards = training.by_shard("columns", _columns, head, stats.size, trial_step)
    items = head[np.concatenate([block.items[: block.targets] for block in blocks])]
    kept = stats.counts[head].clip(*KEPT)
    return Solved(items, training.each("block", _solve, blocks, shards, head, kept, unit))


def _blocks(
    load: Callable[[], Links], discounts: Floats, head: Integers, stats: ItemStats
) -> list[Block]:
    places = stats.places(head)
    near = load().rows(head).strongest(_NEIGHBOURS, discounts * (places < len(head)))
    cosines = near.scaled(discounts[head], discounts)._replace(items=places[near.items])
    return blocks_of(cosines, np.sqrt(stats.counts[head]), CELL, HALO, stats.objective.seed)


def _columns(shard: Shard, head: Integers, size: int, trial_step: int) -> Links:
    columns = shard.columns(head, size)
    return columns.where(columns.items % trial_step > 0)


def _solve(
    block: Block, shards: Sequence[Callable[[], Links]], head: Integers, kept: Integers, unit: float
) -> Links:
    items, targets = block
    gram = gram_of((load().rows(items) for load in shards), len(items))
    squares = np.diag(gram)
    ridge = RIDGE * np.sqrt(unit * (squares[:targets].mean() + unit))
    weights = regressions(gram, ridge + DIAGONAL_SHARE * squares)
    found = Links.dense(weights[:, :targets].T).largest(kept[items[:targets]], np.sqrt(squares))
    return found._replace(items=head[items][found.items])
