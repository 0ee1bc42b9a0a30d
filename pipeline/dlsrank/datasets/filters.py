"""Which rows are kept: one per (user, item), and those that pass the filters."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Booleans, Integers
from dlsrank.blocks import take
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.storage import paths


class CodedRatings(NamedTuple):
    """A block of ratings with codes for ids. A column that the input lacks is `None`."""

    users: Integers
    items: Integers
    ratings: Array | None = None
    times: Array | None = None

    @property
    def pair_keys(self) -> Array:
        return np.asarray(self.users.astype(np.int64) << 32 | self.items)

    def where(self, mask: Booleans) -> "CodedRatings":
        return self if mask.all() else take(self, np.flatnonzero(mask))


@dataclass(frozen=True)
class RowFilter:
    """The rules that need only one user's rows."""

    options: IngestOptions
    time_problem: str | None = None

    def by_user(
        self, rows: Dataset[CodedRatings], buckets: Integers, url: str
    ) -> tuple[Dataset[CodedRatings], Counter[str]]:
        """The rows that pass, sorted by user and item, and the number dropped for each cause.

        Partition `buckets[u]` holds user u, in one block. A single bucket is sorted in this
        process and stays in memory. Several go through files under `url`. To save room, the
        folder `url/read`, where `rows` may lie, is removed as soon as they have been read.
        """
        if (count := int(buckets.max()) + 1) == 1:
            block, dropped = self._apply(rows.read())
            return Dataset.in_memory([block]), dropped
        bucket_of = partial(_bucket_of, buckets)
        grouped = rows.shuffle("group by user", bucket_of, count, f"{url}/grouped/rows")
        paths.remove(f"{url}/read")
        urls = (f"{url}/sorted/{index}" for index in range(count))
        chunks, drops = zip(*grouped.apply("sort ratings", self._spilled, each=urls), strict=True)
        paths.remove(f"{url}/grouped")
        return Dataset(chunks), sum(drops, Counter())

    def _spilled(self, bucket: Dataset[CodedRatings], url: str) -> tuple[list[Chunk], Counter[str]]:
        block, dropped = self._apply(bucket.read())
        return Dataset.from_stream([block], bucket.size, url).chunks, dropped

    def _apply(self, rows: CodedRatings) -> tuple[CodedRatings, Counter[str]]:
        """Repeats are settled before the filters, so that a file and its store give equal rows."""
        filters, dropped = self.options.filters, Counter[str]()

        def keep(mask: Booleans, cause: str) -> CodedRatings:
            dropped[cause] += len(mask) - int(mask.sum())
            return rows.where(mask)

        if self.options.unrated is not None:
            rows = keep(np.asarray(rows.ratings) != self.options.unrated, "not rated")
        rows, is_latest = self._sorted(rows)
        rows = keep(is_latest, "repeated pair")
        if filters.min_rating is not None:
            rows = keep(np.asarray(rows.ratings) >= filters.min_rating, "under --min-rating")
        if filters.since is not None:
            rows = keep(np.asarray(rows.times) >= filters.since, "outside the dates")
        if filters.until is not None:
            rows = keep(np.asarray(rows.times) < filters.until, "outside the dates")
        return rows, dropped

    def _sorted(self, rows: CodedRatings) -> tuple[CodedRatings, Booleans]:
        """The rows by user, item, time and file order, and which is the last of its pair."""
        rows = take(rows, np.argsort(rows.pair_keys, kind="stable"))
        keys = rows.pair_keys
        is_last = np.diff(keys, append=-1) != 0
        if is_last.all() or rows.times is None:
            return rows, is_last
        if self.time_problem is None:
            rows = take(rows, np.lexsort((np.nan_to_num(rows.times, nan=-np.inf), keys)))
        elif rows.ratings is not None and np.diff(rows.ratings)[~is_last[:-1]].any():
            raise InputError(
                f"{self.time_problem} Times are needed to tell which rating of a repeated pair "
                "is the latest; with --time-column none, the last in the file wins."
            )
        return rows, is_last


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
