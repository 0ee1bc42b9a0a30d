"""Lists and scores as dataframes. Dask input gives a lazy result, a partition at a time."""

from collections import Counter
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.cluster.collections import intact, no_rows, partitions, with_columns
from dlsrank.cluster.tasks import as_task, shared, task
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_dask_array, is_frame, is_indexed_frame, is_lazy
from dlsrank.keywords import PairKeywords, with_keywords
from dlsrank.prepare.partitions import by_user, map_partitions
from dlsrank.readers.formats.columnar import FrameParser, as_frame
from dlsrank.readers.formats.raw import listed
from dlsrank.readers.ratings import RatingsOptions, open_ratings
from dlsrank.readers.schema.names import USUAL, first_named
from dlsrank.readers.tables import open_table, paths_of
from dlsrank.recommend.bulk import ranked_lists
from dlsrank.recommend.model.id_types import column_of, distinct_ids
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.pairs import SCORED_PAIRS, scored_pairs
from dlsrank.recommend.serving.given import (
    ITEM,
    USER,
    Reading,
    empty_table,
    logged_columns,
    options_for,
    pair_options,
    user_rows,
)
from dlsrank.recommend.serving.lists import FEW_USERS, group_lists, known, list_frame, stacked
from dlsrank.recommend.serving.request import Wishes, check_exclusions, leader_of, request_frame
from dlsrank.recommend.serving.rules import Listing
from dlsrank.storage.log_schema import LogSchema

# The result's columns while they stand beside the input's own.
_SCORED = {"__user__": "user", "__item__": "item", "__score__": "score"}
_DROP = "Drop the rows that lack a user or an item first, as with `dropna`."


def lists_frame(model: TrainedModel, users: Any, listing: Listing, user_column: str | None) -> Any:
    """A list for each distinct user, in order of first appearance. `None` means all users."""
    if users is None:
        return _lists(model.typed_users, model, listing).drop(columns="fallback")
    if isinstance(users, list | str | int) or not is_lazy(
        users := _user_series(users, user_column, model)
    ):
        return _lists(users, model, listing)
    # A user may be in several partitions. The distinct ids fit in one, as the model's own do.
    distinct = intact(users).drop_duplicates(split_out=1).repartition(npartitions=users.npartitions)
    return _per_partition(distinct, _lists, model, listing)


def tables_frame(
    model: TrainedModel, wishes: Wishes, users: Any, given: dict[str, Any], options: RatingsOptions
) -> Any:
    """For a request with features, or with any `given` candidates, events or exclusions."""
    has_ids = is_frame(users := users if isinstance(users, pa.Array) else as_frame(users))
    chosen = options_for(given | ({"users": users} if has_ids else {}), options)
    tables = {name: _read(model, name, source, chosen[name]) for name, source in given.items()}
    if users is None and given.keys() <= {"exclude"}:
        users = pd.Series(model.typed_users, dtype=model.typed_users.dtype)
    if users is not None:
        users = _user_series(users, chosen.get("users", options).user_column, model)
        if not is_lazy(users):
            asked = distinct_ids(users, model.users, model.typed_users)[0]
            users = pd.Series(asked, dtype=asked.dtype)
        tables["users"] = _each(users, partial(user_rows, log=model.log.recorded.schema))
    if "exclude" in tables and not is_lazy(tables["exclude"]):
        _check_exclusions(model, tables, True)
    if not is_lazy(*tables.values()):
        return request_frame(model, wishes, tables)
    import dask.dataframe as dd

    count = max(table.npartitions for table in tables.values() if is_lazy(table))
    meta = request_frame(model, wishes, {name: no_rows(table) for name, table in tables.items()})
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = (t if is_lazy(t) else dd.from_pandas(t, 1, sort=False) for t in tables.values())
        even = (intact(table).clear_divisions().repartition(npartitions=count) for table in lazy)
        # As many partitions and the same hash put a user's rows of all tables side by side.
        cut = [partitions(by_user(table, LogSchema({"user": [USER]}))) for table in even]
        sent = shared("recommender", (model, wishes, is_lazy(tables.get("exclude"))))
        tasks = [task("lists", _of_rows, sent, [*tables], *rows) for rows in zip(*cut, strict=True)]
        return dd.from_delayed(tasks, meta, prefix="lists", verify_meta=False)


def _read(model: TrainedModel, role: str, source: Any, options: RatingsOptions) -> Any:
    reading = Reading.of(model, role, source, options)
    if not paths_of(source):
        return _each(FrameParser(source).frame, reading.of_frame)
    tables = list(reading.of_files(reading.opened(source, options)))
    return pa.concat_tables(tables or [empty_table(role)]).to_pandas()


def _each(frame: Any, function: Callable[[Any], pd.DataFrame]) -> Any:
    return map_partitions("read rows", function, frame, new_index=True)


