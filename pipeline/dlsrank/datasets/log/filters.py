"""Bringing each user's rows together, and the filters that need them so."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Booleans, Integers
from dlsrank.blocks import row_count
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.storage import paths
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.spills import spill_runs

__all__ = ["CodedRatings", "Core", "RowFilter", "find_core", "rated_pairs", "sorted_by_user"]

_PIECE_ROWS = 2**14  # the least that is read of a sorted bucket


def sorted_by_user(
    rows: Dataset[Any],
    bucket_of: Callable[[Any], Integers],
    count: int,
    sort: Callable[[Any], tuple[Any, ...]],
    url: str,
    first: Callable[[Any], Any] | None = None,
) -> list[tuple[Any, ...]]:
    """For each of `count` buckets that has rows: the blocks that `sort` makes, and what it found.

    The blocks come as chunks, and `first` is as in `Dataset.shuffle`.
    A single bucket is sorted in this process and stays in memory. Several go through files under
    `url`. To save room, the folder `url/read`, where `rows` may lie, is removed once it is read.
    """
    grouped = rows.shuffle("group by user", bucket_of, count, f"{url}/grouped/rows", first)
    if count == 1:
        *blocks, facts = sort(grouped.read())
        return [(*Dataset.in_memory(blocks).chunks, facts)]
    paths.remove(f"{url}/read")
    urls = (f"{url}/sorted/{index}" for index in range(count))
    buckets = grouped.nonempty().apply("sort ratings", _spilled, sort, each=urls)
    paths.remove(f"{url}/grouped")
    return buckets


def _spilled(bucket: Dataset[Any], url: str, sort: Callable[..., Any]) -> tuple[Any, ...]:
    *blocks, facts = sort(bucket.read())
    chunks = []
    for number, block in enumerate(blocks):
        starts = np.append(np.arange(0, size := row_count(block), _PIECE_ROWS), size)
        chunks.append(Chunk(spill_runs(f"{url}-{number}", block, starts), size))
    return *chunks, facts


@dataclass(frozen=True)
class RowFilter:
    """The rules that need only one user's rows."""

    min_rating: float | None = None
    summed: bool = False

    def by_user(
        self, rows: Dataset[CodedRatings], buckets: Integers, url: str
    ) -> tuple[Dataset[CodedRatings], Counter[str]]:
        """The `rated_pairs` that pass. Partition `buckets[u]` holds user u, in one block."""
        bucket_of, count = partial(_bucket_of, buckets), int(buckets.max()) + 1
        chunks, counts = zip(*sorted_by_user(rows, bucket_of, count, self.apply, url), strict=True)
        return Dataset.from_chunks(chunks).map(rated_pairs), sum(counts, Counter())

    def apply(self, rows: CodedRatings) -> tuple[CodedRatings, Counter[str]]:
        """The rows in order, with NaN for all the ratings of a pair that is under `min_rating`.

        The counts are of those `under`, of the `rated` that are left, of the rows that are only
        `seen`, of the rated `repeats`, and of those in pairs whose values are `differing`.
        """
        rows, counts = rows.ordered(self.summed), Counter[str]()
        if rows.ratings is None:
            return rows, counts
        events = rows._replace(times=None).as_chunk(0, np.empty(int(rows.users[-1]) + 1))
        rated = events.rated()
        if not self.summed and not (is_start := rated.pair_starts()).all():
            pairs = np.cumsum(is_start)
            differing = pairs[1:][~is_start[1:] & (np.diff(rated.ratings) != 0)]
            counts["repeats"] = int((~is_start).sum())
            counts["differing"] = int(np.isin(pairs[~is_start], differing, kind="table").sum())
        if self.min_rating is not None:
            is_low = events.merged(self.summed).ratings < self.min_rating
            is_low = is_low[np.cumsum(events.pair_starts()) - 1] & ~np.isnan(events.ratings)
            rows = rows._replace(ratings=np.where(is_low, np.nan, events.ratings))
            counts["under"] = int(is_low.sum())
        counts["rated"] = len(rated.items) - counts["under"]
        counts["seen"] = len(events.items) - counts["rated"]
        return rows, counts


def rated_pairs(rows: CodedRatings) -> CodedRatings:
    """Of ordered rows, each user and item that has a rating, once."""
    pairs = CodedRatings(rows.users, rows.items)
    pairs = pairs if rows.ratings is None else pairs.where(~np.isnan(rows.ratings))
    users, items = (np.diff(codes, prepend=np.int32(-1)) != 0 for codes in pairs[:2])
    return pairs.where(users | items)


class Core(NamedTuple):
    """The number of ratings of each user and item in a k-core, and 0 for those outside it."""

    user_counts: Integers
    item_counts: Integers


def find_core(rows: Dataset[CodedRatings], shape: tuple[int, int], least: tuple[int, int]) -> Core:
    """The largest set of users and items in which each has its `least` number of ratings.

    Each block must hold whole users, sorted. Dropping a user can take an item under its least
    number, and the reverse, so the counting is repeated until nothing changes.
    """
    core, items = Core(*(np.zeros(size, np.int64) for size in shape)), np.ones(shape[1], bool)
    while counted := rows.reduce("count ratings", _counts, items, least[0], fan_in=8):
        item_counts, by_block = counted
        items = item_counts >= least[1]
        if not item_counts[~items].any():
            for users, counts in by_block:
                core.user_counts[users] = counts
            return Core(core.user_counts, item_counts)
    return core


def _counts(
    rows: CodedRatings, items: Booleans, least: int
) -> tuple[Integers, list[tuple[Array, Array]]]:
    """Among these items and the users with `least` of them: counts by item, and by user."""
    rows = CodedRatings(rows.users, rows.items).where(items[rows.items])
    starts = np.flatnonzero(np.diff(rows.users, prepend=np.int32(-1)))
    counts = np.diff(starts, append=len(rows.users))
    stays = counts >= least
    item_counts = np.bincount(rows.items[np.repeat(stays, counts)], minlength=len(items))
    return item_counts, [(rows.users[starts[stays]], counts[stays])]


def _bucket_of(buckets: Integers, rows: CodedRatings) -> Integers:
    return buckets[rows.users]
