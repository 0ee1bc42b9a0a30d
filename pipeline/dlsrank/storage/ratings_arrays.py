"""How events and a catalogue lie in the arrays of a ratings store's parts."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array
from dlsrank.blocks import take
from dlsrank.storage.events import CodedRatings, RatingsChunk, narrowed
from dlsrank.storage.parts import Part

_TYPES = {"items": np.int32, "ratings": np.float64, "times": np.float64}


def read_rows(part: Part, names: Iterable[str] = CodedRatings._fields) -> CodedRatings:
    """These of a part's columns in their usual types, and `None` for all others."""
    rows = stored_rows(part, names)
    columns = {name: getattr(rows, name) for name in _TYPES if getattr(rows, name) is not None}
    return rows._replace(**{n: cells.astype(_TYPES[n], copy=False) for n, cells in columns.items()})


def stored_rows(part: Part, names: Iterable[str]) -> CodedRatings:
    """`read_rows` in the part's own small types."""
    arrays: dict[str, Any] = part.read(*set(names) & set(part.names))
    return CodedRatings(*map(arrays.get, CodedRatings._fields))  # type: ignore[arg-type]


def take_users(rows: CodedRatings, first: int, stop: int) -> CodedRatings:
    """Of rows in the order of users, those of the users from `first` to `stop`."""
    return take(rows, slice(*rows.users.searchsorted(np.array([first, stop], rows.users.dtype))))


def chunk_arrays(chunk: RatingsChunk, user_ids: pa.Array) -> dict[str, Array]:
    users = {"user_ids": user_ids.to_numpy(False), "user_keys": chunk.user_keys}
    return users | {"offsets": chunk.offsets} | event_arrays(chunk)


def event_arrays(chunk: RatingsChunk | CodedRatings) -> dict[str, Array]:
    """The arrays with an entry per event, in small types, which pack and unpack faster."""
    arrays = {
        "items": chunk.items.astype(np.min_scalar_type(chunk.items.max(initial=0))),
        "ratings": narrowed(np.asarray(chunk.ratings), (np.uint8, np.float16, np.float32)),
    }
    if chunk.times is not None:
        arrays["times"] = narrowed(chunk.times)
    return arrays if chunk.kinds is None else arrays | {"kinds": chunk.kinds}


def catalogue_arrays(catalogue: pa.Table) -> Mapping[str, Array]:
    """Columns go by position, since their names may be any text."""
    filled = (
        cells.fill_null("") if cells.type == pa.string() else cells for cells in catalogue.columns
    )
    return {f"column-{position}": cells.to_numpy() for position, cells in enumerate(filled)}


def catalogue_column(part: Part, position: int) -> pa.Array:
    return with_nulls(part.array(f"column-{position}"))


def with_nulls(cells: Array) -> pa.Array:
    """Stored cells are empty text or NaN where they are missing."""
    if cells.dtype == object:
        return pa.array(cells, pa.string(), mask=cells == "")
    return pa.array(cells, from_pandas=True)


def chunk_name(index: int) -> str:
    return f"chunk-{index:05d}"
