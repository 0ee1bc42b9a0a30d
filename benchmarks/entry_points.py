"""`fit`, `predict` and `evaluate` with no settings, through each way in, at two sizes.

    python benchmarks/entry_points.py [ROWS...]

By default 1,000 and 5,000,000 rows. The command's times are those of the whole process, on Parquet.
Dask reads the same file on threads. The Python times leave out imports and loading compiled code.
"""

import sys
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

from dlsrank import Ranker, evaluate
from harness import best_seconds, dlsrank, print_table


def deliveries(rows):
    """Skewed, counted, cyclic and missing values, with a label that multiplies its causes."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 6)), columns=[f"x{i}" for i in range(6)])
    frame = frame.assign(
        distance=random.lognormal(size=rows),
        parcels=random.poisson(3, rows).astype(float),
        hour=random.uniform(0, 24, rows),
        weight=np.where(random.random(rows) < 0.05, np.nan, random.gamma(2, size=rows)),
    )
    rush = 1.5 + np.sin(frame["hour"] / 2) + np.tanh(frame["x0"] * frame["x1"]) / 3
    return frame, (frame["distance"] * rush + frame["parcels"] / 4) * random.lognormal(0, 0.2, rows)


def through_the_command(table, folder):
    model, scores = folder / "model", folder / "scores.parquet"
    commands = (
        ["fit", table, "--label", "label", "--out", model, "--overwrite"],
        ["predict", model, table, "--out", scores, "--overwrite"],
        ["evaluate", scores, "--label", "label", "--score", "score"],
    )
    return [dlsrank(*command).seconds for command in commands]


def in_python(features, labels, scored):
    ranker, scores = Ranker(), []

    def predict():
        lazy = ranker.predict(features)
        scores.append(lazy.compute() if hasattr(lazy, "compute") else lazy)

    seconds = [best_seconds(step, 1) for step in (lambda: ranker.fit(features, labels), predict)]
    table = scored(pd.DataFrame({"label": np.asarray(labels), "score": np.asarray(scores[0])}))
    return [*seconds, best_seconds(lambda: evaluate(table, label="label", score="score"), 1)]


def measured(rows, folder):
    frame, labels = deliveries(rows)
    frame.assign(label=labels).to_parquet(table := folder / "table.parquet", row_group_size=2**18)
    lazy, parts = dd.read_parquet(table, split_row_groups=True), -(-rows // 2**18)
    return {
        "NumPy": lambda: in_python(frame.to_numpy(), labels.to_numpy(), pd.DataFrame),
        "pandas": lambda: in_python(frame, labels, pd.DataFrame),
        "Dask": lambda: in_python(
            lazy[list(frame)], lazy["label"], lambda own: dd.from_pandas(own, parts)
        ),
        "The command": lambda: through_the_command(table, folder),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measured(1000, Path(name))["Dask"]()  # loads code
        results = (
            (f"{rows:,}", way, *run())
            for rows in map(int, sys.argv[1:] or [1000, 5_000_000])
            for way, run in measured(rows, Path(name)).items()
        )
        print_table(["Rows", "Through", "fit", "predict", "evaluate"], results)
