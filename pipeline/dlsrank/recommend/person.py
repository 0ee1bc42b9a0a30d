"""One person's list, with its reasons. Nothing here imports Dask, so that it answers quickly."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Booleans
from dlsrank.errors import InputError
from dlsrank.progress import say
from dlsrank.readers.options import TableOptions
from dlsrank.recommend.histories import History
from dlsrank.recommend.model import TrainedModel, id_text
from dlsrank.redaction import redacted

if TYPE_CHECKING:
    from dlsrank.readers.exports import Export

_REASONS = 3


@dataclass(frozen=True)
class Recommendation:
    """Each of `items` has `item`, `title`, `rank`, `score`, and the liked items it is `because` of.

    `ratings` is how many of the person's ratings the list rests on: with none, it is the fallback.
    `watched` counts items left out as seen, with no rating that the model can use.
    `unmatched` names the entries that were not found, or that contradict each other.
    """

    items: list[dict[str, Any]]
    ratings: int
    watched: int = 0
    unmatched: list[str] = field(default_factory=list)


def recommend_to_user(model: TrainedModel, user: object, top: int = 10) -> Recommendation:
    """A known user's list, as `run` wrote it. Anyone else gets the fallback list."""
    (code,) = model.user_codes(pa.array([id_text(user)]))
    if code < 0:
        return Recommendation(_fallback(model, top, model.allowed), 0)
    history = model.history(code)
    return Recommendation(explained(model, history, top, model.allowed), len(history.items))


def recommend_from_export(
    model: TrainedModel, source: Any, top: int = 10, options: TableOptions | None = None
) -> Recommendation:
    """From a MovieLens, IMDb or Letterboxd export, or any table of items and ratings."""
    from dlsrank.readers.exports import read_export
    from dlsrank.recommend.matching import match_export

    name = "the table" if hasattr(source, "columns") else redacted(source)
    export = read_export(source, options)
    matches = match_export(export, model.catalogue)
    if not matches.rated and not matches.watched:
        raise InputError(
            f"None of the {len(export.entries):,} entries of {name} is among the model's items. "
            "Exports match by title or IMDb id, so train on a folder with movies.csv and links.csv."
        )
    if export.ratings:
        rated = _on_model_scale(model, export, matches.rated, name)
    else:  # a list of items alone is one of likes
        rated = dict.fromkeys(matches.watched, model.scorer.known.scale.ratings[-1])
    seen, items, allowed = [*matches.rated, *matches.watched], sorted(rated), model.allowed.copy()
    allowed[seen] = False
    history = History(np.array(items, np.int32), np.array([rated[item] for item in items], float))
    return Recommendation(
        explained(model, history, top, allowed) if items else _fallback(model, top, allowed),
        len(items),
        len(seen) - len(items),
        [entry.label for entry in matches.unmatched],
    )


def favourites(model: TrainedModel, history: History, count: int) -> list[dict[str, Any]]:
    """The best liked items, and among equals the best known."""
    rows = np.lexsort((-model.scorer.known.counts[history.items], -history.ratings))[:count]
    rows = rows[model.liked(history.ratings[rows])]
    rated = zip(_named(model, history.items[rows]), history.ratings[rows].tolist(), strict=True)
    return [name | {"rating": rating} for name, rating in rated]


def explained(
    model: TrainedModel, history: History, top: int, allowed: Booleans
) -> list[dict[str, Any]]:
    """The `items` of a `Recommendation`, for a history of one rating or more."""
    profile = model.scorer.profile(history)
    items, scores = model.scorer.recommend(profile, top, allowed)
    rated, liked = _named(model, history.items), model.liked(history.ratings)
    rows = zip(items, _named(model, items), scores.tolist(), strict=True)
    return [
        _entry(name, rank, score, [rated[row] for row in profile.reason(item, _REASONS, liked)])
        for rank, (item, name, score) in enumerate(rows, 1)
    ]


def _on_model_scale(
    model: TrainedModel, export: "Export", rated: dict[int, float], name: str
) -> dict[int, float]:
    """Without the dislikes that would act as likes: those that a model of clicks or of plays has
    no place for, and those with no like to be set against, which would bring up their own kind."""
    low, high = model.scorer.known.scale.ratings[[0, -1]].tolist()
    given, middle, margin = np.array(list(rated.values())), (low + high) / 2, (high - low) / 4
    if export.scale:
        ratings, disliked = (
            np.interp(given, export.scale, (low, high)),
            given <= export.highest_dislike,
        )
    elif margin:
        if ((given < low - margin) | (given > high + margin)).any():
            raise InputError(
                f"The ratings in {name} run from {given.min():g} to {given.max():g}, and the "
                f"model's from {low:g} to {high:g}. Put them on the model's scale."
            )
        # Counts are liked from far under the middle of their range, and none is a dislike.
        ratings, disliked = given, (given < middle) & (model.least_liked > middle)
    elif export.ratings == {1} and not export.counts:
        raise InputError(
            f"Every rating in {name} is 1, which may be a like or one star, and the model has no "
            "scale to tell by. List only the liked items, without the column of ratings."
        )
    else:
        say(f"The model has no ratings, so those above {export.highest_dislike:g} count as likes.")
        ratings, disliked = np.full(len(given), high), given <= export.highest_dislike
    if disliked.all():
        return {}
    kept = ~(disliked & model.liked(ratings))
    return {item: value for item, value, keep in zip(rated, ratings, kept, strict=True) if keep}


def _fallback(model: TrainedModel, top: int, allowed: Booleans) -> list[dict[str, Any]]:
    items, scores = model.scorer.recommend_to_newcomer(top, allowed)
    rows = zip(_named(model, items), scores.tolist(), strict=True)
    return [_entry(name, rank, score, []) for rank, (name, score) in enumerate(rows, 1)]


def _named(model: TrainedModel, items: Any) -> list[dict[str, Any]]:
    return [{"title": None} | name for name in model.names(items).to_pylist()]


def _entry(name: dict[str, Any], rank: int, score: float, because: list[Any]) -> dict[str, Any]:
    return {"rank": rank, **name, "score": score, "because": because}
