"""Two large real catalogues: quality beside plain EASE, and time beside `implicit` ALS.

python benchmarks/catalogues.py FOLDER [ROW ...] [--share 0.05]

FOLDER holds {goodreads,movielens-27m}/{train,test}.parquet. A row is named like
quality-goodreads-log, and each ROW selects those whose names contain it. As a log, only users and
items are read, and every test row is a hit. Rated, a hit is a rating of 4 or more.

dlsrank's time is that of the whole command, from the file to the written lists. The time of ALS
covers fitting and recommending alone, from a matrix in memory.
"""

import argparse
import json
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from dlsrank import Recommender, metrics
from harness import dlsrank, print_table
from recommend_peers import ease_weights

WORKERS, TOP, LIKED, RIDGE = 2, 20, 4, 400
HEADS = {"goodreads": 16_000, "movielens-27m": 8000}
LEAST_NDCG = {
    ("goodreads", "log"): 0.405,
    ("goodreads", "rated"): 0.380,
    ("movielens-27m", "log"): 0.377,
    ("movielens-27m", "rated"): 0.360,
}
MOST_OF_ALS, MOST_FOR_MEASURING = 0.75, 1.4


def read(folder, name, kind, share):
    """The training rows and the hits, of a `share` of the users."""
    train, test = (pd.read_parquet(folder / name / f"{part}.parquet") for part in ("train", "test"))
    users = pd.Series(train.user.unique()).sample(frac=share, random_state=0)
    train = train[train.user.isin(users)]
    if kind == "log":
        train = train[["user", "item"]]
    else:
        train, test = train.dropna(), test[test.rating >= LIKED]
    return train, test[test.user.isin(train.user.unique())]


def as_matrix(train):
    """With the items from the most popular down, and the ids of its rows and columns."""
    users, items = pd.Index(train.user.unique()), train.item.value_counts().index
    places = users.get_indexer(train.user), items.get_indexer(train.item)
    return csr_matrix((np.float32(train.get("rating", np.ones(len(train)))), places)), users, items


def ndcg(users, items, scores, hits):
    truth, name = (hits.user, hits.item, np.ones(len(hits))), f"ndcg@{TOP}"
    return float(metrics.lists_by_user((users, items, scores), truth, [name])[name].mean())


def plain_ease(train, users, head):
    """Lists from who had which of the `head` most popular items."""
    matrix, user_ids, item_ids = as_matrix(train)
    matrix = matrix[:, :head].sign()
    own = matrix[user_ids.get_indexer(users)]
    scores = own @ ease_weights(matrix, RIDGE)
    scores[own.nonzero()] = -1e9
    best = np.argpartition(scores, -TOP)[:, -TOP:]
    return users.repeat(TOP), item_ids[best.ravel()], np.take_along_axis(scores, best, 1).ravel()


def als_seconds(train):
    matrix, started = as_matrix(train)[0], time.perf_counter()
    with threadpool_limits(1, "blas"):  # as implicit asks: it brings its own threads
        model = AlternatingLeastSquares(64, iterations=15, num_threads=WORKERS, random_state=0)
        model.fit(matrix, show_progress=False)
        model.recommend(np.arange(matrix.shape[0]), matrix, N=10)
    return time.perf_counter() - started


def run(train, *options):
    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(file := f"{folder}/train.parquet", index=False)
        job = "--out", f"{folder}/out", "--workers", WORKERS, "--json"
        ours = dlsrank("run", file, *job, *options)
    stages = json.loads(ours.output)["seconds"]
    print(*options, {name: round(own, 1) for name, own in stages.items()}, flush=True)
    return ours


def quality(case, train, hits, share):
    lists = Recommender().fit(train).recommend(users := hits.user.unique(), top=TOP)
    ours = ndcg(lists.user, lists.item, -lists["rank"], hits)
    theirs = ndcg(*plain_ease(train, users, head := int(HEADS[case[0]] * share**0.5)), hits)
    yield f"NDCG@{TOP}", ours, "", f"EASE on {head:,} items", theirs, ours >= LEAST_NDCG[case]


def speed(_, train, *__):
    bare, default, als = run(train, "--holdout", 0), run(train), als_seconds(train)
    limits = MOST_OF_ALS * als, MOST_FOR_MEASURING * bare.seconds
    yield "`run --holdout 0`, s", *bare[:2], "`implicit` ALS", als, bare.seconds <= limits[0]
    yield "`run`, s", *default[:2], "`--holdout 0`", bare.seconds, default.seconds <= limits[1]


def memory(_, train, *__):
    ours = run(train, "--holdout", 0, "--memory-limit", "1.5GB")
    yield "`run --holdout 0` on workers of 1.5 GB, s", *ours[:2], "", None, True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", default=[""], metavar="ROW")
    parser.add_argument("--share", type=float, default=1.0, help="of the users; checks no target")
    arguments, rows, missed = parser.parse_args(), [], []
    for work, case in product((quality, speed, memory), LEAST_NDCG):
        name = "-".join([work.__name__, *case])
        if any(word in name for word in arguments.rows):
            data = read(arguments.folder, *case, arguments.share)
            for what, ours, peak, peer, theirs, is_met in work(case, *data, arguments.share):
                compared = (theirs, ours / theirs) if peer else ("", "")
                rows.append((name, what, ours, peak, peer, *compared))
                missed += [name] * (not is_met)
    if not rows:
        parser.error("No row has such a name. They start with quality, speed or memory.")
    print_table(["Row", "", "dlsrank", "Peak GB", "Peer", "Its figure", "Ratio"], rows)
    if missed and arguments.share == 1:
        sys.exit(f"Missed the target: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
