"""Large results that the coordinator passes on to later tasks, without ever receiving them."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dlsrank.arrays import Array
from dlsrank.cluster.tasks import compute, task

Result = TypeVar("Result")


class Held:
    """Stands for the value that a task's `result` loads, and has only its `known` attributes.

    Whatever is `Packed` with it gets the value itself.
    """

    def __init__(self, result: Any, **known: object) -> None:
        self.result = result
        vars(self).update(known)


class Packed(NamedTuple):
    """A pickled value, apart from its arrays' bytes and from the results that are `held` in it."""

    recipe: bytes
    arrays: list[Array]
    held: list[Any]

    @classmethod
    def of(cls, value: object) -> "Packed":
        file, held = io.BytesIO(), []
        buffers: list[pickle.PickleBuffer] = []

        class Packer(pickle.Pickler):
            def persistent_id(self, part: object) -> int | None:
                if not isinstance(part, Held):
                    return None
                held.append(part.result)
                return len(held) - 1

        Packer(file, protocol=5, buffer_callback=buffers.append).dump(value)
        return cls(file.getvalue(), [np.frombuffer(each.raw(), np.uint8) for each in buffers], held)


def unpacked(recipe: bytes, arrays: Sequence[Array], loads: Sequence[Callable[[], Any]]) -> Any:
    """In a task that was given the parts of a `Packed`."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return loads[place]()

    return Unpacker(io.BytesIO(recipe), buffers=arrays).load()


def beside(value: object, name: str, function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function whose arguments contain this value: on a worker if it is `Held`, or here."""
    if not isinstance(value, Held):
        return function(*arguments)
    result: Result = compute([task(name, _call, function, *Packed.of(arguments))])[0]
    return result


def _call(function: Callable[..., Any], *packed: Any) -> Any:
    return function(*unpacked(*packed))
