"""What the graphs of a round share, on either basis.

All that workers keep is the result of a pure task, so Dask rebuilds it when one dies. Each round's
vectors come back to the coordinator, so the scheduler's state does not grow.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dlsrank.cluster.tasks import task
from dlsrank.rows import Rows

Prepare = Callable[[Rows], Rows]
Item = TypeVar("Item")


@dataclass
class Meter:
    """The current round's number, its traffic, and the time of its slowest machines."""

    round: int = 0
    bytes: int = 0
    machine_seconds: float = 0.0

    def task(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        """A task that answers with a `Timed` result."""
        return task(f"round {self.round} {name}", _timed, function, *arguments)


class Timed(NamedTuple):
    result: Any
    seconds: float


def bundled(items: Sequence[Item], count: int) -> list[list[Item]]:
    """At most `count` runs of about equal length."""
    runs = np.array_split(np.arange(len(items)), min(count, len(items)))
    return [[items[index] for index in run] for run in runs]


def _timed(function: Callable[..., Any], *arguments: object) -> Timed:
    started = time.perf_counter()
    return Timed(function(*arguments), time.perf_counter() - started)
