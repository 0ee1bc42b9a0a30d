import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from dlsrank import Ranker
from dlsrank.metrics import misranking_risk

GIVEN = ["--kernel", "matern", "--bandwidth", "3", "--regularization", "1e-3", "--scale", "none"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def houses():
    random = np.random.default_rng(0)
    size, coast = random.uniform(30, 200, 400), random.choice(["bay", "inland", "NA"], 400)
    frame = pd.DataFrame(
        {
            "listing_id": [f"{index:05d}" for index in range(400)],
            "name": [f"=house {index}" for index in range(400)],
            "size": np.where(random.random(400) < 0.05, np.nan, size),
            "coast": coast,
            "country": 44,
            "price": size * np.where(coast == "bay", 3, 1),
        }
    )
    frame.to_csv("houses.csv", index=False)
    return frame


def test_an_untidy_table_trains_and_the_model_remembers_how(cli, houses):
    fitted = cli("fit", "houses.csv", "--label", "price", "--out", "model")
    assert "look like ids: listing_id, name" in fitted.err and "regularization" in fitted.out
    houses.iloc[:, ::-1].rename(columns=str.upper).to_csv("other.csv", index=False)
    assert cli("predict", "model", "other.csv", "--out", "scores.csv", "--json").json["rows"] == 400
    scored = pd.read_csv("scores.csv", dtype={"LISTING_ID": str})
    assert list(scored["LISTING_ID"]) == list(houses["listing_id"])
    assert scored["NAME"][0] == "'=house 0"
    assert misranking_risk(houses["price"], scored["score"]) < 0.04
    np.testing.assert_allclose(Ranker.load("model").predict(houses), scored["score"])


def test_a_missing_column_is_refused_by_name_and_nothing_is_written(cli, houses, tmp_path):
    cli("fit", "houses.csv", "--label", "price", "--out", "model", *GIVEN)
    houses.drop(columns="coast").to_parquet("short.parquet")
    refused = cli("predict", "model", "short.parquet", "--out", "scores.csv")
    assert refused.code == 2 and "coast" in refused.err
    assert {path.name for path in tmp_path.iterdir()} == {"houses.csv", "model", "short.parquet"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--label"),
        (["--label", "cost"], "price"),
        (["--label", "size"], "the label is missing"),
        (["--label", "country"], "All labels equal 44"),
        (["--label", "price", "--centers", "many"], "centers must be"),
        (["--label", "price", "--feature", "price"], "cannot be a feature"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(cli, houses, tmp_path, arguments, message):
    refused = cli("fit", "houses.csv", "--out", "deep/model", "--quiet", *arguments)
    assert refused.code == 2 and message in refused.err and refused.err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["houses.csv"]


def test_every_format_gives_the_same_model(cli):
    for out in ("t.csv", "t.parquet", "t.zarr"):
        cli("synth", "table", "--rows", 300, "--features", 3, "--group-size", 10, "--out", out)
    frame = pd.read_parquet("t.parquet")
    points, groups = frame[["x1", "x2", "x3"]].to_numpy(), np.array(frame["group"], int)
    dump_svmlight_file(
        points.copy(), frame["label"].tolist(), "t.letor", zero_based=False, query_id=groups
    )
    dump_svmlight_file(points.copy(), frame["label"].tolist(), "t.train", zero_based=False)
    np.savetxt("t.train.query", [10] * 30, fmt="%d")
    expected = Ranker("auto", "matern", 3, 1e-3, scale=None).fit(points, frame["label"], groups)
    for table in ("t.csv", "t.parquet", "t.zarr", "t.letor", "t.train"):
        roles = ["--label", "label", "--group", "group"] if table in ("t.csv", "t.parquet") else []
        assert cli("fit", table, *roles, *GIVEN, "--out", "m", "--overwrite", "--json").json[
            "converged"
        ]
        cli("predict", "m", table, "--out", "scores.parquet", "--overwrite")
        scores = pd.read_parquet("scores.parquet")["score"]
        np.testing.assert_allclose(scores, expected.predict(points), atol=1e-5)


def test_a_store_trains_on_a_cluster_and_another_seed_is_a_test_set(cli, scheduler):
    cli("synth", "table", "--rows", 10_000, "--features", 4, "--out", "train.zarr")
    cli("synth", "table", "--rows", 1000, "--features", 4, "--out", "test.csv", "--seed", 1)
    on_cluster = ["--scheduler", scheduler, "--json"]
    fitted = cli("fit", "train.zarr", "--centers", 200, *GIVEN[:4], *on_cluster, "--out", "m").json
    assert fitted["method"] == "dlsrank-cg" and len(fitted["history"]) == fitted["rounds"] + 1
    cli("predict", "m", "test.csv", "--out", "scores.csv", *on_cluster)
    assert misranking_risk(*pd.read_csv("scores.csv")[["label", "score"]].T.to_numpy()) < 0.2
    assert cli("info", "m", "--json").json["kind"] == "model"


def test_unnamed_columns_must_keep_their_places(cli):
    values = np.random.default_rng(0).normal(size=(50, 3))
    np.savetxt("train.csv", values, delimiter=",")
    np.savetxt("new.csv", values[:, 1:], delimiter=",")
    assert cli("fit", "train.csv", "--label", 3, *GIVEN, "--out", "m").code == 0
    assert "by position" in cli("predict", "m", "new.csv", "--out", "scores.csv").err


def test_overwrite_spares_inputs_and_other_peoples_files(cli, houses, tmp_path):
    cli("fit", "houses.csv", "--label", "price", "--out", "model", *GIVEN)
    cli("synth", "table", "--rows", 5, "--out", "ours.csv")
    houses.to_parquet("theirs.parquet")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    for source, out, message in [
        ("hous*.csv", "houses.csv", "is an input"),
        ("houses.csv", "model/../houses.csv", "is an input"),
        ("theirs.parquet", "houses.csv", "never replaced"),
        ("houses.csv", "theirs.parquet", "never replaced"),
        ("houses.csv", "ours.csv", "never replaced"),
    ]:
        assert message in cli("predict", "model", source, "--out", out, "--overwrite").err
    assert {path: path.read_bytes() for path in before} == before
