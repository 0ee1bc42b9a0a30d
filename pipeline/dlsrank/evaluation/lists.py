"""`evaluate` for any tools' lists, against ratings or judgements that they did not see."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Floats
from dlsrank.cluster.collections import check_settled_order
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.tasks import combined, shared
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.evaluation import list_sources
from dlsrank.evaluation.judging import Audience, Judged, Judging, judge
from dlsrank.evaluation.list_sources import SEEN, TRUE, Truth
from dlsrank.evaluation.sources import name_of
from dlsrank.evaluation.summary import Evaluation, Worst
from dlsrank.ids import natural_key, respelled
from dlsrank.keywords import ConventionKeywords, IngestKeywords, with_keywords
from dlsrank.measures.conventions import (
    ITEM_METRICS,
    Conventions,
    full_names,
    high_rating,
    list_names,
    split_name,
)
from dlsrank.measures.uncertainty import Estimate
from dlsrank.progress import stage
from dlsrank.readers.formats.raw import shown
from dlsrank.readers.lists import ListFile
from dlsrank.readers.ratings import open_ratings
from dlsrank.readers.tables import files_of
from dlsrank.storage.files import check_output_file
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch

if TYPE_CHECKING:
    from dlsrank.storage.ratings import RatingsStore

_TREC = Conventions("linear", 1, "zero")
_TREC_METRICS = "ndcg", "map", "mrr", "recall", "r_precision", "bpref"
_TREC_WORST = 5
_HIGHEST_JUDGEMENT = 4  # a scale that goes higher is one of ratings
_COUNTS = (
    *("users", "skipped_users", "users_without_list", "repeated_items", "seen_items"),
    *("truth_in_train", "repeated_truth", "lists_without_truth"),
)
_FAN_IN = 8
_SHAPES = (r"[1-9]\d*", "9"), (r"0+9?", "0"), (r"[^\W\dA-Z_]+", "a"), (r"[A-Z]+", "A")


class _Keywords(ConventionKeywords, IngestKeywords):
    pass


@as_private_as_inputs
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
    metric: str | Sequence[str] = (),
    slice: str | None = None,
    worst: int | None = None,
    missing_lists: Literal["zero", "skip"] | None = None,
    include_seen: bool = False,
    conventions: Conventions | None = None,
    per_group: Location | None = None,
    overwrite: bool = False,
    reading: IngestOptions | None = None,
    **keywords: Unpack[_Keywords],
) -> Evaluation:
    """Measure any tool's recommendation lists against ratings that it did not see.

    Each figure is a mean over the users in `truth`. If that holds qrels, trec_eval's conventions
    are the defaults. Memory holds at most the distinct ids.

    Parameters
    ----------
    lists : path, URL or dataframe, or a list or dict of those
        A row per user and recommended item, a row per user with a list of items, or a TREC run.
        Several are compared, under a dict's keys or their paths.
    truth : path, URL, store or dataframe
        The held-out ratings, or qrels. By default a rating that is high on its scale is relevant,
        and gains 1. In a summed log, a pair is relevant if its sum is above 0.
    train : path, URL, store or dataframe, optional
        What a user has had here is dropped from their list and from their truth.
    group, item, rank, score : str, optional
        The lists' columns of users, items, and ranks or scores, where their names do not tell.
    k : int or list of int
        The cut-offs.
    metric : str or list of str, optional
        More metrics than the usual ones, like "map" or "bpref".
    slice : str, optional
        A column of the truth or of the lists. The result's `slices` has figures for each value.
    worst : int, optional
        How many of the worst-served users to name. By default none, or five queries of qrels.
    missing_lists : {"zero", "skip"}, optional
        Whether a user without a list scores 0, or is left out, which is the default with qrels.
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

    Notes
    -----
    Ids are matched by their text, except that `10.0` is the id `10`. If two columns could hold an
    id, such as `docid` and `docno`, the one with the truth's ids is used, or else the one with the
    name of the truth's column.

    Filters apply to `truth` alone. Column options, `where` and `missing_id` apply to `train` too,
    but one of the two may be a store, which is read as it was ingested. An option that names a
    column applies where that column is. Ids must be in the named columns, or else in `user` and
    `item`, as `split` writes them.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> lists = pd.DataFrame({"user": "ann", "item": ["heat", "up"], "rank": [1, 2]})
    >>> truth = pd.DataFrame({"user": ["ann"], "item": ["up"]})
    >>> dlsrank.evaluate_lists(lists, truth)["mrr@10"]
    0.5
    """
    usual, reading = with_keywords(
        keywords, conventions or Conventions("binary"), reading or IngestOptions()
    )
    of_truth, of_train = list_sources.readings(reading, truth, train)
    if usual.gain != "binary" and reading.unrated_value is None and _holds_grades(truth, of_truth):
        # 0 is the commonest grade.
        of_truth, of_train = (replace(one, unrated_value="none") for one in (of_truth, of_train))
    named, more = _by_name(lists), full_names(metric)
    if missing_lists not in (None, "zero", "skip"):
        raise InputError(f"--missing-lists is zero or skip, not {missing_lists!r}.")
    if per_group:
        check_output_file(per_group, overwrite, files_of(*named.values(), truth, train))
    files = [
        ListFile.open(
            source, _named(reading, f"lists{number or ''}").read, group, item, rank, score
        )
        for number, source in enumerate(named.values())
    ]
    for source, file in zip(named.values(), files, strict=True):
        if not (file.columns.order or file.columns.nested):
            check_settled_order(source, "the lists", "Give them a column of ranks or scores")
    with scratch(per_group) as folder:
        true = Truth.open(truth, of_truth, any(file.is_run for file in files), f"{folder}/truth")
        files = [file.confirmed(true.names, true.ids) for file in files]
        trec, seen = true.qrels is not None, None
        if train is not None:
            seen = list_sources.ratings_store(train, f"{folder}/train", _named(of_train, "train"))
        if trec:
            usual = with_keywords(keywords, conventions or _TREC, reading)[0]
        conventions = _with_threshold(usual, true.store, seen)
        audience = _audience(seen or true.store)
        names = _names(k, more, trec, audience is not None)
        with stage("Read"):
            rows, sliced = [true.rows(f"{folder}/qrels")], None
            if seen is not None and not include_seen:
                among = true.ids[0] if true.store else None
                rows.append(list_sources.rating_rows(SEEN, seen, among))
            if slice is not None:
                where = truth, true, files, of_truth.read, f"{folder}/slices"
                values, sliced = list_sources.slice_rows(slice, *where)
                rows.append(values)
            users = list_sources.by_user(files, rows, folder)
        grades = _grades(true, rows[0])
        sensible = [name for name in names if not conventions.objection(name, grades)]
        skips = missing_lists == "skip" if missing_lists else trec
        wanted = Worst(sensible[0], _TREC_WORST * trec if worst is None else worst)
        how = Judging(list(named), sensible, conventions, trec, skips, audience, wanted, sliced)
        with stage("Measure"):
            judged = _judged(users, how, folder, bool(per_group))
        notes = [
            *_unmatched(judged, files, how),
            *_near_ties(judged, files, how),
            *filter(None, [conventions.objection("ndcg", grades)]),
        ]
        if per_group:
            judged.summary.write_details(per_group, "user", overwrite)
        catalogue = _catalogue_size(judged, true, seen, reading) if how.exposed else 0
    if true.qrels:
        notes = [*true.qrels.reader.notes, *notes]
    elif seen is None:
        notes.append("Novelty and popularity bias go by the truth's users, as there is no --train.")
    stated = asdict(conventions) | {
        "missing_lists": "skip" if skips else "zero",
        "ties": "by id" if trec else "averaged",
        "qrels": trec,
    }
    slices = {
        value: _evaluation(judged.slices[value], how, names, catalogue, stated)
        for value in sorted(judged.slices, key=natural_key)
    }
    return replace(
        _evaluation(judged, how, names, catalogue, stated),
        notes=[*chain.from_iterable(file.notes for file in files), *notes],
        slices=slices,
        worst=judged.summary.worst_groups(wanted),
    )


def _by_name(lists: Any) -> Mapping[str, Any]:
    if isinstance(lists, Mapping):
        sources, named = list(lists), {str(name): source for name, source in lists.items()}
    else:
        sources = list(lists) if isinstance(lists, list | tuple) else [lists]
        named = {
            name_of(source, f"lists {number}"): source for number, source in enumerate(sources, 1)
        }
        named = {"lists": sources[0]} if len(sources) == 1 else named
    if len(named) < len(sources) or not named:
        raise InputError("Give one or more lists to measure, and each of them once.")
    return named


def _named(reading: IngestOptions, name: str) -> IngestOptions:
    """The same options, with a separate file of bad rows for the input of this name."""
    file = reading.read.bad_rows_file
    file = file and f"{file.removesuffix('.csv')}-{name}.csv"
    return replace(reading, read=replace(reading.read, bad_rows_file=file))


def _names(k: int | Sequence[int], more: list[str], trec: bool, has_items: bool) -> list[str]:
    usual = list_names(k)
    for name in more:
        metric, cutoff = split_name(name)
        if not cutoff:
            raise InputError(f"{name} judges scored rows, and not lists. Choose another metric.")
        if metric in ITEM_METRICS and not has_items:
            raise InputError(f"Qrels do not tell which items there are, so {name} needs --train.")
    cutoffs = dict.fromkeys(split_name(name)[1] for name in usual)
    of_items = [f"{metric}@{depth}" for depth in cutoffs for metric in ITEM_METRICS if has_items]
    return list(dict.fromkeys([*usual, *(_TREC_METRICS if trec else ()), *more, *of_items]))


def _holds_grades(truth: Any, reading: IngestOptions) -> bool:
    with suppress(InputError):  # the reader will say so
        if (reader := open_ratings(truth, reading.read)).has_rating:
            return bool(np.max(np.abs(next(reader.batches())["rating"])) <= _HIGHEST_JUDGEMENT)
    return False


def _with_threshold(
    conventions: Conventions, true: "RatingsStore | None", seen: "RatingsStore | None"
) -> Conventions:
    """Ratings get a threshold from their scale. A log needs none, and nor do graded judgements."""
    if conventions.relevant is not None or true is None or true.summed or true.implicit:
        return conventions
    rated = [true] if seen is None or seen.summed or seen.implicit else [true, seen]
    ends = [end for store in rated for end in (store.summary.minimum, store.summary.maximum)]
    if conventions.gain != "binary" and max(ends) <= _HIGHEST_JUDGEMENT:
        return conventions
    return replace(conventions, relevant=high_rating(min(ends), max(ends), rated[-1].summary.mean))


def _grades(true: Truth, rows: Dataset[pa.Table]) -> Floats:
    """The least and the greatest label that gains anything."""
    if true.store is not None:
        return np.array([0, max(true.store.summary.maximum, 0)])
    if not rows.size:
        raise InputError("No row of the qrels is left. Check the file, and any --where.")
    if (highest := rows.reduce("check grades", _highest, combine=max)) == np.inf:
        raise InputError("A grade in the qrels is infinite. Correct it, or drop the row.")
    return np.array([0, max(highest, 0)])


def _highest(table: pa.Table) -> float:
    return float(np.max(table["value"].to_numpy()))


def _audience(store: "RatingsStore | None") -> Audience | None:
    if store is None:
        return None
    return Audience(store.item_ids(), store.item_counts().astype(float), store.n_users)


def _judged(users: Dataset[pa.Table], how: Judging, url: str, detailed: bool) -> Judged:
    urls = (f"{url}/{index}" if detailed else None for index in range(len(users.partitions)))
    tasks = users.tasks("measure", judge, shared("settings", how), each=urls)
    judged: Judged = combined("measure", tasks, Judged.merge, _FAN_IN)
    return judged


def _unmatched(judged: Judged, files: Sequence[ListFile], how: Judging) -> Iterator[str]:
    """A note for lists that share no id with the truth. Ids of another kind are refused."""
    for source, (ranking, file) in enumerate(zip(how.rankings, files, strict=True)):
        for role in "user", "item":
            if not judged.counts[ranking, f"shared {role}"] and (source, role) in judged.samples:
                listed, true = judged.samples[source, role], judged.samples[TRUE, role]
                message = (
                    f"No {role} of {file.reader.name} is in the truth: it has {shown(listed[0])} "
                    f"where the truth has {shown(true[0])}. Ids are matched by their text, so "
                    "write them alike in both."
                )
                if {*map(_shape, listed)}.isdisjoint(map(_shape, true)):
                    raise InputError(message)
                yield message
                break


def _shape(text: str) -> str:
    """An id's pattern, such as A9 for SKU12. A leading zero is part of it."""
    for run, sign in _SHAPES:
        text = re.sub(run, sign, "1" if text == "0" else text)
    return text


