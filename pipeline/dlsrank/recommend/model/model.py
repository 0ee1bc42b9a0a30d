"""A trained recommender and its store: the scorer, the catalogue and every user's events."""

import os
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.ids import Vocabulary
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.model.id_types import IdType, IdTypes
from dlsrank.recommend.model.origin import Origin
from dlsrank.recommend.model.stored import (
    StoredChunk,
    current_parts,
    read_added,
    read_scorer,
    scorer_records,
    write_chunk,
    write_record,
)
from dlsrank.recommend.model.user_events import UserEvents
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.serving.rules import (
    Items,
    Listing,
    MaxPer,
    Rules,
    Values,
    check_top,
    strictest,
)
from dlsrank.recommend.serving.scorer import Scorer, Signals, best_of
from dlsrank.recommend.signals.protocol import Features
from dlsrank.sparse.links import Links
from dlsrank.storage import paths
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import catalogue_arrays, catalogue_column, chunk_name, event_arrays
from dlsrank.storage.records import from_stored
from dlsrank.storage.store import (
    Store,
    StoreExtender,
    StoreWriter,
    create_store,
    is_store,
    open_store,
)

KIND = "recommender"
MODEL_NAME, METRICS = "model.zarr", "metrics.json"
LISTS, FALLBACK = "recommendations.parquet", "fallback.parquet"
_FILLING = 0.01  # of their usual say, for what is the same in all similar items' lists
_RECORDS = {"origin": Origin, "rules": Rules, "id_types": IdTypes}


