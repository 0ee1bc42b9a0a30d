"""Local ridge: every item is regressed on the items near it.

With G the users' weighted Gram matrix and N the neighbours of item j, the weights solve
(G[N, N] + diag(20 + g_N)) w = G[N, j], where g is G's diagonal. A user's score is xW. Its second
hop xWW reaches items that share no user with theirs.

In large data the popular items are also solved exactly, in `block_solves`. Some users are left out
of both ways, and the one that serves them better is kept.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.recommend.fitting.block_solves import Solved, block_items, block_solves
from dlsrank.recommend.fitting.shards import Band, Shard, piece_weights
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.ease import head_covers
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    entries_per_item,
    linked,
)
from dlsrank.sparse.links import Links, Spans
from dlsrank.sparse.ridge import local_solves

RIDGE = 20.0
_GRAM = 16, 400, 12_000_000  # entries kept: per user of an item, for an item, and in all
_NEIGHBOURS = 8, 128, 4_000_000
_MOST_LINKS = 192
_FIRST_HOP = 128
_BLOCKS_SHARE = 3.0
_TRIAL_USERS, _LEAST_TRIAL_STEP, _TRIAL_TOP = 1000, 50, 20
_RARITY_POWER = 0.15  # favours links to rarer items
_DIRECT_WEIGHT = 1.7  # makes the second hop vary within a list about as much as the ranker


@dataclass(frozen=True)
class LocalRidge:
    """Row i of `weights` holds item i's weight in the regressions of other items.

    If `in_blocks`, the regressions of the popular items come from block solves.
    """

    weights: Links
    in_blocks: bool

    @classmethod
    def learn(cls, training: Training) -> Later:
        counts, head = training.stats.counts, block_items(training.stats, training.sampled_share)
        if training.stats.is_live and head_covers(training):
            head = head[:0]  # beside `ease` and the trends, blocks do not repay two trainings
        if is_decided := "local_ridge" in training.earlier:
            head = head if training.earlier["local_ridge"] else head[:0]
        squares = training.total("squares", _squares, len(counts))
        unit = training.run("squares", _mean_weight, squares, int(counts.sum()))
        diagonal, discounts = (
            training.run("squares", f, squares, unit) for f in (_diagonal, _discounts)
        )
        users = int(training.users * training.sampled_share)
        trial_step = max(_LEAST_TRIAL_STEP, users // _TRIAL_USERS) if len(head) else 0
        spans, kept = partial(_whole_pieces, trial_step), entries_per_item(counts, *_GRAM)
        sums = training.cooccurrences("neighbours", spans, kept, discounts)
        sizes = entries_per_item(counts, *_NEIGHBOURS)
        gram = training.run("gram", Links.stacked, sums)
        solved = training.by_items(
            "local solves", _regressions, sizes, gram, diagonal, sizes, discounts
        )
        local = training.run("local weights", _tilted, solved, counts)
        blocks = (
            block_solves(training, head, sums, discounts, unit, trial_step) if len(head) else None
        )
        ways = training.by_items("transpose", _by_source, kept + 1, local, blocks)
        has_trial = len(head) and not is_decided
        trial = training.by_sample("trial users", _trial_users, trial_step) if has_trial else []
        return training.run("local ridge", _better, ways, trial)

    @property
    def choice(self) -> bool:
        return self.in_blocks

    def updated(self, change: Change) -> Self:
        return replace(self, weights=change.stats.padded(self.weights))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        size = stats.size
        share = _BLOCKS_SHARE if self.in_blocks and not stats.sequential else 1.0
        near = linked("local ridge", users.rated, self.weights, size, share, 0.0, self.in_blocks)
        is_plain = stats.hops_twice and not stats.encoder.scale.varies  # or taste does this
        has_strengths = is_plain or (self.in_blocks and not stats.long_sequences)
        powers = _remembered(partial(users.rated.powers_at, self.weights, size=size, count=2))
        yield near._replace(at=lambda items: powers(items)[0]) if has_strengths else near
        if is_plain and not self.in_blocks:
            # The user's own items stay in the first hop, as they too pass their scores on.
            kept = _FIRST_HOP if stats.timed else 4 * _FIRST_HOP
            direct_weight = 0.0 if stats.timed else _DIRECT_WEIGHT
            first_hop = users.rated.times(self.weights, kept, np.ones(size, np.float32))
            yield linked("second hop", first_hop, self.weights, size, 1.0, direct_weight)

        def strengths(items: Links) -> list[Floats]:
            """The score itself, and how much of it is owed to a few strong links."""
            sums, squares = powers(items)[0].clip(0) + 1e-3, powers(items)[1]
            return [np.log(sums), np.sqrt(squares) / (sums + 2e-3)]

        if has_strengths:
            yield Features(("local ridge, unscaled", "strongest links"), strengths)
        if stats.sequential:
            for name, recent in zip(("last", "recent"), users.recent(0.25, 2), strict=True):
                yield linked(f"local ridge, {name}", recent, self.weights, size)

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        # Where all ratings are equal there is no taste, and only this tells items apart.
        if not stats.encoder.scale.varies:
            yield linked("local ridge", users.rated, self.weights, stats.size, 1.0)


SIGNAL = LocalRidge


def _remembered(at: Callable[[Links], Floats]) -> Callable[[Links], Floats]:
    """Two inputs need the same sums, one after the other."""
    last: list[tuple[Links, Floats]] = []

    def again(items: Links) -> Floats:
        if not last or last[0][0] is not items:
            last[:] = [(items, at(items))]
        return last[0][1]

    return again


def _squares(shard: Shard, size: int) -> tuple[Array, float]:
    """The diagonal of G, and the sum of the ratings' weights."""
    rated = shard.by_piece
    weights = rated.repeated(piece_weights(rated))
    return np.bincount(rated.items, weights * rated.weights**2, size), float(weights.sum())


