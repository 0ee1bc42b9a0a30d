"""Growing batches, against a direct solve on the same centres."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from dlsrank import Ranker, fit
from dlsrank.kernels import Laplacian
from dlsrank.solvers.moments import NormalEquations
from dlsrank.solvers.nystrom import Preconditioners
from dlsrank.solvers.whitening import Whitening
from dlsrank.training.methods import history, one_pass

ROWS, PENALTY = 50_000, 1e-7
GIVEN = {"kernel": "laplacian", "bandwidth": 4, "regularization": PENALTY, "centers": 150}
GIVEN["scale"] = None
ONE_PASS = ["plain", "sorted", "heavy tails", "small groups", "uneven weights"]


def table(case):
    random = np.random.default_rng(0)
    points = random.standard_t(2 if case == "heavy tails" else 100, (ROWS, 5))
    if case == "repeated rows":
        points = points[random.integers(400, size=ROWS)]
    labels = np.sin(points[:, 0]) + np.tanh(points[:, 1] * points[:, 2])
    labels = (labels + random.normal(0, 0.5, ROWS)).round(0 if case == "repeated rows" else 9)
    if case == "sorted":
        points, labels = points[labels.argsort()], np.sort(labels)
    groups = {"small groups": np.arange(ROWS) // 5, "three groups": np.arange(ROWS) % 3}.get(case)
    spread = {"uneven weights": 0.7, "a few weights dominate": 4}.get(case, 0)
    return points, labels, groups, random.lognormal(0, spread, ROWS) if spread else None


def exact_errors(model, points, labels, groups, weights):
    """The model's errors on pairs, those of the minimum, and the rows' shares of the weight."""
    centers, codes = model.model_.centers, np.zeros(ROWS, int) if groups is None else groups
    shares = np.full(ROWS, 1 / ROWS) if weights is None else weights / weights.sum()

    def centred(values):
        return values - (np.bincount(codes, shares * values) / np.bincount(codes, shares))[codes]

    features = np.array([centred(own) for own in np.exp(-cdist(centers, points) / 4)])
    system = features * shares @ features.T + PENALTY / 2 * np.exp(-cdist(centers, centers) / 4)
    best = np.linalg.solve(system, features @ (shares * centred(labels))) @ features
    return centred(model.predict(points) - labels), best - centred(labels), shares


@pytest.mark.parametrize(
    "case", [*ONE_PASS, "repeated rows", "three groups", "a few weights dominate"]
)
def test_the_error_left_is_small_beside_that_of_sampling(case):
    rows = table(case)
    model = Ranker(**GIVEN).fit(*rows)
    errors, least, shares = exact_errors(model, *rows)
    sampling_error = 150 * (shares**2).sum() * (shares @ least**2)
    assert model.converged_ and shares @ (errors - least) ** 2 < min(0.7 * sampling_error, 1e-3)
    if case in ONE_PASS:
        assert "precision" not in model.history_  # which conjugate rounds record
        assert abs(errors - least).max() < 1  # no outlying row is thrown off


@pytest.mark.parametrize(("rows", "damping"), [(10**3, 256), (64 * 10**6, 16), (10**10, 1)])
def test_early_steps_are_damped_only_until_the_penalty_outweighs_a_few_rows(rows, damping):
    whitening, penalty = Whitening(Laplacian(1.0), np.zeros((1, 2))), 1e-6
    systems = Preconditioners(
        NormalEquations(np.zeros((1, 1)), np.zeros(1)), whitening, rows, penalty, 0
    )
    assert_allclose(systems.at(1 / 256).solve(np.ones(1)), 2 / penalty / damping)


def test_rare_positives_get_more_than_one_pass():
    points, labels, *_ = table("plain")
    rows = points, 1.0 * (np.random.default_rng(1).random(ROWS) < np.exp(labels) / 500), None, None
    errors, least, _ = exact_errors(Ranker(**GIVEN).fit(*rows), *rows)
    assert np.std(errors - least) < 0.02 * np.std(least + rows[1])


def test_a_given_tolerance_is_met():
    rows = table("plain")
    errors, least, _ = exact_errors(Ranker(**GIVEN, tol=1e-6).fit(*rows), *rows)
    assert_allclose(errors, least, atol=1e-4)


def test_conjugate_rounds_mend_steps_that_went_wrong(monkeypatch):
    monkeypatch.setattr("dlsrank.solvers.batches._FORGETTING", -2)  # uphill
    rows = table("plain")
    model = Ranker(**GIVEN).fit(*rows)
    errors, least, shares = exact_errors(model, *rows)
    assert shares @ (errors - least) ** 2 < 1e-5
    assert model.history_["round"].tolist() == list(range(model.rounds_ + 1))


def test_neither_the_order_of_rows_nor_the_machines_change_the_model(client):
    points, labels, *_ = table("plain")
    first = Ranker(**GIVEN).fit(points, labels)
    second = Ranker(**GIVEN, machines=3).fit(points[::-1], labels[::-1])
    assert_allclose(second.predict(points[:500]), first.predict(points[:500]), atol=1e-3)


def test_an_interrupted_pass_resumes_to_the_same_model(tmp_path, monkeypatch):
    points, labels, *_ = table("plain")
    pd.DataFrame(points).add_prefix("x").assign(y=labels).to_parquet(file := tmp_path / "t.parquet")
    whole, measure, edges = fit(file, tmp_path / "a", label="y", **GIVEN), one_pass._halves, []

    def interrupted(drawn, asked):
        edges.append(asked.edges[0])
        if len(set(edges)) == 3 and edges.count(edges[-1]) == 1:
            raise KeyboardInterrupt
        return measure(drawn, asked)

    monkeypatch.setattr(history, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(one_pass, "_halves", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(file, tmp_path / "b", label="y", **GIVEN)
    first_batches = edges.count(0)
    resumed = fit(file, tmp_path / "b", label="y", **GIVEN)
    assert edges.count(0) == first_batches and (resumed.coefficients == whole.coefficients).all()
