"""Lists for all users and scores for many pairs, as one task per chunk of users."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.blocks import rebatch
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.handover import IN_MEMORY, Handover
from dlsrank.cluster.tasks import hold, shared
from dlsrank.keywords import TableKeywords, with_keywords
from dlsrank.progress import stage, update
from dlsrank.readers.ratings import RatingsOptions, open_ratings
from dlsrank.readers.tables import files_of
from dlsrank.recommend.links import Links
from dlsrank.recommend.model import AnyModel, TrainedModel, open_model
from dlsrank.recommend.scorer import Scorer
from dlsrank.rows import group_edges
from dlsrank.storage.events import RatingsChunk
from dlsrank.storage.files import check_output_file, table_writer
from dlsrank.storage.paths import Location

SCORED_PAIRS = pa.schema([("user", pa.string()), ("item", pa.string()), ("score", pa.float64())])
_LIST_ROWS = 5_000_000  # the most rows of lists that memory holds before they are written
_PAIR_ROWS = 2_000_000  # pairs per block: a user's profile is built once per block


class PairKeywords(TableKeywords, total=False):
    """How to read pairs of a user and an item."""

    user_column: str | None
    item_column: str | None


def ranked_lists(
    model: TrainedModel, top: int, users: Integers, handover: Handover = IN_MEMORY
) -> Iterator[tuple[Array, ...]]:
    """Blocks of user codes, item codes, ranks and scores, for these distinct user codes."""
    if not len(users):
        return
    (load,) = hold([shared("scorer", handover((model.scorer, model.allowed)))])
    step = max(1, _LIST_ROWS // min(top, len(model.catalogue)))
    for start in range(0, len(users), step):
        wave = users[start : start + step]
        chunks, rows, places = _by_chunk(model, wave)
        for own, lists in zip(
            rows, chunks.apply("lists", _lists, load, top, each=places), strict=True
        ):
            yield lists.repeated(wave[own]), *list_columns(lists)
        update(f"{start + len(wave):,} of {len(users):,} users")


def all_lists(model: TrainedModel, top: int, handover: Handover) -> Iterator[pa.Table]:
    """Tables of `user`, `item`, `rank`, `score` and `title`, for all users."""
    for users, *columns in ranked_lists(model, top, np.arange(len(model.user_ids)), handover):
        yield list_table(model, *columns).add_column(0, "user", model.user_ids.take(users))


def fallback_list(model: TrainedModel, top: int) -> pa.Table:
    """The list for users who are new."""
    return list_table(model, *list_columns(model.scorer.recommend_to_newcomer(top, model.allowed)))


def list_columns(lists: Links) -> tuple[Integers, Integers, Floats]:
    """For each row of some lists: the item, its rank from 1 and its score."""
    return lists.items, lists.places + 1, lists.weights.astype(np.float64)


def list_table(model: TrainedModel, items: Integers, ranks: Integers, scores: Floats) -> pa.Table:
    return model.names(items).add_column(1, "rank", [ranks]).add_column(2, "score", [scores])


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
        A table with a column of users and one of items. Its order is kept.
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
    reader, trained = open_ratings(pairs, pair_options(options, keywords)), open_model(model)
    if isinstance(model, str | os.PathLike):
        check_shared(model)
    counts = {"rows": 0, "unknown_users": 0, "unknown_items": 0}
    with stage("Scoring"), table_writer(out, SCORED_PAIRS, overwrite=overwrite) as write:
        for table in scored_pairs(trained, reader.batches(), counts):
            write(table)
    return counts


def pair_options(options: RatingsOptions | None, keywords: PairKeywords) -> RatingsOptions:
    """Ratings and times are not read, so a row with an empty rating is scored too."""
    (given,) = with_keywords(keywords, options or RatingsOptions())
    return replace(given, rating_column="none", time_column="none", event_column="none")


def scored_pairs(
    model: TrainedModel, batches: Iterable[pa.RecordBatch], counts: dict[str, int]
) -> Iterator[pa.Table]:
    """Score batches of `user` and `item`. `counts` gains the rows, and those with unknown ids."""
    (scorer,) = hold([shared("scorer", model.scorer)])
    for table in rebatch(batches, _PAIR_ROWS):
        users, items = model.user_codes(table["user"]), model.item_codes(table["item"])
        scores = model.scorer.rate_for_newcomer(items)
        chunks, rows, places = _by_chunk(model, users)
        pairs = zip(places, map(items.take, rows), strict=True)
        for own, known in zip(
            rows, chunks.apply("scores", _scores, scorer, each=pairs), strict=True
        ):
            scores[own] = known
        counts["rows"] += len(table)
        counts["unknown_users"] += int(np.count_nonzero(users < 0))
        counts["unknown_items"] += int(np.count_nonzero(items >= len(model.catalogue)))
        yield pa.table([table["user"], table["item"], scores], schema=SCORED_PAIRS)


def _by_chunk(
    model: TrainedModel, users: Integers
) -> tuple[Dataset[RatingsChunk], list[Integers], list[Integers]]:
    """The chunks that hold any of `users`, and their positions in `users` and in each chunk."""
    order, chunks = np.argsort(users, kind="stable"), model.events().chunks
    pieces = np.split(order, np.searchsorted(users[order], model.first_users))[1:-1]
    rows = {index: own for index, own in enumerate(pieces) if len(own)}
    places = [users[own] - model.first_users[index] for index, own in rows.items()]
    return Dataset.from_chunks(chunks[index] for index in rows), list(rows.values()), places


def _lists(
    chunk: Dataset[RatingsChunk], users: Integers, load: Callable[[], Any], top: int
) -> Links:
    (events,), (scorer, allowed) = chunk.blocks(), load()
    each = scorer.facts.reading.batches(events, users)
    return Links.stacked([scorer.recommend(histories, top, allowed) for _, histories in each])


def _scores(
    chunk: Dataset[RatingsChunk], pairs: tuple[Integers, Integers], scorer: Scorer
) -> Floats:
    (events,), (users, items) = chunk.blocks(), pairs
    edges = group_edges(users, len(users))
    wanted, each = (
        Links.of(np.diff(edges), items),
        scorer.facts.reading.batches(events, users[edges[:-1]]),
    )
    return np.concatenate([scorer.rate(own, wanted.between(at.start, at.stop)) for at, own in each])
