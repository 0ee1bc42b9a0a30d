"""Large values on their way from one task, or the coordinator, to many tasks.

A task is given a function that loads the value. On a disk the value is a file, which all processes
of a machine map as one copy. An object store would send it again to every task, so there it stays
in a worker's memory, and each other worker that needs it fetches it once from a peer.
"""

import pickle
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from dlsrank.cluster.tasks import active_client, hold, task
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
        """For a task's result, which should stay on the cluster: `hold` it, or add tasks to it."""
        return self._written(value) if self.folder and paths.is_local(self.folder) else Kept(value)

    def shared(self, name: str, value: object) -> Any:
        """The coordinator's value, as an argument of tasks. They get the function that loads it."""
        if self.folder is None or active_client() is None:
            return Kept(value)
        return hold([task(name, _taken_over, self._written(value), self)])[0]

    def within(self, name: str) -> "Handover":
        return Handover(self.folder and f"{self.folder}/{name}")

    def clear(self) -> None:
        if self.folder:
            paths.remove(self.folder)

    def _written(self, value: object) -> Callable[[], Any]:
        return Mapped.of(value, f"{self.folder}/{uuid.uuid4().hex}").load


IN_MEMORY: Handover = Handover(None)


def for_workers(folder: str) -> Handover:
    """With no folder unless the tasks run in other processes."""
    return IN_MEMORY if active_client() is None else Handover(folder)


def _taken_over(load: Callable[[], Any], handover: Handover) -> Callable[[], Any]:
    return load if handover.folder and paths.is_local(handover.folder) else Kept(load())
