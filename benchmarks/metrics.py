"""Metrics in memory beside SciPy, pytrec_eval and ranx, and `evaluate` on rows larger than memory.

python benchmarks/metrics.py [misranking] [ndcg] [out-of-core] [--scale 0.1]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from dlsrank import metrics
from harness import best_seconds, dlsrank, print_table

ROW_GROUP = 1_000_000


def misranking(scale):
    from scipy.stats import kendalltau

    labels, noise = np.random.default_rng(0).normal(size=(2, int(10_000_000 * scale)))
    scores = labels + noise
    rows = []
    for name, y in {"continuous": labels, "five grades": labels.round().clip(-2, 2)}.items():
        ours = best_seconds(lambda y=y: metrics.misranking_risk(y, scores), 2)
        theirs = best_seconds(lambda y=y: kendalltau(y, scores), 2)
        rows.append((name, len(y), ours, theirs, theirs / ours))
    print_table(["labels", "rows", "dlsrank s", "kendalltau s", "times faster"], rows)


def ndcg(scale):
    """Every tool starts from one dataframe with text ids, and has compiled its loops before."""
    rng, queries = np.random.default_rng(0), int(100_000 * scale)
    label = rng.integers(0, 5, queries * 100)
    frame = pd.DataFrame(
        {
            "query": np.arange(queries).astype(str).astype(object).repeat(100),
            "doc": np.tile(np.arange(100).astype(str).astype(object), queries),
            "label": label,
            "score": label + 2 * rng.normal(size=len(label)),
        }
    ).astype({"query": object, "doc": object})  # the only type of id that ranx accepts
    results = {}
    for name, tool in {"dlsrank": _ours, "pytrec_eval": _pytrec_eval, "ranx": _ranx}.items():
        tool(frame[:1000])
        started = time.perf_counter()
        results[name] = float(tool(frame)), time.perf_counter() - started
    rows = [
        (name, f"{value:.8f}", seconds, seconds / results["dlsrank"][1])
        for name, (value, seconds) in results.items()
    ]
    print_table([f"{queries:,} queries of 100", "NDCG@10", "seconds", "times dlsrank's"], rows)


def _ours(frame):
    return metrics.ndcg(frame["label"], frame["score"], frame["query"], gain="linear")


def _pytrec_eval(frame):
    import pytrec_eval

    docs, labels, scores = (frame[name].to_numpy() for name in ("doc", "label", "score"))
    truth, run = {}, {}
    for query, rows in frame.groupby("query", sort=False).indices.items():
        names = docs[rows].tolist()
        truth[query] = dict(zip(names, labels[rows].tolist(), strict=True))
        run[query] = dict(zip(names, scores[rows].tolist(), strict=True))
    each = pytrec_eval.RelevanceEvaluator(truth, {"ndcg_cut.10"}).evaluate(run)
    return np.mean([own["ndcg_cut_10"] for own in each.values()])


def _ranx(frame):
    import ranx

    truth = ranx.Qrels.from_df(frame, "query", "doc", "label")
    return ranx.evaluate(truth, ranx.Run.from_df(frame, "query", "doc", "score"), "ndcg@10")


def out_of_core(scale):
    """The whole command, from start-up. The smaller file's figure is checked in memory."""
    rows, first_seconds = [], {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scored.parquet"
        for size in int(10_000_000 * scale), int(100_000_000 * scale):
            _write_scored(path, size)
            for score in "distinct", "half_tied":
                options = "--score", score, "--workers", 2, "--memory-limit", "1GB"
                run = dlsrank("evaluate", path, *options, "--json", "--quiet")
                found = json.loads(run.output)["misranking"]
                if score not in first_seconds:
                    frame = pd.read_parquet(path)
                    assert found == metrics.misranking_risk(frame["label"], frame[score])
                ratio = run.seconds / first_seconds.setdefault(score, run.seconds)
                rows.append((score, size, found, run.seconds, ratio, run.peak_gb))
    print_table(["scores", "rows", "misranking", "seconds", "ratio", "peak GB in all"], rows)


def _write_scored(path, rows):
    rng = np.random.default_rng(0)
    schema = pa.schema(dict.fromkeys(["label", "distinct", "half_tied"], pa.float64()))
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for first in range(0, rows, ROW_GROUP):
            label, noise = rng.normal(size=(2, min(ROW_GROUP, rows - first)))
            tied = np.where(rng.random(len(label)) < 0.5, 0.0, label + noise)
            writer.write(pa.table([label, label + noise, tied], schema=schema))


if __name__ == "__main__":
    parts = {"misranking": misranking, "ndcg": ndcg, "out-of-core": out_of_core}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.scale)
