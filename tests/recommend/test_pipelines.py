"""Candidates, features, visitors and exclusions all follow the order of the lists."""

import re
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dlsrank
from dlsrank import Recommender
from dlsrank.errors import InputError
from dlsrank.recommend.serving.features import PUBLIC_NAMES

LIST = ["user", "item", "rank", "score"]
USERS = ["007", "new", "121", "030"]


@pytest.fixture(scope="module")
def films(results):
    return Recommender.load(results)


@pytest.fixture(scope="module")
def orders():
    """A live shop whose customers walk along its items, with baskets, repeats and refunds."""
    random = np.random.default_rng(0)
    starts, days = random.integers(0, 60, 300), random.integers(0, 30, 300)
    frame = pd.DataFrame(
        (visit % 90, (starts[visit] + step) % 60, 86_400 * days[visit] + 60 * (step // 2) + visit)
        for visit in range(300)
        for step in range(5)
    ).set_axis(["who", "sku", "time"], axis=1)
    kinds = random.choice(["view", "purchase", "refund"], len(frame), p=[0.7, 0.25, 0.05])
    return frame.assign(time=pd.to_datetime(1.7e9 + frame.time, unit="s"), event=kinds)


@pytest.fixture(scope="module")
def shop(orders):
    items = pd.DataFrame({"item": range(60), "brand": [f"b{item % 4}" for item in range(60)]})
    return Recommender(include_seen=True).fit(orders, user_column="who", items=items)


@pytest.fixture(autouse=True)
def small_tiers(monkeypatch):
    """As in a large catalogue, most items are in the last tier, which comes in pieces."""
    for module in "candidates", "scorer":
        monkeypatch.setattr(f"dlsrank.recommend.serving.{module}.CANDIDATES", 12)
    monkeypatch.setattr("dlsrank.recommend.serving.order.FURTHER", 20)
    monkeypatch.setattr("dlsrank.recommend.serving.order._SCORED_AT_ONCE", 100)


def every_pair(model, users):
    pairs = pd.MultiIndex.from_product([users, model.model_.typed_items], names=["user", "item"])
    return pairs.to_frame(index=False).sample(frac=1, random_state=0)


def same(found, expected, columns=LIST):
    ordered = (f.sort_values(["user", "rank"])[columns] for f in (found, expected))
    frames = (f.reset_index(drop=True) for f in ordered)
    assert_frame_equal(*frames, check_exact=True, check_dtype=False)


@pytest.mark.parametrize(("name", "users"), [("films", USERS), ("shop", [3, -1, 50])])
def test_all_items_as_candidates_are_the_list_and_fewer_keep_their_scores(films, shop, name, users):
    model = films if name == "films" else shop
    pairs = every_pair(model, users)
    found = model.recommend(candidates=pairs, features=True)
    assert len(found) == len(pairs) and set(found.tier) == {0, 1, 2, 3}
    for top in 5, 13, 33, 1000:
        same(found[~found.seen & (found["rank"] <= top)], model.recommend(users, top))
    few = model.recommend(candidates=pairs[:30], features=True).drop(columns="rank")
    assert_frame_equal(few, few[["user", "item"]].merge(found)[few.columns], check_exact=True)
    ranked = found[~found.fallback] if name == "films" else found
    np.testing.assert_allclose(model.score_features(ranked), ranked.score, atol=1e-6)
    same(
        model.recommend(users, 40, features=True),
        found[~found.seen & (found["rank"] <= 40)],
        [*LIST, "first_guess", "tier"],
    )
    with pytest.raises(InputError, match="'tier' is missing"):
        model.score_features(found.drop(columns="tier"))


def test_every_input_has_a_name_and_a_line_in_the_manual(worlds):
    signals = [(world.signals, world.users) for world in worlds.values()]
    inner = {name for each, users in signals for name in each.list_inputs(users)[1].names}
    page = (Path(__file__).parents[2] / "docs/pipelines.md").read_text()
    cells = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    assert inner == PUBLIC_NAMES.keys() and len(set(PUBLIC_NAMES.values())) == len(inner)
    assert set(PUBLIC_NAMES.values()) <= set(re.findall(r"`(\w+)`", cells))


def test_odd_candidates_come_back_last_and_marked(films, ratings):
    best, second, third = films.recommend("007", 3).item
    seen = ratings.item[ratings.user == "007"].iloc[0]
    model = Recommender()
    model.model_ = replace(films.model_)
    model.update(ratings[:0], exclude_items=[best, "recalled"])
    items = ["z", "recalled", best, seen, third, second, third]
    pairs = pd.DataFrame(
        {"userId": "007", "item": items, "score": range(7), "shelf": list("abcdefg")}
    )
    found = model.recommend(candidates=pairs)
    assert found.item.tolist() == [second, third, third, seen, best, "z", "recalled"]
    assert found["rank"].tolist() == [1, 2, 2, 3, 4, 5, 6] and found.score.is_monotonic_decreasing
    assert "".join(found.shelf) == "fegdcab" and found.given_score.tolist() == [5, 4, 6, 3, 2, 0, 1]
    marks = [found.index[found[name]].tolist() for name in ("seen", "barred", "unknown_item")]
    assert marks == [[3], [4, 6], [5, 6]] and found.title.isna().tolist() == [*found.unknown_item]
    assert model.recommend(candidates=pairs, top=9).item.tolist() == [second, third, seen, "z"]
    ruled = model.recommend(candidates=pairs, exclude=pairs[:1], exclude_items=[third], top=9)
    assert ruled.item.tolist() == [second, seen]
    assert_frame_equal(model.recommend(candidates=pairs[:0]), found[:0], check_dtype=False)
    for plain in items, pairs.item, pairs[["item"]]:
        with pytest.raises(InputError, match="pass only_items"):
            model.recommend("007", candidates=plain)
    with pytest.raises(InputError, match="item is empty"):
        model.recommend(candidates=pairs.assign(item=[None, *items[1:]]))


def test_candidates_follow_caps(shop):
    found = shop.recommend(candidates=every_pair(shop, [3, 50]), top=3, max_per={"brand": 1})
    free = shop.recommend([3, 50], 60)
    expected = free[~free.assign(brand=free.item % 4).duplicated(["user", "brand"])]
    same(found, expected.groupby("user").head(3), ["user", "item", "score"])


def test_rerank_without_ratings_scores_as_the_lists(shop):
    pairs = every_pair(shop, [3, -1, -2, 50])
    listed = pairs.merge(shop.recommend(candidates=pairs, features=True))
    scores, seen = shop.rerank(pairs).score.to_numpy(), listed.seen
    assert scores[~seen].tolist() == listed.score[~seen].tolist()
    assert seen.any() and (scores[seen] > listed.cutoff[seen] - 1).all()


def test_a_users_events_get_that_users_list_under_any_id(films, ratings, shop, orders):
    for model, events, user in (films, ratings, "user"), (shop, orders, "who"):
        before, events = model.model_, events.sample(frac=1, random_state=0)
        expected = model.recommend(events[user], 20)
        same(model.recommend(events=events, top=20), expected, [*LIST, "fallback"])
        renamed = events.drop(columns=user).assign(session_id=events[user].map("v{}".format))
        found = model.recommend(events=renamed, top=20)
        same(found, expected.assign(user=expected.user.map("v{}".format)))
        assert model.model_ is before


def test_a_visitor_is_judged_by_the_given_events_alone(shop, films):
    now = pd.Timestamp(shop.model_.scorer.stats.last_time, unit="s")
    times = now - pd.to_timedelta([3, 2, 1, 0], unit="s")
    visit = pd.DataFrame({"who": 3, "sku": [10, 11, 40, 41], "time": times, "event": "view"})

    def scores(events, **others):
        return shop.recommend(events=events, **others).set_index("item").score.to_dict()

    expected = scores(visit)
    assert expected == scores(visit[::-1].assign(who=-5)) == scores(visit.drop(columns="time"))
    assert expected == scores(visit.assign(time=times + pd.Timedelta(days=400)))
    assert expected == scores(visit.drop(columns="event"))
    assert expected != scores(visit.assign(time=times[::-1]))
    assert shop.recommend_from(visit[["sku", "time"]]) == shop.recommend_from(visit.iloc[:, 1:])
    refunded = visit.assign(event=[*["view"] * 3, "refund"])
    assert scores(refunded) == scores(refunded.rename(columns={"event": "what"}))
    assert scores(visit, top=60).keys() - scores(refunded, top=60).keys() == {41}
    pairs = every_pair(shop, [3])
    assert expected == scores(visit, candidates=pairs, top=10, features=True)
    first, *rest = expected
    assert [*scores(visit, exclude=pairs[pairs.item == first], top=9)] == rest
    same(
        shop.recommend(events=visit.assign(sku=999)),
        shop.recommend(-1).assign(user=3),
        [*LIST, "fallback"],
    )
    with pytest.raises(InputError, match="model's scale"):
        films.recommend(events=pd.DataFrame({"user": 1, "item": [1, 2], "rating": [9, 10]}))


def test_one_visit_follows_its_order_times_and_kinds():
    starts = np.random.default_rng(0).integers(0, 40, 300)
    rows = [(u, (s + k) % 40, 10**9 + 600 * u + k) for u, s in enumerate(starts) for k in range(4)]
    model = Recommender(by="time").fit(pd.DataFrame(rows, columns=["user", "item", "time"]))

    def first(source):
        return model.recommend_from(source, top=1).items[0]["item"]

    visit = pd.DataFrame({"item": [10, 11, 30, 31], "time": 10**9 + np.arange(4)})
    assert first([10, 11, 30, 31]) == first(visit[::-1]) == first(visit[["item"]]) == 32
    assert first([30, 31, 10, 11]) == first(visit.assign(time=10**9 + np.array([2, 3, 0, 1]))) == 12
    assert first(visit.assign(event=["view", "view", "dislike", "dislike"])) == 12


def test_a_basket_gets_the_list_of_its_events(films, shop):
    for model in films, shop:
        items = model.model_.typed_items[[30, 10, 11, 10, 5]].tolist()
        visit = pd.DataFrame({"user": "v", "item": items})
        expected = model.recommend(events=visit, exclude=visit, top=20)
        for source in items, visit[["item"]]:
            found = pd.DataFrame(model.recommend_from(source, 20).items)
            same(found.assign(user="v"), expected)


def test_events_without_times_are_consecutive_steps():
    starts = np.random.default_rng(0).integers(0, 40, 200)
    rows = [(u, (s + k % 3) % 40, k) for u, s in enumerate(starts) for k in range(2 + u % 7)]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    model = Recommender(by="time", include_seen=True).fit(log)
    visits = pd.DataFrame({"user": [*"abab"], "item": [9, 20, 4, 30], "time": [0, 0, 1, 1]})
    expected = model.recommend(events=visits)
    same(model.recommend(events=visits.drop(columns="time")), expected)
    for times in np.nan, [0, None, 1, None]:
        same(model.recommend(events=visits.assign(time=times)), expected)


def test_exclusions_that_match_nothing_get_a_notice(shop, caplog, tmp_path):
    caplog.set_level("INFO", "dlsrank")
    pairs = pd.DataFrame({"user": ["3", "3", "new", "3x"], "item": ["1", "23,552", "2", "2"]})
    for ask in (
        lambda: shop.recommend([3, "new"], exclude=pairs),
        lambda: shop.recommend([3, "new"], exclude=dd.from_pandas(pairs, 1)).compute(
            scheduler="sync"
        ),
        lambda: dlsrank.write_recommendations(shop, tmp_path / "a.csv", [3, "new"], exclude=pairs),
    ):
        caplog.clear()
        ask()
        assert "1 of the items to exclude, such as '23,552'" in caplog.text
        assert "1 of the users with exclusions, such as '3x'" in caplog.text
    with pytest.raises(InputError, match="exclude matches no item"):
        shop.recommend(3, exclude=pairs[1:2])


def test_exclusions_take_items_from_one_users_list_and_change_nothing_else(films):
    free = films.recommend(USERS, 60)
    pairs = free[free.user.isin(["007", "new"]) & (free["rank"] % 20 > 1)]
    expected = free.drop(pairs.index).groupby("user").head(5)
    same(films.recommend(USERS, 5, exclude=pairs), expected, ["user", "item", "score"])
    items = free.item[:3].tolist()
    same(films.recommend(USERS, exclude=items), films.recommend(USERS, exclude_items=items))


def test_dask_and_files_give_the_rows_of_pandas(shop, orders, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("dlsrank.recommend.request_files._TASK_ROWS", 400)
    monkeypatch.setattr("dlsrank.cluster.outputs.FILE_ROWS", 200)
    pairs = every_pair(shop, [*range(-2, 90, 7)])[:400].assign(price=np.arange(400) / 2)
    tables = {"candidates": pairs, "events": orders[:700], "exclude": pairs[::3][["user", "item"]]}
    shop.save(tmp_path / "model.zarr")
    for name, table in tables.items():
        table.to_parquet(tmp_path / f"{name}.parquet")
    out = "--out", tmp_path / "out.parquet", "--overwrite"
    for names in ["exclude"], ["candidates"], ["events", "exclude"], [*tables]:
        expected = shop.recommend(**{name: tables[name] for name in names}, features=True)
        lazy = {
            name: dd.from_pandas(tables[name], 2 + len(name) % 2, sort=False) for name in names[:2]
        }
        found = shop.recommend(**{name: tables[name] for name in names} | lazy, features=True)
        same(found.compute(), expected, expected.columns)
        flags = [part for name in names for part in (f"--{name}", tmp_path / f"{name}.parquet")]
        counts = cli(
            "recommend", tmp_path / "model.zarr", *out, *flags, "--features", "--json"
        ).json
        written = pd.read_parquet(tmp_path / "out.parquet").astype({"user": int, "item": int})
        same(written, expected, expected.columns)
        assert (counts["rows"], counts["users"]) == (len(expected), expected.user.nunique())


def test_the_command_writes_lists_for_all_users_or_some(cli, results, films, tmp_path):
    cli("recommend", results, "--out", tmp_path / "all.parquet", "--top", 3)
    same(pd.read_parquet(tmp_path / "all.parquet"), films.recommend(top=3))
    (tmp_path / "users.txt").write_text("\n".join(USERS))
    counts = dlsrank.write_recommendations(results, tmp_path / "some.csv", tmp_path / "users.txt")
    assert counts == {"rows": 40, "users": 4, "fallbacks": 1}
    written = pd.read_csv(tmp_path / "some.csv", dtype={"user": str, "item": str})
    same(written, films.recommend(USERS), ["user", "item", "rank", "title", "fallback"])
    assert "with --out" in cli("recommend", results, "--user", "007", "--features").err


def test_sessions_in_a_file_keep_their_ids_and_take_a_time_format(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(
        "user,item,time\n1.0,a,2024-01-01\n1.0,b,2024-01-02\n2.0,c,2024-01-03"
    )
    Recommender(by="time").fit("log.csv").save("model.zarr")
    Path("visits.csv").write_text("session,item,seen\n7,a,05/01/2024")
    flags = "--events", "visits.csv", "--out", "lists.csv", "--time-column", "seen"
    assert "--time-format" in cli("recommend", "model.zarr", *flags).err
    cli("recommend", "model.zarr", *flags, "--time-format", "%d/%m/%Y")
    assert pd.read_csv("lists.csv", dtype=str).user.tolist() == ["7", "7"]
