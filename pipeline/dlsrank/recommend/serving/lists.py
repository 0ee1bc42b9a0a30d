"""Lists for known users, newcomers, baskets and single items, and their dataframes.

Each makes some histories, and asks the scorer under the rules of a `Listing`. None needs Dask.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dlsrank.arrays import Booleans, Integers
from dlsrank.recommend.histories import BATCH_USERS, Histories, HistoryEncoder
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.user_events import Group
from dlsrank.recommend.serving.rules import Listing
from dlsrank.recommend.serving.scorer import Newcomers, Scorer
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk

if TYPE_CHECKING:
    import pandas as pd

FEW_USERS = 256  # whose lists take less time at once than in tasks


@dataclass(frozen=True)
class ListBatch:
    """Some known users. Lists that are served and lists that are measured are both made here."""

    events: RatingsChunk
    encoder: HistoryEncoder
    listing: Listing
    learned: bool

    @classmethod
    def each(
        cls, events: RatingsChunk, encoder: HistoryEncoder, listing: Listing, learned: bool = True
    ) -> Iterator[Self]:
        for start in range(0, size := events.n_users, BATCH_USERS):
            users = np.arange(start, min(start + BATCH_USERS, size))
            batch = events if len(users) == size else events.of_users(users)
            yield cls(batch, encoder, listing, learned)

    @cached_property
    def histories(self) -> Histories:
        users = self.encoder.histories(self.events)
        return users if self.learned else replace(users, learned=False)

    @cached_property
    def queries(self) -> Histories:
        """The histories that lists are made from."""
        return _without_lone_dislikes(self.histories, self.listing.neutral)

    def lists(self, recommend: Callable[..., Links], excluded: Links | None = None) -> Links:
        """`recommend` is like `Scorer.recommend`. It gets `excluded` items only if given any."""

        def ask(rows: Integers, top: int, allowed: Booleans) -> Links:
            is_whole = len(rows) == self.events.n_users
            batch = self if is_whole else replace(self, events=self.events.of_users(rows))
            return recommend(
                batch.queries, top, allowed, *[excluded.rows(rows)] if excluded else ()
            )

        return self.listing.lists(ask, self.events.n_users)


def group_lists(group: Group, scorer: Scorer, listing: Listing) -> Links:
    batches = ListBatch.each(group.read(), scorer.stats.encoder, listing, group.learned)
    return stacked(batch.lists(scorer.recommend) for batch in batches)


def person_list(
    scorer: Scorer | Newcomers, history: Histories, listing: Listing, excluded: Links | None = None
) -> Links:
    history = _without_lone_dislikes(history, listing.neutral)
    return listing.lists(
        lambda _, top, allowed: scorer.recommend(history, top, allowed, excluded), 1
    )


def _without_lone_dislikes(users: Histories, neutral: float) -> Histories:
    """If a user has only dislikes, treat them as seen, or they would attract similar items."""
    likes = users.rated.sums(users.ratings >= neutral)
    if np.count_nonzero(likes) == np.count_nonzero(users.rated.counts):
        return users
    return users.where(users.rated.repeated(likes > 0))


def fallback_list(model: TrainedModel, listing: Listing, excluded: Links | None = None) -> Links:
    """The list for anyone of whom nothing is known."""
    return person_list(model.newcomer_scorer, model.nobody, listing, excluded)


def similar_lists(scorer: Scorer, items: Integers, listing: Listing) -> Links:
    """For each item, the list of someone who has that item alone, by a model's `item_scorer`."""

    def ask(batch: Integers, rows: Integers, top: int, allowed: Booleans) -> Links:
        liked = scorer.stats.encoder.liking(batch[rows])
        return scorer.recommend(liked.singly(), top, allowed)

    batches = (items[start : start + BATCH_USERS] for start in range(0, len(items), BATCH_USERS))
    return stacked(listing.lists(partial(ask, batch), len(batch)) for batch in batches)


def stacked(parts: Iterable[Links]) -> Links:
    parts = list(parts) or [Links.empty(0)]
    return parts[0] if len(parts) == 1 else Links.stacked(parts)


def list_frame(
    model: TrainedModel,
    names: tuple[str, str],
    asked: Any,
    codes: Integers,
    lists: Links,
    listing: Listing,
) -> "pd.DataFrame":
    """The lists of the users or items in the pandas array `asked`, under these column `names`.

    `lists` has a row for each distinct one of their `codes`, in ascending order. A code of -1 gets
    the fallback list. One request spends much of its time here, so nothing is merged or copied.
    """
    if (is_unknown := codes < 0).any():
        lists = Links.stacked([fallback_list(model, listing), lists])
    if len(codes) > 1:
        lists = lists.rows(np.unique(codes, return_inverse=True)[1])
    owners, items = lists.owners, lists.items
    columns = [
        *(asked.take(owners), model.typed_items.take(items)),
        *(lists.places + 1, lists.weights.astype(np.float64)),
        *([] if model.titles is None else [model.titles.take(items)]),
        is_unknown[owners],
    ]
    frame = _frame(columns, _labels(*names, model.titles is not None).view())
    frame.attrs = model.stamp._asdict()
    return frame


def _frame(columns: list[Any], labels: "pd.Index") -> "pd.DataFrame":
    """Each column keeps its type. The usual constructor's checks take a tenth of a request."""
    import pandas as pd

    try:
        from pandas.api.internals import create_dataframe_from_blocks
    except ImportError:  # before pandas 3
        series = (pd.Series(column, dtype=column.dtype, copy=False) for column in columns)
        return pd.DataFrame(dict(zip(labels, series, strict=True)), copy=False)
    plain = np.ndarray, pd.arrays.NumpyExtensionArray
    blocks = [
        (np.asarray(column)[None] if type(column) in plain else column, np.array([place]))
        for place, column in enumerate(columns)
    ]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(columns[0])), labels)


@cache
def _labels(owner: str, item: str, is_titled: bool) -> "pd.Index":
    """Cached: making the labels would take a third of the time of a small frame."""
    import pandas as pd

    return pd.Index([owner, item, "rank", "score", *["title"] * is_titled, "fallback"])


def known(codes: Integers) -> Integers:
    """The distinct codes but -1, in ascending order."""
    codes = codes[codes >= 0]
    return codes if len(codes) < 2 else np.unique(codes)