@dataclass(frozen=True)
class TrainedModel:
    """`catalogue` has `item`, and whatever else is known. The `rules` leave its `allowed` rows.

    `least_liked` is `objective.relevant`, or its default for these ratings.
    `figures` are the held-out means of the run that trained it, if it measured any.
    It never changes, so many threads may use it. What requests need is worked out once.
    """

    scorer: Scorer
    catalogue: pa.Table
    allowed: Booleans
    user_ids: pa.Array
    events: UserEvents
    least_liked: float
    origin: Origin
    rules: Rules = field(default_factory=Rules)
    figures: dict[str, float | None] = field(default_factory=dict)
    id_types: IdTypes = field(default_factory=IdTypes)
    is_in_memory: bool = False

    @classmethod
    def open(cls, location: Location) -> "TrainedModel":
        """Open a model store, or the one in a folder that `run` wrote. Events load on demand."""
        if (store := open_store(model_location(location), KIND)).format == 1:
            from dlsrank.recommend.model.migration import learned_again

            return learned_again(store)
        return cls.of_store(store)

    @classmethod
    def of_store(cls, store: Store) -> Self:
        attributes, parts = store.attributes, current_parts(store)
        names, firsts, records = (
            attributes[key] for key in ("catalogue", "first_users", "records")
        )
        columns = [catalogue_column(parts["catalogue"], place) for place in range(len(names))]
        own: dict[str, Any] = {
            name: from_stored(kind, records[name], parts[name].read())
            for name, kind in _RECORDS.items()
        }
        added = [store.parts[name] for name in sorted(store.parts) if name.startswith("added")]
        ids = [part.array("user_ids") for part in (parts["users"], *added)]
        keys = np.concatenate(
            [np.empty(0, np.uint64), *(part.array("user_keys") for part in added)]
        )
        chunks = [StoredChunk(parts[chunk_name(i)], first) for i, first in enumerate(firsts[:-1])]
        events = UserEvents(firsts, chunks, own["origin"].log.summed)
        return cls(
            read_scorer(records, parts, attributes["items"]),
            pa.table(columns, names),
            parts["allowed"].array("allowed"),
            pa.array(np.concatenate(ids), pa.string()),
            events.extended(list(map(read_added, added)), keys),
            attributes["least_liked"],
            figures=attributes["figures"],
            **own,
        )

    def save(self, location: Location, *, overwrite: bool = False) -> None:
        from dlsrank.cluster.tasks import compute, task  # one person's list must not import Dask

        events, trained = self.events, self.events.first_users[-1]
        with create_store(location, KIND, overwrite=overwrite) as writer:
            writer.add("users", {"user_ids": np.asarray(self.user_ids[:trained])})
            writer.add("catalogue", catalogue_arrays(self.catalogue))
            if events.added is not None:
                self._write_added(writer, "added", events.added, trained)
            records = {name: write_record(writer, name, own) for name, own in self._records.items()}
            writer.add("allowed", {"allowed": self.allowed})
            chunks = compute(
                task("histories", write_chunk, load, writer.part_url(chunk_name(index)))
                for index, load in enumerate(events.chunks)
            )
            writer.commit(self._attributes(records), chunks)

    def write_changes(
        self, writer: StoreExtender, before: Self, batch: CodedRatings
    ) -> dict[str, Any]:
        """Write what `batch` has changed since `before`. Returns the attributes to commit."""
        ending, records = f".{len(self.origin.batches):06d}", writer.store.attributes["records"]
        self._write_added(writer, f"added{ending}", batch, len(before.user_ids))
        if self.catalogue is not before.catalogue:
            writer.add(f"catalogue{ending}", catalogue_arrays(self.catalogue))
            writer.add(f"allowed{ending}", {"allowed": self.allowed})
        changed = {
            name: write_record(writer, name + ending, own)
            for name, own in self._records.items()
            if own is not before._records[name]
        }
        return self._attributes(records | changed)

    def _write_added(self, writer: StoreWriter, name: str, rows: CodedRatings, first: int) -> None:
        """With the users from the code `first` on."""
        keys = self.events.new_keys[first - self.events.first_users[-1] :]
        users = {"user_ids": np.asarray(self.user_ids[first:]), "user_keys": keys}
        writer.add(name, {"users": rows.users, **event_arrays(rows), **users})

    @property
    def _records(self) -> dict[str, object]:
        return scorer_records(self.scorer) | {name: getattr(self, name) for name in _RECORDS}

    def _attributes(self, records: dict[str, Any]) -> dict[str, Any]:
        return {
            "users": len(self.user_ids),
            "items": len(self.catalogue),
            "catalogue": self.catalogue.column_names,
            "least_liked": self.least_liked,
            "figures": self.figures,
            "first_users": self.events.first_users,
            "records": records,
        }

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def in_memory(self) -> Self:
        """A copy that no longer needs the store it came from."""
        return replace(self, events=self.events.in_memory(), is_in_memory=True)

    @property
    def objective(self) -> Objective:
        return self.scorer.stats.objective

    def listing(
        self, top: int, exclude: Items = (), only: Items | None = None, max_per: MaxPer = None
    ) -> Listing:
        """A request's rules, which hold beside the model's own."""
        check_top(top)
        rules = Rules.of(exclude, only, max_per)
        allowed = rules.allowed(self.items, self.allowed)
        if not (limits := strictest([*self.rules.max_per.items(), *rules.max_per.items()])):
            return Listing(top, allowed, self.neutral)
        if (columns := tuple(limits)) not in self._values:
            self._values[columns] = Values.of(self.catalogue, columns)
        return Listing(top, allowed, self.neutral, self._values[columns], tuple(limits.values()))

    @cached_property
    def _values(self) -> dict[tuple[str, ...], Values]:
        return {}

    @cached_property
    def basket_scorer(self) -> Scorer:
        """It never lists a history's own items, since someone who holds a basket has those."""
        signals, objective = self.scorer.signals, replace(self.objective, include_seen=False)
        return self.scorer._replace(
            signals=replace(signals, stats=signals.stats._replace(objective=objective))
        )

    @cached_property
    def item_scorer(self) -> Scorer:
        """For what goes with an item. What everyone has only fills its lists."""
        signals, names = self.basket_scorer.signals, self.scorer.lists.names
        personal = _PersonalSignals(signals.stats, signals.n_items, signals.by_name)
        return self.scorer._replace(signals=personal, lists=SharedRanker.untrained(names))

    @cached_property
    def newcomer_ranking(self) -> Links:
        """All items, by how many users have and like them."""
        size = len(self.catalogue)
        return best_of(self.scorer.stats.mean_gains, size, np.ones(size, bool))

    @cached_property
    def users(self) -> Vocabulary:
        return Vocabulary(self.user_ids, self.is_in_memory)

    @cached_property
    def items(self) -> Vocabulary:
        return Vocabulary(self.catalogue["item"].combine_chunks(), self.is_in_memory)

    @cached_property
    def typed_users(self) -> Any:
        """The ids by code, as a pandas array. So are `typed_items` and `titles`."""
        return self.id_types.user.series(self.user_ids).array

    @cached_property
    def typed_items(self) -> Any:
        return self.id_types.item.series(self.items.known).array

    @cached_property
    def titles(self) -> Any:
        is_titled = "title" in self.catalogue.column_names
        return IdType().series(self.catalogue["title"]).array if is_titled else None

    @cached_property
    def shown(self) -> pa.Table:
        """Each `item` and, if any are known, its `title`."""
        names = [name for name in ("item", "title") if name in self.catalogue.column_names]
        return self.catalogue.select(names).combine_chunks()

    def item_codes(self, ids: pa.Array) -> Integers:
        """The scorer's last code for an item that is unknown."""
        return self.items.of(ids) % self.scorer.stats.size

    def history(self, user_code: int) -> Histories:
        (group,) = self.events.groups(np.array([user_code]))
        return replace(self.scorer.stats.encoder.histories(group.read()), learned=group.learned)

    def liked(self, ratings: Floats) -> Booleans:
        """On a scale with positive values, 0 or less is never liked: it may be a return."""
        positive = (ratings > 0) | (self.scorer.stats.encoder.scale.ratings[-1] <= 0)
        return np.asarray(positive & (ratings >= self.least_liked))

    @cached_property
    def neutral(self) -> float:
        """A rating under this is a dislike. Among counts none is, however far under the middle."""
        middle = float(self.scorer.stats.encoder.scale.ratings[[0, -1]].mean())
        return middle if self.least_liked > middle and not self.origin.log.summed else -np.inf

    def names(self, items: Integers) -> pa.Table:
        """The `shown` rows of these codes, with ids in their own type."""
        names = self.shown.take(items)
        return names.set_column(0, "item", self.id_types.item.cast(names["item"]))

    def named(self, items: Integers) -> list[dict[str, Any]]:
        """`names` as dicts, each with a `title`."""
        codes, names = items.tolist(), self._names
        if lacking := [code for code in codes if code not in names]:
            rows = self.names(np.array(lacking)).to_pylist()
            names.update(zip(lacking, ({"title": None} | row for row in rows), strict=True))
        return [names[code].copy() for code in codes]

    @cached_property
    def _names(self) -> dict[int, dict[str, Any]]:
        """Those asked for so far. Taking them from Arrow costs a tenth of a request's time."""
        return {}


class Fitted(Protocol):
    """A `Recommender` after `fit` or `load`."""

    model_: TrainedModel


AnyModel: TypeAlias = Location | Fitted | TrainedModel


def open_model(model: AnyModel) -> TrainedModel:
    if isinstance(model, str | os.PathLike):
        return TrainedModel.open(model)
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


class _PersonalSignals(Signals):
    def list_columns(self, users: Histories) -> list[Features]:
        return [_for_similar(own) for own in super().list_columns(users)]


def _for_similar(column: Features) -> Features:
    """New items are proposed on their own, but must then fit an item's tags as well as others."""
    if column.names == ("tags of a new item",):
        return column._replace(at=lambda items: np.zeros(len(items.items), np.float32))
    return column if column.personal else column._replace(share=column.share * _FILLING)
