"""A trained recommender and its store: the scorer, the catalogue and every user's history."""

import json
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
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
from dlsrank.recommend.histories import Histories, History
from dlsrank.recommend.ids import IdTypes, id_texts, several
from dlsrank.recommend.scorer import Scorer, SharedRanker
from dlsrank.recommend.signals import ItemSignals
from dlsrank.storage import paths
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsStore, chunk_name
from dlsrank.storage.records import from_stored, to_stored
from dlsrank.storage.store import create_store, is_store, open_store

if TYPE_CHECKING:
    from dlsrank.cluster.dataset import Dataset

# Some ids, one number, or the path of a file that lists them.
Items: TypeAlias = Iterable[Any] | int | Location

KIND = "recommender"
MODEL_NAME, METRICS = "model.zarr", "metrics.json"
_RANKERS = ("lists", "ratings")


@dataclass(frozen=True)
class TrainedModel:
    """`catalogue` has `item`, and `title` and `imdb` where known. Lists hold only `allowed` items.

    Each of `chunks` reads the histories of the users from its entry in `first_users` on.
    `least_liked` is `aim.relevant`, or its default for these ratings.
    `figures` are the held-out means of the run that trained it, if it measured any.
    """

    scorer: Scorer
    catalogue: pa.Table
    allowed: Booleans
    user_ids: pa.Array
    first_users: list[int]
    chunks: Sequence[Callable[[], Histories]]
    aim: Aim
    least_liked: float
    figures: dict[str, float | None] = field(default_factory=dict)
    id_types: IdTypes = field(default_factory=IdTypes)

    @classmethod
    def open(cls, location: Location) -> Self:
        """Open a model store, or the one in a folder that `run` wrote. Histories load on demand."""
        inside = paths.join(location, MODEL_NAME)
        if paths.exists(location) and not is_store(location):
            if not paths.exists(inside):
                raise InputError(f"{location} holds no model. Give the folder that `run` wrote.")
            location = inside
        store = open_store(location, KIND)
        attributes, parts = store.attributes, store.parts
        # A thread unpacks the large signals while this one reads the rest and imports libraries.
        with ThreadPoolExecutor(1) as pool:
            signals = pool.submit(parts["signals"].read)
            rankers = [
                from_stored(SharedRanker, attributes["rankers"][name], parts[name].read())
                for name in _RANKERS
            ]
            texts = {
                name: pa.array(text, pa.string(), mask=text == "")
                for name, text in parts["catalogue"].read().items()
            }
            user_ids = pa.array(parts["index"].array("user_ids"), pa.string())
        first_users = attributes["first_users"]
        scorer = Scorer(from_stored(ItemSignals, {}, signals.result()), *rankers)
        chunks = [partial(_read_chunk, parts[chunk_name(i)]) for i in range(len(first_users) - 1)]
        if "aim" in attributes:
            aim, least_liked = Aim(**attributes["aim"]), attributes["least_liked"]
        else:
            aim = _recovered_aim(store.url, scorer, attributes["figures"])
            low, high = scorer.known.scale.ratings[[0, -1]]
            least_liked = aim.least_liked(low, high, chunks[0]().ratings.mean())
        types = IdTypes()
        if "id_types" in attributes:
            types = from_stored(IdTypes, attributes["id_types"], parts["id_types"].read())
        items, users = (pa.table(texts), parts["index"].array("allowed")), (user_ids, first_users)
        return cls(scorer, *items, *users, chunks, aim, least_liked, attributes["figures"], types)

    def save(self, location: Location, *, overwrite: bool = False) -> None:
        with create_store(location, KIND, overwrite=overwrite) as writer:
            rankers = {}
            for name in _RANKERS:
                rankers[name], arrays = to_stored(getattr(self.scorer, name))
                writer.add(name, arrays)
            writer.add("signals", to_stored(self.scorer.known)[1])
            columns = zip(self.catalogue.column_names, self.catalogue.columns, strict=True)
            writer.add("catalogue", {name: np.asarray(c.fill_null("")) for name, c in columns})
            writer.add("index", {"allowed": self.allowed, "user_ids": np.asarray(self.user_ids)})
            urls = (writer.part_url(chunk_name(index)) for index in range(len(self.chunks)))
            histories = self.histories().apply("histories", _write_chunk, each=urls)
            attributes = {
                "users": len(self.user_ids),
                "items": len(self.catalogue),
                "aim": asdict(self.aim),
                "least_liked": self.least_liked,
                "figures": self.figures,
                "first_users": self.first_users,
                "rankers": rankers,
            }
            if any(kind.dtype for kind in self.id_types):
                attributes["id_types"], arrays = to_stored(self.id_types)
                writer.add("id_types", arrays)
            writer.commit(attributes, histories)

    def histories(self) -> "Dataset[Histories]":
        """A partition per chunk of users."""
        from dlsrank.cluster.dataset import Chunk, Dataset  # one person's list must not import Dask

        return Dataset.from_chunks(map(Chunk, self.chunks, np.diff(self.first_users).tolist()))

    def in_memory(self) -> Self:
        """A copy that no longer needs the store it came from."""
        return replace(self, chunks=[partial(Histories, *read()) for read in self.chunks])

    def user_codes(self, ids: pa.Array) -> Integers:
        """-1 for a user who is unknown."""
        return np.asarray(pc.index_in(ids, self.user_ids).fill_null(-1))

    def item_codes(self, ids: pa.Array) -> Integers:
        return np.asarray(pc.index_in(ids, self.catalogue["item"]).fill_null(len(self.catalogue)))

    def history(self, user_code: int) -> History:
        index = bisect_right(self.first_users, user_code) - 1
        return self.chunks[index]().user(user_code - self.first_users[index])

    def liked(self, ratings: Floats) -> Booleans:
        """On a scale with positive values, 0 or less is never liked: it may be a return."""
        positive = (ratings > 0) | (self.scorer.known.scale.ratings[-1] <= 0)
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


