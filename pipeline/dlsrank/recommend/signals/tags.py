"""Content: the cosine between an item's tags and a history's, with rare tags weighing more (IDF).

It is the only signal for an item that nobody has had, so such items are proposed on their own.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.links import Links
from dlsrank.recommend.signal import Columns, Facts, Request, Training

_USER_TAGS, _PROPOSING_TAGS = 256, 16
_ITEMS_PER_TAG, _NEW_ITEMS_PER_TAG = 64, 512
_SHARE = 0.1


class Tags(NamedTuple):
    """`by_item` has rows of length 1. `holders` links each tag to some of its items."""

    by_item: Links
    holders: Links

    @classmethod
    def learn(cls, training: Training) -> Self | None:
        tags, facts = training.tags, training.facts
        if tags is None or not len(tags.items):
            return None
        rarity = np.log((np.count_nonzero(tags.counts) + 1) / np.bincount(tags.items).clip(1))
        tags = _unit(tags.weighted(rarity[tags.items]))
        holders, is_new = tags.transposed(len(rarity)), facts.counts == 0
        known = holders.strongest(_ITEMS_PER_TAG, np.sqrt(facts.appeal, dtype=np.float32))
        new = holders.strongest(_NEW_ITEMS_PER_TAG, is_new.astype(np.float32))
        return cls(tags, Links.joined([known, new]))

    def for_lists(self, users: Histories, facts: Facts) -> Iterator[Columns]:
        names, histories = ["tags"], [users.rated]
        if facts.sequential:
            names, histories = (
                ["tags, recent", "tags, last", *names],
                [*users.recent(2, 0.25), *histories],
            )
        every = np.ones(self.holders.n_rows, np.float32)
        profiles = [_unit(own.times(self.by_item, _USER_TAGS, every)) for own in histories]

        def best(request: Request) -> Links:
            return profiles[0].strongest(_PROPOSING_TAGS, every).times(self.holders, *request)

        def at(items: Links) -> Floats:
            found, room = np.empty((len(names), len(items.items)), np.float32), 0 * every
            for profile, cosines in zip(profiles, found, strict=True):
                _cosines(*profile, *self.by_item, items.offsets, items.items, room, cosines)
            return found

        yield Columns(tuple(names), at, "plain", best, _SHARE)

    def for_ratings(self, users: Histories, facts: Facts) -> Iterator[Columns]:
        yield from ()


SIGNAL = Tags


def _unit(rows: Links) -> Links:
    return rows.weighted(rows.weights * rows.repeated((rows.sums(rows.weights**2) + 1e-12) ** -0.5))


@compiled
def _cosines(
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
