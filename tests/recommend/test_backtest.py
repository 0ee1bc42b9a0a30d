"""The replay, against a plain loop of fit, update and recommend that is judged by hand."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank import Recommender
from dlsrank.cluster import outputs
from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.log import builder
from dlsrank.datasets.log.dated import DatedLog
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError, RequirementError
from dlsrank.keywords import with_keywords
from dlsrank.readers import ratings
from dlsrank.recommend import job
from dlsrank.recommend.measuring import feature_table, replay
from dlsrank.recommend.measuring.courier import Courier, received
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.snapshots import RESULTS_RECORD
from dlsrank.storage.workspace import Workspace

DAY, START = pd.Timedelta(days=1), pd.Timestamp("2024-01-21")
PLAN = {"start": START, "periods": 4, "train_every": "2d"}
LEADING = ["period", "group", "user", "item", "label", "liked_items", "fallback", "rank", "score"]
DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def news(seed=0, days=24, reads=60):
    """Four articles a day, which are soon forgotten. Two new readers come each day."""
    random, born, parts = np.random.default_rng(seed), np.arange(days).repeat(4), []
    appeal = random.lognormal(0, 0.8, len(born))
    for day in range(days):
        chances = appeal * (born <= day) * (0.5 ** np.abs(day - born) + 0.01)
        seconds = day * 86_400 + random.integers(86_400, size=reads)
        columns = {
            "user": np.append(random.integers(40, size=reads - 2), [100 + day, 200 + day]),
            "item": random.choice(len(born), reads, p=chances / chances.sum()),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"),
        }
        parts.append(pd.DataFrame(columns))
    log = pd.concat(parts, ignore_index=True)
    return log.assign(title="Topic" + (log.item % 3).astype(str))


def latest(past, users, top):
    """The newest articles, whether the user has read them or not."""
    items = past.drop_duplicates("item").item[::-1][:top]
    return pd.DataFrame({"user": users}).merge(items, "cross")


def judged_lists(folder, name="lists"):
    return pd.read_parquet(f"{folder}/{name}.parquet").astype({"user": int, "item": int})


def by_hand(log, lists_at):
    """The NDCG of each user who has a new item in a period, and whether they had a history."""
    rows, firsts = [], log.sort_values("time").drop_duplicates(["user", "item"])
    for start in pd.date_range(START, periods=4):
        past, lists = log[log.time < start], lists_at(start)
        truth = firsts[firsts.time.between(start, start + DAY, "left")].groupby("user").item
        for user, liked in truth.agg(set).items():
            own = lists.item[lists.user == user]
            hits = own.isin(liked & {*past.item}) & ~own.duplicated()
            ndcg = DISCOUNTS[: len(own)] @ hits / DISCOUNTS[: len(liked)].sum()
            rows.append((start, user, user in {*past.user}, ndcg))
    return pd.DataFrame(rows, columns=["start", "user", "known", "ndcg"])


@pytest.fixture(scope="module")
def log():
    return news()


@pytest.fixture(scope="module")
def replayed(log, tmp_path_factory):
    def cheat(past, users, top):
        """It knows the future, repeats itself, and forgets the odd users."""
        later = log[log.time > past.time.max()].sort_values("time")
        return later[later.user.isin(users) & (later.user % 2 == 0)].groupby("user").head(top)

    rivals = {
        "latest": latest,
        "scored": lambda *given: latest(*given).assign(score=lambda f: -f.index)[::-1],
        "dict": lambda *given: latest(*given).groupby("user").item.agg(list).to_dict(),
        "cheat": cheat,
    }
    out = tmp_path_factory.mktemp("replay")
    return out, dlsrank.backtest(log, out, rivals=rivals, features=True, **PLAN), rivals


def test_the_lists_and_features_are_those_of_a_plain_loop(log, replayed):
    lists, table = judged_lists(replayed[0]), judged_lists(replayed[0], "features")
    for period, (start, found) in enumerate(lists.groupby("period")):
        if period % 2 == 0:
            model = Recommender("date", every="1d").fit(log[log.time < start])
        served = model.recommend(found.user.unique())[list(found)[1:]]
        pd.testing.assert_frame_equal(found[list(served)].reset_index(drop=True), served)
        rows = table[table.period == start].reset_index(drop=True)
        served = model.recommend(rows.user.unique(), top=150, features=True)
        served = served.drop(columns=["title", "tier", "cutoff"])
        assert {*rows} - {*served} == {"period", "group", "label", "liked_items"}
        pd.testing.assert_frame_equal(rows[list(served)], served, check_exact=True)
        model.update(log[log.time.between(start, start + DAY, "left")])
    assert period == 3 and lists.fallback.any()


def test_the_table_has_a_group_for_each_judged_list_with_the_labels_of_its_period(log, replayed):
    table, lists = judged_lists(replayed[0], "features"), judged_lists(replayed[0])
    assert list(table)[:9] == LEADING and table.group.is_monotonic_increasing
    assert table.group.nunique() == len(table[["group", "period", "user"]].drop_duplicates())
    assert len(table[table["rank"] <= 10].merge(lists)) == len(lists) == sum(table["rank"] <= 10)
    firsts = log.sort_values("time").drop_duplicates(["user", "item"])
    firsts = firsts.assign(period=firsts.time.dt.floor("D"))
    assert (table.label == table.merge(firsts, "left").time.notna()).all()
    sizes = firsts.groupby(["period", "user"], as_index=False).size()
    assert (table.liked_items == table.merge(sizes, "left")["size"]).all()
    assert (table.groupby("group").label.sum() == 0).any()


def test_a_large_table_has_the_inputs_of_every_training_and_forgets_users(tmp_path, monkeypatch):
    """Titles, and so tags, begin after the first training."""
    monkeypatch.setattr(outputs, "FILE_ROWS", 500)
    monkeypatch.setattr(feature_table, "_PIECE_ROWS", 400)
    log = news(days=8, reads=25)
    log["title"] = log.title.where(log.time >= "2024-01-07")
    plan = {"start": "2024-01-07", "every": "1d", "train_every": "1d", "by": "time"}
    dlsrank.backtest(log, tmp_path, features=True, **plan)
    before = {name: judged_lists(tmp_path, name) for name in ("lists", "features")}
    table = before["features"]
    assert len({tuple(pd.read_parquet(p)) for p in tmp_path.glob("features.parquet/*")}) == 1
    assert table.tag_match.isna().equals(table.period == "2024-01-07")
    (tmp_path / ".dlsrank-work/stopped").mkdir(parents=True)
    gone = [table.user.iloc[0], table.user.iloc[-1]]
    done = dlsrank.forget(tmp_path, users=[*gone, "nobody"])
    assert (done.users, done.unknown) == (2, 1) and not (tmp_path / ".dlsrank-work").exists()
    for name, rows in before.items():
        others = rows[~rows.user.isin(gone)].reset_index(drop=True)
        pd.testing.assert_frame_equal(judged_lists(tmp_path, name), others)


def test_the_figures_are_those_judged_by_hand(log, replayed):
    out, figures, rivals = replayed
    lists = judged_lists(out)
    ours = by_hand(log, lambda start: lists[lists.period == start])
    known = ours[ours.known]
    assert figures == json.loads((out / "metrics.json").read_text())
    assert figures["ndcg@10"] == pytest.approx(known.ndcg.mean())
    assert [figures["replay"][key] for key in ("users", "lists")] == [40, len(known)]
    visitors = figures["visitors"]["methods"]["dlsrank"]["ndcg@10"]
    assert visitors["mean"] == pytest.approx(ours.ndcg[~ours.known].mean())
    daily = [period["methods"]["dlsrank"]["ndcg@10"] for period in figures["by_period"]]
    assert daily == pytest.approx(known.groupby("start").ndcg.mean().tolist())
    aged = [age["methods"]["dlsrank"]["ndcg@10"]["mean"] for age in figures["by_age"]]
    assert aged == pytest.approx(known.groupby(1 - known.start.dt.day % 2).ndcg.mean().tolist())
    everyone = log.user.unique()
    for name in rivals:
        rival, ordered = rivals[name] if name == "cheat" else latest, log.sort_values("time")
        theirs = by_hand(log, lambda t: rival(ordered[ordered.time < t], everyone, 10))  # noqa: B023
        lead = (ours.ndcg - theirs.ndcg)[ours.known].mean()
        assert figures["differences"][name]["ndcg@10"]["mean"] == pytest.approx(lead), name


def test_recent_popularity_decays_at_a_half_life_that_suits_the_log(log, replayed):
    figures, firsts = replayed[1], log.sort_values("time").drop_duplicates(["user", "item"])
    half_life = pd.Timedelta(figures["replay"]["half_life"].replace("d", "D"))

    def popular(start):
        past = firsts[firsts.time < start]
        sums = (0.5 ** ((start - past.time) / half_life)).groupby(past.item).sum()
        lists = pd.DataFrame({"user": range(40)}).merge(sums.nlargest(99).reset_index(), "cross")
        is_new = lists.merge(past, "left", ["user", "item"]).title.isna()
        return lists[is_new].groupby("user").head(10)

    last = by_hand(log, popular).query("known").groupby("start").ndcg.mean().iloc[-1]
    assert half_life <= 2 * DAY
    assert figures["by_period"][-1]["methods"]["recent_popularity"]["ndcg@10"] == pytest.approx(
        last
    )


@pytest.mark.parametrize(
    ("seed", "value", "settings"),
    [
        (1, "quantity", {"include_seen": True, "min_item_ratings": 3, "max_per": "title=4"}),
        (2, "rating", {"repeats": "latest", "unrated_value": "none", "min_rating": 2}),
    ],
)
def test_no_event_changes_a_list_or_a_feature_before_it(tmp_path, seed, value, settings):
    """Later rows go, or get other users, items, titles and values. The log ends far later."""
    random = np.random.default_rng(seed)
    log = news(seed, reads=25).assign(**{value: lambda log: random.integers(1, 6, len(log))})
    moment = START + DAY * (seed + random.random())
    later = log[log.time >= moment].sample(frac=0.7, random_state=seed)
    altered = later.assign(
        user=random.permutation(later.user) - 5,
        item=random.integers(-20, 120, len(later)),
        title="Renamed",
        time=later.time + (later.time - moment) * random.choice([0, 50], len(later)),
        **{value: random.integers(-3, 9, len(later))},
    )
    found = []
    for name, own in ("a", log), ("b", pd.concat([altered, log[log.time < moment]])):
        plan = PLAN | settings | {"periods": seed + 1, "features": True}
        figures = dlsrank.backtest(own, tmp_path / name, **plan)
        tables = (judged_lists(tmp_path / name, table) for table in ("lists", "features"))
        found.append((figures["by_period"][:seed], *tables))
    assert found[0][0] == found[1][0]
    tables, day = [table for _, _, table in found], moment.floor("D")
    pd.testing.assert_frame_equal(*(t[t.period < day] for t in tables), check_exact=True)
    users = list(
        {*tables[0].user[tables[0].period == day]} & {*tables[1].user[tables[1].period == day]}
    )
    last = (
        t[(t.period == day) & t.user.isin(users)].drop(columns=["group", "label", "liked_items"])
        for t in tables
    )
    pd.testing.assert_frame_equal(
        *(t.set_index(["user", "rank"]).sort_index() for t in last), atol=1e-5
    )
    assert users
    both = found[0][1].merge(found[1][1], on=["period", "user", "rank"])
    assert both.period.max() == moment.floor("D") and (both.item_x == both.item_y).all()


def test_a_killed_backtest_resumes_on_a_cluster(
    log, replayed, scheduler, tmp_path, monkeypatch, request
):
    def stop_at_the_last(past, users, top):
        if past.time.max() > START + 2 * DAY:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        dlsrank.backtest(log, tmp_path, rivals={"latest": stop_at_the_last}, features=True, **PLAN)
    shutil.rmtree(next(tmp_path.glob(".dlsrank-work/*/period-3")))
    monkeypatch.setattr(replay, "train_model", None)
    request.getfixturevalue("client")
    found = dlsrank.backtest(log, tmp_path, rivals={"latest": latest}, features=True, **PLAN)
    for name in "lists", "features":
        pd.testing.assert_frame_equal(judged_lists(tmp_path, name), judged_lists(replayed[0], name))
    for name, figures in found["methods"].items():
        assert figures == replayed[1]["methods"][name]


@pytest.mark.parametrize("filters", [{}, {"since": "2024-01-03", "min_user_ratings": 2}])
def test_each_past_is_what_the_source_gave_then_and_is_not_parsed_again(
    tmp_path, monkeypatch, filters
):
    """The catalogue lacks some items, and the log's own titles change."""
    log = news(days=8, reads=25).assign(
        title=lambda own: own.title + (own.time.dt.day // 3).astype(str)
    )
    log.to_csv(source := tmp_path / "log.csv", index=False)
    items = pd.DataFrame({"item": np.r_[:20, 90:93], "brand": "a"})
    items.to_csv(tmp_path / "brands.csv", index=False)
    (options,) = with_keywords({"items": tmp_path / "brands.csv", **filters}, IngestOptions())
    dates, work = pd.date_range("2024-01-05", periods=3), Workspace(str(tmp_path))
    for period in range(2):
        dlsrank.ingest(source, tmp_path / f"{period}.zarr", options, until=dates[period])
    monkeypatch.setattr(builder, "BLOCK_ROWS", 40)  # so that tasks read the events
    dated, bounds = DatedLog.of(source, options, work), np.array([d.timestamp() for d in dates])
    for period in range(2):
        past = dated.before(bounds, period, work.within(str(period)))
        assert past.fingerprint == RatingsStore.open(tmp_path / f"{period}.zarr").fingerprint
        monkeypatch.setattr(ratings._Pass, "events", None)


def test_the_workers_get_only_the_arrays_that_an_update_has_changed(client, tmp_path):
    courier, lasting = Courier(str(tmp_path)), np.arange(100_000.0).reshape(2, -1).T
    for period in range(3):
        value = {"changed": np.full(9, period), "lasting": lasting, "again": lasting}
        np.testing.assert_equal(
            compute([task("get", received, *courier.send("a", value))]), [value]
        )
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.01 * lasting.nbytes


def test_a_busy_period_is_judged_on_a_sample(log, replayed, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "MOST_USERS", 9)
    found = dlsrank.backtest(log, tmp_path, start=START, periods=1)
    lists = judged_lists(tmp_path)
    assert found["replay"]["lists"] == 9 and lists.fallback.sum() == 20
    assert len(lists.merge(judged_lists(replayed[0]))) == len(lists)


def test_the_command_ends_with_the_log_despite_gaps_and_a_misdated_event(cli, tmp_path):
    log = news(days=12, reads=30)
    log = log[log.time.dt.day != 10]
    log.loc[0, "time"] = pd.Timestamp("2031-01-01")
    log.to_csv(tmp_path / "log.csv", index=False)
    outcome = cli("backtest", tmp_path / "log.csv", "--out", tmp_path / "out", "--every", "1d")
    periods = json.loads((tmp_path / "out/metrics.json").read_text())["by_period"]
    assert [period["start"][-2:] for period in periods] == ["07", "08", "09", "10", "11", "12"]
    assert periods[3]["users"] == 0 and periods[3]["methods"]["dlsrank"]["ndcg@10"] is None
    assert "Period 6 of 6" in outcome.err and "visitors" in outcome.out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time_column": "none"}, "has no times"),
        ({"start": "2023-01-01"}, "from 2024-01-01 to 2024-01-24"),
        ({"start": "2024-02-01"}, "within the log"),
        ({"periods": 30}, "at most 23"),
        ({"periods": 1.5}, "whole number"),
        ({"every": "52w"}, "nothing to judge"),
        ({"train_every": "36h"}, "36h is not a multiple of 1d"),
        ({"rivals": [latest]}, "dict of functions"),
        ({"rivals": {"popularity": latest}}, "another name"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(log, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        dlsrank.backtest(log, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "must return"),
        ([3, 4], "must return"),
        (pd.DataFrame({"reader": [1], "item": [2]}), "has the columns"),
        ({1: ["Topic1"]}, "no item of the log"),
        ({"Ann": [1]}, "no user of the log"),
    ],
)
def test_a_rival_that_misunderstands_is_not_scored_zero(log, tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        dlsrank.backtest(log[:120], tmp_path, every="1d", rivals={"mine": lambda *_: given})


def test_run_reports_the_backtest_of_its_last_periods_and_gates_on_it(log, replayed, tmp_path):
    out, gate = tmp_path / "out", {"require": "ndcg@10>=0.95*previous", "overwrite": True}
    dlsrank.run(log[log.time < START], out, holdout=0)
    dlsrank.update(out, log[log.time >= START])
    found = dlsrank.run(log, out, **gate)
    assert found["holdout"]["share"] == pytest.approx(1 / 6) and found["signals"]
    for own, expected in zip(found["by_period"][:2], replayed[1]["by_period"], strict=False):
        assert own["methods"]["dlsrank"] == expected["methods"]["dlsrank"]
    # The model in the folder was trained at the start too, and must not know what it met since.
    assert found["methods"]["previous"]["ndcg@10"] == found["methods"]["dlsrank"]["ndcg@10"]
    for bad, settings, message in (
        (log[:120], {}, "ends by 2024-01-03"),
        (log[-180:].assign(user=lambda own: own.user + 1), {}, "lacks"),
        (log, {"by": "random"}, "against"),
    ):
        with pytest.raises(RequirementError, match=message):
            dlsrank.run(bad, out, **gate | settings)


def test_items_that_nobody_has_had_do_not_count_as_misranked(log, tmp_path):
    past, later = log[log.time < START], log[log.time >= START]
    found = dlsrank.run(log, tmp_path, date=START, include_seen=True, model_only=True)
    old = later[later.item.isin(past.item) & later.user.isin(past.user)]
    reads = old.groupby(["user", "item"], as_index=False).size()
    model = Recommender("date", include_seen=True).fit(past)
    scores = model.rerank(reads[["user", "item"]]).score
    expected = dlsrank.metrics.misranking_risk(reads["size"], scores, reads.user)
    assert found["misranking"] == pytest.approx(expected)


def test_a_clock_that_misdated_batches_moved_is_set_back_but_not_by_late_events(log):
    def day(number, shift=0):
        rows = log[log.time.dt.day == number]
        return rows.assign(time=rows.time + shift * DAY)

    model = Recommender().fit(log[log.time < START])
    model.update(day(21, 365)).update(day(22, 365)).update(day(20).assign(user=99)[-5:])
    assert model.update_.last_event.startswith("2025-01-21")
    assert model.update(day(23)).update_.last_event.startswith("2024-01-23")
    assert model.update(day(24)).recommend([-1], top=1).item[0] // 4 == 23  # an article of that day


@pytest.mark.parametrize(("release", "by"), [("format-1", "date"), ("format-2", "random")])
def test_a_released_model_serves_as_the_previous_one(tmp_path, release, by):
    samples = Path(__file__).parents[1] / "released" / release
    ratings = pd.read_csv(samples / "ratings.csv")
    shutil.copytree(samples / "recommender.zarr", tmp_path / "model.zarr")
    record = {"command": "run", "names": ["model.zarr"], "whole": True}
    (tmp_path / RESULTS_RECORD).write_text(json.dumps(record))
    date = ratings.time.median() if by == "date" else None
    found = dlsrank.run(ratings, tmp_path, date=date, overwrite=True, require="ndcg@90>=0*previous")
    ours, theirs = (found["methods"][name]["ndcg@90"] for name in ("dlsrank", "previous"))
    assert ours["groups"] == theirs["groups"] and 0 < theirs["mean"] < 2 * ours["mean"]


@pytest.mark.parametrize(
    ("high", "events", "passes"), [(0.01, 99, True), (-0.01, 99, False), (0.01, 50, False)]
)
def test_chance_fails_no_gate_unless_the_log_has_shrunk(high, events, passes):
    measured = {
        "methods": {"dlsrank": {"ndcg@10": {"mean": 0.26}}, "previous": {"ndcg@10": {"mean": 0.3}}},
        "differences": {"previous": {"ndcg@10": {"low": -0.08 - high, "high": high}}},
    }
    bounds = ["ndcg@10>=0.95*previous", "ndcg@10>=1.05*previous"]
    previous = Mock(**{"model.trained.events": 100, "objection.return_value": None})
    store = Mock(**{"recorded.events": events})
    failures = job._failures(job.RunSettings(require=bounds), measured, previous, store)
    assert [failure.partition(":")[0] for failure in failures] == bounds[passes:]
