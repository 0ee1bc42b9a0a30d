"""Which rows are kept: one for each (user, item), and those that pass the filters."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from dlsrank.arrays import Array, Booleans, Integers
from dlsrank.datasets.options import IngestOptions
from dlsrank.datasets.spill import Spill, pair_keys
from dlsrank.errors import InputError


class RowFilter:
    """Applies the rules that need one user's rows at most, and counts the rows each drops."""

    def __init__(self, options: IngestOptions, time_problem: str | None) -> None:
        self._unrated, self._filters = options.unrated, options.filters
        self._time_problem = time_problem
        self.dropped: Counter[str] = Counter()

    def apply(self, rows: Array) -> Array:
        """`rows` are sorted by user, item and file order.

        Repeats are settled before the filters, so that a file and its store give the same rows.
        """
        filters = self._filters
        if self._unrated is not None:
            rows = self._keep(rows, rows["rating"] != self._unrated, "not rated")
        rows = self._without_repeats(rows)
        if filters.min_rating is not None:
            rows = self._keep(rows, rows["rating"] >= filters.min_rating, "under --min-rating")
        if filters.since is not None:
            rows = self._keep(rows, rows["time"] >= filters.since, "outside the dates")
        if filters.until is not None:
            rows = self._keep(rows, rows["time"] < filters.until, "outside the dates")
        return rows

    def _without_repeats(self, rows: Array) -> Array:
        """The latest rating of a pair wins, else the last in the file."""
        keys = pair_keys(rows)
        repeated = keys[:-1] == keys[1:]
        if not repeated.any():
            return rows
        if self._time_problem is None:
            rows = rows.take(np.lexsort((np.nan_to_num(rows["time"], nan=-np.inf), keys)))
        elif np.diff(rows["rating"])[repeated].any():
            raise InputError(
                f"{self._time_problem} Times are needed to tell which rating of a repeated pair "
                "is the latest; with --time-column none, the last in the file wins."
            )
        return self._keep(rows, np.append(~repeated, True), "repeated pair")

    def _keep(self, rows: Array, mask: Booleans, cause: str) -> Array:
        self.dropped[cause] += len(rows) - int(mask.sum())
        return rows.compress(mask)


class Core:
    """The largest set of users and items in which each has its least number of ratings.

    Dropping a user can take an item under its least number, and the reverse, so the counting is
    repeated until nothing changes. The counts are 0 for the users and items left out.
    """

    def __init__(self, spill: Spill, shape: tuple[int, int], least: tuple[int, int]) -> None:
        self._spill = spill
        self.users, self.items = np.ones(shape[0], bool), np.ones(shape[1], bool)
        self.user_counts, self.item_counts = self._count()
        self._starts = np.concatenate([[0], np.cumsum(self.user_counts)])
        while True:
            self.users = self.user_counts >= max(least[0], 1)
            self.items = self.item_counts >= max(least[1], 1)
            if not (self.user_counts[~self.users].any() or self.item_counts[~self.items].any()):
                break
            self.user_counts, self.item_counts = self._count()

    def blocks(self, first_user: int, stop_user: int) -> Iterator[Array]:
        """The rows that remain of a run of users."""
        return map(self._remaining, self._spill.blocks(*self._starts[[first_user, stop_user]]))

    def _remaining(self, rows: Array) -> Array:
        if self.users.all() and self.items.all():
            return rows
        return rows.compress(self.users[rows["user"]] & self.items[rows["item"]])

    def _count(self) -> tuple[Integers, Integers]:
        users, items = np.zeros(len(self.users), np.int64), np.zeros(len(self.items), np.int64)
        for rows in map(self._remaining, self._spill.blocks()):
            users += np.bincount(rows["user"], minlength=len(users))
            items += np.bincount(rows["item"], minlength=len(items))
        return users, items
