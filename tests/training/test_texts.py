"""Text columns with many values, and ids."""

import numpy as np
import pandas as pd
import pytest

from dlsrank import PreferenceRanker, Ranker
from dlsrank.errors import InputError
from dlsrank.metrics import misranking_risk
from dlsrank.readers.files import limits
from dlsrank.readers.tables import open_table
from dlsrank.training.inputs.column_stats import ValueCounts
from dlsrank.training.inputs.columns import Roles, choose_columns

GIVEN = {"kernel": "gaussian", "bandwidth": 1.0, "regularization": 1e-4, "scale": None}


def named(codes):
    return pd.DataFrame({"player": codes}).map("p{}".format)


@pytest.mark.parametrize("paired", [False, True])
def test_each_of_many_players_gets_their_own_score(paired):
    random = np.random.default_rng(0)
    strength, codes = random.normal(size=700), np.arange(2100) % 700
    if paired:
        pairs = random.integers(2100, size=(8000, 2))
        model = PreferenceRanker("squared", **GIVEN)
        model.fit(named(codes), strength[codes][pairs] @ [1, -1], pairs=pairs)
    else:
        model = Ranker(centers=700, **GIVEN).fit(named(codes), strength[codes])
    scores = model.predict(named(np.arange(700)))
    assert len(np.unique(scores.round(9))) == 700 and misranking_risk(strength, scores) < 0.05


def test_too_few_centres_for_the_players_are_refused():
    codes = np.arange(2100) % 700
    with pytest.raises(InputError, match=r"player.*Ask for 700 centers"):
        Ranker(centers=200).fit(named(codes), codes)


def test_a_long_tail_of_rare_texts_counts_as_one_new_text():
    codes = np.r_[np.arange(5000) % 20, 100 + np.arange(900)]
    frame = named(codes).assign(size=np.arange(len(codes)) % 2)
    model = Ranker(centers=50, **GIVEN).fit(frame, codes % 7)
    scores = model.predict(named(np.arange(100, 1001)).assign(size=0))
    assert np.isclose(scores, scores[-1], rtol=0, atol=1e-12).sum() > 900 - 480


@pytest.mark.parametrize("order", ["sorted", "in turn"])
def test_thousands_of_common_texts_are_refused_and_not_taken_for_ids(order, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_CELLS", 20_000)
    codes = np.arange(50_000) // 10 if order == "sorted" else np.arange(50_000) % 5000
    with pytest.raises(InputError, match="player has 5,000 values"):
        Ranker(centers=100).fit(named(codes).assign(size=codes % 3), codes)


def test_text_columns_too_wide_together_are_refused():
    codes = np.arange(1000) % 500
    frame = pd.DataFrame({f"c{index}": codes for index in range(41)}).map("v{}".format)
    with pytest.raises(InputError, match="20,500 values in all"):
        Ranker(centers=500).fit(frame, codes)


def test_the_first_rows_do_not_decide_what_is_an_id(monkeypatch):
    monkeypatch.setattr(limits, "BATCH_CELLS", 2000)
    rows = np.arange(30_000)
    frame = named(rows % 700).assign(user_id=rows // 20, title=named(rows)["player"])
    columns = choose_columns(open_table(frame), Roles())
    assert (columns.features, columns.id_like) == (["player"], ["user_id", "title"])


def test_a_table_may_name_its_weight_and_its_index(monkeypatch):
    reader = open_table(pd.DataFrame({"row": [0, 0, 1], "size": [1, 2, 3], "times": [1, 1, 2]}))
    reader.weight = "times"
    monkeypatch.setattr(reader, "is_index", "row".__eq__)
    columns = choose_columns(reader, Roles())
    assert (columns.features, columns.weight) == (["size"], "times")
    assert choose_columns(reader, Roles(features=["row"])).features == ["row"]


def test_a_tally_stays_small_and_counts_closely():
    keys = np.random.default_rng(0).integers(2**32, size=(4, 50_000))
    counted = ValueCounts.of(keys[0])
    for more in (*keys[1:], keys[0]):
        counted = counted.plus(ValueCounts.of(more))
    assert counted.distinct == pytest.approx(200_000, rel=0.03) and len(counted.keys) < 20_000
