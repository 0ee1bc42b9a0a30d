"""Batches that overlap, and batches that pile up."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank.datasets.log import builder, merging
from dlsrank.recommend.model.stored import open_model
from dlsrank.storage import paths
from dlsrank.storage.ratings import RatingsStore
from stored_events import events_of

DAY = 86_400


def orders(*rows):
    """Each is a user, an item and a day of January, like "ax1"."""
    cells = [(user, item, 1, f"2024-01-0{day}") for user, item, day in rows]
    return pd.DataFrame(cells, columns=["user", "item", "quantity", "date"])


def purchases(seed, rows, day=0):
    draw = np.random.default_rng([seed, day])
    ids = {
        "user": draw.integers(40 + 3 * day, size=rows),
        "item": draw.integers(20 + day, size=rows),
    }
    times = 1_700_000_000 + DAY * day + np.sort(draw.choice(DAY, rows, replace=False))
    return pd.DataFrame(ids | {"quantity": draw.integers(1, 4, rows), "time": times})


def rows_of(log):
    return sorted(log.astype({"user": str, "item": str}).itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("batch", "skipped"),
    [
        ("cy3 az4", 1),  # it starts with the log's last row
        ("bz3 ax3", 0),  # a second purchase among the afternoon's
        ("dx3 ax3 bz3 dy3 cy3 bx3 cx3", 4),  # the whole day again, in any order
        ("bz3 cy3 dx3 bx3", 2),  # a stretch, new rows, and a second purchase
        ("dx3 cy3 bz3", 2),  # the same, newest first
        ("bz3 dx3 cy3", 0),
        ("by2 bx3 cx3 bz3 cy3 cy3", 5),  # each stored row is repeated only once
    ],
)
def test_with_dates_only_a_stretch_of_the_log_is_skipped(tmp_path, batch, skipped):
    dlsrank.ingest(orders("ax1", "ay2", "by2", "bx3", "cx3", "bz3", "cy3"), tmp_path / "s")
    added = dlsrank.append(tmp_path / "s", rows := orders(*batch.split()))
    assert added.skipped == skipped and f"has them: {skipped}." in added.lines()[-1]
    assert len(events_of(added.store)) == added.store.summary.events == 7 + len(rows) - skipped


def test_without_times_only_the_whole_log_or_a_whole_batch_is_skipped(tmp_path):
    log = orders("ax1", "ay1", "by1").drop(columns="date")
    dlsrank.ingest(log, store := tmp_path / "s")
    dlsrank.append(store, log[:0], items=pd.DataFrame({"item": ["x"], "title": "X"}))
    grown = pd.concat([log, log[:1], log[:1].assign(user="c")])
    outcomes = [dlsrank.append(store, batch) for batch in (log[:1], log[:1], log, grown)]
    assert [(added.rows, added.skipped) for added in outcomes] == [(1, 0), (0, 1), (0, 3), (1, 4)]


def test_a_later_batch_reads_no_earlier_event(tmp_path, monkeypatch):
    dlsrank.ingest(purchases(0, 300), store := tmp_path / "s")
    dlsrank.append(store, monday := purchases(0, 30, day=1))
    read, read_bytes = [], paths.read_bytes
    monkeypatch.setattr(paths, "read_bytes", lambda url: read.append(url) or read_bytes(url))
    lines = dlsrank.append(store, pd.concat([monday[-3:], purchases(0, 30, day=2)])).lines()
    assert "has them: 3." in lines[-1] and not [
        url for url in read if "/s/" in url and "chunk" in url
    ]


def test_daily_batches_leave_few_files_and_every_event(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "CHUNK_RATINGS", 150)
    monkeypatch.setattr(merging, "MOST_UNMERGED", 2)
    days = [purchases(1, 25 if day else 300, day) for day in range(9)]
    dlsrank.ingest(days[0], store := tmp_path / "s")
    dlsrank.run(days[0], run := tmp_path / "run", holdout=0)
    model, reader, files = dlsrank.Recommender.load(run), RatingsStore.open(store), []
    for yesterday, today in pairwise(days):
        batch = pd.concat([yesterday[-4:], today])
        dlsrank.append(store, batch)
        dlsrank.update(run, batch, all_lists=True)
        model.update(batch)
        files.append(len(list(run.rglob("*"))))
    for log in (RatingsStore.open(store), open_model(run).log, model.model_.log):
        assert events_of(log) == rows_of(pd.concat(days))
        assert len(log.layout.added) <= 3 and log.layout.added_rows <= 100  # the rest were folded
    assert events_of(reader) == rows_of(days[0]) and files[-1] < 1.3 * files[1]
    written = pd.read_parquet(run / "recommendations.parquet")
    pd.testing.assert_frame_equal(model.recommend().astype(written.dtypes), written)


def test_a_user_is_never_shown_what_they_saw_and_did_not_rate():
    rated = purchases(2, 300).rename(columns={"quantity": "rating"}).drop(columns="time")
    seen = pd.DataFrame({"user": 99, "item": [*range(10), 77], "rating": np.nan})
    later = pd.DataFrame({"user": [1], "item": [77], "rating": 3})
    for model in (
        dlsrank.Recommender().fit(pd.concat([rated, seen])).update(later),
        dlsrank.Recommender().fit(rated).update(pd.concat([seen, rated[:1]])).update(later),
    ):
        assert set(model.recommend(99, top=30)["item"]) == set(range(10, 20))
