"""What users stored with any release still opens, whole, and means the same."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dlsrank import Ranker, Recommender
from dlsrank.datasets.table import open_table_store

HERE = Path(__file__).parent
FORMATS = sorted(int(folder.name.removeprefix("format-")) for folder in HERE.glob("format-*"))


@pytest.fixture(params=FORMATS)
def samples(request):
    return HERE / f"format-{request.param}"


def test_ratings(samples, cli, tmp_path):
    assert cli("ingest", samples / "ratings.zarr", "--out", tmp_path / "back.csv").code == 0
    back, given = (pd.read_csv(file) for file in (tmp_path / "back.csv", samples / "ratings.csv"))
    assert sorted(back.values.tolist()) == sorted(given.values.tolist())


def test_table(samples):
    (chunk,) = open_table_store(samples / "table.zarr").chunks
    rows = chunk.load()
    assert rows.features.shape == (30, 2) and list(rows.groups) == list(np.arange(30) // 5 + 1)


def test_model(samples):
    scores = Ranker.load(samples / "model.zarr").predict(pd.read_csv(samples / "rows.csv"))
    np.testing.assert_allclose(scores, pd.read_csv(samples / "scores.csv")["score"], atol=1e-6)


@pytest.mark.parametrize("number", FORMATS[1:])
def test_recommender(number):
    samples = HERE / f"format-{number}"
    lists = Recommender.load(samples / "recommender.zarr").recommend(top=3)
    written = pd.read_parquet(samples / "recommendations.parquet")
    pd.testing.assert_frame_equal(lists.drop(columns="score"), written.drop(columns="score"))
    np.testing.assert_allclose(lists["score"], written["score"], atol=1e-5)
