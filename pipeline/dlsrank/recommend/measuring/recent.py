"""Recent popularity in a replay: decayed counts, at the half-life that has done best so far."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.measuring.breakdowns import NDCG, TOP
from dlsrank.recommend.measuring.held_out import HitRule, list_values
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk

HALF_LIVES = 2.0 ** np.arange(7, -4, -1)  # in periods; the longest wins a tie
_FRONT = 200  # items from which a half-life's lists are made while it is on trial


class Recent(NamedTuple):
    """For each of the `HALF_LIVES`: the items' `sums`, and the `gains` of NDCG in earlier periods.

    A user counts when they first have an item, or once in each period if lists may repeat items.
    """

    sums: Floats
    gains: Floats

    @classmethod
    def of(cls, n_items: int) -> Self:
        """Before any event."""
        return cls(np.zeros((len(HALF_LIVES), n_items)), np.zeros(len(HALF_LIVES)))

    @property
    def best(self) -> int:
        return int(self.gains.argmax())

    @property
    def fronts(self) -> list[Integers]:
        """Each half-life's most popular items, in order."""
        front = min(_FRONT, self.sums.shape[1])
        floors = np.partition(self.sums, -front, axis=1)[:, -front].clip(np.finfo(float).tiny)
        found = (np.flatnonzero(row >= floor) for row, floor in zip(self.sums, floors, strict=True))
        return [
            items[np.argsort(-row[items], kind="stable")[:front]]
            for row, items in zip(self.sums, found, strict=True)
        ]

    def after(self, items: Integers, sums: Floats, gains: Floats | float) -> "Recent":
        """One period later, given what `decayed` and `trial_gains` found in it."""
        total = self.sums * 0.5 ** (1 / HALF_LIVES[:, None])
        np.add.at(total.T, items, sums.T)
        return Recent(total, self.gains + gains)


def decayed(
    events: RatingsChunk, ends: Floats, every: float, rule: HitRule
) -> tuple[Integers, Floats]:
    """The distinct items of the events between these `ends`, and their sums at the later one."""
    events = events.rated()
    events = events if rule.include_seen else events.take(events.pair_starts())
    pairs = events.within(*ends).merged(rule.summed)
    is_counted = (pairs.ratings > 0) | (not rule.summed)
    pairs = pairs.take(is_counted & np.isfinite(np.asarray(pairs.times)))
    items, codes = np.unique(pairs.items, return_inverse=True)
    ages = (ends[1] - np.asarray(pairs.times)) / every
    return items, np.array([np.bincount(codes, np.exp2(-ages / half)) for half in HALF_LIVES])


def trial_gains(
    fronts: list[Integers], seen: RatingsChunk | None, liked: Links, size: int
) -> Floats:
    """The summed NDCG of each half-life's lists, which leave out what users have `seen`."""
    users, lists = liked.n_rows, []
    for front in fronts:
        offered = Links.tiled(front, users)
        if seen is not None:
            offered = offered.without(as_links(seen), size)
        lists.append(offered.where(offered.places < TOP))
    values = list_values(Links.stacked(lists), Links.stacked([liked] * len(fronts)), [NDCG])[NDCG]
    return np.asarray(np.nansum(values.reshape(len(fronts), users), axis=1))


def summed(parts: Sequence[tuple[Integers, Floats]]) -> tuple[Integers, Floats]:
    """What `decayed` found in several chunks, with each item once."""
    items, sums = zip(*parts, strict=True)
    distinct, codes = np.unique(np.concatenate(items), return_inverse=True)
    return distinct, np.array([np.bincount(codes, row) for row in np.hstack(sums)], float)
