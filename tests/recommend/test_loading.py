"""A loaded recommender has the settings that it was trained with."""

import numpy as np

from dlsrank import Recommender
from dlsrank.estimators.recommender import run


def test_settings_come_back_from_save_and_from_a_run(ratings, results, tmp_path):
    few = ratings[ratings.user < "007"]
    settings = Recommender("time", np.float32(3), np.int64(7), np.True_)
    settings.fit(few).save(tmp_path / "model.zarr")
    run(few, tmp_path / "out", holdout=0, by="time", relevant=3, seed=7, include_seen=True)
    for saved in "model.zarr", "out":
        assert Recommender.load(tmp_path / saved).get_params() == settings.get_params()
    assert Recommender.load(results).get_params() == Recommender().get_params()
