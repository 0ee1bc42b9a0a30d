"""One repeat for one test reviewer: the baseline and every method, on the same split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.cluster.tasks import active_client
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.metrics import misranking_risk
from dlsrank.reviewers.comparison import Comparison, ResultRow, describe_fit
from dlsrank.reviewers.films import Submatrix
from dlsrank.reviewers.tables import write_machines
from dlsrank.training.settings import Settings

_LEAST_FILMS = 10
_TRAINING_SHARE = 0.8
_MOST_LSRANK_ROWS = 12_000  # Beyond this, its kernel matrix takes over 1 GB.


def training_size(films: int) -> int:
    return round(_TRAINING_SHARE * films)


def split_films(matrix: Submatrix, scratch: str) -> Comparison:
    """The first 80% of rows train. A cluster's workers read them from a store at `scratch`."""
    size = training_size(matrix.rows.size)
    train, test = matrix.rows.take(slice(size)), matrix.rows.take(slice(size, None))
    if matrix.rows.size < _LEAST_FILMS or np.ptp(train.labels) == 0:
        raise InputError(
            f"The user {matrix.user!r} shares {matrix.rows.size} films with the reference "
            f"reviewers. A study needs {_LEAST_FILMS} or more, with ratings that differ. "
            "Raise --references, or name a more active --user."
        )

    def judge(scores: Floats) -> ResultRow:
        return {"misranking": float(misranking_risk(test.labels, scores))}

    def deal(machines: int) -> Table:
        # Threads share memory, so for them a store would only cost time.
        if machines > 1 and active_client() is not None:
            return write_machines(scratch, matrix, size, machines, {}, overwrite=True)
        runs = np.array_split(np.arange(size), machines)
        return Table.of_blocks([train.take(run) for run in runs], dealt=True)

    return Comparison(train, test, judge, deal)


def run_trial(
    matrix: Submatrix,
    split: Comparison,
    settings: Settings,
    machines: Sequence[int],
    rounds: Sequence[int],
    may_raise_regularization: bool,
) -> list[ResultRow]:
    """A row for the baseline, and one per fit. A fit's seconds include its preparation."""
    size, width = split.train.features.shape
    baseline: ResultRow = {"method": "film-average", "seconds": 0.0, "status": "ok"}
    if size <= _MOST_LSRANK_ROWS:
        direct = split.lsrank(settings).outcome()
    else:
        direct = describe_fit(replace(settings, method="lsrank", machines=1, rounds=0))
        direct["status"] = "too large"
    distributed = split.distributed(settings, machines, rounds, may_raise_regularization)
    rows = [baseline | split.judge(matrix.film_averages[size:]), direct, *distributed]
    for row in rows:
        if "setup_seconds" in row:
            row["seconds"] += row.pop("setup_seconds")
        row |= {"train_rows": size, "test_rows": split.test.size, "references": width}
    return rows
