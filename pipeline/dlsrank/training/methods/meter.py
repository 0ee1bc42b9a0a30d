"""The count of a round's traffic and time, through which all its tasks go.

All that workers keep is the result of a pure task, so Dask rebuilds it when one dies. Each round's
vectors come back to the coordinator, so the scheduler's state does not grow.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from dlsrank.cluster.dataset import Dataset, timed


@dataclass
class Meter:
    """The current round's number, its traffic, and the time of its slowest machines."""

    round: int = 0
    bytes: int = 0
    machine_seconds: float = 0.0

    def named(self, name: str) -> str:
        return f"round {self.round} {name}"

    def apply(
        self,
        name: str,
        machines: Dataset[Any],
        function: Callable[..., Any],
        *arguments: object,
        each: Iterable[object] | None = None,
    ) -> list[Any]:
        """`Dataset.apply`, as a step of this round."""
        answers = machines.apply(self.named(name), partial(timed, function), *arguments, each=each)
        self.machine_seconds += max(answer.seconds for answer in answers)
        return [answer.result for answer in answers]
