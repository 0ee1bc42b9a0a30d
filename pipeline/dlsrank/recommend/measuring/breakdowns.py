"""From each judged list's figures to means and intervals, in groups that hide each user."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.evaluation.summary import Summary, as_dicts
from dlsrank.measures.uncertainty import Moments

OURS, TOP = "dlsrank", 10
NDCG, RECALL = f"ndcg@{TOP}", f"recall@{TOP}"
LEAST_USERS = 5  # a figure about fewer users is not shown, for their privacy
# The least number of items in each step of activity. Fixed steps reveal no user's count.
ACTIVITY_STEPS = np.array([0, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000])
BANDS = "head", "middle", "tail", "new"
_ACTIVITY_GROUPS = 4


class ListFigures(NamedTuple):
    """The user of each list, and its `values` by method and metric, NaN where it is not judged.

    A user may have a list in each period. Those are alike, so intervals count users and not lists.
    """

    users: Integers
    values: Mapping[str, Mapping[str, Floats]]

    @classmethod
    def joined(cls, parts: Sequence["ListFigures"]) -> "ListFigures":
        def column(method: str, metric: str) -> Floats:
            found = (part.values.get(method, {}).get(metric, np.nan) for part in parts)
            sizes = (len(part.users) for part in parts)
            return np.concatenate(list(map(np.broadcast_to, found, sizes)))

        names = {method: list(values) for part in parts for method, values in part.values.items()}
        values = {
            method: {name: column(method, name) for name in names[method]} for method in names
        }
        return cls(np.concatenate([part.users for part in parts]), values)

    def where(self, mask: Booleans, metrics: Sequence[str] | None = None) -> "ListFigures":
        values = {
            method: {name: columns[name][mask] for name in metrics or columns}
            for method, columns in self.values.items()
        }
        return ListFigures(self.users[mask], values)

    def judged(self, metric: str = NDCG) -> Booleans:
        return ~np.isnan(self.values[OURS][metric])

    def n_users(self, metric: str = NDCG) -> int:
        return len(np.unique(self.users[self.judged(metric)]))

    def compared(self) -> dict[str, Any]:
        """Each method's figures, and ours less each other's."""
        users, ours = np.unique(self.users, return_inverse=True)[1], self.values[OURS]
        moments: dict[tuple[str, ...], Moments] = {}
        for method, columns in self.values.items():
            for name, values in columns.items():
                moments[method, name] = Moments.clustered(values, users)
                if method != OURS:
                    moments[OURS, method, name] = Moments.clustered(ours[name] - values, users)
        summary = Summary(len(users), moments, [], {}, [], {}, {})
        methods = {method: summary.estimates(method, list(ours)) for method in self.values}
        differences = summary.differences().get(OURS, {})
        return {"methods": as_dicts(methods), "differences": as_dicts(differences)}


def popularity_bands(counts: Integers) -> Integers:
    """Each item's place in `BANDS`. The first three each hold about a third of the `counts`."""
    falling = np.sort(counts)[::-1]
    floors = falling[falling.cumsum().searchsorted(falling.sum() * np.array([1, 2]) / 3)]
    return np.asarray((counts[:, None] < [*floors, 1]).sum(axis=1))


def by_activity(figures: ListFigures, had: Integers) -> list[dict[str, Any]]:
    """Joins the `ACTIVITY_STEPS` into a few groups of about as many lists."""
    steps = ACTIVITY_STEPS.searchsorted(had, "right") - 1
    below = np.bincount(steps[figures.judged()] + 1, minlength=len(ACTIVITY_STEPS) + 1).cumsum()

    def group(start: int, stop: int | None) -> ListFigures:
        return figures.where(
            (start <= steps) & (steps < (np.inf if stop is None else stop)), [NDCG]
        )

    starts = [0]
    for share in np.arange(1, _ACTIVITY_GROUPS) / _ACTIVITY_GROUPS:
        start = int(np.abs(below - share * below[-1]).argmin())
        if min(group(starts[-1], start).n_users(), group(start, None).n_users()) >= LEAST_USERS:
            starts.append(start)
    if len(starts) == 1:
        return []
    return [
        {
            "least": int(ACTIVITY_STEPS[start]) if start else None,
            "most": None if stop is None else int(ACTIVITY_STEPS[stop]) - 1,
            **group(start, stop).compared(),
        }
        for start, stop in zip(starts, [*starts[1:], None], strict=True)
    ]


def by_popularity(
    bands: Sequence[ListFigures], items: Integers, listed: Integers
) -> list[dict[str, Any]]:
    """`items` and `listed` count, for each of `BANDS`, its items and their places in the lists."""
    return [
        {"band": name, "items": int(size), "share_of_lists": float(places / max(listed.sum(), 1))}
        | band.compared()
        for name, band, size, places in zip(BANDS, bands, items, listed, strict=True)
        if band.n_users(RECALL) >= LEAST_USERS
    ]


def by_signal(figures: ListFigures) -> Mapping[str, Any]:
    """How far NDCG falls without each signal, the largest fall first."""
    falls = figures.compared()["differences"] if figures.n_users() >= LEAST_USERS else {}
    return dict(sorted(falls.items(), key=lambda fall: -fall[1][NDCG]["mean"]))