def _mean_weight(squares: tuple[Array, float], ratings: int) -> float:
    """The unit in which a rating weighs 1 on average."""
    return squares[1] / ratings


def _diagonal(squares: tuple[Array, float], unit: float) -> Floats:
    return np.asarray(2 * squares[0] + RIDGE * unit, np.float32)


def _discounts(squares: tuple[Array, float], unit: float) -> Floats:
    return np.asarray((squares[0] / unit + 1) ** -0.5, np.float32)


def _whole_pieces(
    trial_step: int, band: Band, _: Integers, pieces: Integers
) -> tuple[Floats, Spans]:
    weights = piece_weights(band.pieces)
    if trial_step:
        weights *= band.users % trial_step > 0
    return weights[pieces], band.whole(pieces)


def _trial_users(shard: Shard, step: int) -> Links:
    return shard.users.rated.rows(np.arange(0, shard.users.n_users, step))


def _regressions(
    start: int, stop: int, gram: Links, diagonal: Floats, sizes: Integers, discounts: Floats
) -> Links:
    rights = gram.between(start, stop).strongest(sizes[start:stop], discounts)
    return local_solves(gram, diagonal, rights)


def _tilted(solved: list[Links], counts: Integers) -> Links:
    tilts = np.asarray((counts + 1.0) ** _RARITY_POWER, np.float32)
    return Links.stacked(solved).scaled(1 / tilts, tilts)


def _by_source(start: int, stop: int, solved: Links, blocks: Solved | None) -> list[Links]:
    """These items' weights by local ridge alone, and then with any blocks."""
    ones = np.ones(solved.n_rows, np.float32)
    local = solved.columns(start, stop).strongest(_MOST_LINKS, ones)
    if blocks is None:
        return [local]
    is_rest = np.ones(len(ones), bool)
    is_rest[blocks.items] = False
    rest = local.where(is_rest[local.items])
    return [local, Links.joined([blocks.by_source(start, stop, ones), rest])]


def _better(runs: list[list[Links]], trial: list[Links]) -> LocalRidge:
    """The way that better serves the `trial` users, or with none the last."""
    ways = list(zip(*runs, strict=True))
    last = LocalRidge(Links.stacked(ways[-1]), len(ways) > 1)
    if not trial:
        return last
    users, local = Links.stacked(trial), Links.stacked(ways[0])
    return last if _gain(last.weights, users) > _gain(local, users) else LocalRidge(local, False)


def _gain(weights: Links, users: Links) -> float:
    """The users' NDCG on every fifth item of their histories, from the others."""
    is_hidden = users.places % 5 == 4
    known, hidden, size = users.where(~is_hidden), users.where(is_hidden), weights.n_rows
    lists = known.times(weights, _TRIAL_TOP, np.ones(size, np.float32), known).descending()
    discounts = 1 / np.log2(np.arange(_TRIAL_TOP) + 2)
    ideal = np.cumsum(discounts)[hidden.counts.clip(1, _TRIAL_TOP) - 1]
    return float(np.sum(lists.sums((hidden.at(lists, size) > 0) * discounts[lists.places]) / ideal))
