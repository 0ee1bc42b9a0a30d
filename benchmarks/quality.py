"""`Ranker()` with its defaults against LightGBM, on real tables.

    python benchmarks/quality.py DATA [mq2008] [casp] [california-housing]

DATA holds mq2008/S1.txt to S5.txt (LETOR 4.0), casp/CASP.csv and california-housing/housing.csv.
"""

import sys
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import train_test_split

from dlsrank import Ranker
from dlsrank.metrics import misranking_risk, ndcg
from harness import print_table

TABLES = {"casp": ("CASP.csv", "RMSD"), "california-housing": ("housing.csv", "median_house_value")}


def timed(train, *data):
    started = time.perf_counter()
    return train(*data), time.perf_counter() - started


def read_letor(paths):
    parts = [load_svmlight_file(path, n_features=46, query_id=True) for path in paths]
    points, labels, groups = zip(*parts, strict=True)
    return np.vstack([p.toarray() for p in points]), np.concatenate(labels), np.concatenate(groups)


def lambdarank(train, validation):
    def sizes(groups):
        return np.diff(np.flatnonzero(np.r_[True, groups[1:] != groups[:-1], True]))

    models = [
        lightgbm.LGBMRanker(
            n_estimators=1000, learning_rate=rate, num_leaves=leaves, verbose=-1
        ).fit(
            *train[:2],
            group=sizes(train[2]),
            eval_set=[validation[:2]],
            eval_group=[sizes(validation[2])],
            eval_at=[10],
            callbacks=[lightgbm.early_stopping(100, verbose=False)],
        )
        for rate in (0.03, 0.1)
        for leaves in (7, 15, 31)
    ]
    return max(models, key=lambda model: model.best_score_["valid_0"]["ndcg@10"])


def mq2008(folder):
    """The five standard folds. LightGBM is tuned on the validation part; Ranker never sees it."""
    trainers = {"Ranker": lambda train, _: Ranker().fit(*train), "LightGBM lambdarank": lambdarank}
    results = {name: [] for name in trainers}
    for fold in range(5):
        paths = [folder / f"S{(fold + step) % 5 + 1}.txt" for step in range(5)]
        train, validation, (points, labels, groups) = map(
            read_letor, (paths[:3], paths[3:4], paths[4:])
        )
        for name, trainer in trainers.items():
            model, seconds = timed(trainer, train, validation)
            results[name].append((ndcg(labels, model.predict(points), groups, k=10), seconds))
    rows = [(name, *np.mean(figures, axis=0)) for name, figures in results.items()]
    print_table(["MQ2008", "NDCG@10", "Seconds a fold"], rows)


def tuned_lightgbm(points, labels):
    """Leaves, leaf size, rounds and ranks as labels, chosen on a fifth of the training rows."""
    trials = []
    for targets in (labels, labels.rank()):
        train, held, train_targets, held_targets = train_test_split(
            points, targets, test_size=0.2, random_state=0
        )
        for leaves, least in ((31, 20), (127, 10), (511, 5)):
            model = lightgbm.LGBMRegressor(
                n_estimators=2000,
                learning_rate=0.05,
                num_leaves=leaves,
                min_child_samples=least,
                colsample_bytree=0.7,
                verbose=-1,
            )
            stop = lightgbm.early_stopping(30, verbose=False)
            model.fit(train, train_targets, eval_set=[(held, held_targets)], callbacks=[stop])
            trials.append((misranking_risk(held_targets, model.predict(held)), model, targets))
    _, best, targets = min(trials, key=lambda trial: trial[0])
    return best.set_params(n_estimators=best.best_iteration_).fit(points, targets)


def regression_table(folder):
    file, label = TABLES[folder.name]
    frame = pd.read_csv(folder / file)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    labels = frame.pop(label)
    train, test, train_labels, test_labels = train_test_split(
        frame, labels, test_size=0.2, random_state=0
    )
    trainers = {
        "Ranker": Ranker().fit,
        "LightGBM, default": lightgbm.LGBMRegressor(verbose=-1).fit,
        "LightGBM, tuned": tuned_lightgbm,
    }
    fitted = {name: timed(trainer, train, train_labels) for name, trainer in trainers.items()}
    rows = [
        (name, misranking_risk(test_labels, m.predict(test)), s) for name, (m, s) in fitted.items()
    ]
    print_table([folder.name, "Misranking", "Seconds"], rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="lightgbm")
    for name in sys.argv[2:] or ["mq2008", *TABLES]:
        (mq2008 if name == "mq2008" else regression_table)(Path(sys.argv[1]) / name)
