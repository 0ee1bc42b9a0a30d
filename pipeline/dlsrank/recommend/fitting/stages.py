"""From events to a scorer: hold out labels, learn signals, fit rankers, relearn the signals."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.handover import IN_MEMORY, Handover, fetched, left
from dlsrank.cluster.tasks import compute, hold, identity, task
from dlsrank.datasets.holdout import Holdout
from dlsrank.progress import stage
from dlsrank.recommend.fitting.examples import Examples, InputLayout, draw_examples
from dlsrank.recommend.fitting.learning import Learning, handover_for, shard_count
from dlsrank.recommend.fitting.ranker_training import Ridge, fit_ranker
from dlsrank.recommend.fitting.snapshots import Window, snapshot_tasks
from dlsrank.recommend.fitting.source import Cut, Source
from dlsrank.recommend.fitting.survey import Survey, survey
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.serving.scorer import Scorer, Signals
from dlsrank.storage.events import RatingsChunk

LABEL_SHARES = 0.1, 0.2
_WANTED_LABELS, _LEAST_USERS = 60_000, 6000
MOST_FOLDS, _RATINGS_PER_FOLD = 4, 15_000  # in less data than this, more folds tell nothing new
NEGLIGIBLE = 0.01  # a share of the events that the signals can do without
_MOST_NEXT_USERS = 25_000
RIDGES = {"lists": Ridge(0.25), "ratings": Ridge(0.4)}
# No one first guess suits both a news feed and a shop, so a live model learns a linear one.
_LIVE_RIDGES = RIDGES | {"lists": Ridge(0.1, linear=100.0)}


def fit_scorer(source: Source, objective: Objective, folder: str, held: bool = False) -> Scorer:
    """`folder` is for temporary files, which all workers must see.

    If it is on an object store, large signals may be `held` by the workers while it lasts.
    """
    if is_small := shard_count(source) == 1:
        source = replace(source, events=source.events.persist("read events"))
    surveyed = survey(source)
    # The store's own range would let held-out ratings decide which labels count as liked.
    low, high = surveyed.scale.ratings[[0, -1]].tolist()
    least_liked = objective.least_liked(low, high, surveyed.mean, source.cuts.summed)
    source = replace(source, least_liked=least_liked)
    window = Window.of(source, objective.every) if objective.every else None
    cuts = [window.cut] if window else _label_cuts(source, objective, surveyed)
    if not window and (is_small or not _is_negligible(cuts[0])):
        cuts = [cut._replace(hidden=source.cold_items) for cut in cuts]
    if is_small:
        return _fit_side_by_side(source, cuts, window, Learning(objective, surveyed, IN_MEMORY))
    with handover_for(source, folder) as handover:
        learning = Learning(objective, surveyed, handover)
        signals, *rankers = _fit_in_turn(source, cuts, window, learning)
        return Scorer(left(signals, "stats", "n_items") if held else fetched(signals), *rankers)


def _fit_side_by_side(
    source: Source, cuts: list[Cut], window: Window | None, learning: Learning
) -> Scorer:
    """Where the events are too few to divide, each whole step is one task."""
    events, rest = source.events.repartition(1), replace(source, events=Dataset([]))
    folds = [events.tasks("fold", _learn_and_draw, rest, cut, window, learning)[0] for cut in cuts]
    # On two cores, the signals are learned beside the snapshots, or else beside the rankers.
    (signals,) = events.tasks("signals", _learn_after, rest, learning, None if window else folds[0])
    return Scorer(*compute([signals, *_rankers(folds, window, learning)]))


def _fit_in_turn(
    source: Source, cuts: list[Cut], window: Window | None, learning: Learning
) -> tuple[Any, SharedRanker, SharedRanker]:
    """The signals, as one of the handover's results, and the rankers."""
    drawn: list[Any] = []
    signals = None
    for cut in cuts:
        with stage("Signals without labels"):
            signals = learning.signals(source.without(cut), signals)
            drawn += hold(_drawing(source, cut, window, signals, learning.handover))
    rankers = _rankers(drawn, window, learning)
    if not _is_negligible(cuts[0]):
        with stage("Signals"):
            rankers, signals = hold(rankers), learning.signals(source, signals)
    with stage("Rankers"):
        lists, ratings = compute(task("rankers", identity, ranker) for ranker in rankers)
    return signals, lists, ratings


