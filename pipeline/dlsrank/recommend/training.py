"""From a ratings store to a trained model. Every job that trains comes through here."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dlsrank.cluster.handover import fetched
from dlsrank.recommend.fitting.learning import Learning, handover_for
from dlsrank.recommend.fitting.source import Cut, Source
from dlsrank.recommend.fitting.stages import fit_scorer
from dlsrank.recommend.fitting.survey import Survey
from dlsrank.recommend.model.id_types import id_types
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.recommend.signals.protocol import signal_type
from dlsrank.storage.ratings import RatingsStore


def train_model(
    ratings: Any,
    store: RatingsStore,
    objective: Objective,
    folder: str,
    top: int = 10,
    cut: Cut | None = None,
    held: bool = False,
) -> TrainedModel:
    """Learn from the `ratings` in `store`, less any `cut`. Lists read all events from it.

    `held` is as in `fit_scorer`.
    """
    source = Source.of_store(store, objective)
    model = learned_model(store, source.without(cut) if cut else source, objective, folder, held)
    return replace(
        model, trained=model.trained._replace(top=top), id_types=id_types(ratings, store)
    )


def learned_model(
    store: RatingsStore, source: Source, objective: Objective, folder: str, held: bool = False
) -> TrainedModel:
    """A model of the `store`, with no rules yet, that has learned from a `source` of its events."""
    return TrainedModel.of(fit_scorer(source, objective, folder, held), store, source.least_liked)


def learned_again(
    signals: Signals, names: Iterable[str], log: RatingsStore, folder: str
) -> Signals:
    """With any signals of these `names` learned from the `log`. The `stats` stay as they are."""
    stats, names = signals.stats, [name for name in names if name in signals.by_name]
    if not names:
        return signals
    source = replace(Source.of_store(log, stats.objective), item_keys=stats.encoder.item_keys)
    ends = np.array([stats.first_time, stats.last_time])
    surveyed = Survey(
        stats.encoder.scale, log.summary.mean, ends, stats.long_sequences, stats.pairs
    )
    with handover_for(source, folder) as handover:
        learning = Learning(stats.objective, surveyed, handover)
        with learning.training_on(source) as training:
            training.stats = stats
            learned = learning.results(signal_type(name).learn(training) for name in names)
        again = dict(zip(names, map(fetched, learned), strict=True))
    return replace(signals, by_name=signals.by_name | again)
