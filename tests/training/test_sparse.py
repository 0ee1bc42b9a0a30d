"""Wide sparse matrices, which stay sparse."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from dlsrank import Ranker
from dlsrank.errors import InputError
from dlsrank.metrics import misranking_risk
from dlsrank.rows import Rows
from dlsrank.training.settings import Settings
from dlsrank.training.sparse import fit_sparse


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
    with pytest.raises(InputError, match="Only a linear"):
        Ranker(kernel="gaussian").fit(matrix, labels)
    matrix.data[matrix.indptr[3]] = np.inf
    with pytest.raises(InputError, match=r"row 4: .* is infinite"):
        Ranker().fit(matrix, labels)
