"""500,000 x 16 rows on 2,000 centres, against scikit-learn's `Nystroem` + `Ridge`.

    python benchmarks/nystrom.py

Each side runs in a process of its own, for its peak memory. The peer needs 17 GB.
"""

import json
import sys
import time

import numpy as np

from dlsrank.datasets.synth_table import synthetic_rows
from dlsrank.metrics import misranking_risk
from harness import best_seconds, measure, print_table

ROWS, FEATURES, CENTERS, BANDWIDTH, PENALTY = 500_000, 16, 2000, 4.0, 1e-6


def ours():
    from dlsrank import Ranker

    settings = {"bandwidth": BANDWIDTH, "regularization": PENALTY, "centers": CENTERS}
    return Ranker(kernel="gaussian", scale=None, **settings)


def peer():
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    features = Nystroem(gamma=0.5 / BANDWIDTH**2, n_components=CENTERS, random_state=0)
    return make_pipeline(features, Ridge(PENALTY * ROWS / 2, copy_X=False))


def train_and_judge(make_model, dtype):
    train, test = synthetic_rows(0, ROWS, FEATURES), synthetic_rows(0, 50_000, FEATURES, seed=1)
    features = train.features.astype(dtype)
    make_model().fit(features[:40_000, :], train.labels[:40_000])  # loads code, on both sides
    started = time.perf_counter()
    model = make_model().fit(features, train.labels)
    seconds = time.perf_counter() - started
    risk = misranking_risk(test.labels, model.predict(test.features.astype(dtype)))
    history = model.history_.to_dict("records") if make_model is ours else []
    print(json.dumps({"seconds": seconds, "misranking": risk, "history": history}))


def matrix_product_rate(size=4000):
    left, right = np.ones((2, size, size), np.float32)
    return 2 * size**3 / best_seconds(lambda: left @ right)


def compare():
    sides = {
        "Nystroem + Ridge, float64": ("peer", "float64"),
        "Nystroem + Ridge, float32": ("peer", "float32"),
        "Ranker": ("ours", "float64"),
    }
    runs = {name: measure(sys.executable, __file__, *side) for name, side in sides.items()}
    results = {name: json.loads(run.output) for name, run in runs.items()}
    rows = [
        (
            name,
            r["seconds"],
            r["seconds"] / results["Ranker"]["seconds"],
            runs[name].peak_gb,
            r["misranking"],
        )
        for name, r in results.items()
    ]
    print_table(["Model", "Seconds", "Against Ranker", "Peak GB", "Misranking"], rows)

    history = results["Ranker"]["history"]
    print_table(list(history[0]), [row.values() for row in history])
    # The product that gives the exponent, and the two with the tile; not the exponential.
    operations = ROWS * CENTERS * (2 * (FEATURES + 2) + 4)
    rate, peak = operations / np.median([r["seconds"] for r in history[1:]]), matrix_product_rate()
    columns = ["A round, GFLOP/s", "float32 matrix product, GFLOP/s", "Share"]
    print_table(columns, [(rate / 1e9, peak / 1e9, rate / peak)])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train_and_judge({"ours": ours, "peer": peer}[sys.argv[1]], sys.argv[2])
    else:
        compare()
