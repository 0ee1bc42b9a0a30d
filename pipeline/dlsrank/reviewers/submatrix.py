"""One test reviewer's films, each described by the reference reviewers' ratings of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.tasks import compute
from dlsrank.errors import InputError
from dlsrank.hashing import seeded
from dlsrank.reviewers.panel import Panel, draw_references, ratings_of
from dlsrank.rows import Rows
from dlsrank.storage.ratings import RatingsStore

_COLUMNS = {"user": np.int32, "item": np.int32, "rating": np.float64}
_MOST_CELLS = 2**27


class Opinions(NamedTuple):
    """The reference reviewers' ratings, and by film their `median`, `mean` and `count`."""

    ratings: pd.DataFrame
    films: pd.DataFrame

    @property
    def reviewers(self) -> Integers:
        return np.unique(self.ratings["user"].to_numpy())

    def features(self, films: Integers) -> Floats:
        """A row a film and a column a reviewer, with each gap filled by the film's median."""
        reviewers = self.reviewers
        if len(films) * len(reviewers) > _MOST_CELLS:
            raise InputError(
                f"{len(films):,} films by {len(reviewers):,} reference reviewers make a table of "
                "over 1 GB. Lower --references."
            )
        matrix = np.repeat(self.films.loc[films, ["median"]].to_numpy(), len(reviewers), axis=1)
        rows = pd.Index(films).get_indexer(self.ratings["item"])
        cells = self.ratings[rows >= 0]
        matrix[rows[rows >= 0], np.searchsorted(reviewers, cells["user"])] = cells["rating"]
        return np.ascontiguousarray(matrix)


@dataclass(frozen=True)
class Submatrix:
    """`films` are item codes in a seeded random order, so any run of rows is a random sample."""

    user: str
    films: Integers
    rows: Rows
    feature_names: list[str]
    opinions: Opinions

    @property
    def film_averages(self) -> Floats:
        return np.asarray(self.opinions.films.loc[self.films, "mean"])

    def unseen_films(self, least_ratings: int) -> Integers:
        films = self.opinions.films
        return np.setdiff1d(films.index[films["count"] >= least_ratings], self.films)


def build_submatrix(
    store: RatingsStore, panel: Panel, user: str, seed: int = 0, repeat: int = 1
) -> Submatrix:
    """Draw the reference reviewers, and cut out the films that this user rated.

    Films that none of them rated are dropped, and so are reviewers who rated none of the films.
    """
    code = store.user_code(user)
    seeds = (seed, repeat, int(store.user_keys()[code]))
    items, labels = ratings_of(store, code)
    opinions = _opinions(ratings_frame(store), draw_references(store, panel, code, *seeds), items)
    kept = np.flatnonzero(np.isin(items, opinions.films.index))
    if not len(kept):
        raise InputError(
            f"No reference reviewer rated any film of the user {user!r}. "
            "Raise --references, or choose another --user."
        )
    kept = kept[np.argsort(seeded(store.item_keys()[items[kept]], *seeds), kind="stable")]
    names = [f"reviewer {id_}" for id_ in store.user_ids().take(opinions.reviewers).to_pylist()]
    rows = Rows(opinions.features(items[kept]), labels[kept])
    return Submatrix(user, items[kept], rows, names, opinions)


def ratings_frame(store: RatingsStore) -> Any:
    """A Dask dataframe of `user` and `item` codes and `rating`, with a partition a chunk."""
    meta = pd.DataFrame({name: np.empty(0, kind) for name, kind in _COLUMNS.items()})
    chunks = range(store.n_chunks)
    return dd.from_map(_read_chunk, chunks, store=store, meta=meta, label="read ratings")


def _read_chunk(index: int, store: RatingsStore) -> pd.DataFrame:
    chunk = store.chunk(index)
    return pd.DataFrame({"user": chunk.users, "item": chunk.items, "rating": chunk.ratings})


def _opinions(ratings: Any, references: Integers, seen: Integers) -> Opinions:
    # One partition holds a few hundred users' ratings with ease, and then nothing is shuffled.
    drawn = ratings[ratings["user"].isin(list(references))].repartition(npartitions=1)
    overlapping = drawn[drawn["item"].isin(list(seen))][["user"]].drop_duplicates()
    kept = drawn.merge(overlapping, on="user")
    return Opinions(*compute([kept, kept.map_partitions(_by_film)]))


def _by_film(ratings: pd.DataFrame) -> pd.DataFrame:
    return ratings.groupby("item")["rating"].agg(["median", "mean", "count"])
