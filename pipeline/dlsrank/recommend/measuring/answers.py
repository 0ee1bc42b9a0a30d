"""Every method's lists for the users who are judged. They are made by the code that serves them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.cluster.handover import for_workers
from dlsrank.cluster.tasks import compute, hold, shared, task
from dlsrank.ids import Vocabulary
from dlsrank.measures.conventions import depth_of
from dlsrank.measures.pairs import PAIR_METRICS
from dlsrank.recommend.fitting.source import Cuts
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.measuring.ablation import lists_without_each
from dlsrank.recommend.measuring.baselines import Baselines
from dlsrank.recommend.measuring.breakdowns import BANDS, OURS, TOP, popularity_bands
from dlsrank.recommend.measuring.held_out import HeldOut
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.user_events import Group
from dlsrank.recommend.serving.lists import ListBatch, fallback_list, stacked
from dlsrank.recommend.serving.rules import Listing
from dlsrank.recommend.serving.scorer import Scorer
from dlsrank.sparse.links import Links
from dlsrank.storage.ratings import RatingsStore

PREVIOUS = "previous"
_SCORES = "scores"
_ByName: TypeAlias = dict[str, Links]


class Question(NamedTuple):
    """The `metrics` of lists of `top` items, and those of so many users without each signal."""

    metrics: list[str]
    top: int
    ablated: int = 0

    @classmethod
    def of_run(cls, metrics: list[str], users: int, periods: int = 1) -> "Question":
        """The ablation makes a list per signal for each user, so it has a small sample."""
        ablated = min(150 + users // 20, 3000)
        return cls(metrics, max(depth_of(metrics), TOP), -(-ablated // periods))


class Named(NamedTuple):
    """A `dict[str, Links]` that a checkpoint can hold."""

    names: list[str]
    rows: list[Links]

    @classmethod
    def of(cls, by_name: _ByName) -> "Named":
        return cls(list(by_name), list(by_name.values()))

    def as_dict(self) -> _ByName:
        return dict(zip(self.names, self.rows, strict=True))


class Answers(NamedTuple):
    """By method, the `lists` of all held-out users, and any `scores` of their held-out items.

    Our model has `known` some users, and the others are visitors. Those at the places `ablated`
    have lists `without` each signal. Items have the whole log's codes, by which `bands` has their
    places in `BANDS`, and `listable` tells if our model could list them.
    """

    lists: Named
    scores: Named
    known: Booleans
    ablated: Integers
    without: Named
    bands: Integers
    listable: Booleans
    n_items: int
    least_liked: float


class Entrant(NamedTuple):
    """A model, and any baselines that share its rules. Any `cuts` hide events of its log."""

    model: TrainedModel
    baselines: Baselines | None = None
    cuts: Cuts | None = None


class _Asked(NamedTuple):
    """What the tasks need of an entrant."""

    name: str
    scorer: Scorer
    listing: Listing
    baselines: Baselines | None
    cuts: Cuts | None
    rates: bool


def answers(
    entrants: dict[str, Entrant], held: HeldOut, whole: RatingsStore, asked: Question, folder: str
) -> Answers:
    users, items = whole.user_ids().take(held.users), whole.catalogue()["item"].combine_chunks()
    lists: _ByName = {}
    scores: _ByName = {}
    for name, entrant in reversed(entrants.items()):  # ours is the first, and is asked last
        asking = _Asking(name, entrant, users, items, asked, folder)
        listed, scored = asking.lists_and_scores(as_links(held.events))
        lists, scores = listed | lists, scored | scores
    model, known = entrants[OURS].model, asking.users >= 0
    order = held.draws.argsort()
    is_judged = known & (held.liked(model.least_liked).counts > 0)
    ablated = np.sort(order[is_judged[order]][: asked.ablated])
    without = Named.of(asking.without_each(ablated))
    for_workers(folder).clear()
    bands = np.append(popularity_bands(model.scorer.stats.counts)[:-1], len(BANDS) - 1)
    of_items = bands[asking.items].astype(np.int8), np.append(model.allowed, False)[asking.items]
    facts = len(model.catalogue), model.least_liked
    return Answers(Named.of(lists), Named.of(scores), known, ablated, without, *of_items, *facts)


class _Asking:
    """`users` and `items` are an entrant's codes for those of the whole log, or -1."""

    def __init__(
        self,
        name: str,
        entrant: Entrant,
        users: pa.Array,
        items: pa.Array,
        asked: Question,
        folder: str,
    ) -> None:
        self.model = model = entrant.model
        self.users, self.items = model.users.of(users), model.items.of(items)
        self._whole_codes = Vocabulary(items).of(model.items.known)
        rates = any(metric in PAIR_METRICS for metric in asked.metrics)
        self._asked = _Asked(name, model.scorer, model.listing(asked.top), *entrant[1:], rates)
        (self._load,) = hold([shared("scorer", for_workers(folder)(self._asked))])

    def lists_and_scores(self, held: Links) -> tuple[_ByName, _ByName]:
        """Users whom the model does not know get its list for visitors."""
        name, scorer, listing, baselines, _, rates = self._asked
        wanted, known = held._replace(items=self.items[held.items] % scorer.stats.size), self.users
        places = np.flatnonzero(known >= 0)
        found = self._of_users(_of_batch, places, wanted.rows(places))
        visitors = {name: fallback_list(self.model, listing)}
        visitors |= baselines.for_visitors(scorer.signals, listing) if baselines else {}
        rows = np.where(known < 0, 0, np.cumsum(known >= 0))
        lists = {
            method: self._recoded(stacked([first, found[method]] if found else [first]).rows(rows))
            for method, first in visitors.items()
        }
        if not rates or not len(wanted.items):
            return lists, {}
        values = np.empty(len(wanted.items))
        if (is_new := wanted.repeated(known < 0)).any():
            values[is_new] = scorer.rate_for_newcomer(wanted.items[is_new])
        values[~is_new] = found[_SCORES].weights if found else 0
        overall = baselines.overall if baselines else {}
        scores = {name: values} | {n: order.values[wanted.items] for n, order in overall.items()}
        return lists, {method: _in_order(held, values) for method, values in scores.items()}

    def without_each(self, places: Integers) -> _ByName:
        found = self._of_users(_without_each, places, Links.identity(len(places)))
        return {name: self._recoded(lists) for name, lists in found.items()}

    def _of_users(self, ask: Callable[..., _ByName], places: Integers, wanted: Links) -> _ByName:
        """A row for each of these known users, from a task for each chunk of the model's log."""
        order = self.users[places].argsort()
        codes, wanted, done, tasks = self.users[places][order], wanted.rows(order), 0, []
        for group in self.model.groups(codes):
            rows = wanted.between(done, done := done + len(group.users))
            tasks.append(task("measure", _of_group, ask, group, rows, self._load))
        return {name: rows.rows(order.argsort()) for name, rows in _joined(compute(tasks)).items()}

    def _recoded(self, lists: Links) -> Links:
        return lists._replace(items=self._whole_codes[lists.items])


