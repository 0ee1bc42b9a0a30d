"""Co-occurrence in a window: the items that users have shortly before or after a given one."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.recommend.fitting.shards import Band
from dlsrank.recommend.histories import Histories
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

WINDOW = 16
_KEPT = 16, 128, 4_000_000
_PRIOR_USERS = 5
_PROFILE = np.append(0, 1 / (1 + np.arange(1, WINDOW + 1))).astype(np.float32)


class Cooccurrence(NamedTuple):
    """w_ij = Σ gain_i gain_j / (1 + steps from i to j), over count_i^¾ count_j^¼."""

    links: Links

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        if not training.stats.timed:
            return None
        shrunk = (training.stats.counts + _PRIOR_USERS).astype(np.float32)
        kept = entries_per_item(training.stats.counts, *_KEPT)
        sums = training.cooccurrences("windows", around, kept, shrunk**-0.25)
        return training.run("co-occurrence", cls._of, sums, shrunk)

    @classmethod
    def _of(cls, sums: list[Links], shrunk: Floats) -> Self:
        return cls(Links.stacked(sums).scaled(shrunk**-0.75, shrunk**-0.25))

    def updated(self, change: Change) -> Self:
        return self._replace(links=change.stats.padded(self.links))

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        if not stats.is_vast or stats.sequential:
            yield linked("co-occurrence", users.rated, self.links, stats.size)
        if stats.sequential:
            yield linked("co-occurrence, recent", users.recent(2)[0], self.links, stats.size, 1.0)

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterator[Features]:
        rated = users.rated
        gaps = rated.weighted(users.scores - rated.repeated(rated.means(users.scores)))

        def at(items: Links) -> Floats:
            """How much better than usual the user rated the items around this one."""
            total, excess = (
                weights.times_at(self.links, items, stats.size) for weights in (rated, gaps)
            )
            return excess / (total + 0.1)

        yield Features(("ratings nearby",), at)


SIGNAL = Cooccurrence


def around(band: Band, rows: Integers, pieces: Integers) -> tuple[Floats | float, Spans]:
    return 1.0, band.window(rows, pieces, WINDOW)._replace(anchors=rows, profile=_PROFILE)
