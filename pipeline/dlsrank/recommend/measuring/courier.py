"""What the workers keep of a model while it is measured, period after period."""

from collections.abc import Callable
from itertools import count
from typing import Any

from dlsrank.cluster.handover import for_workers
from dlsrank.cluster.held import Packed, unpacked
from dlsrank.recommend.model.reading import Fetched


class Courier:
    """An update leaves most of a model's arrays as they were, so each is sent only once.

    `fetched` has the parts of the model's log. Any files lie in `folder`.
    """

    def __init__(self, folder: str) -> None:
        self._handover, self._numbers = for_workers(folder), count()
        self.fetched: Fetched = {}
        self._parcels: dict[int, Any] = {}
        # By name and by address: an array's bytes, which keep that address theirs, and its place.
        self._sent: dict[str, dict[tuple[int, int], tuple[Any, int, int]]] = {}

    def send(self, name: str, value: object) -> tuple[Any, list[Any], list[Any]]:
        """Three arguments for a task, from which `received` makes the value.

        What only the last value of this `name` needed is let go.
        """
        if self._handover.folder is None:
            return value, [], []
        recipe, arrays, held = Packed.of(value)
        keys = [(array.ctypes.data, len(array)) for array in arrays]
        known = {key: entry for sent in self._sent.values() for key, entry in sent.items()}
        new = {key: array for key, array in zip(keys, arrays, strict=True) if key not in known}
        number = next(self._numbers)
        known |= {key: (array, number, place) for place, (key, array) in enumerate(new.items())}
        self._sent[name] = {key: known[key] for key in keys}
        needed = {entry[1] for sent in self._sent.values() for entry in sent.values()}
        self._parcels = {n: parcel for n, parcel in self._parcels.items() if n in needed}
        self._parcels[number] = self._handover.shared("scorer", [*new.values(), recipe])
        numbers = sorted({number, *(known[key][1] for key in keys)})
        places = [(numbers.index(known[key][1]), known[key][2]) for key in keys]
        return places, [self._parcels[n] for n in numbers], held

    def clear(self) -> None:
        self.fetched, self._parcels, self._sent = {}, {}, {}
        self._handover.clear()


def received(places: Any, loads: list[Callable[[], list[Any]]], held: list[Any]) -> Any:
    if not (parcels := [load() for load in loads]):
        return places
    return unpacked(parcels[-1][-1], [parcels[n][place] for n, place in places], held)
