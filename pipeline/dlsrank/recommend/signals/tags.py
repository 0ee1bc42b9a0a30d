"""Content: how far an item's tags agree with those of a history.

A tag weighs by its lift: how much more often two items of one user share it than any two do.
Its rarity (IDF) adds a little, for tags with few users.

This is the only signal for an item that nobody has had, so such items are proposed on their own.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.protocol import Change, Features, ItemStats, Later, Request, Training
from dlsrank.sparse.links import Links

_USER_TAGS, _PROPOSING_TAGS = 256, 16
_ITEMS_PER_TAG, _NEW_ITEMS_PER_TAG = 64, 512
_PRIOR, _RARITY, _SAMPLED_ENTRIES = 5, 0.1, 200_000
_BATCH_TAGS = 2**21
_FEW_NEW = 0.01  # a share of the items, under which new ones are proposed among the others
_SHARE, _NEW_SHARE = 0.1, 0.2


class Tags(NamedTuple):
    """`by_item` has the weighted tags. `holders` and `new_holders` have each tag's items."""

    by_item: Links
    holders: Links
    new_holders: Links
    sample: Links  # of histories, in which the lifts are counted

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        tags, stats = training.tags, training.stats
        if tags is None:
            return None
        every = int(stats.counts.sum() // _SAMPLED_ENTRIES) + 1
        sample = training.total("tag sample", _sampled, every, combine=Links.stacked)
        return training.run("tags", cls._of, tags, sample, stats)

    def updated(self, change: Change) -> Self:
        if (tags := change.new_tags()) is None:
            return self._replace(by_item=change.stats.padded(self.by_item))
        return self._of(tags, self.sample, change.stats)

    @classmethod
    def _of(cls, tags: Links, sample: Links, stats: ItemStats) -> Self:
        rarity = np.log((np.count_nonzero(tags.counts) + 1) / np.bincount(tags.items).clip(1))
        lifts = _lifts(tags, sample, len(rarity))
        # Items with many informative tags keep part of that advantage.
        tags = _normalized(tags.weighted((lifts + _RARITY * rarity)[tags.items]), 0.5)
        holders, is_new = tags.transposed(len(rarity)), stats.counts == 0
        known = holders.strongest(_ITEMS_PER_TAG, np.sqrt(stats.mean_gains, dtype=np.float32))
        new = holders.strongest(_NEW_ITEMS_PER_TAG, is_new.astype(np.float32))
        if np.count_nonzero(tags.counts * is_new) < _FEW_NEW * np.count_nonzero(tags.counts):
            known, new = Links.joined([known, new]), new.where(new.items < 0)
        return cls(tags, known, new, sample)

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        names, histories = ["tags"], [users.rated]
        if stats.sequential:
            names = ["tags, recent", "tags, last", *names]
            histories = [*users.recent(2, 0.25), *histories]
        every = np.ones(self.holders.n_rows, np.float32)
        profiles = [
            _normalized(history.times(self.by_item, _USER_TAGS, every), 1) for history in histories
        ]
        main = profiles[0].strongest(_PROPOSING_TAGS, every)

        def best(holders: Links) -> Callable[[Request], Links]:
            return lambda request: main.times(holders, *request)

        def agreements(items: Links, among: list[Links] = profiles) -> Floats:
            found, room = np.empty((len(among), len(items.items)), np.float32), 0 * every
            for profile, row in zip(among, found, strict=True):
                _agreements(*profile, *self.by_item, items.offsets, items.items, room, row)
            return found

        def of_new(items: Links) -> Floats:
            return np.asarray(agreements(items, profiles[:1]) * (stats.counts[items.items] == 0))

        yield Features(tuple(names), agreements, "plain", best(self.holders), _SHARE)
        if len(self.new_holders.items):
            names, proposed = ["tags of a new item"], best(self.new_holders)
            yield Features(tuple(names), of_new, "plain", proposed, _NEW_SHARE, favours_new=True)


SIGNAL = Tags


def _sampled(shard: Shard, every: int) -> Links:
    rated = shard.by_piece
    some = rated.rows(np.flatnonzero(rated.counts > 1)[::every])
    return some.weighted(np.ones(len(some.items)))


def _lifts(tags: Links, sample: Links, size: int) -> Floats:
    """The logarithm of each tag's lift, or 0. Users come in batches, since items have many tags."""
    shared, held, every = np.zeros(size), np.zeros(size), np.ones(size, np.float32)
    costs = sample.sums(tags.counts[sample.items])
    batches = costs.cumsum(dtype=float) // _BATCH_TAGS
    for batch in np.unique(batches):
        users = sample.rows(np.flatnonzero(batches == batch))
        found = users.times(tags, size, every)
        # For each entry with a tag: the share of its user's other items that have the tag too.
        others = found.weights * (found.weights - 1) / found.repeated(users.counts - 1)
        shared += np.bincount(found.items, others, size)
        held += np.bincount(found.items, found.weights, size)
    chances = (held + 1) / (len(sample.items) + 1)
    return np.asarray(np.log((shared / chances + _PRIOR) / (held + _PRIOR)).clip(0))


def _normalized(rows: Links, power: float) -> Links:
    """Each row divided by this power of its length."""
    squares = rows.sums(rows.weights**2) + 1e-12
    return rows.weighted(rows.weights * rows.repeated(squares ** (-power / 2)))


@compiled
def _agreements(
    offsets: Integers,
    tags: Integers,
    weights: Floats,
    item_offsets: Integers,
    item_tags: Integers,
    item_weights: Floats,
    wanted_offsets: Integers,
    wanted: Integers,
    room: Floats,
    found: Floats,
) -> None:
    for user in range(len(offsets) - 1):
        for entry in range(offsets[user], offsets[user + 1]):
            room[tags[entry]] = weights[entry]
        for entry in range(wanted_offsets[user], wanted_offsets[user + 1]):
            total = np.float32(0)
            for link in range(item_offsets[wanted[entry]], item_offsets[wanted[entry] + 1]):
                total += room[item_tags[link]] * item_weights[link]
            found[entry] = total
        for entry in range(offsets[user], offsets[user + 1]):
            room[tags[entry]] = 0
