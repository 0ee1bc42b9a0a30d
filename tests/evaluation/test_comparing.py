"""Several rankings, slices, what the lists show, and the page."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

import dlsrank
from dlsrank.errors import InputError
from dlsrank.evaluation.requirements import Requirement

MARKUP = "<script>x</script>"
TRUTH = pd.DataFrame({"user": [1, 1, 2], "item": [10, 11, 12]})


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop():
    """Three tools' lists, each worse than the one before."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"user": np.arange(24).repeat(6), "item": np.tile(np.arange(6), 24)})
    liked = (random.random(len(rows)) < 0.3) | (rows.item == rows.user % 6)
    truth = rows[liked].assign(land=lambda own: np.where(own.user < 9, MARKUP, "far"))
    truth.assign(kind=np.where(truth.item % 2, "odd", "even")).to_csv("truth.csv", index=False)
    for name, noise in ("a", 0.3), ("b", 1.0), ("c", 5.0):
        scores = liked + noise * random.normal(size=len(rows))
        rows.assign(score=scores, band=rows.user // 12).to_csv(f"{name}.csv", index=False)
    return truth


def test_tests_are_corrected_and_count_wins(shop, small_chunks):
    found = dlsrank.evaluate_lists(["a.csv", "b.csv", "c.csv"], "truth.csv", per_group="each.csv")
    each = pd.read_csv("each.csv").pivot(index="user", columns="ranking", values="ndcg@10")
    pairs = [("a.csv", "b.csv"), ("a.csv", "c.csv"), ("b.csv", "c.csv")]
    pairs.sort(key=lambda pair: ttest_rel(*each[list(pair)].T.to_numpy()).pvalue)
    least = 0
    for tests_left, (first, second) in zip((3, 2, 1), pairs, strict=True):
        test, leads = found.differences[first][second]["ndcg@10"], each[first] - each[second]
        least = max(least, tests_left * ttest_rel(each[first], each[second]).pvalue)
        assert test.p_adjusted == pytest.approx(min(least, 1))
        assert test[-3:] == ((leads > 0).sum(), (leads == 0).sum(), (leads < 0).sum())


def test_a_requirement_names_another_file(shop, cli):
    truth = "--truth", "truth.csv"
    assert cli("evaluate", "a.csv", "./c.csv", *truth, "--require", "map>c").code == 0
    outcome = cli("evaluate", "c.csv", *truth, "--require", "ndcg@3>=0.99*a.csv")
    assert outcome.code == 3 and "c.csv - a.csv" in outcome.out
    assert "need --truth" in cli("evaluate", "a.csv", "b.csv").err
    with pytest.raises(InputError, match="A run does not measure map"):
        Requirement.parse("map>0.1")


@pytest.mark.parametrize(("column", "value"), [("land", "far"), ("kind", "odd"), ("band", "1")])
def test_a_slice_of_lists_is_that_part_of_the_truth(shop, small_chunks, column, value):
    truth = pd.read_csv("truth.csv").assign(band=lambda own: own.user // 12)
    found = dlsrank.evaluate_lists("b.csv", "truth.csv", k=2, slice=column)
    part = truth[truth[column].astype(str) == value][["user", "item"]]
    alone = dlsrank.evaluate_lists("b.csv", part, k=2)
    assert len(found.slices) == 2
    for name in "ndcg@2", "recall@2", "coverage@2", "evenness@2":
        assert found.slices[value][name] == pytest.approx(alone[name])


@pytest.mark.parametrize("group", [None, "q"])
def test_a_slice_of_rows_is_those_rows(small_chunks, group):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({name: random.integers(0, 9, 300) for name in ("label", "score", "q")})
    rows["size"] = random.choice(["10", "9", None], 300, p=[0.8, 0.1, 0.1])
    found = dlsrank.evaluate(rows, group=group, slice="size")
    assert list(found.slices) == ["", "9", "10"]
    for value, own in rows.groupby(rows["size"].fillna("")):
        alone = dlsrank.evaluate(own, group=group).means()
        assert found.slices[value].means() == pytest.approx(alone, nan_ok=True)
    assert len(dlsrank.evaluate(rows[:50], group=group, slice="q").slices) == 9
    with pytest.raises(InputError, match="over 100 values"):
        dlsrank.evaluate(rows.assign(size=range(300)), slice="size")
    with pytest.raises(InputError, match="too large for a metric without a cut-off"):
        dlsrank.evaluate(rows, metric="map")


def test_what_the_lists_show():
    train = pd.DataFrame({"user": [*"cdef", *"cd", "c"], "item": [*"xxxx", *"yy", "z"]})
    lists = pd.DataFrame({"user": [*"aabb"], "item": [*"xyxw"]})
    found = dlsrank.evaluate_lists(lists, pd.DataFrame({"user": [*"ab"], "item": "x"}), train)
    assert found["novelty@10"] == pytest.approx(((0 + 1) / 2 + (0 + 2) / 2) / 2)
    assert found["popularity_bias@10"] == pytest.approx((0.75 + 0.5) / 2)
    places = np.array([2, 1, 1, 0])
    gini = np.abs(places - places[:, None]).mean() / (2 * places.mean())
    assert found["evenness@10"] == pytest.approx(1 - gini)


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rank\n1,10.0,1\n1,11.0,2\n2,12.0,1\n",
        'user_id,item_id\n1,"[10, 11, 13]"\n2,"[12, 10]"\n3,[]\n',
        "user,recommended\n1,['10' '11']\n2,[np.int64(12)]\n",
        'user,items,scores\n1,"[13, 11, 10]","[0.1, 2, 3]"\n2,[12],[1]\n',
        '{"user": 1, "recs": [10, 11]}\n{"user": 2, "recs": [12, 10]}\n',
        'user\trecs\n1\t[{"id": 13, "rank": 3}, {"id": 10, "rank": 1}, {"id": 11, "rank": 2}]\n'
        '2\t[{"id": 12, "rank": 1}]\n',
    ],
)
def test_lists_as_tools_save_them(text):
    Path("lists.txt").write_text(text)
    assert dlsrank.evaluate_lists("lists.txt", TRUTH)["ndcg@10"] == 1


