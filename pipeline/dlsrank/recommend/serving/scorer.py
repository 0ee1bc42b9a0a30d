"""Lists and scores for any users: the signals, and the two rankers that all users share.

Each step takes a whole batch of users through a compiled loop. One user is a batch of one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.serving.candidates import (
    CANDIDATES,
    Inputs,
    candidates,
    list_inputs,
    rating_inputs,
)
from dlsrank.recommend.serving.order import Order, Scored, Tier, discounts_of, held, tiered
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.signals.protocol import Features, ItemStats, Signal
from dlsrank.sparse.links import Links

LONGEST_HISTORY = 2048


@dataclass(frozen=True)
class Signals:
    """The first `n_items` codes are items that a list can hold."""

    stats: ItemStats
    n_items: int
    by_name: dict[str, Signal]

    @cached_property
    def listable(self) -> Floats:
        return (np.arange(self.stats.size) < self.n_items).astype(np.float32)

    def list_columns(self, users: Histories) -> list[Features]:
        users = users.latest(LONGEST_HISTORY)
        return [c for signal in self.by_name.values() for c in signal.for_lists(users, self.stats)]

    def banned(self, users: Histories) -> Links:
        """The items that cannot be listed: those seen, or with `include_seen` those sent back."""
        if not self.stats.objective.include_seen:
            return users.seen
        return users.seen.without(users.rated, self.stats.size)

    def discounts(self, allowed: Booleans) -> Floats:
        return discounts_of(allowed, self.stats.size)

    def candidates(self, columns: list[Features], banned: Links, allowed: Booleans) -> Links:
        is_limited = allowed.ndim > 1 or np.count_nonzero(allowed) < self.n_items
        limits = self.discounts(allowed) if is_limited else None
        return candidates(columns, banned, self.listable, limits)

    def list_inputs(self, users: Histories) -> tuple[Links, Inputs]:
        columns = self.list_columns(users)
        items = candidates(columns, self.banned(users), self.listable, None)
        return items, list_inputs(columns, items)

    def rating_inputs(self, users: Histories, items: Links) -> Inputs:
        users = users.latest(LONGEST_HISTORY)
        signals = [signal for signal in self.by_name.values() if hasattr(signal, "for_ratings")]
        columns = [c for signal in signals for c in signal.for_ratings(users, self.stats)]
        return rating_inputs(columns, items)


class Scorer(NamedTuple):
    """`lists` chooses among all items. `ratings` orders given ones by the user's liking."""

    signals: Signals
    lists: SharedRanker
    ratings: SharedRanker

    @property
    def stats(self) -> ItemStats:
        return self.signals.stats

    def recommend(
        self, users: Histories, top: int, allowed: Booleans, excluded: Links | None = None
    ) -> Links:
        """Best first, and short only if too few items are left. A longer list starts the same.

        A user's `excluded` items drop out of their list, and change nothing else in it.
        """
        order = self.order(users, allowed)

        def kept(items: Links) -> Links:
            size = self.stats.size
            return items if excluded is None else items.where(~held(excluded, items, size))

        scores = self.lists.score(list_inputs(order.columns, order.usual))
        ranked = kept(order.usual.weighted(scores)).highest(top, allowed)
        if (top > CANDIDATES or excluded is not None) and (ranked.counts < top).any():
            for step, more in enumerate(order.later_tiers()):
                ranked = Links.joined([ranked, kept(more)]).highest(top, allowed)
                if not step and (ranked.counts == top).all():  # the last tier comes in pieces
                    break
        return ranked

    def score(
        self,
        users: Histories,
        items: Links,
        allowed: Booleans | None = None,
        features: bool = False,
    ) -> Scored:
        """Each user's `items`, scored as `recommend` would, and with `features` the inputs too.

        Any code may be given, in any order and more than once. By default all items are `allowed`.
        """
        allowed = np.ones(self.signals.n_items, bool) if allowed is None else allowed
        return self.order(users, allowed).scored(items, features)

    def order(self, users: Histories, allowed: Booleans) -> Order:
        signals = self.signals
        columns, banned = signals.list_columns(users), signals.banned(users)
        usual = signals.candidates(columns, banned, allowed)
        return Order(self.lists, columns, usual, banned, allowed, self.stats.size)

    def rate(self, users: Histories, items: Links) -> Floats:
        return self.ratings.score(self.signals.rating_inputs(users, items))

    def rate_for_newcomer(self, items: Integers) -> Floats:
        """Scores for an unknown user, from how well all users rate the items."""
        inputs = self.signals.rating_inputs(self.stats.encoder.nobody(), Links.row(items))
        return np.asarray(inputs.values[0] + 1e-3 * self.stats.mean_gains[items].astype(np.float64))

    def contributions(self, user: Histories, items: Integers) -> Floats:
        """How much each entry of one user's history (rows) adds to each item's score (columns)."""
        wanted, size = Links.row(items), len(user.ratings)
        each = Links.tiled(items, size)
        contributions = np.zeros((size, len(items)), np.float32)
        together, singly = map(self.signals.list_columns, (user, user.singly()))
        for whole, parts in zip(together, singly, strict=True):
            if whole.share and whole.personal:
                unit = np.abs(np.atleast_2d(whole.at(wanted))[0]).max(initial=0) + 1e-9
                values = np.atleast_2d(parts.at(each))[0].reshape(size, len(items))
                contributions += whole.share / unit * values
        return contributions

    def reasons(self, user: Histories, items: Integers, count: int) -> Links:
        """For each item, the entries of one user's history that add most to its score."""
        size, added = len(user.ratings), self.contributions(user, items).T.ravel()
        rows = Links.tiled(np.arange(size), len(items), added)
        return rows.where(added > 0).highest(count, np.ones(size, bool))


class Newcomers(NamedTuple):
    """Stands in for the `scorer` of a model that is not live, for users of whom nothing is known.

    `ranking` has all items, by how many users have and like them.
    """

    scorer: Scorer
    ranking: Links

    def recommend(
        self, users: Histories, top: int, allowed: Booleans, excluded: Links | None = None
    ) -> Links:
        _, items, scores = self.ranking
        depth = top + (excluded.counts.max(initial=0) if excluded else 0)
        kept = np.flatnonzero(allowed[items[: 8 * depth]])
        kept = (kept if len(kept) >= depth else np.flatnonzero(allowed[items]))[:depth]
        lists = Links.row(items[kept], scores[kept]).rows(np.zeros(users.n_users, int))
        if excluded:
            lists = lists.where(~held(excluded, lists, self.scorer.stats.size))
        return lists.where(lists.places < top)

    def score(self, users: Histories, items: Links, allowed: Booleans, features: bool) -> Scored:
        found, gains = self.scorer.score(users, items, allowed, features), self.ranking.weights
        tiers = np.where(found.tiers < Tier.SEEN, np.int8(Tier.USUAL), found.tiers)
        own, cutoffs = self.scorer.stats.mean_gains[items.items], np.full(len(tiers), gains[-1])
        ties = np.zeros(self.scorer.stats.size, np.int32)
        ties[self.ranking.items] = np.arange(len(gains))
        scores = tiered(own, tiers, cutoffs)
        return Scored(scores, ties[items.items], tiers, cutoffs, own, found.features)


def best_of(scores: Floats, top: int, allowed: Booleans) -> Links:
    items = np.flatnonzero(allowed)
    items = items[np.argsort(-scores[items], kind="stable")[:top]]
    return Links.row(items, scores[items])
