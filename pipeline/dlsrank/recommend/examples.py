"""The rankers' training rows: inputs from the events that are kept, labels from those held out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.hashing import scramble
from dlsrank.recommend.candidates import Inputs
from dlsrank.recommend.histories import as_links, of_users
from dlsrank.recommend.links import Links
from dlsrank.recommend.scorer import Signals
from dlsrank.recommend.source import Cuts
from dlsrank.rows import Rows, join_rows
from dlsrank.solvers.ranks import ranks_within
from dlsrank.storage.events import RatingsChunk

SEEN_LABEL = 0.1  # of a candidate that the user went on to rate, but not highly
SURE_PLACES = 12  # further down, a candidate with no label is drawn with a chance of this / place
TILT, NORM = 0.5, 0.5
SOONER = 0.5
_MOST_RATED = 100  # rows per user for the rating ranker


class Examples(NamedTuple):
    """Rows for each ranker, with a user as a group, and the names of their inputs."""

    rows: dict[str, list[Rows]]
    names: dict[str, list[str]]


def draw_examples(
    chunk: Dataset[RatingsChunk], cuts: Cuts, load: Callable[[], Signals], least_liked: float
) -> Examples:
    """For the users of a chunk who have held-out events. `load` must be of the same `cuts`."""
    signals, drawn = load(), Examples({"lists": [], "ratings": []}, {})
    if not signals.by_name:
        return drawn
    reading = signals.facts.reading
    kept, held = cuts.split(next(chunk.blocks()), reading.item_keys)
    held = held.merged(cuts.summed)
    labelled = np.flatnonzero((held.counts > 0) & (kept.counts > 0))
    for batch, users in reading.batches(kept, labelled):
        truth = as_links(later := of_users(held, labelled[batch]))
        items, inputs = signals.list_inputs(users)
        labels = np.where(later.ratings >= least_liked, 1, 0 if cuts.summed else SEEN_LABEL)
        if signals.facts.aim.by == "time" and later.times is not None:
            turns = np.rint(
                ranks_within(later.times, later.offsets) * truth.repeated(truth.counts) + 0.5
            )
            labels = labels * turns**-SOONER
        labels = truth.weighted(labels).at(items, signals.facts.size)
        draws = scramble(items.repeated(later.user_keys) ^ reading.item_keys[items.items]) / 2**64
        drawn.names["lists"] = inputs.names
        drawn.rows["lists"].append(_list_rows(items, inputs, labels, draws, batch.start))
        if reading.scale.varies:
            draws = (
                scramble(truth.repeated(later.user_keys) ^ reading.item_keys[truth.items]) / 2**64
            )
            some = (draws * truth.repeated(truth.counts) < _MOST_RATED) & ~np.isnan(later.ratings)
            rated = truth.where(some)
            inputs = signals.rating_inputs(users, rated)
            drawn.names["ratings"] = inputs.names
            drawn.rows["ratings"].append(
                _rating_rows(rated, inputs, later.ratings[some], batch.start)
            )
    return drawn._replace(
        rows={name: [join_rows(own)] if own else [] for name, own in drawn.rows.items()}
    )


def _list_rows(items: Links, inputs: Inputs, labels: Floats, draws: Floats, first: int) -> Rows:
    """Rows weigh more near the top of a list, and a user with many labels counts less per label."""
    ranked = Links(items.offsets, np.arange(len(labels), dtype=np.int32), inputs.values[0])
    places = np.empty(len(labels))
    places[ranked.descending().items] = items.places
    chances = np.where(labels > 0, 1, np.minimum(1, SURE_PLACES / (places + 1)))
    totals = items.repeated(items.sums(labels))
    weights = (1 + places / 10) ** -TILT / chances
    rows = Rows(inputs.values.T, labels / totals.clip(1) ** NORM, items.owners + first, weights)
    return rows.take(np.flatnonzero((draws < chances) & (totals > 0)))


def _rating_rows(rated: Links, inputs: Inputs, ratings: Floats, first: int) -> Rows:
    """Labels near 1 make the softmax loss nearly LSRank's, on the ratings' ranks in a user."""
    ranks = ranks_within(ratings, rated.offsets)
    labels = (0.5 + ranks) / np.sqrt(rated.repeated(rated.counts))
    rows = Rows(inputs.values.T, labels, rated.owners + first, np.ones(len(ranks)))
    return rows.take(np.flatnonzero(rated.repeated(rated.sums(ranks != 0.5)) > 0))
