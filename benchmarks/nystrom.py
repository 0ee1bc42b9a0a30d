"""500,000 x 16 rows on 2,000 centres, against scikit-learn's `Nystroem` + `Ridge`.

    python benchmarks/nystrom.py

Each side runs in a process of its own, for its peak memory. The peer needs 17 GB. It is given the
centres that `Ranker` draws, since the luck of that draw moves the misranking by about 0.001.
"""

import json
import sys
import tempfile
import time
from functools import partial

import numpy as np

from dlsrank.datasets.synth_table import synthetic_rows
from dlsrank.metrics import misranking_risk
from harness import measure, print_table

ROWS, FEATURES, CENTERS, BANDWIDTH, PENALTY = 500_000, 16, 2000, 4.0, 1e-6


def ours():
    from dlsrank import Ranker

    settings = {"bandwidth": BANDWIDTH, "regularization": PENALTY, "centers": CENTERS}
    return Ranker(kernel="gaussian", scale=None, **settings)


def peer(centers):
    from sklearn.frozen import FrozenEstimator
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    features = Nystroem(gamma=0.5 / BANDWIDTH**2, n_components=len(centers)).fit(centers)
    return make_pipeline(FrozenEstimator(features), Ridge(PENALTY * ROWS / 2, copy_X=False))


def train_and_judge(side, dtype, centers_file):
    make_model = ours if side == "ours" else partial(peer, np.load(centers_file).astype(dtype))
    train, test = synthetic_rows(0, ROWS, FEATURES), synthetic_rows(0, 50_000, FEATURES, seed=1)
    features = train.features.astype(dtype)
    make_model().fit(features[:40_000, :], train.labels[:40_000])  # loads code, on both sides
    started = time.perf_counter()
    model = make_model().fit(features, train.labels)
    seconds = time.perf_counter() - started
    risk = misranking_risk(test.labels, model.predict(test.features.astype(dtype)))
    history = model.history_.to_dict("records") if make_model is ours else []
    if make_model is ours:
        np.save(centers_file, model.model_.centers)
    print(json.dumps({"seconds": seconds, "misranking": risk, "history": history}))


def compare():
    sides = {
        "Ranker": ("ours", "float64"),
        "Nystroem + Ridge, float64": ("peer", "float64"),
        "Nystroem + Ridge, float32": ("peer", "float32"),
    }
    with tempfile.TemporaryDirectory() as folder:
        centers = f"{folder}/centers.npy"
        runs = {name: measure(sys.executable, __file__, *s, centers) for name, s in sides.items()}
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


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train_and_judge(*sys.argv[1:])
    else:
        compare()
