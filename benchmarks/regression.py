"""This checkout against an earlier commit, on dlsrank's own side of each benchmark.

python benchmarks/regression.py COMMIT FOLDER [CASE ...] [--repeats 3] [--ratings 25000000]

FOLDER gets that commit's source and the inputs, which are kept for the next run. The two take
turns, and the best time of each counts. It fails if any case is over 5% slower than it was.
Each side reads the stores that it wrote in earlier cases, since their formats may differ.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from harness import dlsrank, print_table

ROOT = Path(__file__).parents[1]
ALLOWED, MOST_REPEATS = 1.05, 10
WORKERS = "--workers 2 --memory-limit 1GB"
KERNEL = "--kernel gaussian --bandwidth 4 --regularization 1e-6 --centers 2000 --scale none"
COMMANDS = {
    "help": "run --help",
    "ingest": "ingest ratings.csv --out {side}-ratings.zarr --overwrite",
    "split": "split {side}-ratings.zarr --out {side}-parts --overwrite",
    "run": "run ratings.csv --out {side}-lists --holdout 0 --workers 2 --overwrite",
    "recommend": "recommend {side}-lists --user 1",
    "update": "update {side}-lists today-{turn}.csv",
    "append": "ingest today-{turn}.csv --out {side}-ratings.zarr --append",
    "ingest-log": "ingest orders.csv --out {side}-orders.zarr --overwrite",
    "run-dated": "run sample --by date --out {side}-dated --overwrite",
    "run-sample": "run sample --out {side}-sample --overwrite",
    "reviewers": "reviewers sample --out {side}-study --overwrite",
    "table2": "reproduce table2 --quick --out {side}-table2 --overwrite",
    "synth": "synth table --rows 2000000 --out {side}-table.zarr --overwrite",
    "fit-store": f"fit {{side}}-table.zarr {KERNEL} {WORKERS} --out {{side}}-model --overwrite",
    "fit-pairs": f"fit items.csv --pairs pairs.csv {WORKERS} --out {{side}}-pairs.zarr --overwrite",
    "evaluate": f"evaluate scored.parquet {WORKERS}",
    "evaluate-run": "evaluate run.txt --truth qrels.txt",
}
# Each is timed within its process, as the best of three calls: the first is slow to get memory.
SETUP = """
import timeit, numpy as np
from contextlib import ExitStack
from dlsrank import PreferenceRanker, Ranker, metrics
from dlsrank.cluster.factory import open_cluster
random, stack = np.random.default_rng(0), ExitStack()
X = random.normal(size=(500_000, 16))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + random.normal(0, 0.3, len(X))
given = dict(kernel="gaussian", bandwidth=4, regularization=1e-6, scale=None)
"""
CALLS = {
    "nystrom": ("", "Ranker(**given, centers=2000).fit(X, y)"),
    "exact": (
        "given |= dict(bandwidth=10, regularization=0.01, machines=60, centers='all')",
        "Ranker('dlsrank-cg', **given).fit(X[:10_000, :3], y[:10_000])",
    ),
    "rounds": (
        "stack.enter_context(open_cluster(2))",
        "Ranker('dlsrank-cg', **given, centers=1000, machines=100).fit(X, y)",
    ),
    "default-fit": ("", "Ranker().fit(X[:5000, :8], y[:5000])"),
    "hinge": (
        "pairs = random.integers(2000, size=(20_000, 2)); given['regularization'] = 1e-4",
        "PreferenceRanker('hinge', **given, centers=500)"
        ".fit(X[:2000], np.sign(y[pairs] @ [1, -1]), pairs=pairs)",
    ),
    "sparse-fit": (
        "import scipy.sparse as sp; S = sp.random_array((50_000, 5000), density=0.004, rng=0)",
        "Ranker().fit(S.tocsr(), S @ X[:5000, 0] + X[:50_000, 1] / 4)",
    ),
    "requests": (
        "from dlsrank import Recommender; model = Recommender().fit('sample')",
        "[model.recommend(str(user)) for user in range(1, 600)]",
    ),
    "misranking": ("a, b = random.normal(size=(2, 10**7))", "metrics.misranking_risk(a, a + b)"),
    "ndcg": (
        "a, b = random.random((2, 10**7)); groups = np.arange(10**7) // 100",
        "metrics.ndcg(np.floor(4 * a), a + b, groups)",
    ),
}
TIMED = """
print(min(timeit.repeat(lambda: {call}, "import gc; gc.enable()", number=1, repeat=3)))
stack.close()
"""


def make_inputs(ratings):
    random = np.random.default_rng(0)
    if not Path("ratings.csv").exists():
        dlsrank("synth", "ratings", "--rows", ratings, "--out", "ratings.csv", "--quiet")
    if Path("pairs.csv").exists():
        return
    make_logs(random)
    labels, noise = random.normal(size=(2, 10**7))
    pd.DataFrame({"label": labels, "score": labels + noise}).to_parquet("scored.parquet")
    items, pairs = random.normal(size=(20_000, 8)), random.integers(20_000, size=(2 * 10**6, 2))
    margins = (np.sin(items[:, 0]) + items[:, 1])[pairs] @ [1, -1] + random.logistic(
        size=len(pairs)
    )
    pd.DataFrame(items).add_prefix("x").to_csv("items.csv", index_label="id")
    games = pd.DataFrame(pairs, columns=["first", "second"]).assign(outcome=np.sign(margins))
    games.to_csv("pairs.csv", index=False)


def make_logs(random):
    """Days of further ratings, a shop's order lines, and a TREC run with its qrels."""
    first = pd.read_csv("ratings.csv", nrows=1_000_000)
    for turn in range(MOST_REPEATS):
        day = first.sample(20_000, random_state=turn)
        day.iloc[:, -1] = first.iloc[:, -1].max() + 10**8 + 86_400 * turn + np.arange(len(day))
        day.to_csv(f"today-{turn}.csv", index=False)
    size, times = 3_000_000, pd.date_range("2024-01-01", periods=3_000_000, freq="7s")
    ids = {"customer": random.integers(10**5, size=size), "sku": random.zipf(1.2, size) % 10**4}
    lines = pd.DataFrame(ids).astype(str).radd("id-").assign(quantity=1, date=times, status="paid")
    lines.to_csv("orders.csv", index=False)
    queries, places = np.divmod(np.arange(size), 1000)
    run = pd.DataFrame({"query": queries, "Q0": "Q0", "doc": random.permutation(size)})
    run = run.assign(rank=places + 1, score=(1000 - places) / 7, tag="run")
    run.to_csv("run.txt", sep=" ", header=False, index=False)
    qrels = run.sample(frac=0.02, random_state=0).sort_index()[["query", "Q0", "doc"]]
    qrels.assign(Q0=0, grade=1).to_csv("qrels.txt", sep=" ", header=False, index=False)


