"""One person's list, with its reasons. Nothing here imports Dask, so that it answers quickly."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Booleans
from dlsrank.errors import InputError
from dlsrank.readers.options import TableOptions
from dlsrank.recommend.histories import History
from dlsrank.recommend.model import TrainedModel, id_text

if TYPE_CHECKING:
    from dlsrank.readers.exports import Export

_REASONS = 3


@dataclass(frozen=True)
class Recommendation:
    """Each of `items` has `item`, `title`, `rank`, `score`, and the rated items it is `because` of.

    `ratings` is how many of the person's ratings the list rests on: with none, it is the fallback.
    `watched` counts items left out as seen but not rated. `unmatched` names entries not found.
    """

    items: list[dict[str, Any]]
    ratings: int
    watched: int = 0
    unmatched: list[str] = field(default_factory=list)


def recommend_to_user(model: TrainedModel, user: object, top: int = 10) -> Recommendation:
    """A known user's list, as `run` wrote it. Anyone else gets the fallback list."""
    (code,) = model.user_codes(pa.array([id_text(user)]))
    if code < 0:
        ranked = model.scorer.recommend_to_newcomer(top, model.allowed)
        rows = zip(_named(model, ranked.items), ranked.scores.tolist(), strict=True)
        listed = [_entry(name, rank, score, []) for rank, (name, score) in enumerate(rows, 1)]
        return Recommendation(listed, 0)
    history = model.history(code)
    return Recommendation(_explained(model, history, top, model.allowed), len(history.items))


def recommend_from_export(
    model: TrainedModel, source: Any, top: int = 10, options: TableOptions | None = None
) -> Recommendation:
    """From a MovieLens, IMDb or Letterboxd export, or any table of items and ratings."""
    from dlsrank.readers.exports import read_export
    from dlsrank.recommend.matching import match_export

    name = "the table" if hasattr(source, "columns") else str(source)
    low, high = model.scorer.known.scale.ratings[[0, -1]].tolist()
    export = read_export(source, options)
    if low == high:  # every rating would become a like, even of a film that they hated
        export = _without_dislikes(export)
    matches = match_export(export.rescaled(low, high), model.catalogue)
    rated = matches.rated or dict.fromkeys(matches.watched, high)  # unrated entries alone are likes
    if not rated:
        raise InputError(
            f"None of the {len(export.entries):,} entries of {name} is among the model's items. "
            "Exports match by title or IMDb id, so train on a folder with movies.csv and links.csv."
        )
    items = sorted(rated)
    history = History(np.array(items, np.int32), np.array([rated[item] for item in items], float))
    least, most, margin = history.ratings.min(), history.ratings.max(), (high - low) / 4
    if margin and (least < low - margin or most > high + margin):
        raise InputError(
            f"The ratings in {name} run from {least:g} to {most:g}, and the model's from {low:g} "
            f"to {high:g}. Put them on the model's scale."
        )
    allowed = model.allowed.copy()
    allowed[matches.watched] = False
    return Recommendation(
        _explained(model, history, top, allowed),
        len(items),
        len(matches.watched) if matches.rated else 0,
        [entry.label for entry in matches.unmatched],
    )


def favourites(model: TrainedModel, history: History, count: int) -> list[dict[str, Any]]:
    """The best rated items, and among equals the best known."""
    rows = np.lexsort((-model.scorer.known.counts[history.items], -history.ratings))[:count]
    rated = zip(_named(model, history.items[rows]), history.ratings[rows].tolist(), strict=True)
    return [name | {"rating": rating} for name, rating in rated]


def _without_dislikes(export: "Export") -> "Export":
    """Entries in the lower half of a site's scale count as only watched."""
    middle = sum(export.scale) / 2 if export.scale else -np.inf
    entries = [
        entry._replace(rating=None) if entry.rating and entry.rating < middle else entry
        for entry in export.entries
    ]
    return replace(export, entries=entries)


def _explained(
    model: TrainedModel, history: History, top: int, allowed: Booleans
) -> list[dict[str, Any]]:
    profile = model.scorer.profile(history)
    items, scores = model.scorer.recommend(profile, top, allowed)
    rated = _named(model, history.items)
    rows = zip(items, _named(model, items), scores.tolist(), strict=True)
    return [
        _entry(name, rank, score, [rated[row] for row in profile.reason(item, _REASONS)])
        for rank, (item, name, score) in enumerate(rows, 1)
    ]


def _named(model: TrainedModel, items: Any) -> list[dict[str, Any]]:
    return [{"title": None} | name for name in model.names(items).to_pylist()]


def _entry(name: dict[str, Any], rank: int, score: float, because: list[Any]) -> dict[str, Any]:
    return {"rank": rank, **name, "score": score, "because": because}
