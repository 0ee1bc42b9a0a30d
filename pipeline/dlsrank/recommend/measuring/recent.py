"""Recent popularity in a replay: decayed counts, at the half-life that has done best so far."""

from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.datasets.log.dated import within
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.measuring.breakdowns import NDCG, TOP
from dlsrank.recommend.measuring.held_out import list_values
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.ratings import RatingsStore

HALF_LIVES = 2.0 ** np.arange(
    7, -4, -1
)  # in periods. Of those that do equally well, the first wins
_FRONT = 200  # items from which a half-life's lists are made while it is on trial


class Recent(NamedTuple):
    """For each of the `HALF_LIVES`: the items' `sums`, and the `gains` of NDCG in earlier periods.

    A user's events of one item in one period count once.
    """

    sums: Floats
    gains: Floats

    @classmethod
    def before(cls, start: float, every: float, log: RatingsStore, n_items: int) -> Self:
        sums = event_dataset(log).reduce("decay", _before, start, every, log.summed, n_items)
        return cls(sums, np.zeros(len(HALF_LIVES)))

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

    def after(self, items: Integers, sums: Floats, gains: Floats) -> "Recent":
        """One period later, given what `decayed` and `trial_gains` found in it."""
        total = self.sums * 0.5 ** (1 / HALF_LIVES[:, None])
        np.add.at(total.T, items, sums.T)
        return Recent(total, self.gains + gains)


def decayed(
    events: RatingsChunk, now: float, every: float, summed: bool
) -> tuple[Integers, Floats]:
    """The distinct items of these events, and their sums at `now`."""
    pairs = events.rated().merged(summed)
    pairs = pairs.take(np.isfinite(np.asarray(pairs.times)) & ((pairs.ratings > 0) | (not summed)))
    items, codes = np.unique(pairs.items, return_inverse=True)
    ages = (now - np.asarray(pairs.times)) / every
    return items, np.array([np.bincount(codes, np.exp2(-ages / half)) for half in HALF_LIVES])


def trial_gains(
    fronts: list[Integers], seen: RatingsChunk | None, liked: Links, size: int
) -> Floats:
    """The summed NDCG of each half-life's lists, which leave out what users have `seen`."""
    users, lists = liked.n_rows, []
    for front in fronts:
        offered = Links.of(np.full(users, len(front)), np.tile(front, users))
        if seen is not None:
            offered = offered.where(as_links(seen).at(offered, size) == 0)
        lists.append(offered.where(offered.places < TOP))
    values = list_values(Links.stacked(lists), Links.stacked([liked] * len(fronts)), [NDCG])[NDCG]
    return np.asarray(np.nansum(values.reshape(len(fronts), users), axis=1))


def _before(events: RatingsChunk, start: float, every: float, summed: bool, size: int) -> Floats:
    total = np.zeros((len(HALF_LIVES), size))
    items, sums = decayed(within(events, -np.inf, start), start, every, summed)
    total[:, items] = sums
    return total