def _of_rows(
    sent: tuple[TrainedModel, Wishes, bool], names: list[str], *tables: Any
) -> pd.DataFrame:
    (model, wishes, is_unchecked), named = sent, dict(zip(names, tables, strict=True))
    if is_unchecked:
        Context().run(_check_exclusions, model, named, False)  # a task's own context is muted
    with as_task():
        return request_frame(model, wishes, named)


def _check_exclusions(model: TrainedModel, tables: dict[str, Any], is_whole: bool) -> None:
    rows = pa.table({name: pa.array(tables["exclude"][name]) for name in (USER, ITEM)})
    leader = tables[leader_of(tables)]
    leader = tables["exclude"] if is_lazy(leader) else leader  # a lazy one may hold any user
    check_exclusions(model, rows, lambda: pa.array(leader[USER]), is_whole)


def scores_frame(
    model: TrainedModel, pairs: Any, given: RatingsOptions | None, keywords: PairKeywords
) -> Any:
    """`user`, `item` and `score` for each pair. A dataframe keeps its index and its types."""
    pairs = as_frame(pairs)
    (options,) = with_keywords(keywords, given or RatingsOptions())
    options = pair_options(model, no_rows(pairs) if is_lazy(pairs) else pairs, options)
    if isinstance(pairs, pd.DataFrame):
        return _scores(pairs, model, options)
    if not is_indexed_frame(pairs):
        batches = open_ratings(pairs, options).batches()
        return pa.concat_tables(scored_pairs(model, batches, Counter())).to_pandas()
    if options.max_bad_rows:
        raise InputError(f"max_bad_rows cannot be counted lazily. {_DROP}")
    return _per_partition(pairs, _with_scores, model, options)[[*_SCORED]].rename(columns=_SCORED)


def _per_partition(
    frame: Any, function: Callable[..., pd.DataFrame], model: TrainedModel, setting: object
) -> Any:
    meta = _in_task(no_rows(frame), function, model, setting)
    sent = shared("recommender", model)
    return with_columns(frame, _in_task, function, sent, setting, meta=meta)


def _in_task(frame: Any, function: Callable[..., pd.DataFrame], *arguments: object) -> pd.DataFrame:
    with as_task():
        return function(frame, *arguments)


def _user_series(users: Any, name: str | None, model: TrainedModel) -> Any:
    users = users if isinstance(users, pa.Array) else as_frame(users)
    if is_frame(users):
        table = open_table(no_rows(users) if is_lazy(users) else users)
        only = table.columns[0] if len(table.columns) == 1 else None
        logged = logged_columns(model.log.recorded.schema, "user", table.columns)
        name = name or (logged[0] if len(logged) == 1 else None)
        if not (name := name or first_named(table.columns, USUAL["user"]) or only):
            raise InputError(
                f"No column clearly holds the users. The columns are {listed(table.columns)}; "
                "choose with user_column."
            )
        return column_of(users, table.column(name, "user_column"))
    if is_dask_array(users):
        return users.to_dask_dataframe()
    is_lazy_index = is_lazy(users) and hasattr(users, "to_series")
    return users.to_series() if is_lazy_index else users


def _lists(users: Any, model: TrainedModel, listing: Listing) -> pd.DataFrame:
    asked, codes = distinct_ids(users, model.users, model.typed_users)
    if len(wanted := known(codes)) <= FEW_USERS:
        lists = stacked(group_lists(group, model.scorer, listing) for group in model.groups(wanted))
    else:
        lists = ranked_lists(model, listing, wanted)
    return list_frame(model, ("user", "item"), asked, codes, lists, listing)


def _scores(pairs: pd.DataFrame, model: TrainedModel, options: RatingsOptions) -> pd.DataFrame:
    reader = open_ratings(pairs, options)
    tables = list(scored_pairs(model, reader.batches(), Counter())) if len(pairs) else []
    scored = pa.concat_tables([SCORED_PAIRS.empty_table(), *tables]).to_pandas()
    kept = np.delete(np.arange(len(pairs)), [row.line - 1 for row in reader.bad_rows])
    for role, name in reader.roles.items():
        if name in reader.table.columns:  # an id from several columns stays text
            scored[role] = column_of(pairs, name).iloc[kept].reset_index(drop=True)
    return scored.set_axis(pairs.index[kept])


def _with_scores(pairs: pd.DataFrame, model: TrainedModel, options: RatingsOptions) -> pd.DataFrame:
    reader = open_ratings(pairs, options)
    for role, name in reader.roles.items():
        if name in reader.table.columns and column_of(pairs, name).isna().any():
            raise InputError(f"A row of pairs has no {role}. {_DROP}")
    scored = _scores(pairs, model, options)
    return pairs.assign(**{label: scored[name] for label, name in _SCORED.items()})
