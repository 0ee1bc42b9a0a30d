"""Lists for all users and scores for many pairs, as one task for each chunk of users."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import compute, hold, shared, task
from dlsrank.progress import stage, update
from dlsrank.readers.ratings import RatingsOptions, open_ratings
from dlsrank.readers.tables import files_of
from dlsrank.recommend.histories import Histories
from dlsrank.recommend.model import TrainedModel
from dlsrank.recommend.scorer import Scorer, list_columns
from dlsrank.rows import group_edges
from dlsrank.storage.files import check_output_file, table_writer
from dlsrank.storage.paths import Location

SCORED_PAIRS = pa.schema([("user", pa.string()), ("item", pa.string()), ("score", pa.float64())])
PAIR_COLUMNS = RatingsOptions(rating_column="none", time_column="none")
_LIST_ROWS = 5_000_000  # computed before any is written
_PAIR_ROWS = 2_000_000  # scored at once: a user's profile is built once for each such block


def all_lists(model: TrainedModel, top: int, users: Integers | None = None) -> Iterator[pa.Table]:
    """Tables of `user`, `item`, `rank`, `score` and `title`, for all user codes or for these."""
    users = np.arange(len(model.user_ids)) if users is None else np.unique(users)
    (scorer,) = hold([shared("scorer", model.scorer)])
    step = max(1, _LIST_ROWS // min(top, len(model.catalogue)))
    for start in range(0, len(users), step):
        wave = users[start : start + step]
        pieces = [(index, wave[rows]) for index, rows in _by_chunk(model, wave)]
        results = compute(
            task("lists", _lists, scorer, *_readable(model, index, codes), top, model.allowed)
            for index, codes in pieces
        )
        for (_, codes), (owners, *columns) in zip(pieces, results, strict=True):
            ids = model.user_ids.take(codes[owners])
            yield list_table(model, *columns).add_column(0, "user", ids)
        update(f"{start + len(wave):,} of {len(users):,} users")


def fallback_list(model: TrainedModel, top: int) -> pa.Table:
    """The list for users who are new."""
    ranked = model.scorer.recommend_to_newcomer(top, model.allowed)
    return list_table(model, *list_columns([ranked])[1:])


def list_table(model: TrainedModel, items: Integers, ranks: Integers, scores: Floats) -> pa.Table:
    return model.names(items).add_column(1, "rank", [ranks]).add_column(2, "score", [scores])


def rerank(
    model: Location,
    pairs: Any,
    out: Location,
    options: RatingsOptions = PAIR_COLUMNS,
    *,
    overwrite: bool = False,
) -> dict[str, int]:
    """Write `user`, `item` and `score` for each row of `pairs`, in order. Returns row counts."""
    check_output_file(out, overwrite, files_of(pairs))
    reader, trained = open_ratings(pairs, options), TrainedModel.open(model)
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
    (scorer,) = hold([shared("scorer", model.scorer)])
    for table in _blocks(batches):
        users, items = model.user_codes(table["user"]), model.item_codes(table["item"])
        scores = model.scorer.rate_for_newcomer(items)
        pieces = _by_chunk(model, users)
        tasks = (
            task("scores", _scores, scorer, *_readable(model, index, users[rows]), items[rows])
            for index, rows in pieces
        )
        for (_, rows), known in zip(pieces, compute(tasks), strict=True):
            scores[rows] = known
        counts["rows"] += len(table)
        counts["unknown_users"] += int(np.count_nonzero(users < 0))
        counts["unknown_items"] += int(np.count_nonzero(items == len(model.catalogue)))
        yield pa.table([table["user"], table["item"], scores], schema=SCORED_PAIRS)


def _by_chunk(model: TrainedModel, users: Integers) -> list[tuple[int, Integers]]:
    """The chunks that hold any of the users, each with its places in `users`, ordered by user."""
    order = np.argsort(users, kind="stable")
    pieces = np.split(order, np.searchsorted(users[order], model.first_users))[1:-1]
    return [(index, rows) for index, rows in enumerate(pieces) if len(rows)]


def _readable(
    model: TrainedModel, index: int, users: Integers
) -> tuple[Callable[[], Histories], Integers]:
    """What a task needs to find these users: their chunk's reader, and their places in it."""
    return model.chunks[index], users - model.first_users[index]


def _blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= _PAIR_ROWS:
            yield pa.Table.from_batches(waiting)
            waiting = []
    if waiting:
        yield pa.Table.from_batches(waiting)


def _lists(
    scorer: Scorer, read: Callable[[], Histories], users: Integers, top: int, allowed: Booleans
) -> tuple[Array, ...]:
    profiles = map(scorer.profile, map(read().user, users))
    return list_columns(scorer.recommend(profile, top, allowed) for profile in profiles)


def _scores(
    scorer: Scorer, read: Callable[[], Histories], users: Integers, items: Integers
) -> Floats:
    histories, edges = read(), group_edges(users, len(users))
    runs = zip(users[edges[:-1]], np.split(items, edges[1:-1]), strict=True)
    return np.concatenate(
        [scorer.rate(scorer.profile(histories.user(user)), given) for user, given in runs]
    )
