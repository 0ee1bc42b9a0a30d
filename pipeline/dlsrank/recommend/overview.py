"""The parts of `metrics.json` that describe the data, the training and a few users."""

from typing import Any

import numpy as np

from dlsrank.arrays import Integers
from dlsrank.recommend.model import TrainedModel
from dlsrank.recommend.person import favourites, recommend_to_user
from dlsrank.recommend.scorer import Scorer
from dlsrank.storage.ratings import RatingsStore

_EXAMPLE_QUANTILES = (0.25, 0.5, 0.9)
_EXAMPLE_ITEMS = 8


def data_shape(store: RatingsStore) -> dict[str, Any]:
    shape = store.summary.to_dict()
    return shape | {
        "histogram": [] if store.implicit else shape["histogram"],
        "ratings_per_user": _range(store.user_counts()),
        "ratings_per_item": _range(store.item_counts()),
    }


def convergence(scorer: Scorer) -> dict[str, list[float]]:
    """The relative residual after each round, for each ranker that was trained."""
    models = {"lists": scorer.lists.correction, "ratings": scorer.ratings.correction}
    return {
        name: [row["residual"] for row in model.history] for name, model in models.items() if model
    }


def example_users(model: TrainedModel, counts: Integers) -> list[dict[str, Any]]:
    """A light, a typical and a heavy user, with their favourites and their lists."""
    by_activity = np.argsort(counts, kind="stable")
    codes = dict.fromkeys(int(by_activity[int(q * len(counts))]) for q in _EXAMPLE_QUANTILES)
    return [
        {
            "user": (user := model.user_ids[code].as_py()),
            "ratings": int(counts[code]),
            "favourites": favourites(model, model.history(code), _EXAMPLE_ITEMS),
            "recommended": recommend_to_user(model, user, _EXAMPLE_ITEMS).items,
        }
        for code in codes
    ]


def _range(counts: Integers) -> dict[str, int]:
    return {"min": int(counts.min()), "median": int(np.median(counts)), "max": int(counts.max())}
