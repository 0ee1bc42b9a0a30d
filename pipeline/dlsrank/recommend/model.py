"""A trained recommender and its store: the scorer, the catalogue and every user's events."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.progress import say
from dlsrank.recommend.aim import Aim
from dlsrank.recommend.histories import Histories, of_users
from dlsrank.recommend.ids import IdTypes, codes_among, id_texts, several
from dlsrank.recommend.scorer import Scorer
from dlsrank.recommend.stored import read_events, read_scorer, write_events, write_scorer
from dlsrank.storage import paths
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.parts import Part
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import catalogue_arrays, catalogue_column, chunk_name
from dlsrank.storage.records import from_stored, to_stored
from dlsrank.storage.store import create_store, is_store, open_store

if TYPE_CHECKING:
    from dlsrank.cluster.dataset import Dataset

# Some ids, one number, or the path of a file that lists them.
Items: TypeAlias = Iterable[Any] | int | Location

KIND = "recommender"
MODEL_NAME, METRICS = "model.zarr", "metrics.json"


@dataclass(frozen=True)
class TrainedModel:
    """`catalogue` has `item`, and whatever else is known. Lists hold only its `allowed` rows.

    Each of `chunks` reads the events of the users from its entry in `first_users` on.
    `least_liked` is `aim.relevant`, or its default for these ratings.
    `figures` are the held-out means of the run that trained it, if it measured any.
    """

    scorer: Scorer
    catalogue: pa.Table
    allowed: Booleans
    user_ids: pa.Array
    first_users: list[int]
    chunks: Sequence[Callable[[], RatingsChunk]]
    least_liked: float
    figures: dict[str, float | None] = field(default_factory=dict)
    id_types: IdTypes = field(default_factory=IdTypes)

    @classmethod
    def open(cls, location: Location) -> "TrainedModel":
        """Open a model store, or the one in a folder that `run` wrote. Events load on demand."""
        inside = paths.join(location, MODEL_NAME)
        if paths.exists(location) and not is_store(location):
            if not paths.exists(inside):
                raise InputError(f"{location} holds no model. Give the folder that `run` wrote.")
            location = inside
        store = open_store(location, KIND)
        if store.format == 1:
            from dlsrank.recommend.migration import learned_again

            return learned_again(store)
        attributes, parts = store.attributes, store.parts
        names, first_users = attributes["catalogue"], attributes["first_users"]
        columns = [catalogue_column(parts["catalogue"], place) for place in range(len(names))]
        items = pa.table(columns, names), parts["index"].array("allowed")
        user_ids = pa.array(parts["index"].array("user_ids"), pa.string())
        chunks = [
            partial(read_events, parts[chunk_name(index)], first)
            for index, first in enumerate(first_users[:-1])
        ]
        types = from_stored(IdTypes, attributes["id_types"], parts["id_types"].read())
        rest = attributes["least_liked"], attributes["figures"], types
        return cls(read_scorer(store), *items, user_ids, first_users, chunks, *rest)

    def save(self, location: Location, *, overwrite: bool = False) -> None:
        with create_store(location, KIND, overwrite=overwrite) as writer:
            writer.add("catalogue", catalogue_arrays(self.catalogue))
            writer.add("index", {"allowed": self.allowed, "user_ids": np.asarray(self.user_ids)})
            types, arrays = to_stored(self.id_types)
            writer.add("id_types", arrays)
            attributes = {
                "users": len(self.user_ids),
                "items": len(self.catalogue),
                "catalogue": self.catalogue.column_names,
                "least_liked": self.least_liked,
                "figures": self.figures,
                "first_users": self.first_users,
                "id_types": types,
                **write_scorer(writer, self.scorer),
            }
            urls = (writer.part_url(chunk_name(index)) for index in range(len(self.chunks)))
            writer.commit(attributes, self.events().apply("histories", _write_chunk, each=urls))

    @property
    def aim(self) -> Aim:
        return self.scorer.facts.aim

    def events(self) -> "Dataset[RatingsChunk]":
        """A partition per chunk of users."""
        from dlsrank.cluster.dataset import Chunk, Dataset  # one person's list must not import Dask

        return Dataset.from_chunks(map(Chunk, self.chunks, np.diff(self.first_users).tolist()))

    def in_memory(self) -> Self:
        """A copy that no longer needs the store it came from."""
        return replace(self, chunks=[partial(RatingsChunk, *read()) for read in self.chunks])

    def user_codes(self, ids: pa.Array) -> Integers:
        """-1 for a user who is unknown."""
        return codes_among(ids, self.user_ids)

    def item_codes(self, ids: pa.Array) -> Integers:
        """The scorer's last code for an item that is unknown."""
        return codes_among(ids, self.catalogue["item"]) % self.scorer.facts.size

    def history(self, user_code: int) -> Histories:
        index = bisect_right(self.first_users, user_code) - 1
        events = of_users(self.chunks[index](), np.array([user_code - self.first_users[index]]))
        return self.scorer.facts.reading.histories(events)

    def liked(self, ratings: Floats) -> Booleans:
        """On a scale with positive values, 0 or less is never liked: it may be a return."""
        positive = (ratings > 0) | (self.scorer.facts.reading.scale.ratings[-1] <= 0)
        return np.asarray(positive & (ratings >= self.least_liked))

    def names(self, items: Integers) -> pa.Table:
        """The `item` and, if any are known, the `title` of these codes."""
        shown = [name for name in ("item", "title") if name in self.catalogue.column_names]
        names = self.catalogue.select(shown).take(items)
        return names.set_column(0, "item", self.id_types.item.cast(names["item"]))


