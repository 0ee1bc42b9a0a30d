"""Check the holdouts on a real shop's invoices against pandas.

    python benchmarks/holdouts.py FOLDER

FOLDER holds `events.csv.xz`: the UCI Online Retail data as CSV, under its own column names.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from harness import dlsrank, print_table

DATE, PAIR, INSTANT = "2011-11-01", ["user", "item"], ["user", "time"]
NAMES = {"CustomerID": "user", "StockCode": "item", "Quantity": "count", "InvoiceDate": "time"}


def split(file, *options):
    with tempfile.TemporaryDirectory() as folder:
        dlsrank("split", file, "--out", folder, "--quiet", *options)
        return [pd.read_parquet(f"{folder}/{part}.parquet") for part in ("train", "test")]


def sums(events):
    """By pair. Users are numbers here, so that 17850.0 is 17850."""
    return events.astype({"user": float}).groupby(PAIR)["count"].sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    file = parser.parse_args().folder / "events.csv.xz"
    log = pd.read_csv(file, usecols=list(NAMES), dtype={"StockCode": str}).rename(columns=NAMES)
    expected = sums(log[log.user.notna() & (pd.to_datetime(log.time) < DATE)])
    both = pd.concat([expected, sums(split(file, "--date", DATE)[0])], axis=1)
    wrong = int((both.iloc[:, 0] != both.iloc[:, 1]).sum())
    rows = [(f"--date {DATE}: training pairs that differ from pandas", wrong, len(expected))]
    for options, key in {"--by time": INSTANT, "--last 1": INSTANT, "--by random": PAIR}.items():
        train, test = split(file, *options.split())
        leaked = len(test.merge(train[key].drop_duplicates()))
        shared = "an instant" if key is INSTANT else "a pair"
        rows.append((f"{options}: test rows that share {shared} with training", leaked, len(test)))
    print_table(["Check", "Faults", "Of"], rows)
    raise SystemExit(any(faults for _, faults, _ in rows))


if __name__ == "__main__":
    main()
