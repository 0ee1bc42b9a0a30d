"""A shop's lists: similar items, baskets, rules, single requests and `update`."""

import pickle
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dlsrank
from dlsrank import Recommender
from dlsrank.errors import InputError
from dlsrank.recommend import bulk, list_files
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.stored import open_model
from dlsrank.recommend.serving import frames, rules, scorer
from dlsrank.storage import claims
from dlsrank.storage.store import StoreExtender

AISLES, SIZE, DAY, NOW = 4, 80, 86_400, 1_700_000_000
COLUMNS = ["who", "what", "units", "at"]
READING = dict(
    zip(["user_column", "item_column", "rating_column", "time_column"], COLUMNS, strict=True)
)


def lines(*rows):
    return pd.DataFrame(rows, columns=COLUMNS)


@pytest.fixture(scope="module")
def orders():
    """A customer mostly buys in the aisle of their number modulo 4, and often buys again."""
    random, items = np.random.default_rng(0), np.arange(SIZE)
    rows = []
    for user in range(80):
        chances = np.where(items % AISLES == user % AISLES, 30, 1) / (3 + items // AISLES)
        for item in random.choice(items, 16, p=chances / chances.sum()):
            rows.append((user, item, random.integers(1, 3), NOW - DAY * random.integers(1, 200)))
    return lines(*rows)


@pytest.fixture(scope="module")
def catalogue():
    """Nobody has had the last four items."""
    items = np.arange(SIZE + AISLES)
    uses = [f"use{item % 7}|for{item % 5}" if item % 9 else None for item in items]
    aisles, brands = [f"aisle{item % AISLES}" for item in items], [f"b{item % 3}" for item in items]
    return pd.DataFrame({"what": items, "aisle": aisles, "brand": brands, "uses": uses})


@pytest.fixture(scope="module")
def shop(orders, catalogue, tmp_path_factory):
    out = tmp_path_factory.mktemp("shop") / "out"
    rules = {"top": 5, "exclude_items": [3, 900], "max_per": "brand=4", "include_seen": True}
    dlsrank.run(orders, out, items=catalogue, holdout=0, repeats="sum", **READING, **rules)
    return out


@pytest.fixture(scope="module")
def model(shop):
    return Recommender.load(shop)


@pytest.fixture
def own(shop, tmp_path):
    return shutil.copytree(shop, tmp_path / "out")


def copy_of(model):
    return pickle.loads(pickle.dumps(model))


def written(folder):
    return pd.read_parquet(folder / "recommendations.parquet").astype({"user": int, "item": int})


def basket_items(model, basket, top=10, **rules):
    return [entry["item"] for entry in model.recommend_from(basket, top, **rules).items]


def test_similar_items_share_an_aisle_and_leave_out_the_item(model):
    table = model.similar(top=3)
    assert list(table) == ["item", "similar", "rank", "score"]
    assert table.groupby("item").size().to_dict() == dict.fromkeys(range(SIZE + AISLES), 3)
    assert (table.item != table.similar).all() and 3 not in set(table.similar)
    is_alike = table.item % AISLES == table.similar % AISLES
    assert is_alike.mean() > 0.7 and is_alike[table.item >= SIZE].mean() > 0.5
    asked = model.similar([9, 999, 2], top=3)
    assert asked.fallback.tolist() == [False] * 3 + [True] * 3 + [False] * 3
    assert asked.similar[:3].tolist() == table.similar[table.item == 9].tolist()


def test_being_new_does_not_make_two_items_similar(model, catalogue):
    twins = catalogue[10:18].assign(what=range(110, 118))
    found = copy_of(model).update(TODAY, items=twins).similar(twins.what, top=1)
    assert (found.similar < SIZE).all() and (found.similar % AISLES == found.item % AISLES).all()


def test_the_similar_command(cli, shop, model, tmp_path):
    expected = model.similar(9).similar.astype(str).tolist()
    assert [
        row["similar"] for row in cli("similar", shop, "--item", 9, "--json").json["items"]
    ] == expected
    assert "'x' is unknown" in cli("similar", shop, "--item", "x").err
    assert cli("similar", shop, "--out", tmp_path / "all.csv").code == 0
    table = pd.read_csv(tmp_path / "all.csv", dtype=str)
    assert table.similar[table.item == "9"].tolist() == expected
    assert (
        cli("similar", shop).code == cli("similar", shop, "--out", tmp_path / "all.csv").code == 2
    )


def test_a_user_may_buy_again_but_a_basket_is_not_repeated(cli, shop, model, orders):
    assert set(model.recommend(1).item) & set(orders.what[orders.who == 1])
    found = basket_items(model, [1, 5, 999])
    assert len(found) == 10 and not {1, 5} & set(found)
    for frame in {"item": [1, 5]}, {"sku": ["1", "5"]}:
        assert basket_items(model, pd.DataFrame(frame)) == found
    assert basket_items(model, [1, 5], reasons=False) == found
    with pytest.raises(InputError, match="list of item ids"):
        model.recommend_from({1: 5})
    answer = cli("recommend", shop, "--item", 1, "--item", 5, "--item", "x", "--json").json
    assert [int(entry["item"]) for entry in answer["items"]] == found
    assert (answer["unmatched"], answer["fallback"]) == (["x"], False)


@pytest.mark.parametrize("basket", [["x"], [], pd.DataFrame({"item": ["x"], "quantity": [2]})])
def test_a_basket_of_unknown_items_gets_the_fallback(shop, model, basket):
    found = model.recommend_from(basket, 5)
    fallback = pd.read_parquet(shop / "fallback.parquet").item.astype(int).tolist()
    assert found.fallback and [entry["item"] for entry in found.items] == fallback


def greedy(ranking, catalogue, limits, top):
    counts, kept = Counter(), []
    for item in ranking:
        cells = catalogue.loc[item, list(limits)].dropna()
        values = [(name, value) for name, cell in cells.items() for value in cell.split("|")]
        if all(counts[value] < limits[value[0]] for value in values):
            counts.update(values)
            kept.append(item)
    return kept[:top]


@pytest.mark.parametrize("limits", [{"aisle": 2}, {"uses": 1, "brand": 2}, {"aisle": 1}])
def test_every_kind_of_list_keeps_the_best_items_that_fit(model, catalogue, limits):
    free = copy_of(model)
    free.model_ = TrainedModel(**vars(free.model_) | {"rules": rules.Rules()})
    for ask in (
        lambda own, *top, **rules: own.recommend(7, *top, **rules).item.tolist(),
        lambda own, *top, **rules: own.recommend("new", *top, **rules).item.tolist(),
        lambda own, *top, **rules: own.similar(7, *top, **rules).similar.tolist(),
        lambda own, *top, **rules: basket_items(own, [7, 11], *top, **rules),
    ):
        ranking = [item for item in ask(free, 100) if item >= 6]
        found = ask(model, 6, max_per=limits, exclude_items=[4, 5], only_items=range(4, 84))
        assert found == greedy(ranking, catalogue, {"brand": 4} | limits, 6)


def test_capped_lists_reach_past_the_candidates(model, monkeypatch):
    for module in rules, scorer, sys.modules["dlsrank.recommend.serving.candidates"]:
        monkeypatch.setattr(module, "CANDIDATES", 5)
    lists = model.recommend(top=4, max_per="aisle=1")
    by_user = lists.assign(aisle=lists.item % AISLES).groupby("user")
    assert by_user.aisle.nunique().tolist() == [AISLES] * 80
    assert by_user.score.is_monotonic_decreasing.all()


@pytest.mark.parametrize("given", ["brand", "brand=0", {"brand": 1.5}, {"colour": 1}])
def test_a_senseless_cap_is_refused(model, given):
    with pytest.raises(InputError, match=r"^max_per"):
        model.recommend(1, max_per=given)


def test_requests_from_many_threads_give_the_written_lists_without_tasks(shop, monkeypatch):
    model = Recommender.load(shop)
    monkeypatch.setattr(frames, "ranked_lists", None)
    with ThreadPoolExecutor(4) as pool:
        found = pd.concat(pool.map(lambda user: model.recommend([user], 5), range(80)))
    assert_frame_equal(
        found.drop(columns="fallback").reset_index(drop=True),
        written(shop),
        check_dtype=False,
        atol=1e-4,
    )


def test_run_names_the_options_that_suit_a_log(cli, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,time\n1,7,1\n1,7,2\n1,8,3\n2,8,4\n2,9,5\n")
    outcome = cli("run", tmp_path / "log.csv", "--out", tmp_path / "out", "--holdout", 0)
    assert "In 20% of the events" in outcome.err and "pass --include-seen" in outcome.err


TODAY = lines(
    (1, 2, 9, NOW), (1, 500, 1, NOW), (200, 6, 1, NOW), (200, 900, 1, NOW), (5, 1, -99, NOW)
)


def test_update_refreshes_all_lists_of_a_small_live_model(
    cli, shop, own, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(bulk, "_MOST_ROWS", 33)
    TODAY.to_csv(tmp_path / "today.csv", index=False)
    reader = open_model(own)
    done = cli("update", own, tmp_path / "today.csv", "--json").json
    assert [done[name] for name in ("events", "users", "new_users", "new_items")] == [5, 3, 1, 2]
    before, after = written(shop), written(own)
    assert after.user.tolist() == np.repeat([*range(80), 200], 5).tolist()
    assert done["refreshed"] == 81 and not after[:400].equals(before)  # the trends have moved
    for updated in Recommender.load(own), copy_of(model).update(TODAY):
        lists = updated.recommend(top=5)
        assert lists.item.tolist() == after.item.tolist()
        assert lists.attrs == after.attrs and lists.attrs["model_id"] == done["model_id"]
        every = set(updated.recommend(5, 100, only_items=[1, 500, 900]).item)
        assert every == {500}  # one was returned, and one excluded before anybody had it
    assert dlsrank.recommend_to_user(reader, 1) == dlsrank.recommend_to_user(shop, 1)
    again = cli("update", own, tmp_path / "today.csv")
    assert "already" in again.out and "1,280 events, 5 have come" in again.out
    assert_frame_equal(written(own), after)
    assert dlsrank.update(own, lines((2, 2, 1, NOW + 1)), all_lists=True).events_since == 6
    assert written(own).item.tolist() == Recommender.load(own).recommend(top=5).item.tolist()


def test_among_many_users_the_active_ones_get_new_lists(shop, own, orders, monkeypatch):
    monkeypatch.setattr(bulk, "_MOST_ROWS", 33)
    monkeypatch.setattr(list_files, "_FEW_USERS", 0)
    monkeypatch.setattr(list_files, "_ACTIVE_PERIODS", 0.5)
    dlsrank.update(own, TODAY)
    before, gone = written(own), written(own).item.value_counts().index[8]
    done = dlsrank.update(own, lines((2, 7, 1, NOW + DAY)), exclude_items=[3, 900, gone])
    stats, after = open_model(own).scorer.stats, written(own)
    active = {*orders.who[orders["at"] >= stats.last_time - stats.period / 2], *TODAY.who, 2}
    due = active | set(before.user[before.item == gone])
    assert len(TODAY) < len(active) < len(due) == done.refreshed < 81
    is_due, fresh = after.user.isin(due), Recommender.load(own).recommend(top=5)
    assert_frame_equal(after[~is_due], before[~is_due])
    np.testing.assert_allclose(after.score[is_due], fresh.score[is_due], atol=1e-4)
    assert gone not in set(after.item)


def test_stock_replaces_the_rules_though_no_event_is_new(cli, results, ratings, lists, tmp_path):
    def stored(name="recommendations"):
        return pd.read_parquet(out / f"{name}.parquet")

    out, gone = shutil.copytree(results, tmp_path / "out"), lists.item[0]
    done = dlsrank.update(out, ratings[:0], exclude_items=[gone])
    assert (done.removed_items, done.refreshed) == (1, (lists.item == gone).sum())
    assert stored().item.tolist() == Recommender.load(out).recommend().item.tolist()
    assert not dlsrank.update(out, ratings[:0], exclude_items=[gone]).is_new
    with pytest.raises(InputError, match="leave no item"):
        dlsrank.update(out, ratings[:0], only_items=[])
    dlsrank.update(out, ratings[:3], only_items=[gone, 41, 42])
    assert set(stored().item) == set(stored("fallback").item) == {"41", "42"}
    (tmp_path / "empty").touch()
    lifted = "--exclude-items", tmp_path / "empty", "--only-items", "all"
    ratings[:0].to_csv(tmp_path / "none.csv", index=False)
    assert "Allowed again: 159." in cli("update", out, tmp_path / "none.csv", *lifted).out
    assert_frame_equal(stored(), lists)
    assert open_model(out).allowed.all()


@pytest.mark.parametrize("is_stored", [True, False])
def test_update_judges_the_earlier_lists_on_new_events(
    results, ratings, lists, tmp_path, is_stored
):
    first, visitors = lists.item[:10].tolist(), pd.read_parquet(results / "fallback.parquet").item
    rows = [
        *[("000", first[2], 5), ("000", "new", 5), ("000", first[0], 1)],
        *[("000", ratings.item[0], 5), ("120", "40", 5)],  # seen, so no misses
        *[("001", "new", 5), ("visitor", visitors[1], 5)],
    ]
    batch = pd.DataFrame(rows, columns=["user", "item", "rating"]).assign(time=1_000_009_000)
    batch, gain = pd.concat([batch, ratings[-50:]]), 1 / np.log2([2, 3, 4])
    if is_stored:
        out = shutil.copytree(results, tmp_path / "out")
        served = lists.assign(item=[first[2], first[1], first[0], *lists.item[3:]])
        served.to_parquet(out / "recommendations.parquet")
        done, hit = dlsrank.update(out, batch), gain[0]
    else:
        done, hit = Recommender.load(results).update(batch).update_, gain[2]
    known = {"users": 2, "ndcg@10": hit / gain[:2].sum() / 2, "hit_rate@10": 0.5}
    assert done.earlier_lists == pytest.approx(known)
    assert done.visitors_list == pytest.approx({"users": 1, "ndcg@10": gain[1], "hit_rate@10": 1})
    assert f"earlier lists had an NDCG@10 of {known['ndcg@10']:.3f}" in done.lines()[1]


def test_lists_carry_an_id_that_follows_the_models_content(cli, own, orders):
    def stamp():
        found = cli("info", own / "model.zarr", "--json").json
        found = {name: found[name] for name in ("model_id", "last_event")}
        for name in "recommendations", "fallback":
            assert pd.read_parquet(own / f"{name}.parquet").attrs == found
        assert cli("recommend", own, "--user", 1, "--json").json.items() >= found.items()
        return found["model_id"], pd.Timestamp(found["last_event"]).timestamp()

    stamps = [stamp()]
    dlsrank.update(own, pd.concat([TODAY, lines((1, 7, 1, NOW + 9999 * DAY))]))
    stamps.append(stamp())
    dlsrank.update(own, TODAY, exclude_items=[])
    stamps.append(stamp())
    dlsrank.forget(own, 200)
    ids, times = zip(*stamps, stamp(), strict=True)
    assert len(set(ids)) == 4 and times == (orders["at"].max(), NOW, NOW, NOW)


def test_the_same_data_and_settings_give_the_same_id(tmp_path):
    def id_of(log, seed=0):
        return Recommender(random_state=seed).fit(log).recommend(1).attrs["model_id"]

    log = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    dlsrank.run(log, tmp_path / "out", holdout=0, exclude_items=[7])
    ruled = open_model(tmp_path / "out").stamp.model_id
    assert len({id_of(log), id_of(log, 1), id_of(log.assign(user=3 - log.user)), ruled}) == 4
    assert id_of(log[::-1]) == id_of(log)


def test_updates_give_the_counts_and_histories_of_the_whole_log(model, orders, tmp_path):
    later = lines((200, 6, 2, NOW + DAY), (1, 2, -9, NOW + DAY))
    updated = copy_of(model).update(TODAY).update(later).update(TODAY[::-1])
    assert not updated.update_.is_new and not updated.update(orders[:50]).update_.is_new
    updated.save(tmp_path / "saved.zarr")
    sums = pd.concat([orders, TODAY, later]).groupby(["who", "what"]).units.sum()
    sums = sums[sums > 0]
    for trained in updated.model_, open_model(tmp_path / "saved.zarr"):
        ids = np.array(trained.catalogue["item"]).astype(int)
        counts = {i: n for i, n in zip(ids, trained.scorer.stats.counts, strict=False) if n}
        assert counts == sums.groupby("what").size().to_dict()
        for user in 1, 5, 200:
            history = trained.history(trained.users.of([str(user)])[0])
            assert (
                dict(zip(ids[history.rated.items], history.ratings, strict=True))
                == sums[user].to_dict()
            )
    pairs = pd.DataFrame({"user": [200, 999, 1], "item": [500, 2, 2]})
    assert_frame_equal(
        Recommender.load(tmp_path / "saved.zarr").rerank(pairs), updated.rerank(pairs)
    )


def test_a_rising_item_reaches_other_users(model):
    rush = lines(*((user, 500, 1, NOW) for user in range(0, 80, 2)))
    updated = copy_of(model).update(pd.concat([rush, lines((0, 501, 1, NOW))]))
    lists = updated.recommend(range(1, 80, 2), top=1, only_items=[500, 501, 78])
    assert (lists.item == 500).mean() > 0.9
    assert 500 in set(updated.recommend("new").item)


def test_spare_codes_grow_and_new_items_get_their_tags(own, model):
    items = pd.DataFrame({"what": [f"n{n}" for n in range(100)], "aisle": "aisle1", "brand": None})
    pairs = pd.DataFrame({"user": 2, "item": [2, 6, 7]})
    assert dlsrank.update(own, lines((300, "n0", 1, NOW - DAY)), items=items).new_items == 100
    grown = Recommender.load(own)
    assert grown.model_.scorer.stats.size > model.model_.scorer.stats.size
    # The new items join the candidates, against whose typical values the inputs are measured.
    np.testing.assert_allclose(grown.rerank(pairs).score, model.rerank(pairs).score, rtol=0.03)
    assert "n99" in set(grown.recommend(1, 200).item)
    assert all(own[0] == "n" or int(own) % AISLES == 1 for own in grown.similar("n99").similar)


def test_an_update_that_fails_changes_nothing(shop, own, monkeypatch):
    def files(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    with pytest.raises(InputError, match="has times"):
        dlsrank.update(own, pd.DataFrame({"user": [1], "item": [2], "quantity": [1]}))
    with claims.claimed(own), pytest.raises(InputError, match="Another job"):
        dlsrank.update(own, TODAY)
    monkeypatch.setattr(StoreExtender, "_finished_folders", None)
    with pytest.raises(TypeError):
        dlsrank.update(own, TODAY)
    assert files(own) == files(shop)


def test_the_last_batch_given_again_refreshes_its_users_lists(shop, own):
    dlsrank.update(own / "model.zarr", TODAY)
    expected = written(own)
    for name in "recommendations.parquet", "fallback.parquet":
        shutil.copy(shop / name, own)
    assert not dlsrank.update(own, TODAY).is_new
    assert_frame_equal(written(own), expected)


def test_a_batch_is_read_as_the_log_was():
    log = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9], "event": ["seen", "got"] * 2})
    log = log.astype({"item": "category"})
    fitted = Recommender().fit(log, event_weights={"seen": 1, "got": 4})
    assert not fitted.update(log).update_.is_new
    fitted.update(pd.DataFrame({"customer": 1, "sku": [7, 10], "action": "got"}))
    assert sorted(fitted.model_.history(0).ratings) == [4, 4, 5]
    assert set(fitted.recommend(2).item) == {7, 10}


def test_the_latest_rating_counts_after_an_update(results):
    model = Recommender.load(results)
    rows = {"user": "120", "item": ["40", "41"], "rating": [1.0, 4.0], "time": 2_000_000_000}
    model.update(pd.DataFrame(rows)).update(pd.DataFrame(rows).assign(rating=2.0, time=1))
    assert sorted(model.model_.history(120).ratings) == [1, 4]
    with pytest.raises(InputError, match="on one scale"):
        model.update(pd.DataFrame(rows).assign(rating=[7, 9]))


def sums_of(model, user):
    trained = model.model_
    history = trained.history(trained.users.of([str(user)])[0])
    ids = [int(own["item"]) for own in trained.named(history.rated.items)]
    return dict(zip(ids, history.ratings, strict=True))


def test_exports_that_overlap_count_each_event_once(own, orders):
    again = lines((1, 2, 9, NOW))  # a second line like the first of TODAY
    dlsrank.update(own, TODAY)
    whole = pd.concat([orders, TODAY, again, lines((2, 7, 1, NOW))])
    done = dlsrank.update(own, whole)
    assert (done.events, done.users, done.events_since) == (2, 2, 7)
    updated, sums = Recommender.load(own), whole.groupby(["who", "what"]).units.sum()
    assert all(sums_of(updated, user) == sums[user].to_dict() for user in (1, 2, 3))


def test_a_catalogue_counts_though_no_event_is_new(cli, own, tmp_path):
    dlsrank.update(own, TODAY)
    items = pd.DataFrame({"what": ["n0"], "aisle": "aisle1"})
    done = dlsrank.update(own, TODAY, items=items)
    assert (done.events, done.new_items) == (0, 1)
    assert not dlsrank.update(own, TODAY, items=items).is_new
    for closed in TODAY[:0], TODAY.assign(who=None):
        closed.to_csv(tmp_path / "closed.csv", index=False)
        assert not cli("update", own, tmp_path / "closed.csv", "--json").json["is_new"]
    done = dlsrank.update(own, tmp_path / "closed.csv", items=items.assign(what="n1"))
    assert (done.new_items, done.events_since) == (1, 5)
    assert "n0" in set(Recommender.load(own).similar("n1", 20).similar)
    assert len(pd.read_parquet(own / "recommendations.parquet")) == 81 * 5


def test_a_batch_without_times_counts_once_however_it_is_saved(tmp_path):
    (tmp_path / "log.csv").write_text("a;b;n\n1;7;1\n1;8;1\n2;8;2\n2;9;1\n")
    columns = {"user_column": "a", "item_column": "b", "rating_column": "n"}
    fitted = Recommender().fit(tmp_path / "log.csv", delimiter=";", repeats="sum", **columns)
    (tmp_path / "day.csv").write_text("n,b,a\n3,7,1.0\n3,7,1.0\n1,9,3.0\n")
    fitted.update(tmp_path / "day.csv").update(pd.read_csv(tmp_path / "day.csv")[::-1])
    assert not fitted.update_.is_new and sums_of(fitted, 1) == {7: 7, 8: 1}


def test_a_user_with_only_dislikes_gets_nothing_of_their_kind(results):
    model = Recommender.load(results)
    rows = {"user": ["a"] * 3 + ["b"] * 3, "item": [40, 44, 48, 41, 45, 49], "time": 10**9}
    model.update(pd.DataFrame(rows).assign(rating=1.0))
    lists = model.recommend(["a", "001", "b"], 5, exclude_items=rows["item"])
    one, _, other = np.reshape(lists.item.tolist(), (3, 5)).tolist()
    assert one == other and len({int(item) % 4 for item in one}) > 1
    alone = dlsrank.recommend_to_user(model, "a", 200).items
    assert [entry["item"] for entry in alone] == model.recommend("a", 200).item.tolist()
    assert not {"40", "44", "48"} & {entry["item"] for entry in alone}


def test_the_words_suit_the_data(cli, shop, results):
    bought, rated = cli("recommend", shop, "--user", 1), cli("recommend", results, "--user", "001")
    assert "because of" in bought.out and "Items used" in bought.out
    assert "because you rated" in rated.out and "Ratings used" in rated.out


@pytest.mark.parametrize(
    ("first", "date"), [("25/01/2020", "2020-03-02"), ("01/25/2020", "2020-02-03")]
)
def test_a_batch_has_the_logs_order_of_day_and_month(first, date):
    log = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9], "time": first})
    fitted = Recommender().fit(log).update(log[:1].assign(time="02/03/2020"))
    assert fitted.model_.log.named("events")[-1].array("times") == [pd.Timestamp(date).timestamp()]
