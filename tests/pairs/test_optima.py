"""Each loss against a general solver, on the explicit pair kernel or the plain one."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from dlsrank import KernelRegressor, PreferenceRanker, Ranker
from dlsrank.kernels import Gaussian, PairKernel
from dlsrank.rows import Rows
from dlsrank.solvers.implied import implied_pairs

PENALTY = 2e-3
GIVEN = {"kernel": Gaussian(1.2), "regularization": PENALTY, "scale": None, "tol": 1e-7}
random = np.random.default_rng(0)
X, NEW = random.normal(size=(30, 3)), random.normal(size=(10, 3))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=30)
NEW_PAIRS = np.array(list(itertools.combinations(range(10), 2)))


def gaussian(points, others):
    return np.exp(-cdist(points, others, "sqeuclidean") / (2 * 1.2**2))


def box_dual(matrix, linear, bounds):
    """The u within `bounds` that minimises uᵀKu/4λ - linear·u, divided by 2λ."""

    def objective(u):
        image = matrix @ u / (2 * PENALTY)
        return u @ image / 2 - linear @ u, image - linear

    options = {"ftol": 0, "gtol": 1e-10, "maxiter": 50_000, "maxfun": 50_000}
    found = minimize(objective, 0 * linear, jac=True, bounds=bounds, options=options)
    return found.x / (2 * PENALTY)


def explicit_margins(loss, pairs, outcomes, weights):
    """F on NEW_PAIRS, from one coefficient a pair."""
    if loss != "squared":  # a draw is half a win each way
        kept = np.concatenate([outcomes >= 0, outcomes <= 0])
        weights = np.tile(np.where(outcomes == 0, weights / 2, weights), 2)[kept]
        pairs = np.concatenate([pairs, pairs[:, ::-1]])[kept]
    kernel, weights = PairKernel(gaussian), weights / weights.sum()
    matrix = kernel(X[pairs])
    if loss == "squared":
        coefficients = np.linalg.solve(matrix + np.diag(PENALTY / weights), outcomes)
    elif loss == "hinge":
        coefficients = box_dual(matrix, np.ones(len(pairs)), [(0, w) for w in weights])
    else:
        values, vectors = np.linalg.eigh(matrix)
        values, vectors = values[values > 1e-10], vectors[:, values > 1e-10]
        features = vectors * np.sqrt(values)
        solver = LogisticRegression(C=1 / (4 * PENALTY), fit_intercept=False, tol=1e-12)
        signs = np.repeat([1, -1], len(pairs))
        solver.set_params(max_iter=5000).fit(
            np.vstack([features, -features]), signs, [*weights] * 2
        )
        coefficients = vectors @ (solver.coef_[0] / np.sqrt(values))
    return kernel(NEW[NEW_PAIRS], X[pairs]) @ coefficients


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
def test_pairs_with_magnitudes_draws_repeats_and_contradictions(loss):
    random = np.random.default_rng(1)
    pairs = np.array([random.choice(30, 2, replace=False) for _ in range(70)])
    pairs = np.concatenate([pairs, pairs[:10], pairs[10:20, ::-1]])
    outcomes = np.round(Y[pairs[:, 0]] - Y[pairs[:, 1]] + random.normal(size=90))
    weights = random.uniform(0.5, 2, size=90)
    assert (outcomes == 0).any() and (abs(outcomes) > 1).any()
    expected = explicit_margins(loss, pairs, outcomes, weights)
    model = PreferenceRanker(loss, **GIVEN).fit(X, outcomes, None, weights, pairs=pairs)
    assert model.converged_ and len(model.model_.coefficients) == 30
    assert_allclose(model.predict_pairs(NEW, NEW_PAIRS), expected, atol=2e-4)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("groups", [np.zeros(30), np.arange(30) % 7 % 3])
def test_the_pairs_that_labels_imply(loss, groups):
    labels = np.digitize(Y, [0.8] if not groups.any() else [-0.5, 0.8])
    pairs = np.argwhere((labels[:, None] > labels) & (groups[:, None] == groups))
    weights = 1 / (groups[pairs[:, 0], None] == groups).sum(axis=1)
    expected = explicit_margins(loss, pairs, np.ones(len(pairs)), weights)
    model = PreferenceRanker(loss, **GIVEN).fit(X, labels, groups if groups.any() else None)
    assert_allclose(model.predict_pairs(NEW, NEW_PAIRS), expected, atol=2e-4)


def test_the_squared_loss_on_all_pairs_is_lsrank():
    pairs = np.array(list(itertools.permutations(range(30), 2)))
    given = GIVEN | {"regularization": PENALTY * 30 / 29}  # n² pairs against n(n - 1)
    listed = PreferenceRanker("squared", **given).fit(X, Y[pairs] @ [1, -1], pairs=pairs)
    for model in (Ranker(**GIVEN), PreferenceRanker("squared", **GIVEN)):
        assert_allclose(model.fit(X, Y).predict(NEW), listed.predict(NEW), atol=1e-6)


def test_sampled_pairs_are_drawn_by_their_weights():
    labels, groups = np.array([2, 0, 1, 1, 0, 5, 4, 4.0]), np.array([7, 7, 7, 7, 7, 3, 3, 3])
    weights, copies = np.array([1, 2, 1, 3, 1, 2, 1, 1.0]), 2000
    sizes = (groups[:, None] == groups) @ weights
    implied = (labels[:, None] > labels) & (groups[:, None] == groups)
    expected = implied * np.outer(weights / sizes, weights)
    many = np.tile(groups, copies) + 10 * np.repeat(np.arange(copies), 8)
    rows = Rows(np.empty((8 * copies, 0)), np.tile(labels, copies), many, np.tile(weights, copies))
    terms = implied_pairs(rows, 15_013, seed=0)
    found = np.zeros((8, 8))
    np.add.at(found, (terms.first % 8, terms.second % 8), terms.weights / copies)
    assert terms.size == 15_013 and (many[terms.first] == many[terms.second]).all()
    assert_allclose(found, expected, rtol=0.15)


@pytest.mark.parametrize(("variant", "base"), [("plain", 0), ("centered-labels", Y.mean() + 5)])
def test_least_squares_without_a_free_offset(variant, base):
    peer = KernelRidge(alpha=PENALTY * 30, kernel="precomputed").fit(gaussian(X, X), Y + 5 - base)
    model = KernelRegressor(variant, **GIVEN).fit(X, Y + 5)
    assert_allclose(model.predict(NEW), peer.predict(gaussian(NEW, X)) + base, atol=1e-6)
    assert model.intercept_ == pytest.approx(base)


def test_pinball_matches_its_dual():
    coefficients = box_dual(gaussian(X, X), Y, [(-0.2 / 30, 0.8 / 30)] * 30)
    model = KernelRegressor("plain", "pinball", 0.8, **GIVEN).fit(X, Y)
    assert_allclose(model.predict(NEW), gaussian(NEW, X) @ coefficients, atol=2e-4)


def test_pinball_with_an_offset_and_hardly_a_penalty_is_quantile_regression():
    design = np.column_stack([X, np.ones(30), np.eye(30), -np.eye(30)])
    costs, bounds = np.repeat([0, 0.3, 0.7], [4, 30, 30]), [(None, None)] * 4 + [(0, None)] * 60
    *slopes, offset = linprog(costs, A_eq=design, b_eq=Y, bounds=bounds).x[:4]
    given = GIVEN | {"kernel": "linear", "regularization": 1e-5}
    model = KernelRegressor("offset", "pinball", 0.3, **given).fit(X, Y + 1e6)
    assert_allclose(model.predict(NEW) - 1e6, NEW @ slopes + offset, atol=1e-3)


@pytest.mark.parametrize("variant", ["offset", "centered-kernel"])
def test_hinge_with_an_offset_is_the_support_vector_machine(variant):
    peer = SVC(C=1 / (60 * PENALTY), kernel="precomputed", tol=1e-9).fit(gaussian(X, X), Y > 0.5)
    model = KernelRegressor(variant, "hinge", **GIVEN).fit(X, Y > 0.5)
    assert_allclose(model.predict(NEW), peer.decision_function(gaussian(NEW, X)), atol=2e-4)
