import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dlsrank import Ranker
from dlsrank.errors import InputError
from dlsrank.kernels import Matern
from dlsrank.metrics import misranking_risk
from dlsrank.training.inputs import staging
from dlsrank.training.methods import nystrom
from references import paper_task

GIVEN = {"kernel": "gaussian", "bandwidth": 2.0, "regularization": 1e-3, "scale": None}


@pytest.fixture
def data():
    """Groups differ far more than their rows do, and in the opposite direction."""
    random = np.random.default_rng(0)
    groups = random.integers(0, 30, 600)
    points = random.normal(size=(600, 4))
    labels = points[:, 0] + np.sin(2 * points[:, 1]) - 5.0 * groups
    points[:, 0] += groups / 10
    return points, labels, groups


@parametrize_with_checks([Ranker()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_automatic_settings_recover_the_papers_function():
    points, noisy, clean = paper_task(3000)
    model = Ranker().fit(points[:2500], noisy[:2500])
    assert misranking_risk(clean[2500:], model.predict(points[2500:])) < 0.012


def test_the_learned_metric_sees_past_useless_features():
    random = np.random.default_rng(0)
    points = random.normal(size=(1500, 20))
    labels = np.sin(2 * (points[:, 0] + points[:, 1]) / 2**0.5) + 0.1 * random.normal(size=1500)
    learned, plain = (Ranker(scale=s).fit(points[:1000], labels[:1000]) for s in ("auto", None))
    risks = [misranking_risk(labels[1000:], m.predict(points[1000:])) for m in (learned, plain)]
    assert risks[0] < 0.6 * risks[1]


def test_settings_that_are_given_are_kept(data):
    model = Ranker(kernel="laplacian", regularization=0.5, centers=20).fit(*data)
    assert (model.kernel_.name, model.regularization_, model.centers_) == ("laplacian", 0.5, 20)
    assert Ranker(kernel=Matern(3.0, nu=2.5)).fit(*data).kernel_ == Matern(3.0, nu=2.5)


@pytest.mark.parametrize("kind", ["sparse", "pandas", "dask array", "dask dataframe", "lists"])
def test_every_kind_of_input_gives_the_same_model(data, kind):
    points, labels, groups = data
    frame = pd.DataFrame(points, columns=list("abcd")).rename_axis("row")
    given = {
        "sparse": (scipy.sparse.csr_array(points), labels, groups),
        "pandas": (frame, pd.Series(labels), pd.Series(groups).astype(str)),
        "dask array": (da.from_array(points, (170, 2)), da.from_array(labels, 250), groups),
        "dask dataframe": (dd.from_pandas(frame, 3), labels, dd.from_pandas(pd.Series(groups), 2)),
        "lists": (points.tolist(), labels.tolist(), groups.tolist()),
    }[kind]
    scores = np.asarray(Ranker(**GIVEN).fit(*given).predict(given[0]))
    np.testing.assert_allclose(scores, Ranker(**GIVEN).fit(*data).predict(points), atol=1e-9)


@pytest.mark.parametrize("spilled", [False, True])
def test_groups_may_be_interleaved_and_cut_by_partitions(data, spilled, monkeypatch, client):
    points, labels, groups = data
    order = np.argsort(groups)
    expected = Ranker(centers=50).fit(points[order], labels[order], groups[order]).predict(points)
    if spilled:
        monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 1000)
        monkeypatch.setattr(staging, "chunk_rows", lambda width: 100)
    cuts = (8, 0, 292, 300)
    lazy = (
        da.from_array(points, (cuts, 4)),
        da.from_array(labels, (cuts,)),
        da.from_array(groups, 77),
    )
    np.testing.assert_allclose(Ranker(centers=50).fit(*lazy).predict(points), expected, atol=1e-6)


@pytest.mark.parametrize("method", ["auto", "dlsrank"])
def test_sorted_rows_train_as_well_as_shuffled_ones(method):
    points, labels, clean = paper_task(1200)
    order = np.argsort(labels)
    model = Ranker(method, "gaussian", 100, 0.01, machines=10, scale=None)
    risks = [
        misranking_risk(clean, model.fit(points[o], labels[o]).predict(points))
        for o in (order, slice(None))
    ]
    assert risks[0] < risks[1] + 0.005


def test_float32_features_far_from_zero_rank_as_if_centred(data):
    points, labels, groups = data
    far = (points + 500).astype(np.float32)
    near = far.astype(float) - 500
    scores = [Ranker(centers=100, **GIVEN).fit(x, labels, groups).predict(x) for x in (far, near)]
    np.testing.assert_allclose(*scores, atol=1e-6)


def test_a_search_over_a_pipeline_routes_groups(data):
    points, labels, groups = data
    pipeline = make_pipeline(StandardScaler(), Ranker(**GIVEN))
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {"ranker__bandwidth": [0.01, 2.0]}, cv=GroupKFold(3))
        search.fit(points, labels, groups=groups)
    assert search.best_params_ == {"ranker__bandwidth": 2.0} and search.best_score_ > 0.85


