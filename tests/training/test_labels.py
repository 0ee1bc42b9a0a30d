"""What a fit makes of labels, of weights, and of a column that is named like a group."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from dlsrank import KernelRegressor, Opera, PreferenceRanker, Ranker, fit, info
from dlsrank.errors import InputError
from dlsrank.metrics import misranking_risk

QUICK = {"kernel": "gaussian", "bandwidth": 2.0, "regularization": 1e-3}


@pytest.mark.parametrize("way", ["plain", "grouped", "sparse", "softmax"])
def test_a_seldom_large_amount_beats_a_frequent_small_one(way):
    random, size = np.random.default_rng(0), 900
    seldom = random.integers(2, size=size)
    chances, amounts = np.where(seldom, 0.1, 0.4), np.where(seldom, 12, 1)
    labels = (random.random(size) < chances) * amounts * random.uniform(0.8, 1.2, size)
    features = np.column_stack([seldom, random.normal(size=size)])
    if way == "sparse":
        features = scipy.sparse.hstack([features, scipy.sparse.csr_array((size, 1500))], "csr")
    groups = None if way == "plain" else np.arange(size) // 10
    model = Ranker(loss="softmax" if way == "softmax" else "squared").fit(features, labels, groups)
    scores = model.predict(features)
    assert scores[seldom == 1].mean() > scores[seldom == 0].mean()
    assert model.label_use_ == "as they are"


@pytest.mark.parametrize(("large", "small"), [(0.2, 0.9), (0.012, 0.9)])
def test_amounts_count_with_fewer_zeros_and_with_a_dozen_large_orders(large, small):
    random, size = np.random.default_rng(0), 4000
    seldom = random.random(size) < 0.3
    labels = (random.random(size) < np.where(seldom, large, small)) * random.uniform(1, 3, size)
    labels *= np.where(seldom, 500, 1)
    scores = Ranker(kernel="linear").fit(seldom[:, None], labels).predict(np.array([[0], [1]]))
    assert scores[1] > scores[0]


def test_one_wild_grade_among_zeros_is_cut_and_fit_says_so(cli, tmp_path):
    x = np.random.default_rng(0).normal(size=600)
    grades = np.floor(2 * x).clip(0, 4)
    table = pd.DataFrame(
        {"x": x, "y": np.where(x == np.sort(x)[100], 9999, grades), "z": np.exp(x)}
    )
    table.to_csv(path := tmp_path / "t.csv", index=False)
    given = ["--feature", "x", "--kernel", "linear", "--overwrite", "--out", tmp_path / "m"]
    assert "as they are, up to 6" in cli("fit", path, "--label", "y", *given).out
    assert misranking_risk(grades, Ranker.load(tmp_path / "m").predict(table)) == 0
    assert "as ranks" in cli("fit", path, "--label", "z", *given).out


@pytest.mark.parametrize(
    ("model", "size", "grouped"),
    [
        (KernelRegressor(), 30, False),
        (KernelRegressor(), 120, False),
        (PreferenceRanker(tol=1e-6), 30, False),
        (Ranker(), 120, False),
        (Ranker(), 120, True),
    ],
)
def test_a_weight_of_two_is_two_rows_with_no_settings(model, size, grouped):
    random = np.random.default_rng(0)
    points, counts = random.normal(size=(size, 3)), random.integers(1, 4, size)
    labels = np.exp(points[:, 0] + random.normal(size=size) / 2)
    columns = [points, labels, *[np.arange(size) // 6] * grouped]
    weighted = model.fit(*columns, sample_weight=counts).predict(points)
    repeated = model.fit(*(own.repeat(counts, axis=0) for own in columns)).predict(points)
    assert_allclose(weighted, repeated, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("name", ["qid", "Query_ID", "group", "user"])
def test_a_forgotten_group_is_never_silently_a_feature(name, tmp_path):
    x, lists = np.random.default_rng(0).normal(size=60), np.arange(60) // 4
    table = pd.DataFrame({name: lists, "x": x, "y": x + lists})
    features = [name, "x"] if name == "user" else ["x"]
    with pytest.warns(UserWarning, match=f"{name} is named like a group"):
        assert fit(table, tmp_path / "a", label="y", **QUICK).feature_names == features
    with pytest.warns(UserWarning, match=f"{name} is named like a group"):
        assert list(Ranker(**QUICK).fit(table[[name, "x"]], table.y).feature_names_in_) == features
    assert "notes" not in fit(table, tmp_path / "b", label="y", group=name, **QUICK).details
    assert fit(table, tmp_path / "c", label="y", feature=name, **QUICK).feature_names == [name]


def test_the_sizes_of_groups_and_rows_as_dicts_are_refused_by_name():
    points = np.arange(6.0)[:, None]
    model = Ranker(**QUICK).fit(points, points[:, 0])
    for call in (model.fit, model.score, PreferenceRanker().fit):
        with pytest.raises(InputError, match="sizes of 2 groups"):
            call(points, points[:, 0], [4, 2])
    for call in (model.predict, lambda rows: model.fit(rows, [1])):
        with pytest.raises(InputError, match=r"pandas\.DataFrame"):
            call([{"a": 1.0}])


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_years_keep_their_say_where_zero_often_stands_for_missing(kernel, tmp_path):
    random = np.random.default_rng(0)
    years, missing = random.integers(1980, 2020, 300), random.random(300) < 0.4
    points = np.column_stack([np.where(missing, 0, years), random.normal(size=300)])
    labels = np.where(missing, 0.5, (years - 2000) / 10) + points[:, 1]
    Ranker(**QUICK | {"kernel": kernel}).fit(points[:200], labels[:200]).save(tmp_path / "m")
    assert misranking_risk(labels[200:], Ranker.load(tmp_path / "m").predict(points[200:])) < 0.03


@pytest.mark.parametrize(
    ("model", "held"),
    [(Ranker(**QUICK), 40), (Ranker(kernel="linear"), 0), (Opera(centers=5), 40)],
)
def test_info_counts_the_training_rows_that_a_model_holds(model, held, tmp_path):
    points = np.random.default_rng(0).normal(size=(40, 2))
    model.fit(points, points[:, 0]).save(tmp_path / "m")
    assert info(tmp_path / "m")["training_rows_held"]["centers"] == held
