"""What each signal adds to NDCG@10, and what it costs on one core.

python benchmarks/recommend_signals.py RATINGS [--by time] [--items FILE] [--include-seen]

What a signal adds is the share by which the figure falls when its inputs are set to their means,
as in the report. Signals overlap, so the ranker would make up for part of that if it were refitted.
"""

import argparse
import tempfile
import time
from dataclasses import replace

import numpy as np

import dlsrank
from dlsrank.cluster.handover import IN_MEMORY
from dlsrank.cluster.tasks import in_line
from dlsrank.datasets.ingest import as_store
from dlsrank.datasets.options import IngestOptions
from dlsrank.keywords import with_keywords
from dlsrank.recommend.fitting.learning import Learning
from dlsrank.recommend.fitting.source import Source
from dlsrank.recommend.fitting.survey import survey
from dlsrank.recommend.model.stored import open_model
from dlsrank.recommend.serving.candidates import CANDIDATES
from dlsrank.recommend.signals.protocol import Request, signal_type
from harness import best_seconds, print_table


def scoring_seconds(signals, name, users):
    """Per user, to propose candidates and to give their inputs."""
    items, alone = signals.list_inputs(users)[0], {name: signals.by_name[name]}
    request = Request(CANDIDATES, signals.listable, signals.banned(users))

    def score():
        for columns in replace(signals, by_name=alone).list_columns(users):
            columns.at(items)
            if columns.best:
                columns.best(request)

    return best_seconds(score) / users.n_users


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    parser.add_argument("--by", default="random")
    parser.add_argument("--items")
    parser.add_argument("--include-seen", action="store_true")
    ratings, *settings = vars(parser.parse_args()).values()
    keywords, rows = dict(zip(("by", "items", "include_seen"), settings, strict=True)), []
    with tempfile.TemporaryDirectory() as folder:
        result = dlsrank.run(ratings, f"{folder}/run", model_only=True, **keywords)
        signals = open_model(f"{folder}/run").scorer.signals
        (options,) = with_keywords({"items": keywords["items"]}, IngestOptions())
        store, objective = (
            as_store(ratings, f"{folder}/store.zarr", options),
            signals.stats.objective,
        )
        source, events = Source.of_store(store, objective), store.events(store.n_chunks // 2)
        _, users = next(signals.stats.encoder.batches(events, np.arange(events.n_users)))
        learning = Learning(objective, survey(source), IN_MEMORY)
        with in_line(), learning.training_on(source) as training:
            for name in signals.by_name:
                started = time.perf_counter()
                learning.results([signal_type(name).learn(training)])
                costs = time.perf_counter() - started, 1e6 * scoring_seconds(signals, name, users)
                adds = result["signals"][name]["ndcg@10"]["mean"] / result["ndcg@10"]
                rows.append((name, f"{adds:.1%}", *costs))
    print_table(["Signal", "Adds", "Learning, s", "Scoring, µs per user"], rows)


if __name__ == "__main__":
    main()
