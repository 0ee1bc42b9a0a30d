"""recommend, rerank and Recommender."""

import shutil
import subprocess
import sys
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dlsrank import Recommender
from dlsrank.errors import InputError
from dlsrank.recommend import histories
from dlsrank.recommend.signals import ease

LETTERBOXD = "Date,Name,Year,Letterboxd URI"


@pytest.fixture(scope="module")
def recommender(results):
    return Recommender.load(results)


def items_of(answer):
    return [entry["item"] for entry in answer["items"]]


def test_a_known_user_gets_the_list_that_run_wrote(cli, ratings, results, lists):
    answer = cli("recommend", results, "--user", "007", "--json").json
    assert items_of(answer) == lists.item[lists.user == "007"].tolist()
    reasons = [reason["item"] for entry in answer["items"] for reason in entry["because"]]
    liked = ratings.item[(ratings.user == "007") & (ratings.rating >= 4)]
    assert len(reasons) == 30 and set(reasons) <= set(liked)
    assert np.mean([int(item) % 4 == 3 for item in reasons]) > 0.8
    assert answer["items"][0]["title"] in cli("recommend", results, "--user", "007").out


def test_an_unknown_user_gets_the_fallback_and_is_told(cli, results):
    outcome = cli("recommend", results, "--user", "7", "--json")
    assert items_of(outcome.json) == pd.read_parquet(results / "fallback.parquet").item.tolist()
    assert "'7' is unknown" in outcome.err


def test_items_can_be_excluded_when_asking(cli, results, lists, tmp_path):
    first, second = lists.item[lists.user == "007"][:2]
    (tmp_path / "no.txt").write_text(f"{first}\n0{second}\n")
    options = "--user", "007", "--exclude-items", tmp_path / "no.txt", "--json"
    outcome = cli("recommend", results, *options)
    assert f"1 of the items to exclude, such as '0{second}'" in outcome.err
    found = items_of(outcome.json)
    assert found[0] == second and first not in found and len(found) == 10


@pytest.mark.parametrize("text", ["2,recalled\n6,recalled\n", "code;why\n2;recalled\n"])
def test_rows_in_place_of_ids_are_refused_and_not_passed_over(cli, results, tmp_path, text):
    (tmp_path / "no.csv").write_text(text)
    outcome = cli("recommend", results, "--user", "007", "--exclude-items", tmp_path / "no.csv")
    assert outcome.code == 2 and "one id per line" in outcome.err


def test_ids_that_pandas_made_floats_are_still_found(recommender):
    listed = recommender.recommend("101")
    pd.testing.assert_frame_equal(recommender.recommend(np.float64(101)), listed.assign(user=101.0))
    others = recommender.recommend("101", exclude_items=listed.item.astype(float))
    assert not set(others.item) & set(listed.item)
    with pytest.raises(InputError, match="one column"):
        recommender.recommend("101", exclude_items=listed[["item"]])


def test_a_letterboxd_zip_is_matched_and_its_watched_films_left_out(cli, results, tmp_path):
    rated = [
        f"2020-01-01,The Film {film},2000,u,{stars}" for film, stars in ((2, 5), (6, 4.5), (1, 1))
    ]
    with zipfile.ZipFile(tmp_path / "me.zip", "w") as archive:
        rows = [f"{LETTERBOXD},Rating", *rated, "2020-01-01,Unheard Of,1950,u,3"]
        archive.writestr("ratings.csv", "\n".join(rows))
        archive.writestr("watched.csv", f"{LETTERBOXD}\n2020-01-01,The Film 10,1999,u")
    answer = cli("recommend", results, "--ratings", tmp_path / "me.zip", "--json").json
    assert (answer["ratings"], answer["watched"]) == (3, 1)
    assert answer["unmatched"] == ["Unheard Of (1950)"]
    assert not {"1", "2", "6", "10"} & set(items_of(answer))
    assert np.mean([int(item) % 4 == 2 for item in items_of(answer)]) >= 0.7


@pytest.mark.parametrize(
    ("text", "message"),
    [("item,rating\n2,10\n6,8\n", "model's scale"), ("item,rating\nx,4\n", "None of the 1")],
)
def test_an_export_that_does_not_fit_is_refused(cli, results, tmp_path, text, message):
    (tmp_path / "me.csv").write_text(text)
    outcome = cli("recommend", results, "--ratings", tmp_path / "me.csv")
    assert outcome.code == 2 and message in outcome.err


def test_recommend_names_what_is_missing(cli, results, tmp_path):
    assert "either --user" in cli("recommend", results).err
    assert "holds no model" in cli("recommend", tmp_path, "--user", "1").err
    out = shutil.copytree(results, tmp_path / "out")
    next(out.glob("model.zarr/*/signal-ease/steps/c*")).unlink()
    outcome = cli("recommend", out, "--user", "001")
    assert outcome.code == 2 and "steps" in outcome.err


