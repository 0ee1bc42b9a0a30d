"""`Recommender` with its defaults on three public benchmarks, over all unseen items.

python benchmarks/recommend_public.py FOLDER [gowalla beauty beauty-items beauty-papers movielens]

FOLDER holds gowalla/{train,test}.csv.gz, which is LightGCN's fixed split, and beauty/events.csv.gz
with beauty/items.csv. On Beauty each user's last item is the test. The papers learn from all but
the last two, and give the model the second-last only when it recommends.

It also holds movielens-27m/{train,test}.parquet, with user, item and timestamp. Of the ratings
before April 2015, users with 20 or more are kept, and each one's last film is the test.
"""

import argparse
import sys
import time
from pathlib import Path

import pandas as pd

from dlsrank import Recommender, metrics
from harness import print_table

# The least recall or hit rate, and the least NDCG.
TARGETS = {"gowalla": (0.192, 0.159), "beauty": (0.120, 0.074), "movielens": (0.27, 0.165)}
ITEMS_GAIN = 1.04


def figures(model, test, k):
    lists = model.recommend(test.user.unique(), top=k)
    ranked, truth = (
        (lists.user, lists.item, -lists["rank"]),
        (test.user, test.item, test.user * 0 + 1),
    )
    values = metrics.lists_by_user(ranked, truth, [f"recall@{k}", f"ndcg@{k}"])
    return values[f"recall@{k}"].mean(), values[f"ndcg@{k}"].mean()


def gowalla(folder):
    train, test = (pd.read_csv(folder / f"gowalla/{part}.csv.gz") for part in ("train", "test"))
    return figures(Recommender().fit(train), test, 20)


def beauty(folder, items=None, withheld=1):
    events = pd.read_csv(folder / "beauty/events.csv.gz")
    from_end = events.groupby("user").timestamp.rank(ascending=False)
    model = Recommender(by="time").fit(events[from_end > withheld], items=items)
    if withheld > 1:
        model.update(events[from_end.between(2, withheld)])
    return figures(model, events[from_end == 1], 10)


def movielens(folder):
    """As in the papers, films of one second go by id, and a model sees only their positions."""
    events = pd.read_parquet(folder / "movielens-27m", columns=["user", "item", "timestamp"])
    events = events[events.timestamp < pd.Timestamp("2015-04-01").timestamp()]
    events = events[events.groupby("user").item.transform("size") >= 20]
    events = events.sort_values(["user", "timestamp", "item"])
    events = events.assign(timestamp=events.groupby("user").cumcount())
    is_last = ~events.user.duplicated(keep="last")
    return figures(Recommender(by="time").fit(events[~is_last]), events[is_last], 10)


WORKS = {
    "gowalla": gowalla,
    "beauty": beauty,
    "beauty-items": lambda folder: beauty(folder, folder / "beauty/items.csv"),
    "beauty-papers": lambda folder: beauty(folder, withheld=2),
    "movielens": movielens,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("works", nargs="*", default=list(WORKS))
    arguments, found, rows = parser.parse_args(), {}, []
    for name in arguments.works:
        started = time.perf_counter()
        found[name] = WORKS[name](arguments.folder)
        rows.append((name, *map(float, found[name]), time.perf_counter() - started))
    print_table(["", "Recall, or hit rate", "NDCG", "Seconds"], rows)
    least = TARGETS | {"beauty-items": (0, ITEMS_GAIN * found.get("beauty", (0, 0))[1])}
    missed = [
        name
        for name, own in found.items()
        if any(figure < bound for figure, bound in zip(own, least.get(name, own), strict=True))
    ]
    if missed:
        sys.exit(f"Missed the target: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
