"""Large values on their way from one task, or the coordinator, to many tasks."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from dlsrank.cluster.tasks import active_client, identity
from dlsrank.storage import paths
from dlsrank.storage.mapped import Mapped


class Handover(NamedTuple):
    """Passes large values between tasks: through files in `folder`, or else in memory."""

    folder: str | None

    def __call__(self, value: object) -> Callable[[], Any]:
        if self.folder is None:
            return partial(identity, value)
        return Mapped.of(value, f"{self.folder}/{uuid.uuid4().hex}").load

    def within(self, name: str) -> "Handover":
        return Handover(self.folder and f"{self.folder}/{name}")

    def clear(self) -> None:
        if self.folder:
            paths.remove(self.folder)


IN_MEMORY: Handover = Handover(None)


def for_workers(folder: str) -> Handover:
    """Through files if the tasks run in other processes."""
    return IN_MEMORY if active_client() is None else Handover(folder)
