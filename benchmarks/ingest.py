"""Ingest synthetic ratings from CSV, beside `pandas.read_csv` of the same file.

python benchmarks/ingest.py [--rows 25000000] [--csv FILE]
"""

import argparse
import sys
import tempfile

from harness import dlsrank, measure, print_table

MOST_TIME_RATIO, MOST_GB = 10, 2
# Timed inside the process, so that the peer is not charged for its imports.
READ_CSV = (
    "import sys, time, pandas; started = time.perf_counter(); pandas.read_csv(sys.argv[1]); "
    "print(time.perf_counter() - started)"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=25_000_000)
    parser.add_argument("--csv", help="a ratings file to use instead of synthetic ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        csv = arguments.csv or f"{folder}/ratings.csv"
        if not arguments.csv:
            made = dlsrank("synth", "ratings", "--rows", arguments.rows, "--out", csv, "--quiet")
            print(f"synth ratings: {made.seconds:.1f} s, {made.peak_gb:.2f} GB")
        peer = measure(sys.executable, "-c", READ_CSV, csv)
        ours = dlsrank("ingest", csv, "--out", f"{folder}/ratings.zarr", "--quiet")
    peer_seconds = float(peer.output)
    ratio = ours.seconds / peer_seconds
    rows = [
        ("`pandas.read_csv`", peer_seconds, 1.0, peer.peak_gb),
        ("`dlsrank ingest`", ours.seconds, ratio, ours.peak_gb),
    ]
    print_table(["", "Seconds", "Ratio", "Peak GB"], rows)
    if ratio > MOST_TIME_RATIO or ours.peak_gb > MOST_GB:
        sys.exit(f"Missed the target: {MOST_TIME_RATIO} times pandas, in {MOST_GB} GB.")


if __name__ == "__main__":
    main()
