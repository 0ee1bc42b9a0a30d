import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import metric_references as reference
from dlsrank import metrics
from dlsrank.errors import InputError
from dlsrank.evaluation.tables import evaluate
from dlsrank.measures.conventions import list_names

NAMES = ["misranking", "concordance", "kendall_tau", *list_names([3, 150])]
PATTERNS = {
    "distinct": lambda rng, n: rng.random(n),
    "grades": lambda rng, n: rng.integers(0, 3, n),
    "many ties": lambda rng, n: rng.integers(0, 40, n) / 2,
    "half one value": lambda rng, n: np.where(rng.random(n) < 0.5, 0.5, rng.random(n)),
    "constant": lambda rng, n: np.ones(n),
    "sorted": lambda rng, n: np.arange(n) // 3 / n,
}
pattern = st.sampled_from(list(PATTERNS))


def in_memory(frame, groups=None):
    found = metrics.by_group(frame["label"], frame["score"], groups, NAMES)
    return {name: metrics.estimate(found[name]).mean for name in NAMES}


def table(sizes, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    label = rng.integers(0, 3, len(groups))
    return pd.DataFrame(
        {"label": label, "score": label + rng.integers(0, 9, len(groups)), "q": groups}
    )


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(pattern, pattern, st.integers(0, 9), st.booleans())
def test_one_large_group_is_exact(small_chunks, labels, scores, seed, masked):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"label": PATTERNS[labels](rng, 450), "score": PATTERNS[scores](rng, 450)})
    if masked:
        frame["score"] = frame["score"].mask(rng.random(450) < 0.8, -np.inf)
    found = evaluate(frame, k=[3, 150])
    expected = in_memory(frame) | {
        "misranking": reference.misranking(frame["label"], frame["score"])
    }
    assert {name: found[name] for name in NAMES} == pytest.approx(expected, abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("sizes", [[7] * 70, [450, 150, 90, 90, 90, 1, 2]])
def test_groups_of_any_size_cut_across_files(small_chunks, tmp_path, sizes):
    frame = table(sizes)
    for index, rows in enumerate([frame[:8], frame[8:8], frame[8:]]):
        rows.to_parquet(tmp_path / f"part-{index}.parquet")
    out = tmp_path / "groups.csv"
    found = evaluate(tmp_path / "part-*.parquet", group="q", k=[3, 150], per_group=out)
    assert {name: found[name] for name in NAMES} == pytest.approx(in_memory(frame, frame["q"]))
    expected = [reference.misranking(own["label"], own["score"]) for _, own in frame.groupby("q")]
    written = pd.read_csv(out).sort_values("group")
    assert written["misranking"].tolist() == pytest.approx(expected, nan_ok=True)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("form", ["frame", "shuffled", "arrays", "mixed"])
def test_metrics_take_dask_collections(small_chunks, form):
    frame = table([20] * 20).astype({"q": str})
    lazy = dd.from_pandas(frame, npartitions=3)
    y, s, q = (frame[name].to_numpy() for name in frame)
    if form == "arrays":
        columns = da.from_array(y, 150), da.from_array(s[:, None], 70), da.from_array(q, 400)
    elif form == "mixed":
        columns = lazy["label"], s, dd.from_pandas(frame["q"], npartitions=2)
    else:
        lazy = lazy.shuffle("score") if form == "shuffled" else lazy[lazy["label"] >= 0]
        columns = lazy["label"], lazy["score"] * 2, lazy["q"]
    assert metrics.misranking_risk(*columns[:2]) == pytest.approx(reference.misranking(y, s))
    assert metrics.ndcg(*columns, k=5) == pytest.approx(metrics.ndcg(y, s, q, k=5))


def test_dask_collections_are_checked_alike():
    with pytest.raises(InputError, match="NaN"):
        metrics.misranking_risk(da.arange(3), da.from_array([0, np.nan, 1], 2))
    with pytest.raises(InputError, match="3 rows but scores has 4"):
        metrics.misranking_risk(da.arange(3), da.arange(4))
    with pytest.raises(InputError, match="two-valued"):
        metrics.auc(da.arange(3, chunks=1), da.arange(3))


def test_a_cluster_gives_the_figures_that_threads_do(client, tmp_path, monkeypatch):
    frame = table([50] * 10)
    expected = in_memory(frame), in_memory(frame, frame["q"])
    monkeypatch.setattr("dlsrank.evaluation.partitions.CHUNK_ROWS", 100)
    lazy = dd.from_pandas(frame, npartitions=3)
    lazy.to_parquet(tmp_path)
    for group, own in zip([None, "q"], expected, strict=True):
        found = evaluate(tmp_path, group=group, k=[3, 150])
        assert {name: found[name] for name in NAMES} == pytest.approx(own)
    found = metrics.kendall_tau(lazy["label"], lazy["score"])
    assert found == pytest.approx(expected[0]["kendall_tau"])


def test_scratch_space_may_be_a_url_and_is_left_empty(small_chunks, monkeypatch):
    monkeypatch.setenv("DLSRANK_SCRATCH", "memory://evaluation")
    frame = table([300, 20])
    found = evaluate(frame, group="q")["misranking"]
    assert found == pytest.approx(in_memory(frame, frame["q"])["misranking"])
    assert not fsspec.filesystem("memory").find("evaluation")
