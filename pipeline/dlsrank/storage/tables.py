"""The store of a feature table: parts that each hold whole groups. Missing features are NaN."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dlsrank.arrays import Array
from dlsrank.rows import Rows
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.store import Store, StoreWriter


class StoredRows(NamedTuple):
    """A part of the store, with the shape of its features."""

    part: Part
    size: int
    width: int

    def load(self) -> Rows:
        return Rows(**self.part.read(*set(self.part.names) & set(Rows._fields)))


def write_chunk(url: str, rows: Rows, **extra: Array) -> StoredRows:
    arrays = {name: values for name, values in rows._asdict().items() if values is not None}
    return StoredRows(write_part(url, arrays | extra), *rows.features.shape)


def commit_table(
    writer: StoreWriter,
    chunks: Iterable[StoredRows],
    feature_names: Sequence[str],
    dealt: bool = False,
    categorical: Sequence[int] = (),
    **attributes: object,
) -> Store:
    """Publish chunks that were written to `writer.part_url(...)`."""
    chunks = list(chunks)
    sizes = {chunk.part.name: chunk.size for chunk in chunks}
    layout = {
        "rows": sum(sizes.values()),
        "chunks": sizes,
        "width": chunks[0].width if chunks else len(feature_names),
        "features": list(feature_names),
        "categorical": list(categorical),
        "dealt": dealt,
    }
    return writer.commit(attributes | layout, [chunk.part for chunk in chunks])


def stored_chunks(store: Store) -> list[StoredRows]:
    """Those that have rows, in order."""
    sizes, width = store.attributes["chunks"], store.attributes["width"]
    return [StoredRows(store.parts[name], size, width) for name, size in sizes.items() if size]
