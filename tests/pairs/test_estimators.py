"""`PreferenceRanker` and `KernelRegressor` as people use them."""

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

from dlsrank import KernelRegressor, Opera, PreferenceRanker
from dlsrank.errors import InputError
from dlsrank.training.methods import newton
from dlsrank.training.model import load_model

QUICK = {"kernel": "gaussian", "bandwidth": 2.0, "regularization": 1e-3, "scale": None}
random = np.random.default_rng(0)
X, NEW = random.normal(size=(2, 200, 3))
PAIRS = random.integers(200, size=(1500, 2))


def truth(points):
    return 2 * np.sin(points[:, 0]) + points[:, 1]


WON = np.where(random.random(1500) < expit(truth(X)[PAIRS] @ [1, -1]), 1, -1)


def test_defaults_give_calibrated_probabilities_for_new_items():
    model = PreferenceRanker().fit(X, WON, pairs=PAIRS)
    chances = model.predict_pair_proba(NEW, PAIRS)
    assert np.abs(chances - expit(truth(NEW)[PAIRS] @ [1, -1])).mean() < 0.05
    assert_allclose(chances + model.predict_pair_proba(NEW, PAIRS[:, ::-1]), 1)
    assert model.converged_ and (np.diff(model.history_["objective"]) <= 0).all()
    assert model.score(X, WON, pairs=PAIRS) == np.mean(model.predict_pairs(X, PAIRS) * WON > 0)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_two_labels_in_sorted_rows_maximise_auc_from_a_sample_of_pairs(loss):
    points = X[np.argsort(truth(X))]
    model = PreferenceRanker(loss, max_pairs=500, **QUICK | {"regularization": "auto"})
    model.fit(points, truth(points) > 1)
    assert model.model_.details["pairs"] == 500
    assert roc_auc_score(truth(NEW) > 1, model.predict(NEW)) > 0.98


def test_auto_settings_find_a_quantile_on_the_labels_own_scale():
    labels = 1e3 * (truth(X) + 0.3 * np.random.default_rng(1).normal(size=200))
    model = KernelRegressor(loss="pinball", quantile=0.8, kernel="gaussian").fit(X, labels)
    assert np.mean(labels <= model.predict(X)) == pytest.approx(0.8, abs=0.08)
    assert np.median(np.abs(model.predict(NEW) / 1e3 - truth(NEW) - 0.25)) < 0.2


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_machines_that_stream_agree_with_one_that_holds_all(loss, monkeypatch):
    model = PreferenceRanker(loss, centers=40, tol=1e-4, **QUICK)
    held = model.fit(X, WON, pairs=PAIRS).predict(NEW)
    monkeypatch.setattr(newton, "_CHUNK_TERMS", 256)
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 0)
    order = np.argsort(PAIRS.min(axis=1))  # so that chunks name different spans of items
    model.set_params(machines=3, centers="all")
    exact = PreferenceRanker(loss, tol=1e-4, **QUICK).fit(X, WON, pairs=PAIRS).predict(NEW)
    assert_allclose(model.fit(X, WON[order], pairs=PAIRS[order]).predict(NEW), exact, atol=0.02)
    assert model.machines_ == 3 and model.history_["bytes"].iloc[-1] > 0
    assert np.corrcoef(held, exact)[0, 1] > 0.99


def test_a_cluster_gives_the_model_that_threads_give(scheduler, request):
    model = PreferenceRanker(centers=30, machines=2, **QUICK)
    on_threads = model.fit(X, WON, pairs=PAIRS).predict(NEW)
    client = request.getfixturevalue("client")
    model.fit(dask.array.from_array(X, chunks=(70, 3)), WON, pairs=PAIRS)
    assert_allclose(model.predict(NEW), on_threads, atol=1e-9)
    names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert any(name.endswith(" loss") for name in names)


def test_dataframes_are_joined_by_id():
    expected = PreferenceRanker(**QUICK).fit(X, WON, pairs=PAIRS).predict(X)
    items = pd.DataFrame(X, columns=["p", "q", "r"], index=np.arange(200)[::-1] + 7)
    games = pd.DataFrame({"left": 206 - PAIRS[:, 0], "right": 206 - PAIRS[:, 1], "result": WON})
    assert_allclose(PreferenceRanker(**QUICK).fit(items, pairs=games).predict(items), expected)
    model = PreferenceRanker(id_column="team", **QUICK)
    assert_allclose(
        model.fit(items.reset_index(names="team"), pairs=games).predict(items), expected
    )


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
def test_results_that_cancel_leave_the_items_level(loss):
    model = PreferenceRanker(loss).fit(X[:3], [1, -1, 0], pairs=[[0, 1], [0, 1], [1, 2]])
    assert model.converged_
    assert_allclose(model.predict(X), 0, atol=1e-9)


def test_too_few_rounds_are_reported():
    with pytest.warns(ConvergenceWarning, match="after 1 rounds"):
        assert not PreferenceRanker(rounds=1, **QUICK).fit(X, WON, pairs=PAIRS).converged_


