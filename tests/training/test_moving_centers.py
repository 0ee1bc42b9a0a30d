import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist

from dlsrank import KernelRegressor, Ranker
from dlsrank.datasets.synth_table import synthetic_rows
from dlsrank.kernels import Basis, Gaussian, Laplacian, Matern
from dlsrank.metrics import misranking_risk
from dlsrank.rows import Rows
from dlsrank.solvers.moments import NormalEquations
from dlsrank.solvers.nystrom import Preconditioners
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.refinements import moving_centers
from dlsrank.training.refinements.moving_centers import gradients, move_centers
from dlsrank.training.tuning import contest, metric_learning, steps

PROFILES = {
    Gaussian(2.0): lambda r: np.exp(-(r**2) / 8),
    Laplacian(2.0): lambda r: np.exp(-r / 2),
    Matern(3**0.5): lambda r: (1 + r) * np.exp(-r),
}


@pytest.mark.parametrize("kernel", PROFILES)
def test_gradients_equal_differences_of_the_loss_on_pairs(kernel):
    random = np.random.default_rng(0)
    groups, weights = np.arange(300) // 30, random.uniform(1, 2, 300)
    rows = Rows(random.normal(size=(300, 3)), random.normal(size=300), groups, weights)
    centers, coefficients = random.normal(size=(4, 3)), random.normal(size=4)
    pair_weights = np.outer(weights, weights / np.bincount(groups, weights)[groups])
    pair_weights *= np.equal.outer(groups, groups)

    def loss(change):
        moved, matrix = centers + change[:12].reshape(4, 3), np.eye(3) + change[12:].reshape(3, 3)
        values = PROFILES[kernel](cdist(rows.features @ matrix, moved @ matrix))
        errors = values @ coefficients - rows.labels
        return (pair_weights * np.subtract.outer(errors, errors) ** 2).sum() / 8

    found = gradients(Basis(kernel, centers), coefficients, rows)
    assert_allclose(np.concatenate(found).ravel(), approx_fprime(np.zeros(21), loss), atol=1e-4)


def test_a_centre_finds_the_bump_that_made_the_labels():
    points = np.random.default_rng(0).normal(size=(500, 2))
    labels = np.exp(-2 * ((points - [0.8, -0.5]) ** 2).sum(axis=1))
    centers, stretch = move_centers(Gaussian(1.0), np.zeros((1, 2)), Rows(points, labels), 1e-9)
    assert_allclose(centers @ np.linalg.inv(stretch), [[0.8, -0.5]], atol=0.05)
    assert_allclose(stretch @ stretch.T, 4 * np.eye(2), atol=0.5)


@pytest.mark.parametrize("moved", [0, 5])
def test_only_the_centres_that_are_rows_join_the_preconditioner(moved):
    centers = np.random.default_rng(0).normal(size=(12, 3))
    whitening = Whitening(Laplacian(2.0), centers)
    moments = NormalEquations(np.eye(12), np.zeros(12))
    system = Preconditioners(moments, whitening, 10, 0.2, moved).whole
    values = PROFILES[Laplacian(2.0)](cdist(whitening.basis.centers, centers[moved:]))
    spread = np.cov(np.linalg.solve(whitening.factor, values), bias=True) * (12 - moved) / 10
    assert_allclose(system.solve(1.1 * np.eye(12) + spread), np.eye(12), atol=1e-6)


@pytest.mark.parametrize("estimator", [Ranker, KernelRegressor])
def test_moved_centres_do_the_work_of_many_in_any_order_of_columns(estimator, monkeypatch):
    sizes = {"TRIAL_CENTERS": 30, "FINAL_CENTERS": 60, "_ROWS_FOR_ONE_FOLD": 500}
    for name, size in sizes.items():
        monkeypatch.setattr(steps, name, size)
    monkeypatch.setattr(contest, "_LARGE_TABLE", 4000)
    monkeypatch.setattr(metric_learning, "_EXACT_ROWS", 600)
    monkeypatch.setattr(moving_centers, "_BATCH_ROWS", 1000)
    points, labels = synthetic_rows(0, 5200, features=6)[:2]
    train, new = (points[:4200], labels[:4200]), points[4200:]
    monkeypatch.setattr(steps, "ON_ALL_ROWS", steps.ON_ALL_ROWS[:-1])  # no local solves
    model = estimator().fit(*train)
    mirrored = estimator().fit(train[0][:, ::-1], train[1])
    assert_allclose(mirrored.predict(new[:, ::-1]), model.predict(new), atol=0.02)
    monkeypatch.setattr(steps, "_MOST_MOVED_FEATURES", 0)
    unmoved = estimator().fit(*train)
    moved, still = (misranking_risk(labels[4200:], own.predict(new)) for own in (model, unmoved))
    assert 4 * model.centers_ <= unmoved.centers_ and moved < 1.05 * still
