"""Released stores that took batches open whole, take more, and forget."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dlsrank
from dlsrank.recommend.model.stored import open_model
from dlsrank.storage.ratings import RatingsStore
from stored_events import events_of

HERE = Path(__file__).parent
DAYS = (HERE / f"updated-2/{day}.csv" for day in ("log", "monday", "tuesday"))
LOG = pd.concat(pd.read_csv(day, sep=";") for day in DAYS)  # every format's sample has this log
TODAY = pd.DataFrame({"buyer": [3, 99], "sku": [99, 1], "event": "purchase", "time": 1_800_000_000})


def expected(log):
    worth = log.event.map({"view": 1.0, "purchase": 7.0})
    return sorted(zip(log.buyer.astype(str), log.sku.astype(str), worth, log.time, strict=True))


def folders(*patterns):
    return sorted(folder.name for pattern in patterns for folder in HERE.glob(pattern))


@pytest.fixture(params=folders("updated-*"))
def samples(request):
    return HERE / request.param


@pytest.fixture
def copy(samples, tmp_path):
    return Path(shutil.copytree(samples, tmp_path / "copy"))


@pytest.mark.parametrize("name", folders("updated-*", "live-*"))
def test_a_model_gives_the_lists_that_it_gave(name):
    lists = dlsrank.Recommender.load(HERE / name / "run").recommend(top=3)
    stored = pd.read_parquet(HERE / name / "run/recommendations.parquet")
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


def test_a_forgotten_user_leaves_an_old_report(copy, samples):
    dlsrank.forget(copy / "run", "3")
    examples = json.loads((copy / "run/metrics.json").read_text())["examples"]
    assert not any("user" in example for example in examples)
    assert (copy / "run/report.html").read_text() != (samples / "run/report.html").read_text()


@pytest.mark.parametrize("name", folders("live-*"))
def test_a_live_model_takes_another_day(name, tmp_path):
    copy = Path(shutil.copytree(HERE / name / "run", tmp_path / "run"))
    dlsrank.update(copy, pd.DataFrame({"user": range(20), "item": 99, "time": "2024-01-26"}))
    assert "99" in set(pd.read_parquet(copy / "fallback.parquet")["item"])


@pytest.mark.parametrize("name", folders("live-*"))
def test_a_model_of_clicks_gives_the_scores_that_it_gave(name):
    model = dlsrank.Ranker.load(HERE / name / "clicks.zarr")
    scores = model.predict(pd.read_csv(HERE / name / "clicks.csv"))
    assert scores == pytest.approx(
        pd.read_csv(HERE / name / "scores.csv")["score"].values, abs=1e-4
    )
    assert list(model.position_effects_.index) == [1, 2, 3, 4]
