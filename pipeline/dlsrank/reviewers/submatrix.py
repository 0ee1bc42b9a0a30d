"""The reviewer submatrix as a dataframe pipeline: filter, join, take medians, pivot and fill.

Each step takes and returns frames of one kind. On Dask frames it is lazy, and on pandas frames it
runs at once. `reviewer_submatrix` chains the steps. The medians and the pivot share one shuffle.
"""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta

from dlsrank.cluster.collections import intact
from dlsrank.errors import InputError
from dlsrank.prepare.partitions import map_partitions

Frame = TypeVar("Frame", pd.DataFrame, dd.DataFrame)
_COLUMNS = ["user", "item", "rating"]
_step = partial(map_partitions, new_index=True)


def reviewer_submatrix(ratings: Frame, user: Hashable, references: Iterable[Hashable]) -> Frame:
    """One user's films, each described by the reference reviewers' ratings of it.

    Parameters
    ----------
    ratings : Dask or pandas dataframe
        The columns `user`, `item` and `rating`, with at most one row per user and item.
    user : id
        The test reviewer, in the type of the `user` column.
    references : iterable of ids
        The reference reviewers. The test reviewer is left out of them.

    Returns
    -------
    dataframe
        Indexed by `item`, in no set order, with a row per film that both the user and some
        reference reviewer rated. Each reference reviewer has a column `reviewer <id>`, whose gaps
        hold the film's median. The last column, `rating`, is the user's own.

    Examples
    --------
    >>> ratings = pd.DataFrame({"user": [0, 0, 1, 1, 2], "item": [7, 8, 7, 8, 7]})
    >>> ratings["rating"] = [5, 1, 4, 2, 3]
    >>> reviewer_submatrix(ratings, 0, [1, 2]).loc[8].to_dict()
    {'reviewer 1': 2.0, 'reviewer 2': 2.0, 'rating': 1.0}
    """
    references = [other for other in references if other != user]
    # Filtered first, or Dask would hold every partition until it had found the user's films.
    ratings = ratings_by(ratings, [user, *references])
    films = films_of(ratings, user)
    shared = keep_films(ratings_by(ratings, references), films)
    return add_labels(fill_gaps(pivot_reviewers(shared, references), film_medians(shared)), films)


def ratings_by(ratings: Frame, users: Iterable[Hashable]) -> Frame:
    """Keep the ratings of some users.

    Parameters
    ----------
    ratings : Dask or pandas dataframe
        The columns `user`, `item` and `rating`. Other columns, and rows with gaps, are dropped.
    users : iterable of ids
        The users to keep.

    Returns
    -------
    dataframe
        `user`, `item` and `rating`, which is float64.

    Examples
    --------
    >>> ratings = pd.DataFrame({"user": ["a", "b"], "item": [7, 7], "rating": [5, 3]})
    >>> ratings_by(ratings, ["b"])["rating"].tolist()
    [3.0]
    """
    if missing := [name for name in _COLUMNS if name not in ratings.columns]:
        raise InputError(f"The ratings have no column {missing[0]!r}. They need {_COLUMNS}.")
    return _step("filter users", partial(_filter_users, users=pd.Index(list(users))), ratings)


def films_of(ratings: Frame, user: Hashable) -> Frame:
    """The test reviewer's own ratings. Computing them fails if there are none.

    Parameters
    ----------
    ratings : Dask or pandas dataframe
        The columns `user`, `item` and `rating`.
    user : id
        The test reviewer.

    Returns
    -------
    dataframe
        `rating`, indexed by `item`. It is one partition, so a join with it needs no shuffle.

    Examples
    --------
    >>> ratings = pd.DataFrame({"user": ["a", "b"], "item": [7, 8], "rating": [5, 3]})
    >>> films_of(ratings, "a")["rating"].to_dict()
    {7: 5.0}
    """
    rated = _gathered(ratings_by(ratings, [user]))
    meta = make_meta(rated).set_index("item")[["rating"]]
    return _step("own films", partial(_indexed_films, user=user), rated, meta=meta)


def keep_films(ratings: Frame, films: Frame, *, seen: bool = True) -> Frame:
    """Join ratings with the test reviewer's films, and keep those that match.

    Parameters
    ----------
    ratings : Dask or pandas dataframe
        The columns `user`, `item` and `rating`.
    films : dataframe
        The result of `films_of`.
    seen : bool
        If false, keep the ratings of all the other films instead.

    Returns
    -------
    dataframe
        Some rows of `ratings`.

    Examples
    --------
    >>> ratings = pd.DataFrame({"user": ["a", "b", "b"], "item": [7, 7, 8], "rating": [5, 3, 1]})
    >>> keep_films(ratings, films_of(ratings, "a"), seen=False)["item"].tolist()
    [8]
    """
    return _step("join films", partial(_semi_join, seen=seen), ratings, _gathered(films))


def film_medians(ratings: Frame) -> Frame:
    """Summarise each film's ratings.

    Parameters
    ----------
    ratings : Dask or pandas dataframe
        The reference reviewers' ratings, from `ratings_by` or `keep_films`.

    Returns
    -------
    dataframe
        `median`, `mean` and `count`, indexed by `item`, in one partition.

    Examples
    --------
    >>> ratings = pd.DataFrame({"user": ["a", "b", "c"], "item": 7, "rating": [1, 2, 6]})
    >>> film_medians(ratings).loc[7].to_dict()
    {'median': 2.0, 'mean': 3.0, 'count': 3.0}
    """
    return _gathered(_step("film medians", _medians, _by_film(ratings)))


