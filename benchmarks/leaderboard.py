"""Leaderboards with intervals: beside bootstrapped logistic regression, and on small workers.

python benchmarks/leaderboard.py [--scale 0.1] [--fits 100]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import dlsrank
import harness

BOOTSTRAP_FITS = 100
PRIOR = 3.0


def simulated(players, games):
    random = np.random.default_rng(0)
    truth = random.normal(size=players)
    first = random.integers(players, size=games)
    second = (first + random.integers(1, players, games)) % players
    won = random.random(games) < expit(truth[first] - truth[second])
    return truth - truth.mean(), pd.DataFrame({"first": first, "second": second, "result": 1 * won})


def coverage(board, truth):
    own = truth[board["item"].astype(int)]
    return f"{((board['low'] <= own) & (own <= board['high'])).mean():.1%}"


def regression(design, won, weights=None, **options):
    model = LogisticRegression(C=PRIOR**2, fit_intercept=False, max_iter=1000, **options)
    return model.fit(design, won, weights).coef_[0]


def beside_the_bootstrap(players, size, fits):
    """Both start from memory. The peer gets a sparse design, and resamples by weights."""
    truth, games = simulated(players, size)
    ours = harness.best_seconds(lambda: dlsrank.leaderboard(games))
    board = dlsrank.leaderboard(games).sort_values("item")
    sides = games[["first", "second"]].to_numpy(np.int32).ravel()
    starts = np.arange(0, 2 * size + 1, 2, dtype=np.int32)
    design = csr_array((np.tile([1.0, -1.0], size), sides, starts))
    random, started = np.random.default_rng(1), time.perf_counter()
    for _ in range(fits):
        weights = np.bincount(random.integers(size, size=size), minlength=size)
        regression(design, games["result"], weights)
    peer = (time.perf_counter() - started) * BOOTSTRAP_FITS / fits
    exact = regression(design, games["result"], solver="newton-cholesky", tol=1e-10)
    figures = {
        "comparisons": f"{size:,}",
        "players": players,
        "dlsrank, s": ours,
        f"{BOOTSTRAP_FITS} bootstrap fits, s (from {fits})": peer,
        "times faster (target: 10)": peer / ours,
        "largest difference in a score": abs(board["score"] - exact).max(),
        "coverage": coverage(board, truth),
    }
    harness.print_table(figures, [figures.values()])


def on_small_workers(players, size):
    """The whole command, from a CSV file to a Parquet file."""
    truth, games = simulated(players, size)
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "games.csv"), Path(folder, "board.parquet")
        games.to_csv(file, index=False)
        del games
        workers = ("--workers", 2, "--memory-limit", "1GB")
        run = harness.dlsrank("leaderboard", file, "--out", out, *workers)
        board = pd.read_parquet(out)
    figures = {
        "comparisons": f"{size:,}",
        "players": f"{players:,}",
        "seconds on two workers of 1 GB": run.seconds,
        "peak of all processes, GB": run.peak_gb,
        "coverage (target: 93% to 97%)": coverage(board, truth),
    }
    harness.print_table(figures, [figures.values()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes")
    parser.add_argument("--fits", type=int, default=BOOTSTRAP_FITS, help="bootstrap fits to time")
    given = parser.parse_args()
    beside_the_bootstrap(200, int(1e6 * given.scale), given.fits)
    on_small_workers(int(1e5 * given.scale), int(1e7 * given.scale))
