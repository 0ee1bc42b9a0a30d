"""A scorer and its users' events as the parts of a store."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dlsrank.recommend.ranker import SharedRanker
from dlsrank.recommend.scorer import Scorer, Signals
from dlsrank.recommend.signal import Facts, signal_type
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.ratings import event_arrays
from dlsrank.storage.records import from_stored, to_stored
from dlsrank.storage.store import Store, StoreWriter

_RANKERS = ("lists", "ratings")


def write_scorer(writer: StoreWriter, scorer: Scorer) -> dict[str, Any]:
    """Add a part per signal and ranker. Returns the attributes that `read_scorer` needs."""

    def written(name: str, record: object) -> Any:
        attributes, arrays = to_stored(record)
        writer.add(name, arrays)
        return attributes

    signals = scorer.signals.by_name.items()
    return {
        "facts": written("facts", scorer.facts),
        "signals": {name: written(f"signal-{name}", signal) for name, signal in signals},
        "rankers": {name: written(name, getattr(scorer, name)) for name in _RANKERS},
    }


def read_scorer(store: Store) -> Scorer:
    attributes = store.attributes
    with ThreadPoolExecutor(2) as pool:  # unpacking releases the GIL
        arrays = {
            name: pool.submit(store.parts[f"signal-{name}"].read) for name in attributes["signals"]
        }
        facts = from_stored(Facts, attributes["facts"], store.parts["facts"].read())
        rankers = [
            from_stored(SharedRanker, attributes["rankers"][name], store.parts[name].read())
            for name in _RANKERS
        ]
    signals = {
        name: from_stored(signal_type(name), own, arrays[name].result())
        for name, own in attributes["signals"].items()
    }
    return Scorer(Signals(facts, attributes["items"], signals), *rankers)


def write_events(events: RatingsChunk, url: str) -> Part:
    users = {"offsets": events.offsets, "user_keys": events.user_keys}
    return write_part(url, users | event_arrays(events._replace(kinds=None)))


def read_events(part: Part, first_user: int) -> RatingsChunk:
    arrays = part.read()
    times = arrays["times"].astype(float) if "times" in arrays else None
    rows = arrays["offsets"], arrays["items"], arrays["ratings"].astype(float), times
    return RatingsChunk(first_user, *rows, arrays["user_keys"])
