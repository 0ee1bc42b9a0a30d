"""`evaluate` for any tool's recommendation lists, against ratings that it did not see."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.tasks import shared
from dlsrank.datasets.ingest import AS_GIVEN, as_store
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.evaluation.list_sources import LISTED, SEEN, TRUE, CodedRows, ListFile
from dlsrank.evaluation.partitions import gathered, pack
from dlsrank.evaluation.summary import Evaluation, Summary
from dlsrank.keywords import ConventionKeywords, IngestKeywords, with_keywords
from dlsrank.measures.conventions import Conventions, high_rating, list_names, split_name
from dlsrank.measures.lists import lists_by_user, miss_chances
from dlsrank.measures.uncertainty import Estimate
from dlsrank.progress import stage
from dlsrank.readers.tables import files_of
from dlsrank.storage.files import check_output_file
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import scratch

_RANKING = "lists"


class _Judged(NamedTuple):
    summary: Summary
    missed: dict[int, tuple[Array, Floats]]  # by cut-off: items, and their chance of no place
    counts: dict[str, int]


class _Keywords(ConventionKeywords, IngestKeywords):
    pass


def evaluate_lists(
    lists: Any,
    truth: Any,
    train: Any = None,
    *,
    group: str | None = None,
    item: str | None = None,
    rank: str | None = None,
    score: str | None = None,
    k: int | Sequence[int] = 10,
    include_seen: bool = False,
    conventions: Conventions | None = None,
    per_group: Location | None = None,
    overwrite: bool = False,
    reading: IngestOptions = AS_GIVEN,
    **keywords: Unpack[_Keywords],
) -> Evaluation:
    """Measure any tool's recommendation lists against ratings that it did not see.

    Each figure is a mean over the users in `truth`. Memory holds only the distinct ids.

    Parameters
    ----------
    lists : path, URL, or pandas or Dask dataframe
        A row per user and recommended item.
    truth : path, URL, store or dataframe
        The held-out ratings. By default one that is high on its scale is relevant, and gains 1.
        In a summed log, a pair is relevant if its sum is above 0.
    train : path, URL, store or dataframe, optional
        What a user has had here is dropped from their list and from their truth.
    group, item, rank, score : str, optional
        The lists' columns of users, items, and ranks or scores, where their names do not tell.
    k : int or list of int
        The cut-offs.
    include_seen : bool
        Keep what a user has had in `train`, so that having it again is a hit.
    conventions, reading : optional
        The same settings as `keywords`, as objects.
    per_group : path, optional
        A Parquet or CSV file for each user's figures.
    overwrite : bool
        Whether to replace an earlier `per_group` file.
    **keywords
        `gain`, `relevant` and `empty_queries`, as in `dlsrank.metrics.Conventions`, and the
        command's options for reading, such as `user_column` and `max_bad_rows`.

    Returns
    -------
    Evaluation
        `result["ndcg@10"]` is a mean, and `to_dict()` gives every figure.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> lists = pd.DataFrame({"user": "ann", "item": ["heat", "up"], "rank": [1, 2]})
    >>> truth = pd.DataFrame({"user": ["ann"], "item": ["up"]})
    >>> dlsrank.evaluate_lists(lists, truth)["mrr@10"]
    0.5
    """
    conventions, reading = with_keywords(keywords, conventions or Conventions("binary"), reading)
    names = list_names(k)
    if per_group:
        check_output_file(per_group, overwrite, files_of(lists, truth, train))
    source = ListFile.open(lists, _named(reading, "lists").read, group, item, rank, score)
    with scratch(per_group) as folder:
        true = as_store(truth, f"{folder}/truth", reading)
        unfiltered = replace(_named(reading, "train"), filters=Filters())
        seen = None if train is None else as_store(train, f"{folder}/train", unfiltered)
        conventions = _settled(conventions, true, seen)
        scale = np.maximum([true.summary.minimum, true.summary.maximum], conventions.relevant or 0)
        objection = conventions.objection("ndcg@1", scale)
        sensible = [name for name in names if not conventions.objection(name, scale)]
        with stage("Read"):
            rows = CodedRows(true)
            if reading.read.items is not None:
                rows.item_codes(true.catalogue()["item"])
            coded = gathered(rows.stream(source, seen, include_seen), f"{folder}/rows")
        with stage("Measure"):
            edges = np.flatnonzero(np.diff(pack(rows.sizes))) + 1
            count, bucket_of = len(edges) + 1, partial(_bucket_of, edges)
            users = coded.shuffle("shuffle users", bucket_of, count, f"{folder}/users")
            urls = (f"{folder}/{index}" if per_group else None for index in range(count))
            ids = shared("users", true.user_ids())
            parts = users.nonempty().apply("measure", _judge, ids, sensible, conventions, each=urls)
        summary = Summary.merge([part.summary for part in parts])
        if per_group:
            summary.write_details(per_group, "user", overwrite)
    counts = {"users": summary.groups, "skipped_users": summary.skipped(_RANKING, sensible[-1])}
    counts |= {name: sum(part.counts[name] for part in parts) for name in parts[0].counts}
    counts |= {"lists_without_truth": rows.strangers, "catalogue": rows.n_items}
    return Evaluation(
        {_RANKING: summary.estimates(_RANKING, names) | _coverage(parts, rows.n_items)},
        {},
        counts,
        asdict(conventions),
        [*source.notes, *filter(None, [objection]), *_warnings(counts)],
    )


def _named(reading: IngestOptions, name: str) -> IngestOptions:
    """The same options, with a file of bad rows that is this input's own."""
    file = reading.read.bad_rows_file
    own = file and f"{file.removesuffix('.csv')}-{name}.csv"
    return replace(reading, read=replace(reading.read, bad_rows_file=own))


