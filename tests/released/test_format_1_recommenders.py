"""A recommender of format 1 is learned again from the histories that it holds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from dlsrank import Recommender
from dlsrank.storage.parts import write_part
from dlsrank.storage.store import FORMAT_VERSION, _checksum, open_store

SAMPLES = Path(__file__).parent / "format-1"
RATINGS = pd.read_csv(SAMPLES / "ratings.csv", dtype={"user": str, "item": str})


@pytest.fixture(scope="module")
def loaded():
    return Recommender.load(SAMPLES / "recommender.zarr")


def altered(folder, parts=(), **attributes):
    """A copy of the sample in which these parts and attributes are replaced."""
    path = shutil.copytree(SAMPLES / "recommender.zarr", folder / "model.zarr")
    manifest = json.loads((path / "zarr.json").read_text())
    own = manifest["attributes"]["dlsrank"]
    own["attributes"] |= attributes
    for name in parts:
        shutil.rmtree(url := path / own["generation"] / name)
        own["parts"][name] = write_part(str(url), parts[name]).checksums
    del own["checksum"]
    own["checksum"] = _checksum(own)
    (path / "zarr.json").write_text(json.dumps(manifest))
    return path


def test_users_keep_their_ratings_in_order(loaded):
    model = loaded.model_
    assert sorted(model.user_ids.to_pylist()) == sorted(set(RATINGS.user))
    assert set(model.catalogue["item"].to_pylist()) == set(RATINGS.item)
    for code, user in enumerate(model.user_ids.to_pylist()):
        history, given = model.history(code), RATINGS[RATINGS.user == user].set_index("item")
        found = given.loc[model.names(history.rated.items)["item"].to_pylist()]
        assert found.time.tolist() == sorted(given.time)
        assert history.ratings.tolist() == found.rating.tolist()


def test_it_recommends_much_as_it_did(loaded):
    lists, written = loaded.recommend(), pd.read_parquet(SAMPLES / "recommendations.parquet")
    assert list(lists) == list(written) and (lists.groupby("user").size() == 10).all()
    assert lists.merge(RATINGS, on=["user", "item"]).empty
    assert len(lists.merge(written, on=["user", "item"])) >= 0.6 * len(written)
    assert np.isfinite(loaded.rerank(RATINGS).score).all()


def test_saved_again_it_is_of_todays_format(loaded, tmp_path):
    loaded.save(tmp_path / "new.zarr")
    assert open_store(tmp_path / "new.zarr").format == FORMAT_VERSION
    assert_frame_equal(Recommender.load(tmp_path / "new.zarr").recommend(), loaded.recommend())


def test_titles_and_rules_stay_and_the_store_is_untouched(cli, tmp_path):
    parts = open_store(SAMPLES / "recommender.zarr").parts
    catalogue, index = parts["catalogue"].read(), parts["index"].read()
    ids = catalogue["item"].tolist()
    catalogue["title"] = np.array(["", *(f"Film {item}" for item in ids[1:])])
    index["allowed"] = index["allowed"] & (np.arange(len(ids) + 1) % 2 == 0)
    path = altered(tmp_path, {"catalogue": catalogue, "index": index})
    before = (path / "zarr.json").read_bytes()
    outcome = cli("recommend", path, "--user", 1, "--top", 500, "--json")
    titles = {entry["item"]: entry["title"] for entry in outcome.json["items"]}
    unseen = set(ids[::2]) - set(RATINGS.item[RATINGS.user == "1"])
    assert titles == {item: None if item == ids[0] else f"Film {item}" for item in unseen}
    assert "learned again" in outcome.err and (path / "zarr.json").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "by", "relevant"),
    [
        ({"holdout": {"by": "time", "relevant": 3}}, "time", 3),
        ({"holdout": {"by": "time", "relevant": 3.875}}, "time", None),
        ({"holdout": {"by": "time", "relevant": 3}, "unmet": ["ndcg@10>1"]}, "random", None),
        ({"holdout": {"by": "time", "relevant": 3}, "ndcg@10": 2}, "random", None),
    ],
)
def test_settings_are_recovered_from_the_run_that_wrote_it(tmp_path, change, by, relevant):
    figures, rankers = {"ndcg@10": 0.3}, {"lists": {"correction": {"settings": {"seed": 7}}}}
    altered(tmp_path, figures=figures, rankers=rankers)
    run = figures | {"unmet": [], "data": {"minimum": 0.5, "maximum": 5, "mean": 3.5}}
    (tmp_path / "metrics.json").write_text(json.dumps(run | change))
    loaded = Recommender.load(tmp_path)
    assert loaded.get_params() == Recommender(by, relevant, 7).get_params()
    assert loaded.model_.figures == figures
