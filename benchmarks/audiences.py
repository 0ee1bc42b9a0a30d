"""Audiences on real logs, beside the most active users and item neighbours.

python benchmarks/audiences.py DATA [ROW ...] [--earlier]

DATA is a folder with online-retail/events.csv.xz and deskdrop/events.csv.xz.
With no ROW, all are run.

Every method learns from the events before a date, and names 50 users for each item that was in
use lately. Precision is the share of those who have the item in the days that follow. Each peer
gets the settings that were best on earlier dates. `--earlier` judges on those dates, for tuning.
"""

import argparse
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import dlsrank
from harness import compare, print_table
from live import DAY, log

TOP = 50
HALF_LIVES = 3.5, 14, 56, 224, np.inf  # days
ACTIVE = list(product(HALF_LIVES, ("events", "visits")))
NEIGHBOURS = list(product(HALF_LIVES, (3, 5, 10, 20, 50, 100, None)))
BANDS = 0, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 1


class Protocol(NamedTuple):
    """Items had `least_users` in the `days` before a date. As many days from it are judged."""

    earlier: list
    dates: list
    days: int
    least_users: int
    target: float


def every(step, start, count):
    return list(pd.date_range(start, periods=count, freq=step))


SHOP = Protocol(every("63D", "2011-06-06", 3), every("28D", "2011-11-07", 1), 28, 20, 1.2)
ROWS = {
    "new-items": SHOP,
    "buying-again": SHOP,
    "deskdrop": Protocol(every("5D", "2016-07-26", 12), every("3D", "2016-09-27", 11), 3, 5, 1.0),
}


class Cut:
    """A log at a date, as tables with a row per user and a column per chosen item."""

    def __init__(self, events, date, days, least_users, is_again):
        self.past, self.date, self.is_again = events[events.time < date], date, is_again
        self.later = events[events.time.between(date, date + days * DAY, "left")]
        buyers = self.past[self.past.time >= date - days * DAY].groupby("item").user.nunique()
        self.items = buyers.index[buyers >= least_users]
        self.rows, self.users = pd.factorize(self.past.user)
        self.columns, self.known = pd.factorize(self.past.item)
        self.ages = ((date - self.past.time) / DAY).to_numpy()
        self.truth = self.table(self.later) > 0
        self.left_out = (self.table(self.past) > 0) & (not is_again)

    def table(self, pairs, values=1.0):
        rows, columns = self.users.get_indexer(pairs.user), self.items.get_indexer(pairs.item)
        table = np.zeros((len(self.users) + 1, len(self.items) + 1))  # the last are for unknown ids
        table[rows, columns] = values
        return table[:-1, :-1]

    def hits(self, scores):
        """For each item, how many of its audience go on to have it."""
        best = np.argpartition(np.where(self.left_out, np.inf, -scores), TOP, axis=0)[:TOP]
        return np.take_along_axis(self.truth, best, 0).sum(axis=0)

    def most_active(self, half_life, unit):
        is_first = ~pd.DataFrame({"user": self.rows, "day": self.ages // 1}).duplicated()
        weights = np.exp2(-self.ages / half_life) * (is_first if unit == "visits" else 1)
        return np.bincount(self.rows, weights)[:, None]

    def neighbours(self, half_life, count):
        """The sum of the item's cosines with a user's items, among its nearest, itself included."""
        cosines, falling = self._cosines
        weights = np.exp2(-self.ages / half_life), (self.rows, self.columns)
        return sparse.csr_array(weights) @ (cosines * (cosines >= falling[(count or 0) - 1]))

    @cached_property
    def _cosines(self):
        had = sparse.csr_array((np.ones(len(self.rows)), (self.rows, self.columns))).sign()
        sizes, chosen = np.sqrt(had.sum(axis=0)), self.known.get_indexer(self.items)
        cosines = (had.T @ had[:, chosen]).toarray() / np.outer(sizes, sizes[chosen])
        return cosines, -np.sort(-cosines, axis=0)

    @cached_property
    def chances(self):
        model = dlsrank.Recommender("date", include_seen=self.is_again).fit(self.past)
        found = dlsrank.audience(model, self.items, len(self.users))
        return self.table(found, found.score)


def hits(cuts, method, *settings):
    return np.concatenate([cut.hits(method(cut, *settings)) for cut in cuts])


def print_reliability(name, cuts, days):
    """The pairs that the scores expect, against those that came. A score is for one day."""
    parts = []
    for cut in cuts:
        expected = 1 - (1 - cut.chances) ** days
        truth = cut.table(cut.later[cut.later.time < cut.date + days * DAY])
        columns = {"score": cut.chances, "expected": expected, "found": truth}
        parts.append(pd.DataFrame({key: cells[~cut.left_out] for key, cells in columns.items()}))
    pairs = pd.concat(parts)
    sums = pairs.groupby(pd.cut(pairs.pop("score"), BANDS), observed=True).sum().round().astype(int)
    print_table([f"{name}: score", f"Expected in {days}d", "Found"], sums.itertuples())


def quality(name, arguments):
    events, protocol = log(arguments.data, name), ROWS[name]
    how = protocol.days, protocol.least_users, name == "buying-again"
    earlier, cuts = (
        [cut for date in dates if len((cut := Cut(events, date, *how)).items)]
        for dates in (protocol.earlier, protocol.dates)
    )
    cuts = earlier if arguments.earlier else cuts
    ours = hits(cuts, lambda cut: cut.chances)
    print_reliability(name, cuts, 28 if protocol is SHOP else 1)
    draws = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
    peers = [
        ("Most active", Cut.most_active, ACTIVE, protocol.target),
        ("Item neighbours", Cut.neighbours, NEIGHBOURS, protocol.target),
        ("Item neighbours, untuned", Cut.neighbours, [(np.inf, None)], None),
    ]
    for peer, method, grid, target in peers:
        best = grid[np.argmax([hits(earlier, method, *settings).sum() for settings in grid])]
        theirs = hits(cuts, method, *best)
        low, high = np.quantile(ours[draws].sum(1) / theirs[draws].sum(1), [0.025, 0.975])
        work = f"{name}, {len(ours)} audiences (ratio {low:.2f} to {high:.2f})"
        sign = target and ">="
        yield work, ours.mean() / TOP, f"{peer} {best}", theirs.mean() / TOP, sign, target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--earlier", action="store_true", help="judge on the dates for tuning")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ROWS):
        parser.error(f"{unknown.pop()} is no row")
    compare(row for name in arguments.names or ROWS for row in quality(name, arguments))


if __name__ == "__main__":
    main()