class Fitted(Protocol):
    """A `Recommender` after `fit` or `load`."""

    model_: TrainedModel


AnyModel: TypeAlias = Location | Fitted | TrainedModel


def open_model(
    model: AnyModel, top: int = 1, exclude: Items = (), only: Items | None = None
) -> TrainedModel:
    """The model, ready to give lists of `top` items that leave out `exclude` and keep to `only`."""
    check_top(top)
    if isinstance(model, str | os.PathLike):
        model = TrainedModel.open(model)
    elif not isinstance(model := getattr(model, "model_", model), TrainedModel):
        raise InputError("model must be a fitted Recommender, or the path of a model or a run.")
    return replace(model, allowed=model.allowed & allowed_items(model.catalogue, exclude, only))


def check_top(top: int) -> None:
    if not isinstance(top, Integral):
        raise InputError(f"--top must be a whole number, not {top!r}.")
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}.")


def item_texts(items: Items, option: str) -> list[str]:
    if len(getattr(items, "shape", ())) == 2:
        raise InputError(f"{option} takes a list of item ids. Give one column of the table.")
    if not isinstance(items, str | os.PathLike):
        return list(id_texts(several(items)).to_pylist())
    from dlsrank.readers.scores import read_ids

    try:
        return read_ids(items)
    except InputError as error:
        hint = f"{error} To give one id in place of a file, put it in a list."
        raise InputError(error.message, python=hint) from None


def allowed_items(catalogue: pa.Table, exclude: Items = (), only: Items | None = None) -> Booleans:
    """A mask of the catalogue's rows."""

    def among(ids: Items, option: str, verb: str) -> Booleans:
        texts = pa.array(item_texts(ids, option), pa.string())
        codes = codes_among(texts, catalogue["item"])
        if unknown := texts.filter(codes < 0).to_pylist():
            if len(unknown) == len(texts):
                _check_not_rows(texts, catalogue["item"], option)
            say(f"Nobody rated {len(unknown):,} of the items to {verb}, such as {unknown[0]!r}.")
        return np.isin(np.arange(len(catalogue)), codes)

    allowed = ~among(exclude, "--exclude-items", "exclude")
    if only is not None:
        allowed &= among(only, "--only-items", "list")
    if not allowed.any():
        raise InputError(
            "--exclude-items and --only-items leave no item to recommend. Spell the ids "
            f"as in the ratings, like {catalogue['item'][0].as_py()!r}."
        )
    return allowed


def _check_not_rows(texts: pa.Array, items: pa.ChunkedArray, option: str) -> None:
    """Refuse lines like `7,recalled`: read as one id, they would fail to exclude the item 7."""
    cells = pc.split_pattern_regex(texts, r"\s*[,;|\t]\s*|::")
    rows = pc.list_parent_indices(cells).filter(pc.is_in(cells.flatten(), items))
    if len(rows):
        raise InputError(
            f"{option} matches no item, but has ids within lines like {texts[rows[0].as_py()]}. "
            "Give one id per line, or a header that names their column item."
        )


def _write_chunk(chunk: "Dataset[RatingsChunk]", url: str) -> Part:
    return write_events(next(chunk.blocks()), url)