def test_a_column_of_lists_and_a_truth_of_floats():
    entries = [[{"movieId": 10, "rating": 4.5}, {"movieId": 11, "rating": 4.0}], None]
    pd.DataFrame({"userId": [1, 2], "recommendations": entries}).to_parquet("spark.parquet")
    TRUTH.astype(float).to_csv("truth.csv", index=False)
    assert dlsrank.evaluate_lists("spark.parquet", "truth.csv")["ndcg@10"] == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item\n1,010\n", "it has '010' where the truth has '10'"),
        ("user,item\nu1,10\n", "it has 'u1' where the truth has '1'"),
        ("user,item\n1,[10 ... 11]\n", "line 2: .* is not a whole list"),
        ('{"user": 1, "recs": [{"id": 10, "rank": 11}]}\n', "hold more than ids"),
    ],
)
def test_ids_of_another_kind_are_refused(text, message):
    Path("lists.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        dlsrank.evaluate_lists("lists.csv", TRUTH)


def test_lists_that_merely_miss_score_zero_with_a_note():
    found = dlsrank.evaluate_lists(pd.DataFrame({"user": [1], "item": [99]}), TRUTH)
    assert found["ndcg@10"] == 0 and any("'99'" in note for note in found.notes)


def test_scores_that_predict_wrote_for_a_table_without_a_header():
    Path("two.csv").write_text('"4","score"\n1,0.2\n2,0.4\n')
    Path("three.csv").write_text('"1","2","score"\n1,7,0.2\n2,7,0.4\n')
    assert dlsrank.evaluate("two.csv")["misranking"] == 0
    assert dlsrank.evaluate("three.csv", "1", group="2", scores="three.csv")["misranking"] == 0


def test_the_page(shop, cli):
    command = "evaluate", "c.csv", "a.csv", "--truth", "truth.csv", "--slice", "land", "--report"
    assert cli(*command, "page.html").code == 0
    page = Path("page.html").read_text()
    assert "a.csv beats c.csv" in page and "&lt;script&gt;" in page
    assert "<script" not in page and "Worst users" not in page
    assert "--overwrite" in cli(*command, "page.html").err
    assert "worst users" in cli(*command, "page.html", "--overwrite", "--worst", 2).out
    Path("mine.html").write_text("<p>Mine</p>")
    assert "never replaced" in cli(*command, "mine.html", "--overwrite").err


def test_a_small_evaluation_compiles_nothing_and_gives_the_same_digits():
    import numba  # noqa: F401  so that this process runs the compiled loops

    rows = np.random.default_rng(0).integers(0, 9, (300, 3))
    pd.DataFrame(rows, columns=["label", "score", "q"]).to_csv("rows.csv", index=False)
    call = "dlsrank.evaluate('rows.csv', group='q', metric=['bpref', 'map']).means()"
    script = f"import dlsrank, json, sys; print(json.dumps([{call}, 'numba' in sys.modules]))"
    means, compiled = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert not compiled
    np.testing.assert_equal(means, eval(call))
