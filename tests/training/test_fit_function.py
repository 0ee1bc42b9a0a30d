"""`fit` in Python does what the command does."""

import itertools

import numpy as np
import pandas as pd
import pytest

from dlsrank import Ranker
from dlsrank.datasets.synth_table import synth_table
from dlsrank.errors import InputError
from dlsrank.training.inputs import column_stats, staging
from dlsrank.training.jobs import FitWarning, fit
from dlsrank.training.model import load_model
from dlsrank.training.predicting import predict_table

GIVEN = {"kernel": "gaussian", "bandwidth": 2, "regularization": 0.01, "centers": 20}


@pytest.fixture
def table(tmp_path):
    synth_table(tmp_path / "table.csv", 200, features=3, group_size=10)
    return tmp_path / "table.csv"


@pytest.mark.parametrize("more", [{}, {"loss": "logistic"}])
def test_keywords_are_the_commands_options(more, table, tmp_path, cli):
    given = {"label": "label", "group": "group", "id": "x3", "scale": "none"} | GIVEN | more
    flags = itertools.chain(*((f"--{name}", value) for name, value in given.items()))
    assert cli("fit", table, "--out", tmp_path / "command", *flags).code == 0
    model = fit(table, tmp_path / "function", **given)
    assert model.feature_names == ["x1", "x2"]
    assert np.array_equal(model.coefficients, load_model(tmp_path / "command").coefficients)
    with pytest.raises(TypeError, match="Did you mean centers"):
        fit(table, tmp_path / "other", centres=5, **more)


def test_a_large_table_is_stored_and_resumed(table, tmp_path, monkeypatch):
    given = {"label": "label", "group": "group", "scale": None} | GIVEN
    expected = fit(table, tmp_path / "held", **given)
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 100)
    monkeypatch.setattr(staging, "chunk_rows", lambda width: 30)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dlsrank.training.fit.fit_model", interrupt)
        fit(table, tmp_path / "stored", **given)
    monkeypatch.setattr(staging, "write_chunk", lambda *_: pytest.fail("written again"))
    resumed = fit(table, tmp_path / "stored", **given)
    np.testing.assert_allclose(resumed.coefficients, expected.coefficients, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_few_counted_pairs_order_their_items(seed, tmp_path):
    items = pd.DataFrame(np.eye(6)).add_prefix("is").assign(id=list("abcdef"))
    rows = [(*pair, 10) for pair in itertools.combinations("abcdef", 2)]
    pairs = pd.DataFrame(rows, columns=["winner", "loser", "count"])
    model = fit(items, tmp_path / "model", pairs=pairs, id="id", seed=seed)
    predict_table(model, items, tmp_path / "scores.csv")
    assert (np.diff(pd.read_csv(tmp_path / "scores.csv")["score"]) < -0.5).all()
    with pytest.raises(InputError, match=r"max.pairs"):
        fit(items, tmp_path / "other", max_pairs=0)


def test_a_group_may_be_spelled_with_or_without_a_point():
    X, y = np.arange(4.0)[:, None], [1, 2, 3, 4]
    mixed, plain = (Ranker(**GIVEN).fit(X, y, ["7", "7", last, last]) for last in ("7.0", "7"))
    assert np.array_equal(mixed.predict(X), plain.predict(X))


def test_pooled_texts_are_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr(column_stats, "_COMMONEST", 2)
    cities = ["Rome", "Oslo"] * 40 + ["Bern", "Riga", "Graz"]
    frame = pd.DataFrame({"city": cities, "size": np.arange(83) % 7, "y": np.arange(83) % 2})
    with pytest.warns(UserWarning, match="city has 5 texts"):
        Ranker(scale=None, **GIVEN).fit(frame[["city", "size"]], frame["y"])
    with pytest.warns(FitWarning, match="city has 5 texts"):
        fit(frame, tmp_path / "model", label="y", scale=None, **GIVEN)
