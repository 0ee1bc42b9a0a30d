import numpy as np
import pandas as pd
import pytest

from dlsrank.datasets.ingest import as_store
from dlsrank.datasets.synth_ratings import synth_ratings
from dlsrank.datasets.taste_model import TasteModel


def test_full_size_has_the_shape_of_ml_25m():
    model = TasteModel.planted(25_000_095, seed=0)
    counts = model.user_counts
    assert (counts.sum(), len(counts), len(model.film_ids)) == (25_000_095, 162_541, 59_047)
    assert counts.min() == 20
    assert 20_000 < counts.max() < 33_000
    in_band = np.histogram(counts, [500, 1000, 1500, 5001, np.inf])[0]
    assert in_band[:2] == pytest.approx([6000, 1500], rel=0.1)
    assert 20 < in_band[3] < 100


@pytest.mark.parametrize("rows", [1, 19, 500, 20_000])
def test_exactly_the_rows_asked_for_and_no_pair_twice(tmp_path, rows):
    synth_ratings(tmp_path / "r.csv", rows)
    frame = pd.read_csv(tmp_path / "r.csv")
    assert len(frame.drop_duplicates(["user", "item"])) == len(frame) == rows
    assert set(frame.rating) <= set(np.arange(1, 11) / 2)


def test_every_format_holds_the_same_ratings_for_a_seed(cli, tmp_path):
    def made(name, seed=0):
        options = ("--rows", 2000, "--seed", seed, "--out", tmp_path / name)
        assert cli("synth", "ratings", *options).code == 0
        return as_store(tmp_path / name, tmp_path / f"{name}-store")

    assert (
        made("r.csv").fingerprint == made("r.parquet").fingerprint != made("s.csv", 1).fingerprint
    )
    folder, store = made("folder"), made("r.zarr")
    assert folder.fingerprint == store.fingerprint
    assert store.summary.titles == store.n_items


def test_there_is_taste_to_learn_beyond_the_biases():
    """Users who agree on half of the films agree on the other half."""
    frame = next(TasteModel.planted(40_000, seed=0).batches()).to_pandas()
    for name in ("item", "user"):
        frame["rating"] -= frame.groupby(name).rating.transform("mean")
    matrix = frame.pivot(index="user", columns="item", values="rating").fillna(0).to_numpy()
    pairs = np.triu_indices(len(matrix), 1)
    agreements = [(half @ half.T)[pairs] for half in (matrix[:, ::2], matrix[:, 1::2])]
    assert np.corrcoef(agreements)[0, 1] > 0.1
