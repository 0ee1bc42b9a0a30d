"""One repeat for one test reviewer: every method on the same split."""

import math
import time
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dlsrank.cluster.tasks import active_client, in_line
from dlsrank.datasets.table import Table
from dlsrank.errors import ConvergenceError, InputError
from dlsrank.metrics import misranking_risk
from dlsrank.progress import stage
from dlsrank.reviewers.submatrix import Submatrix
from dlsrank.reviewers.tables import write_machines
from dlsrank.training.fit import fit_model, settle
from dlsrank.training.methods import steadied
from dlsrank.training.settings import AUTO, Settings

Record: TypeAlias = dict[str, Any]
BASELINE = "film-average"
LEAST_FILMS = 10
_TRAINING_SHARE = 0.8
_MOST_LSRANK_ROWS = 12_000  # Its one matrix then passes 1 GB.


class Plan(NamedTuple):
    machines: tuple[int, ...]
    rounds: tuple[int, ...]
    may_raise_regularization: bool


def training_size(films: int) -> int:
    return round(_TRAINING_SHARE * films)


class Trial:
    """The submatrix's first 80% of rows train, and the rest test."""

    def __init__(self, matrix: Submatrix) -> None:
        self._matrix = matrix
        size = training_size(matrix.rows.size)
        self.train, self.test = matrix.rows.take(slice(size)), matrix.rows.take(slice(size, None))
        if matrix.rows.size < LEAST_FILMS or np.ptp(self.train.labels) == 0:
            raise InputError(
                f"The user {matrix.user!r} shares {matrix.rows.size} films with the reference "
                f"reviewers. A study needs {LEAST_FILMS} or more, with ratings that differ. "
                "Raise --references, or name a more active --user."
            )

    def run(self, settings: Settings, plan: Plan, scratch: str) -> list[Record]:
        """A record for each fit. Workers read the training rows from a store at `scratch`."""
        baseline = self._risk(self._matrix.film_averages[self.train.size :])
        records = [
            {"method": BASELINE, "misranking": baseline, "seconds": 0.0, "status": "ok"},
            self._lsrank(settings),
        ]
        for count in plan.machines:
            table = self._machines(count, scratch)
            shared = replace(settings, machines=count)
            published = replace(shared, method="dlsrank-c", rounds=max(plan.rounds))
            if plan.may_raise_regularization:
                with in_line():
                    published = steadied(settle(table, published)).settings
            fits = [
                replace(shared, method="dlsrank", rounds=0),
                *(replace(published, rounds=rounds) for rounds in plan.rounds),
                replace(shared, method="dlsrank-cg", rounds=AUTO),
            ]
            records += [self._fit(table, asked) for asked in fits]
        shape = {"train_rows": self.train.size, "test_rows": self.test.size}
        return [record | shape | {"references": self.train.features.shape[1]} for record in records]

    def _machines(self, count: int, scratch: str) -> Table:
        """Threads share memory, and a store of hundreds of tiny chunks would take most of a fit."""
        if active_client() is not None:
            return write_machines(scratch, self._matrix, self.train.size, count, {}, True)
        runs = np.array_split(np.arange(self.train.size), count)
        return Table.of_blocks([self.train.take(run) for run in runs], dealt=True)

    def _lsrank(self, settings: Settings) -> Record:
        asked = replace(settings, method="lsrank", machines=1, rounds=0)
        if self.train.size > _MOST_LSRANK_ROWS:
            return _described(asked) | {"status": "too large"}
        return self._fit(Table.of(self.train), asked)

    def _fit(self, table: Table, asked: Settings) -> Record:
        started = time.perf_counter()
        try:
            with stage(asked.method):
                model = fit_model(table, asked)
        except ConvergenceError:
            status = "unconverged" if asked.method == "dlsrank-cg" else "diverged"
            return _described(asked) | {"seconds": time.perf_counter() - started, "status": status}
        return _described(asked) | {
            "rounds": model.settings.rounds if asked.rounds == AUTO else asked.rounds,
            "seconds": time.perf_counter() - started,
            "machine_seconds": sum(row["machine_seconds"] for row in model.history),
            "misranking": self._risk(model.predict(self.test.features)),
            "status": "ok",
            "history": model.history,
        }

    def _risk(self, scores: Any) -> float:
        return float(misranking_risk(self.test.labels, scores))


def _described(settings: Settings) -> Record:
    return {
        "method": settings.method,
        "machines": settings.machines,
        "rounds": None if settings.rounds == AUTO else settings.rounds,
        "misranking": math.nan,
        "bandwidth": None if settings.bandwidth == AUTO else settings.bandwidth,
        "regularization": settings.regularization,
    }
