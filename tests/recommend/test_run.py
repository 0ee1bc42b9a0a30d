import json
import shutil

import numpy as np
import pandas as pd
import pytest

from dlsrank import Recommender, metrics
from dlsrank.datasets.holdout import Holdout
from dlsrank.datasets.ingest import as_store
from dlsrank.datasets.split import split
from dlsrank.errors import InputError, RequirementError
from dlsrank.estimators.recommender import run
from dlsrank.recommend import job
from dlsrank.recommend.fitting.learning import Learning, learn_signals
from dlsrank.recommend.fitting.ranker_training import TOLERANCE
from dlsrank.recommend.fitting.source import Cut, Source
from dlsrank.recommend.fitting.survey import survey
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.objective import Objective
from recommenders import measured_scorer


def saved_figures(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def few(ratings):
    """Too few users to train a kernel ranker, so that a run is quick."""
    return ratings[ratings.user < "008"]


def test_every_user_gets_a_full_list_of_unseen_items(ratings, lists):
    assert list(lists) == ["user", "item", "rank", "score", "title"]
    assert set(lists.user) == set(ratings.user)
    assert lists.merge(ratings, on=["user", "item"]).empty
    for _, own in lists.groupby("user"):
        assert own["rank"].tolist() == list(range(1, 11))
        assert own.item.is_unique and own.score.is_monotonic_decreasing
    assert (lists.title == "Film " + lists.item + ", The (1999)").all()


def test_lists_follow_each_users_genre_even_from_one_rating(ratings, lists):
    own_genre = lists.user.astype(int) % 4 == lists.item.astype(int) % 4
    assert own_genre.mean() > 0.85
    assert own_genre[lists.user == "120"].mean() >= 0.7
    # Nothing links user 121's only film to any other, so well-known films are the best guess.
    assert ratings.item.value_counts()[lists.item[lists.user == "121"]].min() > 20


def test_figures_beat_both_baselines_and_the_report_shows_them(results):
    figures = saved_figures(results)
    for baseline in "popularity", "item_average":
        assert figures["differences"][baseline]["ndcg@10"]["low"] > 0
        assert figures["differences"][baseline]["misranking"]["high"] < 0
    assert all(series[-1] <= TOLERANCE for series in figures["convergence"].values())
    assert set(figures["convergence"]) == {"lists", "ratings"}
    page = (results / "report.html").read_text()
    assert figures["examples"][0]["recommended"][0]["title"] in page


def test_figures_are_those_of_the_same_split_judged_by_hand(ratings, results, tmp_path):
    split(ratings, tmp_path)
    train, test = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("train", "test"))
    figures = saved_figures(results)
    assert figures["holdout"]["ratings"] == len(test)
    popularity = test.item.map(train.item.value_counts()).fillna(0)
    assert figures["methods"]["popularity"]["misranking"]["mean"] == pytest.approx(
        metrics.misranking_risk(test.rating, popularity, test.user)
    )
    top = Recommender().fit(train).recommend().merge(test, "left", on=["user", "item"])
    discounts = 1 / np.log2(np.arange(2, 12))
    gained = ((top.rating >= 4) * discounts[top["rank"] - 1]).groupby(top.user).sum()
    liked = test[test.rating >= 4].groupby("user").size()
    ndcg = gained[liked.index] / discounts.cumsum()[liked.clip(upper=10) - 1]
    assert figures["methods"]["dlsrank"]["ndcg@10"]["groups"] == len(liked)
    # Films that only the test ratings hold are missing here, which moves the random draws.
    assert figures["ndcg@10"] == pytest.approx(ndcg.mean(), abs=0.02)


@pytest.mark.parametrize("by", ["random", "time"])
def test_held_out_ratings_reach_no_signal_and_no_ranker(ratings, tmp_path, by):
    split(ratings, tmp_path / "split", Holdout(by))
    test = pd.read_parquet(tmp_path / "split/test.parquet")
    held = (ratings.user + " " + ratings.item).isin(test.user + " " + test.item)
    altered = ratings.assign(rating=ratings.rating.mask(held, 9 - ratings.rating))
    np.testing.assert_equal(*(measured_scorer(own, tmp_path, by=by) for own in (ratings, altered)))


@pytest.mark.parametrize("by", ["random", "time"])
def test_pure_noise_is_not_learned(tmp_path, by):
    """A leak of which items were held out, or of their ratings, would beat chance here."""
    random, objective = np.random.default_rng(0), Objective(by)
    users, items = np.nonzero(random.random((200, 100)) < 0.2)
    values = {
        "rating": random.normal(size=len(users)),
        "time": 1e9 + random.permutation(len(users)),
    }
    store = as_store(pd.DataFrame({"user": users, "item": items, **values}), tmp_path / "r.zarr")
    source = Source.of_store(store, objective).without(Cut(Holdout(by)))
    signals = learn_signals(source, objective, survey(source), f"{tmp_path}/shards")
    kept, held = source.cuts.split(store.events(0), source.item_keys)
    histories, truth = signals.stats.encoder.histories(kept), as_links(held)
    candidates, inputs = signals.list_inputs(histories)
    for labels, owners, columns in (
        (truth.at(candidates, signals.stats.size), candidates.owners, inputs.values),
        (held.ratings, truth.owners, signals.rating_inputs(histories, truth).values),
    ):
        found = [metrics.concordance(labels, column, owners) for column in columns]
        assert found == pytest.approx([0.5] * len(found), abs=0.07)


