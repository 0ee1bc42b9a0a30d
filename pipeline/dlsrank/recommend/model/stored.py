"""A model as a store: the parts of its log, and a part for each of its records."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from dlsrank.errors import InputError
from dlsrank.recommend.model import migration
from dlsrank.recommend.model.id_types import IdTypes
from dlsrank.recommend.model.model import MODEL_NAME, Trained, TrainedModel
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.serving.rules import Rules
from dlsrank.recommend.serving.scorer import Scorer, Signals
from dlsrank.recommend.signals.protocol import ItemStats, signal_type
from dlsrank.storage import paths
from dlsrank.storage.parts import Part
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.records import from_stored, to_stored
from dlsrank.storage.stamps import Stamp
from dlsrank.storage.store import Store, StoreWriter, create_store, is_store, open_store

KIND = "recommender"
_SIGNAL = "signal-"
_RECORDS = {
    "stats": ItemStats,
    "lists": SharedRanker,
    "ratings": SharedRanker,
    "rules": Rules,
    "id_types": IdTypes,
}


class Fitted(Protocol):
    """A `Recommender` after `fit` or `load`."""

    model_: TrainedModel


AnyModel: TypeAlias = Location | Fitted | TrainedModel


def open_model(model: AnyModel) -> TrainedModel:
    if isinstance(model, str | os.PathLike):
        return load_model(open_store(model_location(model), KIND))
    if not isinstance(model := getattr(model, "model_", model), TrainedModel):
        raise InputError("model must be a fitted Recommender, or the path of a model or a run.")
    return model


def model_location(location: Location) -> Location:
    """Of the store, which may lie in the folder of a run."""
    if is_store(location) or not paths.exists(location):
        return location
    if not paths.exists(inside := paths.join(location, MODEL_NAME)):
        raise InputError(f"{location} holds no model. Give the folder that `run` wrote.")
    return inside


def load_model(store: Store) -> TrainedModel:
    """Users' events are read only when they are needed."""
    stamp = Stamp.of(store)
    if store.format == 1:
        return replace(migration.learned_again(store), stamp=stamp)
    store = migration.as_format_3(store) if store.format == 2 else store
    attributes, records = store.attributes, store.attributes["records"]
    holders = store.current_arrays

    def read(name: str) -> Any:
        kind = _RECORDS.get(name) or signal_type(name.removeprefix(_SIGNAL))
        return from_stored(kind, records[name], {a: p.array(a) for a, p in holders[name].items()})

    with ThreadPoolExecutor(2) as pool:  # unpacking releases the GIL
        found = dict(zip(records, pool.map(read, records), strict=True))
    signals = {name.removeprefix(_SIGNAL): found[name] for name in found if name not in _RECORDS}
    log = RatingsStore.of(store, attributes["log"])
    return TrainedModel(
        Scorer(
            Signals(found["stats"], attributes["items"], signals), found["lists"], found["ratings"]
        ),
        log,
        log.catalogue(),
        holders["allowed"]["allowed"].array("allowed"),
        attributes["least_liked"],
        Trained(**attributes["trained"]),
        found["rules"],
        attributes["figures"],
        found["id_types"],
        stamp,
    )


def save_model(model: TrainedModel, location: Location, *, overwrite: bool = False) -> None:
    from dlsrank.cluster.held import beside  # one person's list must not import Dask
    from dlsrank.datasets.log.merging import merged

    with create_store(location, KIND, overwrite=overwrite) as writer:
        model = replace(model, log=merged(model.log, writer))
        attributes, parts = beside(model.scorer.signals, "save", _written, model, writer)
        writer.commit(attributes, [*parts, *model.log.parts.values()])


def _written(model: TrainedModel, writer: StoreWriter) -> tuple[dict[str, Any], list[Part]]:
    """A worker has a copy of the `writer`, so the parts are returned too."""
    return write_records(model, writer), writer.parts


def write_records(
    model: TrainedModel, writer: StoreWriter, before: TrainedModel | None = None
) -> dict[str, Any]:
    """Write all but the log, or only what differs from `before`. Returns the store's attributes."""
    ending = f".{len(model.log.layout.batches):06d}" if before else ""
    earlier, records = _records(before) if before else {}, {}
    for name, record in _records(model).items():
        records[name], arrays = to_stored(record)
        old = to_stored(earlier[name])[1] if name in earlier else {}
        changed = {key: values for key, values in arrays.items() if values is not old.get(key)}
        if changed or name not in earlier:
            writer.add(name + ending, changed)
    if before is None or model.allowed is not before.allowed:
        writer.add(f"allowed{ending}", {"allowed": model.allowed})
    return {
        **model.stamp._asdict(),
        "users": model.log.n_users,
        "items": len(model.catalogue),
        "catalogue": model.catalogue.column_names,
        "least_liked": model.least_liked,
        "figures": model.figures,
        "trained": model.trained._asdict(),
        "records": records,
        "log": model.log.attributes | {"source": "", "notes": []},  # those may name users
    }


def _records(model: TrainedModel) -> dict[str, object]:
    scorer = model.scorer
    return {
        **{_SIGNAL + name: signal for name, signal in scorer.signals.by_name.items()},
        **{"stats": scorer.stats, "lists": scorer.lists, "ratings": scorer.ratings},
        **{"rules": model.rules, "id_types": model.id_types},
    }
