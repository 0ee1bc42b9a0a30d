import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split

from dlsrank.errors import InputError
from dlsrank.reviewers import submatrix as steps

IDS = {
    "numbers": lambda ids: ids,
    "text": lambda ids: ids.map("{:03d}".format).astype("string[pyarrow]"),
    "categories": lambda ids: ids.map("id {}".format).astype("category"),
}


def some_ratings(kind="numbers"):
    """Shuffled ratings with a spare column, a test reviewer, and reference reviewers."""
    random = np.random.default_rng(0)
    users, items = np.divmod(random.permutation(12 * 40)[:150], 40)
    ratings = pd.DataFrame({"user": users, "item": items}).apply(IDS[kind])
    ratings = ratings.assign(rating=random.integers(1, 6, 150), time=0)
    user, *references = list(ratings["user"].unique())[:7]
    return ratings, user, references


def by_hand(ratings, user, references):
    matrix = ratings.astype({"user": object, "item": object, "rating": float})
    matrix = matrix.pivot(index="item", columns="user", values="rating")
    features = matrix.loc[matrix[user].notna(), references].dropna(how="all")
    features = features.T.fillna(features.median(axis=1)).T.add_prefix("reviewer ")
    return features.assign(rating=matrix[user])


def assert_same(found, expected):
    assert list(found.columns) == list(expected.columns)
    assert len(found) == len(expected) > 5
    assert found.to_dict("index") == expected.to_dict("index")


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("partitions", [None, 1, 3, 20])
def test_the_pipeline_equals_plain_pandas(kind, partitions, no_compute):
    ratings, user, references = some_ratings(kind)
    frame = dd.from_pandas(ratings, npartitions=partitions) if partitions else ratings
    with no_compute():
        table = steps.reviewer_submatrix(frame, user, [user, *references])
    assert type(table) is type(frame)
    found = table.compute() if partitions else table
    assert_same(found, by_hand(ratings, user, references))
    assert found.index.dtype == table.index.dtype == ratings["item"].dtype
    assert found.dtypes.equals(table.dtypes)


def test_a_cluster_runs_the_steps_under_readable_names(client):
    ratings, user, references = some_ratings("text")
    table = steps.reviewer_submatrix(dd.from_pandas(ratings, npartitions=4), user, references)
    assert table.npartitions == 4
    assert_same(table.compute(), by_hand(ratings, user, references))
    names = set(map(key_split, table.optimize(fuse=False).dask))
    assert names >= {"filter users", "join films", "film medians", "pivot reviewers", "fill gaps"}


def test_the_steps_serve_unseen_films_too(no_compute):
    ratings, user, references = some_ratings()
    frame = dd.from_pandas(ratings, npartitions=3)
    with no_compute():
        theirs = steps.ratings_by(frame, references)
        unseen = steps.keep_films(theirs, steps.films_of(frame, user), seen=False)
        table = steps.pivot_reviewers(unseen, references, min_ratings=2)
        filled = steps.fill_gaps(table, steps.film_medians(unseen))
    matrix = ratings.pivot(index="item", columns="user", values="rating")
    wanted = matrix.loc[matrix[user].isna(), references].dropna(thresh=2)
    expected = wanted.T.fillna(wanted.median(axis=1)).T.add_prefix("reviewer ")
    assert_same(filled.compute(), expected)


def test_bad_frames_are_refused_with_their_cause():
    ratings, user, references = some_ratings()
    with pytest.raises(InputError, match="no column 'rating'"):
        steps.reviewer_submatrix(ratings.drop(columns="rating"), user, references)
    with pytest.raises(InputError, match="type int64"):
        steps.films_of(dd.from_pandas(ratings, npartitions=2), str(user)).compute()
    twice = dd.from_pandas(pd.concat([ratings, ratings], ignore_index=True), npartitions=2)
    with pytest.raises(InputError, match="more than once"):
        steps.pivot_reviewers(twice, references).compute()


@pytest.mark.parametrize("index", ["user", "item"])
def test_an_index_may_repeat_a_column(index):
    ratings, user, references = some_ratings()
    indexed = ratings.set_index(index, drop=False)
    for frame in (indexed, dd.from_pandas(indexed, npartitions=3)):
        (found,) = dask.compute(steps.reviewer_submatrix(frame, user, references))
        assert_same(found, by_hand(ratings, user, references))
