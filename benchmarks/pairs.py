"""Learning from pairs: quality beside `Ranker`, speed beside `SVC`, and ten million pairs.

python benchmarks/pairs.py quality MQ2008_FOLDER [--folds 5]
python benchmarks/pairs.py speed [--pairs 20000]
python benchmarks/pairs.py scale [--pairs 10000000]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_svmlight_files
from sklearn.svm import SVC

from dlsrank import PreferenceRanker, Ranker
from dlsrank.datasets.synth_table import synthetic_rows
from dlsrank.kernels import Gaussian, PairKernel
from dlsrank.metrics import ndcg
from harness import best_seconds, dlsrank, print_table


def quality(options):
    """MQ2008's own folds, with every setting left to the estimator. Validation sets are unused."""
    files = [options.folder / f"S{part}.txt" for part in range(1, 6)]
    loaded = load_svmlight_files(files, query_id=True)
    parts = [(loaded[i].toarray(), loaded[i + 1], loaded[i + 2]) for i in range(0, 15, 3)]
    results = []
    for model in (
        Ranker(),
        Ranker(loss="softmax"),
        PreferenceRanker("logistic"),
        PreferenceRanker("hinge"),
    ):
        figures, started = [], time.perf_counter()
        for fold in range(options.folds):
            *train, _, (features, labels, queries) = parts[fold:] + parts[:fold]
            model.fit(*map(np.concatenate, zip(*train, strict=True)))
            figures.append(ndcg(labels, model.predict(features), queries))
        seconds = (time.perf_counter() - started) / options.folds
        results.append([f"{type(model).__name__}, {model.loss}", np.mean(figures), seconds])
    print_table(["model", "NDCG@10", "seconds a fold"], results)


def comparisons(items, count, seed):
    """Items, random pairs of them, and outcomes drawn by the Bradley-Terry model."""
    rows, random = synthetic_rows(0, items, features=8, seed=seed), np.random.default_rng(seed)
    first = random.integers(items, size=count)
    pairs = np.column_stack([first, (first + random.integers(1, items, size=count)) % items])
    won = random.random(count) < expit(3 * rows.labels[pairs] @ [1, -1])
    return rows.features.astype(float), pairs, np.where(won, 1, -1)


def speed(options):
    """One objective for both, with C = 1. SVC's time leaves out the making of its kernel matrix."""
    count, kernel = options.pairs or 20_000, Gaussian(3.0)
    features, pairs, outcomes = comparisons(count // 10, count, seed=0)
    new, new_pairs, new_outcomes = comparisons(2000, 20_000, seed=1)
    matrix = np.empty((count, count))
    for start in range(0, count, 500):
        block = slice(start, start + 500)
        matrix[block] = PairKernel(kernel)(features[pairs[block]], features[pairs])
    peer = SVC(C=1, kernel="precomputed", cache_size=1000)
    peer_seconds = best_seconds(lambda: peer.fit(matrix, outcomes), repeats=2)
    theta = np.zeros(len(features))
    np.add.at(theta, pairs[peer.support_], np.outer(peer.dual_coef_[0], [1, -1]))
    margins = (kernel(new, features) @ theta)[new_pairs] @ [1, -1] + peer.intercept_
    results = [["SVC", peer_seconds, 1.0, np.mean(margins * new_outcomes > 0)]]
    for centers in (300, 500, "all"):
        given = {"regularization": 1 / (2 * count), "centers": centers, "scale": None}
        model = PreferenceRanker("hinge", kernel, **given)
        seconds = best_seconds(lambda model=model: model.fit(features, outcomes, pairs=pairs))
        accuracy = model.score(new, new_outcomes, pairs=new_pairs)
        results.append([f"hinge, centers={centers}", seconds, peer_seconds / seconds, accuracy])
    print_table(["model", "seconds", "times faster", "accuracy on new items"], results)


def scale(options):
    """The whole command from CSV files, with automatic settings, on two workers of 1 GB."""
    count, results = options.pairs or 10_000_000, []
    features, pairs, outcomes = comparisons(count // 100, count, seed=0)
    new, new_pairs, new_outcomes = comparisons(2000, 20_000, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        items, games = Path(folder, "items.csv"), Path(folder, "pairs.csv")
        pd.DataFrame(features).add_prefix("x").to_csv(items, index_label="id")
        ordered = np.where(outcomes[:, None] > 0, pairs, pairs[:, ::-1])
        pd.DataFrame(ordered, columns=["winner", "loser"]).to_csv(games, index=False)
        for loss in options.losses:
            out, job = Path(folder, loss), ["--workers", 2, "--memory-limit", "1GB", "--json"]
            run = dlsrank("fit", items, "--pairs", games, "--loss", loss, "--out", out, *job)
            fit = json.loads(run.output)
            accuracy = PreferenceRanker.load(out).score(new, new_outcomes, pairs=new_pairs)
            results.append([loss, fit["centers"], fit["rounds"], *run[:2], accuracy])
    print_table(["loss", "centres", "steps", "seconds", "GB in all", "accuracy"], results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quality", "speed", "scale"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--pairs", type=int)
    parser.add_argument("--losses", nargs="+", default=["logistic", "hinge"])
    options = parser.parse_args()
    {"quality": quality, "speed": speed, "scale": scale}[options.part](options)