def _settled(
    conventions: Conventions, true: RatingsStore, seen: RatingsStore | None
) -> Conventions:
    """Ratings get a threshold from their scale. A log needs none, as any sum above 0 is liked."""
    if conventions.relevant is not None or true.summed or true.implicit:
        return conventions
    rated = [true] if seen is None or seen.summed or seen.implicit else [true, seen]
    ends = [end for store in rated for end in (store.summary.minimum, store.summary.maximum)]
    return replace(conventions, relevant=high_rating(min(ends), max(ends), rated[-1].summary.mean))


def _bucket_of(edges: Integers, table: pa.Table) -> Integers:
    return np.searchsorted(edges, np.asarray(table["user"]), side="right")


def _judge(
    partition: Dataset[pa.Table],
    url: str | None,
    user_ids: pa.Array,
    names: Sequence[str],
    conventions: Conventions,
) -> _Judged:
    rows = partition.read().to_pandas()
    rows["pair"] = rows["user"].to_numpy(np.int64) << 32 | rows["item"].to_numpy()
    given, true, seen = (rows[rows["kind"] == kind] for kind in (LISTED, TRUE, SEEN))
    distinct = given.sort_values("value", ascending=False).drop_duplicates("pair")
    listed = distinct[~distinct["pair"].isin(seen["pair"])]
    leaked = true["pair"].isin(seen["pair"])
    # A rating that was trained on stays as an irrelevant one, so that its user is still counted.
    true = true.assign(value=true["value"].mask(leaked, np.finfo(float).min))
    values = lists_by_user(_columns(listed), _columns(true), names, conventions)
    users = values.pop("group")
    counts = {
        "users_without_list": int((~pd.Index(users).isin(given["user"])).sum()),
        "repeated_items": len(given) - len(distinct),
        "seen_items": len(distinct) - len(listed),
        "truth_in_train": int(leaked.sum()),
    }
    return _Judged(
        Summary.of(user_ids.take(users), {_RANKING: values}, url),
        {k: miss_chances(_columns(listed), k) for k in {split_name(name)[1] for name in names}},
        counts,
    )


def _columns(rows: pd.DataFrame) -> tuple[Array, Array, Array]:
    return rows["user"].to_numpy(), rows["item"].to_numpy(), rows["value"].to_numpy(copy=True)


def _coverage(parts: Sequence[_Judged], catalogue: int) -> dict[str, Estimate]:
    """Coverage belongs to the lists together, so it has no interval."""
    estimates = {}
    for k in sorted(parts[0].missed):
        missed = np.ones(catalogue)
        for items, chances in (part.missed[k] for part in parts):
            missed[items] *= chances
        users = sum(part.summary.groups for part in parts)
        estimates[f"coverage@{k}"] = Estimate(float(np.mean(1 - missed)), np.nan, np.nan, users)
    return estimates


def _warnings(counts: dict[str, int]) -> list[str]:
    if counts["users_without_list"] == counts["users"]:
        return ["No user in the truth has a list. Ids are text: check that both spell them alike."]
    return []