def seconds(case, turn, side, source):
    def python(*words):
        # Both sides keep their bytecode, as an installed package does.
        environment = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
        return subprocess.check_output([sys.executable, *words], env=environment)

    if case in CALLS:
        before, call = CALLS[case]
        return float(python("-c", SETUP + before + TIMED.format(call=call)))
    started = time.perf_counter()
    python("-m", "dlsrank", *COMMANDS[case].format(side=side, turn=turn).split(), "--quiet")
    return time.perf_counter() - started


def both_sides(commit, folder):
    earlier = folder.resolve() / commit
    if not earlier.exists():
        earlier.mkdir(parents=True)
        source = subprocess.check_output(["git", "archive", commit, "pipeline"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=source, cwd=earlier, check=True)
    return {"then": earlier / "pipeline", "now": ROOT / "pipeline"}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("commit")
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=[*COMMANDS, *CALLS])
    parser.add_argument("--repeats", type=int, default=3, help="the first may include compiling")
    parser.add_argument("--ratings", type=int, default=25_000_000)
    arguments = parser.parse_args()
    sides, rows = both_sides(arguments.commit, arguments.folder), []
    os.chdir(arguments.folder)
    make_inputs(arguments.ratings)
    for case in arguments.cases:
        turns = range(min(arguments.repeats, MOST_REPEATS))
        times = [[seconds(case, turn, *side) for side in sides.items()] for turn in turns]
        then, now = np.min(times, axis=0).tolist()
        rows.append([case, then, now, now / then])
        print(f"{case}: {then:.2f} s then, {now:.2f} s now", file=sys.stderr, flush=True)
    print_table(["Case", arguments.commit, "Now", "Ratio"], rows)
    sys.exit(any(ratio > ALLOWED for *_, ratio in rows))


if __name__ == "__main__":
    main()
