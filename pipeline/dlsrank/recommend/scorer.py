"""Lists and scores for any user: the item signals, and the two rankers that all users share."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.recommend.histories import History
from dlsrank.recommend.profile import SIGNALS, Profile
from dlsrank.recommend.signals import ItemSignals
from dlsrank.storage.records import StoredAs
from dlsrank.training.model import Model

_SQUASH = 1.5  # standard deviations past which a signal counts logarithmically
_STEP = 1e-4  # between the scores of items that follow the candidates


class SharedRanker(NamedTuple):
    """The `lead` signal times `slope`, plus a kernel ranker's correction from all the signals.

    Regularization thus shrinks it towards the lead signal, which also stands alone where there
    was too little to learn from. The correction fades for users whose activity is under
    `least_activity`, as it saw hardly any like them.
    """

    lead: str
    slope: float
    least_activity: float
    centre: Annotated[Floats, StoredAs("signal-centre")]
    spread: Annotated[Floats, StoredAs("signal-spread")]
    correction: Annotated[Model | None, StoredAs("")]

    def points(self, signals: Floats) -> Floats:
        return np.asarray(_SQUASH * np.arcsinh((signals - self.centre) / (_SQUASH * self.spread)))

    def score(self, signals: Floats) -> Floats:
        scores = self.slope * signals[:, SIGNALS.index(self.lead)].astype(np.float64)
        if self.correction is not None:
            shortfall = (self.least_activity - signals[:, SIGNALS.index("activity")]).clip(min=0)
            scores += np.exp(-2 * shortfall) * self.correction.predict(self.points(signals))
        return scores


class Ranked(NamedTuple):
    """Item codes, best first."""

    items: Integers
    scores: Floats


class Scorer(NamedTuple):
    """`lists` chooses among unseen items. `ratings` orders given ones by the user's liking."""

    known: ItemSignals
    lists: SharedRanker
    ratings: SharedRanker

    def profile(self, history: History) -> Profile:
        return Profile(self.known, history)

    def recommend(self, profile: Profile, top: int, allowed: Booleans) -> Ranked:
        """Short only if too few items are allowed and unrated. A longer list starts the same."""
        items = profile.candidates(allowed)
        scores = self.lists.score(profile.signals(items))
        order = np.argsort(-scores, kind="stable")[:top]
        if top <= len(items) or not len(items):
            return Ranked(items[order], scores[order])
        more = profile.beyond(allowed, items, top - len(items))
        lower = scores.min() - _STEP * np.arange(1, len(more) + 1)
        return Ranked(np.concatenate([items[order], more]), np.concatenate([scores[order], lower]))

    def rate(self, profile: Profile, items: Integers) -> Floats:
        return self.ratings.score(profile.signals(items))

    def recommend_to_newcomer(self, top: int, allowed: Booleans) -> Ranked:
        """The items that most users rate, and rate well."""
        return best_of(self.known.appeal, top, allowed)

    def rate_for_newcomer(self, items: Integers) -> Floats:
        return self.known.taste.biases[items] + 1e-3 * self.known.appeal[items].astype(np.float64)


def best_of(scores: Floats, top: int, allowed: Booleans) -> Ranked:
    items = np.flatnonzero(allowed)
    items = items[np.argsort(-scores[items], kind="stable")[:top]]
    return Ranked(items, scores[items].astype(np.float64))


def list_columns(lists: Iterable[Ranked]) -> tuple[Integers, Integers, Integers, Floats]:
    """For each row of these lists: the list's number, the item, its rank from 1 and its score."""
    items, scores = zip(*lists, strict=True)
    sizes = np.array([len(listed) for listed in items])
    owners = np.repeat(np.arange(len(sizes)), sizes)
    ranks = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners] + 1
    return owners, np.concatenate(items), ranks, np.concatenate(scores)
