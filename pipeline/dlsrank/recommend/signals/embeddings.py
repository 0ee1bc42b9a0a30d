"""Embeddings: factors of the co-occurrence counts, which are near for items used in like ways."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.signals.cooccurrence import around
from dlsrank.recommend.signals.peers import LEAST_EVENTS
from dlsrank.recommend.signals.protocol import (
    Change,
    Features,
    ItemStats,
    Later,
    Training,
    entries_per_item,
)
from dlsrank.sparse.factors import dots, factorize, gram_product, summed_rows, unit
from dlsrank.sparse.links import Links

_KEPT = 16, 128, 4_000_000
_NAMES = "embedding", "embedding, last", "embedding, recent"


class Embeddings(NamedTuple):
    """Rows of length 1, from the square roots of the counts, normalised by their sums."""

    table: Floats

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        stats = training.stats
        is_sessions = stats.encoder.summed and stats.sequential  # whose counts tell `taste` little
        has_taste = stats.encoder.scale.varies and not is_sessions
        if has_taste or stats.is_live or stats.long_sequences:
            return None  # each of those has a signal that does this job better
        if stats.pairs >= LEAST_EVENTS and not stats.sequential:
            return None  # as have `peers`
        kept, discounts = entries_per_item(stats.counts, *_KEPT), (stats.counts + 3.0) ** -0.5
        sums = training.cooccurrences("contexts", around, kept, discounts.astype(np.float32))
        return training.run("embeddings", _embedded, sums, stats.objective.seed)

    def updated(self, change: Change) -> Self:
        return self._replace(table=change.stats.padded(self.table))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        histories = [users.rated, *(users.recent(0.25, 2) if stats.sequential else ())]
        vectors = unit(np.array([summed_rows(history, self.table) for history in histories]))
        yield Features(_NAMES[: len(histories)], partial(dots, vectors, self.table))


SIGNAL = Embeddings


def _embedded(sums: list[Links], seed: int) -> Embeddings:
    counts = Links.stacked(sums)
    roots, size = counts.weighted(np.sqrt(counts.weights)), counts.n_rows
    totals = roots.sums(roots.weights), np.bincount(roots.items, roots.weights, size)
    normalised = roots.scaled(*((total + 1) ** -0.5 for total in totals))
    factors, strengths = factorize(partial(gram_product, normalised), size, seed)
    return Embeddings(unit(factors * np.sqrt(strengths)))
