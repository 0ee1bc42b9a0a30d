"""`dlsrank fit` from a store on workers of 1 GB: ten times the rows, and twice the workers.

    python benchmarks/scaling.py FOLDER [ROWS]

FOLDER gets the stores, 4 GB for the default of 5M and 50M rows. They are kept for the next run.
"""

import json
import sys
from pathlib import Path

from harness import dlsrank, print_table

SETTINGS = "--kernel gaussian --bandwidth 4 --regularization 1e-6 --centers 2000 --scale none"


def fit(folder, rows, workers):
    store = folder / f"table-{rows}.zarr"
    if not store.exists():
        dlsrank("synth", "table", "--rows", rows, "--out", store, "--quiet")
    job = f"--workers {workers} --memory-limit 1GB --overwrite --json --quiet"
    run = dlsrank("fit", store, "--out", folder / "model.zarr", *SETTINGS.split(), *job.split())
    return f"{rows:,}", workers, run.seconds, run.peak_gb, json.loads(run.output)["rounds"]


if __name__ == "__main__":
    folder, rows = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 5_000_000
    one, two, large = fit(folder, rows, 1), fit(folder, rows, 2), fit(folder, 10 * rows, 2)
    print_table(["Rows", "Workers", "Seconds", "Peak GB", "Rounds"], [one, two, large])
    ratios = [(one[2] / two[2], large[2] / two[2], large[3] / two[3])]
    print_table(["Two workers against one", "Time, 10x rows", "Memory, 10x rows"], ratios)
