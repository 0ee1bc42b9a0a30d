"""Ingest synthetic ratings from CSV, beside `pandas.read_csv` of the same file.

python benchmarks/ingest.py [--rows 25000000] [--larger 10] [--threads] [--folder DIR]

Both are timed inside a process that has made its imports, and `ingest` on workers that have started
and read a small file. The last row is the whole command, start-up included. Memory is that of all
processes together. The larger file and its temporary data need about 60 bytes of disk per row.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import dlsrank, measure, print_table

MOST_TIME_RATIO, MOST_GB, LEAST_SPEED_UP, MOST_GROWTH = 3, 2, 1.7, 4 / 3
WARM_UP_ROWS = 3_000_000  # enough to reach the workers, which then import and load what they need


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=25_000_000)
    parser.add_argument("--larger", type=int, default=10, help="times the rows; 0 leaves this out")
    parser.add_argument("--threads", action="store_true", help="threads in place of processes")
    parser.add_argument("--folder", help="where the files go")
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.call:
        globals()[given.call[0]](*given.call[1:])
        return
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        rows, missed = compare(given, Path(folder))
    print_table(["Rows", "Order", "Work", "Seconds", "Peak GB", "Ratio", "Target"], rows)
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}.")


def compare(given, folder):
    rows, missed, store = [], [], folder / "ratings.zarr"
    small = synthetic(folder / "small.csv", WARM_UP_ROWS)

    def timed(*call):
        run = measure(sys.executable, __file__, "--call", *call)
        return run._replace(seconds=float(run.output))

    def ingested(csv, workers):
        return timed("time_ingest", csv, store, small, workers, int(given.threads))

    def note(size, order, work, run, ratio, target="", is_met=True):
        rows.append((f"{size:,}", order, work, run.seconds, run.peak_gb, ratio, target))
        if not is_met or (target and run.peak_gb > MOST_GB):
            missed.append(f"{size:,} rows, {order}, {work}")

    csv, seconds = synthetic(folder / "ratings.csv", given.rows), {}
    for order in ("by user", "shuffled"):
        if order == "shuffled":
            measure(sys.executable, __file__, "--call", "shuffle", csv)
        peer, two, one = timed("time_read_csv", csv), ingested(csv, 2), ingested(csv, 1)
        ratio, gain, seconds[order] = (
            two.seconds / peer.seconds,
            one.seconds / two.seconds,
            two.seconds,
        )
        note(given.rows, order, "`pandas.read_csv`", peer, 1.0)
        target = f"at most {MOST_TIME_RATIO} times pandas"
        note(given.rows, order, "two workers", two, ratio, target, ratio <= MOST_TIME_RATIO)
        target = f"at least {LEAST_SPEED_UP} times two workers"
        note(given.rows, order, "one worker", one, gain, target, gain >= LEAST_SPEED_UP)
    workers = [] if given.threads else ["--workers", 2]
    command = dlsrank("ingest", csv, "--out", store, "--overwrite", "--quiet", *workers)
    size = given.rows * given.larger
    for order in seconds if size else ():
        if order == "shuffled":
            measure(sys.executable, __file__, "--call", "shuffle", csv)
        else:
            synthetic(csv, size)
        two = ingested(csv, 2)
        growth = two.seconds / given.larger / seconds[order]
        target = f"at most {MOST_GROWTH:.2f} times the time per row"
        note(size, order, "two workers", two, growth, target, growth <= MOST_GROWTH)
    note(given.rows, "shuffled", "`dlsrank ingest`", command, command.seconds / peer.seconds)
    return rows, missed


def synthetic(csv, rows):
    dlsrank("synth", "ratings", "--rows", rows, "--out", csv, "--overwrite", "--quiet")
    return csv


def shuffle(csv):
    """Deal the lines to piles that fit in memory, and then shuffle each pile."""
    import numpy as np

    rng, path = np.random.default_rng(0), Path(csv)
    with ExitStack() as stack:
        count = 1 + path.stat().st_size // 2**27
        piles = [stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in range(count)]
        with path.open("rb") as file:
            header = file.readline()
            while lines := file.readlines(2**24):
                lines = np.array(lines, object)[rng.permutation(len(lines))]
                for pile, own in zip(piles, np.array_split(lines, count), strict=True):
                    pile.writelines(own)
        with path.open("wb") as file:
            file.write(header)
            for pile in piles:
                pile.seek(0)
                lines = np.array(pile.readlines(), object)
                file.writelines(lines[rng.permutation(len(lines))])


def time_read_csv(csv):
    import pandas as pd

    started = time.perf_counter()
    pd.read_csv(csv)
    print(time.perf_counter() - started)


def time_ingest(csv, store, small, workers, on_threads):
    import dask

    from dlsrank import ingest
    from dlsrank.cluster.factory import open_cluster

    workers = int(workers)
    with dask.config.set(num_workers=workers) if int(on_threads) else open_cluster(workers):
        ingest(small, store, overwrite=True)
        started = time.perf_counter()
        ingest(csv, store, overwrite=True)
        print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