def test_a_cluster_and_no_holdout_give_the_same_lists(ratings, lists, tmp_path, cli, scheduler):
    ratings.sample(frac=1, random_state=0).to_csv(tmp_path / "r.csv", index=False)
    options = "--holdout", 0, "--scheduler", scheduler, "--json"
    assert cli("run", tmp_path / "r.csv", "--out", tmp_path / "o", *options).json["holdout"] is None
    found = pd.read_parquet(tmp_path / "o/recommendations.parquet")
    pd.testing.assert_frame_equal(found, lists, atol=1e-4)


def test_an_interrupted_run_resumes_after_its_last_stage(few, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    whole = run(few, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(job, "stage_lists", interrupt)
        run(few, tmp_path / "out")
    assert not (tmp_path / "out/model.zarr").exists()
    shutil.copytree(tmp_path / "out", tmp_path / "other")
    monkeypatch.setattr(Learning, "signals", interrupt)
    assert run(few, tmp_path / "out")["methods"] == whole["methods"]
    tables = (pd.read_parquet(tmp_path / n / "recommendations.parquet") for n in ("out", "whole"))
    pd.testing.assert_frame_equal(*tables)
    with pytest.raises(KeyboardInterrupt):  # other data never resumes from it
        run(few[1:], tmp_path / "other")


def test_an_unmet_requirement_keeps_the_lists_and_the_bar(few, results, tmp_path, cli, scheduler):
    out = shutil.copytree(results, tmp_path / "out")
    before = (out / "recommendations.parquet").read_bytes()
    few.to_csv(tmp_path / "r.csv", index=False)
    options = "--overwrite", "--scheduler", scheduler, "--require", "recall@5>=0.99*previous"
    outcome = cli("run", tmp_path / "r.csv", "--out", out, *options)
    assert outcome.code == 3 and "% of the previous model's events" in outcome.err
    assert "popularity" in outcome.out and saved_figures(out)["data"]["users"] == 8
    assert saved_figures(out)["differences"]["previous"]["recall@5"]["mean"] < 0
    with pytest.raises(RequirementError, match="lacks 9"):  # a failed night does not lower the bar
        run(few, out, overwrite=True, require=["ndcg@10>=previous"])
    assert (out / "recommendations.parquet").read_bytes() == before
    assert len(Recommender.load(out).recommend("100")) == 10


@pytest.mark.parametrize("by", ["random", "time"])
def test_the_previous_model_forgets_exactly_what_is_held_out(few, tmp_path, by):
    """On the same ratings it is then the new model, since so few users train no ranker."""
    run(few, tmp_path, by=by, holdout=0)
    found = run(few, tmp_path, by=by, overwrite=True, require="ndcg@10>=0.99*previous")["methods"]
    for name in "ndcg@10", "misranking":
        assert found["previous"][name] == pytest.approx(found["dlsrank"][name])


def test_a_first_run_has_no_previous_to_fail_against(few, tmp_path):
    run(few, tmp_path, require=["ndcg@10>=previous", "coverage@10>=item_average"], model_only=True)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        "metrics.json",
        "model.zarr",
        "report.html",
    }


def test_restrictions_hold_for_lists_the_fallback_and_later_questions(few, tmp_path):
    only = few.item.value_counts().index[::-1][:30].tolist()
    run(few, tmp_path, holdout=0, top=5, only_items=only, exclude_items=only[:3])
    lists = pd.read_parquet(tmp_path / "recommendations.parquet")
    assert lists.groupby("user").size().tolist() == [5] * 8
    later = Recommender.load(tmp_path).recommend(["000", "stranger"], top=100)
    for table in lists, later, pd.read_parquet(tmp_path / "fallback.parquet"):
        assert set(table.item) <= set(only[3:])


def test_a_file_with_no_ratings_counts_each_row_as_liked(ratings, tmp_path):
    figures = run(ratings[["user", "item"]], tmp_path)
    assert figures["misranking"] is None and figures["holdout"]["relevant"] is None
    assert figures["differences"]["popularity"]["ndcg@10"]["low"] > 0
    pairs = pd.DataFrame({"user": "001", "item": range(40)})
    scores = Recommender.load(tmp_path).rerank(pairs).score
    assert metrics.auc(pairs.item % 4 == 1, scores) > 0.8


@pytest.mark.parametrize(
    "rows",
    [
        [("a", "x", 3)],
        [("a", "x", 0), ("b", "y", 0), ("b", "x", 0)],
        [("a", "x", -1), ("b", "y", 2), ("c", "z", 9)],
    ],
)
def test_the_smallest_files_run(rows, tmp_path):
    frame = pd.DataFrame(rows, columns=["user", "item", "rating"])
    run(frame, tmp_path)
    lists = pd.read_parquet(tmp_path / "recommendations.parquet")
    assert len(lists) == frame.user.nunique() * frame.item.nunique() - len(frame)
    assert np.isfinite(lists.score).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"holdout": 1}, "^holdout is a share"),
        ({"top": 0}, "^top must be"),
        ({"by": "time"}, "no times"),
        ({"by": "date"}, "no times"),
        ({"date": "2001-01-01", "holdout": 0.1}, "leave out holdout"),
        ({"by": "day"}, "random, time or date"),
        ({"relevant": 7}, "highest is 5"),
        ({"only_items": ["nothing"]}, "leave no item"),
        ({"holdout": 0, "require": ["ndcg@10>0"]}, "needs figures"),
        ({"require": ["ndcg@10>als"]}, "popularity, item_average, previous"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(few, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run(few.drop(columns="time"), tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
