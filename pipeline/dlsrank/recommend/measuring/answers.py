"""Every method's lists for the users who are judged. They are made by the code that serves them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.cluster.held import beside
from dlsrank.cluster.tasks import compute, task
from dlsrank.ids import Vocabulary
from dlsrank.measures.conventions import depth_of
from dlsrank.measures.pairs import PAIR_METRICS
from dlsrank.recommend.fitting.source import Cuts
from dlsrank.recommend.histories import BATCH_USERS, as_links
from dlsrank.recommend.measuring.ablation import lists_without_each
from dlsrank.recommend.measuring.baselines import Baselines
from dlsrank.recommend.measuring.breakdowns import BANDS, OURS, TOP, popularity_bands
from dlsrank.recommend.measuring.courier import Courier, received
from dlsrank.recommend.measuring.held_out import HeldOut
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.reading import read_groups
from dlsrank.recommend.serving.lists import ListBatch, fallback_list, stacked
from dlsrank.recommend.serving.rules import Listing
from dlsrank.recommend.serving.scorer import Scorer
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.ratings import RatingsStore

PREVIOUS = "previous"
_SCORES = "scores"
_ByName: TypeAlias = dict[str, Links]


class Ids(NamedTuple):
    """Those of the whole log, by code."""

    users: pa.Array
    items: pa.Array

    @classmethod
    def of(cls, whole: RatingsStore) -> Self:
        return cls(whole.user_ids(), whole.catalogue()["item"].combine_chunks())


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


class Asked(NamedTuple):
    """What the tasks need of an entrant."""

    name: str
    scorer: Scorer
    listing: Listing
    baselines: Baselines | None
    cuts: Cuts | None
    rates: bool
    is_rated: bool
    item_ids: pa.Array


def answers(
    entrants: dict[str, Entrant], held: HeldOut, ids: Ids, asked: Question, courier: Courier
) -> Answers:
    rates, events = any(metric in PAIR_METRICS for metric in asked.metrics), as_links(held.events)
    each = [
        Asking(name, entrant, held.users, ids, asked.top, courier, rates)
        for name, entrant in entrants.items()
    ]
    ours, model = each[0], entrants[OURS].model
    known, order = ours.users >= 0, held.draws.argsort()
    is_judged = known & (held.liked(model.least_liked).counts > 0)
    ablated = np.sort(order[is_judged[order]][: asked.ablated])
    without, *found = compute(
        [
            ours.by_name(_without_each, ablated, events),
            *(one.by_name(_of_batch, np.flatnonzero(one.users >= 0), events) for one in each),
        ]
    )
    lists: _ByName = {}
    scores: _ByName = {}
    for asking, own in zip(each, found, strict=True):
        listed, scored = asking.lists_and_scores(own, events)
        lists, scores = lists | listed, scores | scored
    without = Named.of({name: ours.recoded(rows) for name, rows in without.items()})
    bands = np.append(popularity_bands(model.scorer.stats.counts)[:-1], len(BANDS) - 1)
    of_items = bands[ours.items].astype(np.int8), np.append(model.allowed, False)[ours.items]
    facts = len(model.catalogue), model.least_liked
    return Answers(Named.of(lists), Named.of(scores), known, ablated, without, *of_items, *facts)


class Asking:
    """An entrant on the workers, for some `users` of the whole log.

    `users` and `items` become the entrant's codes for those of the whole log, or -1.
    """

    def __init__(
        self,
        name: str,
        entrant: Entrant,
        users: Integers,
        ids: Ids,
        top: int,
        courier: Courier,
        rates: bool = False,
    ) -> None:
        self.model = model = entrant.model
        self.users, self.items = model.users.of(ids.users.take(users)), model.items.of(ids.items)
        self._whole_codes = Vocabulary(ids.items).of(model.items.known)
        listing = model.listing(top)
        facts = rates, model.is_rated, model.items.known
        self.asked = Asked(name, model.scorer, listing, *entrant[1:], *facts)
        self.sent = courier.send(name, self.asked)
        groups = list(model.groups(np.sort(self.users[self.users >= 0])))
        self._groups = list(zip(groups, read_groups(groups, courier.fetched), strict=True))

    def tasks(
        self, name: str, ask: Callable[..., Any], places: Integers, extra: Callable[[Integers], Any]
    ) -> tuple[list[Delayed], Integers]:
        """`ask(asked, batch, extra(some places))` for batches of the known users at these `places`.

        Also the order in which the batches hold the `places`.
        """
        order, tasks, done = self.users[places].argsort(), [], 0
        for learned, size, pieces in self._batches(self.users[places][order]):
            given = extra(places[order[done : (done := done + size)]])
            tasks.append(task(name, _of_pieces, ask, pieces, learned, given, *self.sent))
        return tasks, order

    def by_name(self, ask: Callable[..., _ByName], places: Integers, held: Links) -> Delayed:
        """A task that gives a row for each of these known users. `ask` gets their `held` items."""
        tasks, order = self.tasks("measure", ask, places, self.wanted(held).rows)
        return task("join lists", _joined, tasks, order.argsort())

    def wanted(self, held: Links) -> Links:
        """In the entrant's codes, of which the last is for any unknown item."""
        return held._replace(items=self.items[held.items] % self.asked.scorer.stats.size)

    def recoded(self, lists: Links) -> Links:
        return lists._replace(items=self._whole_codes[lists.items])

    def lists_and_scores(self, found: _ByName, held: Links) -> tuple[_ByName, _ByName]:
        """What was `found` for the users whom the model knows. Others get its list for visitors."""
        name, scorer, listing, baselines, _, rates, *_ = self.asked
        wanted, known = self.wanted(held), self.users
        is_new = wanted.repeated(known < 0)
        asking = self.model, listing, baselines, wanted.items[is_new & rates]
        (first, ratings, others) = beside(scorer.signals, "visitors", _for_visitors, *asking)
        rows = np.where(known < 0, 0, np.cumsum(known >= 0))
        lists = {
            method: self.recoded(stacked([first, found[method]] if found else [first]).rows(rows))
            for method, first in ({name: first} | others).items()
        }
        if not rates or not len(wanted.items):
            return lists, {}
        values = np.empty(len(wanted.items))
        values[is_new], values[~is_new] = ratings, found[_SCORES].weights if found else 0
        overall = baselines.overall if baselines else {}
        scores = {name: values} | {n: order.values[wanted.items] for n, order in overall.items()}
        return lists, {method: _in_order(held, values) for method, values in scores.items()}

    def _batches(self, codes: Integers) -> list[tuple[bool, int, list[Delayed]]]:
        """For each batch of ascending codes: if they were `learned`, their number and their events.

        In a large log each chunk has few of these users, so several chunks share a batch.
        """
        batches: list[tuple[bool, int, list[Delayed]]] = []
        for group, events in self._groups:
            first, stop = codes.searchsorted([group.users[0], group.users[-1] + 1])
            rows = group.users.searchsorted(codes[first:stop])
            for start in range(0, len(rows), BATCH_USERS):
                size = len(some := rows[start : start + BATCH_USERS])
                pieces = [task("pick users", RatingsChunk.of_users, events, some)]
                learned, earlier, others = batches[-1] if batches else (None, 0, [])
                if learned == group.learned and earlier + size <= BATCH_USERS:
                    batches[-1] = group.learned, earlier + size, others + pieces
                else:
                    batches.append((group.learned, size, pieces))
        return batches


