"""Learning each position's effect beside the score."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax

from dlsrank import Ranker
from dlsrank.errors import InputError
from dlsrank.metrics import misranking_risk

LINEAR = {"kernel": "linear", "regularization": 1e-4, "scale": None, "tol": 1e-8}
FEATURES = ["good", "promoted"]


def searches(count):
    """The old ranker put promoted rows first, and only good ones are liked."""
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.normal(size=(5 * count, 2)), columns=FEATURES)
    log["search"] = np.arange(len(log)) // 5
    shown = -log["promoted"] + random.normal(0, 0.7, len(log))
    log["place"] = shown.groupby(log["search"]).rank().astype(int)
    log["click"] = random.poisson(0.5 * np.exp(0.6 * log["good"]) / log["place"])
    return log


def test_the_fit_is_the_minimum_of_the_likelihood():
    log = searches(300)
    points, clicks = log[FEATURES].to_numpy(), log["click"].to_numpy()

    def objective(point):
        scores = points @ point[:2] + point[2:][log["place"] - 1]
        loss = -clicks @ log_softmax(scores.reshape(-1, 5), axis=1).ravel() / clicks.sum()
        return loss + 1e-4 * point[:2] @ point[:2] + 0.1 / len(log) * point[2:] @ point[2:]

    best = minimize(objective, np.zeros(7), tol=1e-10).x
    model = Ranker(**LINEAR).fit(points, clicks, log["search"], positions=log["place"])
    assert_allclose(model.predict(np.eye(2)), best[:2], atol=1e-4)
    assert_allclose(model.position_effects_, np.exp(best[2:] - best[2]), atol=1e-4)


def test_the_command_finds_the_curve_and_keeps_it_out_of_the_scores(cli, tmp_path):
    log = searches(800)
    log.sample(frac=1, random_state=0).to_csv(file := tmp_path / "log.csv", index=False)
    roles = "--label", "click", "--group", "search", "--position", "place", "--centers", 50
    assert "effect" in cli("fit", file, *roles, "--out", tmp_path / "model").out
    model = Ranker.load(tmp_path / "model")
    assert model.loss == "softmax" and list(model.feature_names_in_) == FEATURES
    assert model.position_effects_.to_dict() == pytest.approx(
        {place: 1 / place for place in range(1, 6)}, abs=0.1
    )
    biased = Ranker(loss="softmax", centers=50).fit(log[FEATURES], log["click"], log["search"])
    right, wrong = (misranking_risk(log["good"], own.predict(log)) for own in (model, biased))
    assert right < 0.08 < 0.15 < wrong
    assert model.validation_["best_column"] == "good"
    assert model.validation_["model"] == pytest.approx(model.validation_["column_alone"], abs=0.02)


@pytest.mark.parametrize("loss", ["softmax", "logistic"])
def test_dask_input_gives_the_effects_of_pandas(loss):
    log = searches(300)
    held, lazy = (
        Ranker(loss=loss, **LINEAR).fit(
            own[FEATURES], own["click"], own["search"], positions=own["place"]
        )
        for own in (log, dd.from_pandas(log, 4))
    )
    assert_allclose(lazy.position_effects_, held.position_effects_, atol=1e-5)
    assert held.position_effects_[5] < 0.5


def test_a_position_that_is_never_clicked_gets_a_small_effect():
    log = searches(300)
    clicks = log["click"] * (log["place"] < 5)
    model = Ranker(**LINEAR).fit(log[FEATURES], clicks, log["search"], positions=log["place"])
    assert 0 < model.position_effects_[5] < 0.01


@pytest.mark.parametrize(
    ("loss", "positions", "cause"),
    [
        ("squared", lambda places: places, "squared loss cannot"),
        ("auto", lambda places: places.where(places.index != 6), "row 7: the position"),
        ("auto", lambda places: places / 2, "no whole number"),
        ("auto", lambda places: places.index, "1,500 different positions"),
        ("auto", lambda places: places[:-1], "positions has fewer"),
    ],
)
def test_positions_that_cannot_be_used_are_refused(loss, positions, cause):
    log = searches(300)
    with pytest.raises(InputError, match=cause):
        Ranker(loss=loss).fit(
            log[FEATURES], log["click"], log["search"], positions=positions(log["place"])
        )
