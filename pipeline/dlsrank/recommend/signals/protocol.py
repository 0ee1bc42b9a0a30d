"""What a signal is: something learned from all users that tells how well an item suits one.

Each other file here holds one, as `SIGNAL`. A model stores those that its data could feed, under
their files' names. So a new signal is one new file, and changes no format.
"""

import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.errors import StoreError
from dlsrank.fields import add
from dlsrank.recommend import signals
from dlsrank.recommend.fitting.shards import Band, Shard
from dlsrank.recommend.histories import Histories, HistoryEncoder
from dlsrank.recommend.objective import Objective
from dlsrank.sparse.factors import MOST_FACTORS, factorize, gram_product
from dlsrank.sparse.links import Links, Spans, strongest_sums

_PROPOSING = 64  # a history's strongest entries propose candidates; all its entries score them
_BUDGET_EVENTS = 8_000_000  # past this, budgets of links grow with the root of the events
_IMPERSONAL_WEIGHT = 0.01  # of non-personal signals in lists of similar items
_VAST_PAIRS = 5_000_000
_LONGEST_BREAK = 21  # periods
ByItem = TypeVar("ByItem", Array, Links)


class ItemStats(NamedTuple):
    """What every signal may use. Arrays go by item code, and the last code is any unknown item.

    `counts` are users per item, and `mean_gains` are each item's gains, averaged over all users.
    In a live model, `last_time` and `doubted_time` are its `Clock`.

    The last two decide which signals there are, so they hold for a whole training, whatever is
    held out. `long_sequences` is true if the next new item is wanted, after long histories in
    order. `pairs` counts the distinct pairs of a user and an item.
    """

    objective: Objective
    encoder: HistoryEncoder
    counts: Integers
    mean_gains: Floats
    timed: bool
    first_time: float
    last_time: float
    doubted_time: float | None = None
    long_sequences: bool = False
    pairs: int = 0

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def sequential(self) -> bool:
        """Whether the objective is the next items, so that the order of a history matters."""
        return self.timed and self.objective.by != "random"

    @property
    def duration(self) -> float:
        return self.last_time - self.first_time or 1.0

    @property
    def is_vast(self) -> bool:
        """Whether item weights are so well learned that some costly inputs add nothing to lists."""
        return self.pairs >= _VAST_PAIRS

    @property
    def is_live(self) -> bool:
        """Whether the objective is the next period, so that the time of each event matters."""
        return self.timed and self.objective.every is not None

    @property
    def hops_twice(self) -> bool:
        """Whether to follow links a second step. Similar moments or live vectors do better."""
        return not (self.long_sequences or self.is_live)

    @property
    def period(self) -> float:
        """In seconds, for a live model."""
        assert self.objective.every
        return self.objective.every

    def ages(self, users: Histories, is_new: bool = False) -> Floats:
        """Of each entry, in periods. One with no time is of now.

        So is one a little ahead of the clock, as after a holiday. One far ahead is misdated: it is
        of now in the batch in which it `is_new`, and after that endlessly old.
        """
        if users.times is None:
            return np.zeros(len(users.scores), np.float32)
        ages = ((self.last_time - users.times) / self.period).astype(np.float32)
        return np.where((ages > -_LONGEST_BREAK) | is_new, ages.clip(0), np.float32(np.inf))

    def most_used(self, most: int, least_users: int = 1) -> Integers:
        """The items with the most users, from the top down."""
        known = np.flatnonzero(self.counts >= least_users).astype(np.int32)
        return known[np.argsort(-self.counts[known], kind="stable")[:most]]

    def places(self, items: Integers) -> Integers:
        """Each code's place among these items. All other codes share the place after them."""
        places = np.full(self.size, len(items), np.int32)
        places[items] = np.arange(len(items))
        return places

    def padded(self, by_item: ByItem) -> ByItem:
        """With a row for every code. New rows copy the last, which is that of unknown items."""
        more = self.size - (by_item.n_rows if isinstance(by_item, Links) else len(by_item))
        if not more:
            return by_item  # the very same, which `update` then need not store again
        if isinstance(by_item, Links):
            return by_item._replace(offsets=np.pad(by_item.offsets, (0, more), "edge"))
        return np.concatenate([by_item, by_item[-1:].repeat(more, axis=0)])


