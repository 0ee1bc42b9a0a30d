"""Stores of format 2 that took batches open whole, take more, and forget."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dlsrank
from dlsrank.recommend.model.stored import open_model
from dlsrank.storage.ratings import RatingsStore
from stored_events import events_of

SAMPLES = Path(__file__).parent / "updated-2"
LOG = pd.concat(
    pd.read_csv(SAMPLES / f"{day}.csv", sep=";") for day in ("log", "monday", "tuesday")
)
TODAY = pd.DataFrame({"buyer": [3, 99], "sku": [99, 1], "event": "purchase", "time": 1_800_000_000})


def expected(log):
    worth = log.event.map({"view": 1.0, "purchase": 7.0})
    return sorted(zip(log.buyer.astype(str), log.sku.astype(str), worth, log.time, strict=True))


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(SAMPLES, tmp_path / "copy"))


def test_a_model_gives_the_lists_that_it_gave():
    lists = dlsrank.Recommender.load(SAMPLES / "run").recommend(top=3)
    stored = pd.read_parquet(SAMPLES / "run/recommendations.parquet")
    pd.testing.assert_frame_equal(lists, stored, atol=1e-5)  # scores are sums in float32


@pytest.mark.parametrize(
    ("name", "add", "log_in"),
    [
        ("events.zarr", dlsrank.append, RatingsStore.open),
        ("run", dlsrank.update, lambda path: open_model(path).log),
    ],
)
def test_every_event_stays_through_a_batch_and_a_forgetting(copy, name, add, log_in):
    assert events_of(log_in(path := copy / name)) == expected(LOG)
    assert not add(path, copy / "tuesday.csv").is_new
    assert add(path, pd.concat([LOG[-5:], TODAY])).skipped == 5
    assert events_of(log_in(path)) == expected(whole := pd.concat([LOG, TODAY]))
    assert dlsrank.forget(path, 3).events == (whole.buyer == 3).sum()
    assert events_of(log_in(path)) == expected(whole[whole.buyer != 3])


def test_a_forgotten_user_leaves_an_old_report(copy):
    dlsrank.forget(copy / "run", "3")
    examples = json.loads((copy / "run/metrics.json").read_text())["examples"]
    assert not any("user" in example for example in examples)
    assert (copy / "run/report.html").read_text() != (SAMPLES / "run/report.html").read_text()
