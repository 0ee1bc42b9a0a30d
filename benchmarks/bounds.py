"""What each bound on the recommender's cost does to its quality, on the two large catalogues.

python benchmarks/bounds.py FOLDER [BOUND ...]

FOLDER is as for catalogues.py, but the test rows are never used: a fifth of the training rows of
5,000 users is held out. Each fit changes the constants of one bound, so it runs on threads.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np

from catalogues import HEADS, LIKED, TOP, ndcg, read
from dlsrank import Recommender, metrics
from harness import print_table

USERS, HELD_OUT = 5000, 0.2
# The constants of each bound, when it is lifted.
LIFTED = {
    "runs": {"recommend.fitting.learning._PAIRS": np.inf},
    "links": {"recommend.signals.protocol._BUDGET_EVENTS": 2_000_000},
    "users-per-item": {"recommend.fitting.graph._OCCURRENCES": 16_384},
    "block-weights": {"recommend.fitting.block_solves.KEPT": (32, 512)},
    "regressions": {"recommend.fitting.block_solves.MOST_LINKS": 2048},
    "ease": {"recommend.signals.ease.LARGEST_HEAD": 4608},
    "history": {"recommend.serving.scorer.LONGEST_HISTORY": 10**9},
    "candidates": {"recommend.serving.candidates.CANDIDATES": 400},
    "examples": {"recommend.fitting.stages._LEAST_USERS": 24_000},
    "centres": {"recommend.fitting.ranker_training.CENTERS": 768},
    "factors": {
        "sparse.factors._LARGEST_TABLE": 128 * 200_001,
        "recommend.signals.taste.FACTORED_ITEMS": 200_000,
    },
}
# These bind only larger logs, so they are tightened until they bind these.
TIGHTENED = {
    "bands": {"recommend.fitting.learning._FEW_SHARDS": 16},
    "sample": {"recommend.fitting.graph.SAMPLED_SHARDS": 2},
}
BOUNDS = LIFTED | TIGHTENED | {"seed": {}}  # another seed shows the noise


def validation_split(rows):
    random = np.random.default_rng(0)
    users = random.choice(rows.user.unique(), USERS, replace=False)
    is_held = rows.user.isin(users) & (random.random(len(rows)) < HELD_OUT)
    train, held = rows[~is_held], rows[is_held]
    return train, held[held.user.isin(train.user.unique())]


def figures(train, held, bound=None):
    """NDCG, and with ratings the misranking too."""
    with ExitStack() as stack:
        for name, value in BOUNDS.get(bound, {}).items():
            stack.enter_context(mock.patch(f"dlsrank.{name}", value))
        model = Recommender(random_state=int(bound == "seed")).fit(train)
        hits = held[held.rating >= LIKED] if "rating" in held else held
        lists = model.recommend(hits.user.unique(), top=TOP)
        found = {f"NDCG@{TOP}": ndcg(lists.user, lists.item, -lists["rank"], hits)}
        if "rating" in held:
            scores = model.rerank(held[["user", "item"]]).score
            found["misranking"] = metrics.misranking_risk(held.rating, scores, held.user)
    print(bound or "as released", found, flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("bounds", nargs="*", metavar="BOUND", help=", ".join(BOUNDS))
    arguments, rows = parser.parse_args(), []
    if unknown := set(arguments.bounds) - set(BOUNDS):
        parser.error(f"No bound is called {min(unknown)}. They are {', '.join(BOUNDS)}.")
    for name in HEADS:
        for kind in "log", "rated":
            # Only ratings give the signal `taste`, which has the factors.
            bounds = [
                b for b in arguments.bounds or BOUNDS if (b == "factors") == (kind == "rated")
            ]
            if not bounds:
                continue
            data = validation_split(read(arguments.folder, name, kind, 1)[0])
            usual = figures(*data)
            for bound in bounds:
                for measure, value in figures(*data, bound).items():
                    change = f"{value / usual[measure] - 1:+.1%}"
                    rows.append((bound, name, measure, usual[measure], value, change))
    print_table(["Bound", "Data", "Measure", "As released", "Changed", "Change"], sorted(rows))


if __name__ == "__main__":
    main()
