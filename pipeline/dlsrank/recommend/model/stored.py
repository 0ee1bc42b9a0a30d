"""A scorer and its users' events as the parts of a store."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.serving.scorer import Scorer, Signals
from dlsrank.recommend.signals.protocol import ItemStats, signal_type
from dlsrank.storage.events import CodedRatings, RatingsChunk
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.ratings import RatingsStore, event_arrays
from dlsrank.storage.records import from_stored, to_stored
from dlsrank.storage.store import Store, StoreWriter

_RANKERS = ("lists", "ratings")
_EVENTS = ("offsets", "items", "ratings", "times", "user_keys")


@dataclass(frozen=True)
class StoredChunk:
    """Reads a chunk from a part of a model or of a ratings store, in the part's small types."""

    part: Part
    first_user: int

    def __call__(self) -> RatingsChunk:
        arrays = self.part.read(*set(_EVENTS) & set(self.part.names))
        return RatingsChunk(self.first_user, *map(arrays.get, _EVENTS))  # type: ignore[arg-type]


def chunks_of(store: RatingsStore) -> list[Callable[[], RatingsChunk]]:
    return [
        StoredChunk(part, first)
        if (part := store.sole_part(index))
        else partial(store.events, index)
        for index, first in enumerate(store.first_users[:-1])
    ]


def write_chunk(load: Callable[[], RatingsChunk], url: str) -> Part:
    if isinstance(load, StoredChunk):
        return load.part.copied(url, _EVENTS)
    events = load()
    users = {"offsets": events.offsets, "user_keys": events.user_keys}
    return write_part(url, users | event_arrays(events._replace(kinds=None)))


def read_added(part: Part) -> CodedRatings:
    arrays = part.read(*set(CodedRatings._fields) & set(part.names))
    times = arrays["times"].astype(float) if "times" in arrays else None
    rows = arrays["items"].astype(np.int32), arrays["ratings"].astype(float), times
    return CodedRatings(arrays["users"], *rows)


def write_record(writer: StoreWriter, name: str, record: object) -> Any:
    """Add a part with the record's arrays. Returns its attributes."""
    attributes, arrays = to_stored(record)
    writer.add(name, arrays)
    return attributes


def current_parts(store: Store) -> dict[str, Part]:
    """By name. An update replaces a part by adding one with its number, like `stats.000002`."""
    return {name.partition(".")[0]: store.parts[name] for name in sorted(store.parts)}


def scorer_records(scorer: Scorer) -> dict[str, object]:
    """By the names of their parts."""
    signals = {f"signal-{name}": signal for name, signal in scorer.signals.by_name.items()}
    return {"facts": scorer.stats, **signals, **{name: getattr(scorer, name) for name in _RANKERS}}


def read_scorer(records: dict[str, Any], parts: dict[str, Part], n_items: int) -> Scorer:
    """`records` are the attributes of each part."""
    names = [name.removeprefix("signal-") for name in records if name.startswith("signal-")]
    with ThreadPoolExecutor(2) as pool:  # unpacking releases the GIL
        arrays = {name: pool.submit(parts[f"signal-{name}"].read) for name in names}
        old = {"aim": "objective", "reading": "encoder", "appeal": "mean_gains"}
        fields = {old.get(name, name): value for name, value in records["facts"].items()}
        read = {
            "-".join(old.get(word, word) for word in name.split("-")): value
            for name, value in parts["facts"].read().items()
        }
        stats = from_stored(ItemStats, fields, read)
        rankers = [
            from_stored(SharedRanker, records[name], parts[name].read()) for name in _RANKERS
        ]
    signals = {
        name: from_stored(signal_type(name), records[f"signal-{name}"], arrays[name].result())
        for name in names
    }
    return Scorer(Signals(stats, n_items, signals), *rankers)
