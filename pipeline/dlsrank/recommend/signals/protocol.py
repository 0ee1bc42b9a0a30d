"""What a signal is: something learned from all users that tells how well an item suits one.

Each other file here holds one, as `SIGNAL`. A model stores those that its data could feed, under
their files' names. So a new signal is one new file, and changes no format.
"""

import pkgutil
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.errors import StoreError
from dlsrank.recommend import signals
from dlsrank.recommend.fitting.shards import Shard
from dlsrank.recommend.histories import Histories, HistoryEncoder
from dlsrank.recommend.objective import Objective
from dlsrank.sparse.links import Links, Spans, strongest_sums

_PROPOSING = 64  # entries of a row that propose candidates, while all of them score those


class ItemStats(NamedTuple):
    """What every signal may use. Arrays go by item code, and the last code is any unknown item.

    `counts` are users per item, and `mean_gains` are each item's gains, averaged over all users.
    """

    objective: Objective
    encoder: HistoryEncoder
    counts: Integers
    mean_gains: Floats
    timed: bool
    first_time: float
    last_time: float

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def sequential(self) -> bool:
        """Whether the aim is what comes next, so that the order of a history matters."""
        return self.timed and self.objective.by != "random"

    @property
    def duration(self) -> float:
        return self.last_time - self.first_time or 1.0


class Training(Protocol):
    """The users to learn from, wherever they are. `tags` are the catalogue's, by item."""

    stats: ItemStats
    tags: Links | None

    def total(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        """The sum of `function(shard, *arguments)` over all shards of users."""

    def by_items(
        self, name: str, function: Callable[..., Links], costs: Array, *arguments: object
    ) -> Callable[[], Links]:
        """The rows of `function(start, stop, *arguments)`, for runs of items. Call it for them."""

    def cooccurrences(
        self, name: str, spans: "SpansOf", kept: Integers, discounts: Floats
    ) -> Callable[[], Links]:
        """For each item, the `strongest_sums` of the gains in the spans around its occurrences."""

    def run(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        """A heavy step that cannot be divided, on a worker."""


class Change(NamedTuple):
    """The pairs of a user and an item that a batch of events has touched, `before` and `after` it.

    `stats` are up to date, and their `last_time` has moved on by the `elapsed` seconds.
    """

    stats: ItemStats
    before: Histories
    after: Histories
    elapsed: float
    tags: Links | None = None  # if the catalogue has changed


# From a shard, some of its rows and their pieces: what each row weighs, and its span.
SpansOf = Callable[[Shard, Integers, Integers], tuple[Floats | float, Spans]]


class Request(NamedTuple):
    """For `count` items per user, none of them `banned`, whose `discounts` are above 0."""

    count: int  # type: ignore[assignment]
    discounts: Floats
    banned: Links


class Features(NamedTuple):
    """Some inputs of the rankers for a batch of users, which are worked out together.

    `at` gives a row of values per name, for each user's items. `best` proposes candidates by the
    first of them, which has `share` of the say in choosing those, and in the ranker's first guess.
    A "relative" value is given as the logarithm of its ratio to what is usual among a user's
    candidates, and a "scaled" one as that ratio. `direct_weight` is explained in `SharedRanker`.
    """

    names: tuple[str, ...]
    at: Callable[[Links], Any]
    form: Literal["plain", "scaled", "relative"] = "plain"
    best: Callable[[Request], Links] | None = None
    share: float = 0.0
    direct_weight: float = 0.0
    personal: bool = True  # false if every user gets the same values, so they explain nothing


class Signal(Protocol):
    """A record, as `storage.records` stores them.

    One that is a sum over events may also have `updated(change: Change) -> Self`, for `update`.
    When that runs out of spare codes, it lengthens each field that has a row per code.
    """

    @classmethod
    def learn(cls, training: Training) -> Self | None:
        """Sum over the users and finish, or give `None` if the data cannot feed this signal."""

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterable[Features]:
        """What tells whether a user will choose an item, and like it."""

    def for_ratings(self, users: Histories, stats: ItemStats) -> Iterable[Features]:
        """What tells how a user would rate it."""


def signal_names() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(signals.__path__))
    return [name for name in names if name != "protocol"]


def signal_type(name: str) -> type[Signal]:
    if name not in signal_names():
        raise StoreError(f"The model uses the signal {name!r}, which is unknown. Upgrade dlsrank.")
    kind: type[Signal] = import_module(f"{signals.__name__}.{name}").SIGNAL
    return kind


def linked(
    name: str,
    weights: Links,
    links: Links,
    size: int,
    share: float = 0.0,
    direct_weight: float = 0.0,
) -> Features:
    """Σ weight_i links_ij over a user's entries i, for any of `size` items j."""

    def best(request: Request) -> Links:
        is_long = weights.counts.max(initial=0) > _PROPOSING
        proposing = weights.strongest(_PROPOSING, np.ones(size, np.float32)) if is_long else weights
        return proposing.times(links, *request)

    at = partial(weights.times_at, links, size=size)
    return Features((name,), at, "relative", best if share else None, share, direct_weight)


def by_item(name: str, values: Floats) -> Features:
    return Features((name,), lambda items: values[items.items], personal=False)


def by_user(name: str, values: Floats) -> Features:
    return Features((name,), lambda items: items.repeated(values))


def leading(name: str, values: Floats, order: Integers, share: float) -> Features:
    """Values above 0 that are the same for all users. `order` runs from the highest down."""
    best = partial(best_overall, values, order)
    return Features((name,), lambda items: values[items.items], "relative", best, share, 0.0, False)


def best_overall(values: Floats, order: Integers, request: Request) -> Links:
    count, discounts, banned = request
    needed = count + banned.counts
    front = order[: needed.max(initial=0)]
    if not discounts[front].all():
        front = order[discounts[order] > 0]
    spans = Spans(np.zeros_like(needed), np.minimum(needed, len(front)))
    return strongest_sums(Links.identity(len(needed)), spans, front, values[front], *request)


def entries_per_item(counts: Integers, per_user: int, most: int, budget: int) -> Integers:
    """How many links each item keeps: more for items with more users, and `budget` in all."""
    wanted = np.minimum(per_user * (counts + 1) * (counts > 0), most)
    return np.ceil(wanted * min(1, budget / max(wanted.sum(), 1))).astype(np.int64)
