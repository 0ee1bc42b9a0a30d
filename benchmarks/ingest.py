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
from pathlib import Path

import numpy as np

from harness import dlsrank, measure, print_table

MOST_TIME_RATIO, MOST_GB, LEAST_SPEED_UP, MOST_GROWTH = 3, 2, 1.7, 4 / 3
WARM_UP_ROWS = 3_000_000  # enough to reach the workers, which then import and load what they need


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=25_000_000)
    parser.add_argument("--larger", type=int, default=10, help="times the rows, from 0 to 10")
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

    files, seconds = {"by user": synthetic(folder / "ratings.csv", given.rows)}, {}
    files["shuffled"] = folder / "shuffled.csv"
    measure(sys.executable, __file__, "--call", "shuffle", *files.values())
    for order, csv in files.items():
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
        two = ingested(enlarged(files[order], given.larger, order == "shuffled"), 2)
        growth = two.seconds / given.larger / seconds[order]
        target = f"at most {MOST_GROWTH:.2f} times the time per row"
        note(size, order, "two workers", two, growth, target, growth <= MOST_GROWTH)
    note(given.rows, "shuffled", "`dlsrank ingest`", command, command.seconds / peer.seconds)
    return rows, missed


def synthetic(csv, rows):
    dlsrank("synth", "ratings", "--rows", rows, "--out", csv, "--overwrite", "--quiet")
    return csv


def shuffle(csv, shuffled):
    header, *lines = Path(csv).read_bytes().splitlines(keepends=True)
    lines = np.array(lines, object)[np.random.default_rng(0).permutation(len(lines))]
    Path(shuffled).write_bytes(header + b"".join(lines))


def enlarged(csv, times, is_mixed):
    """Every line that many times, for users whose ids start 10, 11 and so on."""
    with (larger := csv.with_name("larger.csv")).open("wb") as out:
        for copy in range(times):
            with csv.open("rb") as file:
                header = file.readline()
                out.write(b"" if copy else header)
                while lines := file.read(2**24) + file.readline():
                    text = np.frombuffer(
                        bytearray(b"1?" + lines.replace(b"\n", b"\n1?")[:-2]), "u1"
                    )
                    marks = np.flatnonzero(text == ord("?"))
                    text[marks] = ord("0") + (copy + is_mixed * np.arange(len(marks))) % times
                    out.write(text)
    return larger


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
