"""`dlsrank fit` with no settings on a wide SVMlight file, against scikit-learn's `Ridge`.

    python benchmarks/wide_table.py [ROWS] [FEATURES]

By default 200,000 rows of 100,000 features, 40 to a row, with a linear truth. Both sides are timed
from the file: the whole command on two workers of 1 GB, and the peer after its imports.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.stats import kendalltau
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.linear_model import Ridge

from dlsrank import Ranker
from harness import dlsrank, print_table

FILLED, TEST_ROWS = 40, 20_000


def compare(file, rows=200_000, width=100_000):
    random, shape = np.random.default_rng(0), (rows + TEST_ROWS, width)
    points = scipy.sparse.random_array(shape, density=FILLED / width, format="csr", rng=random)
    labels = points @ random.normal(size=width) + 0.1 * random.normal(size=shape[0])
    dump_svmlight_file(points[:rows], labels[:rows], str(file), zero_based=False)

    def tau(model):
        return kendalltau(labels[rows:], model.predict(points[rows:]))[0]

    out, job = file.with_name("model"), ["--workers", 2, "--memory-limit", "1GB", "--quiet"]
    run = dlsrank("fit", file, "--out", out, *job)
    yield "dlsrank fit", run.seconds, run.peak_gb, tau(Ranker.load(out))
    started = time.perf_counter()
    peer = Ridge().fit(*load_svmlight_file(file, n_features=width))
    yield "Ridge", time.perf_counter() - started, "", tau(peer)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        results = compare(Path(folder) / "wide.svm", *map(int, sys.argv[1:]))
        print_table(["Model", "Seconds", "Peak GB, all processes", "Kendall's tau"], results)
