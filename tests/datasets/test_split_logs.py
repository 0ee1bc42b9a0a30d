import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank import prepare
from dlsrank.datasets.log.dated import DatedLog
from dlsrank.datasets.options import IngestOptions
from dlsrank.storage.folders import output_folder
from dlsrank.storage.ratings import RatingsStore

START, CUT, END = (1_600_000_000 + 3600 * hours for hours in (0, 12, 20))
PAIR = ["user", "item"]
LIMITS = {"min_user_ratings": 3, "min_item_ratings": 3}


def events(seed, value, start=START, stop=END, rows=600):
    """Skewed, with baskets, repeats and returns. A pair has one row per instant."""
    rng = np.random.default_rng(seed)
    users, items = (40 * rng.random((2, rows)) ** 2).astype(int).astype(str)
    log = {
        "user": users,
        "item": items,
        value: rng.integers(-2 if value == "count" else 1, 6, rows).astype(float),
        "time": rng.choice(np.arange(start, stop, 3600), rows),
    }
    return pd.DataFrame(log).drop_duplicates([*PAIR, "time"])


def with_another_future(log, seed):
    """Of the events from the cut on, some are changed and some deleted, and others are added."""
    rng, value = np.random.default_rng(seed), log.columns[2]
    future = log[log.time >= CUT].sample(frac=0.6, random_state=seed)
    changed = future.assign(**{name: rng.permutation(future[name]) for name in ("item", value)})
    added = events(seed, value, CUT).replace({"user": {"7": "new"}, "item": {"7": "new"}})
    return pd.concat([log[log.time < CUT], changed, added]).sample(frac=1, random_state=seed)


def rows_of(frame):
    return sorted(frame.itertuples(index=False, name=None))


def plain_training(log, min_rating=-np.inf, min_user_ratings=1, min_item_ratings=1):
    past, value = log[log.time < CUT], log.columns[2]
    if value == "rating":
        past = past.sort_values("time").drop_duplicates(PAIR, keep="last")
    past = past[past.groupby(PAIR)[value].transform("sum") >= min_rating]
    while True:
        users = past.groupby("user").item.transform("nunique") >= min_user_ratings
        items = past.groupby("item").user.transform("nunique") >= min_item_ratings
        if (users & items).all():
            return past
        past = past[users & items]


@pytest.mark.parametrize("filters", [{}, LIMITS | {"min_rating": 2}], ids=["all", "filtered"])
@pytest.mark.parametrize("value", ["count", "rating"])
def test_the_future_never_changes_the_training_file(value, filters, tmp_path):
    log = events(0, value)
    expected = plain_training(log, **filters)
    assert len(expected) > 30
    for variant in log, with_another_future(log, 1):
        dlsrank.split(variant, tmp_path, date=CUT, overwrite=True, **filters)
        train, test = (pd.read_parquet(tmp_path / f"{part}.parquet") for part in ("train", "test"))
        assert (train.columns[2], rows_of(train)) == (value, rows_of(expected))
        assert test.time.min() >= CUT
        assert set(test.user) <= set(train.user)
        assert (set(test.item) <= set(train.item)) == bool(filters)


@pytest.mark.parametrize("value", ["count", "rating"])
@pytest.mark.parametrize("seed", range(5))
def test_the_future_never_changes_the_training_frame(value, seed):
    log = events(seed, value)
    core = plain_training(log, **LIMITS)
    for variant in log, with_another_future(log, seed + 10):
        train, _ = prepare.split(variant, date=CUT)
        assert rows_of(train) == rows_of(log[log.time < CUT])
        kept = prepare.k_core(train, **LIMITS)
        assert set(rows_of(kept[PAIR])) == set(rows_of(core[PAIR]))


@pytest.mark.parametrize("by", ["random", "time"])
def test_a_summed_log_is_split_as_its_frame_is(by, tmp_path):
    log = events(0, "count")
    log.rename(columns={"count": "Quantity"}).to_csv(tmp_path / "log.csv", index=False)
    dlsrank.split(tmp_path / "log.csv", tmp_path / "out", by=by)
    lazy = prepare.split(dlsrank.read_ratings(tmp_path / "log.csv"), by=by)
    for name, rows, frame in zip(("train", "test"), prepare.split(log, by=by), lazy, strict=True):
        assert rows_of(pd.read_parquet(tmp_path / f"out/{name}.parquet")) == rows_of(rows)
        assert rows_of(frame[[*PAIR, "count"]].compute()) == rows_of(rows[[*PAIR, "count"]])


def test_the_files_of_a_split_read_back_as_the_same_store(tmp_path):
    log = events(0, "count").rename(columns={"count": "plays"})
    dlsrank.split(log, tmp_path / "out")
    dlsrank.ingest(log, tmp_path / "log.zarr")
    dlsrank.ingest(str(tmp_path / "out/*.parquet"), tmp_path / "parts.zarr")
    first, second = (RatingsStore.open(tmp_path / name) for name in ("log.zarr", "parts.zarr"))
    assert second.summed
    assert first.fingerprint == second.fingerprint


def test_too_few_baskets_are_reported_with_advice_that_works(cli, tmp_path):
    log, file = events(0, "count"), tmp_path / "log.csv"
    split = "split", file, "--out", tmp_path / "out", "--overwrite"
    log.assign(time=log.time.where(log.user == "1", START)).to_csv(file, index=False)
    assert "too little to measure" in cli(*split, "--by", "time").out
    log.assign(time=START).to_csv(file, index=False)
    refused = cli(*split)
    assert (refused.code, "--time-column none" in refused.err) == (2, True)
    assert cli(*split, "--time-column", "none", "--json").json["warning"] is None


def test_appended_events_are_split_with_the_earlier_ones(cli, tmp_path):
    log, store = events(0, "count"), tmp_path / "log.zarr"
    dlsrank.ingest(log[::2], store)
    log[1::2].to_csv(tmp_path / "more.csv", index=False)
    assert cli("ingest", tmp_path / "more.csv", "--out", store, "--append", "--json").json[
        "appended"
    ]
    dlsrank.split(store, tmp_path / "out")
    assert rows_of(pd.read_parquet(tmp_path / "out/test.parquet")) == rows_of(prepare.split(log)[1])


def test_baskets_are_not_split_because_their_dates_are_unclear(cli, tmp_path):
    log, file = events(0, "count"), tmp_path / "log.csv"
    log.assign(time=[f"0{1 + time // 3600 % 9}/10/2020" for time in log.time]).to_csv(file)
    refused = cli("split", file, "--out", tmp_path / "out")
    assert (refused.code, "--time-format" in refused.err) == (2, True)
    assert cli("split", file, "--out", tmp_path / "out", "--time-format", "%d/%m/%Y").code == 0


def test_the_past_of_a_log_has_its_undated_ratings_as_a_split_does(tmp_path):
    log = events(0, "rating").drop_duplicates(PAIR)
    log["time"] = log.time.mask(np.arange(len(log)) % 10 == 0)
    dlsrank.ingest(log, tmp_path / "log.zarr")
    whole = RatingsStore.open(tmp_path / "log.zarr")
    with output_folder(tmp_path / "out", "split", []) as folder:
        dated = DatedLog(log, IngestOptions(), whole, folder.workspace)
        past = dated.before(np.array([CUT]), 0, folder.workspace)
        assert past.summary.ratings == len(prepare.split(log, date=CUT)[0])
