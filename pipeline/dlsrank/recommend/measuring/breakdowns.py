"""Held-out quality by users' activity and by items' popularity, in groups that hide each user."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dlsrank.arrays import Integers
from dlsrank.evaluation.summary import Summary, as_dicts

OURS = "dlsrank"
LEAST_USERS = 5  # a figure about fewer users is not shown, for their privacy
# The least number of items in each step of activity. Fixed steps reveal no user's count.
ACTIVITY_STEPS = np.array([0, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000])
BANDS = "head", "middle", "tail", "new"
_ACTIVITY_GROUPS = 4


def popularity_bands(counts: Integers) -> Integers:
    """Each item's place in `BANDS`. The first three each hold about a third of the `counts`."""
    falling = np.sort(counts)[::-1]
    floors = falling[falling.cumsum().searchsorted(falling.sum() * np.array([1, 2]) / 3)]
    return np.asarray((counts[:, None] < [*floors, 1]).sum(axis=1))


def by_activity(steps: Sequence[Summary], metric: str) -> list[dict[str, Any]]:
    """Joins the `ACTIVITY_STEPS` into a few groups of about as many users."""
    below = np.cumsum([0, *(step.moments[OURS, metric].size for step in steps)])
    starts = [0]
    for share in np.arange(1, _ACTIVITY_GROUPS) / _ACTIVITY_GROUPS:
        start = int(np.abs(below - share * below[-1]).argmin())
        if min(below[start] - below[starts[-1]], below[-1] - below[start]) >= LEAST_USERS:
            starts.append(start)
    if len(starts) == 1:
        return []
    return [
        {
            "least": int(ACTIVITY_STEPS[start]) if start else None,
            "most": None if stop is None else int(ACTIVITY_STEPS[stop]) - 1,
            **compared(Summary.merge(steps[start:stop]), [metric]),
        }
        for start, stop in zip(starts, [*starts[1:], None], strict=True)
    ]


def by_popularity(
    bands: Sequence[Summary], metric: str, items: Integers, listed: Integers
) -> list[dict[str, Any]]:
    """`items` and `listed` count, for each of `BANDS`, its items and their places in the lists."""
    return [
        {"band": name, "items": int(size), "share_of_lists": float(places / max(listed.sum(), 1))}
        | compared(band, [metric])
        for name, band, size, places in zip(BANDS, bands, items, listed, strict=True)
        if band.moments[OURS, metric].size >= LEAST_USERS
    ]


def by_signal(summary: Summary, metric: str) -> Mapping[str, Any]:
    """How far the metric falls without each signal, the largest fall first."""
    if summary.moments[OURS, metric].size < LEAST_USERS:
        return {}
    falls = summary.differences()[OURS]
    order = sorted(falls, key=lambda name: -falls[name][metric].mean)
    return {name: as_dicts(falls[name]) for name in order}


def compared(summary: Summary, metrics: Sequence[str]) -> dict[str, Any]:
    """Each method's figures, and ours less each baseline's."""
    differences = summary.differences()[OURS]
    methods = {name: summary.estimates(name, metrics) for name in (OURS, *differences)}
    return {"methods": as_dicts(methods), "differences": as_dicts(differences)}
