"""Lists from a stored model into a file, for requests that may be larger than memory.

The tables are cut by user, and a task answers each piece and writes it.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.arrays import Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Dataset, add
from dlsrank.cluster.outputs import write_pieces
from dlsrank.errors import InputError
from dlsrank.hashing import text_keys
from dlsrank.ids import Vocabulary, respelled
from dlsrank.keywords import PairKeywords, several, with_keywords
from dlsrank.progress import stage
from dlsrank.readers.partitions import partitioned
from dlsrank.readers.ratings import RatingsOptions
from dlsrank.readers.scores import read_users
from dlsrank.readers.tables import files_of, paths_of
from dlsrank.recommend.bulk import for_tasks, write_lists
from dlsrank.recommend.model.id_types import IdTypes
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.stored import AnyModel, open_model
from dlsrank.recommend.serving.given import (
    GIVEN_USER,
    ITEM,
    NO_ROWS,
    USER,
    Reading,
    empty_table,
    given_tables,
    logged_columns,
    options_for,
    user_rows,
)
from dlsrank.recommend.serving.request import Wishes, check_exclusions, leader_of, request_frame
from dlsrank.recommend.serving.rules import Items, MaxPer
from dlsrank.storage.files import attrs_metadata, check_output_file
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch

_TASK_ROWS = 250_000  # that a task reads and writes
_FINER = 8  # buckets per task, since the users that are asked for may lie close together
_COUNTS = "rows", "users", "fallbacks"


@as_private_as_inputs
def write_recommendations(
    model: AnyModel,
    out: Location,
    users: Any = None,
    top: int | None = None,
    *,
    candidates: Any = None,
    events: Any = None,
    exclude: Any = None,
    features: bool = False,
    exclude_items: Items = (),
    only_items: Items | None = None,
    max_per: MaxPer = None,
    time_column: str | None = None,
    time_format: str | None = None,
    overwrite: bool = False,
    **keywords: Unpack[PairKeywords],
) -> dict[str, int]:
    """Write what `Recommender.recommend` gives to a file, as `dlsrank recommend --out` does.

    Parameters
    ----------
    model : path or Recommender
        The folder that `run` wrote, a saved model, or a fitted `Recommender`.
    out : path
        The .parquet or .csv file to write, with ids as text. A large .parquet is a folder of files.
    users : list of ids or path, optional
        By default those of `candidates`, or else of `events`, or else all the model's users.
    candidates, events, exclude : path or dataframe, optional
        As for `Recommender.recommend`. Files may be larger than memory.
    top, features, exclude_items, only_items, max_per, time_column, time_format
        As for `Recommender.recommend`.
    overwrite : bool
        Whether to replace `out`.
    **keywords
        The command's reading options, such as `user_column` and `delimiter`.

    Returns
    -------
    dict
        The numbers of `rows` and `users` written, and of `fallbacks`: users treated as new.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    >>> write_recommendations(dlsrank.Recommender().fit(likes), "lists.csv", [1, 5], top=1)
    {'rows': 2, 'users': 2, 'fallbacks': 1}
    """
    check_output_file(out, overwrite, files_of(users, candidates, events, exclude))
    if isinstance(model, str | os.PathLike):
        check_shared(model)
    model = replace(open_model(model), id_types=IdTypes())
    times = RatingsOptions(time_column=time_column, time_format=time_format)
    (options,) = with_keywords(keywords, times)
    barred, given = given_tables(exclude_items, options, candidates, events, exclude)
    wishes = Wishes.of(model, top, barred, only_items, max_per, features)
    with stage("Lists"), scratch(out) as work:
        if users is None and not given and not features:
            rows = write_lists(model, wishes.listing, out, work, overwrite=overwrite).rows
            return {"rows": rows, "users": model.log.n_users, "fallbacks": 0}
        chosen = options_for(given, options)
        readings = {name: Reading.of(model, name, given[name], chosen[name]) for name in given}
        tables = {n: _dataset(readings[n], given[n], chosen[n], f"{work}/{n}") for n in given}
        if users is not None or given.keys() <= {"exclude"}:
            tables["users"] = _users(model, users, options)
        leader = leader_of(tables)
        if "exclude" in tables and tables["exclude"].size:
            check_exclusions(model, _ids(tables["exclude"]), lambda: _ids(tables[leader])[USER])
        rows = tables[leader].size * min(wishes.listing.top, len(model.catalogue))
        rows = tables["candidates"].size if "candidates" in tables else rows
        load = for_tasks(work, model, wishes, _are_sessions(model, readings.get("events")))
        pieces = _pieces(model, tables, leader, rows, work)
        jobs = [(range(place, place + 1), (piece, load)) for place, piece in enumerate(pieces)]
        counts = write_pieces(out, "lists", _table, jobs, add, rows=rows, overwrite=overwrite)
    return dict(zip(_COUNTS, counts.tolist(), strict=True))


def _users(model: TrainedModel, users: Any, options: RatingsOptions) -> Dataset[pa.Table]:
    """They fit in memory, as the model's own do."""
    log = model.log.recorded.schema
    if isinstance(users, str | os.PathLike):
        users = read_users(users, options.user_column or "+".join(log.columns.get("user", [])))
    elif len(getattr(users, "shape", ())) == 2:
        raise InputError("--users takes a list of ids. Give one column of the table.")
    if users is None:
        ids = pa.table({USER: model.user_ids})
    else:
        rows = user_rows(pd.Series(several(users), dtype=object), log).drop(columns=GIVEN_USER)
        ids = pa.table({USER: pa.array(rows[USER])})
    return Dataset.in_memory(ids[at : at + _TASK_ROWS] for at in range(0, len(ids), _TASK_ROWS))