def _near_ties(judged: Judged, files: Sequence[ListFile], how: Judging) -> Iterator[str]:
    for ranking, file in zip(how.rankings, files, strict=True):
        if count := judged.counts[ranking, "near ties"]:
            yield (
                f"{file.reader.name}: scores that differ from the next only beyond float32: "
                f"{count:,}. They count as tied, as in trec_eval 9 and pytrec_eval."
            )


def _catalogue_size(
    judged: Judged, true: Truth, seen: "RatingsStore | None", reading: IngestOptions
) -> int:
    stores = [store for store in (true.store, seen) if store is not None]
    known = [store.item_ids() for store in stores]
    if reading.read.items is not None:
        known.append(stores[0].catalogue()["item"].combine_chunks())
    return len(pa.chunked_array([judged.items, *map(respelled, known)]).unique())


def _evaluation(
    judged: Judged, how: Judging, names: Sequence[str], catalogue: int, stated: dict[str, Any]
) -> Evaluation:
    """Coverage and evenness belong to the lists together, so they have no interval."""
    summary = judged.summary
    estimates = {ranking: summary.estimates(ranking, names) for ranking in how.rankings}
    for (ranking, k), exposure in judged.exposures.items():
        figures = {
            "coverage": exposure.coverage(catalogue),
            "evenness": exposure.evenness(catalogue),
        }
        for metric, figure in figures.items():
            if (name := f"{metric}@{k}") in names:
                estimates[ranking][name] = Estimate(figure, np.nan, np.nan, summary.groups)
    counts = {r: {name: judged.counts[r, name] for name in _COUNTS} for r in how.rankings}
    first = counts[how.rankings[0]] | {"catalogue": catalogue}
    return Evaluation(
        estimates, summary.comparisons(), first, stated, headline=how.worst.metric, lists=counts
    )
