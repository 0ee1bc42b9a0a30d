"""Learning from simulated clicks on real queries, and judging a ranker by such clicks.

python benchmarks/clicks.py DATA [--seeds 3]

DATA holds yandex/{train,test}.csv.xz. A weak ranker, a ridge regression on 1% of the queries, shows
each training query's first ten rows. A row is seen with a chance of 1 / its position, and is
then clicked with a chance that rises with its grade. The test queries' grades judge each learner.
"""

import argparse
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from dlsrank import Ranker, evaluate
from dlsrank.metrics import ndcg
from harness import compare, print_table
from quality import first_groups, read_groups, sizes

SHOWN, SEARCHES = 10, 5  # rows in a list, and searches for each query


def click_log(points, grades, queries, seed):
    """The weak ranker, and a row for each result of each search."""
    random = np.random.default_rng(seed)
    known = queries.isin(random.choice(queries.unique(), queries.nunique() // 100, replace=False))
    weak = Ridge().fit(points[known], grades[known])
    places = pd.Series(-weak.predict(points)).groupby(queries).rank(method="first")
    shown = pd.DataFrame({"query": queries, "position": places, "grade": grades})[places <= SHOWN]
    log = pd.concat([shown.assign(search=SEARCHES * shown["query"] + n) for n in range(SEARCHES)])
    log = log.sort_values(["search", "position"])
    appeal = 0.1 + 0.9 * (2.0 ** log["grade"] - 1) / (2 ** grades.max() - 1)
    log["click"] = (random.random(len(log)) < appeal / log["position"]).astype(int)
    return weak, points.loc[log.index].reset_index(drop=True), log.reset_index(drop=True)


def lightgbm_with_positions(points, log):
    """Leaves and rounds are chosen by the clicks of a fifth of the queries."""

    def dataset(rows):
        given = {"group": sizes(rows["search"]), "position": rows["position"].astype(np.int32)}
        return lightgbm.Dataset(points.loc[rows.index], rows["click"], **given)

    fixed = {"objective": "lambdarank", "eval_at": 10, "learning_rate": 0.05, "verbose": -1}
    train, held = map(dataset, first_groups(log, 0.8))
    trials = [
        lightgbm.train(
            fixed | {"num_leaves": leaves},
            train,
            1000,
            [held],
            callbacks=[lightgbm.early_stopping(100, verbose=False)],
        )
        for leaves in (7, 31)
    ]
    best = max(trials, key=lambda model: model.best_score["valid_0"]["ndcg@10"])
    leaves = {"num_leaves": best.params["num_leaves"]}
    return {
        "LightGBM with `position`, tuned": lightgbm.train(
            fixed | leaves, dataset(log), best.best_iteration
        ),
        "LightGBM with `position`, 200 trees": lightgbm.train(fixed, dataset(log), 200),
    }


def coverage(queries, repeats=1000):
    """The share of the intervals that hold the truth, which is measured on 200,000 queries."""
    random, asked = np.random.default_rng(queries), {"score": "new", "group": "query", "k": 3}

    def searches(count):
        new, old, luck = random.normal(size=(3, count, SHOWN))
        seen = 1 / (1 + (-new - 2 * old).argsort().argsort())
        liked = (new + luck > 1) * 1.0
        query, weight = np.indices(new.shape)[0], random.gamma(2, size=(count, 1)) + 0 * new
        clicks = liked * (random.random(new.shape) < seen)
        columns = {
            "query": query,
            "new": new,
            "seen": seen,
            "weight": weight,
            "always": 1 + 0 * new,
        }
        columns |= {"liked": liked, "click": clicks}
        return pd.DataFrame({name: own.ravel() for name, own in columns.items()})

    population = searches(200_000)
    truth = evaluate(population, "liked", propensity="always", **asked).means()
    truth["ndcg@3"], held, clicks = evaluate(population, "liked", **asked)["ndcg@3"], [], []
    for _ in range(repeats):
        corrected = evaluate(rows := searches(queries), "click", propensity="seen", **asked)
        weighted = evaluate(rows, "liked", weight="weight", **asked)
        found = weighted.estimates["new"] | corrected.estimates["new"]
        held.append([found[name].low <= value <= found[name].high for name, value in truth.items()])
        clicks.append(corrected.counts["effective_sample_size"])
    return queries, np.mean(clicks), *np.mean(held, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    asked, figures, misses = parser.parse_args(), [], []
    warnings.simplefilter("ignore")
    names = "DCG@3", "Precision@3", "Recall@3", "Weighted NDCG@3"
    print_table(["Queries", "Effective clicks", *names], map(coverage, (100, 1000)))
    train, (new, grades, queries) = read_groups(asked.data, "yandex", validation=False)
    for seed in range(asked.seeds):
        weak, points, log = click_log(*train, seed)
        clicks = points, log["click"], log["search"]
        models = {
            "dlsrank": (ours := Ranker().fit(*clicks, positions=log["position"])),
            "The weak ranker": weak,
            "Softmax without positions": Ranker(loss="softmax").fit(*clicks),
        } | lightgbm_with_positions(points, log)
        figures.append({n: ndcg(grades, m.predict(new), queries) for n, m in models.items()})
        misses.append(abs(ours.position_effects_ - 1 / ours.position_effects_.index).max())
    table = pd.DataFrame(figures).assign(**{"The effects' largest error": misses})
    print_table(["Seed", *table], table.itertuples())
    own, *others = pd.DataFrame(figures).mean().items()
    compare(("NDCG@10", own[1], name, figure, ">=", 1) for name, figure in others)


if __name__ == "__main__":
    main()