def _is_negligible(cut: Cut) -> bool:
    """Whether the signals can do without these labels. They always need the latest events."""
    return not cut.holdout.needs_times and cut.users * cut.holdout.test <= NEGLIGIBLE


def _label_cuts(source: Source, objective: Objective, surveyed: Survey) -> list[Cut]:
    """Which events become labels. If one cut gives too few, several are made, as folds."""
    counts, seed = source.user_counts[source.user_counts > 1], objective.seed + 2**32
    # A small share keeps examples like whole histories, but small data needs a larger one.
    share = float(np.clip(_WANTED_LABELS / 2 / max(counts.sum(), 1), *LABEL_SHARES))
    labels = share * counts
    labelled = max(float(labels.clip(max=1).sum()), 1.0)
    wanted = max(_LEAST_USERS / labelled, _WANTED_LABELS / max(float(labels.sum()), 1.0))
    most = min(MOST_FOLDS, max(2, counts.sum() // _RATINGS_PER_FOLD))
    folds = range(1, 1 + min(max(round(wanted), 1), most))
    if objective.by == "random" and not objective.include_seen:
        return [Cut(Holdout(test=share, seed=seed * fold), wanted) for fold in folds]
    if len(counts) >= _LEAST_USERS:  # with enough users, each one's last event is the best label
        return [Cut(Holdout(last=1, seed=seed), _MOST_NEXT_USERS / len(counts))]
    return [Cut(Holdout("time", share, seed=seed))]


def _drawing(
    source: Source, cut: Cut, window: Window | None, signals: Any, handover: Handover
) -> list[Any]:
    """Tasks that each give a list of `Examples`, from `signals` that know nothing of the cut."""
    if window:
        return snapshot_tasks(source, window, signals, handover, shard_count(source))
    fold = source.without(cut)
    return fold.events.tasks("examples", draw_examples, fold.cuts, signals, fold.least_liked)


def _learn_after(
    events: Dataset[RatingsChunk], rest: Source, learning: Learning, _: object
) -> Signals:
    """The last argument only makes this task wait for another."""
    signals: Signals = fetched(learning.signals(replace(rest, events=events)))
    return signals


def _learn_and_draw(
    events: Dataset[RatingsChunk], rest: Source, cut: Cut, window: Window | None, learning: Learning
) -> list[Examples]:
    source = replace(rest, events=events.repartition())
    signals = learning.signals(source.without(cut))
    return list(chain(*compute(_drawing(source, cut, window, signals, IN_MEMORY))))


def _rankers(drawn: list[Any], window: Window | None, learning: Learning) -> list[Any]:
    """A task each. Examples are bounded, so rounds between workers would be mostly waiting."""
    ridges, seed = _LIVE_RIDGES if window else RIDGES, learning.objective.seed
    return [task(f"rank {name}", _ranker_of, drawn, name, ridges[name], seed) for name in ridges]


def _ranker_of(drawn: list[list[Examples]], ranker: str, ridge: Ridge, seed: int) -> SharedRanker:
    """A fold with other inputs than the first is left out."""
    filled = [examples for examples in chain(*drawn) if examples.rows[ranker]]
    layout = filled[0].layouts[ranker] if filled else InputLayout([], 0)
    blocks = [
        rows for each in filled if each.layouts[ranker] == layout for rows in each.rows[ranker]
    ]
    return fit_ranker(Dataset.in_memory(blocks), layout, ridge, seed)
