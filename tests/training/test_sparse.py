"""Wide sparse matrices, which stay sparse."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge

from dlsrank import PreferenceRanker, Ranker, fit, predict
from dlsrank.errors import InputError
from dlsrank.metrics import misranking_risk
from dlsrank.rows import Rows
from dlsrank.training.methods.sparse import fit_sparse
from dlsrank.training.settings import Settings


def linear_task(rows, width, per_row=20):
    random = np.random.default_rng(0)
    cells = np.arange(rows * per_row) // per_row, random.integers(width, size=rows * per_row)
    matrix = scipy.sparse.csr_array((random.random(rows * per_row), cells), (rows, width))
    return matrix, matrix @ random.normal(size=width) + 0.1 * random.normal(size=rows)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_rounds_on_workers_reach_the_dense_solve(grouped, client):
    matrix, labels = linear_task(200, 1100)
    weights, groups = np.linspace(1, 3, 200), np.arange(200) % (7 if grouped else 1)
    same = (groups[:, None] == groups) * weights
    centering = np.diag(weights) - weights[:, None] * same / same.sum(axis=1, keepdims=True)
    gram = (matrix @ matrix.T).toarray()
    ridge = 0.01 * weights.sum() / 2 * np.eye(200)
    expected = gram @ np.linalg.solve(centering @ gram + ridge, centering @ labels)
    model = Ranker(kernel="linear", regularization=0.01, scale=None, machines=2, tol=1e-6)
    model.fit(matrix, labels + 50, groups if grouped else None, weights)
    assert_allclose(model.predict(matrix), expected, atol=1e-4)
    assert_allclose(model.predict(matrix.toarray()), expected, atol=1e-4)


def test_no_settings_do_as_well_as_a_ridge_regression():
    matrix, labels = linear_task(4000, 1100)
    models = Ranker(), Ridge()
    scores = [model.fit(matrix[:3000], labels[:3000]).predict(matrix[3000:]) for model in models]
    assert misranking_risk(labels[3000:], scores[0]) < misranking_risk(labels[3000:], scores[1])


def test_a_hundred_thousand_features_take_little_memory_and_are_saved(tmp_path):
    matrix, labels = linear_task(2000, 100_000)
    tracemalloc.start()
    model = Ranker(kernel="linear", regularization=1e-4).fit(matrix.tocoo(), labels)
    scores, peak = model.predict(matrix), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8 and misranking_risk(labels, scores) < 0.05  # dense, they take 1.6 GB
    model.save(tmp_path / "model")
    loaded = Ranker.load(tmp_path / "model")
    assert_allclose(loaded.predict(matrix), scores)
    assert loaded.feature_importances_.sum() == pytest.approx(1)


def test_a_curved_truth_is_left_to_the_other_kernels():
    points = np.random.default_rng(0).normal(size=(500, 2))
    matrix = scipy.sparse.hstack([points, scipy.sparse.csr_array((500, 1100))], "csr")
    rows = Rows(scipy.sparse.csr_array(matrix), points[:, 0] * points[:, 1])
    assert fit_sparse(rows, Settings()) is None


def test_bad_input_is_refused_by_name():
    matrix, labels = linear_task(20, 30_000)
    with pytest.raises(InputError, match="All labels equal"):
        Ranker().fit(matrix, 0 * labels)
    with pytest.raises(InputError, match="Only a fit"):
        Ranker(kernel="gaussian").fit(matrix, labels)
    matrix.data[matrix.indptr[3]] = np.inf
    with pytest.raises(InputError, match=r"row 4: .* is infinite"):
        Ranker().fit(matrix, labels)


@pytest.mark.parametrize("width", [1500, 30_000])
def test_svmlight_files_give_the_model_of_their_matrix(width, tmp_path):
    matrix, labels = linear_task(1500, width, per_row=40)
    matrix = scipy.sparse.csr_matrix(matrix[:, matrix.sum(axis=0) > 0])
    matrix.indices, matrix.indptr = matrix.indices.astype("i4"), matrix.indptr.astype("i4")
    groups, given = np.arange(1500) // 10, {"kernel": "linear", "regularization": 0.01, "tol": 1e-6}
    for name, own in (("a", slice(700)), ("b", slice(700, None))):
        dump_svmlight_file(
            matrix[own], labels[own], str(tmp_path / f"{name}.svm"), query_id=groups[own]
        )
    with (tmp_path / "a.svm").open("a") as file:
        file.write("1 qid:3 5:broken\n")
    model = fit(tmp_path / "*.svm", tmp_path / "model", max_bad_rows=1, **given)
    expected = Ranker(**given).fit(matrix, labels, groups).predict(matrix)
    assert model.settings.method == "dlsrank-cg" and len(model.feature_names) == matrix.shape[1]
    with (tmp_path / "b.svm").open("a") as file:
        file.write("1 qid:999 7:nan 9999999:5\n")  # an empty cell and a new feature count as 0
    predict(tmp_path / "model", tmp_path / "b.svm", tmp_path / "scores.csv")
    assert_allclose(pd.read_csv(tmp_path / "scores.csv")["score"], [*expected[700:], 0], atol=1e-4)


def test_a_wide_svmlight_file_says_what_it_cannot_have(tmp_path):
    file = tmp_path / "wide.svm"
    wide = "".join(f"{row} {row}:1 {row + 11_000}:2\n" for row in range(11_000))
    file.write_text(wide)
    with pytest.raises(InputError, match=r"22,000 features.*Only a fit"):
        fit(file, tmp_path / "model", kernel="gaussian")
    named = fit(file, tmp_path / "named", loss="squared", regularization=0.1)
    assert len(named.slopes) == 22_000
    file.write_text(wide + "1 4:inf\n")
    with pytest.raises(InputError, match="data row 11001: feature f4 is infinite"):
        fit(file, tmp_path / "model")


def test_a_column_far_from_zero_keeps_its_say():
    matrix, labels = linear_task(600, 1100, per_row=3)
    years = 2000.0 + np.arange(600) % 21
    constant = np.full(600, 0.1)
    matrix = scipy.sparse.hstack([matrix, np.column_stack([constant, years])], "csr")
    given, labels = matrix.copy(), labels + years
    model = Ranker().fit(matrix[:400], labels[:400])
    assert misranking_risk(labels[400:], model.predict(matrix[400:])) < 0.1
    assert model.model_.slopes[-2] == 0 and model.feature_importances_[-1] > 0.8
    Ranker().fit(matrix, labels)
    assert (matrix != given).nnz == 0


@pytest.mark.parametrize(
    ("gap", "every", "width"), [(0, 500, 1100), (0, 3, 1100), (np.nan, 9, 21_000)]
)
def test_gaps_in_such_a_column_get_a_score_of_their_own(gap, every, width, tmp_path):
    matrix, _ = linear_task(600, width, per_row=1)
    years, missing = 2000.0 + np.arange(600) % 20, np.arange(600) % every == 0
    labels = np.where(missing, 2004.5, years)
    matrix = scipy.sparse.hstack([matrix, np.where(missing, gap, years)[:, None]], "csr")
    Ranker().fit(matrix[:400], labels[:400]).save(tmp_path / "model")
    model = Ranker.load(tmp_path / "model")
    scores = model.predict(matrix[400:])
    assert misranking_risk(labels[400:], scores) < 0.01 and model.feature_importances_[-1] > 0.9
    np.testing.assert_allclose(model.model_.predict(matrix[400:450].toarray()), scores[:50])


def test_a_stray_value_in_a_column_of_ones_changes_nothing_much():
    matrix, labels = linear_task(600, 1100, per_row=3)
    flags, scores = np.arange(600) % 2.0, []
    for value in (1, 2):
        flags[1] = value
        wider = scipy.sparse.hstack([matrix, flags[:, None]], "csr")
        scores.append(Ranker().fit(wider, labels).predict(wider))
    np.testing.assert_allclose(*scores, atol=0.05 * scores[0].std())


def test_the_squared_loss_of_preference_ranker_stays_sparse_too():
    matrix, labels = linear_task(100, 30_000)
    scores = PreferenceRanker(loss="squared").fit(matrix, labels).predict(matrix)
    assert_allclose(scores, Ranker().fit(matrix, labels).predict(matrix))
