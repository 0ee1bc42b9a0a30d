"""The baselines and the breakdowns, against the same figures worked out with dense arrays."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from dlsrank.datasets.holdout import Holdout
from dlsrank.datasets.ingest import as_store
from dlsrank.estimators.recommender import Recommender
from dlsrank.measures.uncertainty import Moments
from dlsrank.recommend.bulk import Listed
from dlsrank.recommend.fitting.learning import learn_signals
from dlsrank.recommend.fitting.source import Cut, Source
from dlsrank.recommend.fitting.survey import survey
from dlsrank.recommend.measuring import baselines, breakdowns, overview
from dlsrank.recommend.measuring.answers import Entrant, Ids, Question, answers
from dlsrank.recommend.measuring.courier import Courier
from dlsrank.recommend.measuring.held_out import HeldOut, HitRule
from dlsrank.recommend.measuring.scorecard import Scorecard
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.ranker import SharedRanker
from dlsrank.recommend.serving.scorer import Scorer

USERS, ITEMS, START, DATE, RIDGE = 80, 40, 10**9, 10**9 + 800, 50.0
DISCOUNTS = 1 / np.log2(np.arange(2, 12))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Each user keeps buying a few items of their own."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("shop")
    rows = [
        (user, item)
        for user in range(USERS)
        for habits in [random.dirichlet(4 / np.arange(3, ITEMS + 3))]
        for item in random.choice(ITEMS, random.integers(15, 90), p=habits)
    ]
    events = pd.DataFrame(rows, columns=["user", "item"])
    events = events.assign(quantity=1, time=START + 1000 * random.random(len(events)))
    store, objective = (
        as_store(events, folder / "events.zarr"),
        Objective("date", include_seen=True),
    )
    source = Source.of_store(store, objective).without(Cut(Holdout(date=DATE)))
    signals = learn_signals(source, objective, survey(source), f"{folder}/signals")
    scorer = Scorer(signals, SharedRanker.untrained([]), SharedRanker.untrained([]))
    # Items go by their codes, which break the baselines' ties.
    codes = {int(own): code for code, own in enumerate(store.catalogue()["item"].to_pylist())}
    events["item"] = events.item.map(codes)
    names, kept = (
        ["misranking", "ndcg@10", "coverage@10"],
        source.cuts.split(store.events(0), source.item_keys),
    )
    held = HeldOut.of(np.arange(USERS), *kept, HitRule(True, True, ITEMS, 0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dlsrank.recommend.signals.ease.choose_ridge", lambda *_: RIDGE)
        others = baselines.Baselines.learn(source, scorer.stats, f"{folder}/baselines")
    ours = Entrant(TrainedModel.of(scorer, store, source.least_liked), others, source.cuts)
    card, asked = Scorecard(names, details=True), Question.of_run(names, USERS)
    card.add(
        held, answers({"dlsrank": ours}, held, Ids.of(store), asked, Courier(f"{folder}/answers"))
    )
    train = events[events.time < DATE]
    return SimpleNamespace(
        store=store,
        source=source,
        scorer=scorer,
        train=train,
        bought=table(train),
        liked=table(events[events.time >= DATE]) > 0,
        figures=card.sections(),
    )


def table(events):
    counts = np.zeros((USERS, ITEMS))
    np.add.at(counts, (events.user, events.item), 1)
    return counts


def top(scores):
    return np.argsort(-np.broadcast_to(scores, (USERS, ITEMS)), axis=1, kind="stable")[:, :10]


def ndcg(scores, liked):
    ideal = np.append(np.nan, DISCOUNTS.cumsum())[liked.sum(axis=1).clip(max=10)]
    return np.take_along_axis(liked, top(scores), axis=1) @ DISCOUNTS / ideal


def test_each_baseline_is_what_its_name_says(shop):
    users = (shop.bought > 0).sum(axis=0)
    ties = (users - np.arange(ITEMS) / ITEMS) / (2 * USERS)
    since = shop.train.time.sort_values().iloc[int(0.9 * len(shop.train))]
    scale = shop.scorer.stats.encoder.scale
    gains = np.interp(shop.bought, scale.ratings, scale.gains) * (shop.bought > 0)
    gram = gains.T @ (gains / np.sqrt((gains > 0).sum(axis=1, keepdims=True)))
    cosines = (gram - np.diag(gram.diagonal())) / np.sqrt(np.outer(users + 3, users + 3))
    scores = {
        "popularity": users,
        "most_bought": shop.bought + ties,
        "recent_popularity": (table(shop.train[shop.train.time >= since]) > 0).sum(axis=0) + ties,
        "item_neighbours": gains @ cosines,
    }
    gram /= np.sqrt((gains > 0).sum(axis=1)).sum() / users.sum()
    sizes = gram.diagonal() + 1
    ridges = 1.4 * RIDGE * (sizes / np.average(sizes, weights=sizes)) ** 0.3
    inverse = np.linalg.inv(gram + np.diag(ridges))
    scores["ease_on_head"] = gains @ (np.eye(ITEMS) - inverse / inverse.diagonal())
    assert list(shop.figures["differences"]) == list(baselines.BASELINES)
    for name, own in scores.items():
        figures = shop.figures["methods"][name]
        assert figures["ndcg@10"]["mean"] == pytest.approx(np.nanmean(ndcg(own, shop.liked))), name
        assert figures["coverage@10"]["mean"] == len(np.unique(top(own))) / ITEMS


def test_the_breakdowns_are_those_of_their_users_and_items(shop):
    had = shop.bought > 0
    values, sizes = ndcg(had.sum(axis=0), shop.liked), had.sum(axis=1)
    assert len(shop.figures["by_activity"]) > 1
    for group in shop.figures["by_activity"]:
        own = values[(sizes >= (group["least"] or 0)) & (sizes <= (group["most"] or np.inf))]
        assert group["methods"]["popularity"]["ndcg@10"]["mean"] == pytest.approx(np.nanmean(own))
    order, bands = np.argsort(-had.sum(axis=0), kind="stable"), shop.figures["by_popularity"]
    assert sum(band["share_of_lists"] for band in bands) == pytest.approx(1)
    head = order[: bands[0]["items"]]
    assert 1 / 3 <= had[:, head].sum() / had.sum() < 0.45
    liked = shop.liked[shop.liked[:, head].any(axis=1)]
    recalls = liked[:, head[:10]].sum(axis=1) / liked[:, head].sum(axis=1)
    assert bands[0]["methods"]["popularity"]["recall@10"]["mean"] == pytest.approx(recalls.mean())


def test_the_signal_behind_the_data_adds_most_and_one_with_no_say_adds_nothing(shop):
    falls = {name: own["ndcg@10"] for name, own in shop.figures["signals"].items()}
    assert next(iter(falls)) == "repeats" and falls["repeats"]["low"] > 0
    assert falls["taste"]["mean"] == 0  # an untrained ranker does not read it


def test_no_group_is_small_enough_to_describe_a_user():
    def groups(*sizes, periods=3):
        had = np.tile(breakdowns.ACTIVITY_STEPS[: len(sizes)].repeat(sizes), periods)
        values = {name: {"ndcg@10": np.ones(len(had))} for name in ("dlsrank", "other")}
        lists = breakdowns.ListFigures(np.tile(np.arange(sum(sizes)), periods), values)
        found = breakdowns.by_activity(lists, had)
        return [own["methods"]["dlsrank"]["ndcg@10"]["groups"] for own in found]

    assert groups(1, 50, 0, 1) == []
    assert groups(4, 4, 4, 1) == [8, 5]
    assert groups(10, 10, 10, 10, 1) == [10, 10, 10, 11]


def test_intervals_hold_their_level_though_users_recur():
    """Users keep their luck, and the busy ones have the worse lists. Each row is a list."""
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        counts = random.integers(1, 10, 80)
        users = np.arange(80).repeat(counts)
        values = (random.normal(size=80) - counts / 5)[users] + random.normal(size=len(users))
        found = Moments.clustered(values, users).estimate(), Moments.of(values).estimate()
        covered.append([own.low < -285 / 45 / 5 < own.high for own in found])
    clustered, naive = np.mean(covered, axis=0)
    assert 0.92 < clustered < 0.98 and naive < 0.8


def test_the_most_recommended_items_are_counted_in_the_lists(shop):
    model = Recommender().fit(shop.train[["user", "item"]]).model_
    counts = np.where(np.arange(model.scorer.stats.size) == 2, 4, 20)
    signals = replace(model.scorer.signals, stats=model.scorer.stats._replace(counts=counts))
    model = replace(model, scorer=model.scorer._replace(signals=signals))
    items = model.catalogue["item"].to_pylist()[:4]
    lists = Listed(np.arange(4), np.array([8, 40, 60, 4]))
    found = overview.finished({}, model, None, lists)["most_recommended"]
    assert found == [
        {"item": int(items[1]), "share_of_lists": 0.5, "share_of_users": 0.25},
        {"item": int(items[0]), "share_of_lists": 0.1, "share_of_users": 0.25},
    ]


def test_the_previous_run_is_the_last_that_passed_and_names_nobody():
    data = {"ratings": 9, "users": 3, "items": 4}
    first = {"data": data, "methods": {"dlsrank": {"ndcg@10": {"mean": 0.5}}}, "examples": ["Ann"]}
    failed = overview.finished({"data": data, "unmet": ["ndcg@10>1"]}, None, first)
    previous = overview.finished({"data": data}, None, failed)["previous"]
    assert previous["figures"] == {"ndcg@10": {"mean": 0.5}} and "Ann" not in str(previous)
    assert overview.finished({"data": data}, None, {"other": 1})["previous"] is None
