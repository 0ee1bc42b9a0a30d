"""From events to a scorer: hold out labels, learn signals, fit rankers, relearn the signals."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.handover import IN_MEMORY, Handover, for_workers
from dlsrank.cluster.tasks import compute, hold, task
from dlsrank.datasets.holdout import Holdout
from dlsrank.progress import stage
from dlsrank.recommend.fitting.examples import Examples, InputLayout, draw_examples
from dlsrank.recommend.fitting.learning import Survey, learn_signals, shard_count, survey
from dlsrank.recommend.fitting.ranker_training import Ridge, fit_ranker
from dlsrank.recommend.fitting.snapshots import Window, snapshot_tasks
from dlsrank.recommend.fitting.source import Cut, Source
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.serving.scorer import Scorer, Signals
from dlsrank.storage.events import RatingsChunk

LABEL_SHARES = 0.1, 0.2
_WANTED_LABELS, _LEAST_USERS = 60_000, 6000
MOST_FOLDS, _RATINGS_PER_FOLD = 4, 15_000  # in less data than this, more folds tell nothing new
NEGLIGIBLE = 0.01  # a share of the events that the signals can do without
_MOST_NEXT_USERS, _SNAPSHOT_TASKS = 25_000, 2
RIDGES = {"lists": Ridge(0.25), "ratings": Ridge(0.4)}
# No one first guess suits both a news feed and a shop, so a live model learns a linear one.
_LIVE_RIDGES = RIDGES | {"lists": Ridge(0.1, linear=100.0)}
_Learn = Callable[..., Signals]


def fit_scorer(source: Source, objective: Objective, folder: str) -> Scorer:
    """`folder` is for temporary files, which all workers must see."""
    if is_small := shard_count(source) == 1:
        source = replace(source, events=source.events.persist("read events"))
    surveyed = survey(source)
    # The store's own range would let held-out ratings decide which labels count as liked.
    low, high = surveyed.scale.ratings[[0, -1]].tolist()
    least_liked = objective.least_liked(low, high, surveyed.mean, source.cuts.summed)
    source = replace(source, least_liked=least_liked)
    learn = partial(_learned, objective, surveyed, folder)
    if objective.every and (window := Window.of(source, objective.every)):
        return _fit_on_snapshots(source, window, learn, objective.seed, folder)
    cuts = _label_cuts(source, objective, surveyed)
    if is_small or not _is_negligible(cuts[0]):
        cuts = [cut._replace(hidden=source.cold_items) for cut in cuts]
    if is_small:
        return _fit_side_by_side(source, cuts, learn, objective.seed)
    return _fit_in_turn(source, cuts, learn, objective.seed, folder)


def _fit_side_by_side(source: Source, cuts: list[Cut], learn: _Learn, seed: int) -> Scorer:
    """Where the events are too few to divide, each whole step is one task."""
    events, rest = source.events.repartition(1), replace(source, events=Dataset([]))
    folds = [events.tasks("fold", _learn_and_draw, rest.without(cut), learn)[0] for cut in cuts]
    fits = [task(f"rank {ranker}", _ranker_of_folds, folds, ranker, seed) for ranker in RIDGES]
    # On two cores, the signals are learned while the rankers are fitted.
    (signals,) = events.tasks("signals", _learn_after, rest, learn, folds[0])
    return Scorer(*compute([signals, *fits]))


def _fit_in_turn(source: Source, cuts: list[Cut], learn: _Learn, seed: int, folder: str) -> Scorer:
    handover, drawn = for_workers(f"{folder}/examples"), []
    signals: Any = None
    for fold in map(source.without, cuts):
        with stage("Signals without labels"):
            signals = learn(fold, signals)
        drawn += hold(_drawing(fold, handover(signals)))
    with stage("Rankers"):
        rankers = _rankers(drawn, seed, RIDGES)
    del drawn
    handover.clear()
    if not _is_negligible(cuts[0]):
        with stage("Signals"):
            signals = learn(source, signals)
    return Scorer(signals, *rankers)


def _fit_on_snapshots(
    source: Source, window: Window, learn: _Learn, seed: int, folder: str
) -> Scorer:
    if shard_count(source) == 1:  # the rankers and the final signals are then a task each
        events, rest = source.events.repartition(1), replace(source, events=Dataset([]))
        (rankers,) = events.tasks("snapshots", _rankers_in_task, rest, window, learn, seed)
        (signals,) = events.tasks("signals", _learn_after, rest, learn, None)
        final, (lists, ratings) = compute([signals, rankers])
        return Scorer(final, lists, ratings)
    with stage("Signals before the snapshots"):
        earlier, handover = learn(source.without(window.cut)), Handover(f"{folder}/examples")
    with stage("Rankers"):
        drawn = snapshot_tasks(source, window, handover(earlier), handover, _SNAPSHOT_TASKS)
        rankers = _rankers(drawn, seed, _LIVE_RIDGES)
    handover.clear()
    with stage("Signals"):
        return Scorer(learn(source, earlier), *rankers)


def _rankers_in_task(
    events: Dataset[RatingsChunk], rest: Source, window: Window, learn: _Learn, seed: int
) -> list[SharedRanker]:
    source = replace(rest, events=events.repartition())
    earlier = IN_MEMORY(learn(source.without(window.cut)))
    return _rankers(snapshot_tasks(source, window, earlier, IN_MEMORY, 1), seed, _LIVE_RIDGES)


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


def _drawing(fold: Source, signals: Callable[[], Signals]) -> list[Any]:
    return fold.events.tasks("examples", draw_examples, fold.cuts, signals, fold.least_liked)


def _learned(
    objective: Objective,
    surveyed: Survey,
    folder: str,
    source: Source,
    earlier: Signals | None = None,
) -> Signals:
    return learn_signals(
        source, objective, surveyed, f"{folder}/signals-{uuid.uuid4().hex}", earlier
    )


def _learn_after(events: Dataset[RatingsChunk], rest: Source, learn: _Learn, _: object) -> Signals:
    """The last argument only makes this task wait for another."""
    return learn(replace(rest, events=events))


def _learn_and_draw(events: Dataset[RatingsChunk], rest: Source, learn: _Learn) -> list[Examples]:
    fold = replace(rest, events=events.repartition())
    return compute(_drawing(fold, IN_MEMORY(learn(fold))))


def _rankers(drawn: list[Any], seed: int, ridges: dict[str, Ridge]) -> list[SharedRanker]:
    """A task each. Examples are bounded, so rounds between workers would be mostly waiting."""
    return compute(task(f"rank {r}", _ranker_of, drawn, r, seed, ridges) for r in ridges)


def _ranker_of_folds(folds: list[list[Examples]], ranker: str, seed: int) -> SharedRanker:
    return _ranker_of([examples for fold in folds for examples in fold], ranker, seed, RIDGES)


def _ranker_of(
    drawn: list[Examples], ranker: str, seed: int, ridges: dict[str, Ridge]
) -> SharedRanker:
    """A fold with other inputs than the first is left out."""
    filled = [examples for examples in drawn if examples.rows[ranker]]
    layout = filled[0].layouts[ranker] if filled else InputLayout([], 0)
    blocks = [
        rows for each in filled if each.layouts[ranker] == layout for rows in each.rows[ranker]
    ]
    return fit_ranker(Dataset.in_memory(blocks), layout, ridges[ranker], seed)
