"""One user, seen through the item signals: their candidates, and the signals of any item."""

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.recommend.histories import History, Shard
from dlsrank.recommend.scale import standings
from dlsrank.recommend.selection import highest
from dlsrank.recommend.signals import ItemSignals
from dlsrank.recommend.taste import preferences

SIGNALS = (
    "reach",
    "relative reach",
    "sharper reach",
    "strongest link",
    "companions",
    "recent companions",
    "companions' surprise",
    "taste",
    "sharper taste",
    "opinion taste",
    "predicted rating",
    "bias",
    "expected bias",
    "popularity",
    "nearest",
    "neighbours' surprise",
    "activity",
)
BY_REACH, BY_COMPANIONS = 80, 20
_APPEAL_WEIGHT = 0.05  # beside reach, so that popularity decides where reach says nothing
_RECENT_RATINGS = 5.0
_BLOCK_ITEMS = 1024
_TINY = 1e-6


class Profile:
    """From a history of one rating or more. An item's signals do not depend on the other items."""

    def __init__(self, known: ItemSignals, history: History) -> None:
        self._known, self._rated = known, history.items
        self._gains = gains = known.scale.gain(history.ratings)
        self._taste = _TasteFit(known, history, gains)
        age = np.arange(len(gains), dtype=np.float32)[::-1] * history.timed
        recent = gains * np.exp(-age / _RECENT_RATINGS)
        self._values = np.array([gains, recent, self._taste.surprises])

        self._places = places = known.places[history.items]
        rated_head = places[places >= 0]
        self._reach = known.reach.scores(rated_head, gains[places >= 0])
        self._unseen_reach = self._reach + _APPEAL_WEIGHT * known.appeal[known.head]
        self._unseen_reach[rated_head] = -np.inf
        # The ten best by reach set the units, so that signals compare across users.
        leaders = highest(self._unseen_reach, 10, 0.0)
        self._unit = self._unseen_reach[leaders].sum() / 10 + 1e-3
        links = known.companions.between(history.items, known.head[leaders])
        self._companion_units = self._values[:2] @ links.sum(axis=1) / 10 + 1e-3

    def candidates(self, allowed: Booleans) -> Integers:
        """The allowed, unrated items that are worth the list ranker's time."""
        by_reach = self._by_reach(allowed, BY_REACH)
        wanted = BY_REACH + BY_COMPANIONS - len(by_reach)
        return np.concatenate([by_reach, highest(self._closeness(allowed, by_reach), wanted, 0.0)])

    def beyond(self, allowed: Booleans, taken: Integers, count: int) -> Integers:
        """The next best items, for a list that is longer than the candidates."""
        closeness = self._closeness(allowed, taken)
        items = np.flatnonzero(closeness)
        keys = self._reach_of(items) + _APPEAL_WEIGHT * self._known.appeal[items]
        return items[np.argsort(-keys - 0.01 * closeness[items], kind="stable")[:count]]

    def signals(self, items: Integers) -> Floats:
        """A row for each item, and a column for each of `SIGNALS`."""
        distinct, rows = np.unique(items.astype(np.int32), return_inverse=True)
        table = np.empty((len(SIGNALS), len(distinct)), np.float32)
        for start in range(0, len(distinct), _BLOCK_ITEMS):
            block = slice(start, start + _BLOCK_ITEMS)
            table[:, block] = self._columns(distinct[block])
        return table.T[rows]

    def reason(self, item: int, count: int, among: Booleans) -> Integers:
        """The rows of the history, `among` some, that did most to bring an item up."""
        known, target = self._known, np.array([item], np.int32)
        weights = known.reach.between(self._places, known.places[target])
        weights += 0.1 * known.companions.between(self._rated, target)
        return highest(weights[:, 0] * self._gains * among, count, 0.0)

    def _columns(self, items: Integers) -> tuple[Floats, ...]:
        known, reach = self._known, self._reach_of(items)
        links = known.sharper_reach.between(self._places, known.places[items])
        links *= self._gains[:, None]
        companions = self._values @ known.companions.between(self._rated, items)
        lifted = reach + _APPEAL_WEIGHT * known.appeal[items]
        return (
            lifted,
            lifted / self._unit,
            (links.sum(axis=0) - reach) / self._unit,
            links.max(axis=0) / self._unit,
            *np.log(0.05 + companions[:2] / self._companion_units[:, None]),
            companions[2] / (companions[0] + 0.1),
            *self._taste.columns(items),
            np.full(len(items), np.log(len(self._rated))),
        )

    def _reach_of(self, items: Integers) -> Floats:
        places = self._known.places[items]
        return np.asarray(self._reach[places] * (places >= 0))

    def _by_reach(self, allowed: Booleans, count: int) -> Integers:
        head = self._known.head
        return head[highest(np.where(allowed[head], self._unseen_reach, -np.inf), count, -1e30)]

    def _closeness(self, allowed: Booleans, taken: Integers) -> Floats:
        """By companions and then popularity; 0 just for the items that cannot be listed."""
        closeness = _TINY * self._known.appeal
        closeness += _TINY**2
        self._known.companions.add_scores(closeness, self._rated, self._gains)
        closeness *= allowed
        closeness[self._rated] = closeness[taken] = 0
        return closeness


class _TasteFit:
    """A user's own LSRank, on their standings less the items' biases."""

    def __init__(self, known: ItemSignals, history: History, gains: Floats) -> None:
        self._known, taste, size = known, known.taste, len(gains)
        offsets = np.array([0, size])
        standing, means, spreads = standings(offsets, known.scale.score(history.ratings))
        residuals = standing - taste.biases[history.items]
        offset = residuals.sum() / size
        self.surprises = residuals - offset
        self._level, self._spread = means[0] + spreads[0] * offset, spreads[0]
        if history.learned:
            rated = taste.without_own(Shard(offsets, history.items, gains, standing), known.counts)
        else:
            rated = taste.factors[history.items]
        self._audiences = _unit(rated[:, : taste.audience_rank])
        self._centre = np.full(size, 1 / size, np.float32) @ rated
        rated -= self._centre
        self._weights = preferences(rated, self.surprises)

    def columns(self, items: Integers) -> tuple[Floats, ...]:
        taste, cut = self._known.taste, self._known.taste.audience_rank
        factors, biases = taste.factors[items], taste.biases[items]
        nearness = self._audiences @ _unit(factors[:, :cut]).T
        nearest = nearness.max(axis=0)
        nearness *= 6
        np.exp(nearness, out=nearness)
        factors -= self._centre
        smooth, sharp = self._weights @ factors.T
        return (
            biases + smooth,
            sharp - smooth,
            factors[:, cut:-1] @ self._weights[0, cut:-1],
            self._level + self._spread * (biases + smooth),
            biases,
            taste.expected[items],
            np.log1p(self._known.counts[items]),
            nearest,
            self.surprises @ nearness / (nearness.sum(axis=0) + 20),
        )


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.sqrt(np.vecdot(rows, rows)) + _TINY)[:, None])