def test_recommend_imports_neither_dask_nor_scikit_learn():
    script = (
        "import sys, dlsrank.cli.app, dlsrank.recommend.person, dlsrank.recommend.serving.matching"
    )
    script += ", dlsrank.recommend.similar; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"dask", "sklearn", "matplotlib"} & set(modules)


def test_rerank_scores_every_row_in_order(cli, results, recommender, tmp_path):
    pairs = pd.DataFrame(
        [
            (user, item)
            for item in ("999", "1", "?", "0", "1")
            for user in ("?", "121", "001", "000")
        ],
        columns=["user", "item"],
    )
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    counts = cli(
        "rerank", results, tmp_path / "pairs.csv", "--out", tmp_path / "s.parquet", "--json"
    )
    assert (counts.json["unknown_users"], counts.json["unknown_items"]) == (5, 4)
    scored = pd.read_parquet(tmp_path / "s.parquet")
    assert scored[["user", "item"]].equals(pairs) and np.isfinite(scored.score).all()
    alone = [recommender.rerank(pairs[row : row + 1]).score[row] for row in (2, 7, 8, 13)]
    assert alone == pytest.approx(scored.score[[2, 7, 8, 13]].tolist(), abs=1e-5)
    score = scored.groupby(["user", "item"]).score.first()
    assert score["000", "0"] > score["000", "1"] and score["001", "1"] > score["001", "0"]


def test_results_do_not_depend_on_block_sizes(ratings, recommender, lists, monkeypatch):
    pairs = ratings.sample(300, random_state=0)
    whole = recommender.rerank(pairs)
    monkeypatch.setattr(histories, "BATCH_USERS", 7)
    pd.testing.assert_frame_equal(recommender.rerank(pairs), whole, atol=1e-5)
    pd.testing.assert_frame_equal(recommender.recommend(), lists, atol=1e-5)


def test_a_list_of_any_length_is_full_and_starts_the_same(ratings, recommender, lists):
    everything = recommender.recommend("003", top=10_000)
    assert set(everything.item) == set(ratings.item) - set(ratings.item[ratings.user == "003"])
    assert everything.item.is_unique and everything.score.is_monotonic_decreasing
    assert everything.item[:10].tolist() == lists.item[lists.user == "003"].tolist()


@pytest.fixture
def few_candidates(monkeypatch):
    """As in a large catalogue, most items are no user's candidates."""
    for module in "candidates", "scorer":
        monkeypatch.setattr(f"dlsrank.recommend.serving.{module}.CANDIDATES", 20)


@pytest.mark.parametrize("top", [1, 20, 21, 70])
def test_a_longer_list_starts_with_the_shorter(recommender, few_candidates, top):
    users = ["003", "120", "121", "new"]
    longer, shorter = (recommender.recommend(users, count) for count in (1000, top))
    pd.testing.assert_frame_equal(longer[longer["rank"] <= top].reset_index(drop=True), shorter)


def test_rules_change_no_other_items_score_or_order(ratings, recommender, few_candidates):
    users, banned = ratings.user.unique()[::5], ratings.item.unique()[::3]
    free = recommender.recommend(users, 20)
    expected = free[~free.item.isin(banned)].drop(columns="rank").reset_index(drop=True)
    ruled = recommender.recommend(users, 20, exclude_items=banned)
    assert (ruled.groupby("user").size() == 20).all() and not ruled.item.isin(banned).any()
    found = ruled.merge(free[["user", "item"]]).drop(columns="rank")
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_users_come_back_in_the_order_asked(recommender):
    found = recommender.recommend(["009", "new", "002"], top=2)
    assert found.user.tolist() == ["009", "009", "new", "new", "002", "002"]
    assert found["rank"].tolist() == [1, 2] * 3
    assert found.fallback.tolist() == [False, False, True, True, False, False]
    assert recommender.recommend([]).empty


def test_items_outside_the_head_are_reached(ratings, monkeypatch):
    monkeypatch.setattr(ease, "LARGEST_HEAD", 8)
    lists = Recommender().fit(ratings).recommend()
    assert (lists.user.astype(int) % 4 == lists.item.astype(int) % 4).mean() > 0.75


def test_a_dask_frame_on_another_scale_gives_the_same_model(ratings, lists, tmp_path):
    frame = ratings.assign(rating=4 * ratings.rating - 11).rename(columns={"rating": "mark"})
    lazy = dd.from_pandas(frame, npartitions=3)
    fitted = Recommender().fit(lazy, rating_column="mark")
    fitted.save(tmp_path / "model.zarr")
    loaded = Recommender.load(tmp_path / "model.zarr")
    shutil.rmtree(tmp_path / "model.zarr")
    expected = lists.astype({"user": lazy.user.dtype, "item": lazy.item.dtype})
    pd.testing.assert_frame_equal(loaded.recommend(), expected, atol=1e-4)
    assert len(loaded.recommend_from(pd.DataFrame({"item": [2], "rating": [9]})).items) == 10


def test_an_unfitted_recommender_says_so():
    with pytest.raises(InputError, match="not fitted"):
        Recommender().recommend("1")
