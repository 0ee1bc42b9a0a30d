"""A shop's log: dates, quantities and returns, buying again, filters and a catalogue."""

import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank import Recommender, prepare
from dlsrank.errors import InputError
from recommenders import measured_scorer

DATE = "2020-10-01"


@pytest.fixture(scope="module")
def shop():
    """Each customer keeps buying three staples, among other things of one kind in three."""
    random, rows = np.random.default_rng(0), []
    for user in range(17_850, 17_950):
        own = np.arange(user % 3, 45, 3)
        staples = random.choice(own, 3, replace=False)
        for day in random.choice(365, 8, replace=False):
            basket = {*random.choice(staples, 2), random.choice(own), random.integers(45)}
            rows += [(user, item, random.integers(1, 4), day) for item in sorted(basket)]
    frame = pd.DataFrame(rows, columns=["user", "item", "quantity", "time"])
    return frame.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.time, "D"))


@pytest.fixture(scope="module")
def few(shop):
    return shop[shop.user < 17_858]


@pytest.mark.parametrize(
    ("value", "settings"),
    [
        ("quantity", {"include_seen": True, "items": pd.DataFrame({"item": range(47), "a": "b"})}),
        ("quantity", {"min_item_ratings": 11, "min_user_ratings": 5, "min_rating": 2}),
        ("rating", {"repeats": "latest", "unrated_value": "none"}),
    ],
    ids=["buying again", "filters", "ratings"],
)
def test_the_future_does_not_change_the_trial_model(shop, tmp_path, value, settings):
    """Later rows bring new users and items, other titles, and values off the earlier scale."""
    shop = shop.assign(title="Kind " + (shop.item % 3).astype(str)).sort_values("time")
    shop, random = shop.rename(columns={"quantity": value}), np.random.default_rng(0)
    date = shop.time.iloc[int(0.8 * len(shop))]
    past, later = shop[shop.time < date], shop[shop.time >= date]
    altered = later.assign(
        user=later.user - random.integers(50, size=len(later)),
        item=random.choice([*range(4), *range(-9, 0), 46, 99], len(later)),
        title="Renamed",
        **{value: later[value] * 9 - 10},
    )
    settings = {"date": date} | settings
    found = measured_scorer(pd.concat([past, altered]), tmp_path, **settings)
    assert len(found["lists"][1]["centers"]) and "tags" in found
    learned, pairs = found["stats"][1]["counts"].sum(), len(past.groupby(["user", "item"]))
    assert (learned < pairs) == ("min_rating" in settings)
    then = {name: own for name, own in settings.items() if name != "date"}
    expected = measured_scorer(past, tmp_path, **then | {"by": "date", "holdout": 0})
    np.testing.assert_equal(found, expected)


def test_later_events_of_items_that_a_filter_drops_count_as_misses(few, tmp_path):
    log = few.assign(item=few.item.mask(few.time >= DATE, 1000 + np.arange(len(few))))
    log.iloc[-20:, 1] = few.item.iloc[-20:]
    held = [
        dlsrank.run(log, tmp_path / str(least), date=DATE, min_item_ratings=least)["holdout"]
        for least in (1, 2)
    ]
    assert held[1]["ratings"] == held[0]["ratings"] > 20


@pytest.mark.parametrize("date", [DATE, None])
def test_the_figures_are_those_of_the_lists_that_would_be_served(shop, tmp_path, date):
    """Titles are in the log, some items are first had late, and some users only dislike."""
    stars = shop[shop.user < 17_875].drop_duplicates(["user", "item"])
    is_late, rows = stars.time >= DATE, np.arange(len(stars))
    stars = stars.assign(
        item=stars.item.mask(is_late & (rows % 2 == 0), 99 + 3 * rows + stars.item % 3),
        quantity=np.where((stars.user % 5 == 0) & ~is_late, 1, stars.quantity + 2),
    ).rename(columns={"quantity": "rating"})
    stars["title"] = "Kind" + (stars.item % 3).astype(str)
    rules = {"only_items": range(3, 900), "exclude_items": range(9), "max_per": "title=3"}
    figures = dlsrank.run(stars, tmp_path / "now", date=date, **rules)
    assert figures["holdout"]["rules"]["max_per"] == {"title": 3}
    assert "at most 3 of one <bdi>title" in (tmp_path / "now/report.html").read_text()
    train, test = prepare.split(stars, date=date)
    if date is None:  # items that only the held-out ratings tell of cannot be listed
        assert figures["by_popularity"][-1]["band"] == "new"
        assert figures["by_popularity"][-1]["share_of_lists"] == 0
        return
    dlsrank.run(train, tmp_path / "then", by="date", holdout=0, **rules)
    served = dlsrank.evaluate_lists(tmp_path / "then/recommendations.parquet", test, train)
    for name in "ndcg@10", "recall@10", "mrr@10":
        assert figures[name] == pytest.approx(served[name])
    by_users = train.groupby("item").size().sort_index().sort_values(ascending=False, kind="stable")
    popular = pd.DataFrame({"user": train.user.unique()}).merge(by_users.reset_index(), "cross")
    is_seen = popular.merge(train, "left", ["user", "item"]).rating.notna()
    popular = popular[~is_seen & (popular.item >= 9)][["user", "item"]]
    popular = popular.groupby(["user", popular.item % 3]).head(3)
    assert figures["methods"]["popularity"]["ndcg@10"]["mean"] == pytest.approx(
        dlsrank.evaluate_lists(popular, test, train)["ndcg@10"]
    )