@dataclass(frozen=True)
class Later:
    """A value that a step of the training will give. A step that is given it gets the value."""

    source: Any


class Training(Protocol):
    """The `users` to learn from, wherever they are. `tags` are the catalogue's, by item.

    Each method adds steps, and returns at once. An argument may be `Later`, or a list of those.

    If rankers have learned from some `earlier` signals, each signal makes the choice that it did
    there. Otherwise the rankers would get inputs that they do not know.
    """

    stats: ItemStats
    users: int
    sampled_share: float
    tags: Links | None
    earlier: Mapping[str, bool]

    def total(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: object,
        combine: Callable[[Sequence[Any]], Any] = add,
    ) -> Later:
        """The sum of `function(shard, *arguments)` over all shards of users."""

    def by_sample(self, name: str, function: Callable[..., Any], *arguments: object) -> list[Later]:
        """`function(shard, *arguments)` for a bounded number of shards: the `sampled_share`."""

    def each(
        self, name: str, function: Callable[..., Any], jobs: Iterable[Any], *arguments: object
    ) -> list[Later]:
        """`function(job, *arguments)` for each job."""

    def by_items(
        self, name: str, function: Callable[..., Any], costs: Array, *arguments: object
    ) -> list[Later]:
        """`function(start, stop, *arguments)` for runs of items that cost about the same."""

    def cooccurrences(
        self, name: str, spans: "SpansOf", kept: Integers, discounts: Floats | Later
    ) -> list[Later]:
        """By runs of items, the `strongest_sums` of the gains in the spans around each item."""

    def run(self, name: str, function: Callable[..., Any], *arguments: object) -> Later:
        """One step. Use it for a signal's last, and for a value that many steps read."""


class Change(NamedTuple):
    """The pairs of a user and an item that a batch of events has touched, `before` and `after` it.

    `latest` has those users' last items. `stats` are up to date, and their `last_time` has moved on
    by the `elapsed` seconds. They may have more item codes than before. `new_tags` gives the
    catalogue's tags, if it has changed.
    """

    stats: ItemStats
    before: Histories
    after: Histories
    latest: Links
    elapsed: float
    new_tags: Callable[[], Links | None]


# From a band, some of its rows and their pieces: what each row weighs, and its span.
SpansOf = Callable[[Band, Integers, Integers], tuple[Floats | float, Spans]]


class Request(NamedTuple):
    """Asks for `count` items per user that are not `banned`, and have `discounts` above 0.

    Under caps on the lists, `discounts` may have a row for each user.
    """

    count: int  # type: ignore[assignment]
    discounts: Floats
    banned: Links


class Features(NamedTuple):
    """Some inputs of the rankers for a batch of users, which are worked out together.

    `at` gives a row of values per name, for each user's items. `best` proposes candidates by the
    first row. `share` is that row's weight in choosing candidates, and in the ranker's first guess.
    A "scaled" value is divided by the typical one among the user's candidates, and a "relative"
    one is the logarithm of that ratio. `SharedRanker` explains `direct_weight` and `is_activity`.
    A `tilt` has a factor per item, by which all signals' values count in choosing candidates.
    """

    names: tuple[str, ...]
    at: Callable[[Links], Any]
    form: Literal["plain", "scaled", "relative"] = "plain"
    best: Callable[[Request], Links] | None = None
    share: float = 0.0
    direct_weight: float = 0.0
    tells_likeness: bool = True  # false if it would make every follower of an item "similar"
    personal: bool = True  # false if every user gets the same values, so they explain nothing
    favours_new: bool = False  # true if it is a bonus for items that nobody has had
    is_activity: bool = False
    tilt: Floats | None = None

    def for_similar_items(self) -> "Features":
        """Only likeness should count: popularity just pads a list, and new items get no bonus."""
        if self.favours_new:
            return self._replace(at=lambda items: np.zeros(len(items.items), np.float32))
        share = self.share * (1 if self.personal and self.tells_likeness else _IMPERSONAL_WEIGHT)
        return self._replace(share=share, tilt=None)


