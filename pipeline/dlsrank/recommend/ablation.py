"""Lists as they would be if one signal told nothing, which shows what that signal adds."""

from dataclasses import replace

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.recommend.candidates import candidates, list_inputs
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.links import Links
from dlsrank.recommend.scorer import Scorer
from dlsrank.recommend.signal import Features


def lists_without_each(scorer: Scorer, users: Histories, top: int) -> dict[str, Links]:
    """By signal, with its inputs at their means over each user's candidates, which stay the same.

    Every input is worked out once.
    """
    signals = scorer.signals
    columns = [
        (name, own)
        for name, signal in signals.by_name.items()
        for own in replace(signals, by_name={name: signal}).list_columns(users)
    ]
    items = candidates([own for _, own in columns], signals.banned(users), signals.listable, None)
    values = [np.asarray(own.at(items)) for _, own in columns]
    lists = {}
    for without in dict(columns):
        fixed = [
            _fixed(own, _usual(given, items) if name == without else given)
            for (name, own), given in zip(columns, values, strict=True)
        ]
        scores = scorer.lists.score(list_inputs(fixed, items))
        lists[without] = items.weighted(scores).highest(top, signals.listable > 0)
    return lists


def _usual(values: Floats, items: Links) -> Floats:
    return items.repeated(items.sums(values) / items.counts.clip(1))


def _fixed(columns: Features, values: Floats) -> Features:
    return columns._replace(at=lambda _: values)
