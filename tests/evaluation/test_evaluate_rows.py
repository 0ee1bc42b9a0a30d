import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from sklearn.metrics import ndcg_score

from dlsrank import metrics
from dlsrank.errors import InputError
from dlsrank.evaluation.requirements import Requirement, unmet
from dlsrank.evaluation.tables import evaluate
from dlsrank.rows import Rows
from dlsrank.storage.store import create_store
from dlsrank.storage.tables import commit_table, write_chunk


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(cli):
    def run(*options, **columns):
        pd.DataFrame(columns).to_csv("rows.csv", index=False)
        return cli("evaluate", "rows.csv", *options)

    return run


def test_equal_scores(run):
    found = run("--gain", "linear", "--json", label=[10, 0, 0, 1, 5], score=[1] * 5).json
    assert found["ndcg@10"] == pytest.approx(0.690979, abs=1e-6)
    assert (found["misranking"], found["concordance"], found["auc"]) == (1, 0.5, None)
    assert found["conventions"]["gain"] == "linear"


def test_an_empty_query_is_skipped_and_counted(run):
    rows = {"y": [1, 0, 1, 0, 0, 0], "s": [3, 1, 2, 1, 2, 3], "q": ["7"] * 3 + ["007"] * 3}
    options = "--label", "y", "--score", "s", "--group", "q"
    found = run(*options, "--json", **rows).json
    assert (found["ndcg@10"], found["auc"], found["groups"], found["skipped_groups"]) == (
        1,
        1,
        2,
        1,
    )
    found = run(*options, "--json", "--empty-queries", "zero", **rows).json
    assert (found["ndcg@10"], found["skipped_groups"]) == (0.5, 0)
    assert found["conventions"]["empty_queries"] == "zero"
    assert "with nothing relevant: 1" in run(*options, **rows).out


@pytest.mark.parametrize("labels", [[150_000, 2e6, 9e5], [-3, 2, -1]])
def test_prices_and_negative_labels_get_pair_metrics_and_no_ndcg(run, labels):
    found = run("--json", label=labels, score=[1, 2, 3]).json
    assert found["misranking"] == pytest.approx(1 / 3)
    assert found["ndcg@10"] is None
    assert "NDCG" in found["notes"][0]
    outcome = run("--require", "ndcg@10>=0", label=labels, score=[1, 2, 3])
    assert outcome.code == 3
    assert "undefined" in outcome.err


def test_scores_are_compared_by_paired_tests(run):
    rng = np.random.default_rng(0)
    y = rng.integers(1, 4, (30, 8))
    a, b = y + rng.normal(size=y.shape), rng.normal(size=y.shape)
    rows = {"label": y.ravel(), "a": a.ravel(), "[b]": b.ravel(), "q": np.arange(30).repeat(8)}
    options = "--score", "a", "--score", "[b]", "--group", "q", "--gain", "linear", "-k", 3
    found = run(*options, "--json", "--per-group", "each.parquet", **rows).json
    each = [[ndcg_score(y[[q]], s[[q]], k=3) for q in range(30)] for s in (a, b)]
    assert found["ndcg@3"] == pytest.approx(np.mean(each[0]))
    assert found["differences"]["a"]["[b]"]["ndcg@3"]["p_value"] == pytest.approx(
        ttest_rel(*each).pvalue
    )
    assert pd.read_parquet("each.parquet")["ndcg@3"].tolist() == pytest.approx(each[0] + each[1])
    assert "a - [b]" in run(*options, "--require", "ndcg@3>1.01*[b]", **rows).out
    assert run(*options, "--require", "misranking>[b]", **rows).code == 3
    assert "--overwrite" in run(*options, "--per-group", "each.parquet", **rows).err


def test_an_unmet_requirement_still_prints_the_figures(run):
    rows = {"label": [1, 0], "score": [0, 1]}
    assert run("--require", "recall@2>=1", "--require", "misranking<=1", **rows).code == 0
    outcome = run("--json", "--require", "ndcg@1>=0.3", **rows)
    assert (outcome.code, json.loads(outcome.out)["ndcg@1"]) == (3, 0)
    assert "ndcg@1 is 0, against 0.3" in outcome.err


@pytest.mark.parametrize(
    ("options", "condition", "judged"),
    [
        ("--scores new.txt --score bm25", "ndcg@10>=0.99", "new.txt"),
        ("--scores new.txt --score bm25", "ndcg@10>=bm25", "new.txt"),
        ("--score bm25 --scores new.txt", "ndcg@10>=bm25", "new.txt"),
        ("--scores new.txt --score flat --score bm25", "ndcg@10>=flat", "new.txt"),
        ("--score bm25 --scores new.txt", "ndcg@10>new.txt", "bm25"),
        ("--score bm25 --score flat --scores new.txt", "ndcg@10>=bm25", None),
        ("--score bm25", "ndcg@10>=bm25", None),
    ],
)
def test_a_gate_names_its_subject_which_is_never_its_bound(run, options, condition, judged):
    np.savetxt("new.txt", [1, 2, 3])
    rows = {"label": [2, 1, 0], "bm25": [3, 2, 1], "flat": [0, 0, 0]}
    outcome = run(*options.split(), "--require", condition, "--json", **rows)
    if judged is None:
        assert outcome.code == 2 and "unclear which to judge" in outcome.err
        return
    found, fails = json.loads(outcome.out), judged == "new.txt"
    assert (outcome.code, found["judged"], found["misranking"]) == (3 * fails, judged, fails)
    assert found["scores"]["bm25"]["misranking"]["mean"] == 0 and judged in found["notes"][-1]
    assert ("Not met by new.txt" in outcome.err) == fails


