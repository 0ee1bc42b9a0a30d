"""Scores for many pairs of a user and an item, as one task per chunk of users."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Floats, Integers
from dlsrank.blocks import rebatch
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import compute, hold, shared, task
from dlsrank.keywords import PairKeywords, with_keywords
from dlsrank.progress import stage
from dlsrank.readers.formats.columnar import as_frame
from dlsrank.readers.ratings import RatingsOptions, open_ratings
from dlsrank.readers.tables import files_of
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.stored import AnyModel, open_model
from dlsrank.recommend.model.user_events import Group
from dlsrank.recommend.serving.asking import Inquiry, answered, known_people
from dlsrank.recommend.serving.given import pair_options
from dlsrank.recommend.serving.lists import known
from dlsrank.recommend.serving.scorer import Scorer
from dlsrank.rows import group_edges
from dlsrank.sparse.links import Links
from dlsrank.storage.files import check_output_file, table_writer
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs

SCORED_PAIRS = pa.schema([("user", pa.string()), ("item", pa.string()), ("score", pa.float64())])
_PAIR_ROWS = 2_000_000  # pairs per block: a user's profile is built once per block


@as_private_as_inputs
def rerank(
    model: AnyModel,
    pairs: Any,
    out: Location,
    options: RatingsOptions | None = None,
    *,
    overwrite: bool = False,
    **keywords: Unpack[PairKeywords],
) -> dict[str, int]:
    """Write `user`, `item` and `score` for each row of `pairs`, as `dlsrank rerank` does.

    Parameters
    ----------
    model : path or Recommender
        The folder that `run` wrote, a saved model, or a fitted `Recommender`.
    pairs : path or dataframe
        A table with a column of users and one of items, or with those of the model's log. Its
        order is kept.
    out : path
        The .parquet or .csv file to write. Its ids are text.
    options : RatingsOptions, optional
        The reading options as one object.
    overwrite : bool
        Whether to replace `out`.
    **keywords
        The command's reading options, such as `user_column` and `delimiter`.

    Returns
    -------
    dict
        The number of `rows`, and of those with `unknown_users` and `unknown_items`.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    >>> rerank(dlsrank.Recommender().fit(likes), likes, "scores.csv")
    {'rows': 4, 'unknown_users': 0, 'unknown_items': 0}
    """
    check_output_file(out, overwrite, files_of(pairs))
    pairs, trained = as_frame(pairs), open_model(model)
    (given,) = with_keywords(keywords, options or RatingsOptions())
    reader = open_ratings(pairs, pair_options(trained, pairs, given))
    if isinstance(model, str | os.PathLike):
        check_shared(model)
    counts = {"rows": 0, "unknown_users": 0, "unknown_items": 0}
    with stage("Scoring"), table_writer(out, SCORED_PAIRS, overwrite=overwrite) as write:
        for table in scored_pairs(trained, reader.batches(), counts):
            write(table)
    return counts


def scored_pairs(
    model: TrainedModel, batches: Iterable[pa.RecordBatch], counts: dict[str, int]
) -> Iterator[pa.Table]:
    """Score batches of `user` and `item`. `counts` gains the rows, and those with unknown ids."""
    (scorer,) = hold([shared("scorer", model.scorer)]) if model.is_rated else [None]
    for table in rebatch(batches, _PAIR_ROWS):
        users, items = model.users.of(table["user"]), model.item_codes(table["item"])
        scores, order = np.empty(len(users)), np.argsort(users, kind="stable")
        how = partial(_by_ratings, scorer) if model.is_rated else _by_lists
        scores[order] = how(model, users[order], items[order])
        counts["rows"] += len(table)
        counts["unknown_users"] += int(np.count_nonzero(users < 0))
        counts["unknown_items"] += int(np.count_nonzero(items >= len(model.catalogue)))
        yield pa.table([table["user"], table["item"], scores], schema=SCORED_PAIRS)


def _by_lists(model: TrainedModel, users: Integers, items: Integers) -> Floats:
    """For rows in order of user. Without ratings, all there is to predict is what users choose.

    No list is made, so an item loses nothing by being seen or out of stock.
    """
    codes, counts = np.unique(users, return_counts=True)
    listing = model.listing(1)._replace(allowed=np.ones(len(model.catalogue), bool))
    inquiry = Inquiry(listing, Links.of(counts, items), seen_last=False)
    return answered(model, known_people(model, codes), inquiry)["score"]


def _by_ratings(scorer: Any, model: TrainedModel, users: Integers, items: Integers) -> Floats:
    groups = list(model.groups(known(users)))
    new, *rows = np.split(np.arange(len(users)), users.searchsorted([g.users[0] for g in groups]))
    found = compute(
        task("scores", _scores, group, users[places], items[places], scorer)
        for group, places in zip(groups, rows, strict=True)
    )
    return np.concatenate([model.scorer.rate_for_newcomer(items[new]) if len(new) else [], *found])


def _scores(group: Group, users: Integers, items: Integers, scorer: Scorer) -> Floats:
    wanted = Links.of(np.diff(group_edges(users, len(users))), items)
    scores = []
    for batch, histories in scorer.stats.encoder.batches(group.read(), np.arange(len(group.users))):
        histories = replace(histories, learned=group.learned)
        scores.append(scorer.rate(histories, wanted.between(batch.start, batch.stop)))
    return np.concatenate(scores)
