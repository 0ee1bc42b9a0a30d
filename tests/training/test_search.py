"""What a fit with no settings adds to the published methods, and what it must not depend on."""

import gc
import weakref

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dlsrank import KernelRegressor, Ranker, info
from dlsrank.datasets.table import Table
from dlsrank.metrics import misranking_risk
from dlsrank.rows import Rows
from dlsrank.training import plan
from dlsrank.training.refinements.local_solves import LocalSolves
from dlsrank.training.refinements.neighbors import FOLDS, Neighbors, OutOfFold, folds_to_average
from dlsrank.training.tuning import choices, contest, metric_learning, steps
from dlsrank.training.tuning.sampling import draw_sample


@pytest.fixture(autouse=True)
def few_centers(monkeypatch):
    for name, count in (("TRIAL_CENTERS", 40), ("FINAL_CENTERS", 60), ("TRIAL_ROWS", 1500)):
        monkeypatch.setattr(steps, name, count)
    monkeypatch.setitem(plan._EXACT_ROWS, "auto", 100)
    monkeypatch.setattr(metric_learning, "_EXACT_ROWS", 600)


def districts(rows, seed=0):
    """A price that has its own level in each of 144 squares of a map."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.random((rows, 4)), columns=["east", "size", "north", "noise"])
    levels = np.random.default_rng(9).normal(size=(12, 12))
    return frame, levels[tuple((12 * frame[["east", "north"]].T).to_numpy(int))] + frame["size"]


@pytest.mark.parametrize("estimator", [Ranker, KernelRegressor])
def test_neighbours_find_the_map_and_are_saved(estimator, tmp_path):
    (frame, prices), (new, truth) = districts(3000), districts(1000, 1)
    model = estimator().fit(frame, prices)
    assert sorted(model.model_.neighbors.planes[0]) == [0, 2]
    assert misranking_risk(truth, model.predict(new)) < 0.2
    assert list(model.feature_importances_.argsort()[:2]) == [3, 1]
    model.save(tmp_path / "model")
    assert_allclose(estimator.load(tmp_path / "model").predict(new), model.predict(new))
    held = {"centers": len(model.model_.centers), "neighbors": 3000, "local_solves": 0}
    assert info(tmp_path / "model")["training_rows_held"] == held


def test_a_table_given_twice_does_as_well_as_once():
    (frame, prices), (new, truth) = districts(1500), districts(1000, 1)
    models = (Ranker().fit(pd.concat([frame] * times), np.tile(prices, times)) for times in (1, 2))
    once, twice = (misranking_risk(truth, model.predict(new)) for model in models)
    assert twice < 1.05 * once


def test_any_setting_asks_for_the_published_method_alone():
    model = Ranker(kernel="matern").fit(*districts(3000)).model_
    assert model.neighbors is None and model.local_solves is None


def test_a_table_beyond_the_sample_gives_one_model_in_memory_and_in_files(monkeypatch, client):
    for module in (plan, contest):
        monkeypatch.setattr(module, "SEARCH_ROWS", 2000)
    monkeypatch.setattr(choices, "SUPPORT_ROWS", 3000)
    frame, prices = (own.to_numpy() for own in districts(5000))
    held = Ranker().fit(frame, prices)
    assert len(held.model_.neighbors.sites) == pytest.approx(3000, rel=0.1)
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 1000)
    spilled = Ranker().fit(dask.array.from_array(frame, (1500, 4)), prices)
    assert_allclose(spilled.predict(frame), held.predict(frame), atol=2e-3)


@pytest.mark.parametrize("grouped", [False, True])
def test_no_row_sees_its_own_label_or_its_groups(grouped):
    random = np.random.default_rng(0)
    groups = np.arange(2000) // 10
    place = groups + 0.0 if grouped else random.random(2000)
    labels = random.normal(size=2000)
    rows = Rows(place[:, None], labels, groups.astype(np.uint64) if grouped else None)
    sample = draw_sample(Table.of(rows), 2000, 0).rows
    near = Neighbors.of(
        [[0]], [0] * grouped, sample, sample.labels, folds_to_average(sample, False)
    )
    means = OutOfFold(near, weighted=False).means(rows, sampled=False)
    if grouped:  # a text that only its group has
        assert not means.any()
    else:
        assert abs(np.corrcoef(means[:, 0], labels)[0, 1]) < 0.07
        assert np.corrcoef(near.means(rows.features)[:, 0], labels)[0, 1] > 0.3


def test_the_mean_of_a_text_is_that_of_its_other_folds():
    random = np.random.default_rng(0)
    keys, folds = random.integers(30, size=300), random.integers(FOLDS, size=300)
    rows = Rows(keys[:, None] + 0.0, random.normal(size=300), None, random.uniform(1, 3, 300))
    weights = rows.weights / rows.weights.mean()
    labels = (rows.labels - np.average(rows.labels, weights=weights)) / rows.labels.std()
    seen = (keys[:, None] == keys) & (folds[:, None] != folds)
    means = Neighbors.of([[0]], [0], rows, rows.labels, folds).means(rows.features, folds)
    assert_allclose(means[:, 0], seen @ (weights * labels) / (seen @ weights + 1), atol=1e-6)


def test_thousands_of_texts_get_out_of_fold_means():
    random = np.random.default_rng(0)
    effects, codes = random.normal(size=2500), random.integers(2500, size=16_000)
    frame = pd.DataFrame({"shop": codes}).map("s{}".format).assign(x=random.normal(size=16_000))
    labels = effects[codes] + 0.3 * frame["x"] + 0.2 * random.normal(size=16_000)
    model = Ranker().fit(frame[:15_000], labels[:15_000])
    assert misranking_risk(labels[15_000:], model.predict(frame[15_000:])) < 0.12


@pytest.mark.parametrize("grouped", [False, True])
def test_local_solves_mend_what_few_centres_miss(grouped, tmp_path):
    random = np.random.default_rng(0)
    points, weights = random.normal(size=(5500, 5)), random.uniform(1, 2, 4500)
    labels = np.sin(3 * points @ random.normal(size=(5, 12)) / 5**0.5).sum(axis=1)
    groups = np.arange(4500) // 9 if grouped else None
    model = Ranker().fit(points[:4500], labels[:4500], groups, weights)
    model.save(tmp_path / "model")
    scores = Ranker.load(tmp_path / "model").predict(points[4500:])
    assert_allclose(scores, model.predict(points[4500:]))
    assert info(tmp_path / "model")["training_rows_held"]["local_solves"] == 4500
    alone = model.model_.basis.apply(
        model.model_.preprocessing.points(points[4500:]), model.model_.coefficients
    )
    assert misranking_risk(labels[4500:], scores) < 0.7 * misranking_risk(labels[4500:], alone)


def test_bases_kept_for_queries_go_with_their_model():
    points = np.random.default_rng(0).normal(size=(800, 2))
    solves = LocalSolves.of(Rows(points, np.sin(points[:, 0])), 0.1, steps=0)
    in_bulk = solves.corrections(points)
    assert_allclose(solves.corrections(points[:5]), in_bulk[:5], atol=1e-6)
    alive = weakref.ref(solves)
    gc.disable()
    try:
        del solves
        assert alive() is None
    finally:
        gc.enable()


def test_a_linear_truth_gets_the_linear_kernel_and_its_own_labels():
    random = np.random.default_rng(0)
    points, slopes = random.normal(size=(700, 150)), np.linspace(0, 1, 150) ** 3
    model = Ranker().fit(points[:400], points[:400] @ slopes)
    assert model.kernel_.name == "linear"
    assert misranking_risk(points[400:] @ slopes, model.predict(points[400:])) < 0.01
    assert_allclose(model.feature_importances_, slopes**2 / (slopes @ slopes), rtol=0.5, atol=1e-4)


@pytest.mark.parametrize(
    ("sampled", "group_size"), [(False, None), (False, 10), (True, None), (True, 10), (True, 2000)]
)
def test_the_order_of_rows_and_columns_is_no_seed(sampled, group_size, monkeypatch):
    if sampled:
        for module in (plan, contest):
            monkeypatch.setattr(module, "SEARCH_ROWS", 2000)
    frame, prices = districts(4000)
    frame = frame.assign(kind=np.where(frame["size"] > 0.997, "rare", "usual"))
    groups = frame.index // group_size if group_size else None
    order = np.random.default_rng(0).permutation(4000)
    first = Ranker().fit(frame, prices, groups)
    second = Ranker().fit(frame.iloc[order, ::-1], prices[order], group_size and groups[order])
    assert np.ptp(second.predict(frame) - first.predict(frame)) < 0.02  # as `tol` allows
    assert_allclose(second.feature_importances_[::-1], first.feature_importances_, atol=2e-3)


@pytest.mark.parametrize("copies", ["together", "in turn"])
def test_copies_of_a_row_are_not_all_drawn_together(copies):
    values = np.arange(40_000) // 40 if copies == "together" else np.arange(40_000) % 1000
    table = Table.of_blocks(Rows(values[:, None] + 0.0, values % 2 + 0.0).cut(40))
    assert len(np.unique(draw_sample(table, 2000, 0).rows.features)) > 800


def test_fit_and_info_name_the_features_that_matter_within_groups(cli, tmp_path):
    frame = districts(300)[0].assign(query=np.arange(300) // 10, shared=np.arange(300) // 10 % 7)
    frame.assign(y=frame["north"] + frame["shared"]).to_csv(tmp_path / "t.csv", index=False)
    shown = cli(
        "fit", tmp_path / "t.csv", "--label", "y", "--group", "query", "--out", tmp_path / "m"
    )
    shares = cli("info", tmp_path / "m", "--json").json["details"]["importances"]
    assert shares["north"] > 0.95 and shares["shared"] == 0 and "importance" in shown.out


def test_two_of_many_columns_that_matter_only_together_are_found():
    random = np.random.default_rng(5)
    points = random.uniform(-1, 1, (2000, 20))
    labels = points[:, 3] * np.sin(5 * points[:, 11]) + random.normal(0, 0.08, 2000)
    model = Ranker().fit(points[:1500], labels[:1500])
    assert misranking_risk(labels[1500:], model.predict(points[1500:])) < 0.12


def test_a_text_of_many_values_costs_the_softmax_no_centres():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": random.integers(900, size=2000)}).map("s{}".format)
    frame["x"] = random.normal(size=2000)
    clicks = random.poisson(np.exp(frame["x"]))
    assert Ranker(loss="softmax").fit(frame, clicks, np.arange(2000) // 10).centers_ <= 240
