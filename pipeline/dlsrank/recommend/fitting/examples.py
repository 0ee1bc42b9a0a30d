"""The rankers' training rows: inputs from the events that are kept, labels from those held out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.hashing import scramble
from dlsrank.recommend.fitting.source import Cuts
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.serving.candidates import Inputs
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import ItemStats
from dlsrank.rows import Rows, join_rows
from dlsrank.solvers.ranks import ranks_within
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk

_SEEN_LABEL = 0.1  # of a candidate that the user went on to rate, but not highly
_SURE_PLACES = 12  # further down, a candidate with no label is drawn with a chance of this / place
_MOST_RATED = 100  # rows per user for the rating ranker


class InputLayout(NamedTuple):
    """The names of a ranker's inputs, and the place of the one that `is_activity`."""

    names: list[str]
    activity_row: int


class Examples(NamedTuple):
    """Rows for each ranker, with a user as a group, and the layout of their inputs."""

    rows: dict[str, list[Rows]]
    layouts: dict[str, InputLayout]

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> Self:
        """Of parts with the same inputs, as one block for each ranker."""
        rows = {r: _one_block([b for part in parts for b in part.rows[r]]) for r in parts[0].rows}
        return cls(rows, {name: layout for part in parts for name, layout in part.layouts.items()})


def draw_examples(
    chunk: Dataset[RatingsChunk], cuts: Cuts, load: Callable[[], Signals], least_liked: float
) -> list[Examples]:
    """For the users of a chunk who have held-out events. `load` gives these `cuts`' signals."""
    signals = load()
    kept, held = cuts.split(next(chunk.blocks()), signals.stats.encoder.item_keys)
    return [examples_of(kept, held, signals, least_liked)]


def examples_of(
    kept: RatingsChunk, held: RatingsChunk, signals: Signals, least_liked: float
) -> Examples:
    """Both chunks have the same users. Only a live model learns from those with no `kept` event."""
    stats, rows, layouts = signals.stats, dict[str, list[Rows]](lists=[], ratings=[]), {}
    held = held.merged(stats.encoder.summed)
    is_labelled = (held.counts > 0) & ((kept.counts > 0) | stats.is_live)
    labelled = np.flatnonzero(is_labelled & bool(signals.by_name))
    sure = _SURE_PLACES * (1 + stats.is_live)  # its first guess is rougher
    for batch, users in stats.encoder.batches(kept, labelled):
        truth = as_links(later := held.of_users(labelled[batch]))
        items, inputs = signals.list_inputs(users)
        labels = truth.weighted(_labels(later, stats, least_liked)).at(items, stats.size)
        draws = _draws(items, later, stats)
        layouts["lists"] = InputLayout(inputs.names, inputs.activity_row)
        rows["lists"].append(_list_rows(items, inputs, labels, draws, sure))
        if stats.encoder.scale.varies and not stats.encoder.summed:  # counts are no opinions
            some = _draws(truth, later, stats) * truth.repeated(truth.counts) < _MOST_RATED
            rated = truth.where(some := some & ~np.isnan(later.ratings))
            inputs = signals.rating_inputs(users, rated)
            layouts["ratings"] = InputLayout(inputs.names, inputs.activity_row)
            rows["ratings"].append(_rating_rows(rated, inputs, later.ratings[some]))
    return Examples({ranker: _one_block(blocks) for ranker, blocks in rows.items()}, layouts)


def _one_block(blocks: list[Rows]) -> list[Rows]:
    """Or none if there is no row. Each block's groups stay apart from those of the others."""
    sizes = [np.diff(rows.centering.edges) for rows in blocks if rows.size]
    if not sizes:
        return []
    counts = np.concatenate(sizes)
    return [join_rows(blocks)._replace(groups=np.arange(len(counts)).repeat(counts))]


def _labels(later: RatingsChunk, stats: ItemStats, least_liked: float) -> Floats:
    """When predicting each user's next items, the sooner ones count more."""
    labels = np.where(later.ratings >= least_liked, 1.0, 0 if stats.encoder.summed else _SEEN_LABEL)
    if stats.objective.by != "time" or later.times is None:
        return labels
    turns = ranks_within(later.times, later.offsets) * later.counts.repeat(later.counts)
    return np.asarray(labels * np.rint(turns + 0.5) ** -0.5)


def _draws(entries: Links, users: RatingsChunk, stats: ItemStats) -> Floats:
    """A uniform draw for each entry, which depends only on the ids of its user and item."""
    keys = entries.repeated(users.user_keys) ^ stats.encoder.item_keys[entries.items]
    return scramble(keys) / 2**64


def _list_rows(items: Links, inputs: Inputs, labels: Floats, draws: Floats, sure: int) -> Rows:
    """Rows weigh more near the top of a list, and a user with many labels counts less per label."""
    ranked = Links(items.offsets, np.arange(len(labels), dtype=np.int32), inputs.values[0])
    places = np.empty(len(labels))
    places[ranked.descending().items] = items.places
    chances = np.where(labels > 0, 1, np.minimum(1, sure / (places + 1)))
    totals = items.repeated(items.sums(labels))
    weights = (1 + places / 10) ** -0.5 / chances
    rows = Rows(inputs.values.T, labels / totals.clip(1) ** 0.5, items.owners, weights)
    return rows.take(np.flatnonzero((draws < chances) & (totals > 0)))


def _rating_rows(rated: Links, inputs: Inputs, ratings: Floats) -> Rows:
    """Labels near 1 make the softmax loss nearly LSRank's, on the ratings' ranks in a user."""
    ranks = ranks_within(ratings, rated.offsets)
    labels = (0.5 + ranks) / np.sqrt(rated.repeated(rated.counts))
    rows = Rows(inputs.values.T, labels, rated.owners, np.ones(len(ranks)))
    return rows.take(np.flatnonzero(rated.repeated(rated.sums(ranks != 0.5)) > 0))
