"""Awkward small data, and the path that large data takes."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dlsrank
from dlsrank import Recommender
from dlsrank.errors import InputError
from dlsrank.recommend.fitting import learning, stages
from dlsrank.recommend.serving import scorer

DAY = 86_400


def log(users, items, days, **columns):
    return pd.DataFrame(
        {"user": users, "item": items, "time": 1e9 + DAY * np.array(days, float), **columns}
    )


SHAPES = {
    "one user": log(0, range(6), range(6), rating=[1, 2, 3, 4, 5, 5]),
    "one item": log(range(6), 0, range(6)),
    "an item each": log(range(6), range(6), range(6)),
    "one instant": log([0, 0, 1, 1, 2], [0, 1, 1, 2, 3], [0] * 5),
    "missing times": log([0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 3, 0], [1, np.nan, 2, np.nan, np.nan, 3]),
    "a user who returned all": log(
        [0, 0, 1, 1, 2], [0, 0, 0, 1, 2], range(5), quantity=[1, -1, 1, 2, 1]
    ),
    "returns before any sale": log(0, [0, 1, 2], range(3), quantity=[-1, -1, 1]),
}
OBJECTIVES = [{}, {"by": "time"}, {"by": "date", "include_seen": True}]


@pytest.mark.parametrize("objective", OBJECTIVES, ids=["random", "time", "date"])
@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_data_gives_full_lists_and_finite_scores(shape, objective):
    frame = SHAPES[shape]
    model, pairs = Recommender(**objective).fit(frame), frame[["user", "item"]].drop_duplicates()
    sums = frame.assign(quantity=frame.get("quantity", 1)).groupby(["user", "item"]).quantity.sum()
    banned = sums.index[sums <= 0] if objective.get("include_seen") else sums.index
    every = pd.MultiIndex.from_product([frame.user.unique(), frame.item.unique()])
    lists = model.recommend()
    assert sorted(zip(lists.user, lists.item, strict=True)) == sorted(every.difference(banned))
    assert np.isfinite([*lists.score, *model.rerank(pairs).score]).all()
    assert len(dlsrank.recommend_to_user(model, 0).items) == (lists.user == 0).sum()


def test_a_model_with_nothing_in_its_tables_is_stored(tmp_path):
    model = Recommender("time").fit(SHAPES["an item each"])
    model.save(tmp_path / "model.zarr")
    assert_frame_equal(Recommender.load(tmp_path / "model.zarr").recommend(), model.recommend())


def test_a_log_of_returns_alone_is_refused():
    with pytest.raises(InputError, match="nothing to learn"):
        Recommender().fit(log([0, 0, 1], [0, 1, 1], range(3), quantity=[-1, -2, -1]))


def test_only_the_latest_of_a_long_history_is_read_but_all_of_it_is_seen(ratings):
    size = scorer.LONGEST_HISTORY + 50
    long = log("long", [f"odd{item}" for item in range(size)], np.arange(size) / 24, rating=3.0)
    long.loc[:4, "item"] = list("01234")
    frame = pd.concat([ratings[ratings.user < "007"].drop(columns="title"), long])
    model = Recommender("time").fit(frame, missing_id="none")
    assert set(model.recommend("long", top=500).item) == set(frame.item) - set(long.item)
    trained = model.model_
    history = trained.history(trained.user_ids.to_pylist().index("long"))
    latest, rate = history.where(np.arange(size) >= 50), trained.scorer.rate
    np.testing.assert_array_equal(rate(history, history.seen), rate(latest, history.seen))


def test_an_item_with_more_users_than_are_sampled_keeps_its_neighbours(monkeypatch):
    as_if_large(monkeypatch)
    monkeypatch.setattr(learning, "longest_piece", lambda *_: 12)
    crowd = pd.DataFrame({"user": np.arange(1200).repeat(2), "item": np.arange(2400) % 6})
    lists = Recommender().fit(crowd.drop(index=[1, 3, 5])).recommend([0, 1, 2], top=1)
    assert lists.item.tolist() == [1, 3, 5]


def as_if_large(patch):
    patch.setattr("dlsrank.datasets.log.builder.SMALL_CHUNK_RATINGS", 100)
    patch.setattr(learning, "ONE_SHARD_RATINGS", 0)


@pytest.fixture(scope="module")
def sharded(ratings):
    with pytest.MonkeyPatch.context() as patch:
        as_if_large(patch)
        return Recommender().fit(ratings)


def overlap(found, expected):
    return len(found.merge(expected, on=["user", "item"])) / len(expected)


def test_large_data_takes_another_path_to_much_the_same_lists(sharded, lists):
    assert sharded.model_.log.n_chunks > 2 and sharded.model_.scorer.lists.residuals
    assert overlap(sharded.recommend(), lists) > 0.85


def test_that_path_gives_the_same_lists_on_a_cluster(
    ratings, sharded, client, tmp_path, monkeypatch
):
    as_if_large(monkeypatch)
    dlsrank.run(ratings, tmp_path, holdout=0)
    found = pd.read_parquet(tmp_path / "recommendations.parquet")
    assert_frame_equal(found, sharded.recommend(), atol=1e-4)
    assert not [path for path in tmp_path.glob(".dlsrank-work/*/**/*") if path.is_file()]


@pytest.mark.parametrize(("by", "times"), [("random", 1), ("time", 2)])
def test_signals_are_learned_once_if_the_labels_are_a_negligible_share(
    ratings, monkeypatch, by, times
):
    """The latest events are never negligible."""
    calls, learn = [], learning.Learning.signals
    as_if_large(monkeypatch)
    monkeypatch.setattr(learning.Learning, "signals", lambda *a: calls.append(1) or learn(*a))
    monkeypatch.setattr(stages, "_LEAST_USERS", 5)
    monkeypatch.setattr(stages, "_WANTED_LABELS", 5)
    model = Recommender(by).fit(ratings)
    missed = len(ratings) - model.model_.scorer.stats.counts.sum()
    assert len(calls) == times and (0 < missed < 0.03 * len(ratings) if times == 1 else not missed)
    lists = model.recommend()
    assert lists.merge(ratings, on=["user", "item"]).empty
    assert (lists.user.astype(int) % 4 == lists.item.astype(int) % 4).mean() > 0.8
