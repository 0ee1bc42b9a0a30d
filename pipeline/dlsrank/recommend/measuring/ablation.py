"""Ablation: the lists without each signal in turn, which show what that signal adds."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dlsrank.arrays import Booleans, Floats
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.serving.candidates import list_inputs
from dlsrank.recommend.serving.lists import ListBatch
from dlsrank.recommend.serving.scorer import Scorer, Signals
from dlsrank.recommend.signals.protocol import Features
from dlsrank.sparse.links import Links


class _Candidates(NamedTuple):
    """`columns` has each input's signal, its features, and their values for the `items`."""

    items: Links
    columns: list[tuple[str, Features, Floats]]

    @classmethod
    def of(cls, signals: Signals, users: Histories, allowed: Booleans) -> Self:
        columns = [
            (name, features)
            for name, signal in signals.by_name.items()
            for features in replace(signals, by_name={name: signal}).list_columns(users)
        ]
        items = signals.candidates([f for _, f in columns], signals.banned(users), allowed)
        return cls(items, [(name, f, np.asarray(f.at(items))) for name, f in columns])


def lists_without_each(scorer: Scorer, batch: ListBatch) -> dict[str, Links]:
    """By signal, with its inputs at their means over each user's candidates, which stay the same.

    Every input is worked out once, unless a cap on the lists calls for further candidates.
    """
    first = _Candidates.of(scorer.signals, batch.queries, batch.listing.allowed)

    def recommend(without: str, users: Histories, top: int, allowed: Booleans) -> Links:
        is_first = users is batch.queries and allowed is batch.listing.allowed
        items, columns = first if is_first else _Candidates.of(scorer.signals, users, allowed)
        fixed = [
            _fixed(features, _user_means(given, items) if name == without else given)
            for name, features, given in columns
        ]
        return items.weighted(scorer.lists.score(list_inputs(fixed, items))).highest(top, allowed)

    names = dict.fromkeys(name for name, _, _ in first.columns)
    return {name: batch.lists(partial(recommend, name)) for name in names}


def _user_means(values: Floats, items: Links) -> Floats:
    return items.repeated(items.sums(values) / items.counts.clip(1))


def _fixed(columns: Features, values: Floats) -> Features:
    return columns._replace(at=lambda _: values)
