"""A loaded recommender has the settings that it was trained with."""

import json
import shutil

import numpy as np
import pytest

from dlsrank import Recommender
from dlsrank.estimators.recommender import run
from dlsrank.storage.store import create_store, open_store


def test_settings_come_back_from_save_and_from_a_run(ratings, results, tmp_path):
    few, settings = ratings[ratings.user < "007"], Recommender("time", np.float32(3), np.int64(7))
    settings.fit(few).save(tmp_path / "model.zarr")
    run(few, tmp_path / "out", holdout=0, by="time", relevant=3, seed=7)
    for saved in "model.zarr", "out":
        assert Recommender.load(tmp_path / saved).get_params() == settings.get_params()
    assert Recommender.load(results).get_params() == Recommender().get_params()


@pytest.mark.parametrize(
    ("change", "by", "relevant"),
    [
        ({"holdout": {"by": "time", "relevant": 3}}, "time", 3),
        ({"holdout": {"by": "time", "relevant": 3.875}}, "time", None),
        ({"holdout": {"by": "time", "relevant": 3}, "unmet": ["ndcg@10>1"]}, "random", None),
        ({"holdout": {"by": "time", "relevant": 3}, "ndcg@10": 2}, "random", None),
    ],
)
def test_a_store_without_settings_tells_what_it_can(results, tmp_path, change, by, relevant):
    store = open_store(results / "model.zarr")
    attributes = {k: v for k, v in store.attributes.items() if k not in ("aim", "least_liked")}
    attributes["rankers"]["lists"]["correction"]["settings"]["seed"] = 7
    with create_store(tmp_path / "model.zarr", store.kind) as writer:
        shutil.copytree(f"{store.url}/{store.generation}", writer.folder, dirs_exist_ok=True)
        writer.commit(attributes, store.parts.values())
    figures = json.loads((results / "metrics.json").read_text())
    figures["data"] |= {"minimum": 0.5, "maximum": 5}
    (tmp_path / "metrics.json").write_text(json.dumps(figures | change))
    assert Recommender.load(tmp_path).get_params() == Recommender(by, relevant, 7).get_params()
