"""The figures of a store's summary: counts, and how the ratings are spread over their scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.storage.events import RatingsChunk, latest_time
from dlsrank.storage.ratings_summary import RatingsSummary

MOST_VALUES, MOST_EXACT = 12, 2000
BINS = 10
PERCENTAGES = (25, 50, 75, 90, 99)


@dataclass(frozen=True)
class RatingCounts:
    """How often each value occurs, in ascending order.

    Of more than `MOST_EXACT`, all but the ends and the common ones are rounded to three digits.
    """

    values: Floats
    counts: Integers
    exact: bool = True

    @classmethod
    def of(cls, ratings: Floats) -> "RatingCounts":
        values, counts = np.unique(ratings, return_counts=True)
        return cls(values[known := ~np.isnan(values)].astype(float), counts[known])._thinned()

    def __add__(self, other: "RatingCounts") -> "RatingCounts":
        values, counts = np.r_[self.values, other.values], np.r_[self.counts, other.counts]
        return RatingCounts(*_grouped(values, counts), self.exact and other.exact)._thinned()

    def quantiles(self, shares: Floats) -> Floats:
        places = np.searchsorted(self.counts.cumsum(), shares * self.counts.sum())
        return np.asarray(self.values[places])

    def _thinned(self) -> "RatingCounts":
        if len(self.values) <= MOST_EXACT:
            return self
        scale = 10 ** (2 - np.floor(np.log10(np.maximum(np.abs(self.values), 1e-300))))
        rounded = np.clip(np.round(self.values * scale) / scale, *self.values[[0, -1]])
        stays = self.counts * 100 >= self.counts.sum()
        stays[[0, -1]] = True
        return RatingCounts(*_grouped(np.where(stays, self.values, rounded), self.counts), False)


class Tally(NamedTuple):
    """Of some chunks of events, once merged. Tallies add field by field.

    `sizes` and `latest` give each chunk's number of rows and last time.
    """

    user_counts: list[Integers]
    item_counts: Integers
    values: RatingCounts
    total: float
    events: int
    returns: int
    sizes: list[int]
    latest: list[float | None]

    @classmethod
    def of(cls, chunk: RatingsChunk, summary: RatingsSummary, n_items: int) -> "Tally":
        events, returns = chunk.rated(), 0
        pairs = events.merged(summary.summed)
        if summary.summed:
            weights = np.array([*summary.event_weights.values()])
            signs = 1 if events.kinds is None else weights[events.kinds]  # a dislike is no return
            returns = int(np.count_nonzero(events.ratings * signs < 0))
        return cls(
            user_counts=[pairs.counts.astype(np.int32)],
            item_counts=np.bincount(pairs.items, minlength=n_items).astype(np.uint32),
            values=RatingCounts.of(pairs.ratings),
            total=float(pairs.ratings.sum()),
            events=len(events.items),
            returns=returns,
            sizes=[len(chunk.items)],
            latest=[latest_time(chunk.times)],
        )

    @property
    def counts(self) -> dict[str, Integers]:
        users = np.concatenate(self.user_counts, dtype=np.int64)
        return {"users": users, "items": self.item_counts.astype(np.int64)}

    def summary(
        self, summary: RatingsSummary, count_bins: Callable[[Floats], Integers]
    ) -> RatingsSummary:
        """With these figures. `count_bins` reads the ratings again, to count them between edges."""
        values, size = self.values.values, int(self.values.counts.sum())
        if not size:  # a batch may show only what was seen
            return replace(summary, users=0, items=0)
        quantiles = self.values.quantiles(np.array(PERCENTAGES) / 100).tolist()
        repeats = self.events - size
        replaced = {"repeated pair": 0 if summary.summed else repeats}
        return replace(
            summary,
            ratings=size,
            users=int(np.count_nonzero(self.counts["users"])),
            items=int(np.count_nonzero(self.item_counts)),
            repeats=repeats,
            returns=self.returns,
            dropped={cause: rows for cause, rows in (summary.dropped | replaced).items() if rows},
            minimum=float(values[0]),
            maximum=float(values[-1]),
            mean=self.total / size,
            histogram=self._histogram(summary.summed, count_bins),
            quantiles=dict(zip((f"{share}%" for share in PERCENTAGES), quantiles, strict=True)),
        )

    def _histogram(
        self, summed: bool, count_bins: Callable[[Floats], Integers]
    ) -> list[list[float]]:
        """Each value if they are few, and otherwise bins."""
        values, counts = self.values.values.tolist(), self.values.counts.tolist()
        if self.values.exact and len(values) <= MOST_VALUES:
            return [[value, value, count] for value, count in zip(values, counts, strict=True)]
        edges = np.linspace(values[0], values[-1], BINS + 1)
        if summed:  # a few huge sums would leave all the others in one bin
            edges = np.unique(self.values.quantiles(np.linspace(0, 1, BINS + 1)))
        is_exact = self.values.exact
        bins = np.histogram(values, edges, weights=counts)[0] if is_exact else count_bins(edges)
        return [[*edges[i : i + 2].tolist(), count] for i, count in enumerate(bins.tolist())]


def _grouped(values: Floats, counts: Integers) -> tuple[Floats, Integers]:
    distinct, groups = np.unique(values, return_inverse=True)
    return distinct, np.bincount(groups, counts).astype(np.int64)


def binned(chunk: RatingsChunk, edges: Floats) -> Integers:
    return np.histogram(chunk.ratings, edges)[0]
