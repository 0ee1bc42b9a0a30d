"""Labels and values that a uniform sample would miss."""

import numpy as np
import pandas as pd
import pytest

from dlsrank import KernelRegressor, PreferenceRanker, Ranker
from dlsrank.datasets.table import Table
from dlsrank.rows import Rows
from dlsrank.training import plan
from dlsrank.training.pairs import problems
from dlsrank.training.tuning import contest
from dlsrank.training.tuning.sampling import draw_sample

ROWS = 20_000
QUICK = {"kernel": "gaussian", "centers": 60}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    """A twentieth of the rows."""
    for module in (plan, contest):
        monkeypatch.setattr(module, "SEARCH_ROWS", 1000)
    monkeypatch.setattr(problems, "_TUNING_ROWS", 1000)
    monkeypatch.setattr(problems, "_TUNING_PAIRS", 500)


def flagged(seed, kind="number"):
    random = np.random.default_rng(seed)
    frame, flag = pd.DataFrame(random.normal(size=(ROWS, 2))), random.permutation(ROWS) < 10
    usual, rare = {
        "number": (0.0, 1.0),
        "text": (random.choice(["a", "b"], ROWS), "c"),
        "empty cell": (random.normal(size=ROWS), np.nan),
    }[kind]
    return frame.assign(flag=np.where(flag, rare, usual)), flag


def comes_first(flag, scores):
    return scores[flag].min() > scores[~flag].max()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["number", "text", "empty cell"])
def test_ten_rows_that_decide_the_label_come_first(kind, seed):
    frame, flag = flagged(seed, kind)
    groups = np.arange(ROWS) // 10 if seed == 2 else None
    model = Ranker(random_state=seed, **QUICK).fit(frame, 1.0 * flag, groups)
    assert comes_first(flag, model.predict(frame))


def test_a_rare_flag_is_found_among_noisy_labels():
    frame, flag = flagged(0)
    labels = 100 * flag + np.random.default_rng(1).normal(size=ROWS)
    assert comes_first(flag, Ranker(**QUICK).fit(frame, labels).predict(frame))


@pytest.mark.parametrize("source", ["regression", "implied pairs", "given pairs"])
def test_the_other_losses_see_rare_rows_too(source):
    frame, flag = flagged(1)
    if source == "regression":
        model = KernelRegressor(**QUICK).fit(frame, 1.0 * flag)
    elif source == "implied pairs":
        model = PreferenceRanker(max_pairs=5000, **QUICK).fit(frame, 1.0 * flag)
    else:
        pairs = np.random.default_rng(0).integers(ROWS, size=(3 * ROWS, 2))
        model = PreferenceRanker(**QUICK).fit(frame, flag[pairs] @ [1, -1], pairs=pairs)
    assert comes_first(flag, model.predict(frame))


def test_rare_rows_weigh_what_they_do_in_the_table_whatever_the_chunks():
    frame, flag = flagged(0)
    rows = Rows(frame.to_numpy(), frame[0].to_numpy())
    whole, cut = (draw_sample(Table.of_blocks(rows.cut(count)), 1000, 0).rows for count in (1, 7))
    np.testing.assert_array_equal(whole.features, cut.features)
    rare = whole.features[:, 2] == 1
    assert rare.sum() == flag.sum() and (whole.weights[~rare] == 1).all()
    np.testing.assert_allclose(whole.weights[rare], 1000 / ROWS)


def test_a_table_with_nothing_rare_gets_a_plain_sample():
    points = np.random.default_rng(0).normal(size=(ROWS, 3))
    points[:, 1], points[::9, 2] = points[:, 1] > 0, np.nan
    rows = draw_sample(Table.of(Rows(points, 1.0 * (points[:, 0] > 1))), 1000, 0).rows
    assert rows.weights is None and rows.priorities is None
