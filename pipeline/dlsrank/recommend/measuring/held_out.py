"""The events that lists are judged on, for a sample of users that one machine can hold."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.hashing import seeded
from dlsrank.measures.conventions import Conventions
from dlsrank.measures.inputs import Groups
from dlsrank.measures.lists import ScoredItems, measure_lists
from dlsrank.recommend.histories import as_links
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk

MOST_USERS = 20_000  # they give an interval of about ±0.004 in NDCG


class HitRule(NamedTuple):
    """How events become hits, among `n_items`. At `most` so many users are drawn by the `seed`."""

    summed: bool
    include_seen: bool
    n_items: int
    seed: int
    most: int = MOST_USERS
    min_rating: float | None = None


class HeldOut(NamedTuple):
    """Some `users`, with a row of `events` for each item that a list could be judged on.

    Codes are those of the whole log. `had` counts the items in each user's history. `rows` counts
    the held-out events of all users who have a history, whether they were drawn or not.
    """

    users: Integers
    events: RatingsChunk
    had: Integers
    rows: int
    rule: HitRule

    @classmethod
    def of(cls, users: Integers, kept: RatingsChunk, held: RatingsChunk, how: HitRule) -> Self:
        had, held = kept.merged(how.summed).counts, held.rated()
        rows, held = int(held.counts[had > 0].sum()), held.merged(how.summed)
        if how.min_rating is not None:
            held = held.take(held.ratings >= how.min_rating)
        if not how.include_seen:
            held = held.take(as_links(kept).at(as_links(held), how.n_items) == 0)
        return cls(users, held._replace(times=None, kinds=None), had, rows, how)

    @classmethod
    def merged(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        users, events, had, rows, rules = zip(*parts, strict=True)
        joined = np.concatenate(users), RatingsChunk.stacked(events), np.concatenate(had)
        return cls(*joined, sum(rows), rules[0]).sample()

    @property
    def draws(self) -> Array:
        """Users are drawn in this order. It is the same in every period."""
        return seeded(self.events.user_keys, self.rule.seed, 2)

    def sample(self) -> "HeldOut":
        """Users with a history and visitors are drawn apart, so neither crowds the others out."""
        order, most = self.draws.argsort(), self.rule.most
        is_new = self.had[order] == 0
        return self.of_users(np.sort(np.append(order[is_new][:most], order[~is_new][:most])))

    def of_users(self, places: Integers) -> "HeldOut":
        events = self.events.of_users(places)
        return self._replace(users=self.users[places], events=events, had=self.had[places])

    def liked(self, least: float) -> Links:
        return as_links(self.events).where(self.events.ratings >= least)


def list_values(lists: Links, liked: Links, names: Sequence[str]) -> dict[str, Floats]:
    """Each user's figures, NaN if they liked nothing. The lists are in order, and -1 is no hit."""
    users = np.arange(len(liked.counts))
    listed = ScoredItems(Groups(lists.repeated(users), users), lists.items, -1.0 * lists.places)
    true = ScoredItems(Groups(liked.repeated(users), users), liked.items, np.ones(len(liked.items)))
    return measure_lists(listed, true, names, Conventions("binary"))
