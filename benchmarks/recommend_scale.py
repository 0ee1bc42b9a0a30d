"""`run --holdout 0` on synthetic ratings beside `implicit` ALS, and `recommend` from a cold start.

python benchmarks/recommend_scale.py [--rows 25000000] [--csv FILE]

dlsrank's time runs from the CSV to the written lists. The peer's covers fitting and recommending
alone, from a matrix in memory.
"""

import argparse
import sys
import tempfile
import time

import pyarrow.parquet as pq

from harness import dlsrank, measure, print_table

MOST_TIME_RATIO, MOST_GB, MOST_COLD_SECONDS = 6, 6, 2.5
WORKERS = 2


def als_seconds(csv):
    import numpy as np
    import pandas as pd
    from implicit.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    table = pd.read_csv(csv, engine="pyarrow")
    users, items = (pd.factorize(table.iloc[:, column])[0] for column in (0, 1))
    matrix = csr_matrix((table.iloc[:, 2].to_numpy(np.float32), (users, items)))
    started = time.perf_counter()
    with threadpool_limits(1, "blas"):  # as implicit asks: it brings its own threads
        model = AlternatingLeastSquares(64, iterations=15, num_threads=WORKERS, random_state=0)
        model.fit(matrix, show_progress=False)
        model.recommend(np.arange(matrix.shape[0]), matrix, N=10)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=25_000_000)
    parser.add_argument("--csv", help="a file of user, item, rating and time to use instead")
    parser.add_argument("--out", help="keep the results in this folder")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        print(als_seconds(arguments.csv))
        return
    with tempfile.TemporaryDirectory() as folder:
        csv, out = arguments.csv or f"{folder}/ratings.csv", arguments.out or f"{folder}/lists"
        if not arguments.csv:
            dlsrank("synth", "ratings", "--rows", arguments.rows, "--out", csv, "--quiet")
        ours = dlsrank("run", csv, "--out", out, "--holdout", 0, "--workers", WORKERS, "--json")
        lists = pq.ParquetFile(f"{out}/recommendations.parquet")
        user = next(lists.iter_batches(1))["user"][0].as_py()
        colds = [dlsrank("recommend", out, "--user", user) for _ in range(3)]
        for measured in ours, *colds:
            print(f"{measured.seconds:.1f} s, {measured.peak_gb:.2f} GB", flush=True)
        peer = measure(sys.executable, __file__, "--peer", "--csv", csv)
    cold, ratio = sorted(colds)[1], ours.seconds / float(peer.output)
    rows = [
        ("`implicit` ALS", float(peer.output), 1.0, peer.peak_gb),
        ("`dlsrank run --holdout 0`", ours.seconds, ratio, ours.peak_gb),
        ("`dlsrank recommend --user`", cold.seconds, "", cold.peak_gb),
    ]
    print_table(["", "Seconds", "Ratio", "Peak GB"], rows)
    if ratio > MOST_TIME_RATIO or ours.peak_gb > MOST_GB or cold.seconds > MOST_COLD_SECONDS:
        sys.exit("Missed the target.")


if __name__ == "__main__":
    main()