class Signal(Protocol):
    """A record, as `storage.records` stores them.

    One that predicts how a user would rate an item also has `for_ratings`, in the form of
    `for_lists`.
    """

    @classmethod
    def learn(cls, training: Training) -> Later | None:
        """Add the steps that give this signal, unless the data cannot feed it."""

    def updated(self, change: Change) -> Self:
        """After a batch: pad each field that has a row per item, and follow any sum over events."""

    def for_lists(self, users: Histories, stats: ItemStats) -> Iterable[Features]:
        """Inputs that predict whether a user will choose an item, and like it."""


def signal_names() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(signals.__path__))
    return [name for name in names if name != "protocol"]


@cache
def signal_type(name: str) -> type[Signal]:
    if name not in signal_names():
        raise StoreError(f"The model uses the signal {name!r}, which is unknown. Upgrade dlsrank.")
    kind: type[Signal] = import_module(f"{signals.__name__}.{name}").SIGNAL
    return kind


def item_factors(
    training: Training,
    name: str,
    size: int,
    matrix_of: Callable[..., Links],
    *arguments: object,
    most: int = MOST_FACTORS,
) -> Later:
    """What `factorize` gives for the rows `matrix_of(shard, *arguments)` of all users."""

    def times_gram(basis: Later) -> Later:
        return training.total(name, _times_gram, basis, matrix_of, *arguments)

    run = partial(training.run, f"{name} basis")
    factors: Later = factorize(times_gram, size, training.stats.objective.seed, most, run)
    return factors


def _times_gram(shard: Shard, basis: Floats, matrix_of: Callable[..., Links], *how: Any) -> Floats:
    return gram_product(matrix_of(shard, *how), basis)


def linked(
    name: str,
    weights: Links,
    links: Links,
    size: int,
    share: float = 0.0,
    direct_weight: float = 0.0,
    all_propose: bool = False,
) -> Features:
    """Σ weight_i links_ij over a user's entries i, for any of `size` items j."""

    def best(request: Request) -> Links:
        is_long = not all_propose and weights.counts.max(initial=0) > _PROPOSING
        proposing = weights.strongest(_PROPOSING, np.ones(size, np.float32)) if is_long else weights
        return proposing.times(links, *request)

    at = partial(weights.times_at, links, size=size)
    return Features((name,), at, "relative", best if share else None, share, direct_weight)


def by_item(name: str, values: Floats) -> Features:
    return Features((name,), lambda items: values[items.items], personal=False)


def by_user(name: str, values: Floats) -> Features:
    return Features((name,), lambda items: items.repeated(values))


def by_overall_score(name: str, values: Floats, order: Integers, share: float) -> Features:
    """Values above 0 that are the same for all users. `order` runs from the highest down."""
    best = partial(best_overall, values, order)
    return by_item(name, values)._replace(form="relative", best=best, share=share)


def best_overall(values: Floats, order: Integers, request: Request) -> Links:
    count, discounts, banned = request
    needed = count + banned.counts
    front, lows, sizes = order[: needed.max(initial=0)], np.zeros_like(needed), len(order)
    if discounts.ndim > 1 or not discounts[front].all():
        fits = (discounts > 0).take(order, axis=-1)
        front, sizes = np.broadcast_to(order, fits.shape)[fits], np.count_nonzero(fits, axis=-1)
        lows += np.cumsum(sizes) - sizes
    spans = Spans(lows, lows + np.minimum(needed, sizes))
    return strongest_sums(Links.identity(len(needed)), spans, front, values[front], *request)


def entries_per_item(counts: Integers, per_user: int, most: int, budget: int) -> Integers:
    """How many links each item keeps: `per_user` for each of its users, up to the `most`.

    If that passes the `budget`, which grows in large data, only `per_user` falls. So rare items
    take from the budget by their events and not by their number, and popular ones keep the `most`.
    """
    users, items = np.unique(counts[counts > 0], return_counts=True)
    allowed = budget * max(1, counts.sum() / _BUDGET_EVENTS) ** 0.5
    rates = per_user * 0.98 ** np.arange(500)
    rate = next((r for r in rates if np.minimum(r * (users + 1), most) @ items <= allowed), 1e-9)
    return np.ceil(np.minimum(rate * (counts + 1) * (counts > 0), most)).astype(np.int64)
