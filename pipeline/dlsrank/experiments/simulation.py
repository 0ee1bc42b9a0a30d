"""The paper's simulated task, which Table 2 and Figure 1 share."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.datasets.table import Table
from dlsrank.experiments.published import FEATURES, ROUNDS, series_name
from dlsrank.metrics import misranking_risk
from dlsrank.reviewers.comparison import Comparison, ResultRow, TracedFit
from dlsrank.rows import Rows
from dlsrank.storage.workspace import Workspace
from dlsrank.training.settings import Settings

_TEST_ROWS = 1000
_NOISE = 5.0
_UNREPORTED = ("history", "setup_seconds")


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

    def judge(self, scores: Floats) -> ResultRow:
        """`error` is the root mean square of f - f_ρ less its mean, since a shift keeps ranks."""
        return {
            "misranking": misranking_risk(self.clean, scores),
            "noisy_misranking": misranking_risk(self.test.labels, scores),
            "error": float(np.std(scores - self.clean)),
        }

    @property
    def comparison(self) -> Comparison:
        train, test, _ = self
        return Comparison(
            train, test, self.judge, lambda count: Table.of_blocks(train.cut(count), dealt=True)
        )

    def run_methods(
        self, chosen: Settings, machines: Sequence[int]
    ) -> tuple[TracedFit, list[ResultRow]]:
        """The fit of LSRank, and the rows of `results.csv` for it and the distributed methods."""
        direct = self.comparison.lsrank(chosen)
        return direct, [
            {"series": series_name(fit["method"], fit["rounds"])}
            | {name: value for name, value in fit.items() if name not in _UNREPORTED}
            for fit in (direct.outcome(), *self.comparison.distributed(chosen, machines, ROUNDS))
        ]


def run_draws(
    workspace: Workspace, repeats: int, run: Callable[[int, int], list[ResultRow]]
) -> list[ResultRow]:
    """The rows of `run(p, repeat)` for every draw. Each finished draw is a checkpoint."""
    return [
        {"p": p, "repeat": repeat} | row
        for repeat, p in product(range(1, repeats + 1), FEATURES)
        for row in workspace.cached(
            f"p = {p}, repeat {repeat}", list[ResultRow], partial(run, p, repeat)
        )
    ]
