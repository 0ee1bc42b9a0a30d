"""Held-out figures for a scorer, beside baselines that learn from the same events."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.cluster.dataset import add
from dlsrank.cluster.handover import for_workers
from dlsrank.cluster.tasks import shared
from dlsrank.evaluation.summary import Summary
from dlsrank.hashing import seeded
from dlsrank.measures.conventions import Conventions, depth_of, split_name
from dlsrank.measures.inputs import Groups
from dlsrank.measures.lists import ScoredItems, measure_lists
from dlsrank.measures.pairs import PAIR_METRICS
from dlsrank.measures.rows import by_group
from dlsrank.recommend.fitting.source import Cuts, Source
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.measuring import breakdowns
from dlsrank.recommend.measuring.ablation import lists_without_each
from dlsrank.recommend.measuring.baselines import Baselines
from dlsrank.recommend.measuring.breakdowns import ACTIVITY_STEPS, BANDS, OURS
from dlsrank.recommend.serving.lists import ListBatch, stacked
from dlsrank.recommend.serving.rules import Listing
from dlsrank.recommend.serving.scorer import Scorer
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk

_TOP = 10
_NDCG, _RECALL = f"ndcg@{_TOP}", f"recall@{_TOP}"
# The ablation makes a list per signal for each user, so it runs on a sample.
_SAMPLE_USERS, _SAMPLE_SHARE, _LARGEST_SAMPLE = 150, 0.05, 3000


class HeldOut(NamedTuple):
    """The held-out events are the last cut of `source`.

    If the scorer learned from another store, `codes` has its code for each item here, or -1.
    """

    source: Source
    codes: Integers | None = None


class _Trial(NamedTuple):
    """What each chunk is judged with. `sampled` is the share of users for the signals' figures."""

    scorer: Scorer
    listing: Listing
    baselines: Baselines
    bands: Integers
    names: Sequence[str]
    least_liked: float
    sampled: float
    item_keys: Array
    codes: Integers | None


class _Tally(NamedTuple):
    """What some chunks add to the figures.

    `listed` holds the items by (method, metric), and `places` counts ours by band of popularity.
    """

    overall: Summary
    signals: Summary
    steps: list[Summary]
    bands: list[Summary]
    listed: dict[tuple[str, str], Integers]
    places: Integers
    ratings: int


def list_depth(names: Sequence[str]) -> int:
    """How long lists must be for these figures."""
    return max(depth_of(names), _TOP)


def measure(
    source: Source,
    scorer: Scorer,
    listing: Listing,
    held: HeldOut,
    names: Sequence[str],
    folder: str,
) -> dict[str, Any]:
    """Judge a scorer that learned from `source`. Every method's lists obey the `listing`.

    Returns sections of metrics.json, and the held `ratings`.
    """
    stats, users, handover = scorer.stats, len(source.user_counts), for_workers(folder)
    baselines = Baselines.learn(source, stats, f"{folder}/baselines")
    bands = breakdowns.popularity_bands(stats.counts)
    sampled = min(_SAMPLE_USERS + _SAMPLE_SHARE * users, _LARGEST_SAMPLE) / users
    judging = names, source.least_liked, sampled, held.source.item_keys, held.codes
    trial = _Trial(scorer, listing, baselines, bands, *judging)
    how = held.source.cuts, shared("scorer", handover(trial))
    tally = held.source.events.reduce("measure", _tally, *how, combine=_merged)
    handover.clear()
    figures = breakdowns.compared(tally.overall, [n for n in names if not _is_coverage(n)])
    for (method, name), items in tally.listed.items():
        figures["methods"][method][name] = {"mean": len(items) / source.n_items}
    sizes = np.bincount(bands[: source.n_items], minlength=len(BANDS))
    sizes[-1] += 0 if held.codes is None else np.count_nonzero(held.codes < 0)
    return figures | {
        "by_activity": breakdowns.by_activity(tally.steps, _NDCG),
        "by_popularity": breakdowns.by_popularity(tally.bands, _RECALL, sizes, tally.places),
        "signals": breakdowns.by_signal(tally.signals, _NDCG),
        "ratings": tally.ratings,
    }


def _merged(tallies: Sequence[_Tally]) -> _Tally:
    overall, signals, steps, bands, listed, places, ratings = zip(*tallies, strict=True)
    return _Tally(
        Summary.merge(overall),
        Summary.merge([part for part in signals if part.groups] or signals),
        [Summary.merge(parts) for parts in zip(*steps, strict=True)],
        [Summary.merge(parts) for parts in zip(*bands, strict=True)],
        {key: np.unique(np.concatenate([part[key] for part in listed])) for key in listed[0]},
        add(places),
        sum(ratings),
    )


