"""Large fits in memory, beside release 0.2.0.

python benchmarks/large_fits.py PIPELINE [given-5e5 given-5e6 given-5e7 default-5e6]

PIPELINE is that folder of the release. "given" has the settings of `nystrom.py`, and "default" has
none, on the table of `entry_points.py`. Each side runs in its own process, after loading its code.
"""

import json
import os
import subprocess
import sys

import numpy as np

from dlsrank import Ranker
from dlsrank.datasets.synth_table import synthetic_rows
from dlsrank.metrics import misranking_risk
from entry_points import deliveries
from harness import best_seconds, compare
from nystrom import ours

LEAST_GAINS = {"given-5e5": 2, "given-5e6": 3, "given-5e7": 3, "default-5e6": 2}
TEST_ROWS, MOST_LOSS = 200_000, 0.0005


def measured(case):
    rows, is_default = int(float(case.partition("-")[2])), case.startswith("default")
    size = rows + TEST_ROWS
    points, labels = map(
        np.asarray, deliveries(size) if is_default else synthetic_rows(0, size)[:2]
    )
    model = Ranker() if is_default else ours()
    model.fit(points[:60_000], labels[:60_000]).predict(points[:10])
    repeats = 3 if rows < 1e6 else 1
    figures = {"fit": best_seconds(lambda: model.fit(points[:rows], labels[:rows]), repeats)}
    if is_default:
        figures["predict"] = best_seconds(lambda: model.predict(points[:rows]), 1)
    return figures | {"misranking": misranking_risk(labels[rows:], model.predict(points[rows:]))}


def results(release, case):
    command, paths = [sys.executable, __file__, "--alone", case], ({}, {"PYTHONPATH": release})
    new, old = (json.loads(subprocess.check_output(command, env=os.environ | p)) for p in paths)
    for name, figure in new.items():
        bound = 1 + MOST_LOSS / old[name] if name == "misranking" else 1 / LEAST_GAINS[case]
        yield f"{case}, {name}", figure, "0.2.0", old[name], "<=", bound


if __name__ == "__main__":
    release, *cases = sys.argv[1:]
    if release == "--alone":
        print(json.dumps(measured(*cases)))
    else:
        compare(row for case in cases or LEAST_GAINS for row in results(release, case))
