"""Audiences: their scores against plain references, every kind of model, and the command."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import dlsrank
from dlsrank import Recommender, audience
from dlsrank.cluster.tasks import in_line
from dlsrank.errors import InputError
from dlsrank.recommend.audience_activity import _PRIOR, Activity
from dlsrank.recommend.model.stored import open_model
from dlsrank.sparse.links import Links

DAY, START, ITEMS = 86_400, 1_704_067_200, list(range(40))


@pytest.fixture(scope="module")
def shop():
    """Users buy at steady rates, mostly items of their own parity. Every fifth leaves halfway."""
    random, rows = np.random.default_rng(0), []
    for user in range(200):
        chances = np.where(np.arange(40) % 2 == user % 2, 8, 1) / 180
        days = 120 if user % 5 else 60
        times = random.integers(days * DAY, size=random.poisson(days * (1 + user % 7) / 25))
        items = random.choice(40, len(times), p=chances)
        rows += zip([user] * len(times), items, START + times, strict=True)
    events = pd.DataFrame(rows, columns=["user", "item", "time"])
    return events[events.time < START + 100 * DAY], events[events.time >= START + 100 * DAY]


@pytest.fixture(scope="module")
def live(shop):
    return Recommender("date", include_seen=True, every="1d").fit(shop[0])


def all_events(model):
    (group,) = model.groups(np.arange(model.log.n_users))
    return group.read()


def scores(frame):
    return frame.set_index(["item", "user"]).score.sort_index()


def assert_is_softmax_times(model, activity):
    """With so few items, a list holds all that a user could choose."""
    lists = model.recommend(top=len(ITEMS))
    shares = np.exp(lists.score) / np.exp(lists.score).groupby(lists.user).transform("sum")
    expected = lists.assign(score=1 - np.exp(-shares * lists.user.map(activity)))
    found = audience(model, ITEMS, 10**12)
    assert scores(found).index.equals(scores(expected).index)
    assert_allclose(scores(found), scores(expected), rtol=1e-3)
    assert found.item.is_monotonic_increasing
    assert (found["rank"] == found.groupby("item").cumcount() + 1).all()
    assert (found.groupby("item").score.diff().dropna() <= 0).all()


def test_without_dates_activity_follows_the_objective(shop):
    pairs = shop[0].drop_duplicates(["user", "item"])
    stars = pairs[["user", "item"]].assign(rating=1 + pairs.time % 5)
    liked = (stars.rating >= 4).groupby(stars.user).sum()
    assert_is_softmax_times(Recommender(relevant=4).fit(stars), (liked + 0.5) / 10)
    turns = pairs.assign(time=pairs.groupby("user").time.rank())
    assert_is_softmax_times(Recommender("time").fit(turns), lambda _: 1)


def test_with_dates_activity_is_a_regression_on_held_out_windows(shop, live):
    model, past = live.model_, shop[0]
    stats, activity = model.scorer.stats, Activity.of(model)
    past = past.assign(step=(28 * (stats.last_time - past.time) / activity.window).clip(0) // 1)

    def inputs(cut):
        had = past[past.step >= cut].drop_duplicates(["user", "item", "step"])
        rows = {}
        for user, ages in ((had.step - cut) / 28).groupby(had.user):
            items = [(0.5 ** (ages / half_life)).sum() + 1 for half_life in (1, 8)]
            visits = [(0.5 ** (ages.unique() / half_life)).sum() + 0.3 for half_life in (1, 8)]
            rows[user] = [1, *np.log([*items, *visits, ages.min() + 0.1, ages.max() + 0.5])]
        return pd.DataFrame(rows).T

    fitted = activity.fitted([activity.examples(all_events(model), model.scorer.signals)])
    gradient = 3 * (fitted.coefficients - _PRIOR)
    for cut in (28, 56, 84):
        rows, within = inputs(cut), past[past.step.between(cut - 28, cut - 1)]
        counts = within.groupby("user").item.nunique().reindex(rows.index, fill_value=0)
        means = np.exp(rows @ fitted.coefficients)
        gradient += (means - counts) / (1 + means / 10) @ rows
    assert np.abs(gradient).max() < 0.01
    assert_is_softmax_times(live, np.exp(inputs(0) @ fitted.coefficients) * DAY / activity.window)


def test_scores_are_the_chances_of_later_events(shop, live):
    found, later = audience(live, ITEMS, 200), shop[1]
    days = later.assign(time=later.time // DAY).drop_duplicates().groupby(["item", "user"]).size()
    found = found.join((days / 20).rename("share"), on=["item", "user"]).fillna(0)
    thirds = found.groupby(pd.qcut(found.score, 3), observed=True)[["score", "share"]].mean()
    assert_allclose(thirds.score, thirds.share, rtol=0.25, atol=5e-4)
    best = found[found["rank"] <= 20]
    assert (best.user % 2 == best.item % 2).mean() > 0.9 and (best.user % 5 > 0).all()


def test_events_on_items_in_their_first_period_are_not_counted(shop):
    past = shop[0]
    fleeting = past.assign(item=100 + np.arange(len(past)))  # each is had once
    model = Recommender("date", every="1d").fit(pd.concat([past, fleeting])).model_
    rows = Activity.of(model).examples(all_events(model), model.scorer.signals)
    ages = model.scorer.stats.last_time - past.groupby(["user", "item"]).time.min()
    assert rows[:, -1].sum() == pytest.approx(
        (ages < 3 * Activity.of(model).window).sum(), rel=0.02
    )


def test_a_log_of_one_instant_counts_as_a_whole_period(shop):
    pairs = shop[0].drop_duplicates(["user", "item"])
    model = Recommender("date", include_seen=True).fit(pairs.assign(time=START))
    assert 0.2 < audience(model, ITEMS, 200).score.sum() / len(pairs) < 1


def test_a_sample_of_the_catalogue_completes_the_softmax():
    random = np.random.default_rng(0)
    pairs = pd.DataFrame(
        {"user": np.arange(4000) % 100, "item": 600 * random.random(4000) ** 2 // 1}
    )
    model = Recommender().fit(pairs := pairs.astype(int).drop_duplicates()).model_
    users, size = model.scorer.stats.encoder.histories(all_events(model)), len(model.catalogue)
    own = model.scorer.score(users, Links.dense(np.zeros((100, size)))).ranker_scores
    table = pd.DataFrame(np.exp(own).reshape(100, size), model.typed_users, model.typed_items)
    table *= pd.crosstab(pairs.user, pairs.item) == 0
    exact = table[0] / table.sum(axis=1) * (pairs.groupby("user").size() + 0.5) / 10
    found = audience(model, 0).set_index("user").score
    assert_allclose(-np.log1p(-found), exact[found.index], rtol=0.15)


def test_how_the_work_is_cut_changes_nothing(live, monkeypatch, client):
    with in_line():
        whole = audience(live, ITEMS[:6], 200)
    monkeypatch.setattr("dlsrank.recommend.bulk._LEAST_LISTS", 40)
    monkeypatch.setattr("dlsrank.recommend.audience._MOST_ROWS", 30)
    expected = whole[whole["rank"] <= 7].reset_index(drop=True)
    assert_frame_equal(audience(live, ITEMS[:6], 7), expected, rtol=1e-4)


def test_ties_go_by_the_order_of_users(monkeypatch):
    likes = pd.DataFrame({"user": [*range(300), 300, 300], "item": [7] * 301 + [8]})
    model = Recommender().fit(likes)
    monkeypatch.setattr("dlsrank.recommend.audience._MOST_ROWS", 10)
    assert audience(model, 8, 5).user.tolist() == model.model_.typed_users[:5].tolist()
    assert list(nobody := audience(model, 7)) == ["item", "user", "rank", "score"] and nobody.empty


def test_audiences_follow_update_and_forget(shop, live, tmp_path):
    live.save(path := tmp_path / "model.zarr")
    busy = pd.DataFrame({"user": 999, "item": [0, 2, 4, 77] * 20})
    dlsrank.update(
        path, pd.concat([shop[1], busy.assign(time=START + (100 + busy.index / 4) * DAY)])
    )
    assert audience(path, [0, 77], 1).user.tolist() == [999, 999]
    dlsrank.forget(path, [999])
    assert set(audience(path, 0, 1000).user) == set(shop[0].user)


@pytest.mark.parametrize("name", ["format-1/recommender.zarr", "updated-2/run"])
def test_released_models_have_audiences(name):
    model = open_model(Path(__file__).parents[1] / "released" / name)
    found = audience(model, model.typed_items[model.allowed][-2:], 3)
    assert found["rank"].tolist() == [1, 2, 3] * 2 and found.score.between(1e-9, 1).all()


def test_ids_keep_their_types_and_order(live):
    found = live.audience([3, "3", 1, 3], top=1)
    assert found.item.tolist() == [3, 1] and found.user.dtype == np.int64
    assert live.audience(pd.Series([3, 1], dtype="int16")).item.dtype == np.int16


def test_an_item_that_nobody_has_had_goes_to_users_of_its_kind(shop):
    catalogue = pd.DataFrame({"item": range(42), "genres": ["even", "odd"] * 21})
    model = Recommender().fit(shop[0][["user", "item"]], items=catalogue)
    found = audience(model, [40, 41], 20)
    assert (found.user % 2 == found.item % 2).mean() > 0.9


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "either item or items"),
        ({"item": []}, "No item"),
        ({"item": [1, "x"]}, "lacks 1 of the items, such as 'x'"),
        ({"item": 1, "top": 0}, "at least 1"),
        ({"item": pd.DataFrame({"item": [1]})}, "one column"),
    ],
)
def test_bad_requests_are_refused(live, given, message):
    with pytest.raises(InputError, match=message):
        audience(live, **given)


def test_the_command(cli, results, ratings, tmp_path):
    expected = audience(results, ["5", "2"], 4)
    assert expected.merge(ratings).empty  # nobody has rated their item
    shown = cli("audience", results, "--item", 5, "--item", 2, "--top", 4, "--json").json
    assert_frame_equal(pd.DataFrame(shown["users"]), expected, check_dtype=False)
    assert expected.user[0] in cli("audience", results, "--item", 5).out
    (items := tmp_path / "items.txt").write_text("5\n2\n")
    items.chmod(0o600)
    out = tmp_path / "audiences.parquet"
    written = cli("audience", results, "--items", items, "--top", 4, "--out", out, "--json").json
    assert written["rows"] == 8 and out.stat().st_mode & 0o077 == 0
    assert_frame_equal(pd.read_parquet(out), expected, check_dtype=False)
    copy = shutil.copytree(results, tmp_path / "copy")
    dlsrank.update(copy, ratings[:1].assign(user="new"), exclude_items=["2"])
    refused = cli("audience", copy, "--items", items)
    assert refused.code == 2 and "rules bar 1 of the items, such as '2'" in refused.err
