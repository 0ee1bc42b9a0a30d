"""Simple recommenders that the lists should beat. They learn from the same events as the scorer."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.cluster.handover import fetched, left
from dlsrank.cluster.tasks import shared
from dlsrank.recommend.fitting.learning import Learning, handover_for
from dlsrank.recommend.fitting.shards import Band, piece_weights
from dlsrank.recommend.fitting.source import Cuts, Source
from dlsrank.recommend.fitting.survey import survey
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.candidates import proposals
from dlsrank.recommend.serving.rules import Listing
from dlsrank.recommend.serving.scorer import LONGEST_HISTORY, Signals
from dlsrank.recommend.signals.ease import Ease
from dlsrank.recommend.signals.protocol import (
    ItemStats,
    Later,
    Request,
    Training,
    best_overall,
    entries_per_item,
)
from dlsrank.sparse.links import Links, Spans
from dlsrank.storage.events import RatingsChunk

PERSONAL = "most_bought", "ease_on_head", "item_neighbours"
BASELINES = *PERSONAL, "recent_popularity", "popularity", "item_average"
_EASE_ITEMS = 4608  # more would take longer than the model's own training
_AVERAGE_PRIOR = 5  # ratings at the overall mean, so that one high rating cannot put an item first
_RECENT_SHARE = 0.1
_NEIGHBOURS = 8, 50, 4_000_000  # per user of an item, for an item, and in all
_PRIOR_USERS = 3
_REACH = 100  # entries either side in a history; all its pairs would cost more, and do no better


class Overall(NamedTuple):
    """One order for all users. `ranks` fall along `order` from 1 towards 0, and have no ties."""

    values: Floats
    ranks: Floats
    order: Integers

    @classmethod
    def of(cls, values: Floats) -> Self:
        order = np.argsort(-values, kind="stable").astype(np.int32)
        return cls(values, (1 - np.argsort(order) / len(order)).astype(np.float32), order)

    def lists(self, request: Request) -> Links:
        return best_overall(self.ranks, self.order, request).descending()


class Baselines(NamedTuple):
    """Those that apply: recent popularity needs times, and most bought needs `include_seen`."""

    overall: dict[str, Overall]
    neighbours: Links
    ease: Ease | None
    repeats: bool

    @classmethod
    def learn(cls, source: Source, stats: ItemStats, folder: str, held: bool = False) -> Self:
        """`held` is as in `fit_scorer`."""
        with handover_for(source, folder) as handover:
            learning = Learning(Objective(), surveyed := survey(source), handover)
            with learning.training_on(source) as training:
                counts = training.stats.counts.astype(np.float64)
                head = Ease.of_head(training, _EASE_ITEMS) if counts.any() else None
                learned = learning.results([_cosines(training), head])
            neighbours, ease = map(left if held else fetched, learned)
        since = surveyed.date_before(_RECENT_SHARE) if stats.timed else np.inf
        keys = shared("item keys", source.item_keys)
        sums, recent = source.events.reduce("averages", _item_sums, source.cuts, keys, since)
        prior = _AVERAGE_PRIOR * sums.sum() / max(counts.sum(), 1)
        values = {"popularity": counts, "item_average": (sums + prior) / (counts + _AVERAGE_PRIOR)}
        if stats.timed:
            values["recent_popularity"] = recent + counts / (counts.max() + 1)
        overall = {name: Overall.of(scores) for name, scores in values.items()}
        return cls(overall, neighbours, ease, stats.objective.include_seen)

    def refreshed(self, stats: ItemStats, recent: Floats) -> "Baselines":
        """For a later period of a replay, in which the catalogue's items have `recent` values."""
        values = {
            "popularity": stats.counts.astype(np.float64),
            "item_average": stats.padded(self.overall["item_average"].values),
            "recent_popularity": np.pad(recent, (0, stats.size - len(recent))),
        }
        overall = {name: Overall.of(scores) for name, scores in values.items()}
        ease = self.ease and self.ease._replace(places=stats.padded(self.ease.places))
        return self._replace(overall=overall, neighbours=stats.padded(self.neighbours), ease=ease)

    @property
    def names(self) -> list[str]:
        present = {*self.overall, "ease_on_head", "item_neighbours"}
        if self.repeats:
            present.add("most_bought")
        return [name for name in BASELINES if name in present]

    def for_visitors(self, signals: Signals, listing: Listing) -> dict[str, Links]:
        nobody = signals.stats.encoder.nobody()

        def ask(name: str, _: Integers, top: int, allowed: Booleans) -> Links:
            return self.recommend(name, signals, nobody, top, allowed)

        return {name: listing.lists(partial(ask, name), 1) for name in self.names}

    def recommend(
        self, name: str, signals: Signals, users: Histories, top: int, allowed: Booleans
    ) -> Links:
        """Best first. Popular items fill a personal list that would be short."""
        request = Request(top, signals.discounts(allowed), signals.banned(users))
        if name in self.overall:
            return self.overall[name].lists(request)
        popular = self.overall["popularity"]
        if name == "most_bought":
            ties = 1e-3 * popular.ranks[users.events.items]
            found = users.events.weighted(1 + ties).strongest(*request)
        elif name == "ease_on_head" and self.ease:
            found = proposals([self.ease.scores(users.latest(LONGEST_HISTORY))], request)
        else:
            found = users.latest(LONGEST_HISTORY).rated.times(self.neighbours, *request)
        rest = popular.lists(request).without(found, len(popular.ranks))
        filled = Links.joined([found.descending(), rest])
        return filled.where(filled.places < top)


def _item_sums(
    events: RatingsChunk, cuts: Cuts, item_keys: Integers, since: float
) -> tuple[Floats, Floats]:
    """Each item's sum of ratings, and its users from the time `since` on."""
    kept = cuts.split(events, item_keys)[0].merged(cuts.summed).rated()
    recent = kept.items[:0]
    if kept.times is not None:
        recent = kept.items[(kept.times >= since) & ((kept.ratings > 0) | (not cuts.summed))]
    size = len(item_keys)
    sums, users = np.bincount(kept.items, kept.ratings, size), np.bincount(recent, minlength=size)
    return sums.astype(np.float64), users.astype(np.float64)


def _cosines(training: Training) -> Later:
    """Each item's nearest others by their users. The prior keeps chance pairs of rare items low."""
    counts = training.stats.counts
    scales = ((counts + _PRIOR_USERS) ** -0.5).astype(np.float32)
    kept = entries_per_item(counts, *_NEIGHBOURS)
    sums = training.cooccurrences("item cosines", _nearby, kept, scales)
    return training.run("item cosines", _scaled, sums, scales)


def _scaled(sums: list[Links], scales: Floats) -> Links:
    return Links.stacked(sums).scaled(scales, scales)


def _nearby(band: Band, rows: Integers, pieces: Integers) -> tuple[Floats | float, Spans]:
    return piece_weights(band.pieces)[pieces], band.window(rows, pieces, _REACH)