def catalogue_of(store: RatingsStore) -> pa.Table:
    columns = {"item": store.item_ids(), "title": store.titles(), "imdb": store.imdb_ids()}
    return pa.table({name: text for name, text in columns.items() if text is not None})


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
    """A mask by item code. It ends with the code for unknown items, which no list may hold."""

    def among(ids: Items, option: str, verb: str) -> Booleans:
        texts = pa.array(item_texts(ids, option), pa.string())
        if unknown := texts.filter(pc.invert(pc.is_in(texts, catalogue["item"]))).to_pylist():
            if len(unknown) == len(texts):
                _check_not_rows(texts, catalogue["item"], option)
            say(f"Nobody rated {len(unknown):,} of the items to {verb}, such as {unknown[0]!r}.")
        return np.asarray(pc.is_in(catalogue["item"], texts))

    allowed = ~among(exclude, "--exclude-items", "exclude")
    if only is not None:
        allowed &= among(only, "--only-items", "list")
    if not allowed.any():
        raise InputError(
            "--exclude-items and --only-items leave no item to recommend. Spell the ids "
            f"as in the ratings, like {catalogue['item'][0].as_py()!r}."
        )
    return np.append(allowed, False)


def _check_not_rows(texts: pa.Array, items: pa.ChunkedArray, option: str) -> None:
    """Refuse lines like `7,recalled`: read as one id, they would fail to exclude the item 7."""
    cells = pc.split_pattern_regex(texts, r"\s*[,;|\t]\s*|::")
    rows = pc.list_parent_indices(cells).filter(pc.is_in(cells.flatten(), items))
    if len(rows):
        raise InputError(
            f"{option} matches no item, but has ids within lines like {texts[rows[0].as_py()]}. "
            "Give one id per line, or a header that names their column item."
        )


def _recovered_aim(url: str, scorer: Scorer, figures: dict[str, float | None]) -> Aim:
    """For a store without its settings: the seed is in a ranker, and the rest in metrics.json."""
    trained = scorer.lists.correction or scorer.ratings.correction
    aim = Aim(seed=trained.settings.seed if trained else 0)
    try:
        run = json.loads(paths.read_bytes(f"{paths.parent(url)}/{METRICS}"))
        # The file may be of a later run that failed, or of another model altogether.
        if not figures or run["unmet"] or any(run[name] != figures[name] for name in figures):
            return aim
        usual = aim.least_liked(*(run["data"][name] for name in ("minimum", "maximum", "mean")))
        by, relevant = run["holdout"]["by"], run["holdout"]["relevant"]
    except (OSError, ValueError, LookupError, TypeError):
        return aim
    return Aim(by, None if relevant == usual else relevant, aim.seed)


def _read_chunk(part: Part) -> Histories:
    return from_stored(Histories, {}, part.read())


def _write_chunk(chunk: "Dataset[Histories]", url: str) -> Part:
    return write_part(url, to_stored(next(chunk.blocks()))[1])