@pytest.mark.parametrize(("outcome", "chance"), [(0.7, 0.7), (0.2, 0.2), (-0.2, 0.0), (-5, 0.0)])
def test_a_share_counts_as_that_much_of_a_win_and_a_margin_as_one(outcome, chance):
    items, pair = pd.DataFrame({"pace": [0.0, 5.0]}), [[0, 1]]
    table = pd.DataFrame({"first": [0], "second": [1], "outcome": [outcome]})
    for given in ({"y": [outcome], "pairs": pair}, {"pairs": table}):
        ranker = PreferenceRanker(**QUICK).fit(items, **given)
        assert ranker.predict_pair_proba(items, pair)[0] == pytest.approx(chance, abs=0.01)


def test_zeros_and_ones_are_told_from_wins_and_losses():
    expected = PreferenceRanker(**QUICK).fit(X, WON, pairs=PAIRS).predict(X)
    assert_array_equal(PreferenceRanker(**QUICK).fit(X, WON > 0, pairs=PAIRS).predict(X), expected)
    for signs in (WON, np.where(np.arange(len(WON)) % 9, WON, 0)):
        signed = PreferenceRanker(**QUICK).fit(X, signs, pairs=PAIRS)
        shared = PreferenceRanker(**QUICK).fit(X, (signs + 1) / 2, pairs=PAIRS)
        assert_array_equal(shared.predict(X), signed.predict(X))


@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared"])
def test_a_short_chain_of_wins_is_kept_in_order(loss):
    chain = [[0, 1], [1, 2], [2, 3]]
    model = PreferenceRanker(loss).fit(np.eye(4), pairs=chain)
    assert model.predict_pairs(np.eye(4), chain).min() > 0.5


def test_a_table_of_pairs_holds_ids_when_predicting_too():
    ids = np.random.default_rng(1).permutation(len(X))
    items = pd.DataFrame(X, index=ids, columns=list("abc"))
    games = pd.DataFrame(ids[PAIRS], columns=["home", "away"]).assign(result=WON)
    model = PreferenceRanker(**QUICK).fit(items, pairs=games)
    expected = model.predict(items)[PAIRS] @ [1, -1]
    for pairs in (games, games[["home", "away"]], games.assign(result=None), PAIRS):
        assert_allclose(model.predict_pairs(items, pairs), expected)


@pytest.mark.filterwarnings("ignore:Left out")
def test_pairs_are_not_matched_to_row_numbers_beside_a_column_of_ids():
    items = pd.DataFrame(X, columns=list("abc")).assign(team_id=np.arange(len(X))[::-1])
    games = pd.DataFrame(PAIRS, columns=["home", "away"]).assign(result=WON)
    with pytest.raises(InputError, match="id_column='team_id'"):
        PreferenceRanker(**QUICK).fit(items, pairs=games)
    named = PreferenceRanker(**QUICK).fit(items.rename_axis("row"), pairs=games)
    assert named.score(items, WON, pairs=PAIRS) > 0.7


def test_saved_models_keep_their_loss_and_their_offset(tmp_path):
    ranker = PreferenceRanker("hinge", **QUICK).fit(X, WON, pairs=PAIRS)
    regressor = KernelRegressor(**QUICK).fit(X, truth(X) + 100)
    for model in (ranker, regressor):
        model.save(tmp_path / "model", overwrite=True)
        loaded = type(model).load(tmp_path / "model")
        assert loaded.get_params() == model.get_params()
        assert_array_equal(loaded.predict(NEW), model.predict(NEW))
        assert_array_equal(load_model(tmp_path / "model").predict(NEW), model.predict(NEW))
    assert loaded.intercept_ == regressor.intercept_ and loaded.score(NEW, truth(NEW) + 100) > 0.9
    with pytest.raises(InputError, match="logistic"):
        ranker.predict_pair_proba(X, PAIRS)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (PreferenceRanker("pinball"), {"pairs": PAIRS}, "loss must be"),
        (PreferenceRanker(), {"pairs": [[0, 200]]}, "row 200"),
        (PreferenceRanker(), {"pairs": [[0, -1]]}, "row -1"),
        (PreferenceRanker(), {"pairs": [[3, 3]]}, "no pair"),
        (PreferenceRanker(), {"pairs": PAIRS, "y": X[:, 0]}, "200 values for 1,500 pairs"),
        (PreferenceRanker(), {"pairs": [[0, 1]], "y": [np.nan]}, "NaN"),
        (PreferenceRanker(max_pairs=0), {"y": X[:, 0]}, "max_pairs"),
        (KernelRegressor("centred"), {"y": X[:, 0]}, "variant must be"),
        (KernelRegressor(quantile=1), {"y": X[:, 0]}, "quantile"),
        (KernelRegressor(loss="hinge"), {"y": X[:, 0]}, "two values"),
    ],
)
def test_bad_input_is_refused_by_name(model, given, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, **given)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [PreferenceRanker(tol=1e-9, **QUICK), KernelRegressor(**QUICK), Opera()],
    ids=lambda model: type(model).__name__,
)
def test_the_contract_of_scikit_learn(model):
    results = check_estimator(model, on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_a_few_teams_that_meet_often_get_their_observed_odds():
    games = np.repeat([[0, 1], [1, 0], [1, 2], [2, 1]], [150, 50, 120, 80], axis=0)
    model = PreferenceRanker().fit(np.eye(3), pairs=games)
    assert_allclose(model.predict_pair_proba(np.eye(3), [[0, 1], [1, 2]]), [0.75, 0.6], atol=0.03)
