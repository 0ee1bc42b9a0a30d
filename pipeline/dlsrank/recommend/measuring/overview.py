"""The parts of `metrics.json` that describe the data, the training and a few lists.

That file and its report get passed around. So they hold only facts that several users share,
apart from the users who were asked for by name.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.datasets.log.sources import store_dataset
from dlsrank.recommend.bulk import Listed
from dlsrank.recommend.measuring.breakdowns import LEAST_USERS, OURS
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.person import explained, favourites
from dlsrank.recommend.serving.scorer import Scorer, best_of
from dlsrank.sparse.factors import unit
from dlsrank.storage.ratings import RatingsChunk, RatingsStore

_TASTES, _TASTE_ITEMS, _WELL_KNOWN = 3, 5, 200
_EXAMPLE_ITEMS, _MOST_RECOMMENDED = 8, 10
# The summary's notes are left out: they quote rows, and files that may be named after users.
_FACTS = (
    *("source", "columns", "ratings", "events", "users", "items", "titles"),
    *("implicit", "summed", "has_times", "mean", "dropped"),
)


def finished(
    result: dict[str, Any],
    model: TrainedModel | None,
    previous: dict[str, Any] | None,
    lists: Listed | None = None,
) -> dict[str, Any]:
    """`result` with the run's date, its final training, and the figures of the run before it.

    There is no `model` if a requirement failed. `previous` is the earlier metrics.json, and `lists`
    counts the items in all users' lists, if they were written.
    """
    now = datetime.now(UTC).isoformat(timespec="seconds")
    added: dict[str, Any] = {"date": now, "previous": _earlier(previous or {})}
    if model is not None:
        added["convergence"] = convergence(model.scorer)
        if lists is not None:
            added["most_recommended"] = _most_recommended(model, lists)
    return result | added


def data_shape(store: RatingsStore) -> dict[str, Any]:
    bins = _common_bins(store)
    return {name: getattr(store.summary, name) for name in _FACTS} | {
        "users": store.n_users,  # those with no rating get a list too
        "minimum": bins[0][0] if bins else None,
        "maximum": bins[-1][1] if bins else None,
        "histogram": [] if store.implicit else bins,
        "ratings_per_user": _quartiles(store.user_counts()),
        "ratings_per_item": _quartiles(store.item_counts()),
    }


def convergence(scorer: Scorer) -> dict[str, list[float]]:
    """The relative residual after each round, for each ranker that was trained."""
    rankers = {"lists": scorer.lists, "ratings": scorer.ratings}
    return {name: ranker.residuals for name, ranker in rankers.items() if ranker.residuals}


def examples(model: TrainedModel, users: Iterable[int]) -> list[dict[str, Any]]:
    """Favourites and lists: of a few made-up histories, and then of these user codes."""
    stats, shown = model.scorer.stats, []
    # A rarer item would tell what its few raters also rated.
    common = stats.counts[: len(model.allowed)] >= LEAST_USERS
    for items in _tastes(model.scorer, common):
        history = stats.encoder.liking(items)
        if listed := explained(model, history, _EXAMPLE_ITEMS, model.allowed & common):
            shown.append({"favourites": model.names(items).to_pylist(), "recommended": listed})
    for code in users:
        history = model.history(code)
        shown.append(
            {
                "user": model.user_ids[code].as_py(),
                "ratings": len(history.ratings),
                "favourites": favourites(model, history, _EXAMPLE_ITEMS),
                "recommended": explained(model, history, _EXAMPLE_ITEMS, model.allowed),
            }
        )
    return shown


def _earlier(run: dict[str, Any]) -> dict[str, Any] | None:
    """As for `--require`, a run that failed does not count, and passes on the one before it."""
    if run.get("unmet") or "data" not in run:
        return run.get("previous")
    return {
        "date": run.get("date"),
        "data": {name: run["data"].get(name) for name in ("ratings", "events", "users", "items")},
        "holdout": run.get("holdout"),
        "figures": (run.get("methods") or {}).get(OURS, {}),
        "most_recommended": [entry["item"] for entry in run.get("most_recommended", [])],
    }


def _most_recommended(model: TrainedModel, lists: Listed) -> list[dict[str, Any]]:
    """With the shares of users who have each item in their list, and in their history."""
    had, users = model.scorer.stats.counts, model.log.n_users
    listed = np.zeros(len(had))
    listed[lists.items] = lists.counts
    top = best_of(listed, _MOST_RECOMMENDED, np.minimum(listed, had) >= LEAST_USERS).items
    return [
        entry | {"share_of_lists": listed[code] / users, "share_of_users": had[code] / users}
        for code, entry in zip(top, model.names(top).to_pylist(), strict=True)
    ]


def _tastes(scorer: Scorer, common: Booleans) -> Iterator[Integers]:
    """A few sets of well-known items. Each shares an audience, far from those of the others."""
    stats = scorer.stats
    pool = best_of(stats.mean_gains, min(_WELL_KNOWN, int(common.sum()) // 2), common).items
    if not len(pool):
        return
    pulls = scorer.contributions(stats.encoder.liking(pool), pool)
    audiences = unit(pulls - pulls.mean(axis=0) + np.diag(pulls.max(axis=1)))
    nearness, taken = audiences @ audiences.T, np.empty(0, np.int64)
    for _ in range(min(_TASTES, max(1, len(pool) // _TASTE_ITEMS))):
        free = np.setdiff1d(np.arange(len(pool)), taken)
        first = free[nearness[np.ix_(free, taken)].max(axis=1, initial=-1).argmin()]
        nearest = free[np.argsort(-nearness[first, free], kind="stable")[:_TASTE_ITEMS]]
        taken = np.append(taken, nearest)
        yield pool[nearest].astype(np.int32)


def _common_bins(store: RatingsStore) -> list[list[float]]:
    """The histogram, without anything that could be one user's rating.

    Rare values are dropped. The edges of ranges reveal the least and the greatest rating, so the
    ratings are counted again between round ones, and not at all if either end is an outlier.
    """
    bins = store.summary.histogram
    if bins[0][0] == bins[0][1]:
        return [row for row in bins if row[2] >= LEAST_USERS]
    if min(bins[0][2], bins[-1][2]) < LEAST_USERS:
        return []
    edges = _round_edges(np.array([bins[0][0], *(high for _, high, _ in bins)]))
    counts, fractions = store_dataset(store).reduce("bin ratings", _binned, edges)
    ranges = list(pairwise(edges.tolist()))
    if not fractions:  # then a range can name its first and last value
        *lows, _ = np.ceil(edges).tolist()
        ranges = list(zip(lows, [*(low - 1 for low in lows[1:]), edges[-1] // 1], strict=True))
    rows = zip(ranges, counts.tolist(), strict=True)
    return [[low, float(high), count] for (low, high), count in rows if low <= high]


def _round_edges(edges: Floats) -> Floats:
    """Each goes by the first digit of the narrower range beside it. The two ends move outwards."""
    widths = np.pad(np.diff(edges), 1, "edge")
    powers = np.floor(np.log10(np.minimum(widths[:-1], widths[1:])) + 1e-9)
    steps = edges / 10**powers
    steps = np.r_[np.floor(steps[0] + 1e-9), np.rint(steps[1:-1]), np.ceil(steps[-1] - 1e-9)]
    pairs = zip(steps.tolist(), powers.tolist(), strict=True)
    return np.unique([float(f"{step:.0f}e{power:.0f}") + 0.0 for step, power in pairs])


def _binned(chunk: RatingsChunk, edges: Floats) -> tuple[Integers, int]:
    """The counts between the edges, and the number of ratings that are not whole."""
    counts, _ = np.histogram(chunk.ratings.clip(edges[0], edges[-1]), edges)
    return counts, int(np.count_nonzero(chunk.ratings % 1))


def _quartiles(counts: Integers) -> dict[str, int] | None:
    """The quartiles alone, since the minimum and the maximum would each describe one user."""
    if len(counts) < 4 * LEAST_USERS:
        return None
    values = np.quantile(counts, [0.25, 0.5, 0.75]).astype(int).tolist()
    return dict(zip(("lower_quartile", "median", "upper_quartile"), values, strict=True))
