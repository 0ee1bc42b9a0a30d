"""Misranking and NDCG@10 of `Recommender()` beside tuned peers, on the same splits.

python benchmarks/recommend_quality.py RATINGS [--by time] [--times-ndcg 1.04]

A fifth of each user's ratings is held out, at random under three seeds or once by time. Each peer
is tuned for each metric on a validation fifth of the first split's training ratings, and then
fitted to all training ratings.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from dlsrank import Recommender, metrics
from dlsrank.datasets.holdout import TEST, Holdout, assign_parts
from dlsrank.datasets.ingest import as_store
from dlsrank.measures.conventions import high_rating
from harness import print_table
from recommend_peers import PEERS

SEEDS = (0, 1, 2)
UNTIMED = "dlsrank, given no times"
METRICS = ("misranking", "ndcg@10")


class Data(NamedTuple):
    ratings: pd.DataFrame
    shape: tuple[int, int]
    relevant: float
    chunks: list
    item_keys: np.ndarray

    @classmethod
    def read(cls, source):
        with tempfile.TemporaryDirectory() as folder:
            store = as_store(source, f"{folder}/ratings.zarr")
            chunks, keys = list(map(store.chunk, range(store.n_chunks))), store.item_keys()
        fields = {"user": "users", "item": "items", "rating": "ratings", "time": "times"}
        columns = {
            name: np.concatenate([getattr(chunk, field) for chunk in chunks])
            for name, field in fields.items()
            if name != "time" or store.has_times
        }
        relevant = high_rating(store.summary.minimum, store.summary.maximum)
        return cls(pd.DataFrame(columns), (store.n_users, store.n_items), relevant, chunks, keys)

    def split(self, by, seed):
        """Training and test rows, and a division of the training rows for tuning."""
        holdout = Holdout(by, test=0.2, validation=0.16, seed=seed)
        parts = np.concatenate([assign_parts(c, self.item_keys, holdout) for c in self.chunks])
        rows = self.ratings
        return (rows[parts < TEST], rows[parts == TEST]), (rows[parts == 0], rows[parts == 1])

    def ndcg(self, lists, test):
        truth = test.user, test.item, test.rating
        conventions = metrics.Conventions("binary", self.relevant)
        return np.nanmean(metrics.lists_by_user(lists, truth, ["ndcg@10"], conventions)["ndcg@10"])


def judge_ours(data, train, test, by="random"):
    model = Recommender(by).fit(train)
    lists = model.recommend(test.user.unique())
    scores = model.rerank(test[["user", "item"]]).score
    return {
        "misranking": metrics.misranking_risk(test.rating, scores, test.user),
        "ndcg@10": data.ndcg((lists.user, lists.item, -lists["rank"]), test),
    }


def judge_peer(peer, values, data, train, test):
    pairs, everything = peer.fit(train, data, **dict(zip(peer.settings, values, strict=True)))
    scores = pairs(test.user.to_numpy(), test.item.to_numpy())
    figures = {"misranking": metrics.misranking_risk(test.rating, scores, test.user)}
    if everything:
        users = test.user[test.rating >= data.relevant].unique()
        table, seen = np.array(everything(users)), train[train.user.isin(users)]
        table[pd.Index(users).get_indexer(seen.user), seen.item] = -1e30
        items = np.argpartition(-table, 9, axis=1)[:, :10]
        top = np.take_along_axis(table, items, 1).ravel()
        figures["ndcg@10"] = data.ndcg((np.repeat(users, 10), items.ravel(), top), test)
    return figures


def tuned(peer, data, train, validation):
    """For each metric, step along one setting at a time until no step helps."""

    @cache
    def figures(values):
        return judge_peer(peer, values, data, train, validation)

    def steps(values):
        for index, choices in enumerate(peer.settings.values()):
            if not isinstance(values[index], str):
                place = (ordered := sorted(choices)).index(values[index])
                choices = ordered[max(place - 1, 0) : place + 2]
            yield from ((*values[:index], choice, *values[index + 1 :]) for choice in choices)

    start, chosen = tuple(choices[0] for choices in peer.settings.values()), {}
    for metric in figures(start):
        best, sign = start, 1 if metric == "misranking" else -1
        while better := next(
            (v for v in steps(best) if sign * figures(v)[metric] < sign * figures(best)[metric]),
            None,
        ):
            best = better
        chosen[metric] = best
    return chosen


def remembered(path, compute):
    """With a path, a result outlives this process, so that a long comparison can go in pieces."""
    if path and path.exists():
        return json.loads(path.read_text())
    result = compute()
    if path:
        path.write_text(json.dumps(result))
    return result


def method_figures(name, data, by, seeds, keep):
    work = partial(mean_figures, name, data, by, seeds, keep)
    return remembered(keep and keep / f"{name}.json", lambda: work().to_dict())


def mean_figures(name, data, by, seeds, keep):
    """One method's figures, averaged over the splits."""
    splits = [data.split(by, seed) for seed in seeds]
    if name not in PEERS:
        dropped = ["time"] if name == UNTIMED else []
        runs = [
            judge_ours(data, train.drop(columns=dropped), test, by) for (train, test), _ in splits
        ]
        return pd.DataFrame(runs).mean()
    peer = PEERS[name]
    with threadpool_limits(1):
        tune = partial(tuned, peer, data, *splits[0][1])
        chosen = remembered(keep and keep / f"{name} settings.json", tune)
        chosen = {metric: tuple(values) for metric, values in chosen.items()}
        print(name, list(peer.settings), chosen, file=sys.stderr, flush=True)
        runs = {
            values: pd.DataFrame(judge_peer(peer, values, data, *outer) for outer, _ in splits)
            for values in set(chosen.values())
        }
    return pd.Series({metric: runs[values][metric].mean() for metric, values in chosen.items()})


def compare(data, by, seeds, keep):
    """Nothing is timed, so two methods run at once."""
    names = [*PEERS, "dlsrank", *([UNTIMED] if "time" in data.ratings and by == "random" else [])]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        means = pool.map(partial(method_figures, data=data, by=by, seeds=seeds, keep=keep), names)
        return pd.DataFrame(dict(zip(names, means, strict=True))).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    parser.add_argument("--by", choices=["random", "time"], default="random")
    parser.add_argument("--times-misranking", type=float, default=1.0, help="the most that passes")
    parser.add_argument("--times-ndcg", type=float, default=1.0, help="the least that passes")
    parser.add_argument(
        "--keep", type=Path, help="a folder to resume from, for one data set and split"
    )
    arguments = parser.parse_args()
    seeds = SEEDS if arguments.by == "random" else SEEDS[:1]
    means = compare(Data.read(arguments.ratings), arguments.by, seeds, arguments.keep)[
        list(METRICS)
    ]
    peers = means.loc[list(PEERS)]
    ratios = means.loc["dlsrank"] / [peers["misranking"].min(), peers["ndcg@10"].max()]
    rows = [*means.astype(object).fillna("-").itertuples(), ("dlsrank / best peer", *ratios)]
    print_table(["", "Misranking", "NDCG@10"], rows)
    if (
        ratios["misranking"] > arguments.times_misranking
        or ratios["ndcg@10"] < arguments.times_ndcg
    ):
        sys.exit("Missed the target.")


if __name__ == "__main__":
    main()