def _ids(rows: Dataset[pa.Table]) -> pa.Table:
    """All the users and items of a table that may not fit in memory, with few repeats."""
    return rows.map(_distinct).read() if rows.size else NO_ROWS


def _distinct(rows: pa.Table) -> pa.Table:
    names = [name for name in (USER, ITEM) if name in rows.column_names]
    tables = [pa.table({name: rows[name].unique()}) for name in names]
    return pa.concat_tables(tables, promote_options="default")


def _are_sessions(model: TrainedModel, events: Reading | None) -> bool:
    """Whether visitors' ids were spelled like the log's 7.0, though they are of another column."""
    log = model.log.recorded.schema
    if events is None or "user" not in (log.float_ids or ()):
        return False
    return not logged_columns(log, "user", events.schema.columns["user"])


def _dataset(reading: Reading, source: Any, options: RatingsOptions, url: str) -> Dataset[pa.Table]:
    table = reading.opened(source, options)
    if paths_of(source):
        return partitioned(table).flat_map(reading.of_files).cache("read rows", _TASK_ROWS, url)
    return Dataset.from_stream(reading.of_files(table), _TASK_ROWS, url)


def _pieces(
    model: TrainedModel, tables: dict[str, Dataset[pa.Table]], leader: str, rows: int, work: str
) -> Iterator[dict[str, Dataset[pa.Table]]]:
    """Each task's share of the tables. `rows` is how many the output may have."""
    tasks = (rows + sum(table.size for table in tables.values())) // _TASK_ROWS + 1
    count = 1 if tasks == 1 else _FINER * tasks
    known = None if "events" in tables else model.user_ids
    bucket_of = partial(_buckets, known, count)
    cut = {n: t.shuffle("by user", bucket_of, count, f"{work}/{n}-cut") for n, t in tables.items()}
    costs = sum(np.array(table.sizes) for table in cut.values())
    costs += np.array(cut[leader].sizes) * rows // max(tables[leader].size, 1)
    edges = np.flatnonzero(np.diff((np.cumsum(costs) - costs) // _TASK_ROWS)) + 1
    groups = np.split(np.arange(count), edges)
    filled = [group for group in groups if any(cut[leader].partitions[index] for index in group)]
    for group in filled or groups[:1]:
        yield {name: Dataset([cut[name].partitions[index] for index in group]) for name in cut}


def _buckets(known: pa.Array | None, count: int, rows: pa.Table) -> Integers:
    """Known users go by their codes, so that a task reads few of the model's chunks."""
    ids = rows[USER].combine_chunks()
    buckets = (text_keys(ids) % np.uint64(count)).astype(np.int64)
    if known is None:
        return buckets
    codes = Vocabulary(known).of(ids).astype(np.int64)
    return np.where(codes < 0, buckets, codes * count // len(known))


def _table(piece: dict[str, Dataset[pa.Table]], load: Callable[[], Any]) -> tuple[pa.Table, Any]:
    model, wishes, are_sessions = load()
    tables = {name: rows.read() if rows.size else empty_table(name) for name, rows in piece.items()}
    frames = {name: table.to_pandas(types_mapper=pd.ArrowDtype) for name, table in tables.items()}
    frame = request_frame(model, wishes, frames)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for name in {"item", "title"} & {*table.column_names} - {*frames.get("candidates", ())}:
        table = table.set_column(table.column_names.index(name), name, table[name].cast("string"))
    if are_sessions:
        table = table.set_column(0, "user", respelled(table["user"]))
    people = frame.drop_duplicates("user")
    counts = np.array([len(frame), len(people), people["fallback"].sum()])
    return table.replace_schema_metadata(attrs_metadata(frame.attrs)), counts
