"""`predict` reads columns as `fit` did, and hands on the others unharmed."""

from dataclasses import replace
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dlsrank import Opera, Ranker
from dlsrank.errors import InputError
from dlsrank.training.inputs.columns import Roles
from dlsrank.training.jobs import fit_table
from dlsrank.training.predicting import predict_table
from dlsrank.training.settings import Settings

QUICK = {"kernel": "gaussian", "bandwidth": 2.0, "regularization": 1e-3}
FLAGS = [word for name, value in QUICK.items() for word in (f"--{name}", value)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def offers():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "price": random.integers(100, 300_000, 40) / 100,
            "listed": pd.date_range("2024-03-01", periods=40),
            "label": random.integers(3, size=40),
        }
    )


def fitted(source, out="model"):
    return fit_table(source, out, Roles(label="label"), Settings(**QUICK))


def scored(model, source):
    predict_table(model, source, "scores.parquet", overwrite=True)
    return pq.read_table("scores.parquet")


def test_a_small_file_is_read_as_the_training_file_was(cli, offers):
    expected = scored(fitted(offers, "clean"), offers)["score"].to_numpy()
    spelled = offers.assign(
        price=offers["price"].map("${:,.2f}".format),
        listed=offers["listed"].dt.strftime("%d/%m/%Y"),
    )
    spelled.to_csv("all.csv", index=False)
    spelled[:3].to_csv("few.csv", index=False)
    assert "day first" in cli("fit", "all.csv", "--label", "label", "--out", "m", *FLAGS).err
    assert_allclose(scored("m", "few.csv")["score"], expected[:3])
    assert_allclose(Ranker.load("m").predict(spelled[:3]), expected[:3])
    assert "--day-first" in cli("predict", "clean", "few.csv", "--out", "s.csv").err
    cli("predict", "clean", "few.csv", "--out", "s.csv", "--day-first")
    assert_allclose(pd.read_csv("s.csv")["score"], expected[:3])


def test_dates_and_day_numbers_are_not_taken_for_each_other(offers):
    serial = offers.assign(listed=np.arange(40) + 45_352)
    dated = fitted(offers)
    older = replace(dated, details={k: v for k, v in dated.details.items() if k != "dates"})
    for model, source in [(dated, serial), (older, serial), (fitted(serial, "other"), offers)]:
        with pytest.raises(InputError, match="column 'listed'"):
            scored(model, source)
    for trained, given in [(offers, serial), (serial, offers)]:
        ranker = Ranker(**QUICK).fit(trained[["price", "listed"]], trained["label"])
        with pytest.raises(InputError, match="column 'listed'"):
            ranker.predict(given)


@pytest.mark.parametrize("estimator", [Ranker, Opera])
def test_estimators_keep_the_order_of_day_and_month(offers, estimator):
    X = offers[["price", "listed"]]
    expected = estimator(bandwidth=2.0).fit(X, offers["label"]).predict(X[:3])
    spelled = offers.assign(listed=offers["listed"].dt.strftime("%d/%m/%Y"))
    lazy = dd.from_pandas(spelled, 4)
    estimator(bandwidth=2.0).fit(lazy[["price", "listed"]], lazy["label"]).save("m")
    assert_allclose(estimator.load("m").predict(spelled[:3]), expected)
    with pytest.raises(InputError, match="dates"):
        estimator.load("m").predict(np.array([[5.0, 45_352]]))


def test_a_model_that_took_money_as_text_still_does(offers):
    plans = offers.assign(price=np.resize(["$5", "$9", "$7"], 40))
    as_text = plans.astype({"price": "category"})
    model = fitted(as_text)
    assert model.categorical == [0]
    assert scored(model, plans)["score"] == scored(model, as_text)["score"]


def test_carried_columns_keep_their_types(offers):
    model = fitted(offers)
    table = pa.table(offers[:2].rename_axis("row"))
    carried = {
        "big": pa.array([2**63 + 1, None], pa.uint64()),
        "tags": pa.array([["a"], []]),
        "sum": pa.array([Decimal("1.50"), None]),
        "at": pa.array([1, 2], pa.timestamp("ms", "Europe/Paris")),
        "kind": pa.array(["", "b"]).dictionary_encode(),
        "raw": pa.array([b"\xff", b""]),
    }
    for name, cells in carried.items():
        table = table.append_column(name, cells)
    pq.write_table(table, "in.parquet")
    kept = ["label", *carried]
    for source in ("in.parquet", table):
        written = scored(model, source)
        assert written.select(kept).equals(pq.read_table("in.parquet").select(kept))
        assert written["row"].to_pylist() == [0, 1]
    frame = offers.assign(n=np.int16(3), on=True, nothing=None)
    assert scored(model, frame).to_pandas()[["n", "on"]].equals(frame[["n", "on"]])


def test_files_whose_types_differ_get_one_that_holds_both(offers):
    offers.assign(n=np.int8(1), note=None).to_parquet("a.parquet")
    offers.assign(n=2**40, note="x").to_parquet("b.parquet")
    written = scored(fitted(offers), ["a.parquet", "b.parquet"]).take([0, 40])
    assert written.select(["n", "note"]).to_pydict() == {"n": [1, 2**40], "note": [None, "x"]}


def test_groups_beside_a_file_serve_fit_predict_and_evaluate(cli):
    values = np.random.default_rng(0).integers(5, size=(40, 3))
    for name in ("train.tsv", "bare.tsv"):
        np.savetxt(name, values, "%d", "\t")
    np.savetxt("train.tsv.query", [10] * 4, "%d")
    groups = np.arange(40) // 10 + 1
    runs = [
        cli("fit", "train.tsv", "--label", 1, "--out", "m", *FLAGS),
        cli("predict", "m", "train.tsv", "--out", "s.csv"),
        cli("evaluate", "train.tsv", "--label", 1, "--score", 2),
    ]
    assert all(run.code == 0 and "train.tsv.query" in run.err + run.out for run in runs)
    expected = Ranker(**QUICK).fit(values[:, 1:], values[:, 0], groups).predict(values[:, 1:])
    assert_array_equal(pd.read_csv("s.csv")["qid"], groups)
    assert_allclose(scored("m", "bare.tsv")["score"], expected, atol=1e-6)


def test_columns_called_score_are_all_kept(offers):
    predict_table(fitted(offers), offers.assign(score="high", input_score="low"), "s.csv")
    written = pd.read_csv("s.csv")
    assert list(written.iloc[0][["input_input_score", "input_score"]]) == ["high", "low"]
    assert written["score"].dtype == float
