"""Large values on their way from one task, or the coordinator, to many tasks.

A task is given a function that loads the value. On a disk the value is a file, which all processes
of a machine map as one copy. An object store would send it again to every task, so there it stays
in a worker's memory, and each other worker that needs it fetches it once from a peer.
"""

import pickle
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dask.delayed import Delayed

from dlsrank.cluster.held import Held, Packed, unpacked
from dlsrank.cluster.tasks import active_client, compute, hold, task
from dlsrank.storage import paths
from dlsrank.storage.mapped import Mapped


class Kept:
    """Loads a value that is in memory. Dask places and spills results by the size that it gives."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value

    def __sizeof__(self) -> int:
        buffers: list[pickle.PickleBuffer] = []
        recipe = pickle.dumps(self._value, protocol=5, buffer_callback=buffers.append)
        return len(recipe) + sum(buffer.raw().nbytes for buffer in buffers)


class Handover(NamedTuple):
    """`folder` is for temporary files that all workers see. Without one, all is in memory."""

    folder: str | None

    def __call__(self, value: object) -> Callable[[], Any]:
        """For a task's result. Add tasks to it, or take it from `results`."""
        return self._written(value) if self._is_on_disk else Kept(value)

    def shared(self, name: str, value: object) -> Any:
        """The coordinator's value, as an argument of tasks. They get the function that loads it."""
        if self.folder is None or active_client() is None:
            return Kept(value)
        if self._is_on_disk:
            return self._written(value)
        *own, held = Packed.of(value)
        return hold([task(name, _kept, self._written(own), held)])[0]

    def results(self, tasks: Sequence[Any]) -> list[Any]:
        """Run tasks that hand over their results. Like `shared`, it gives arguments of tasks.

        What is no task stays as it is.
        """
        pending = [each for each in tasks if isinstance(each, Delayed)]
        done = iter(compute(pending) if self._is_on_disk else hold(pending))
        return [next(done) if isinstance(each, Delayed) else each for each in tasks]

    def made(
        self, function: Callable[..., Any], loads: Sequence[Callable[[], Any]]
    ) -> Callable[[], Any]:
        """For a task that only puts values together, and so need not write them again."""
        return partial(_made, function, loads) if self._is_on_disk else Kept(_made(function, loads))

    def within(self, name: str) -> "Handover":
        return Handover(self.folder and f"{self.folder}/{name}")

    def clear(self) -> None:
        """An object store keeps its files until the job ends, as a lost value is made from them."""
        if self.folder and self._is_on_disk:
            paths.remove(self.folder)

    @property
    def _is_on_disk(self) -> bool:
        return self.folder is not None and paths.is_local(self.folder)

    def _written(self, value: object) -> Callable[[], Any]:
        return Mapped.of(value, f"{self.folder}/{uuid.uuid4().hex}").load


IN_MEMORY: Handover = Handover(None)


def for_workers(folder: str) -> Handover:
    """With no folder unless the tasks run in other processes."""
    return IN_MEMORY if active_client() is None else Handover(folder)


def fetched(result: Any) -> Any:
    """One of the `results`, as a value in the coordinator."""
    return (compute([result])[0] if isinstance(result, Delayed) else result)()


def left(result: Any, *attributes: str) -> Any:
    """One of the `results`. If the workers have it, it is `Held` with these attributes."""
    if not isinstance(result, Delayed):
        return result()
    return Held(result, **compute([task("outline", _outline, result, attributes)])[0])


def _outline(load: Callable[[], Any], attributes: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(load(), name) for name in attributes}


def _kept(load: Callable[[], Any], held: Sequence[Callable[[], Any]]) -> Kept:
    recipe, arrays = load()
    return Kept(unpacked(recipe, arrays, held))


def _made(function: Callable[..., Any], loads: Sequence[Callable[[], Any]]) -> Any:
    return function(*(load() for load in loads))
