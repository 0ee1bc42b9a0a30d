"""Metrics in memory beside SciPy, pytrec_eval and ranx, and `evaluate` on rows larger than memory.

python benchmarks/metrics.py [misranking] [ndcg] [out-of-core] [runs] [start] [--scale 0.1]
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dlsrank import metrics
from harness import best_seconds, dlsrank, measure, print_table

ROW_GROUP = 1_000_000
RUN_DEPTH, JUDGED = 1000, 40
RUN_METRICS = ["ndcg@10", "map", "mrr", "recall@10", "precision@10", "bpref"]
RANX = f"""
import json, sys, ranx
qrels = ranx.Qrels.from_file(sys.argv[1], kind="trec")
runs = [ranx.Run.from_file(path, kind="trec") for path in sys.argv[2:]]
print(json.dumps(ranx.compare(qrels, runs, {RUN_METRICS}, stat_test="student").results))
"""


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


def runs(scale):
    """Two TREC runs compared from files, each tool as a command that has compiled its loops."""
    with tempfile.TemporaryDirectory() as folder:
        for queries in 100, int(10_000 * scale):
            qrels, *files = _write_trec(Path(folder), queries)
            ours = dlsrank("evaluate", *files, "--truth", qrels, "--json", "--quiet")
            theirs = measure(sys.executable, "-W", "ignore", "-c", RANX, qrels, *files)
    found, expected = json.loads(ours.output), json.loads(theirs.output)["new"]
    gap = max(abs(found[name] - expected[name]) for name in RUN_METRICS)
    rows = [
        (name, own.seconds, own.peak_gb, own.seconds / ours.seconds)
        for name, own in {"dlsrank": ours, "ranx": theirs}.items()
    ]
    title = f"Two runs of {queries * RUN_DEPTH:,} lines"
    print_table([title, "seconds", "peak GB", "times dlsrank's (target 5)"], rows)
    print(f"The largest difference in a figure is {gap:.1g}.")


def _write_trec(folder, queries):
    """Shaped like MS MARCO's: each query has documents of its own, of which a few are judged."""
    rng, paths = np.random.default_rng(0), [folder / name for name in ("qrels", "new", "old")]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")

    def append(path, *columns):
        cells = [
            pa.repeat(own, len(columns[0])) if isinstance(own, str) else own for own in columns
        ]
        with path.open("ab") as file:
            pyarrow.csv.write_csv(pa.table(cells, list("abcdef"[: len(cells)])), file, options)

    def named(documents):
        return pc.binary_join_element_wise("doc", pa.array(documents.ravel()).cast("string"), "-")

    for path in paths:
        path.unlink(missing_ok=True)
    for ids in np.array_split(np.arange(queries), max(queries // 500, 1)):
        shape, ranks = (len(ids), RUN_DEPTH), np.tile(np.arange(1, RUN_DEPTH + 1), len(ids))
        documents = rng.integers(1, 17_000, shape).cumsum(axis=1)
        grades = rng.integers(0, 4, shape) * (np.arange(RUN_DEPTH) < JUDGED)
        judged = named(documents[:, :JUDGED]), grades[:, :JUDGED].ravel()
        append(paths[0], ids.repeat(JUDGED), "0", *judged)
        for path, noise in zip(paths[1:], (1.0, 1.2), strict=True):
            scores = grades + noise * rng.normal(size=shape)
            order = np.argsort(-scores, axis=1)
            listed, scores = (np.take_along_axis(own, order, 1) for own in (documents, scores))
            line = "Q0", named(listed), ranks, scores.ravel().round(8), path.name
            append(path, ids.repeat(RUN_DEPTH), *line)
    return paths


def start(_):
    """A small evaluation, with and without numba's cache."""
    rng = np.random.default_rng(0)
    rows = {"q": np.arange(600) // 10, "label": rng.integers(0, 3, 600), "score": rng.random(600)}
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(rows).to_csv(path := Path(folder) / "scored.csv", index=False)
        os.environ["NUMBA_CACHE_DIR"] = folder
        times = [dlsrank("evaluate", path, "--group", "q", "--quiet").seconds for _ in range(2)]
        del os.environ["NUMBA_CACHE_DIR"]
    print_table(["rows", "first time s", "second time s"], [(600, *times)])


if __name__ == "__main__":
    parts = {"misranking": misranking, "ndcg": ndcg, "out-of-core": out_of_core}
    parts |= {"runs": runs, "start": start}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.scale)
