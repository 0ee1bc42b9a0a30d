"""Filters for a split at a date. The cut comes first, so later events cannot affect training."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dlsrank.arrays import Array, Booleans
from dlsrank.datasets.holdout import TEST, TRAIN, VALIDATION, Holdout, parts_at_dates
from dlsrank.datasets.ingest import as_store_in
from dlsrank.datasets.log.filters import CodedRatings, find_core
from dlsrank.datasets.log.sources import event_dataset
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.errors import InputError
from dlsrank.progress import say
from dlsrank.storage.ratings import RatingsChunk, RatingsStore, StoredChunk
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
        pairs = event_dataset(self).map(_training_pairs, holdout, store.summed)
        core = find_core(pairs, (store.n_users, store.n_items), least)
        if not core.user_counts.any():
            raise InputError(
                f"No rating of {store.summary.source} before the date passes the filters. "
                "Loosen them, or give a later --date."
            )
        # A limit of 1 is no filter, so newcomers and new items stay.
        users, items = ((counts > 0) | (n == 1) for counts, n in zip(core, least, strict=True))
        self._kept = users, items

    def at(self, index: int) -> StoredChunk:
        chunk, (users, items) = super().at(index), self._kept
        own = users[chunk.parts.first : chunk.parts.stop]
        how = own, np.packbits(items), self._min_rating, self._holdout, self.summed
        return chunk._replace(sift=partial(_sifted, *how))


def _sifted(
    users: Booleans,
    item_bits: Array,
    min_rating: float | None,
    holdout: Holdout,
    summed: bool,
    events: RatingsChunk,
) -> RatingsChunk:
    kept = users.repeat(events.counts) & np.unpackbits(item_bits).view(bool)[events.items]
    if min_rating is not None:
        for part in TRAIN, VALIDATION, TEST:
            period = events.take(rows := parts_at_dates(events, holdout) == part)
            passes = period.merged(summed).ratings >= min_rating
            kept[rows] &= passes[np.cumsum(period.pair_starts()) - 1]
    return events._replace(ratings=np.where(kept, events.ratings, np.nan))


def _training_pairs(events: RatingsChunk, holdout: Holdout, summed: bool) -> CodedRatings:
    pairs = events.take(parts_at_dates(events, holdout) == TRAIN).merged(summed).rated()
    return CodedRatings(pairs.users, pairs.items)
