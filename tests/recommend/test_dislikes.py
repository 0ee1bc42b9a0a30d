"""A dislike is never taken for a like, given as a reason, or listed."""

import pandas as pd
import pytest

from dlsrank import Recommender
from dlsrank.errors import InputError
from dlsrank.recommend.person import recommend_to_user


@pytest.fixture(scope="module")
def few(ratings):
    """Too few users to train a kernel ranker, so that a fit is quick."""
    return ratings[ratings.user < "007"]


@pytest.fixture(scope="module")
def clicks(few):
    return Recommender().fit(few.drop(columns="rating"))


def letterboxd(stars):
    rows = [(f"The Film {film}", 1999, "u", rating) for film, rating in stars.items()]
    return pd.DataFrame(rows, columns=["Name", "Year", "Letterboxd URI", "Rating"])


def table(values, name="rating"):
    return pd.DataFrame({"item": list(values), name: list(values.values())})


def listed(found):
    return [entry["item"] for entry in found.items]


def reasons(found):
    return {reason["item"] for entry in found.items for reason in entry["because"]}


@pytest.mark.parametrize(
    "export",
    [
        letterboxd({0: 0.5, 1: 2.5}),
        letterboxd({0: 1, 1: None}),
        letterboxd({0: 1, 1: 2, 7777: 5}),
        table({0: 1, 1: 2}),
        table({0: 0, 1: 0}),
        table({0: 0.5, 1: 1}),
        table({0: 4, 1: 5, 7777: 9}),
    ],
)
def test_dislikes_alone_give_the_fallback_without_them(clicks, export):
    found = clicks.recommend_from(export)
    assert (found.ratings, found.watched, reasons(found)) == (0, 2, set())
    assert listed(found) == clicks.recommend("new", exclude_items=[0, 1]).item.tolist()


@pytest.mark.parametrize(
    "export",
    [
        letterboxd({2: 5, 0: 0.5, 1: 2}),
        table({2: 4, 0: 0, 1: 2}),
        table({2: 1, 0: 0, 1: -1}),
        table({2: 80, 0: 30, 1: 7}),
        table({2: 2, 0: 0, 1: 0}, "plays"),
    ],
)
def test_only_the_likes_steer_a_model_without_ratings(clicks, export):
    found = clicks.recommend_from(export)
    alone = listed(clicks.recommend_from(pd.DataFrame({"item": [2]}), top=12))
    assert (found.ratings, found.watched, reasons(found)) == (1, 2, {"2"})
    assert listed(found) == [item for item in alone if item not in ("0", "1")][:10]


def test_ratings_that_are_all_one_are_asked_about(clicks):
    with pytest.raises(InputError, match="a like or one star"):
        clicks.recommend_from(table({0: 1, 1: 1}))


def test_the_command_says_that_nothing_was_liked(cli, clicks, tmp_path):
    clicks.save(tmp_path / "model.zarr")
    table({0: 1, 1: 2}).to_csv(tmp_path / "me.csv", index=False)
    outcome = cli("recommend", tmp_path / "model.zarr", "--ratings", tmp_path / "me.csv")
    assert outcome.code == 0 and "No liked entry" in outcome.err and "above 2.5" in outcome.err


@pytest.mark.parametrize("kind", ["plays", "only high ratings"])
def test_a_dislike_is_no_like_on_a_scale_that_has_no_dislikes(few, kind):
    plays = few.assign(rating=[10_000, *few.rating[1:] * 2])
    model = Recommender().fit(plays if kind == "plays" else few[few.rating >= 4])
    found = model.recommend_from(letterboxd({2: 5, 0: 1, 1: 2}), top=500)
    assert (found.ratings, reasons(found)) == (1, {"2"})
    assert not {"0", "1", "2"} & set(listed(found))


@pytest.mark.parametrize(
    ("slope", "shift", "relevant"), [(1, 0, None), (4, -11, None), (1, -6, -3)]
)
def test_reasons_are_liked_items_on_any_scale(few, slope, shift, relevant):
    model = Recommender(relevant=relevant).fit(few.assign(rating=slope * few.rating + shift))
    named = []
    for user, history in few.groupby("user"):
        stars = history.set_index("item").rating
        export = table((slope * stars + shift).to_dict())
        for found in recommend_to_user(model.model_, user), model.recommend_from(export):
            named += stars[list(reasons(found))].tolist()
    assert min(named) == (4 if relevant is None else 3)


def test_a_sites_scale_is_mapped_onto_the_models(results):
    model = Recommender.load(results)
    titles = [f"The Film {film}" for film in (0, 1, 2)]
    imdb = pd.DataFrame({"Const": ["tt1", "tt2", "tt3"], "Title": titles, "Your Rating": [1, 4, 8]})
    found = model.recommend_from(imdb)
    assert found == model.recommend_from(table({0: 0.5, 1: 2, 2: 4}))
    assert (found.ratings, reasons(found)) == (3, {"2"})


@pytest.mark.parametrize("export", [letterboxd({0: 0.5, 4: 2}), table({0: 0.5, 4: 2})])
def test_dislikes_alone_bring_up_nothing_of_their_kind(results, export):
    model = Recommender.load(results)
    found = model.recommend_from(export)
    assert listed(found) == model.recommend("new", exclude_items=[0, 4]).item.tolist()
