"""Recommender on dataframes: lazy on Dask input, with ids in the caller's types."""

import json
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import dlsrank
from dlsrank import Recommender
from dlsrank.errors import InputError
from dlsrank.recommend.model.model import TrainedModel


@pytest.fixture(scope="module")
def few(ratings):
    """With integer ids. Too few users to train a kernel ranker, so that a fit is quick."""
    return ratings[ratings.user < "007"].astype({"user": "int32", "item": "int64"})


@pytest.fixture(scope="module")
def model(few):
    return Recommender().fit(few)


@pytest.fixture(scope="module")
def pairs(few):
    """Users are spread over the rows, some ids are unknown, and the index repeats."""
    rows = few[["user", "item", "rating"]].sample(40, random_state=0)
    rows.iloc[3, 0] = rows.iloc[5, 1] = 7777
    return rows.set_axis(np.arange(40) // 2 * 3)


def lazy(frame, count):
    """With an empty partition first."""
    parts = [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]
    return dd.from_map(lambda part: part, [frame[:0], *parts], meta=frame[:0])


def test_it_is_a_scikit_learn_estimator(model):
    copy = clone(model).set_params(by="time")
    assert repr(copy) == "Recommender(by='time')"
    assert copy.get_params() == model.get_params() | {"by": "time"}
    assert {"by", "relevant", "random_state", "include_seen"} <= model.get_params().keys()
    check_is_fitted(model)
    with pytest.raises(NotFittedError):
        copy.recommend()


@pytest.mark.parametrize("count", [1, 4])
def test_dask_input_gives_the_same_rows_lazily(model, pairs, no_compute, count):
    frame, indexed = lazy(pairs, count), lazy(pairs.set_index("user"), count)
    with no_compute():
        lists = [model.recommend(users, 3) for users in (frame, frame.user, indexed.index, indexed)]
        scores = model.rerank(frame), model.rerank(indexed)
    expected = model.recommend(pairs, 3)
    assert expected.user.tolist() == np.repeat(pairs.user.unique(), 3).tolist()
    for found in lists:
        assert found.dtypes.equals(expected.dtypes)
        assert_frame_equal(found.compute().reset_index(drop=True), expected)
    expected = model.rerank(pairs)
    assert_frame_equal(expected[["user", "item"]], pairs[["user", "item"]])
    assert_frame_equal(scores[0].compute(), expected, atol=1e-5)
    assert_frame_equal(scores[1].compute(), expected.set_axis(pd.Index(pairs.user)), atol=1e-5)


def test_scores_line_up_with_a_merged_frame(model, pairs, no_compute, anywhere):
    expected = pairs.assign(score=model.rerank(pairs).score, row=range(len(pairs)))
    left, right = expected[["row", "user"]], expected[["row", "item", "rating"]][::-1]
    with no_compute():
        merged = lazy(left, 3).merge(lazy(right, 3), on="row")
        scored = merged.assign(score=model.rerank(merged).score)[["row", "rating", "score"]]
        lists = model.recommend(merged, 2)
    found = scored.compute().sort_values("row")
    np.testing.assert_allclose(found, expected[list(found)], atol=1e-5)
    both = lists.compute(), model.recommend(pairs, 2)
    assert_frame_equal(*(own.sort_values(["user", "rank"], ignore_index=True) for own in both))


def test_the_model_is_sent_once(model, pairs, client, monkeypatch):
    def times_pickled(result):
        seen.clear()
        result.compute()
        return len(seen)

    seen = []
    monkeypatch.setattr(TrainedModel, "__getstate__", lambda m: seen.append(1) or m.__dict__, False)
    for method in model.rerank, model.recommend:
        once, often = (times_pickled(method(lazy(pairs, count))) for count in (1, 8))
        assert 0 < once == often


def test_pairs_without_an_id(model, pairs):
    gaps = pairs.assign(user=pairs.user.mask(np.arange(len(pairs)) == 2))
    assert_frame_equal(model.rerank(gaps, max_bad_rows=1), model.rerank(gaps.dropna()))
    with pytest.raises(InputError, match=r"row 3: the user is empty.*max_bad_rows"):
        model.rerank(gaps)
    with pytest.raises(InputError, match="dropna"):
        model.rerank(lazy(gaps, 2)).compute()
    assert model.rerank(pairs[:0]).empty


@pytest.mark.parametrize(
    "typed",
    [
        lambda ids: ids.astype("UInt16"),
        lambda ids: (ids / 10).astype("float32"),
        lambda ids: ids.astype(object),
        lambda ids: ids.map("{:04d}".format).astype("string"),
        lambda ids: ids.astype(pd.CategoricalDtype(range(999, -1, -1), ordered=True)),
    ],
)
def test_ids_come_back_in_the_frames_type(few, typed, tmp_path):
    frame = few.assign(user=typed(few.user), item=typed(few.item))
    Recommender().fit(frame).save(tmp_path / "model.zarr")
    loaded, ids = Recommender.load(tmp_path / "model.zarr"), ["user", "item"]
    asked = loaded.recommend(frame.user.tolist()), loaded.recommend(frame)
    for found in loaded.recommend(), *asked, loaded.rerank(frame):
        assert found.dtypes[ids].equals(frame.dtypes[ids])
        assert set(found.user) == set(frame.user) and set(found.item) <= set(frame.item)
    assert loaded.recommend().merge(frame, on=ids).empty
    entries = loaded.recommend_from(frame[["item", "rating"]][:9]).items
    assert {e["item"] for entry in entries for e in [entry, *entry["because"]]} <= set(frame.item)


def test_unknown_categories_of_a_dask_frame(few):
    frame = lazy(few.set_index("user"), 2).astype({"item": "category"})
    fitted = Recommender().fit(frame)
    lists = fitted.recommend(frame.index, top=2).compute()
    assert lists.user.dtype == "int32" and set(lists.item.cat.categories) == set(few.item)
    assert fitted.rerank(frame).compute().item.tolist() == few.item.tolist()


def test_users_come_back_as_they_were_given(model, few):
    known = model.recommend([1, 2], top=1).item.tolist()
    for users in ["1", "2"], [1.0, "2"], np.array([1, 2], "uint8"), pa.array([1, 2]):
        found = model.recommend(users, top=1)
        assert found.item.tolist() == known
        assert found.user.tolist() == (users.tolist() if hasattr(users, "tolist") else users)
    renamed = few.rename(columns={"user": "who"})
    assert model.recommend(renamed, 1, user_column="who").user.nunique() == 7
    with pytest.raises(InputError, match="choose with user_column"):
        model.recommend(renamed)


def test_the_functions_take_paths_and_their_commands_options(few, cli, tmp_path):
    out, renamed = tmp_path / "out", few.rename(columns={"user": "who"})
    (tmp_path / "no.txt").write_text("0\n1\n")
    options = {"user_column": "who", "min_item_ratings": 2, "require": "coverage@10>0"}
    dlsrank.run(renamed, out, exclude_items=tmp_path / "no.txt", show_user=3, **options)
    lists = pd.read_parquet(out / "recommendations.parquet")
    assert set(lists.item.astype(int)) <= set(few.item[few.item.duplicated()]) - {0, 1}
    first, second = lists.item[lists.user == "3"][:2]
    assert json.loads((out / "metrics.json").read_text())["examples"][-1]["user"] == "3"
    assert cli("recommend", out, "--user", 3, "--json").json["items"][0]["item"] == first
    (entry,) = dlsrank.recommend_to_user(out, 3, top=1, exclude_items=[first]).items
    assert entry["item"] == int(second)
    (tmp_path / "me.txt").write_text(f"item!rating\n{first}!5\n")
    found = dlsrank.recommend_from_export(
        out / "model.zarr", tmp_path / "me.txt", delimiter="!", only_items=[second]
    )
    assert [entry["item"] for entry in found.items] == [int(second)]
    assert dlsrank.rerank(out, renamed, tmp_path / "s.csv", user_column="who")["rows"] == len(few)
    with pytest.raises(InputError, match="put it in a list"):
        dlsrank.recommend_to_user(out, 3, exclude_items=first)
    with pytest.raises(TypeError, match="Did you mean holdout"):
        dlsrank.run(few, out, hold_out=0)


@pytest.mark.parametrize(
    "typed",
    [lambda n: b"id%d" % n, lambda n: Decimal(n) / 4 + Decimal("0.000"), lambda n: 2**70 + n],
)
def test_an_id_names_the_same_thing_wherever_it_is_given(few, typed):
    ids = {name: [typed(own) for own in few[name]] for name in ("user", "item")}
    fitted, user = Recommender().fit(few.assign(**ids)), ids["user"][0]
    assert dlsrank.recommend_to_user(fitted, user).ratings == ids["user"].count(user)
    unseen = min(set(few.item) - set(few.item[few.user == few.user.iloc[0]]))
    assert len(fitted.recommend(user, only_items=[typed(unseen)])) == 1


def test_one_item_can_be_left_out(model):
    first, second = model.recommend(1, top=2).item
    assert model.recommend(1, top=1, exclude_items=first).item.tolist() == [second]


def test_senseless_parameters_are_named(model, few):
    with pytest.raises(InputError, match=r"^relevant must be a rating"):
        Recommender(relevant=np.nan).fit(few)
    with pytest.raises(InputError, match="seed must be 0 or more"):
        Recommender(random_state=-1).fit(few)
    with pytest.raises(InputError, match=r"^top must be a whole number"):
        model.recommend(top=2.5)


def test_pairs_are_read_by_the_columns_of_the_models_log(tmp_path):
    log = pd.DataFrame({"who": list("aabb"), "artist": "Can", "track": list("xyyz"), "user": "me"})
    model = Recommender().fit(log, user_column="who", item_column="artist+track")
    ids = pd.DataFrame({"user": log.who, "item": "Can | " + log.track})
    for found in model.rerank(log), model.rerank(lazy(log, 2)).compute():
        assert found.to_numpy().tolist() == model.rerank(ids).to_numpy().tolist()
    log.to_csv(tmp_path / "log.csv", index=False)
    counts = dlsrank.rerank(model, tmp_path / "log.csv", tmp_path / "scores.csv")
    assert counts == {"rows": 4, "unknown_users": 0, "unknown_items": 0}
    assert set(model.recommend(log).user) == {"a", "b"}
    with pytest.raises(InputError, match="has only 'track'"):
        model.rerank(log.drop(columns="artist"))
