"""Running rounds to their end, with a record of each and a checkpoint to resume from.

All that workers keep is the result of a pure task, so Dask rebuilds it when one dies. Each round's
vectors come back to the coordinator, so the scheduler's state does not grow.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, make_dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar, cast

from dlsrank.arrays import Floats
from dlsrank.cluster.dataset import Dataset, timed
from dlsrank.cluster.tasks import shared
from dlsrank.errors import ConvergenceError
from dlsrank.progress import say, span, update
from dlsrank.solvers.batches import Batch
from dlsrank.solvers.conjugate import Iterate, Quadratic, conjugate_rounds
from dlsrank.solvers.newton import Step, first_step, newton_rounds
from dlsrank.solvers.risk import Risk
from dlsrank.storage.workspace import Workspace
from dlsrank.training.settings import AUTO, Settings

MOST_ROUNDS = 1000
_SECONDS_BETWEEN_CHECKPOINTS = 0.25

State = TypeVar("State", Iterate, Step, Batch)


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

    def reduce(self, machines: Dataset[Any], function: Callable[..., Any], request: object) -> Any:
        """The sum of `function(block, request)` over all blocks, as a step of this round."""
        sent = shared(self.named("send"), request)
        answer = machines.timed_reduce(self.named("gradient"), function, sent)
        self.machine_seconds += answer.seconds
        return answer.result


class RoundHistory:
    """Runs a solver and records its rounds. Machines count their traffic in its `meter`.

    The clock starts at once, so round 0 includes the factors or the preconditioner.
    """

    def __init__(self, workspace: Workspace | None = None) -> None:
        self.rows: list[dict[str, Any]] = []
        self.meter, self._workspace = Meter(), workspace
        self.restart_clock()

    def restart_clock(self) -> None:
        self._clock = self._saved = time.perf_counter()

    def conjugate_gradients(
        self, problem: Quadratic, start: Iterate, settings: Settings, remedy: str
    ) -> Iterate:
        """To `settings.tol`. `remedy` is the advice to give if that cannot be reached."""
        rounds_after = partial(conjugate_rounds, problem, tol=settings.tolerance)
        return self._converge(start, rounds_after, settings, "dlsrank-cg", remedy)

    def newton(
        self, risk: Risk, settings: Settings, remedy: str = "", guess: Floats | None = None
    ) -> Step:
        """Newton's method to `settings.tol`, from `guess` or else from zero."""
        start = first_step(risk, guess)
        rounds_after = partial(newton_rounds, risk, tol=settings.tolerance)
        return self._converge(start, rounds_after, settings, "Newton's method", remedy)

    def run(
        self, start: State, rounds_after: Callable[[State], Iterator[State]], last_round: int
    ) -> State:
        """Go from `start`, or from a later checkpoint, until the rounds end or `last_round` has."""
        latest = self._resumed(type(start)) or self._recorded(start)
        rounds = islice(rounds_after(latest), max(last_round - latest.round, 0))
        while True:
            with span(f"round {self.meter.round}"):
                iterate = next(rounds, None)
            if iterate is None:
                return latest
            latest = self._recorded(iterate)

    def record(self, objective: float, residual: float, **more: object) -> None:
        """Close the meter's round, and open the next."""
        meter, now = self.meter, time.perf_counter()
        row = {"round": meter.round, "objective": objective, "residual": residual}
        traffic = {"bytes": meter.bytes, "machine_seconds": meter.machine_seconds}
        self.rows.append(row | {"seconds": now - self._clock} | traffic | more)
        update(f"round {meter.round}, objective {objective:.6g}, residual {residual:.1e}")
        self._clock, meter.round, meter.bytes, meter.machine_seconds = now, meter.round + 1, 0, 0.0

    def _converge(
        self,
        start: State,
        rounds_after: Callable[[State], Iterator[State]],
        settings: Settings,
        method: str,
        remedy: str,
    ) -> State:
        """Falling short of the tolerance is an error, unless `settings` limit the rounds."""
        limit = MOST_ROUNDS if settings.rounds == AUTO else int(settings.rounds)
        last = self.run(start, rounds_after, limit)
        if not last.converged and settings.rounds == AUTO:
            raise ConvergenceError(
                f"{method} did not reach tol={settings.tolerance:g} in {last.round} rounds; its "
                f"residual came down to {min(row['residual'] for row in self.rows):.1e}. {remedy}"
            )
        return last

    def _recorded(self, iterate: State) -> State:
        self.record(iterate.objective, iterate.relative_residual, **iterate.notes)
        if self._workspace and self._clock - self._saved >= _SECONDS_BETWEEN_CHECKPOINTS:
            name, kind = _checkpoint(type(iterate))
            self._workspace.save(name, kind, kind(self.rows, iterate))
            self._saved = time.perf_counter()
        return iterate

    def _resumed(self, kind: type[State]) -> State | None:
        saved = self._workspace and self._workspace.load(*_checkpoint(kind))
        if not saved:
            return None
        self.rows, iterate = saved.rows, saved.iterate
        self._clock, self.meter.round, self.meter.bytes = time.perf_counter(), iterate.round + 1, 0
        say(f"Resuming after round {iterate.round}.")
        return cast(State, iterate)


def _checkpoint(kind: type) -> tuple[str, Any]:
    """Its name and its type. Conjugate rounds may follow batches, so each has its own."""
    name = "batches" if kind is Batch else "rounds"
    return name, make_dataclass("Checkpoint", [("rows", list), ("iterate", kind)])
