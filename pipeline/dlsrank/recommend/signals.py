"""What is known of the items, and the signals that it gives for one user."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self, get_type_hints

import numpy as np

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.recommend.companions import Companions
from dlsrank.recommend.histories import History, Shard
from dlsrank.recommend.reach import Reach
from dlsrank.recommend.scale import RatingScale, standings
from dlsrank.recommend.selection import highest
from dlsrank.recommend.taste import Taste, preferences

SIGNALS = (
    "reach",
    "relative reach",
    "sharper reach",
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
_POPULARITY_WEIGHT = 0.05
_RECENT_RATINGS = 5.0
_TINY = 1e-6


class ItemSignals(NamedTuple):
    """Arrays by item code. One more code, the last, stands for any item that is unknown.

    `appeal` is an item's gain summed over its raters, a user. `places` locate items in `head`.
    """

    scale: RatingScale
    counts: Integers
    appeal: Floats
    head: Integers
    places: Integers
    ridge: float
    reach: Reach
    sharper_reach: Reach
    companions: Companions
    taste: Taste

    def to_arrays(self) -> dict[str, Array]:
        return _flattened(self)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        signals: Self = _rebuilt(cls, arrays)
        return signals


class Profile:
    """One user, seen through the item signals. Nothing in it depends on other users' profiles."""

    def __init__(self, known: ItemSignals, history: History) -> None:
        self._known, self._history = known, history
        offsets = np.array([0, len(history.items)])
        standing, means, spreads = standings(offsets, known.scale.score(history.ratings))
        self._user = Shard(offsets, history.items, known.scale.gain(history.ratings), standing)
        self._mean, self._spread = means[0], spreads[0]
        residuals = standing - known.taste.biases[history.items]
        self._offset = residuals.mean()
        self._surprises = residuals - self._offset

        places = known.places[history.items]
        self._rated_head = places[places >= 0], self._user.gains[places >= 0]
        self._reach = known.reach.scores(*self._rated_head)
        self._companions = known.companions.spread(history.items, self._companion_values())

    def candidates(self, allowed: Booleans) -> Integers:
        """The allowed, unrated items that are worth the list ranker's time."""
        open_items = self._open(allowed)
        by_reach = self._best_in_head(open_items, BY_REACH)
        open_items[by_reach] = False
        wanted = BY_REACH + BY_COMPANIONS - len(by_reach)
        closeness = self._companions[:, 0] + _TINY * self._known.appeal
        closeness[~open_items] = -1
        return np.concatenate([by_reach, highest(closeness, wanted, -1.0)])

    def beyond(self, allowed: Booleans, taken: Integers, count: int) -> Integers:
        """The next best items, for a list that is longer than the candidates."""
        open_items = self._open(allowed)
        open_items[taken] = False
        items = np.flatnonzero(open_items)
        return items[np.argsort(-self._interest(items), kind="stable")[:count]]

    def signals(self, items: Integers) -> Floats:
        """A row for each item, and a column for each of `SIGNALS`."""
        known = self._known
        leaders = self._best_in_head(self._open(known.places >= 0), 10)
        typical = self._interest(leaders).sum() / 10 + 1e-3
        usual = self._companions[leaders, :2].sum(axis=0) / 10 + 1e-3
        places, interest = known.places[items], self._interest(items)
        sharper = known.sharper_reach.scores(*self._rated_head) - self._reach
        companions = self._companions[items]
        columns = (
            interest,
            interest / typical,
            np.where(places >= 0, sharper[places], 0) / typical,
            *np.log(0.05 + companions[:, :2] / usual).T,
            companions[:, 2] / (companions[:, 0] + 0.1),
            *self._taste_signals(items),
            np.full(len(items), np.log(len(self._surprises))),
        )
        return np.array(columns, np.float32).T

    def reasons(self, items: Integers, count: int) -> list[Integers]:
        """For each item, the rows of the history that did most to bring it up."""
        known, rated = self._known, self._history.items
        rows, columns = known.places[rated], known.places[items]
        weights = known.reach.unit * known.reach.steps[np.ix_(rows, columns)]
        weights *= (rows >= 0)[:, None] & (columns >= 0)
        weights += 0.1 * known.companions.between(rated, items)
        weights *= self._user.gains[:, None]
        return [highest(np.ascontiguousarray(column), count, 0.0) for column in weights.T]

    def _open(self, allowed: Booleans) -> Booleans:
        open_items = allowed.copy()
        open_items[self._history.items] = False
        return open_items

    def _best_in_head(self, open_items: Booleans, count: int) -> Integers:
        head = self._known.head
        return head[highest(np.where(open_items[head], self._head_interest, -np.inf), count, -1e30)]

    @cached_property
    def _head_interest(self) -> Floats:
        return self._interest(self._known.head)

    def _interest(self, items: Integers) -> Floats:
        """Reach, with a little of popularity and companions to decide where it says nothing."""
        known, places = self._known, self._known.places[items]
        rest = _POPULARITY_WEIGHT * known.appeal[items] + 0.01 * self._companions[items, 0]
        return np.where(places >= 0, self._reach[places], 0) + rest

    def _companion_values(self) -> Floats:
        gains = self._user.gains
        age = np.arange(len(gains), dtype=np.float32)[::-1] * self._history.timed
        return np.column_stack([gains, gains * np.exp(-age / _RECENT_RATINGS), self._surprises])

    def _taste_signals(self, items: Integers) -> tuple[Floats, ...]:
        known, taste, cut = self._known, self._known.taste, self._known.taste.audience_rank
        factors = taste.factors[items]
        if self._history.learned:
            rated = taste.without_own(self._user, known.counts)
        else:
            rated = taste.factors[self._history.items]
        likeness = _unit(factors[:, :cut]) @ _unit(rated[:, :cut]).T
        nearness = np.exp(6 * likeness)
        centre = rated.mean(axis=0)
        rated -= centre
        factors -= centre
        weights, biases = preferences(rated, self._surprises), taste.biases[items]
        smooth, sharp = weights @ factors.T
        return (
            biases + smooth,
            sharp - smooth,
            factors[:, cut:-1] @ weights[0, cut:-1],
            self._mean + self._spread * (biases + smooth + self._offset),
            biases,
            taste.expected[items],
            np.log1p(known.counts[items]),
            likeness.max(axis=1),
            nearness @ self._surprises / (nearness.sum(axis=1) + 20),
        )


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.sqrt(np.einsum("ik,ik->i", rows, rows)) + _TINY)[:, None])


def _flattened(record: Any, prefix: str = "") -> dict[str, Array]:
    arrays = {}
    for name, value in record._asdict().items():
        if isinstance(value, tuple):
            arrays |= _flattened(value, f"{prefix}{name}-")
        else:
            arrays[prefix + name] = np.atleast_1d(value)
    return arrays


def _rebuilt(kind: Any, arrays: Mapping[str, Array], prefix: str = "") -> Any:
    values = []
    for name, field in get_type_hints(kind).items():
        if hasattr(field, "_fields"):
            values.append(_rebuilt(field, arrays, f"{prefix}{name}-"))
        else:
            array = arrays[prefix + name]
            values.append(array.item() if field in (int, float) else array)
    return kind(*values)
