"""Training the two rankers that all users share. No rating is both a signal and a label."""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.datasets.table import Table
from dlsrank.hashing import seeded
from dlsrank.measures.conventions import high_rating
from dlsrank.recommend.profile import SIGNALS, Profile
from dlsrank.recommend.scorer import SharedRanker
from dlsrank.recommend.signals import ItemSignals
from dlsrank.recommend.source import KeptAndHeld, TrainingRatings
from dlsrank.rows import Rows, join_rows
from dlsrank.solvers.ranks import ranks_within
from dlsrank.storage.workspace import Workspace
from dlsrank.training.fit import fit_model
from dlsrank.training.settings import Settings

_SEEN_LABEL = 0.2  # of a candidate that the user went on to rate, but not highly
_LEAST_USERS = 30
_CENTERS = 200
_BANDWIDTH = 2 * len(SIGNALS) ** 0.5
_PENALTIES = {"lists": 8.0, "ratings": 20.0}  # λn: the more rows, the less the lead signal counts
_NO_ROWS = Rows(np.empty((0, len(SIGNALS)), np.float32), np.empty(0), np.empty(0, int), np.empty(0))


class Examples(NamedTuple):
    """Rows for each ranker, with a user as a group."""

    lists: Rows
    ratings: Rows


def draw_examples(
    chunk: Dataset[KeptAndHeld],
    source: TrainingRatings,
    known: ItemSignals,
    share: float,
    relevant: float | None,
) -> Examples:
    """Rows for a `share` of a chunk's users: signals from kept ratings, labels from held ones.

    `known` must have been learned from this same source.
    """
    ((kept, held),) = chunk.blocks()
    histories = source.in_time_order(kept)
    drawn = seeded(kept.user_keys, source.holdouts[-1].seed, 1) / 2**64 < share
    allowed = np.arange(len(known.counts)) < source.store.n_items
    if relevant is None:
        relevant = high_rating(
            known.scale.ratings[0], known.scale.ratings[-1], source.store.summary.mean
        )
    lists, ratings = [_NO_ROWS], [_NO_ROWS]
    for user in np.flatnonzero(drawn & (held.counts > 0)).tolist():
        rows = slice(held.offsets[user], held.offsets[user + 1])
        items, values = held.items[rows], held.ratings[rows]
        profile = Profile(known, histories.user(user))
        candidates = profile.candidates(allowed)
        labels = (candidates[:, None] == items) @ np.where(values >= relevant, 1, _SEEN_LABEL)
        if not (_varies(labels) or _varies(values)):
            continue
        signals = profile.signals(np.concatenate([candidates, items]))
        if _varies(labels):
            lists.append(_group(signals[: len(candidates)], labels, user, 1.0))
        if _varies(values):
            places = ranks_within(values)
            ratings.append(_group(signals[len(candidates) :], places, user, len(items) ** -0.5))
    return Examples(join_rows(lists), join_rows(ratings))


def fit_ranker(
    name: str, lead: str, machines: list[Rows], seed: int, workspace: Workspace
) -> SharedRanker:
    """Train by dlsrank-cg. Each of `machines` holds the examples from one chunk of users."""
    rows = join_rows(machines)
    if rows.size == 0 or len(rows.centering.edges) <= _LEAST_USERS:
        return SharedRanker(lead, 1.0, 0.0, np.zeros(len(SIGNALS)), np.ones(len(SIGNALS)), None)
    centre = rows.features.mean(axis=0, dtype=np.float64)
    spread = rows.features.std(axis=0, dtype=np.float64) + 1e-6
    slope = _slope(rows, rows.features[:, SIGNALS.index(lead)].astype(np.float64))
    activities = rows.features[rows.centering.edges[:-1], SIGNALS.index("activity")]
    ranker = SharedRanker(lead, slope, float(np.quantile(activities, 0.02)), centre, spread, None)
    left = (
        part._replace(
            features=ranker.points(part.features).astype(np.float32),
            labels=part.labels - ranker.score(part.features),
        )
        for part in machines
    )
    settings = Settings(
        method="dlsrank-cg",
        kernel="gaussian",
        bandwidth=_BANDWIDTH,
        regularization=_PENALTIES[name] / rows.size,
        centers=_CENTERS,
        scale=None,
        seed=seed,
    )
    table = Table.of_blocks(left, SIGNALS)
    return ranker._replace(correction=fit_model(table, settings, workspace))


def _slope(rows: Rows, lead: Floats) -> float:
    """LSRank on the lead signal alone. The slope is kept positive."""
    weighted = rows.centering.apply(lead)
    return max(float(weighted @ rows.labels / (weighted @ lead + 1e-12)), 1e-3)


def _varies(labels: Floats) -> bool:
    return bool((labels != labels[:1]).any())


def _group(signals: Floats, labels: Floats, user: int, weight: float) -> Rows:
    return Rows(signals, labels, np.full(len(labels), user), np.full(len(labels), weight))
