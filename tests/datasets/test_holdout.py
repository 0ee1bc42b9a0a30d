"""The rule itself, through `prepare.split`, which needs no store."""

import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank import prepare
from dlsrank.datasets.holdout import Holdout
from dlsrank.hashing import scramble, seeded, text_keys
from dlsrank.recommend.fitting.source import Cut
from dlsrank.storage.ratings import RatingsStore

PAIR, INSTANT = ["user", "item"], ["user", "time"]


@pytest.fixture(scope="module")
def orders():
    """Users with 1 to 12 baskets of 1 to 8 items, many of which they buy again."""
    rng = np.random.default_rng(0)
    rows = [
        (user, item, 1_600_000_000 + 3600 * hour, rng.integers(1, 6))
        for user in range(400)
        for hour in rng.choice(500, 1 + user % 12, replace=False)
        for item in rng.choice(40, rng.integers(1, 9), replace=False)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "time", "quantity"])


def shared(first, second, columns):
    return len(first[columns].merge(second[columns]))


def test_by_time_baskets_stay_whole_and_the_shares_hold(orders):
    train, validation, test = prepare.split(orders, by="time", test=0.2, validation=0.1)
    assert not shared(train, pd.concat([validation, test]), INSTANT)
    assert not shared(validation, test, INSTANT)
    assert set(train.user) == set(orders.user)
    assert len(test) / len(orders) == pytest.approx(0.2, abs=0.02)
    assert len(validation) / len(orders) == pytest.approx(0.1, abs=0.02)
    assert shared(train, test, PAIR)
    assert (test.time > test.user.map(train.groupby("user").time.max())).all()


def test_at_random_baskets_are_drawn_and_no_pair_is_on_two_sides(orders):
    train, validation, test = parts = prepare.split(orders, test=0.2, validation=0.1)
    sizes = np.array([len(part.drop_duplicates(PAIR)) for part in parts])
    assert sizes.sum() == len(orders.drop_duplicates(PAIR))
    assert sizes / sizes.sum() == pytest.approx([0.7, 0.1, 0.2], abs=0.02)
    assert sum(map(len, parts)) == len(orders)
    assert set(train.user) == set(orders.user)
    assert (test.time > test.user.map(train.groupby("user").time.max())).mean() < 0.4
    # Training learns no pair from a held-out basket: it has each from a basket that it has whole.
    held = pd.concat([validation, test]).set_index(INSTANT).index
    whole = train[~train.set_index(INSTANT).index.isin(held)]
    assert len(whole.drop_duplicates(PAIR)) == sizes[0]


def test_the_holdout_of_a_run_shares_no_pair_with_its_training(orders, tmp_path):
    dlsrank.ingest(orders, tmp_path / "log.zarr")
    store = RatingsStore.open(tmp_path / "log.zarr")
    kept, held = Cut(Holdout()).split(store.events(0), store.item_keys(), summed=True)
    pairs = [set(zip(part.users, part.items, strict=True)) for part in (kept, held)]
    assert pairs[1]
    assert not pairs[0] & pairs[1]


def test_the_last_rating_brings_its_basket(orders):
    _, validation, test = prepare.split(orders, last=1, validation_last=1)
    times = orders.groupby("user").time
    from_end, baskets = times.rank("dense", ascending=False), times.transform("nunique")
    assert test.equals(orders[(from_end == 1) & (baskets > 1)])
    assert validation.equals(orders[(from_end == 2) & (baskets > 2)])


@pytest.mark.parametrize("options", [{}, {"by": "time"}, {"last": 3}])
def test_a_rated_pair_goes_where_its_latest_rating_goes(orders, options):
    ratings = orders.rename(columns={"quantity": "rating"})
    latest = ratings.sort_values("time").drop_duplicates(PAIR, keep="last")
    train, test = prepare.split(ratings, **options)
    assert not shared(train, test, PAIR)
    expected = prepare.split(latest, **options)[1]
    assert set(test.index) & set(latest.index) == set(expected.index)


def test_pairs_are_drawn_by_their_hash_where_there_are_no_baskets(orders):
    plays = orders.assign(time=1_600_000_000 + orders.index)
    pairs = plays[PAIR].drop_duplicates()
    user_draws = seeded(text_keys(pairs.user.astype(str).tolist()), 7)
    draws = scramble(user_draws + text_keys(pairs.item.astype(str).tolist())) >> 28
    by_user = pairs.assign(draw=draws).groupby("user").draw
    size = by_user.transform("size")
    count = np.minimum(np.floor(0.2 * size + ((user_draws >> 44) + 0.5) / 2**20), size - 1)
    expected = plays.merge(pairs[by_user.rank(ascending=False) <= count])
    for frame, repeats in (plays, None), (plays.drop(columns="time"), None), (plays, "latest"):
        test = prepare.split(frame, seed=7, repeats=repeats)[1]
        assert test[PAIR].to_numpy().tolist() == expected[PAIR].to_numpy().tolist()


@pytest.mark.parametrize("repeats", ["sum", "latest"])
@pytest.mark.parametrize("options", [{}, {"by": "time"}, {"last": 2}, {"date": 1_601_000_000}])
def test_rows_that_are_only_seen_move_no_other_row(orders, options, repeats):
    holed = orders.assign(quantity=orders.quantity.mask(orders.item % 5 == 0))
    train, test = prepare.split(holed, repeats=repeats, **options)
    assert test.equals(prepare.split(holed.dropna(), repeats=repeats, **options)[1])
    seen = holed[holed.quantity.isna() & holed.user.isin(test.user)]
    if not options:
        assert seen.index.isin(train.index).all()
        return
    latest = test if repeats == "sum" else test.sort_values("time").groupby(PAIR).tail(1)
    cuts = options.get("date") or seen.user.map(latest.groupby("user").time.min())
    assert seen.index.isin(train.index).tolist() == (seen.time < cuts).tolist()


def test_too_few_baskets_are_reported(orders):
    once = orders.assign(time=orders.time.where(orders.user < 40, 1_600_000_000))
    with pytest.warns(UserWarning, match=r"Only \d+ of .* one basket .* time_column='none'"):
        prepare.split(once)
    assert len(prepare.split(once, time_column="none")[1]) > 0.15 * len(once)
