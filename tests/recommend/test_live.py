"""A live model: its period and clock, the signals that follow a log, and training on snapshots."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dlsrank import Recommender, update
from dlsrank.errors import InputError
from dlsrank.recommend.fitting import snapshots, stages
from dlsrank.recommend.periods import DAY, HOUR, Clock, Timeline, duration_seconds, usual_period
from dlsrank.recommend.signals import live_vectors, recency
from dlsrank.storage.store import open_store

START = 1_704_067_200  # a midnight


@pytest.fixture(scope="module")
def feed():
    """Four articles come each day, and are mostly read within two. Each is for half the users."""
    random, born, rows = np.random.default_rng(0), np.arange(160) // 4, []
    for day in range(40):
        for user in random.integers(60 + day, size=80):
            chances = (born <= day) * (0.5 ** np.abs(day - born) + 0.002)
            chances *= np.where(np.arange(160) % 2 == user % 2, 1, 0.1)
            item = random.choice(160, p=chances / chances.sum())
            rows.append((user, item, START + day * 86_400 + random.integers(86_400), day))
    events = pd.DataFrame(rows, columns=["user", "item", "time", "day"]).sort_values("time")
    return events.drop_duplicates(["user", "item"])


def days(feed, start, stop):
    return feed[feed.day.between(start, stop - 1)].drop(columns="day")


@pytest.fixture(scope="module")
def trained(feed):
    return Recommender().fit(days(feed, 0, 36)).model_


def updated(trained, *batches):
    model = Recommender()
    model.model_ = trained
    for batch in batches:
        model.update(batch)
    return model


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("1d", DAY), ("6H", 6 * HOUR), ("1.5 w", 10.5 * DAY), (timedelta(minutes=2), 120), (5, 5)],
)
def test_durations(given, seconds):
    assert duration_seconds(given, "--every") == seconds


@pytest.mark.parametrize("given", ["daily", "0d", "1m", "7", -1, np.nan])
def test_other_durations_are_refused(given):
    with pytest.raises(InputError, match="every takes a length of time"):
        duration_seconds(given, "--every")


@pytest.mark.parametrize(
    ("length", "events", "step", "period"),
    [
        (200, 40_000, 1, DAY),
        (3000, 30_000, 1, 7 * DAY),
        (3000, 4000, 1, 28 * DAY),
        (3, 40_000, 1, 6 * HOUR),
        (700, 10**6, 7 * DAY, 7 * DAY),
    ],
)
def test_the_period_is_a_day_unless_the_log_is_short_or_sparse(length, events, step, period):
    times = np.linspace(0, length * DAY, 4000) // step * step
    assert usual_period(START + times, events) == period
    times[-40:] += 365 * DAY
    assert usual_period(START + times, events) == period


def test_a_log_with_real_times_is_live_and_other_data_is_not(feed):
    events = days(feed, 0, 10)
    visits = events.assign(user=events.user + 1000 * (events.time // 86_400), item=events.item % 9)
    frames = {
        "date": [events],
        "time": [visits.assign(time=visits.time // 86_400 * 86_400 + visits.time % 600)],
        "random": [
            events.assign(rating=events.item % 5 + 1),
            events.assign(time=events.groupby("user").cumcount()),
            events.assign(time=START),
        ],
    }
    for by, alike in frames.items():
        assert [Recommender().fit(frame).model_.objective.by for frame in alike] == [by] * len(
            alike
        )


def test_the_clock_waits_for_a_second_batch_after_a_long_gap():
    night = np.linspace(0.01, 0.99, 100) * DAY
    clock = Clock(0.0).after(np.append(night, 300 * DAY), DAY)
    assert 0.9 * DAY < clock.now < DAY and clock.doubted is None
    assert clock.after(night - 30 * DAY, DAY) == clock
    for odd in night + 400 * DAY, night[:1] + 3 * DAY:
        waiting = clock.after(odd, DAY)
        assert waiting.now == clock.now
        assert waiting.after(night + DAY, DAY) == clock.after(night + DAY, DAY)
    resumed = clock.after(night + 20 * DAY, DAY).after(night + 21 * DAY, DAY)
    assert 21.9 * DAY < resumed.now < 22 * DAY


def test_a_log_ends_before_a_misdated_batch_but_after_a_break():
    log = np.linspace(0, 60 * DAY, 6000)
    for later, end in (log[:100] + 400 * DAY, 60), (log[:400] + 72 * DAY, 76), ([1e9, 2e9], 60):
        assert round(Clock.of(Timeline.of(np.append(log, later), DAY), DAY).now / DAY) == end


def test_trends_and_ages_after_updates_are_those_of_all_events(feed, trained):
    again = days(feed, 30, 31).assign(time=lambda rows: rows.time + 6 * 86_400)
    model = updated(trained, pd.concat([days(feed, 36, 37), again]), days(feed, 37, 38)).model_
    signal, now = model.scorer.signals.by_name["recency"], model.scorer.stats.last_time
    events = pd.concat([days(feed, 0, 38), again])
    pairs = events.groupby(["user", "item"], as_index=False).time.max()
    codes = model.item_codes(np.unique(pairs.item).astype(str).tolist())
    for sums, half_life in zip(signal.sums.T, recency.HALF_LIVES, strict=True):
        weights = 0.5 ** ((now - pairs.time).clip(0) / DAY / half_life)
        assert_allclose(sums[codes], weights.groupby(pairs.item).sum(), rtol=0.03, atol=0.01)
    firsts = events.groupby("item").time.min()
    assert_allclose(signal.firsts[codes], firsts, rtol=0)
    assert_allclose(signal.exposures[codes], [(events.time >= first).sum() for first in firsts])


def test_a_new_item_has_the_vector_of_its_users(feed, trained):
    now, known = trained.scorer.stats.last_time, days(feed, 0, 36)
    batch = pd.DataFrame({"user": [3, 5], "item": 999, "time": int(now) - np.array([0, 86_400])})
    model = updated(trained, batch).model_
    signal, vectors = model.scorer.signals.by_name["live_vectors"], []
    for user in batch.user:
        items = model.item_codes(known.item[known.user == user].astype(str).tolist())
        assert model.history(model.users.of([str(user)])[0]).rated.weights.std() == 0
        vectors.append([*(total := signal.factors[items].sum(axis=0)) / np.linalg.norm(total), 1])
    weights = 0.5 ** (np.array([0, 1]) / live_vectors.HALF_LIVES[:, None])
    assert_allclose(signal.sums[:, model.item_codes(["999"])[0]], weights @ vectors, atol=1e-4)


def test_items_that_updates_bring_lead_the_lists_of_their_audience(feed, trained):
    lists = updated(trained, days(feed, 36, 37), days(feed, 37, 38)).recommend([*range(60), -1], 1)
    assert (lists.item // 4 >= 36).mean() > 0.9 and lists.item.iloc[-1] // 4 >= 36
    assert (lists.item % 2 == lists.user % 2).mean() > 0.8


@pytest.mark.parametrize("size", [1, 60])
def test_a_misdated_batch_spoils_no_later_night_or_training(feed, trained, size):
    odd = days(feed, 5, 6)[:size].assign(user=777, time=lambda rows: rows.time + 400 * 86_400)
    nights = days(feed, 36, 37), days(feed, 37, 38)
    for model in (
        updated(trained, odd, *nights),
        Recommender().fit(pd.concat([days(feed, 0, 38), odd])),
    ):
        assert START + 37.8 * DAY < model.model_.scorer.stats.last_time < START + 38 * DAY
        assert (model.recommend(range(60), 1).item // 4 >= 35).mean() > 0.9


def test_a_training_on_the_first_night_after_a_break_follows_that_night(feed):
    resumed = days(feed, 39, 40).assign(time=lambda rows: rows.time + 10 * 86_400)
    lists = Recommender().fit(pd.concat([days(feed, 0, 30), resumed])).recommend(range(60), 1)
    assert (lists.item // 4 >= 36).mean() > 0.5


def test_no_snapshot_knows_its_future(feed, monkeypatch):
    """Events of the last three days change, and the inputs up to their first period do not."""
    events, seen, draw = days(feed, 0, 20), [], snapshots.examples_of

    def spy(kept, held, signals, least_liked):
        items, inputs = signals.list_inputs(signals.stats.encoder.histories(kept))
        seen[-1].append((items.items, inputs.values))
        return draw(kept, held, signals, least_liked)

    monkeypatch.setattr(snapshots, "examples_of", spy)
    is_late = events.time > events.time.max() - 3 * 86_400 + 600
    shuffled = events.item.copy()
    shuffled[is_late] = events.item[is_late].to_numpy()[::-1]
    for log in events, events.assign(item=shuffled):
        seen.append([])
        Recommender().fit(log, repeats="latest")
    is_same = [np.array_equal(a[1], b[1]) for a, b in zip(*seen, strict=True)]
    assert len(is_same) > 5 and all(is_same[:-2]) and not any(is_same[-2:])


def test_large_data_takes_the_same_snapshots_in_several_tasks(feed, trained, monkeypatch):
    monkeypatch.setattr("dlsrank.datasets.log.builder.SMALL_CHUNK_RATINGS", 500)
    monkeypatch.setattr(stages, "shard_count", lambda _: 2)
    model = Recommender().fit(days(feed, 0, 36))
    assert model.model_.log.n_chunks > 1
    ours, whole = (own.recommend(top=3)[["user", "item"]] for own in (model, updated(trained)))
    assert len(ours.merge(whole)) > 0.85 * len(whole)


def test_an_update_stores_only_the_arrays_that_changed(feed, trained, tmp_path):
    updated(trained).save(path := tmp_path / "model.zarr")
    for day in 36, 37:
        update(path, days(feed, day, day + 1))
    parts = open_store(path).parts
    later = {(name.partition(".")[0], *parts[name].names) for name in parts if "." in name}
    assert ("signal-live_vectors", "sums") in later
    assert not {"signal-local_ridge", "signal-ease", "lists"} & {name for name, *_ in later}
    expected = updated(trained, days(feed, 36, 37), days(feed, 37, 38)).recommend()
    pd.testing.assert_frame_equal(Recommender.load(path).recommend(), expected)
