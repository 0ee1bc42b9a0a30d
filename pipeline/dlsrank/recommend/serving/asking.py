"""Any request in codes: whom it is for, with any candidates and exclusions of their own.

People are numbered from 0. Each is a known user, a visitor with some events, or a newcomer.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from dlsrank.arrays import Array, Integers
from dlsrank.cluster.tasks import compute, identity, shared, task
from dlsrank.recommend.histories import BATCH_USERS
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.serving.lists import FEW_USERS, ListBatch
from dlsrank.recommend.serving.rules import Listing
from dlsrank.recommend.serving.scorer import Newcomers, Scorer
from dlsrank.sparse.links import Links
from dlsrank.storage.events import CodedRatings, RatingsChunk

Columns: TypeAlias = dict[str, Array]
_TASK_USERS = 8 * BATCH_USERS


class People(NamedTuple):
    """Those with these `numbers`, and what reads their events. Newcomers have none."""

    numbers: Integers
    read: Callable[[], RatingsChunk] | None
    learned: bool = False


class Inquiry(NamedTuple):
    """`candidates` and `excluded` have a row per person. With no candidates, it asks for lists."""

    listing: Listing
    candidates: Links | None = None
    excluded: Links | None = None
    features: bool = False
    seen_last: bool = True

    def of(self, numbers: Integers) -> "Inquiry":
        given, out = (links and links.rows(numbers) for links in (self.candidates, self.excluded))
        return self._replace(candidates=given, excluded=out)


def known_people(model: TrainedModel, codes: Integers) -> Iterator[People]:
    """Person p is the user `codes[p]`. Codes are distinct, but for -1, which is a newcomer."""
    order = np.argsort(codes, kind="stable")
    newcomers, order = np.split(order, [np.count_nonzero(codes < 0)])
    yield from _newcomers(newcomers)
    for numbers in _pieces(order):
        for group in model.groups(codes[numbers]):
            some, numbers = np.split(numbers, [len(group.users)])
            yield People(some, group.read, group.learned)


def visiting_people(events: RatingsChunk, learned: Array) -> Iterator[People]:
    """Person p has the events of row p, on which the signals may have been `learned`."""
    yield from _newcomers(np.flatnonzero(events.counts == 0))
    # Visitors who share an item go side by side, so that they find its links in the cache.
    order = np.flatnonzero(events.counts)
    order = order[np.argsort(events.items[events.offsets[1:][order] - 1], kind="stable")]
    for is_learned in (False, True):
        for numbers in _pieces(order[learned[order] == is_learned]):
            yield People(numbers, partial(identity, events.of_users(numbers)), is_learned)


def answered(model: TrainedModel, people: Iterable[People], inquiry: Inquiry) -> Columns:
    """A row per candidate in their order, or per item of each person's list in turn.

    The columns are `person`, `item`, `score` and `fallback`. Candidates and features add `tie`,
    `tier` and `cutoff`, and the features follow under their public names.
    """
    jobs = [(some, inquiry.of(some.numbers)) for some in people]
    scorers = model.scorer, model.newcomer_scorer
    if sum(len(some.numbers) for some, _ in jobs) <= FEW_USERS:
        parts = [_answers(*job, scorers) for job in jobs]
    else:
        sent = shared("scorer", scorers)
        parts = compute(task("lists", _answers, *job, sent) for job in jobs)
    batches = [batch for part in parts for batch in part] or _no_answers(model, inquiry)
    order = np.argsort(np.concatenate([batch["person"] for batch in batches]), kind="stable")
    return {name: np.concatenate([b.pop(name) for b in batches])[order] for name in [*batches[0]]}


def _no_answers(model: TrainedModel, inquiry: Inquiry) -> list[Columns]:
    """No rows, in the columns that this model gives."""
    nobody, nothing = People(np.zeros(1, np.intp), None), Links.row(np.empty(0))
    asked = inquiry._replace(candidates=inquiry.candidates and nothing, excluded=None)
    (batch,) = _answers(nobody, asked, (model.scorer, model.newcomer_scorer))
    return [{name: column[:0] for name, column in batch.items()}]


def _answers(
    people: People, inquiry: Inquiry, scorers: tuple[Scorer, Scorer | Newcomers]
) -> list[Columns]:
    scorer, listing, answers = scorers[people.read is None], inquiry.listing, []
    events = people.read() if people.read else _no_events(len(people.numbers))
    batches = ListBatch.each(events, scorers[0].stats.encoder, listing, people.learned)
    for index, batch in enumerate(batches):
        rows = index * BATCH_USERS + np.arange(batch.events.n_users)
        _, given, excluded, features, seen_last = inquiry.of(rows)
        items = given or batch.lists(scorer.recommend, excluded)
        columns = {"person": items.repeated(people.numbers[rows]), "item": items.items}
        columns |= {"score": items.weights, "fallback": np.full(len(items.items), not people.read)}
        if given or features:
            found = scorer.score(batch.queries, items, listing.allowed, features)
            found = found if seen_last else found.with_seen_on_merit()
            columns |= {"score": found.scores} if given else {}
            columns |= {"tie": found.ties, "tier": found.tiers, "cutoff": found.cutoffs}
            columns |= found.features
        answers.append(columns)
    return answers


def _pieces(numbers: Integers) -> Iterator[Integers]:
    return (numbers[start : start + _TASK_USERS] for start in range(0, len(numbers), _TASK_USERS))


def _newcomers(numbers: Integers) -> Iterator[People]:
    return (People(some, None) for some in _pieces(numbers))


def _no_events(count: int) -> RatingsChunk:
    nothing = np.empty(0, np.int32)
    return CodedRatings(nothing, nothing).as_chunk(0, np.zeros(count, np.uint64))
