"""Held-out figures for a scorer, beside two baselines that learn from the same ratings."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.handover import Handover
from dlsrank.cluster.tasks import shared
from dlsrank.evaluation.summary import Summary, as_dicts
from dlsrank.measures.conventions import Conventions, depth_of, split_name
from dlsrank.measures.lists import lists_by_user
from dlsrank.measures.rows import by_group
from dlsrank.recommend.histories import as_links, of_users
from dlsrank.recommend.links import Links
from dlsrank.recommend.scorer import Scorer
from dlsrank.recommend.signal import Request, best_overall
from dlsrank.recommend.source import Cuts, Source
from dlsrank.storage.events import RatingsChunk

OURS, BASELINES = "dlsrank", ("popularity", "item_average")
_AVERAGE_PRIOR = 5  # ratings at the overall mean, so that one high rating cannot put an item first


class _Tally(NamedTuple):
    """What some chunks add to the figures. `listed` holds the items by (method, metric)."""

    summary: Summary
    listed: dict[tuple[str, str], Integers]
    ratings: int


def measure(
    source: Source, scorer: Scorer, names: Sequence[str], handover: Handover
) -> dict[str, Any]:
    """Judge on the source's last cut. Returns `methods`, `differences` and `ratings`."""
    counts, keys = scorer.facts.counts, shared("item keys", source.item_keys)
    sums = source.events.reduce("averages", _rating_sums, source.cuts, keys)
    averages = (sums + _AVERAGE_PRIOR * np.sum(sums) / counts.sum()) / (counts + _AVERAGE_PRIOR)
    baselines = dict(zip(BASELINES, (counts.astype(np.float64), averages), strict=True))
    how = source.cuts, shared("scorer", handover((scorer, baselines))), names, source.least_liked
    tally = source.events.reduce("measure", _tally, *how, combine=_merged)
    handover.clear()
    differences = as_dicts(tally.summary.differences()[OURS])
    by_user = list(differences[BASELINES[0]])
    methods = {own: as_dicts(tally.summary.estimates(own, by_user)) for own in (OURS, *BASELINES)}
    for (method, name), items in tally.listed.items():
        methods[method][name] = {"mean": len(items) / source.n_items}
    return {"methods": methods, "differences": differences, "ratings": tally.ratings}


def _rating_sums(events: RatingsChunk, cuts: Cuts, item_keys: Integers) -> Floats:
    kept = cuts.split(events, item_keys)[0].merged(cuts.summed).rated()
    return np.bincount(kept.items, kept.ratings, len(item_keys)).astype(np.float64)


def _merged(tallies: Sequence[_Tally]) -> _Tally:
    summaries, listed, ratings = zip(*tallies, strict=True)
    items = {key: np.unique(np.concatenate([own[key] for own in listed])) for key in listed[0]}
    return _Tally(Summary.merge(summaries), items, sum(ratings))


def _tally(
    events: RatingsChunk, cuts: Cuts, load: Callable[[], Any], names: Sequence[str], relevant: float
) -> _Tally:
    scorer, baselines = load()
    facts, depth, listable = scorer.facts, depth_of(names), scorer.signals.listable
    kept, held = cuts.split(events, facts.reading.item_keys)
    size, held = len(held.items), held.merged(cuts.summed)
    if not facts.aim.include_seen:  # what cannot be listed is not looked for
        held = held.take(as_links(kept).at(as_links(held), facts.size) == 0)
    users, orders = np.flatnonzero(kept.counts), {}
    lists: dict[str, list[Links]] = {method: [] for method in (OURS, *baselines)}
    scores = {OURS: [np.empty(0)]} | {name: [own[held.items]] for name, own in baselines.items()}
    for method, values in baselines.items():
        order = np.argsort(-values, kind="stable").astype(np.int32)
        orders[method] = (len(order) - np.argsort(order)).astype(np.float32), order
    for batch, histories in facts.reading.batches(kept, users):
        lists[OURS].append(scorer.recommend(histories, depth, listable > 0))
        scores[OURS].append(scorer.rate(histories, as_links(of_users(held, users[batch]))))
        request = Request(depth, listable, scorer.signals.banned(histories))
        for method, ranking in orders.items():
            lists[method].append(best_overall(*ranking, request).descending())
    values, listed = {}, {}
    for method, parts in lists.items():
        own = Links.stacked(parts or [Links.identity(0)])
        for name in names:
            metric, k = split_name(name)
            if metric == "coverage":
                listed[method, name] = np.unique(own.items[own.places < k])
        rows = own.repeated(users + held.first_user), own.items, -own.places
        values[method] = _user_values(rows, np.concatenate(scores[method]), held, names, relevant)
    return _Tally(Summary.of(np.flatnonzero(held.counts), values, None), listed, size)


def _user_values(
    lists: tuple[Any, Any, Any],
    scores: Floats,
    held: RatingsChunk,
    names: Sequence[str],
    relevant: float,
) -> dict[str, Floats]:
    """Each metric but coverage, for each user with a held-out rating."""
    of_pairs = [name for name in names if "@" not in name]
    of_lists = [name for name in names if "@" in name and not name.startswith("coverage")]
    if not len(held.items):
        return dict.fromkeys([*of_pairs, *of_lists], np.empty(0))
    truth = held.users, held.items, held.ratings
    values = by_group(held.ratings, scores, held.users, of_pairs)
    values |= lists_by_user(lists, truth, of_lists, Conventions("binary", relevant))
    return {name: column for name, column in values.items() if name != "group"}