def test_skipped_groups_are_those_of_the_metric_that_skips_most(run):
    rows = {"q": [*"aabbccdd"], "label": [2, 0, 1, 0, 1, 0, 0, 0], "score": range(8)}
    assert run("--group", "q", "--relevant", 2, "--json", **rows).json["skipped_groups"] == 3
    assert "NDCG rests on the 3 groups" in run("--group", "q", "--relevant", 2, **rows).out


def test_beating_tied_scores_earns_nothing_under_chance(run, tmp_path):
    rows = {"q": np.arange(60) // 3, "label": [-1, 0, 1] * 20, "a": [2, 3, 1] * 20, "flat": 0}
    rows["a"][:3] = 1, 3, 2
    run("--group", "q", "--score", "a", "--score", "flat", "--report", "page.html", **rows)
    page = (tmp_path / "page.html").read_text()
    assert "No ranking is better than chance" in page and "▲ -" not in page


def test_requirements_against_references():
    requirement = Requirement.parse(" NDCG@10 >= 0.95 * previous", ["previous"])
    assert unmet([requirement], {"ndcg@10": 0.39}, {"previous": {"ndcg@10": 0.4}}) == []
    assert "0.38" in unmet([requirement], {"ndcg@10": 0.37}, {"previous": {"ndcg@10": 0.4}})[0]
    assert "undefined for previous" in unmet([requirement], {"ndcg@10": 0.39})[0]
    for text in ("ndcg@10", "ndcg@10=0.3", "ndcg@10>=nan", "ndgc@10>0", "ndcg@10>=previous"):
        with pytest.raises(InputError):
            Requirement.parse(text)


def test_scores_in_a_file_of_their_own(cli, tmp_path, small_chunks):
    labels = np.arange(250) % 5
    lines = [f"{label} qid:{row // 10} 1:0.5 # comment" for row, label in enumerate(labels)]
    (tmp_path / "test.txt").write_text("\n".join(lines))
    np.savetxt("good.txt", labels)
    np.savetxt("bad.txt", -labels)
    found = cli(
        "evaluate", "test.txt", "--scores", "good.txt", "--scores", "bad.txt", "--json"
    ).json
    assert (found["misranking"], found["groups"]) == (0, 25)
    assert found["scores"]["bad.txt"]["misranking"]["mean"] == 1
    for count in (100, 249, 251, 400):
        np.savetxt("wrong.txt", np.arange(count))
        outcome = cli("evaluate", "test.txt", "--scores", "wrong.txt")
        assert outcome.code == 2
        assert f"holds {count} scores, but test.txt has 250 rows" in outcome.err


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ([], {"score": [1, np.nan]}, "rows.csv, line 3"),
        ([], {"label": [np.inf, 1]}, "data row 1, column 'label'"),
        ([], {"score": ["1", "abc"]}, "line 3"),
        ([], {"label": [], "score": []}, "no rows"),
        (["--group", "q"], {"q": ["a", ""]}, "rows.csv, line 3"),
        (["--score", "nope"], {}, "no column 'nope'"),
        (["--score", "score", "--score", "2"], {}, "given twice"),
        (["--per-group", "out.csv"], {}, "--group"),
        (["--group", "1", "--per-group", "rows.csv", "--overwrite"], {}, "is an input"),
        (["--min-rating", "3"], {}, "--min-rating is for lists"),
        (["--require", "ndcg@10"], {}, "Cannot read the requirement"),
    ],
)
def test_bad_input_exits_with_2(run, options, columns, message):
    outcome = run(*options, **{"label": [0, 1], "score": [1, 2]} | columns)
    assert outcome.code == 2
    assert message in outcome.err


def test_a_store_brings_its_own_label_and_groups(cli):
    rows = Rows(np.array([[1.0], [2], [4], [3]]), np.array([0.0, 1, 0, 1]), np.array([5, 5, 9, 9]))
    with create_store("table.zarr", "table") as writer:
        parts = enumerate(rows.cut(2))
        commit_table(
            writer, [write_chunk(writer.part_url(f"c{i}"), own) for i, own in parts], ["x"]
        )
    np.savetxt("scores.txt", [0, 1, 2, 3])
    found = cli("evaluate", "table.zarr", "--score", "x", "--scores", "scores.txt", "--json").json
    assert (found["misranking"], found["groups"]) == (0.5, 2)
    assert found["scores"]["scores.txt"]["misranking"]["mean"] == 0


def test_the_usual_label_is_named_and_unused_groups_are_pointed_out(run):
    out = run(qid=[1, 1, 2], rating=[1, 2, 3], score=[1, 2, 3]).out
    assert "Label: rating." in out
    assert "within each 'qid', pass it as --group" in out


@pytest.mark.parametrize("form", ["csv", "parquet", "memory"])
def test_whole_numbers_that_float64_would_tie_are_refused(tmp_path, form):
    def misranking(labels):
        frame = pd.DataFrame({"label": labels, "score": [3, 1, 2]})
        if form == "memory":
            return metrics.misranking_risk(frame["label"], frame["score"])
        getattr(frame, f"to_{form}")(file := tmp_path / f"rows.{form}", index=False)
        return evaluate(file)["misranking"]

    with pytest.raises(InputError, match="subtract a common offset"):
        misranking(2**60 + np.arange(3))
    assert misranking(np.arange(3)) == misranking(2**60 * np.arange(3)) == pytest.approx(2 / 3)
