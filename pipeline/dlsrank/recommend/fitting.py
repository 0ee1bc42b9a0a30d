"""From ratings to a scorer, in stages that an interrupted job does not repeat."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dlsrank.cluster.progress import say, stage
from dlsrank.cluster.tasks import compute, shared, task
from dlsrank.datasets.holdout import Holdout
from dlsrank.recommend.aim import Aim
from dlsrank.recommend.learning import CHUNKS_A_SHARD, learn_scale, learn_signals
from dlsrank.recommend.rankers import Examples, draw_examples, fit_ranker
from dlsrank.recommend.scale import RatingScale
from dlsrank.recommend.scorer import Scorer, SharedRanker
from dlsrank.recommend.signals import ItemSignals
from dlsrank.recommend.source import Source
from dlsrank.solvers.rows import Rows, join_rows
from dlsrank.storage.workspace import Checkpoint, Workspace

_LABEL_SHARE = 0.2
_EXAMPLE_USERS = 8000
_MOST_FOLDS = 4


def fit_scorer(source: Source, aim: Aim, workspace: Workspace, label: str = "") -> Scorer:
    """`label` follows the name of each stage."""

    def staged(name: str, work: Callable[[], Checkpoint]) -> Checkpoint:
        return checkpointed(workspace, name + label, work)

    def scale() -> Checkpoint:
        return Checkpoint({}, learn_scale(source)._asdict())

    def examples() -> Checkpoint:
        return _packed(_examples(source, rating_scale, aim, workspace))

    def ranker(name: str, lead: str) -> Checkpoint:
        machines = _unpacked(drawn, name)
        return Checkpoint(
            *fit_ranker(name, lead, machines, aim.seed, workspace.within(name)).to_stored()
        )

    def signals() -> Checkpoint:
        known = learn_signals(source, rating_scale, workspace.url("shards"), aim.seed)
        return Checkpoint({}, known.to_arrays())

    rating_scale = RatingScale(**staged("Scale", scale).arrays)
    drawn = staged("Examples", examples)
    # Where all ratings are equal there is no taste, and only reach tells items apart.
    taste = "taste" if len(rating_scale.ratings) > 1 else "reach"
    lists = staged("List ranker", partial(ranker, "lists", "reach"))
    ratings = staged("Rating ranker", partial(ranker, "ratings", taste))
    known = ItemSignals.from_arrays(staged("Signals", signals).arrays)
    return Scorer(known, SharedRanker.from_stored(*lists), SharedRanker.from_stored(*ratings))


def checkpointed(workspace: Workspace, name: str, work: Callable[[], Checkpoint]) -> Checkpoint:
    """Run a stage, unless an earlier attempt at the same job finished it."""
    key = "".join(filter(str.isalpha, name))
    if (finished := workspace.load(key)) is not None:
        say(f"{name}: resumed")
        return finished
    with stage(name):
        finished = work()
        workspace.save(key, *finished)
    return finished


def _examples(source: Source, scale: RatingScale, aim: Aim, workspace: Workspace) -> list[Examples]:
    """Few users are split several times, and of many users only some are drawn."""
    counts = source.store.user_counts()
    labelled = max(float(np.minimum(_LABEL_SHARE * counts[counts > 1], 1).sum()), 1.0)
    folds = 1 if aim.by == "time" else min(math.ceil(_EXAMPLE_USERS / labelled), _MOST_FOLDS)
    draw = partial(_fold_examples, source, scale, aim, _EXAMPLE_USERS / folds / labelled)
    folders = [workspace.url(f"fold-{fold}") for fold in range(folds)]
    if source.store.n_chunks <= CHUNKS_A_SHARD:  # one shard: only the folds can run side by side
        drawn = compute(task("fold", draw, *numbered) for numbered in enumerate(folders))
    else:
        drawn = [draw(*numbered) for numbered in enumerate(folders)]
    return [_merged(chunk) for chunk in zip(*drawn, strict=True)]


def _fold_examples(
    source: Source, scale: RatingScale, aim: Aim, share: float, fold: int, folder: str
) -> list[Examples]:
    source = source.without(Holdout(aim.by, _LABEL_SHARE, seed=aim.seed + (fold + 1 << 32)))
    known = shared("signals", learn_signals(source, scale, folder, aim.seed))
    return compute(
        task("examples", draw_examples, source, index, known, share, aim.relevant)
        for index in range(source.store.n_chunks)
    )


def _merged(folds: tuple[Examples, ...]) -> Examples:
    """One chunk's examples from all folds. A user is a new group in each."""

    def joined(parts: tuple[Rows, ...]) -> Rows:
        rows = join_rows(parts)
        fold = np.repeat(np.arange(len(parts)), [part.size for part in parts])
        return rows._replace(groups=np.asarray(rows.groups) + (fold << 32))

    return Examples(*map(joined, zip(*folds, strict=True)))


def _packed(chunks: list[Examples]) -> Checkpoint:
    packed = Checkpoint({}, {})
    for name, parts in zip(Examples._fields, zip(*chunks, strict=True), strict=True):
        packed.attributes[name] = [part.size for part in parts]
        rows = join_rows(parts)
        packed.arrays.update({f"{name}-{key}": values for key, values in rows._asdict().items()})
    return packed


def _unpacked(drawn: Checkpoint, name: str) -> list[Rows]:
    rows = Rows(*(drawn.arrays[f"{name}-{field}"] for field in Rows._fields))
    sizes = drawn.attributes[name]
    ends = np.cumsum(sizes)
    return [rows.take(slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]