def test_a_date_is_measured_as_by_hand_and_the_lists_learn_from_all(shop, tmp_path):
    figures = dlsrank.run(shop, tmp_path, date=DATE, include_seen=True, top=3)
    before, later = shop[shop.time < DATE], shop[shop.time >= DATE]
    assert (figures["holdout"]["date"], figures["holdout"]["ratings"]) == (DATE, len(later))
    listed = Recommender("date", include_seen=True).fit(before).recommend(later.user)
    bought = later[["user", "item"]].drop_duplicates()
    hits = listed.merge(bought).groupby("user").size().reindex(bought.user.unique(), fill_value=0)
    assert figures["precision@10"] == pytest.approx(hits.mean() / 10, abs=0.01)
    assert figures["differences"]["popularity"]["ndcg@10"]["low"] > 0.2
    assert Recommender.load(tmp_path).model_.scorer.stats.counts.sum() == len(
        shop.groupby(["user", "item"])
    )
    lists = pd.read_parquet(tmp_path / "recommendations.parquet").astype({"user": int, "item": int})
    assert len(lists.merge(shop, on=["user", "item"])) > 3 * len(lists)


@pytest.mark.parametrize("date", ["2019-01-01", "2022-01-01"])
def test_a_date_outside_the_log_is_refused(few, tmp_path, date):
    with pytest.raises(InputError, match="both sides"):
        dlsrank.run(few, tmp_path, date=date)


@pytest.mark.parametrize("include_seen", [False, True])
def test_any_sum_above_zero_is_liked_and_a_return_is_never_listed(few, include_seen):
    rows = [(1, 0, 1), (1, 3, 500), (1, 6, 4), (1, 6, -4), (1, 9, -1), (2, 0, 1)]
    own = pd.DataFrame(rows, columns=["user", "item", "quantity"]).assign(time=few.time.max())
    model = Recommender(include_seen=include_seen).fit(pd.concat([few, own]))
    for user, liked, banned in (1, {0, 3}, {6, 9}), (2, {0}, set()):
        entries = dlsrank.recommend_to_user(model, user, top=100).items
        assert {reason["item"] for entry in entries for reason in entry["because"]} == liked
        left_out = {*few.item, *own.item} - {entry["item"] for entry in entries}
        assert left_out == (banned if include_seen else banned | liked)


@pytest.mark.parametrize("filters", [{"min_rating": 3}, {"since": "2020-07-01"}])
def test_rows_that_a_filter_drops_still_count_as_seen(few, filters):
    model = Recommender().fit(few, **filters)
    assert model.model_.scorer.stats.counts.sum() < len(few.groupby(["user", "item"]))
    lists = model.recommend(top=100)
    assert len(lists) and lists.merge(few, on=["user", "item"]).empty


@pytest.mark.parametrize("kind", [int, float, str])
def test_a_customer_is_found_by_a_float(few, kind):
    model = Recommender().fit(few.astype({"user": kind}))
    found = model.recommend([17850.0, 5.0], top=2)
    assert found.fallback.tolist() == [False, False, True, True]
    assert found.item[:2].tolist() == model.recommend(top=2).item[:2].tolist()


def test_a_catalogue_gives_titles_and_brings_up_items_that_nobody_has_had(shop, cli, tmp_path):
    shop.to_csv(tmp_path / "log.csv", index=False)
    items = pd.DataFrame({"item": range(51), "title": [f"Thing{item}" for item in range(51)]})
    items.assign(category="kind" + (items.item % 3).astype(str)).to_csv(
        tmp_path / "items.csv", index=False
    )
    options = "--items", tmp_path / "items.csv", "--holdout", 0, "--out", tmp_path / "out"
    assert cli("run", tmp_path / "log.csv", *options).code == 0
    lists = Recommender.load(tmp_path / "out").recommend(top=2, only_items=range(45, 51))
    assert len(lists) == 200 and (lists.title == "Thing" + lists.item).all()
    assert (lists.user.astype(int) % 3 == lists.item.astype(int) % 3).mean() > 0.9
