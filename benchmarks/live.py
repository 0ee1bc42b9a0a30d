"""Nightly lists on real logs, and what training and updating them costs.

python benchmarks/live.py DATA [ROW ...] [--release PIPELINE]

DATA is a folder with deskdrop/events.csv.xz, online-retail/events.csv.xz and movielens-27m.
PIPELINE is that folder of release 0.2.0, which the rows of time need. With no ROW, all are run.
"""

import argparse
import os
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import pandas as pd

import dlsrank
from harness import compare, measure
from shop import ndcg, pairs, retail

DAY = pd.Timedelta(days=1)
PERIODS = {  # the first day, the number of days, and the least NDCG@10
    "deskdrop": ("2016-10-03", 28, 0.285),
    "new-items": ("2011-11-07", 28, 0.150),
    "buying-again": ("2011-11-07", 28, 0.358),
    "movielens": ("2018-09-13", 14, None),
}


@cache
def log(data, name):
    """Every event is a like. A pair counts once, or for buying again once a day."""
    if name in ("deskdrop", "movielens"):
        films = [data / f"movielens-27m/{part}.parquet" for part in ("train", "test")]
        is_feed = name == "deskdrop"
        events = pd.read_csv(data / "deskdrop/events.csv.xz") if is_feed else pd.read_parquet(films)
        events["time"] = pd.to_datetime(events.timestamp, unit="s")
    else:
        events = retail(data)
    events = events[["user", "item", "time"]].sort_values("time", kind="stable")
    days = events.time.dt.floor("D") if name == "buying-again" else 0
    return events[~events.assign(time=days).duplicated()]


def plain_loop(data, name):
    """Weekly `fit` and nightly `update`, judged here. Release 0.2.0 can run this too."""
    events, (start, days, _), is_again = log(data, name), PERIODS[name], name == "buying-again"
    model, total, lists = dlsrank.Recommender("date", include_seen=is_again), 0.0, 0
    for number, day in enumerate(pd.date_range(start, periods=days)):
        past, today = events[events.time < day], events[events.time.between(day, day + DAY, "left")]
        if number % 7 == 0:
            model.fit(past)
        elif len(yesterday := past[past.time >= day - DAY]):
            model.update(yesterday)
        truth = today[today.user.isin(past.user)]
        if users := truth.user.nunique():
            truth = truth[~pairs(truth).duplicated()]
            total, lists = total + users * ndcg(model.recommend(truth.user), truth), lists + users
    return total / lists


def in_release(arguments, *command):
    paths = os.pathsep.join(map(str, [arguments.release, Path(__file__).parent]))
    return measure("env", f"PYTHONPATH={paths}", sys.executable, *command)


def quality(name, arguments):
    start, days, least = PERIODS[name]
    with tempfile.TemporaryDirectory() as out:
        how = {"start": start, "periods": days, "include_seen": name == "buying-again"}
        found = dlsrank.backtest(log(arguments.data, name), out, **how)
    means = {method: figures["ndcg@10"]["mean"] for method, figures in found["methods"].items()}
    ours, best = means.pop("dlsrank"), max(means, key=means.get)
    yield f"{name}, NDCG@10", ours, best, means[best], ">=", least / means[best] if least else 1.0
    if visitors := found["visitors"]:
        means = {method: row["ndcg@10"]["mean"] for method, row in visitors["methods"].items()}
        first, best = means.pop("dlsrank"), max(means, key=means.get)
        yield f"{name}, {visitors['users']} visitors", first, best, means[best], None, None
    if arguments.release:
        script = "from live import *; print(plain_loop(Path(sys.argv[1]), sys.argv[2]))"
        theirs = float(in_release(arguments, "-c", script, arguments.data, name).output)
        yield f"{name}, NDCG@10", ours, "0.2.0", theirs, ">=", 1.0 if least else 1.1


def seconds(name, arguments):
    """Whole commands, on the log before its first replayed day."""
    events, day = log(arguments.data, name), pd.Timestamp(PERIODS[name][0])
    with tempfile.TemporaryDirectory() as folder:
        past, batch = f"{folder}/past.parquet", f"{folder}/batch.parquet"
        events[events.time < day].to_parquet(past, index=False)
        events[events.time.between(day, day + DAY, "left")].to_parquet(batch, index=False)
        run = "-m", "dlsrank", "run", past, "--by", "date", "--quiet", "--overwrite", "--out"
        training = *run, f"{folder}/model", "--holdout", 0, "--model-only"
        repeats = range(1 if name == "movielens" else 3)  # the first may compile
        ours = min(measure(sys.executable, *training).seconds for _ in repeats)
        training = *run, f"{folder}/released", "--holdout", 0, "--model-only"
        theirs = min(in_release(arguments, *training).seconds for _ in repeats)
        yield f"{name}, seconds to train", ours, "0.2.0", theirs, "<=", 1.3
        if name == "movielens":  # on a small log, starting Python is most of an update
            whole = measure(sys.executable, *run, f"{folder}/lists").seconds
            update = "-m", "dlsrank", "update", f"{folder}/lists", batch, "--quiet"
            ours = measure(sys.executable, *update).seconds
            yield f"{name}, seconds to update", ours, "`run`", whole, "<=", 0.1


ROWS = {name: partial(quality, name) for name in PERIODS}
ROWS |= {f"{name}-time": partial(seconds, name) for name in ("deskdrop", "new-items", "movielens")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--release", type=Path, help="the pipeline folder of release 0.2.0")
    arguments = parser.parse_args()
    names = arguments.names or [name for name in ROWS if arguments.release or name in PERIODS]
    if unknown := set(names) - set(ROWS if arguments.release else PERIODS):
        parser.error(f"{unknown.pop()} is no row, or needs --release")
    compare(row for name in names for row in ROWS[name](arguments))


if __name__ == "__main__":
    main()