def _for_visitors(
    model: TrainedModel, listing: Listing, baselines: Baselines | None, rated: Integers
) -> tuple[Links, Floats, _ByName]:
    """The model's list, its scores of the `rated` items, and the baselines' lists."""
    scorer = model.scorer
    scores: Floats = np.empty(0)
    if len(rated) and model.is_rated:
        scores = scorer.rate_for_newcomer(rated)
    elif len(rated):
        allowed = np.ones_like(listing.allowed)
        scores = model.newcomer_scorer.score(model.nobody, Links.row(rated), allowed, False).scores
    others = baselines.for_visitors(scorer.signals, listing) if baselines else {}
    return fallback_list(model, listing), scores, others


def _in_order(held: Links, scores: Floats) -> Links:
    """Weights have few digits, so they get the scores' ranks."""
    return held.weighted(np.unique(scores, return_inverse=True)[1])


def _of_pieces(
    ask: Callable[..., Any], pieces: list[RatingsChunk], learned: bool, extra: Any, *sent: Any
) -> Any:
    asked: Asked = received(*sent)
    events, encoder = RatingsChunk.stacked(pieces), asked.scorer.stats.encoder
    if asked.cuts:
        events = asked.cuts.split(events, encoder.item_keys)[0]
    return ask(asked, ListBatch(events, encoder, asked.listing, learned), extra)


def _of_batch(asked: Asked, batch: ListBatch, wanted: Links) -> _ByName:
    scorer, baselines = asked.scorer, asked.baselines
    found = {asked.name: batch.lists(scorer.recommend)}
    if baselines:
        for name in baselines.names:
            found[name] = batch.lists(partial(baselines.recommend, name, scorer.signals))
    if asked.rates and asked.is_rated:  # as `rerank` would
        found[_SCORES] = wanted.weighted(scorer.rate(batch.histories, wanted))
    elif asked.rates:
        scored = scorer.score(batch.queries, wanted).with_seen_on_merit()
        found[_SCORES] = wanted.weighted(scored.scores)
    return found


def _without_each(asked: Asked, batch: ListBatch, _: Links) -> _ByName:
    return lists_without_each(asked.scorer, batch)


def _joined(parts: list[_ByName], rows: Integers) -> _ByName:
    names = parts[0] if parts else ()
    return {name: stacked(part[name] for part in parts).rows(rows) for name in names}
