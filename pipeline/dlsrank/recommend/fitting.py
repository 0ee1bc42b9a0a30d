"""From events to a scorer: signals without some events, rankers on those, and signals from all."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.handover import IN_MEMORY, for_workers
from dlsrank.cluster.tasks import compute, hold, task
from dlsrank.datasets.holdout import Holdout
from dlsrank.progress import stage
from dlsrank.recommend.aim import Aim
from dlsrank.recommend.examples import Examples, draw_examples
from dlsrank.recommend.learning import Survey, learn_signals, shard_count, survey
from dlsrank.recommend.ranker_training import fit_ranker
from dlsrank.recommend.scorer import Scorer, Signals
from dlsrank.recommend.source import Cut, Source
from dlsrank.rows import Rows

LABEL_SHARE, DATE_SHARE = 0.2, 0.15
_WANTED_LABELS, _LEAST_USERS = 100_000, 6000
MOST_FOLDS = 2
_NEGLIGIBLE = 0.01  # a share of the events that the signals can do without
_MOST_NEXT_USERS = 25_000
RIDGES = {"lists": 0.4, "ratings": 0.3}


def fit_scorer(source: Source, aim: Aim, folder: str) -> Scorer:
    """`folder` is for temporary files, which all workers must see."""
    surveyed = survey(source)
    # The store's own range would let held-out ratings decide which labels count as liked.
    low, high = surveyed.scale.ratings[[0, -1]].tolist()
    least_liked = aim.least_liked(low, high, surveyed.mean, source.cuts.summed)
    source = replace(source, least_liked=least_liked)
    folds = [source.without(cut) for cut in _label_cuts(source, aim, surveyed)]
    learn = [
        partial(learn_signals, own, aim, surveyed, f"{folder}/signals-{index}")
        for index, own in enumerate([source, *folds])
    ]
    if shard_count(source) == 1:  # too little to divide, so whole steps run side by side
        drawn = hold(
            task("fold", _learn_and_draw, *pair) for pair in zip(learn[1:], folds, strict=True)
        )
        (signals,) = compute([task("signals", learn[0])])
        fits = (
            task(f"rank {own}", _fit_in_line, drawn, own, names, aim.seed)
            for own, names in signals.input_names().items()
        )
        return Scorer(signals, *compute(fits))
    handover, drawn = for_workers(f"{folder}/examples"), []
    for fold, learn_fold in zip(folds, learn[1:], strict=True):
        with stage("Signals without labels"):
            signals = learn_fold()
        drawn += hold(_drawing(fold, handover(signals)))
    with stage("Rankers"):
        rankers = [
            fit_ranker(_rows_of(drawn, own), names, RIDGES[own], aim.seed)
            for own, names in signals.input_names().items()
        ]
    del drawn
    handover.clear()
    last = folds[-1].cuts.cuts[-1]
    if aim.by != "random" or last.users * last.holdout.test > _NEGLIGIBLE:
        del signals
        with stage("Signals"):
            signals = learn[0]()
    return Scorer(signals, *rankers)


def _label_cuts(source: Source, aim: Aim, surveyed: Survey) -> list[Cut]:
    """Which events become labels. Where one cut gives too few, there are several, or folds."""
    counts, seed = source.user_counts[source.user_counts > 1], aim.seed + 2**32
    labels = LABEL_SHARE * counts
    labelled = max(float(labels.clip(max=1).sum()), 1.0)
    wanted = max(_LEAST_USERS / labelled, _WANTED_LABELS / max(float(labels.sum()), 1.0))
    folds = range(1, 1 + min(max(round(wanted), 1), MOST_FOLDS))
    if aim.by == "random" and not aim.include_seen:
        return [Cut(Holdout(test=LABEL_SHARE, seed=seed * fold), wanted) for fold in folds]
    is_dated = aim.by == "date" and len(surveyed.times)
    if is_dated and (date := surveyed.date_before(DATE_SHARE)) > surveyed.times[0]:
        return [Cut(Holdout(date=date, seed=seed), 3 * wanted)]
    if len(counts) >= _LEAST_USERS:  # then each user's last event is enough, and teaches most
        return [Cut(Holdout(last=1, seed=seed), _MOST_NEXT_USERS / len(counts))]
    return [Cut(Holdout("time", LABEL_SHARE, seed=seed))]


def _drawing(fold: Source, signals: Callable[[], Signals]) -> list[Any]:
    return fold.events.tasks("examples", draw_examples, fold.cuts, signals, fold.least_liked)


def _learn_and_draw(learn: Callable[[], Signals], fold: Source) -> list[Examples]:
    return compute(_drawing(fold, IN_MEMORY(learn())))


def _rows_of(drawn: list[Any], ranker: str) -> Dataset[Rows]:
    """`drawn` are `Examples`, here or on the workers."""
    sizes = compute(task("count examples", _size, own, ranker) for own in drawn)
    chunks = (
        Chunk(own, size, (attrgetter(ranker),)) for own, size in zip(drawn, sizes, strict=True)
    )
    return Dataset.from_chunks(filter(itemgetter(1), chunks))


def _size(examples: Examples, ranker: str) -> int:
    return sum(rows.size for rows in getattr(examples, ranker))


def _fit_in_line(folds: list[list[Examples]], ranker: str, names: list[str], seed: int) -> Any:
    drawn = [examples for fold in folds for examples in fold]
    return fit_ranker(_rows_of(drawn, ranker), names, RIDGES[ranker], seed)
