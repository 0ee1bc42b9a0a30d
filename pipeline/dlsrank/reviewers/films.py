"""A test reviewer's films in a ratings store: the submatrix to train on, and unseen films."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from dlsrank.arrays import Floats, Integers
from dlsrank.cluster.tasks import compute
from dlsrank.errors import InputError
from dlsrank.hashing import seeded
from dlsrank.reviewers import submatrix as steps
from dlsrank.reviewers.panel import Panel, draw_references
from dlsrank.rows import Rows
from dlsrank.storage.ratings import RatingsStore

_COLUMNS = {"user": np.int32, "item": np.int32, "rating": np.float64}
_MOST_CELLS = 2**27
_PARTITION_RATINGS, _PARTITION_CELLS = 2**17, 2**23


@dataclass(frozen=True)
class Submatrix:
    """`films` are item codes in a seeded random order, so any run of rows is a random sample.

    `unseen` is a lazy frame of the reference reviewers' ratings of all other films.
    """

    user: str
    films: Integers
    rows: Rows
    film_averages: Floats
    references: Integers
    feature_names: list[str]
    unseen: Any

    def score_unseen(self, predict: Callable[[Floats], Floats], min_ratings: int) -> pd.Series:
        """Scores by item code, best first. The workers hold the films' rows, and send scores."""
        table = steps.pivot_reviewers(self.unseen, self.references, min_ratings)
        features = steps.fill_gaps(table, steps.film_medians(self.unseen))
        scores = features.map_partitions(
            lambda films: pd.Series(predict(films.to_numpy()), films.index),
            meta=(None, "float64"),
            token="score films",
        )
        return compute([scores])[0].sort_index().sort_values(ascending=False, kind="stable")


def build_submatrix(
    store: RatingsStore, panel: Panel, user: str, seed: int = 0, repeat: int = 1
) -> Submatrix:
    """Draw the reference reviewers, and run the pipeline on the store's chunks.

    Films that none of them rated are dropped, and so are reviewers who rated none of the films.
    """
    code, counts = store.user_code(user), store.user_counts()
    seeds = (seed, repeat, int(store.user_keys()[code]))
    drawn = draw_references(store, panel, code, *seeds)
    size = int(counts[drawn].sum())
    if min(int(counts[code]), size) * len(drawn) > _MOST_CELLS:
        raise InputError(
            f"{counts[code]:,} films by {len(drawn):,} reference reviewers make a table of over "
            "1 GB. Lower --references."
        )
    cells = min(store.n_items, size) * len(drawn)
    partitions = 1 + max(size // _PARTITION_RATINGS, cells // _PARTITION_CELLS)
    ratings = steps.ratings_by(ratings_frame(store), [code, *drawn])
    # Persisted, so that scoring the unseen films does not read the store again.
    ratings = ratings.repartition(npartitions=partitions).persist()
    films = steps.films_of(ratings, code)
    shared = steps.keep_films(steps.ratings_by(ratings, drawn), films)
    medians = steps.film_medians(shared)
    filled = steps.fill_gaps(steps.pivot_reviewers(shared, drawn), medians)
    raters = shared.map_partitions(_distinct_users, meta=("user", np.int32), token="list reviewers")
    table, labels, averages, raters = compute([filled, films, medians, raters])
    if table.empty:
        raise InputError(
            f"No reference reviewer rated any film of the user {user!r}. "
            "Raise --references, or choose another --user."
        )
    references = np.unique(raters)
    items = np.sort(table.index)
    items = items[np.argsort(seeded(store.item_keys()[items], *seeds), kind="stable")]
    features = np.ascontiguousarray(table.loc[items, steps.column_names(references)])
    rows = Rows(features, np.array(labels.loc[items, "rating"]))
    names = steps.column_names(store.user_ids().take(references).to_pylist())
    unseen = steps.keep_films(steps.ratings_by(ratings, references), films, seen=False)
    means = np.array(averages.loc[items, "mean"])
    return Submatrix(user, items, rows, means, references, names, unseen)


def ratings_frame(store: RatingsStore) -> Any:
    """A Dask dataframe of `user` and `item` codes and `rating`, with a partition per chunk."""
    meta = pd.DataFrame({name: np.empty(0, kind) for name, kind in _COLUMNS.items()})
    chunks = range(store.n_chunks)
    return dd.from_map(_read_chunk, chunks, store=store, meta=meta, label="read ratings")


def _read_chunk(index: int, store: RatingsStore) -> pd.DataFrame:
    chunk = store.chunk(index)
    return pd.DataFrame({"user": chunk.users, "item": chunk.items, "rating": chunk.ratings})


def _distinct_users(ratings: pd.DataFrame) -> pd.Series:
    return ratings["user"].drop_duplicates()