def _tally(events: RatingsChunk, cuts: Cuts, load: Callable[[], _Trial]) -> _Tally:
    trial = load()
    stats, names = trial.scorer.stats, trial.names
    kept, held = cuts.split(events, trial.item_keys)
    size, users = len(held.items), np.flatnonzero(kept.rated().counts)
    kept, held = kept.of_users(users), held.of_users(users).merged(cuts.summed)
    if not stats.objective.include_seen:  # items from a user's history are not hits
        held = held.take(as_links(kept).at(as_links(held), len(trial.item_keys)) == 0)
    if (codes := trial.codes) is not None:
        kept = kept._replace(items=codes[kept.items]).take(codes[kept.items] >= 0)
        held = held._replace(items=codes[held.items] % stats.size)  # the last code is never listed
    liked = as_links(held).where(held.ratings >= trial.least_liked)
    lists, scores = _answers(trial, kept, held)
    of_lists = [name for name in names if name not in PAIR_METRICS and not _is_coverage(name)]
    values = {
        method: _pair_values(held, scores.get(method), [n for n in names if n in PAIR_METRICS])
        | _list_values(lists[method], liked, [*of_lists, _NDCG])
        for method in lists
    }
    listed = {
        (method, name): np.unique(links.items[links.places < split_name(name)[1]])
        for method, links in lists.items()
        for name in filter(_is_coverage, names)
    }
    ndcg = {method: figures[_NDCG] for method, figures in values.items()}
    steps = ACTIVITY_STEPS.searchsorted(kept.merged(cuts.summed).counts, "right") - 1
    shown = trial.bands[lists[OURS].items[lists[OURS].places < _TOP]]
    return _Tally(
        Summary.of(users, values, None),
        _signals(trial, kept, liked, ndcg[OURS]),
        [_summary(_NDCG, ndcg, steps == step) for step in range(len(ACTIVITY_STEPS))],
        [_recalls(lists, liked, trial.bands == band) for band in range(len(BANDS))],
        listed,
        np.bincount(shown, minlength=len(BANDS)),
        size,
    )


def _answers(
    trial: _Trial, kept: RatingsChunk, held: RatingsChunk
) -> tuple[dict[str, Links], dict[str, Floats]]:
    """Each method's lists, and the held-out items' scores from the methods that give scores."""
    scorer, baselines, wanted, done = trial.scorer, trial.baselines, as_links(held), 0
    methods = {OURS: scorer.recommend} | {
        name: partial(baselines.recommend, name, scorer.signals) for name in baselines.names
    }
    rated: list[Floats] = [np.empty(0)]
    lists: dict[str, list[Links]] = {method: [] for method in methods}
    for batch in ListBatch.each(kept, scorer.stats.encoder, trial.listing):
        for method, recommend in methods.items():
            lists[method].append(batch.lists(recommend))
        items = wanted.between(done, done := done + batch.events.n_users)
        rated.append(scorer.rate(batch.histories, items))
    scores = {name: order.values[held.items] for name, order in baselines.overall.items()}
    whole = {method: stacked(parts) for method, parts in lists.items()}
    return whole, scores | {OURS: np.concatenate(rated)}


def _signals(trial: _Trial, kept: RatingsChunk, liked: Links, ndcg: Floats) -> Summary:
    """NDCG with all signals and without each, for the sample's users in this chunk."""
    stats = trial.scorer.stats
    drawn = seeded(kept.user_keys, stats.objective.seed, 2) / 2**64 < trial.sampled
    users, lists = np.flatnonzero(drawn & (liked.counts > 0)), defaultdict(list)
    for batch in ListBatch.each(
        kept.of_users(users), stats.encoder, trial.listing._replace(top=_TOP)
    ):
        for name, links in lists_without_each(trial.scorer, batch).items():
            lists[name].append(links)
    values = {
        name: _list_values(Links.stacked(parts), liked.rows(users), [_NDCG])
        for name, parts in lists.items()
    }
    return Summary.of(users, {OURS: {_NDCG: ndcg[users]}} | values, None)


def _recalls(lists: Mapping[str, Links], liked: Links, in_band: Booleans) -> Summary:
    liked = liked.where(in_band[liked.items])
    recalls = {method: _list_values(lists[method], liked, [_RECALL])[_RECALL] for method in lists}
    return _summary(_RECALL, recalls, liked.counts > 0)


def _summary(metric: str, values: Mapping[str, Floats], among: Booleans) -> Summary:
    users = np.flatnonzero(among)
    return Summary.of(users, {method: {metric: values[method][users]} for method in values}, None)


def _list_values(lists: Links, liked: Links, names: Sequence[str]) -> dict[str, Floats]:
    """Each user's figures, NaN if they liked nothing. The lists are in order."""
    users = np.arange(len(liked.counts))
    listed = ScoredItems(Groups(lists.repeated(users), users), lists.items, -1.0 * lists.places)
    true = ScoredItems(Groups(liked.repeated(users), users), liked.items, np.ones(len(liked.items)))
    return measure_lists(listed, true, names, Conventions("binary"))


def _pair_values(
    held: RatingsChunk, scores: Floats | None, names: Sequence[str]
) -> dict[str, Floats]:
    values = {name: np.full(held.n_users, np.nan) for name in names}
    if scores is not None and len(scores):
        found = by_group(held.ratings, scores, held.users, names)
        for name in names:
            values[name][found["group"]] = found[name]
    return values


def _is_coverage(name: str) -> bool:
    return split_name(name)[0] == "coverage"
