"""A trained recommender: the scorer, the catalogue, and a ratings store with all the events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsrank import __version__
from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.ids import Vocabulary
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.model import user_events
from dlsrank.recommend.model.id_types import IdType, IdTypes
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.caps import Values
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.serving.rules import Items, Listing, MaxPer, Rules, check_top, strictest
from dlsrank.recommend.serving.scorer import Newcomers, Scorer, Signals, best_of
from dlsrank.recommend.signals.protocol import Features
from dlsrank.storage.events import RatingsChunk, latest_time
from dlsrank.storage.log_schema import RELATIVE
from dlsrank.storage.parts import Part
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.stamps import Stamp

MODEL_NAME, METRICS, REPORT = "model.zarr", "metrics.json", "report.html"
LISTS, FALLBACK = "recommendations.parquet", "fallback.parquet"


class Trained(NamedTuple):
    """The `events`, `users` and catalogue `items` at the training, and the events added since.

    `top` is the length of the lists that `run` wrote beside the model.
    """

    events: int
    users: int
    items: int
    events_since: int = 0
    top: int = 10


@dataclass(frozen=True)
class TrainedModel:
    """An item's code is its row in the log's `catalogue`. The `rules` permit the `allowed` rows.

    `least_liked` is `objective.relevant`, or its default for these ratings.
    `figures` are the held-out means of the run that trained it, if it measured any.
    It never changes, so many threads may use it. What requests need is worked out once.
    """

    scorer: Scorer
    log: RatingsStore
    catalogue: pa.Table
    allowed: Booleans
    least_liked: float
    trained: Trained
    rules: Rules = field(default_factory=Rules)
    figures: dict[str, float | None] = field(default_factory=dict)
    id_types: IdTypes = field(default_factory=IdTypes)
    stamp: Stamp = field(default_factory=Stamp)
    is_in_memory: bool = False

    @classmethod
    def of(cls, scorer: Scorer, log: RatingsStore, least_liked: float) -> Self:
        """Just trained, and with no rules yet."""
        catalogue = log.catalogue()
        trained = Trained(log.recorded.events, log.n_users, len(catalogue))
        model = cls(scorer, log, catalogue, np.ones(len(catalogue), bool), least_liked, trained)
        settings = repr(replace(model.objective, chosen=()))
        last = model.last_event_in(model.event_parts)
        return replace(
            model, stamp=Stamp().after(__version__, log.fingerprint, settings).until(last)
        )

    @property
    def event_parts(self) -> tuple[Part, ...]:
        return *self.log.named("chunk"), *self.log.named("events")

    def last_event_in(self, parts: Iterable[Part]) -> float | None:
        """The latest time in these parts of the log, but for any far ahead of the model's clock.

        None if its times are only positions.
        """
        if not self.log.has_times or self.log.recorded.schema.times.unit == RELATIVE:
            return None
        stats, times = self.scorer.stats, []
        horizon = np.float64(stats.last_time + (self.objective.every or stats.duration / 10))
        for part in parts:
            if (last := self.log.layout.latest.get(part.name, np.inf)) and last > horizon:
                last = latest_time((each := part.array("times"))[each <= horizon])
            times += [] if last is None else [last]
        return max(times, default=None)

    @cached_property
    def has_positions(self) -> bool:
        """Whether times count each user's own steps, so that most users start at the first."""
        stats = self.scorer.stats
        if stats.is_live or self.log.recorded.schema.times.unit != RELATIVE:
            return False
        events = next(self.groups(np.arange(min(self.log.n_users, 256)))).read()
        starters = np.arange(events.n_users).repeat(events.counts)[events.times == stats.first_time]
        return 2 * len(np.unique(starters)) > events.n_users

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached."""
        return {declared.name: getattr(self, declared.name) for declared in fields(self)}

    def in_memory(self) -> Self:
        """A copy that no longer needs the store it came from."""
        return replace(self, log=self.log.loaded(), is_in_memory=True)

    @cached_property
    def user_ids(self) -> pa.Array:
        return self.log.user_ids()

    @cached_property
    def _user_keys(self) -> Array:
        return self.log.user_keys()

    @property
    def is_rated(self) -> bool:
        """Whether its log holds opinions, and not just counts or clicks."""
        return not (self.log.summed or self.log.implicit)

    def groups(self, users: Integers) -> Iterator[user_events.Group]:
        """The events of distinct user codes, which are in ascending order."""
        return user_events.groups(self.log, self._user_keys, self.trained.users, users)

    @property
    def objective(self) -> Objective:
        return self.scorer.stats.objective

    def listing(
        self, top: int, exclude: Items = (), only: Items | None = None, max_per: MaxPer = None
    ) -> Listing:
        """A request's rules, which hold beside the model's own."""
        check_top(top)
        rules = Rules.of(exclude, only, max_per)
        allowed = rules.allowed(self.items, self.allowed)
        if not (limits := strictest([*self.rules.max_per.items(), *rules.max_per.items()])):
            return Listing(top, allowed, self.neutral)
        if (columns := tuple(limits)) not in self._values:
            self._values[columns] = Values.of(self.catalogue, columns)
        return Listing(top, allowed, self.neutral, self._values[columns], tuple(limits.values()))

    @cached_property
    def _values(self) -> dict[tuple[str, ...], Values]:
        return {}

    @cached_property
    def basket_scorer(self) -> Scorer:
        """Scorer for baskets. It never lists an item that is in the basket already."""
        signals, objective = self.scorer.signals, replace(self.objective, include_seen=False)
        return self.scorer._replace(
            signals=replace(signals, stats=signals.stats._replace(objective=objective))
        )

    @cached_property
    def item_scorer(self) -> Scorer:
        """Scorer for similar items. Popularity only pads short lists."""
        signals, names = self.basket_scorer.signals, self.scorer.lists.names
        similarity = _SimilaritySignals(signals.stats, signals.n_items, signals.by_name)
        return self.scorer._replace(signals=similarity, lists=SharedRanker.untrained(names))

    @cached_property
    def newcomer_scorer(self) -> Scorer | Newcomers:
        """For anyone of whom nothing is known. A live model's ranker has learned from them too."""
        if (stats := self.scorer.stats).is_live:
            return self.scorer
        size = len(self.catalogue)
        return Newcomers(self.scorer, best_of(stats.mean_gains, size, np.ones(size, bool)))

    @cached_property
    def nobody(self) -> Histories:
        return self.scorer.stats.encoder.nobody()

    def twins(self, events: RatingsChunk, ids: pa.Array) -> Integers:
        """For each history, a user who has the very same one, or -1. Its own of `ids` is first.

        A vast log is not searched. No signal there asks whether it has learned from a history.
        """
        if (stats := self.scorer.stats).is_vast:
            return self.users.of(ids)
        wanted, (digests, order) = stats.encoder.digests(events), self._digests
        found = order.take(digests.searchsorted(wanted, sorter=order), mode="clip")
        is_twin, own = digests[found] == wanted, np.full(len(ids), -1)
        own[is_twin] = self.users.of(ids.filter(is_twin))  # most visitors need no look-up
        found = np.where((own >= 0) & (digests[own] == wanted), own, found)
        return np.where(is_twin, found, -1)

    @cached_property
    def _digests(self) -> tuple[Array, Integers]:
        groups, encoder = self.groups(np.arange(self.log.n_users)), self.scorer.stats.encoder
        digests = np.concatenate([encoder.digests(group.read()) for group in groups])
        return digests, np.argsort(digests, kind="stable")

    @cached_property
    def users(self) -> Vocabulary:
        return Vocabulary(self.user_ids, self.is_in_memory)

    @cached_property
    def items(self) -> Vocabulary:
        return Vocabulary(self.catalogue["item"].combine_chunks(), self.is_in_memory)

    @cached_property
    def typed_users(self) -> Any:
        """The ids by code, as a pandas array. So are `typed_items` and `titles`."""
        return self.id_types.user.series(self.user_ids).array

    @cached_property
    def typed_items(self) -> Any:
        return self.id_types.item.series(self.items.known).array

    @cached_property
    def titles(self) -> Any:
        is_titled = "title" in self.catalogue.column_names
        return IdType().series(self.catalogue["title"]).array if is_titled else None

    @cached_property
    def shown(self) -> pa.Table:
        """Each `item` and, if any are known, its `title`."""
        names = [name for name in ("item", "title") if name in self.catalogue.column_names]
        return self.catalogue.select(names).combine_chunks()

    def item_codes(self, ids: pa.Array) -> Integers:
        """Unknown items get the scorer's last code."""
        return self.items.of(ids) % self.scorer.stats.size

    def history(self, user_code: int) -> Histories:
        (group,) = self.groups(np.array([user_code]))
        return replace(self.scorer.stats.encoder.histories(group.read()), learned=group.learned)

    def liked(self, ratings: Floats) -> Booleans:
        """On a scale with positive values, 0 or less is never liked: it may be a return."""
        positive = (ratings > 0) | (self.scorer.stats.encoder.scale.ratings[-1] <= 0)
        return np.asarray(positive & (ratings >= self.least_liked))

    @cached_property
    def neutral(self) -> float:
        """A rating under this is a dislike. Counts, such as plays, are never dislikes."""
        middle = float(self.scorer.stats.encoder.scale.ratings[[0, -1]].mean())
        return middle if self.least_liked > middle and not self.log.summed else -np.inf

    def names(self, items: Integers) -> pa.Table:
        """The `shown` rows of these codes, with ids in their own type."""
        names = self.shown.take(items)
        return names.set_column(0, "item", self.id_types.item.cast(names["item"]))

    def named(self, items: Integers) -> list[dict[str, Any]]:
        """`names` as dicts, each with a `title`."""
        codes, names = items.tolist(), self._names
        if lacking := [code for code in codes if code not in names]:
            rows = self.names(np.array(lacking)).to_pylist()
            names.update(zip(lacking, ({"title": None} | row for row in rows), strict=True))
        return [names[code].copy() for code in codes]

    @cached_property
    def _names(self) -> dict[int, dict[str, Any]]:
        """Cached by item code: taking them from Arrow costs a tenth of a request's time."""
        return {}


class _SimilaritySignals(Signals):
    def list_columns(self, users: Histories) -> list[Features]:
        return [column.for_similar_items() for column in super().list_columns(users)]
