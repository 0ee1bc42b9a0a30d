"""Answers judged on held-out events, as the sections of metrics.json."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.measures.conventions import split_name
from dlsrank.measures.pairs import PAIR_METRICS
from dlsrank.measures.rows import by_group
from dlsrank.recommend.measuring import breakdowns
from dlsrank.recommend.measuring.answers import Answers
from dlsrank.recommend.measuring.baselines import PERSONAL
from dlsrank.recommend.measuring.breakdowns import (
    BANDS,
    LEAST_USERS,
    NDCG,
    OURS,
    RECALL,
    TOP,
    ListFigures,
)
from dlsrank.recommend.measuring.held_out import HeldOut, list_values
from dlsrank.sparse.links import Links
from dlsrank.storage.events import RatingsChunk


class Scorecard:
    """Gathers the figures of one holdout, or of each period of a replay in turn.

    `periods` has the lists of known users. With `details`, it also breaks the figures down.
    In a holdout `by_date`, misranking leaves out items that nobody had had. They all tie, a tie
    counts as wrong, and in a news feed they are half of the events.
    """

    def __init__(self, metrics: Sequence[str], details: bool, by_date: bool = False) -> None:
        self._coverages = [name for name in metrics if split_name(name)[0] == "coverage"]
        self._metrics = [name for name in metrics if name not in self._coverages]
        self._details, self._by_date, self.rows = details, by_date, 0
        self.periods: list[ListFigures] = []
        self._visitors: list[ListFigures] = []
        self._signals: list[ListFigures] = []
        self._bands: list[list[ListFigures]] = [[] for _ in BANDS]
        self._had: list[Integers] = []
        self._listed: dict[tuple[str, str], set[int]] = defaultdict(set)
        self._places = np.zeros(len(BANDS), np.int64)

    def add(self, held: HeldOut, answers: Answers, rivals: Mapping[str, Links] = {}) -> None:
        lists, scores = answers.lists.as_dict() | dict(rivals), answers.scores.as_dict()
        liked, known = held.liked(answers.least_liked), answers.known
        pairs = [name for name in self._metrics if name in PAIR_METRICS]
        others = [name for name in self._metrics if name not in pairs]
        rated = held.events
        if self._by_date:
            is_old = answers.bands[rated.items] != BANDS.index("new")
            rated, scores = rated.take(is_old), {m: s.where(is_old) for m, s in scores.items()}
        values = {
            method: _pair_values(rated, scores.get(method), pairs)
            | list_values(links, liked, others)
            for method, links in lists.items()
        }
        self.periods.append(ListFigures(held.users, values).where(known))
        general = {method: values[method] for method in values if method not in PERSONAL}
        self._visitors.append(ListFigures(held.users, general).where(~known, others))
        lists = {method: links.rows(np.flatnonzero(known)) for method, links in lists.items()}
        for name in self._coverages:
            for method, links in lists.items():
                items = links.items[(links.places < split_name(name)[1]) & (links.items >= 0)]
                self._listed[method, name].update(np.unique(items).tolist())
        self._latest, self.rows = answers, self.rows + held.rows
        if self._details:
            self._add_details(held, answers, lists, values[OURS][NDCG])

    def _add_details(
        self, held: HeldOut, answers: Answers, lists: Mapping[str, Links], ndcg: Floats
    ) -> None:
        liked, known, ablated = held.liked(answers.least_liked), answers.known, answers.ablated
        without = {
            name: list_values(links, liked.rows(ablated), [NDCG])
            for name, links in answers.without.as_dict().items()
        }
        ours = {OURS: {NDCG: ndcg[ablated]}}
        self._signals.append(ListFigures(held.users[ablated], ours | without))
        self._had.append(held.had[known])
        liked, shown = liked.rows(np.flatnonzero(known)), lists[OURS]
        self._places += _counted(answers.bands[shown.items[shown.places < TOP]])
        for band, parts in enumerate(self._bands):
            among = liked.where(answers.bands[liked.items] == band)
            recalls = {method: list_values(lists[method], among, [RECALL]) for method in lists}
            parts.append(ListFigures(held.users[known], recalls).where(among.counts > 0))

    def sections(self) -> dict[str, Any]:
        whole = ListFigures.joined(self.periods)
        found = whole.compared()
        for (method, name), items in self._listed.items():
            found["methods"][method][name] = {"mean": len(items) / self._latest.n_items}
        if not self._details:
            return found
        bands, sizes = list(map(ListFigures.joined, self._bands)), _counted(self._latest.bands)
        return found | {
            "by_activity": breakdowns.by_activity(whole, np.concatenate(self._had)),
            "by_popularity": breakdowns.by_popularity(bands, sizes, self._places),
            "signals": breakdowns.by_signal(ListFigures.joined(self._signals)),
        }

    def visitors(self) -> dict[str, Any] | None:
        visitors = ListFigures.joined(self._visitors)
        users = visitors.n_users()
        return {"users": users, **visitors.compared()} if users >= LEAST_USERS else None


def _counted(bands: Integers) -> Integers:
    return np.bincount(bands, minlength=len(BANDS))


def _pair_values(held: RatingsChunk, scores: Links | None, names: list[str]) -> dict[str, Floats]:
    values = {name: np.full(held.n_users, np.nan) for name in names}
    if scores is not None and len(held.items):
        found = by_group(held.ratings, scores.weights.astype(float), held.users, names)
        for name in names:
            values[name][found["group"]] = found[name]
    return values
