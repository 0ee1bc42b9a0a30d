"""Filters for a split at a date. The cut comes first, so later events cannot affect training."""

from dataclasses import replace
from typing import Any

import numpy as np

from dlsrank.arrays import Booleans
from dlsrank.datasets.holdout import TEST, TRAIN, VALIDATION, Holdout, parts_at_dates
from dlsrank.datasets.ingest import as_store_in
from dlsrank.datasets.log.filters import CodedRatings, find_core
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.errors import InputError
from dlsrank.progress import say
from dlsrank.storage.ratings import RatingsChunk, RatingsStore
from dlsrank.storage.workspace import Workspace


def store_to_split(
    work: Workspace, source: Any, options: IngestOptions, holdout: Holdout
) -> RatingsStore:
    """`as_store_in`, for a job that will divide the store's `events` by `holdout`."""
    filters = options.filters
    if holdout.date is not None:
        options = replace(options, filters=Filters(since=filters.since, until=filters.until))
    store = as_store_in(work, source, options)
    if holdout.needs_times or (store.summed and store.summary.time_problem):  # times mark baskets
        store.require_times()
    if options.filters == filters:
        return store
    say("The filters apply after the cut, and count only the ratings that are trained on.")
    return _Filtered(store, filters, holdout)


class _Filtered(RatingsStore):
    """A store whose events are only seen (NaN) where a filter drops them.

    `min_rating` judges each period by itself. The k-core is that of the training period, and later
    periods keep its users and items. The summary and the codes are those of the whole store.
    """

    def __init__(self, store: RatingsStore, filters: Filters, holdout: Holdout) -> None:
        vars(self).update(vars(store))
        self._min_rating, self._holdout = filters.min_rating, holdout
        self._kept = np.ones(store.n_users, bool), np.ones(store.n_items, bool)
        if filters.min_rating is not None and store.implicit and not store.summed:
            raise InputError(f"{store.summary.source} has no ratings for --min-rating to act on.")
        least = filters.min_user_ratings, filters.min_item_ratings
        pairs = event_dataset(self).map(self._training_pairs)
        core = find_core(pairs, (store.n_users, store.n_items), least)
        if not core.user_counts.any():
            raise InputError(
                f"No rating of {store.summary.source} before the date passes the filters. "
                "Loosen them, or give a later --date."
            )
        # A limit of 1 is no filter, so newcomers and new items stay.
        users, items = ((counts > 0) | (n == 1) for counts, n in zip(core, least, strict=True))
        self._kept = users, items

    def events(self, index: int) -> RatingsChunk:
        events, (users, items) = super().events(index), self._kept
        kept = users[events.users] & items[events.items]
        if self._min_rating is not None:
            for part in TRAIN, VALIDATION, TEST:
                period = events.take(rows := self._within(part, events))
                passes = period.merged(self.summed).ratings >= self._min_rating
                kept[rows] &= passes[np.cumsum(period.pair_starts()) - 1]
        return events._replace(ratings=np.where(kept, events.ratings, np.nan))

    def _within(self, part: int, events: RatingsChunk) -> Booleans:
        return np.asarray(parts_at_dates(events, self._holdout) == part)

    def _training_pairs(self, events: RatingsChunk) -> CodedRatings:
        pairs = events.take(self._within(TRAIN, events)).merged(self.summed).rated()
        return CodedRatings(pairs.users, pairs.items)
