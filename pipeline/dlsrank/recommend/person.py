"""One person's list, with its reasons. Nothing here imports Dask, so that it answers quickly."""

import os
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dlsrank.arrays import Booleans
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_frame
from dlsrank.keywords import TableKeywords, with_keywords
from dlsrank.progress import say
from dlsrank.readers.options import TableOptions
from dlsrank.recommend.histories import Histories, of_one_person
from dlsrank.recommend.model.id_types import spelled
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.stored import AnyModel, open_model
from dlsrank.recommend.serving.lists import fallback_list, person_list
from dlsrank.recommend.serving.rules import Items, Listing, MaxPer
from dlsrank.recommend.serving.scorer import Scorer
from dlsrank.recommend.serving.visitors import one_visit
from dlsrank.redaction import redacted
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings

if TYPE_CHECKING:
    from dlsrank.readers.exports import Export

_REASONS = 3
_MOST_CAUSES = 512  # the latest liked items, among which reasons are looked for


@dataclass(frozen=True)
class Recommendation:
    """One person's list.

    Attributes
    ----------
    items : list of dict
        Each has `rank`, `item`, `title`, `score`, and in `because` the liked items that led to it.
    ratings : int
        How many of the person's items were used.
    watched : int
        How many more items were left out as seen, though they have no rating that can be used.
    unmatched : list of str
        The entries that were not found, or that contradict each other.
    fallback : bool
        Whether this is the list for new users, since nothing that the person likes is known.
    model_id : str
        Names the model that made the list. It changes with each training and each update.
    last_event : str or None
        The time of that model's last event, in ISO form. None if its events have no times.
    """

    items: list[dict[str, Any]]
    ratings: int
    watched: int = 0
    unmatched: list[str] = field(default_factory=list)
    fallback: bool = False
    model_id: str = ""
    last_event: str | None = None


def recommend_to_user(
    model: AnyModel,
    user: object,
    top: int = 10,
    *,
    exclude_items: Items = (),
    only_items: Items | None = None,
    max_per: MaxPer = None,
    reasons: bool = True,
) -> Recommendation:
    """One user's list with its reasons, as `dlsrank recommend --user` gives it.

    Parameters
    ----------
    model : path or Recommender
        The folder that `run` wrote, a saved model, or a fitted `Recommender`.
    user : id
        A user in the ratings. Anyone else gets the list for new users.
    top : int
        The length of the list.
    exclude_items, only_items : list of ids or path, optional
        Items never to list, and the only items to list.
    max_per : dict, optional
        Like ``{"brand": 2}``: how many items in a list may share a value of a catalogue's column.
    reasons : bool
        Whether to fill in `because`, which adds about half to the time.

    Returns
    -------
    Recommendation

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    >>> model = dlsrank.Recommender().fit(likes)
    >>> [entry["item"] for entry in recommend_to_user(model, 1).items]
    [9]
    """
    model = open_model(model)
    listing = model.listing(top, exclude_items, only_items, max_per)
    (code,) = model.users.of(spelled([user]))
    if code < 0:
        return Recommendation(_entries(model, listing), 0, fallback=True, **model.stamp._asdict())
    history = model.history(code)
    entries = _entries(model, listing, (model.scorer, history), reasons)
    return Recommendation(entries, len(history.ratings), **model.stamp._asdict())


def recommend_from_export(
    model: AnyModel,
    source: Any,
    top: int = 10,
    options: TableOptions | None = None,
    *,
    exclude_items: Items = (),
    only_items: Items | None = None,
    max_per: MaxPer = None,
    reasons: bool = True,
    **keywords: Unpack[TableKeywords],
) -> Recommendation:
    """A list for a basket, or for someone new from their own ratings. It holds none of those items.

    Parameters
    ----------
    model : path or Recommender
        The folder that `run` wrote, a saved model, or a fitted `Recommender`.
    source : list of ids, path or dataframe
        A basket of items, a MovieLens, IMDb or Letterboxd export, or a table of items and ratings
        on the model's scale. Items with no column of ratings are all liked. A table may have times
        and kinds of event. Without times, a list or a table is taken as oldest first.
    top : int
        The length of the list.
    exclude_items, only_items : list of ids or path, optional
        Items never to list, and the only items to list.
    max_per : dict, optional
        Like ``{"brand": 2}``: how many items in a list may share a value of a catalogue's column.
    reasons : bool
        Whether to fill in `because`, which adds about half to the time.
    options : TableOptions, optional
        The reading options as one object.
    **keywords
        The command's reading options, such as `encoding` and `delimiter`.

    Returns
    -------
    Recommendation

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    >>> model = dlsrank.Recommender().fit(likes)
    >>> recommend_from_export(model, [8, 9]).items[0]["item"]
    7
    """
    from dlsrank.recommend.serving.matching import matched

    if keywords:
        (options,) = with_keywords(keywords, options or TableOptions())
    model = open_model(model)
    listing = model.listing(top, exclude_items, only_items, max_per)
    name = redacted(source) if isinstance(source, str | os.PathLike) else "the table"
    export, matches = matched(source, options, model.catalogue, model.items)
    is_basket = not export.scale and (export.counts or not export.ratings)
    if not (is_basket or matches.rated or matches.watched):
        raise InputError(
            f"None of the {len(export.entries):,} entries of {name} is among the model's items. "
            "Exports match by title or IMDb id, so train on a folder with movies.csv and links.csv."
        )
    scale = model.scorer.stats.encoder.scale
    if export.ratings:
        rated = _on_model_scale(model, export, matches.rated, name)
    else:  # with no ratings, every item is liked
        rated = dict.fromkeys(matches.watched, _like(model))
    is_table = not export.scale and (is_frame(source) or isinstance(source, str | os.PathLike))
    history = _visit(model, source, options, export, rated) if is_table else None
    if history is None and (export.scale or isinstance(source, Set)):  # these have no order
        items = sorted(rated)
        ratings = np.array([rated[item] for item in items], float)
        history = of_one_person(np.array(items, np.int32), ratings, scale)
    elif history is None:
        # A rating stands for all of its item's rows. Without ratings, each row is an event.
        named = [item for item in matches.named if item in rated]
        named = [*dict.fromkeys(named[::-1])][::-1] if export.ratings else named
        codes, ratings = np.array(named, np.int32), np.array([rated[i] for i in named], float)
        history = one_visit(model, CodedRatings(np.zeros_like(codes), codes, ratings))
    used = history.rated.items.tolist()
    unused = {*matches.rated, *matches.watched}.difference(used)
    own = Links.row(np.array([*used, *unused], np.int32))
    is_banned = used and not (unused or model.objective.include_seen)
    asking = (model.scorer, history) if used else None
    entries = _entries(model, listing, asking, reasons, None if is_banned else own)
    labels = [entry.label for entry in matches.unmatched]
    return Recommendation(entries, len(used), len(unused), labels, not used, *model.stamp)


