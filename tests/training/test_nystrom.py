"""Ordinary data that breaks a careless solver, against a direct solve in float64."""

import numpy as np
import pytest

from dlsrank import Ranker
from dlsrank.metrics import misranking_risk
from references import kernel_matrix, nystrom_direct, paper_task

ROWS, CENTERS = 12_000, 150


def awkward(case):
    """Points, labels, groups, bandwidth and regularization."""
    random = np.random.default_rng(3)
    points = random.normal(size=(ROWS, 6))
    labels = np.sin(points[:, 0]) + points[:, 1] * points[:, 2] + 0.3 * random.normal(size=ROWS)
    groups, bandwidth, penalty, order = None, 2.5, 1e-5, slice(None)
    match case:
        case "repeated rows":
            points = points[random.integers(0, 200, ROWS)]
            labels = labels + points[:, 0]
        case "one-hot columns":
            points = np.eye(12)[random.integers(0, 12, (ROWS, 2))].reshape(ROWS, -1)
            labels = labels + points @ np.arange(24) / 10
        case "heavy tails":
            points = points / random.normal(size=points.shape)
        case "cells set to 99999":
            points[random.random(points.shape) < 0.01] = 99999
        case "epoch times":
            points[:, 0], bandwidth = 1.7e9 + 1e6 * points[:, 0], 1e6
        case "offset features":
            points += 1000
        case "offset labels":
            labels += 1e9
        case "sorted by label":
            order = np.argsort(labels)
        case "sorted by feature":
            order = np.argsort(points[:, 0])
        case "groups of one to three":
            groups = np.repeat(np.arange(ROWS), random.integers(1, 4, ROWS))[:ROWS]
        case "two huge groups":
            groups = random.integers(0, 2, ROWS)
            labels += 100 * groups
        case float():
            (points, labels, _), bandwidth, penalty = paper_task(ROWS), 100, case
    return points[order], labels[order], groups, bandwidth, penalty


CASES = [
    "plain", "repeated rows", "one-hot columns", "heavy tails", "cells set to 99999", "epoch times",
    "offset features", "offset labels", "sorted by label", "sorted by feature",
    "groups of one to three", "two huge groups", 1e-2, 1e-5, 1e-8,
]  # fmt: skip


def direct_scores(model, points, labels, groups):
    centers, name, d = model.model_.centers, model.kernel_.name, model.bandwidth_
    features, own = (kernel_matrix(name, rows, centers, d) for rows in (points, centers))
    return features @ nystrom_direct(
        features, own, labels - labels.mean(), model.regularization_, groups
    )


def relative_error(scores, expected):
    return np.std(scores - expected) / np.std(expected)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@pytest.mark.parametrize("case", CASES)
def test_rounds_reach_the_direct_solve(case, kernel):
    points, labels, groups, bandwidth, penalty = awkward(case)
    model = Ranker("dlsrank-cg", kernel, bandwidth, penalty, centers=CENTERS, scale=None)
    scores = model.fit(points, labels, groups).predict(points)
    expected = direct_scores(model, points, labels, groups)
    assert model.converged_ and model.rounds_ <= 20
    assert relative_error(scores, expected) < 3e-3
    # Rows that are far from every centre all score about 0, and rounding decides their order.
    far = abs(expected) < 1e-6 * expected.std()
    risks = [misranking_risk(labels, np.where(far, 0, own), groups) for own in (scores, expected)]
    assert risks[0] == pytest.approx(risks[1], abs=5e-4)


@pytest.mark.parametrize("case", ["plain", "groups of one to three", "two huge groups", 1e-5])
def test_lsrank_on_centres_is_the_direct_solve(case):
    points, labels, groups, bandwidth, penalty = awkward(case)
    model = Ranker("lsrank", "gaussian", bandwidth, penalty, centers=CENTERS, scale=None)
    scores = model.fit(points, labels, groups).predict(points)
    assert model.rounds_ == 0
    assert relative_error(scores, direct_scores(model, points, labels, groups)) < 1e-6


@pytest.mark.parametrize(("case", "precision"), [("plain", "float32"), (1e-8, "float64")])
def test_float32_is_used_only_where_it_is_safe_and_never_has_the_last_word(case, precision):
    points, labels, _, bandwidth, penalty = awkward(case)
    model = Ranker("auto", "gaussian", bandwidth, penalty, centers=CENTERS, scale=None)
    assert list(model.fit(points, labels).history_["precision"].iloc[[0, -1]]) == [
        precision,
        "float64",
    ]


def test_a_tolerance_beyond_float32_is_met_in_float64():
    points, labels, _, bandwidth, penalty = awkward("plain")
    model = Ranker("auto", "matern", bandwidth, penalty, centers=CENTERS, scale=None, tol=1e-9)
    scores = model.fit(points, labels).predict(points)
    assert relative_error(scores, direct_scores(model, points, labels, None)) < 1e-8


@pytest.mark.parametrize("grouped", [False, True])
def test_a_weight_counts_as_that_many_rows(grouped):
    points, labels, groups, bandwidth, penalty = awkward(
        "groups of one to three" if grouped else "plain"
    )
    weights = np.random.default_rng(0).integers(0, 4, ROWS)
    model = Ranker("auto", "matern", bandwidth, penalty, centers=CENTERS, scale=None, tol=1e-7)
    model.fit(points, labels, groups, weights)
    copies = np.repeat(np.arange(ROWS), weights)
    expected = direct_scores(
        model, points[copies], labels[copies], groups[copies] if grouped else None
    )
    assert relative_error(model.predict(points[copies]), expected) < 1e-6


def test_neither_the_machines_nor_the_cluster_change_the_answer(scheduler, request):
    points, labels, groups, bandwidth, penalty = awkward("groups of one to three")
    model = Ranker("auto", "matern", bandwidth, penalty, centers=CENTERS, scale=None)
    on_threads = model.fit(points, labels, groups).predict(points)
    request.getfixturevalue("client")
    assert relative_error(model.fit(points, labels, groups).predict(points), on_threads) < 1e-6
    many = model.set_params(machines=7).fit(points, labels, groups)
    assert many.machines_ == 7 and relative_error(many.predict(points), on_threads) < 1e-5
