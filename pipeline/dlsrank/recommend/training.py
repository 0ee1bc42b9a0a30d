"""From a ratings store to a trained model. Every job that trains comes through here."""

from dataclasses import replace
from typing import Any

from dlsrank.recommend.fitting.source import Source
from dlsrank.recommend.fitting.stages import fit_scorer
from dlsrank.recommend.model.id_types import id_types
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.objective import Objective
from dlsrank.storage.ratings import RatingsStore


def train_model(
    ratings: Any, store: RatingsStore, objective: Objective, folder: str, top: int = 10
) -> TrainedModel:
    """Learn from all `ratings`, which are in `store`. The users' events are still read from it."""
    model = learned_model(store, Source.of_store(store, objective), objective, folder)
    return replace(
        model, trained=model.trained._replace(top=top), id_types=id_types(ratings, store)
    )


def learned_model(
    store: RatingsStore, source: Source, objective: Objective, folder: str
) -> TrainedModel:
    """A model of the `store`, with no rules yet, that has learned from a `source` of its events."""
    return TrainedModel.of(fit_scorer(source, objective, folder), store, source.least_liked)
