"""The paper's simulated task, and fits on it that are scored after every round."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.datasets.table import Table
from dlsrank.errors import ConvergenceError
from dlsrank.experiments.published import ROUNDS, series_name
from dlsrank.experiments.summary import Record
from dlsrank.kernels import Basis
from dlsrank.metrics import misranking_risk
from dlsrank.progress import stage
from dlsrank.rows import Rows
from dlsrank.training.fit import settle
from dlsrank.training.history import RoundHistory
from dlsrank.training.machines.meter import Meter
from dlsrank.training.methods import solve_exact
from dlsrank.training.settings import Settings

_TEST_ROWS = 1000
_NOISE = 5.0


class Draw(NamedTuple):
    """Rows with noisy labels, and the test rows' labels without their noise."""

    train: Rows
    test: Rows
    clean: Floats

    @classmethod
    def of(cls, rows: int, features: int, *seeds: int) -> "Draw":
        """x is uniform on {1, ..., 100}^p, and y = ⌊|x| / 5⌋ + U(-5, 5)."""
        random, size = np.random.default_rng([features, *seeds]), _TEST_ROWS + rows
        points = random.integers(1, 101, (size, features)).astype(np.float64)
        clean = np.floor(np.linalg.norm(points, axis=1) / 5)
        noisy = Rows(points, clean + random.uniform(-_NOISE, _NOISE, size))
        test = slice(_TEST_ROWS)
        return cls(noisy.take(slice(_TEST_ROWS, None)), noisy.take(test), clean[test])

    def judge(self, scores: Floats) -> Record:
        """`error` is the root mean square of f - f_ρ, less the constant that no ranking sees."""
        return {
            "misranking": misranking_risk(self.clean, scores),
            "noisy_misranking": misranking_risk(self.test.labels, scores),
            "error": float(np.std(scores - self.clean)),
        }


class Path(RoundHistory):
    """A fit on the exact basis that keeps each round's function, as (α, Kα).

    Machines hold runs of the rows as they were drawn, so all paths on a draw share one order.
    """

    def __init__(self, draw: Draw, asked: Settings) -> None:
        table = Table.of_blocks(draw.train.cut(int(asked.machines)), dealt=True)
        self._draw, self._asked = draw, asked
        self.functions: list[Floats] = []
        self.finished = False
        with stage(f"{asked.method} at m = {asked.machines}"), suppress(ConvergenceError):
            job = settle(Table.of(draw.train), asked)._replace(table=table)
            self._basis = Basis(job.kernel, draw.train.features)
            super().__init__()  # the clock starts here
            solve_exact(job, self)
            self.finished = True

    def run(self, start: Any, rounds_after: Callable[..., Any], meter: Meter, last: int) -> Any:
        def watched(latest: Any) -> Iterator[Any]:
            for iterate in rounds_after(latest):
                self.functions.append(iterate.point)
                yield iterate

        self.functions.append(start.point)
        return super().run(start, watched, meter, last)

    def outcome(self, round: int) -> Record:
        """What a fit that was asked to stop after this round would have given."""
        asked = self._asked
        method = "dlsrank" if asked.method == "dlsrank-c" and not round else asked.method
        record = {
            "series": series_name(method, round),
            "method": method,
            "machines": asked.machines,
            "rounds": round,
            "bandwidth": asked.bandwidth,
            "regularization": asked.regularization,
        }
        if method == "dlsrank-c" and self._diverged(round):
            return record | {"status": "diverged"}
        if method == "dlsrank-cg" and not self.finished:
            return record | {"status": "unconverged"}
        scores = self._basis.apply(self._draw.test.features, self.functions[round][0])
        times = {
            name: sum(row[name] for row in self.rows[: round + 1])
            for name in ("seconds", "machine_seconds")
        }
        return record | {"status": "ok"} | self._draw.judge(scores) | times

    def final_outcome(self) -> Record:
        return self.outcome(len(self.functions) - 1)

    def distances(self, target: Floats) -> Iterator[Record]:
        """|f - target|_K / |target|_K after each round."""
        for round, function in enumerate(self.functions):
            yield {"round": round, "distance": _norm(function - target) / _norm(target)}

    def _diverged(self, round: int) -> bool:
        objective_at_zero = 2 * self._draw.train.labels.var()
        return round >= len(self.rows) or not self.rows[round]["objective"] <= objective_at_zero


def lsrank(draw: Draw, chosen: Settings) -> Path:
    return Path(draw, replace(chosen, method="lsrank", machines=1))


def distributed_outcomes(draw: Draw, chosen: Settings, machines: Sequence[int]) -> list[Record]:
    """One run of `dlsrank-c` gives `dlsrank` and every l. `dlsrank-cg` runs until it converges."""
    records = []
    for shared in (replace(chosen, machines=own) for own in machines):
        published = Path(draw, replace(shared, method="dlsrank-c", rounds=max(ROUNDS)))
        records += [published.outcome(round) for round in (0, *ROUNDS)]
        records.append(Path(draw, replace(shared, method="dlsrank-cg")).final_outcome())
    return records


def _norm(function: Floats) -> float:
    return float(np.sqrt(abs(function[0] @ function[1])))
