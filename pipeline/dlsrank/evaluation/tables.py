"""`evaluate` for scored rows."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, Unpack

from dlsrank.arrays import Floats
from dlsrank.errors import InputError
from dlsrank.evaluation.scored import (
    Measurement,
    ScoredColumns,
    effective_clicks,
    label_outline,
    summarize,
    summarize_slices,
)
from dlsrank.evaluation.sources import ScoredTable
from dlsrank.evaluation.summary import Evaluation, Summary, Worst
from dlsrank.ids import natural_key
from dlsrank.keywords import ConventionKeywords, TableKeywords, with_keywords
from dlsrank.measures.conventions import WHOLE, Conventions, full_names, list_names, split_name
from dlsrank.measures.pairs import PAIR_METRICS
from dlsrank.measures.propensity import CORRECTED_METRICS
from dlsrank.measures.rows import listed_names
from dlsrank.progress import stage
from dlsrank.readers.options import TableOptions
from dlsrank.readers.tables import files_of
from dlsrank.storage.files import check_output_file
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.workspace import scratch


class _Keywords(ConventionKeywords, TableKeywords):
    pass


@as_private_as_inputs
def evaluate(
    table: Any,
    label: str | None = None,
    score: str | Sequence[str] = (),
    group: str | None = None,
    *,
    scores: Any = (),
    first: str | None = None,
    k: int | Sequence[int] = 10,
    metric: str | Sequence[str] = (),
    slice: str | None = None,
    worst: int = 0,
    weight: str | None = None,
    propensity: str | None = None,
    conventions: Conventions | None = None,
    per_group: Location | None = None,
    overwrite: bool = False,
    reading: TableOptions | None = None,
    **keywords: Unpack[_Keywords],
) -> Evaluation:
    """Measure scored rows by every ranking metric, exactly and in bounded memory.

    Parameters
    ----------
    table : path, URL, store, or pandas or Dask dataframe
        The rows.
    label, group : str, optional
        The columns of true labels and of groups, such as queries. The label is found by its usual
        names. Without a group, all rows are one group.
    score : str or list of str, optional
        The columns of scores. Each is a ranking to measure, and to compare with the others.
    scores : path, series, or list of them, optional
        More rankings, each with one score per row of the table, in the table's order.
    first : str, optional
        The column or path, as given in `score` or `scores`, to put first among the rankings.
        Otherwise those of `score` come first.
    k : int or list of int
        The cut-offs of the list metrics.
    metric : str or list of str, optional
        More metrics than the usual ones, like "map" or "r_precision".
    slice : str, optional
        A column. The result's `slices` has the figures of the rows with each of its values.
    worst : int
        How many groups to name in which the first ranking does worst.
    weight : str, optional
        A column with each group's weight in the means, such as how often a query is asked.
    propensity : str, optional
        A column with the chance that each row was seen, where the labels are clicks. The metrics
        are then those that it can correct: DCG, precision and recall.
    conventions, reading : optional
        The same settings as `keywords`, as objects.
    per_group : path, optional
        A Parquet or CSV file for each group's figures.
    overwrite : bool
        Whether to replace an earlier `per_group` file.
    **keywords
        `gain`, `relevant` and `empty_queries`, as in `dlsrank.metrics.Conventions`, and the
        command's options for reading, such as `delimiter` and `max_bad_rows`.

    Returns
    -------
    Evaluation
        `result["ndcg@10"]` is the first ranking's mean, and `to_dict()` gives every figure.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> rows = pd.DataFrame({"label": [2, 1, 0], "score": [0.9, 0.1, 0.4]})
    >>> round(dlsrank.evaluate(rows)["misranking"], 3)
    0.333
    """
    conventions, reading = with_keywords(
        keywords, conventions or Conventions(), reading or TableOptions()
    )
    names = _names(k, full_names(metric), bool(propensity))
    score = [score] if isinstance(score, str) else score
    scores = scores if isinstance(scores, list | tuple) else [scores]
    scores = [s.to_frame("score") if hasattr(s, "to_frame") else s for s in scores]
    if per_group:
        check_output_file(per_group, overwrite, files_of(table, *scores))
    corrections = {"weight": weight, "propensity": propensity}
    source = ScoredTable.open(
        table, label, score, group, scores, reading, slice, first, corrections
    )
    columns = source.columns
    if (per_group or worst) and columns.group is None:
        raise InputError("Figures for each group need groups. Name their column with --group.")
    if columns.corrections and columns.group is None:
        raise InputError("Weights and propensities are for lists. Name their column with --group.")
    with scratch(per_group) as folder:
        with stage("Read"):
            rows = source.read(folder)
        if not rows.size:
            raise InputError(f"{columns.source} has no rows. Check that it was saved whole.")
        labels = label_outline(rows)
        sensible = [name for name in names if not conventions.objection(name, labels)]
        if propensity:  # then no metric stands in for DCG
            conventions.check(names, labels)
        ndcg = names[0] if propensity else list_names(k)[0]
        wanted = Worst(ndcg if columns.group and ndcg in sensible else "misranking", worst)
        request = Measurement(columns, sensible, conventions, bool(per_group), wanted)
        with stage("Measure"):
            summary = summarize(rows, request, folder)
            slices = summarize_slices(rows, request, f"{folder}/slices") if slice else {}
        if not summary.groups:
            raise InputError(f"Every weight in {columns.weight!r} is 0, so no group counts.")
        effective = summary.moments[columns.scores[0], wanted.metric].size if weight else None
        effective = round(effective_clicks(rows, conventions)) if propensity else effective
        if per_group:
            summary.write_details(per_group, "group", overwrite)

    def figures(part: Summary) -> Evaluation:
        # With a threshold, NDCG and the metrics of hits skip different groups.
        skipped = {name: part.skipped(columns.scores[0], name) for name in sensible}
        most = max(count for name, count in skipped.items() if name not in PAIR_METRICS)
        counts = {"groups": part.groups, "skipped_groups": most}
        counts["groups_without_pairs"] = skipped.get("misranking", 0)
        return Evaluation(
            {ranking: part.estimates(ranking, names) for ranking in columns.scores},
            part.comparisons() if columns.group else {},
            {"groups": part.groups} if propensity else counts,
            asdict(conventions) | {"label": columns.label} | columns.corrections,
            headline=wanted.metric,
        )

    return replace(
        whole := figures(summary),
        counts={"rows": rows.size}
        | whole.counts
        | ({} if effective is None else {"effective_sample_size": effective}),
        notes=[*source.notes, *_notes(columns, labels, conventions)],
        slices={value: figures(slices[value]) for value in sorted(slices, key=natural_key)},
        worst=summary.worst_groups(wanted),
    )


def _names(k: int | Sequence[int], more: list[str], is_corrected: bool) -> list[str]:
    if not is_corrected:
        return list(dict.fromkeys([*PAIR_METRICS, *list_names(k), *listed_names(more)]))
    cutoffs = dict.fromkeys(split_name(name)[1] for name in list_names(k))
    for name in more:
        if (parts := split_name(name))[0] not in CORRECTED_METRICS or parts[1] == WHOLE:
            raise InputError(
                f"No propensity makes {name} right, since it does not add up over the first rows. "
                "Use dcg@10, precision@10 or recall@10, or another cut-off."
            )
    usual = (f"{metric}@{cutoff}" for cutoff in cutoffs for metric in CORRECTED_METRICS)
    return list(dict.fromkeys([*usual, *more]))


def _notes(columns: ScoredColumns, labels: Floats, conventions: Conventions) -> Iterator[str]:
    if columns.group is None and len(columns.scores) > 1:
        yield "Intervals and paired tests are over groups, so they need --group."
    if reason := conventions.objection("ndcg@1", labels):
        yield reason
    if len(labels) == 1:
        yield f"Every label is {labels[0]:g}, so there is no pair to rank."
    elif conventions.hits(labels).all():
        yield (
            "Every row counts as relevant, so MAP, MRR, precision, recall and hit rate say "
            "nothing of the scores. Set the least relevant label with --relevant."
        )
