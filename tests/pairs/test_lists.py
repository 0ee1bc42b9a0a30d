"""The softmax loss on lists."""

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from dlsrank import PreferenceRanker, Ranker
from dlsrank.errors import InputError

GIVEN = {"kernel": "gaussian", "bandwidth": 1.5, "regularization": 2e-3, "scale": None, "tol": 1e-7}
random = np.random.default_rng(0)
X, NEW = random.normal(size=(2, 40, 3))
LABELS, WEIGHTS = random.poisson(np.exp(X[:, 0] - 1)), random.uniform(0.5, 2, 40)
GROUPS = random.integers(9, size=40)


def optimum(groups):
    """The scores of NEW, by BFGS with numerical gradients."""
    own, new = (np.exp(-cdist(rows, X, "sqeuclidean") / 4.5) for rows in (X, NEW))
    root, masses = np.linalg.cholesky(own), WEIGHTS * LABELS
    members = groups[:, None] == groups

    def objective(w):
        scores = root @ w
        logs = scores - logsumexp(scores, b=members * WEIGHTS, axis=1)
        return -masses @ logs / masses.sum() + 2e-3 * w @ w

    found = minimize(objective, np.zeros(40), method="BFGS", options={"gtol": 1e-7})
    return new @ np.linalg.solve(root.T, found.x)


@pytest.mark.parametrize("groups", [GROUPS, None])
def test_the_optimum_is_that_of_a_general_solver(groups):
    model = Ranker(loss="softmax", **GIVEN).fit(X, LABELS, groups, WEIGHTS)
    expected = optimum(0 * GROUPS if groups is None else groups)
    assert model.converged_
    assert_allclose(model.predict(NEW), expected, atol=1e-3)


def test_rows_on_workers_give_the_same_model(client):
    held = Ranker(loss="softmax", **GIVEN).fit(X, LABELS, GROUPS)
    lazy = dask.array.from_array(X, chunks=(15, 3))
    spread = PreferenceRanker("softmax", machines=2, **GIVEN).fit(lazy, LABELS, GROUPS)
    assert_allclose(spread.predict(NEW), held.predict(NEW), atol=1e-5)


def test_the_command_with_no_settings_learns_the_chances_of_a_choice(cli, tmp_path):
    random = np.random.default_rng(1)
    points = random.normal(size=(300, 4, 2))
    truth = 2 * np.sin(points[..., 0]) + points[..., 1]
    chosen = np.eye(4)[(truth + random.gumbel(size=truth.shape)).argmax(axis=1)]
    frame = pd.DataFrame(points.reshape(-1, 2), columns=["a", "b"])
    frame.assign(y=chosen.ravel(), q=np.arange(1200) // 4).to_csv(tmp_path / "t.csv", index=False)
    options = ["--label", "y", "--group", "q", "--loss", "softmax", "--centers", 60, "--json"]
    assert cli("fit", tmp_path / "t.csv", "--out", tmp_path / "m", *options).json["converged"]
    model = Ranker.load(tmp_path / "m")
    chances = softmax(model.predict(frame).reshape(-1, 4), axis=1)
    assert model.loss == "softmax" and np.abs(chances - softmax(truth, axis=1)).mean() < 0.05


def test_one_chosen_row_is_enough():
    assert Ranker(loss="softmax").fit(X, np.arange(40) == 7, GROUPS).converged_


def test_negative_labels_and_given_pairs_are_refused():
    with pytest.raises(InputError, match="one is -1"):
        Ranker(loss="softmax").fit(X, LABELS - 1, GROUPS)
    with pytest.raises(InputError, match="logistic"):
        PreferenceRanker("softmax").fit(X, pairs=[[0, 1]])
