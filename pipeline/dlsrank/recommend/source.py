"""The ratings that a model may learn from: a store, less whatever is held out."""

from dataclasses import dataclass

import numpy as np

from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.holdout import TRAIN, Holdout, assign_parts
from dlsrank.datasets.sources import store_dataset
from dlsrank.hashing import scramble
from dlsrank.recommend.histories import Histories
from dlsrank.storage.ratings import RatingsChunk, RatingsStore

_TIME_BITS, _DRAW_BITS = 34, 9
KeptAndHeld = tuple[RatingsChunk, RatingsChunk]


@dataclass(frozen=True)
class TrainingRatings:
    """Each holdout is taken from what the ones before it left. All learning reads through here."""

    store: RatingsStore
    holdouts: tuple[Holdout, ...] = ()

    def without(self, holdout: Holdout) -> "TrainingRatings":
        return TrainingRatings(self.store, (*self.holdouts, holdout))

    def splits(self) -> Dataset[KeptAndHeld]:
        """Per chunk of the store: the ratings that remain, and those that the last holdout took."""
        return store_dataset(self.store).map(self._split)

    def _split(self, kept: RatingsChunk) -> KeptAndHeld:
        held = kept.take(np.zeros(len(kept.items), bool))
        for holdout in self.holdouts:
            training = assign_parts(kept, self.store.item_keys(), holdout) == TRAIN
            kept, held = kept.take(training), kept.take(~training)
        return kept, held

    def histories(self, index: int) -> Histories:
        return self.in_time_order(self._split(self.store.chunk(index))[0])

    def in_time_order(self, chunk: RatingsChunk) -> Histories:
        """Each user's ratings, oldest first. A hash of the ids orders equal or missing times."""
        users = np.repeat(np.arange(chunk.n_users), chunk.counts)
        draws = scramble(chunk.user_keys[users] ^ self.store.item_keys()[chunk.items])
        # One key sorts several times faster than three. Its seconds span the years 1697 to 2242.
        key = users << _TIME_BITS + _DRAW_BITS | (draws >> 64 - _DRAW_BITS).astype(np.int64)
        if chunk.times is not None:
            seconds = np.nan_to_num(chunk.times + 2 ** (_TIME_BITS - 1)).clip(0, 2**_TIME_BITS - 1)
            key |= seconds.astype(np.int64) << _DRAW_BITS
        order = np.argsort(key, kind="stable")
        timed = chunk.times is not None
        return Histories(chunk.offsets, chunk.items[order], chunk.ratings[order], timed)
