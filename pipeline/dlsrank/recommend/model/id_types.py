"""Ids are text inside a model. These types give them back as a user's dataframe held them."""

from contextlib import suppress
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Integers
from dlsrank.frame_kinds import is_indexed_frame
from dlsrank.ids import Vocabulary
from dlsrank.keywords import several
from dlsrank.readers.formats.columnar import as_frame
from dlsrank.storage.ratings import RatingsStore

if TYPE_CHECKING:
    import pandas as pd

_NOT_RESTORED = pa.ArrowException, ValueError, TypeError, OverflowError


class IdType(NamedTuple):
    """Text is cast to the Arrow type `values`, and then to the pandas `dtype` if there is one.

    For a categorical column, those two describe its `categories`, which are kept as text.
    """

    values: str = "string"
    dtype: str | None = None
    categories: Array | None = None
    ordered: bool = False

    def cast(self, texts: pa.Array) -> pa.Array:
        return texts.cast(self.values)

    def series(self, texts: pa.Array) -> "pd.Series":
        import pandas as pd

        ids = self.cast(texts).to_pandas()
        ids = ids.astype(self.dtype or ids.dtype)
        if self.categories is None:
            return ids
        categories = self._replace(categories=None).series(pa.array(self.categories, pa.string()))
        return ids.astype(pd.CategoricalDtype(pd.Index(categories, dtype=ids.dtype), self.ordered))

    def holding(self, texts: pa.Array) -> "IdType":
        """This type with these ids among its categories, or text if they cannot be restored."""
        kind = self
        if self.categories is not None:
            others = texts.filter(Vocabulary(pa.array(self.categories, pa.string())).of(texts) < 0)
            kind = self._replace(categories=np.append(self.categories, np.asarray(others)))
        try:
            kind.series(texts)
        except _NOT_RESTORED:
            return IdType()
        return kind


class IdTypes(NamedTuple):
    user: IdType = IdType()
    item: IdType = IdType()


def distinct_ids(given: Any, codes: Vocabulary, typed: Any) -> tuple[Any, Integers]:
    """The distinct ones of the given ids, as a pandas array, and their codes.

    Plain values have no dtype. They take that of the `typed` known ids, if they are equal.
    """
    import pandas as pd

    given = given.to_pandas() if isinstance(given, pa.Array) else given
    if getattr(given, "ndim", 0):
        ids = pd.Series(given).drop_duplicates()
        return ids.array, codes.of(id_texts(ids))
    values = list(dict.fromkeys(several(given)))
    found = codes.of(spelled(values))
    if found.min(initial=0) >= 0:
        known = typed[found[0] : found[0] + 1] if len(found) == 1 else typed.take(found)  # quicker
        if known.tolist() == values:
            return known, found
    return pd.Series(values).array, found


def id_types(ratings: Any, store: RatingsStore) -> IdTypes:
    """The types of the ids in `ratings`, from which `store` was ingested.

    Anything but a dataframe keeps text, and so does a type that cannot be restored from text.
    """
    if isinstance(ratings, pa.Table | pa.RecordBatch):
        ratings = ratings.slice(0, 0).to_pandas().pipe(_without_categories)
    if not is_indexed_frame(ratings := as_frame(ratings)):
        return IdTypes()
    types: dict[str, IdType] = {}
    items = store.catalogue()["item"].combine_chunks()
    for role, texts in ("user", store.user_ids()), ("item", items):
        column, *others = store.summary.schema.columns[role]
        with suppress(*_NOT_RESTORED):
            types |= {} if others else {role: _type_of(column_of(ratings, column)).holding(texts)}
    return IdTypes(**types)


def column_of(frame: Any, name: str) -> Any:
    """The column or level of the index that the readers call `name`."""
    labels = {str(label): label for label in frame.columns}
    return frame[labels[name]] if name in labels else column_of(frame.reset_index(), name)


def id_texts(ids: "pd.Series | list[Any]") -> pa.Array:
    """Ids as the readers spell them. Plain text and integers need no import of pandas."""
    if (isinstance(ids, list) or ids.dtype == object) and _are_plain(ids):
        return pa.array(map(_spelled, ids), pa.string())
    import pandas as pd

    from dlsrank.readers.tables import open_table

    return open_table(pd.DataFrame({"id": ids}).reset_index(drop=True)).read(text=["id"])[0]


def spelled(ids: list[Any]) -> list[str]:
    """`id_texts` as a list, which is quicker for a few."""
    return list(map(_spelled, ids) if _are_plain(ids) else id_texts(ids).to_pylist())


def _are_plain(ids: Any) -> bool:
    return not len(ids) or any(isinstance(value, str | Integral | None) for value in ids)


def _spelled(value: object) -> str:
    """7.0 is the id 7, as pandas often turns integers to floats."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return f"{value:.0f}" if whole else str(value)


def _without_categories(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Each chunk of an Arrow column has its own dictionary, so only its values have one type."""
    columns = frame.select_dtypes("category")
    return frame.astype({name: column.cat.categories.dtype for name, column in columns.items()})


def _type_of(column: Any) -> IdType:
    import pandas as pd

    dtype, is_lazy = column.dtype, not isinstance(column, pd.Series)
    if isinstance(dtype, pd.CategoricalDtype):
        categories = pd.Series((column.cat.as_known() if is_lazy else column).cat.categories)
        texts = np.asarray(id_texts(categories))
        return _type_of(categories)._replace(categories=texts, ordered=bool(dtype.ordered))
    # Only the cells themselves tell what a column of objects holds.
    values = pa.array(pd.Series([], dtype=dtype) if is_lazy else column.head(1000)).type
    name = f"string[{dtype.storage}]" if dtype.name == "string" else dtype.name
    return IdType("string" if pa.types.is_null(values) else str(values), name)
