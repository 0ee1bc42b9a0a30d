"""The speed and memory of `run`: on more workers, and beside a release.

python benchmarks/recommend_scale.py [WORK ...] [--rows 25000000] [--csv FILE]
                                     [--small RATINGS --release PIPELINE]

A time is that of the whole command. `catalogues.py` times it on real data, beside `implicit` ALS.
"""

import argparse
import json
import os
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from harness import dlsrank, measure, print_table

WORKERS = 2


@cache
def large_run(csv, rows, folder, workers):
    if not Path(csv).exists():
        dlsrank("synth", "ratings", "--rows", rows, "--out", csv, "--quiet")
    out = f"{folder}/lists-{workers}"
    ours = dlsrank("run", csv, "--out", out, "--holdout", 0, "--workers", workers, "--json")
    stages = json.loads(ours.output)["seconds"]
    print(workers, {name: round(own, 1) for name, own in stages.items()}, flush=True)
    return ours


def cold(arguments, folder):
    large_run(arguments.csv, arguments.rows, folder, WORKERS)
    middle = sorted(dlsrank("recommend", f"{folder}/lists-2", "--user", 1) for _ in range(3))[1]
    yield "`recommend --user`, from a cold start", middle, "", np.nan, np.inf


def workers(arguments, folder):
    two, one = (large_run(arguments.csv, arguments.rows, folder, count) for count in (2, 1))
    print(f"Does not divide: {2 - one.seconds / two.seconds:.0%} of the time on two workers")
    yield "`run --holdout 0` on two workers", two, "One worker", one.seconds, 1 / 1.7


def small(arguments, folder):
    """The first run of each has to compile its loops, and the best of two more does not."""
    if not (arguments.small and arguments.release):
        sys.exit("The work 'small' needs --small and --release.")
    runs = {}
    for name, path in ("ours", os.environ.get("PYTHONPATH", "")), ("theirs", arguments.release):
        settings = "env", f"PYTHONPATH={path}", f"NUMBA_CACHE_DIR={folder}/cache-{name}"
        command = "-m", "dlsrank", "run", arguments.small, "--out", f"{folder}/{name}", "--quiet"
        first, *later = (
            measure(*settings, sys.executable, *command, "--overwrite") for _ in range(3)
        )
        runs[name] = min(later), first._replace(seconds=first.seconds - min(later).seconds)
    (ours, compiling), (theirs, their_compiling) = runs.values()
    yield "`run` on small ratings", ours, "The release", theirs.seconds, 1 / 2.5
    yield "Compiling, in the first run", compiling, "The release", their_compiling.seconds, 1.0


WORKS = {work.__name__: work for work in (workers, cold, small)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=", ".join(WORKS))
    parser.add_argument("--rows", type=int, default=25_000_000)
    parser.add_argument("--csv", help="a file of user, item, rating and time to use instead")
    parser.add_argument("--small", help="a small set of ratings, such as ml-latest-small")
    parser.add_argument("--release", help="the pipeline folder of release 0.1.0")
    arguments = parser.parse_args()
    rows, is_missed = [], False
    with tempfile.TemporaryDirectory() as folder:
        arguments.csv = arguments.csv or f"{folder}/ratings.csv"
        for name in arguments.works or WORKS:
            for work, ours, peer, theirs, most in WORKS[name](arguments, folder):
                compared = (peer, theirs, ours.seconds / theirs) if peer else ("", "", "")
                rows.append((work, ours.seconds, ours.peak_gb, *compared))
                is_missed |= ours.seconds > most * theirs
    print_table(["", "Seconds", "Peak GB", "Peer", "Its seconds", "Ratio"], rows)
    if is_missed:
        sys.exit("Missed a target.")


if __name__ == "__main__":
    main()
