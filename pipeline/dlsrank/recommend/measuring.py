"""Held-out figures for a scorer, beside two baselines that learn from the same ratings."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.cluster.tasks import shared
from dlsrank.evaluation.summary import Summary, as_dicts
from dlsrank.measures.conventions import Conventions, depth_of, split_name
from dlsrank.measures.lists import lists_by_user
from dlsrank.measures.rows import by_group
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.scorer import Ranked, Scorer, best_of, list_columns
from dlsrank.recommend.source import KeptAndHeld, TrainingRatings
from dlsrank.storage.ratings import RatingsChunk

OURS, BASELINES = "dlsrank", ("popularity", "item_average")
_AVERAGE_PRIOR = 5  # ratings at the overall mean, so that one high rating cannot put an item first


class _Output(NamedTuple):
    """A method's list for each user of a chunk, and its score for each held-out rating."""

    lists: list[Ranked]
    scores: Floats


class _Tally(NamedTuple):
    """What some chunks add to the figures. `listed` holds the items by (method, metric)."""

    summary: Summary
    listed: dict[tuple[str, str], Integers]
    ratings: int


def measure(
    source: TrainingRatings, scorer: Scorer, names: Sequence[str], relevant: float
) -> dict[str, Any]:
    """Judge on the source's last holdout. Returns `methods`, `differences` and `ratings`."""
    splits, counts = source.splits(), scorer.known.counts
    sums = splits.reduce("averages", _rating_sums, len(counts))
    averages = (sums + _AVERAGE_PRIOR * np.sum(sums) / counts.sum()) / (counts + _AVERAGE_PRIOR)
    baselines = dict(zip(BASELINES, (counts.astype(np.float64), averages), strict=True))
    sent = shared("scorer", scorer), shared("baselines", baselines)
    tally = splits.reduce("measure", _tally, source, *sent, names, relevant, combine=_merged)
    differences = as_dicts(tally.summary.differences()[OURS])
    by_user = list(differences[BASELINES[0]])
    methods = {own: as_dicts(tally.summary.estimates(own, by_user)) for own in (OURS, *BASELINES)}
    for (method, name), items in tally.listed.items():
        methods[method][name] = {"mean": len(items) / source.store.n_items}
    return {"methods": methods, "differences": differences, "ratings": tally.ratings}


def _rating_sums(split: KeptAndHeld, size: int) -> Floats:
    return np.bincount(split[0].items, split[0].ratings, size).astype(np.float64)


def _merged(tallies: Sequence[_Tally]) -> _Tally:
    summaries, listed, ratings = zip(*tallies, strict=True)
    items = {key: np.unique(np.concatenate([own[key] for own in listed])) for key in listed[0]}
    return _Tally(Summary.merge(summaries), items, sum(ratings))


def _tally(
    split: KeptAndHeld,
    source: TrainingRatings,
    scorer: Scorer,
    baselines: dict[str, Floats],
    names: Sequence[str],
    relevant: float,
) -> _Tally:
    kept, held = split
    histories, depth = source.in_time_order(kept), depth_of(names)
    allowed = np.arange(source.store.n_items + 1) < source.store.n_items
    outputs = {OURS: _our_output(scorer, histories, held, depth, allowed)}
    for method, scores in baselines.items():
        outputs[method] = _baseline_output(scores, histories, held, depth, allowed)
    values, listed = {}, {}
    for method, output in outputs.items():
        owners, items, ranks, _ = list_columns(output.lists)
        for name in names:
            metric, k = split_name(name)
            if metric == "coverage":
                listed[method, name] = np.unique(items[ranks <= k])
        lists = owners + held.first_user, items, -ranks
        values[method] = _user_values(lists, output.scores, held, names, relevant)
    return _Tally(Summary.of(np.flatnonzero(held.counts), values, None), listed, len(held.items))


def _our_output(
    scorer: Scorer, histories: Histories, held: RatingsChunk, depth: int, allowed: Booleans
) -> _Output:
    lists, scores = [], np.zeros(len(held.items))
    for history, (low, high) in zip(histories.each(), pairwise(held.offsets), strict=True):
        profile = scorer.profile(history)
        lists.append(scorer.recommend(profile, depth, allowed))
        if high - low > 1:
            scores[low:high] = scorer.rate(profile, held.items[low:high])
    return _Output(lists, scores)


def _baseline_output(
    scores: Floats, histories: Histories, held: RatingsChunk, depth: int, allowed: Booleans
) -> _Output:
    order = best_of(scores, len(scores), allowed).items
    lists = []
    for history in histories.each():
        front = order[: depth + len(history.items)]
        items = front[~np.isin(front, history.items)][:depth]
        lists.append(Ranked(items, scores[items]))
    return _Output(lists, scores[held.items])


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
