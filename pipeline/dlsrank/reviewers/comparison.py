"""The paper's four methods on one split. The reviewer study and the experiments both run this."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from dlsrank.arrays import Floats
from dlsrank.cluster.tasks import in_line
from dlsrank.datasets.table import Table
from dlsrank.errors import ConvergenceError
from dlsrank.kernels import Basis
from dlsrank.progress import stage
from dlsrank.rows import Rows
from dlsrank.training.fit import ranking_problem
from dlsrank.training.methods.dlsrank import solve_exact, with_stable_penalty
from dlsrank.training.methods.history import RoundHistory
from dlsrank.training.methods.problem import RankingProblem
from dlsrank.training.settings import AUTO, Settings

ResultRow: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """One split of some rows. `judge` turns the test rows' scores into figures.

    `deal(m)` divides the training rows among m machines. It keeps their order, so that all fits
    have the same basis.
    """

    train: Rows
    test: Rows
    judge: Callable[[Floats], ResultRow]
    deal: Callable[[int], Table]

    def fit(self, settings: Settings, **changes: Any) -> "TracedFit":
        return TracedFit(self, *self._prepare(replace(settings, **changes)))

    def lsrank(self, settings: Settings) -> "TracedFit":
        return self.fit(settings, method="lsrank", machines=1)

    def distributed(
        self,
        settings: Settings,
        machines: Sequence[int],
        rounds: Sequence[int],
        may_raise_regularization: bool = False,
    ) -> Iterator[ResultRow]:
        """For each count of machines: `dlsrank`, `dlsrank-c` per count of rounds, `dlsrank-cg`.

        One fit of `dlsrank-c` serves every count of rounds, and its round 0 is `dlsrank`.
        """
        for count in machines:
            asked = replace(settings, method="dlsrank-c", machines=count, rounds=max(rounds))
            job, seconds = self._prepare(asked)
            with in_line():
                stable = with_stable_penalty(job) if may_raise_regularization else job
            averaged = published = TracedFit(self, stable, seconds)
            if stable.penalty != job.penalty:
                averaged = TracedFit(self, _changed(job, method="dlsrank", rounds=0), seconds)
            yield averaged.outcome(0)
            yield from map(published.outcome, rounds)
            conjugate = _changed(job, method="dlsrank-cg", rounds=AUTO)
            yield TracedFit(self, conjugate, seconds).outcome()

    def _prepare(self, asked: Settings) -> tuple[RankingProblem, float]:
        """A job that is ready to solve, and the seconds that this took."""
        table, started = self.deal(int(asked.machines)), time.perf_counter()
        # Choosing on thousands of tiny machines would take longer than the fit.
        job = ranking_problem(Table.of(self.train), asked)._replace(table=table)
        return job, time.perf_counter() - started


class TracedFit(RoundHistory):
    """A fit on the exact basis that keeps the function after each round, as (α, Kα)."""

    def __init__(self, split: Comparison, job: RankingProblem, setup_seconds: float) -> None:
        asked, train = job.settings, job.transform(split.train)
        self._asked, self._judge, self._setup_seconds = asked, split.judge, setup_seconds
        self._basis = Basis(job.kernel, train.features)
        self._test_points = job.transform(split.test).features
        self._objective_at_zero, self._finished = 2 * train.labels.var(), False
        self.functions: list[Floats] = []
        with stage(f"{asked.method} at m = {asked.machines}"), suppress(ConvergenceError):
            super().__init__()  # the clock of the rounds starts here
            solve_exact(job, self)
            self._finished = True

    def run(self, start: Any, rounds_after: Callable[..., Any], *more: Any) -> Any:
        def traced(latest: Any) -> Iterator[Any]:
            for iterate in rounds_after(latest):
                self.functions.append(iterate.point)
                yield iterate

        self.functions.append(start.point)
        return super().run(start, traced, *more)

    def outcome(self, round: int | None = None) -> ResultRow:
        """What a fit that stopped after this round would have given. The default is the last.

        `seconds` are those of the rounds, which came after `setup_seconds` of preparation.
        """
        round = len(self.functions) - 1 if round is None else round
        asked, history = self._asked, self.rows[: round + 1]
        method = "dlsrank" if asked.method == "dlsrank-c" and not round else asked.method
        row = describe_fit(asked) | {"method": method, "rounds": round}
        times = {
            name: sum(step[name] for step in history) for name in ("seconds", "machine_seconds")
        }
        times["setup_seconds"] = self._setup_seconds
        if method == "dlsrank-c" and not (
            round < len(history) and history[round]["objective"] <= self._objective_at_zero
        ):
            return row | {"status": "diverged"} | times
        if method == "dlsrank-cg" and not self._finished:
            return row | {"status": "unconverged"} | times
        figures = self._judge(self._basis.apply(self._test_points, self.functions[round][0]))
        return row | {"status": "ok"} | figures | times | {"history": history}


def _changed(job: RankingProblem, **changes: Any) -> RankingProblem:
    return job._replace(settings=replace(job.settings, **changes))


def describe_fit(asked: Settings) -> ResultRow:
    """The first columns of a fit's row in `results.csv`."""
    names = ("method", "machines", "rounds", "bandwidth", "regularization")
    return {name: None if getattr(asked, name) == AUTO else getattr(asked, name) for name in names}