def _like(model: TrainedModel) -> float:
    """The value of an item in a basket: the top rating, or one event if that is enough to count."""
    if not model.log.summed:
        return float(model.scorer.stats.encoder.scale.ratings[-1])
    return max(1.0, model.least_liked, model.log.recorded.schema.min_rating or 0)


def _visit(
    model: TrainedModel,
    source: Any,
    options: TableOptions | None,
    export: "Export",
    rated: dict[int, float],
) -> Histories | None:
    """A table of item ids with times or kinds, read as the model's log was. Else it is None."""
    from dlsrank.readers.schema.names import EVENT, USUAL, first_named, same_column
    from dlsrank.readers.tables import open_table

    logged = model.log.recorded.schema.columns

    def has(role: str, usual: Sequence[str]) -> bool:
        names = [name for name in logged.get(role, ()) if not name.isdecimal()]
        return bool(first_named(columns, usual)) or any(same_column(columns, n) for n in names)

    columns = (
        [*map(str, source.columns)] if is_frame(source) else open_table(source, options).columns
    )
    has_kinds = has("event", EVENT)
    if not (has_kinds or (model.scorer.stats.sequential and has("time", USUAL["time"]))):
        return None
    ids = model.items.of([entry.item or "" for entry in export.entries])
    if not rated.keys() <= {*ids.tolist()}:  # some were found by their titles
        if has_kinds:
            raise InputError("A table with kinds of event must name its items by their ids.")
        return None
    from dlsrank.recommend.serving.request import one_history

    is_rated = export.ratings and not (export.counts or has_kinds)
    return one_history(model, open_table(source, options), rated if is_rated else None)


def favourites(model: TrainedModel, history: Histories, count: int) -> list[dict[str, Any]]:
    """The best liked items, and among equals the best known."""
    items = history.rated.items
    rows = np.lexsort((-model.scorer.stats.counts[items], -history.ratings))[:count]
    rows = rows[model.liked(history.ratings[rows])]
    rated = zip(model.named(items[rows]), history.ratings[rows].tolist(), strict=True)
    return [name | {"rating": rating} for name, rating in rated]


def explained(
    model: TrainedModel, history: Histories, top: int, allowed: Booleans
) -> list[dict[str, Any]]:
    """The `items` of a `Recommendation`, for one person's history."""
    scorer = model.scorer if history.learned else model.basket_scorer
    return _entries(model, model.listing(top)._replace(allowed=allowed), (scorer, history), True)


def _entries(
    model: TrainedModel,
    listing: Listing,
    asking: tuple[Scorer, Histories] | None = None,
    with_reasons: bool = False,
    excluded: Links | None = None,
) -> list[dict[str, Any]]:
    """The entries of a list. If nobody is `asking`, it is the list for new users."""
    _, items, scores = (
        person_list(*asking, listing, excluded)
        if asking
        else fallback_list(model, listing, excluded)
    )
    causes, counts = items[:0], [0] * len(items)
    if asking and with_reasons:
        scorer, history = asking
        liked = history.where(model.liked(history.ratings)).latest(_MOST_CAUSES)
        reasons = scorer.reasons(liked, items, _REASONS)
        causes, counts = liked.rated.items[reasons.items], reasons.counts.tolist()
    names = model.named(np.concatenate([items, causes]))
    rows, because = zip(names, scores.tolist(), counts, strict=False), iter(names[len(items) :])
    return [
        {"rank": rank, **name, "score": score, "because": list(islice(because, count))}
        for rank, (name, score, count) in enumerate(rows, 1)
    ]


def _on_model_scale(
    model: TrainedModel, export: "Export", rated: dict[int, float], name: str
) -> dict[int, float]:
    """The ratings on the model's scale, less any dislike that would act as a like.

    A model of clicks or plays has no value low enough for a dislike. And if all the ratings are
    dislikes, they would attract similar items.
    """
    low, high = model.scorer.stats.encoder.scale.ratings[[0, -1]].tolist()
    given, margin = np.array(list(rated.values())), (high - low) / 4
    if export.scale:
        ratings = np.interp(given, export.scale, (low, high))
        disliked = given <= export.highest_dislike
    elif margin:
        if ((given < low - margin) | (given > high + margin)).any():
            raise InputError(
                f"The ratings in {name} run from {given.min():g} to {given.max():g}, and the "
                f"model's from {low:g} to {high:g}. Put them on the model's scale."
            )
        ratings, disliked = given, given < model.neutral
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
