"""Feature tables, as chunks of whole groups that lie in memory or in a store."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dlsrank.arrays import Array
from dlsrank.rows import Rows
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.store import Store, StoreWriter


class Chunk(NamedTuple):
    """Rows, or a small handle to them. Missing features are NaN."""

    source: Rows | Part
    size: int
    width: int
    grouped: bool

    @classmethod
    def of(cls, rows: Rows) -> "Chunk":
        return cls(rows, rows.size, rows.features.shape[1], rows.groups is not None)

    @property
    def part(self) -> Part:
        assert isinstance(self.source, Part)
        return self.source

    def load(self) -> Rows:
        if isinstance(self.source, Rows):
            return self.source
        return Rows(**self.source.read(*set(self.source.names) & set(Rows._fields)))


def write_chunk(url: str, rows: Rows, **extra: Array) -> Chunk:
    arrays = {name: values for name, values in rows._asdict().items() if values is not None}
    return Chunk.of(rows)._replace(source=write_part(url, arrays | extra))


def commit_table(
    writer: StoreWriter,
    chunks: Iterable[Chunk],
    feature_names: Sequence[str],
    dealt: bool = False,
    categorical: Sequence[int] = (),
    **attributes: object,
) -> Store:
    """Publish chunks that were written to `writer.part_url(...)`."""
    chunks = list(chunks)
    sizes = {chunk.part.url.rpartition("/")[2]: chunk.size for chunk in chunks}
    layout = {
        "rows": sum(sizes.values()),
        "chunks": sizes,
        "width": chunks[0].width if chunks else len(feature_names),
        "features": list(feature_names),
        "categorical": list(categorical),
        "dealt": dealt,
    }
    return writer.commit(attributes | layout, [c.part for c in chunks])
