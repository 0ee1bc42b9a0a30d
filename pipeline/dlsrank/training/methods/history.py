"""Running rounds to their end: a record of each, and a checkpoint to resume from."""

import time
from collections.abc import Callable, Iterator
from dataclasses import make_dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar, cast

from dlsrank.errors import ConvergenceError
from dlsrank.progress import say, span, update
from dlsrank.storage.workspace import Workspace
from dlsrank.training.methods.meter import Meter
from dlsrank.training.settings import AUTO, Settings

if TYPE_CHECKING:
    from dlsrank.solvers.conjugate import Iterate
    from dlsrank.solvers.newton import Step

MOST_ROUNDS = 1000
_SECONDS_BETWEEN_CHECKPOINTS = 0.25


State = TypeVar("State", "Iterate", "Step")  # where the rounds of each solver stand


class RoundHistory:
    """Its clock starts at once, so round 0 includes the factors or the preconditioner."""

    def __init__(self, workspace: Workspace | None = None) -> None:
        self.rows: list[dict[str, Any]] = []
        self._workspace = workspace
        self.restart_clock()

    def restart_clock(self) -> None:
        self._clock = self._saved = time.perf_counter()

    def record(self, meter: Meter, objective: float, residual: float, **more: object) -> None:
        """Close the meter's round, and open the next."""
        now = time.perf_counter()
        row = {"round": meter.round, "objective": objective, "residual": residual}
        traffic = {"bytes": meter.bytes, "machine_seconds": meter.machine_seconds}
        self.rows.append(row | {"seconds": now - self._clock} | traffic | more)
        update(f"round {meter.round}, objective {objective:.6g}, residual {residual:.1e}")
        self._clock, meter.round, meter.bytes, meter.machine_seconds = now, meter.round + 1, 0, 0.0

    def run(
        self,
        start: State,
        rounds_after: Callable[[State], Iterator[State]],
        meter: Meter,
        last_round: int,
    ) -> State:
        """Go from `start`, or from a later checkpoint, until the rounds end or `last_round` has."""
        latest = self._resumed(type(start), meter) or self._recorded(start, meter)
        rounds = islice(rounds_after(latest), max(last_round - latest.round, 0))
        while True:
            with span(f"round {meter.round}"):
                iterate = next(rounds, None)
            if iterate is None:
                return latest
            latest = self._recorded(iterate, meter)

    def converge(
        self,
        start: State,
        rounds_after: Callable[[State], Iterator[State]],
        meter: Meter,
        settings: Settings,
        method: str,
        remedy: str,
    ) -> State:
        """`run` to the tolerance. Falling short is an error, unless the user limited the rounds."""
        limit = MOST_ROUNDS if settings.rounds == AUTO else int(settings.rounds)
        last = self.run(start, rounds_after, meter, limit)
        if not last.converged and settings.rounds == AUTO:
            raise ConvergenceError(
                f"{method} did not reach tol={settings.tol:g} in {last.round} rounds; its residual "
                f"came down to {min(row['residual'] for row in self.rows):.1e}. {remedy}"
            )
        return last

    def _recorded(self, iterate: State, meter: Meter) -> State:
        self.record(meter, iterate.objective, iterate.relative_residual, **iterate.notes)
        if self._workspace and self._clock - self._saved >= _SECONDS_BETWEEN_CHECKPOINTS:
            kind = _checkpoint_type(type(iterate))
            self._workspace.save("rounds", kind, kind(self.rows, iterate))
            self._saved = time.perf_counter()
        return iterate

    def _resumed(self, kind: type[State], meter: Meter) -> State | None:
        saved = self._workspace and self._workspace.load("rounds", _checkpoint_type(kind))
        if not saved:
            return None
        self.rows, iterate = saved.rows, saved.iterate
        self._clock, meter.round, meter.bytes = time.perf_counter(), iterate.round + 1, 0
        say(f"Resuming after round {iterate.round}.")
        return cast(State, iterate)


def _checkpoint_type(kind: type) -> Any:
    return make_dataclass("Checkpoint", [("rows", list), ("iterate", kind)])
