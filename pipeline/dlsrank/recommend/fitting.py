"""From ratings to a scorer, in stages that an interrupted job does not repeat."""

import math
from functools import partial

import numpy as np

from dlsrank.cluster.tasks import compute, shared, task
from dlsrank.datasets.holdout import Holdout
from dlsrank.recommend.aim import Aim
from dlsrank.recommend.learning import CHUNKS_PER_SHARD, learn_scale, learn_signals
from dlsrank.recommend.rankers import Examples, draw_examples, fit_ranker
from dlsrank.recommend.scale import RatingScale
from dlsrank.recommend.scorer import Scorer, SharedRanker
from dlsrank.recommend.signals import ItemSignals
from dlsrank.recommend.source import TrainingRatings
from dlsrank.rows import Rows, join_rows
from dlsrank.storage.workspace import Workspace

_LABEL_SHARE = 0.2
_EXAMPLE_USERS = 8000
_MOST_FOLDS = 4


def fit_scorer(source: TrainingRatings, aim: Aim, workspace: Workspace, label: str = "") -> Scorer:
    """Learn the item signals and both rankers. `label` is appended to each stage's name."""

    def ranker(stage: str, name: str, lead: str) -> SharedRanker:
        machines = [getattr(examples, name) for examples in drawn]
        fit = partial(fit_ranker, name, lead, machines, aim.seed, workspace.within(name))
        return workspace.cached(stage + label, SharedRanker, fit)

    scale = workspace.cached(f"Scale{label}", RatingScale, partial(learn_scale, source))
    draw = partial(_examples, source, scale, aim, workspace)
    drawn = workspace.cached(f"Examples{label}", list[Examples], draw)
    # Where all ratings are equal there is no taste, and only reach tells items apart.
    taste = "taste" if len(scale.ratings) > 1 else "reach"
    rankers = ranker("List ranker", "lists", "reach"), ranker("Rating ranker", "ratings", taste)
    learn = partial(learn_signals, source, scale, workspace.url("shards"), aim.seed)
    return Scorer(workspace.cached(f"Signals{label}", ItemSignals, learn), *rankers)


def _examples(
    source: TrainingRatings, scale: RatingScale, aim: Aim, workspace: Workspace
) -> list[Examples]:
    """The rankers' training rows, per chunk: a sample of about `_EXAMPLE_USERS` users.

    Data with fewer users is split several times, and each split gives its own examples.
    """
    counts = source.store.user_counts()
    labelled = max(float(np.minimum(_LABEL_SHARE * counts[counts > 1], 1).sum()), 1.0)
    folds = 1 if aim.by == "time" else min(math.ceil(_EXAMPLE_USERS / labelled), _MOST_FOLDS)
    draw = partial(_fold_examples, source, scale, aim, _EXAMPLE_USERS / folds / labelled)
    folders = [workspace.url(f"fold-{fold}") for fold in range(folds)]
    if source.store.n_chunks <= CHUNKS_PER_SHARD:  # one shard: only the folds can run side by side
        drawn = compute(task("fold", draw, *numbered) for numbered in enumerate(folders))
    else:
        drawn = [draw(*numbered) for numbered in enumerate(folders)]
    return [_merged(chunk) for chunk in zip(*drawn, strict=True)]


def _fold_examples(
    source: TrainingRatings, scale: RatingScale, aim: Aim, share: float, fold: int, folder: str
) -> list[Examples]:
    source = source.without(Holdout(aim.by, _LABEL_SHARE, seed=aim.seed + (fold + 1 << 32)))
    known = shared("signals", learn_signals(source, scale, folder, aim.seed))
    return source.splits().apply("examples", draw_examples, source, known, share, aim.relevant)


def _merged(folds: tuple[Examples, ...]) -> Examples:
    """One chunk's examples from all folds. A user counts as a separate group in each fold."""

    def joined(parts: tuple[Rows, ...]) -> Rows:
        rows = join_rows(parts)
        fold = np.repeat(np.arange(len(parts)), [part.size for part in parts])
        return rows._replace(groups=np.asarray(rows.groups) + (fold << 32))

    return Examples(*map(joined, zip(*folds, strict=True)))
