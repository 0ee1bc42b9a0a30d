"""The events that a model may learn from, less whatever is held out."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Booleans, Integers
from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.holdout import TEST, TRAIN, Holdout, assign_parts
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.datasets.tags import item_tags
from dlsrank.hashing import scramble, seeded, text_keys
from dlsrank.recommend.objective import Objective
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.ratings import RatingsStore

# Codes are kept free for the items that `update` meets before the next training.
_SPARE_SHARE, _LEAST_SPARE = 0.04, 32
_LEAST_COLD_ITEMS, _MOST_COLD_ITEMS = 0.01, 0.1  # shares of the items


class Cut(NamedTuple):
    """A holdout among a share of the `users`. The `hidden` items are not learned from at all."""

    holdout: Holdout
    users: float = 1.0
    hidden: Integers | None = None

    def draws(self, events: RatingsChunk) -> Booleans:
        """Whether each user is among the `users`."""
        return np.asarray(seeded(events.user_keys, self.holdout.seed, 1) / 2**64 < self.users)

    def split(
        self, events: RatingsChunk, item_keys: Array, summed: bool
    ) -> tuple[RatingsChunk, RatingsChunk]:
        """The events that are kept, and those that are held out."""
        parts: Integers = np.full(len(events.items), TRAIN, np.int8)
        rows, some = (drawn := self.draws(events)).repeat(events.counts), events
        if self.holdout.date is not None:  # nobody's later events may be learned from
            parts = assign_parts(events, item_keys, self.holdout, summed)
        else:
            if not drawn.all():
                some = events.take(rows)
            if self.holdout.needs_times and some.times is None:  # events in a random order
                turns = np.arange(len(some.items)) - some.offsets[:-1].repeat(some.counts)
                draws = scramble(some.user_keys.repeat(some.counts) + turns.astype(np.uint64))
                some = some._replace(times=(draws >> 32).astype(float))
            parts[rows] = assign_parts(some, item_keys, self.holdout, summed)
        kept = parts == TRAIN
        if self.hidden is not None:
            kept &= ~np.isin(events.items, self.hidden, kind="table")
        return events.take(kept), events.take((parts == TEST) & rows)


class Cuts(NamedTuple):
    """Cuts, each made in the events that the earlier ones kept. All learning reads these."""

    summed: bool
    cuts: tuple[Cut, ...] = ()

    def split(self, events: RatingsChunk, item_keys: Array) -> tuple[RatingsChunk, RatingsChunk]:
        """The events that remain, and those that the last cut held out."""
        held = events.take(np.zeros(0, bool))
        for cut in self.cuts:
            events, held = cut.split(events, item_keys, self.summed)
        return events, held


@dataclass(frozen=True)
class Source:
    """`events` has a partition per chunk of users, and `user_counts` are their distinct items.

    `item_keys` has an entry per code: first the `n_items` of the catalogue, then some spare ones,
    and last the code of any unknown item. `cold_items` are some rare items. Hiding them from the
    signals teaches the ranker how to treat the catalogue's items that nobody has had.
    """

    events: Dataset[RatingsChunk]
    cuts: Cuts
    user_counts: Integers
    item_keys: Array
    n_items: int
    tags: Links | None
    least_liked: float
    cold_items: Integers | None = None

    @property
    def lists_items(self) -> bool:
        """Whether a catalogue describes many items that nobody has had."""
        return self.cold_items is not None

    @classmethod
    def of_store(cls, store: RatingsStore, objective: Objective) -> Self:
        stats = store.summary
        least_liked = objective.least_liked(stats.minimum, stats.maximum, stats.mean, store.summed)
        events, counts, catalogue = event_dataset(store), store.user_counts(), store.catalogue()
        spare = max(_LEAST_SPARE, int(_SPARE_SHARE * len(catalogue))) + 1
        keys = np.pad(text_keys(catalogue["item"]), (0, spare))
        tags = tags_of(catalogue, len(keys))
        source = cls(events, Cuts(store.summed), counts, keys, len(catalogue), tags, least_liked)
        share = min(1 - stats.items / source.n_items, _MOST_COLD_ITEMS)
        if source.tags is None or share < _LEAST_COLD_ITEMS:
            return source
        users = store.item_counts()
        draws = seeded(source.item_keys[: store.n_items], objective.seed) / 2**64
        is_drawn = (users > 0) & (users <= np.median(users[users > 0])) & (draws < 2 * share)
        return replace(source, cold_items=np.flatnonzero(is_drawn))

    def without(self, cut: Cut) -> Self:
        return replace(self, cuts=Cuts(self.cuts.summed, (*self.cuts.cuts, cut)))


def tags_of(catalogue: pa.Table, size: int) -> Links | None:
    """A row for each of `size` codes, unless no two items share anything."""
    tokens = item_tags(catalogue)
    counts = np.pad(np.diff(tokens.indptr), (0, size - len(catalogue)))
    return Links.of(counts, tokens.indices) if tokens.nnz else None
