"""The terms of a loss, as shards that lie in memory or in a folder."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dlsrank.solvers.losses import Terms, join_terms
from dlsrank.storage.parts import Part, write_part

_SHARD_TERMS = 2**19


class Shard(NamedTuple):
    """Terms, or a small handle to them. They name the items `start:stop`, numbered from 0."""

    source: Terms | Part
    size: int
    total: float
    start: int
    stop: int

    @classmethod
    def of(cls, terms: Terms) -> "Shard":
        items = terms.items
        start, stop = int(items.min()), int(items.max()) + 1
        return cls(terms.shifted(-start), terms.size, terms.total, start, stop)

    def load(self) -> Terms:
        if isinstance(self.source, Terms):
            return self.source
        arrays = self.source.read()
        return Terms(arrays["first"], arrays.get("second"), arrays["targets"], arrays["weights"])


def make_shards(blocks: Iterable[Terms], folder: str | None = None) -> list[Shard]:
    """Shards of one size, whatever the blocks'. Given a folder, full ones are written there."""
    shards = []
    for index, terms in enumerate(_even(blocks)):
        shard = Shard.of(terms)
        if folder and terms.size == _SHARD_TERMS:
            arrays = {name: v for name, v in shard.load()._asdict().items() if v is not None}
            shard = shard._replace(source=write_part(f"{folder}/{index:06d}", arrays))
        shards.append(shard)
    return shards


def _even(blocks: Iterable[Terms]) -> Iterator[Terms]:
    waiting: list[Terms] = []
    for block in blocks:
        waiting.append(block)
        if sum(terms.size for terms in waiting) >= _SHARD_TERMS:
            terms = join_terms(waiting)
            while terms.size >= _SHARD_TERMS:
                yield terms.take(slice(_SHARD_TERMS))
                terms = terms.take(slice(_SHARD_TERMS, None))
            waiting = [terms]
    if any(terms.size for terms in waiting):
        yield join_terms(waiting)
