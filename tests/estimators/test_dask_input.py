"""A fit on Dask input leaves the rows on the workers, and `predict` is lazy."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dlsrank import KernelRegressor, PreferenceRanker, Ranker
from dlsrank.blocks import byte_count
from dlsrank.cluster import memory, tasks
from dlsrank.errors import InputError
from dlsrank.rows import Rows
from dlsrank.training import plan

GIVEN = {"kernel": "gaussian", "bandwidth": 2.0, "regularization": 1e-3, "scale": None}
X = np.random.default_rng(0).normal(size=(20_000, 4))
Y = np.sin(X[:, 0]) + X[:, 1]


def bytes_of_rows(result):
    if isinstance(result, Rows):
        return byte_count(result)
    return sum(map(bytes_of_rows, result)) if isinstance(result, list | tuple) else 0


@pytest.mark.parametrize("groups", [None, np.arange(len(X)) % 2000])
def test_only_a_sample_reaches_the_coordinator(groups, client, monkeypatch):
    monkeypatch.setattr(plan, "SEARCH_ROWS", 1000)
    ranker, fetched, gather = Ranker(centers=10, **GIVEN), [], tasks.gather
    with tasks.in_line():
        expected = ranker.fit(X, Y, groups).predict(X[:50])

    def watched(*arguments):
        fetched.append(bytes_of_rows(results := gather(*arguments)))
        return results

    monkeypatch.setattr(tasks, "gather", watched)
    monkeypatch.setattr("dlsrank.cluster.checks.roster_of", lambda _: pytest.fail("shared space"))
    ranker.fit(da.from_array(X, (7000, 4)), Y, groups)
    assert 0 < sum(fetched) < X.nbytes / 5
    np.testing.assert_allclose(ranker.predict(X[:50]), expected, atol=1e-4)


def test_a_frame_of_numbers_is_computed_once_for_its_head_and_once_for_its_rows():
    frame, computed = pd.DataFrame({"a": Y[:100], "b": Y[:100] > 0, "c": np.arange(100) % 3}), []
    lazy = dd.from_map(lambda _: computed.append(1) or frame, [0], meta=frame[:0])
    Ranker(centers=10, **GIVEN).fit(lazy, lazy["a"])
    assert len(computed) == 2


def test_dates_are_remembered_whatever_the_frames_meta_says():
    frame = pd.DataFrame({"day": pd.date_range("2022-02-01", periods=20).strftime("%d/%m/%Y")})
    lazy = dd.from_pandas(frame, 1).map_partitions(lambda rows: rows, meta={"day": "f8"})
    ranker = Ranker(**GIVEN).fit(lazy, np.arange(20))
    np.testing.assert_allclose(ranker.predict(frame[:5]), ranker.predict(frame)[:5])


def test_predict_is_lazy(no_compute):
    frame = pd.DataFrame(X[:100], columns=list("abcd"))
    ranker = Ranker(centers=10, **GIVEN).fit(frame, Y[:100])
    with no_compute():
        lazy = ranker.predict(dd.from_pandas(frame, 2)), ranker.predict(da.from_array(X[:100], 30))
    for scores in lazy:
        np.testing.assert_allclose(scores.compute(), ranker.predict(frame))


@pytest.mark.parametrize("estimator", [Ranker, KernelRegressor])
def test_an_array_that_cannot_fit_is_refused_unread(estimator, no_compute, monkeypatch):
    monkeypatch.setattr(memory, "process_limit", lambda: 10**9)
    with no_compute(), pytest.raises(InputError, match="would need"):
        estimator(centers=15_000).fit(da.from_array(X), Y)


def test_lazy_predict_refuses_the_wrong_columns_at_once(no_compute):
    frame = pd.DataFrame(X[:100], columns=list("abcd"))
    ranker, lazy = Ranker(centers=10, **GIVEN).fit(frame, Y[:100]), dd.from_pandas(frame, 2)
    with no_compute():
        with pytest.raises(InputError, match=r"lacks columns .*: c, d"):
            ranker.predict(lazy[["a", "b"]])
        with pytest.raises(InputError, match="X has 3 features, but Ranker is expecting 4"):
            ranker.predict(da.ones((5, 3)))


def test_a_dask_series_is_not_taken_for_a_dataframe():
    ranker = Ranker(centers=10, **GIVEN).fit(X[:100, :1], Y[:100])
    series = dd.from_pandas(pd.Series(X[:100, 0], name="a"), 2)
    with pytest.raises(InputError, match="two dimensions"):
        ranker.predict(series)
    with pytest.raises(InputError, match="two dimensions"):
        ranker.fit(series, Y[:100])


def test_a_missing_id_column_is_named():
    teams = dd.from_pandas(pd.DataFrame({"id": ["a", "b"], "pace": [2.0, 1.0]}), 1)
    games = pd.DataFrame({"winner": ["a"], "loser": ["b"]})
    with pytest.raises(InputError, match="id_column is 'team'"):
        PreferenceRanker(id_column="team").fit(teams, pairs=games)