def _in_order(held: Links, scores: Floats) -> Links:
    """Weights have few digits, so they get the scores' ranks."""
    return held.weighted(np.unique(scores, return_inverse=True)[1])


def _of_group(
    ask: Callable[..., _ByName], group: Group, wanted: Links, load: Callable[[], _Asked]
) -> _ByName:
    asked, events, done, parts = load(), group.read(), 0, []
    encoder = asked.scorer.stats.encoder
    if asked.cuts:
        events = asked.cuts.split(events, encoder.item_keys)[0]
    for batch in ListBatch.each(events, encoder, asked.listing, group.learned):
        parts.append(ask(asked, batch, wanted.between(done, done := done + batch.events.n_users)))
    return _joined(parts)


def _of_batch(asked: _Asked, batch: ListBatch, wanted: Links) -> _ByName:
    scorer, baselines = asked.scorer, asked.baselines
    found = {asked.name: batch.lists(scorer.recommend)}
    if baselines:
        for name in baselines.names:
            found[name] = batch.lists(partial(baselines.recommend, name, scorer.signals))
    if asked.rates:
        found[_SCORES] = wanted.weighted(scorer.rate(batch.histories, wanted))
    return found


def _without_each(asked: _Asked, batch: ListBatch, _: Links) -> _ByName:
    return lists_without_each(asked.scorer, batch)


def _joined(parts: list[_ByName]) -> _ByName:
    return {name: stacked(part[name] for part in parts) for name in (parts[0] if parts else ())}