def test_a_group_column_needs_no_routing(data):
    points, labels, groups = data
    frame = pd.DataFrame(points).assign(query=groups)
    search = GridSearchCV(Ranker(group_column="query", **GIVEN), {"bandwidth": [2.0]}, cv=3)
    assert search.fit(frame, labels).best_score_ > 0.85


def test_a_saved_model_keeps_its_scores_parameters_and_history(data, tmp_path):
    points, labels, groups = data
    frame = pd.DataFrame(points).assign(kind=np.where(points[:, 3] > 0, "a", "b"))
    frame.iloc[::7, 0] = np.nan
    model = Ranker(kernel=Matern(2.0), centers=80).fit(frame, labels, groups)
    model.save(tmp_path / "model.zarr")
    loaded = Ranker.load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.predict(frame.iloc[:, ::-1]), model.predict(frame))
    assert loaded.get_params() == model.get_params()
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    with pytest.raises(InputError, match="already exists"):
        model.save(tmp_path / "model.zarr")


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        ([1, np.nan, 2, 3], None, "row 2: the label is missing"),
        ([1, 2, np.inf, 3], None, "row 3: the label .* infinite"),
        ([2, 2, 2, 2], None, "All labels equal 2"),
        ([1, 1, 2, 2], ["a", "a", "b", "b"], "equal within every group"),
        ([1, 2, 3, 4], ["a", None, "b", "b"], "row 2: the group is empty"),
        ([1, 2, 3], None, "y has fewer values"),
        (list("abcd"), None, "y must hold numbers"),
    ],
)
def test_unusable_labels_are_refused_by_name(labels, groups, message):
    with pytest.raises(InputError, match=message):
        Ranker().fit(np.arange(8.0).reshape(4, 2), labels, groups)


@pytest.mark.parametrize("aggregated", [False, True])
def test_features_that_repeat_with_different_labels_are_learned(aggregated):
    random = np.random.default_rng(0)
    cells = np.indices((6, 8)).reshape(2, -1).T
    rates = (
        0.5 + 0.3 * np.sin(cells[:, 0]) * np.cos(cells[:, 1]) if aggregated else random.random(48)
    )
    drawn = random.integers(48, size=10_000)
    rows = pd.DataFrame(cells[drawn]).assign(click=random.random(10_000) < rates[drawn])
    rows = rows.value_counts().reset_index() if aggregated else rows
    model = Ranker().fit(rows[[0, 1]], rows["click"], sample_weight=rows.get("count"))
    assert misranking_risk(rates, model.predict(pd.DataFrame(cells))) < 0.1


def test_one_wild_grade_does_not_spoil_the_rest(data):
    points, grades = data[0], np.round(2 * data[0][:, 0])
    spoiled = np.r_[9999, grades[1:]]
    assert misranking_risk(grades[1:], Ranker().fit(points, spoiled).predict(points[1:])) < 0.03


def test_an_automatic_regularization_suits_the_papers_rounds(data):
    model = Ranker("dlsrank-c", "gaussian", machines=4).fit(data[0], np.sin(data[0][:, 0]))
    assert model.history_["residual"].iloc[-1] < model.history_["residual"].iloc[0]


def test_text_columns_are_widened_a_slice_at_a_time(monkeypatch):
    random = np.random.default_rng(0)
    codes = random.integers(200, size=(3000, 2))
    frame, labels = pd.DataFrame(codes).map("City {}".format), np.sin(codes[:, 0])
    model = Ranker(kernel="linear", regularization=1e-4, scale=None)
    kept = model.fit(frame, labels).predict(frame)
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 0)
    monkeypatch.setattr(nystrom, "chunk_rows", lambda width: 200_000 // width)
    np.testing.assert_allclose(
        model.fit(frame, labels).predict(frame.map(str.upper)), kept, atol=1e-8
    )
    assert misranking_risk(labels, kept) < 0.02


@pytest.mark.parametrize("spelling", ["{0}.5 kg", "13:{0}:10", "{0} min"])
def test_measurements_with_units_are_not_dropped_as_ids(spelling):
    frame = pd.DataFrame(
        {"x": np.arange(40.0), "size": [spelling.format(n) for n in range(10, 50)]}
    )
    with pytest.raises(ValueError, match="'size' holds measurements"):
        Ranker().fit(frame, frame["x"])
