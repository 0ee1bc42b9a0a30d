"""Weighted and inverse-propensity figures, and many rankings at once."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dlsrank import evaluate
from dlsrank.errors import InputError
from dlsrank.metrics import by_group


def clicks(queries=200, seed=0):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {"query": np.arange(6 * queries) // 6, "new": random.normal(size=6 * queries)}
    )
    rows["old"] = rows["new"] + random.normal(0, 2, len(rows))
    rows["liked"] = (rows["new"] + random.normal(size=len(rows)) > 1).astype(int)
    rows["seen"] = 1 / rows.groupby("query")["old"].rank(ascending=False)
    rows["label"] = rows["liked"] * (random.random(len(rows)) < rows["seen"])
    return rows.assign(asked=random.integers(4, size=queries)[rows["query"]], odd=rows["query"] % 2)


@pytest.mark.parametrize("chunk_rows", [10**6, 200])
def test_weighted_means_and_their_intervals(chunk_rows, monkeypatch):
    monkeypatch.setattr("dlsrank.evaluation.partitions.CHUNK_ROWS", chunk_rows)
    rows = clicks()
    result = evaluate(rows, "liked", ["new", "old"], "query", weight="asked", slice="odd")
    new, old = (by_group(rows["liked"], rows[s], rows["query"])["ndcg@10"] for s in ("new", "old"))
    weights = rows["asked"].to_numpy()[::6] * ~np.isnan(new)
    size = round(weights.sum() ** 2 / (weights @ weights))
    tests = result.estimates["new"]["ndcg@10"], result.differences["new"]["old"]["ndcg@10"]
    for found, values in zip(tests, np.nan_to_num([new, new - old]), strict=True):
        mean = np.average(values, weights=weights)
        error = np.linalg.norm(weights * (values - mean)) / weights.sum() / (1 - 1 / size) ** 0.5
        assert found[:4] == pytest.approx(
            [mean, *stats.t.interval(0.95, size - 1, mean, error), size]
        )
    assert sum(tests[1][-3:]) == np.count_nonzero(weights)
    assert result.counts["effective_sample_size"] == size
    odd = np.average(np.nan_to_num(new)[1::2], weights=weights[1::2])
    assert result.slices["1"]["ndcg@10"] == pytest.approx(odd)


def test_a_click_counts_one_over_its_propensity(cli, tmp_path):
    (rows := clicks()).to_csv(file := tmp_path / "clicks.csv", index=False)
    command = (
        "evaluate",
        file,
        "--score",
        "new",
        "--group",
        "query",
        "--propensity",
        "seen",
        "-k",
        2,
    )
    told, worth = cli(*command, "--json").json, rows["label"] / rows["seen"]
    ranks = rows.groupby("query")["new"].rank(ascending=False)
    found = worth * (ranks <= 2)
    assert told["dcg@2"] == pytest.approx((found / np.log2(1 + ranks)).sum() / 200)
    assert told["precision@2"] == pytest.approx(found.sum() / 400)
    assert told["recall@2"] == pytest.approx(found.sum() / worth.sum())
    assert told["effective_sample_size"] == round(worth.sum() ** 2 / (worth @ worth))
    assert "ndcg@2" not in told and "dcg@2" in cli(*command, "--report", tmp_path / "r.html").out
    assert "dcg@2" in (tmp_path / "r.html").read_text().lower()


def test_corrected_clicks_recover_the_true_figure_and_raw_ones_do_not():
    rows, asked = clicks(5000), {"score": "new", "group": "query", "k": 3, "metric": "dcg@3"}
    truth, raw = (evaluate(rows, label, **asked)["dcg@3"] for label in ("liked", "label"))
    found = evaluate(rows, "label", propensity="seen", **asked).estimates["new"]["dcg@3"]
    assert raw < found.low < truth < found.high


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"weight": "seen"}, "several weights"),
        ({"weight": "none"}, "Every weight"),
        ({"weight": "old"}, "negative"),
        ({"propensity": "asked"}, "no chance above 0"),
        ({"propensity": "seen", "metric": "ndcg@10"}, "No propensity makes ndcg@10 right"),
        ({"propensity": "seen", "group": None}, "column with group"),
    ],
)
def test_what_would_mislead_is_refused(asked, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(clicks().assign(none=0), "label", "new", **{"group": "query"} | asked)


@pytest.fixture
def systems(tmp_path):
    rows, random = clicks(), np.random.default_rng(1)
    noisy = {f"s{n}": rows["new"] + random.normal(0, n / 4, len(rows)) for n in range(1, 16)}
    near = rows["new"].where(rows["query"] > 2, -rows["liked"])  # worse in three queries
    rows.assign(**noisy, near=near).to_csv(tmp_path / "all.csv", index=False)
    return "evaluate", tmp_path / "all.csv", "--label", "liked", "--group", "query"


def test_many_rankings_get_a_sorted_row_each(cli, systems):
    names = ["old", "new", *(f"s{n}" for n in range(1, 16))]
    command = *systems, *(word for name in names for word in ("--score", name))
    lines, told = cli(*command).out.splitlines(), cli(*command, "--json").json
    means = {name: told["scores"][name]["ndcg@10"]["mean"] for name in names}
    rows = {line.split()[0]: line for line in lines[1:18]}
    assert list(rows) == sorted(names, key=lambda name: -means[name]) and len(lines) < 30
    assert "the baseline" in rows["old"] and f" {means['new'] - means['old']:.4f}" in rows["new"]
    sliced = cli(*command, "--slice", "odd", "--worst", 2).out
    assert "by slice" in sliced and "worst groups" in sliced and len(sliced.splitlines()) < 70


def test_a_gate_can_ask_for_a_significant_lead(cli, systems):
    def gate(other, condition):
        return cli(*systems, "--score", "new", "--score", other, "--require", condition)

    assert gate("old", "ndcg@10>>old").code == gate("old", "misranking<<old").code == 0
    assert gate("old", "ndcg@10<<old").code == 3 and gate("near", "ndcg@10>near").code == 0
    assert (close := gate("near", "ndcg@10>>near")).code == 3 and "may be chance" in close.err
    assert "takes no number" in gate("old", "ndcg@10>>0.3").err
