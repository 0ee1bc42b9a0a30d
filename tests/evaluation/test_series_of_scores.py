"""Scores that stand beside a table, as a series."""

import dask.dataframe as dd
import pandas as pd
import pytest

import dlsrank


@pytest.mark.parametrize("held", [lambda own: own, lambda own: dd.from_pandas(own, 2)])
def test_a_series_is_a_ranking(held):
    rows, scores = pd.DataFrame({"label": [2, 1, 0]}), pd.Series([0.9, 0.1, 0.4])
    found = dlsrank.evaluate(held(rows), scores=held(scores))
    assert found["misranking"] == pytest.approx(1 / 3)