def pivot_reviewers(ratings: Frame, references: Iterable[Hashable], min_ratings: int = 1) -> Frame:
    """Lay ratings out with a row per film and a column per reference reviewer.

    The result has as many partitions as `ratings`, so repartition those to set their size.

    Parameters
    ----------
    ratings : Dask or pandas dataframe
        The columns `user`, `item` and `rating`, with at most one row per user and item.
    references : iterable of ids
        The users who get a column, in this order. Other users' ratings are ignored.
    min_ratings : int
        A film is kept if this many of them rated it.

    Returns
    -------
    dataframe
        The columns `reviewer <id>`, indexed by `item`, with NaN where there is no rating.

    Examples
    --------
    >>> ratings = pd.DataFrame({"user": ["a", "b"], "item": [7, 8], "rating": [5, 3]})
    >>> pivot_reviewers(ratings, ["a", "b"]).loc[7].to_dict()
    {'reviewer a': 5.0, 'reviewer b': nan}
    """
    pivot = partial(_pivot, users=pd.Index(list(references)).unique(), least=min_ratings)
    return _step("pivot reviewers", pivot, _by_film(ratings))


def fill_gaps(table: Frame, medians: Frame) -> Frame:
    """Fill each gap with the film's median.

    Parameters
    ----------
    table : Dask or pandas dataframe
        The result of `pivot_reviewers`.
    medians : dataframe
        The result of `film_medians`.

    Returns
    -------
    dataframe
        `table`, with no gaps.

    Examples
    --------
    >>> table = pd.DataFrame({"reviewer a": [4.0, 1.0], "reviewer b": [None, 2.0]})
    >>> fill_gaps(table, pd.DataFrame({"median": [4.0, 1.5]}))["reviewer b"].tolist()
    [4.0, 2.0]
    """
    return _step("fill gaps", _fill_gaps, table, _gathered(medians), meta=table)


def add_labels(table: Frame, films: Frame) -> Frame:
    """Join a table of films with the test reviewer's own ratings.

    Parameters
    ----------
    table : Dask or pandas dataframe
        Indexed by `item`.
    films : dataframe
        The result of `films_of`.

    Returns
    -------
    dataframe
        `table` with `rating` as its last column.

    Examples
    --------
    >>> films = pd.DataFrame({"rating": [5.0, 1.0]}, index=[7, 8])
    >>> add_labels(pd.DataFrame({"reviewer a": [2.0]}, index=[8]), films).loc[8].to_dict()
    {'reviewer a': 2.0, 'rating': 1.0}
    """
    return _step("join labels", _add_labels, table, _gathered(films))


def column_names(references: Iterable[Hashable]) -> list[str]:
    return [f"reviewer {user}" for user in references]


def _by_film(ratings: Any) -> Any:
    """Put all of a film's ratings in one partition."""
    ratings = intact(ratings)
    # Dask's default shuffle on a cluster buffers up to 1 GiB per worker.
    return ratings.shuffle("item", shuffle_method="tasks") if _is_split(ratings) else ratings


def _gathered(small: Any) -> Any:
    """As one partition, which Dask gives to every task of a join."""
    return small.repartition(npartitions=1) if _is_split(small) else small


def _is_split(frame: Any) -> bool:
    return isinstance(frame, dd.DataFrame) and frame.npartitions > 1


def _filter_users(ratings: pd.DataFrame, users: pd.Index) -> pd.DataFrame:
    kept = ratings.loc[ratings["user"].isin(users), _COLUMNS]
    # An index named "user" or "item" would make those names ambiguous in the later steps.
    return kept.astype({"rating": "float64"}).dropna(ignore_index=True)


def _indexed_films(rated: pd.DataFrame, user: Hashable) -> pd.DataFrame:
    if rated.empty:
        kind = rated["user"].dtype
        raise InputError(f"There are no ratings by the user {user!r}. The ids are of type {kind}.")
    _check_unique(rated)
    return rated.set_index("item")[["rating"]]


def _semi_join(ratings: pd.DataFrame, films: pd.DataFrame, seen: bool) -> pd.DataFrame:
    return ratings[ratings["item"].isin(films.index) == seen]


def _pivot(ratings: pd.DataFrame, users: pd.Index, least: int) -> pd.DataFrame:
    ratings = _filter_users(ratings, users)
    _check_unique(ratings)
    ratings = ratings[ratings.groupby("item", observed=True)["item"].transform("size") >= least]
    table = ratings.pivot(index="item", columns="user", values="rating")
    return table.reindex(columns=users).set_axis(column_names(users), axis="columns")


def _medians(ratings: pd.DataFrame) -> pd.DataFrame:
    ordered = ratings.sort_values("user")  # so that the mean's last digit is the same in any order
    return ordered.groupby("item", observed=True)["rating"].agg(["median", "mean", "count"])


def _fill_gaps(table: pd.DataFrame, medians: pd.DataFrame) -> pd.DataFrame:
    # Many times faster than `fillna`, which works a column at a time.
    filled = np.where(table.isna(), medians.reindex(table.index)[["median"]], table)
    return pd.DataFrame(filled, table.index, table.columns, copy=False)


def _add_labels(table: pd.DataFrame, films: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([table, films.reindex(table.index)], axis=1)


def _check_unique(ratings: pd.DataFrame) -> None:
    if (repeated := ratings.duplicated(["user", "item"])).any():
        user, item = ratings.loc[repeated, ["user", "item"]].astype(str).iloc[0]
        raise InputError(
            f"The user {user} rated the item {item} more than once. Keep one rating of each pair, "
            "for example with drop_duplicates(['user', 'item'])."
        )
