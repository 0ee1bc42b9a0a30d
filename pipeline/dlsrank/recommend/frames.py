"""Lists and scores as dataframes. Dask input gives a lazy result, a partition at a time."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.cluster.collections import is_lazy, no_rows
from dlsrank.cluster.tasks import in_line, shared
from dlsrank.errors import InputError
from dlsrank.progress import muted
from dlsrank.readers.columnar import as_frame
from dlsrank.readers.names import USUAL, first_named
from dlsrank.readers.ratings import RatingsOptions, open_ratings
from dlsrank.readers.raw import listed
from dlsrank.readers.tables import open_table
from dlsrank.recommend.bulk import list_columns, list_table, ranked_lists, scored_pairs
from dlsrank.recommend.ids import column_of, id_texts, several
from dlsrank.recommend.model import TrainedModel

# The result's columns while they stand beside the input's own.
_SCORED = {"__user__": "user", "__item__": "item", "__score__": "score"}
_DROP = "Drop the rows that lack a user or an item first, as with `dropna`."


def lists_frame(model: TrainedModel, users: Any, top: int, user_column: str | None) -> Any:
    """A list for each distinct user, in order of first appearance. `None` means all users."""
    if users is None:
        everyone = model.id_types.user.series(model.user_ids)
        return _lists(everyone, model, top).drop(columns="fallback")
    users = _user_series(model, users, user_column)
    if not is_lazy(users):
        return _lists(users.drop_duplicates(), model, top)
    # A user may be in several partitions. The distinct ids fit in one, as the model's own do.
    distinct = users.drop_duplicates(split_out=1).repartition(npartitions=users.npartitions)
    return _per_partition(distinct, _lists, model, top)


def scores_frame(model: TrainedModel, pairs: Any, options: RatingsOptions) -> Any:
    """`user`, `item` and `score` for each pair. A dataframe keeps its index and its types."""
    pairs = as_frame(pairs)
    if isinstance(pairs, pd.DataFrame):
        return _scores(pairs, model, options)
    if not (is_lazy(pairs) and hasattr(pairs, "assign")):
        batches = open_ratings(pairs, options).batches()
        return pa.concat_tables(scored_pairs(model, batches, Counter())).to_pandas()
    if options.max_bad_rows:
        raise InputError(f"max_bad_rows cannot be counted lazily. {_DROP}")
    # Dask takes a step to use only the columns that it returns. Without all of them here, the
    # other columns of a merged frame would get a shuffle of their own, and not line up.
    return _per_partition(pairs, _with_scores, model, options)[[*_SCORED]].rename(columns=_SCORED)


def _per_partition(
    frame: Any, function: Callable[..., pd.DataFrame], model: TrainedModel, setting: object
) -> Any:
    meta = _in_task(no_rows(frame), function, model, setting)
    sent = shared("recommender", model)
    return frame.map_partitions(_in_task, function, sent, setting, meta=meta)


def _in_task(frame: Any, function: Callable[..., pd.DataFrame], *arguments: object) -> pd.DataFrame:
    with in_line(), muted():
        return function(frame, *arguments)


def _user_series(model: TrainedModel, users: Any, name: str | None) -> Any:
    users = users.to_pandas() if isinstance(users, pa.Array) else as_frame(users)
    if getattr(users, "ndim", 0) == 2 and hasattr(users, "columns"):
        table = open_table(no_rows(users) if is_lazy(users) else users)
        only = table.columns[0] if len(table.columns) == 1 else None
        if not (name := name or first_named(table.columns, USUAL["user"]) or only):
            raise InputError(
                f"No column clearly holds the users. The columns are {listed(table.columns)}; "
                "choose with user_column."
            )
        return column_of(users, table.column(name, "user_column"))
    if is_lazy(users):
        if hasattr(users, "to_dask_dataframe"):
            return users.to_dask_dataframe()
        return users.to_series() if hasattr(users, "to_series") else users
    if getattr(users, "ndim", 0):
        return pd.Series(users)
    # Plain values have no dtype. They take the model's, if it gives them back unchanged.
    given = several(users)
    codes = model.user_codes(id_texts(given))
    known = model.id_types.user.series(model.user_ids.take(codes[codes >= 0]))
    return known if known.tolist() == given else pd.Series(given)


def _lists(users: pd.Series, model: TrainedModel, top: int) -> pd.DataFrame:
    codes = model.user_codes(id_texts(users))
    fallback = list_columns(model.scorer.recommend_to_newcomer(top, model.allowed))
    blocks = (
        (np.full(len(fallback[0]), -1), *fallback),
        *ranked_lists(model, top, np.unique(codes[codes >= 0])),
    )
    owners, items, ranks, scores = map(np.concatenate, zip(*blocks, strict=True))
    lists = list_table(model, items, ranks, scores).to_pandas()
    lists["item"] = model.id_types.item.series(model.catalogue["item"]).array.take(items)
    asked = users.to_frame("user").reset_index(drop=True).assign(code=codes)
    lists = lists.assign(code=owners, fallback=owners < 0)
    return asked.merge(lists, on="code").drop(columns="code")


def _scores(pairs: pd.DataFrame, model: TrainedModel, options: RatingsOptions) -> pd.DataFrame:
    reader = open_ratings(pairs, options)
    tables = scored_pairs(model, reader.batches(), Counter()) if len(pairs) else ()
    scores = np.concatenate([np.empty(0), *(table["score"] for table in tables)])
    kept = np.delete(np.arange(len(pairs)), [row.line - 1 for row in reader.bad_rows])
    ids = {role: column_of(pairs, name).iloc[kept] for role, name in reader.mapping.items()}
    scored = pd.DataFrame({role: own.reset_index(drop=True) for role, own in ids.items()})
    return scored.assign(score=scores).set_axis(pairs.index[kept])


def _with_scores(pairs: pd.DataFrame, model: TrainedModel, options: RatingsOptions) -> pd.DataFrame:
    for role, name in open_ratings(pairs, options).mapping.items():
        if column_of(pairs, name).isna().any():
            raise InputError(f"A row of pairs has no {role}. {_DROP}")
    scored = _scores(pairs, model, options)
    return pairs.assign(**{label: scored[name] for label, name in _SCORED.items()})
