"""The command evaluate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Annotated, Literal

import typer

import dlsrank
from dlsrank.cli.common import (
    Job,
    LogFlags,
)
from dlsrank.cli.evaluation_tables import print_evaluation
from dlsrank.cli.flags import Flags, Given, command, flag
from dlsrank.cli.terminal import print_json
from dlsrank.errors import InputError, RequirementError
from dlsrank.keywords import option
from dlsrank.readers.options import TableOptions
from dlsrank.redaction import redacted

commands = typer.Typer()
_rows, _lists = partial(option, panel="Scored rows"), partial(option, panel="Lists")
_metrics, _failures = partial(option, panel="Metrics"), partial(option, panel="Where it fails")
_OF_LISTS = "train", "include_seen", "item", "rank", "missing_lists"


@dataclass(frozen=True)
class InputFlags:
    label: str | None = _rows(
        None, "The label column. By default label, relevance, rating or target.", "COL"
    )
    score: Sequence[str] = _rows(
        (), "A score column, by default score or prediction. Repeat to compare.", "COL"
    )
    scores: Sequence[str] = _rows((), "A file of one score per row. Repeatable.", "FILE")
    group: str | None = _rows(
        None, "The query column, or the lists' user column. Without one, rows are one group.", "COL"
    )
    weight: str | None = _rows(
        None, "Each group's weight in the means, the same in all its rows.", "COL"
    )
    propensity: str | None = _rows(None, "The chance that a row was seen, for clicks.", "COL")
    truth: str | None = _lists(None, "Held-out ratings or qrels to judge lists by.", "RATINGS")
    train: str | None = _lists(None, "The ratings that the lists were made from.", "RATINGS")
    include_seen: bool = _lists(False, "Let items of --train count as hits again.")
    item: str | None = _lists(None, "The lists' item column.", "COL")
    rank: str | None = _lists(None, "The lists' position column.", "COL")
    missing_lists: Literal["zero", "skip"] | None = _lists(
        None, "For a user with no list. By default zero, or skip for qrels without --require."
    )


@dataclass(frozen=True)
class MetricFlags:
    k: Sequence[int] = _metrics(
        (), "A cut-off, 10 by default. Repeatable.", names=["--k", "-k", "--top"], min=1
    )
    metric: Sequence[str] = _metrics((), "One more metric, like map or bpref. Repeatable.", "NAME")
    gain: Literal["exponential", "linear", "binary"] | None = _metrics(
        None,
        "NDCG's worth of a row: 2^label - 1, the label, or 1 if relevant. "
        "By default exponential; binary for lists, linear for qrels.",
    )
    relevant: float | None = _metrics(
        None,
        "The least relevant label. By default any above 0; a high rating for lists, 1 for qrels.",
        names=["--relevant", "--threshold"],
    )
    empty_queries: Literal["skip", "zero", "one"] | None = _metrics(
        None, "For a group with nothing relevant. By default skip, and zero for qrels."
    )
    require: Sequence[str] = _metrics(
        (),
        "Exit with 3 unless the first ranking meets this, like 'ndcg@10>=0.3' or 'map>bm25'. "
        "Repeatable; with >> or << the lead must be significant.",
    )
    per_group: str | None = _metrics(
        None,
        "Write each group's figures, as Parquet or CSV.",
        "FILE",
        names=["--per-group", "--out"],
    )
    slice: str | None = _failures(None, "Also measure each value of this column, up to 100.", "COL")
    worst: int | None = _failures(
        None,
        "Name this many groups where the first ranking does worst, by NDCG if it is defined.",
        min=0,
    )


@command(commands)
def evaluate(
    context: typer.Context,
    files: Annotated[
        list[str],
        typer.Argument(help="Scored rows or a table, or one or more files of lists to compare."),
    ],
    inputs: InputFlags,
    given: Annotated[Given, Flags(MetricFlags)],
    reading: LogFlags,
    job: Job,
    report: Annotated[
        str | None, flag("Write the figures as an offline HTML page.", "FILE", panel="Metrics")
    ] = None,
) -> None:
    """Measure and compare any tools' scores or lists exactly, on data larger than memory.

    Give a table of scored rows, or else lists or TREC runs with --truth. SVMlight files and stores
    know their own label and group.
    """
    from dlsrank.evaluation.requirements import Requirement, unmet_by_first
    from dlsrank.measures.conventions import WHOLE, split_name
    from dlsrank.report.comparison import check_page, write_report

    _check_form(files, inputs, reading)
    # The context has the options in the order in which each was first typed.
    typed = [vars(inputs)[name] for name in context.params if name in ("score", "scores")]
    rankings = list(files) if inputs.truth else [name for group in typed for name in group]
    bounds = None if inputs.truth else rankings
    requirements = [Requirement.of(text, bounds) for text in given.pop("require", [])]
    references = {r.reference: _ranking(r.reference, rankings) for r in requirements if r.reference}
    rankings = _subject_first(rankings, [*references.values()])
    if requirements and inputs.truth:  # or a run could pass by omitting hard queries
        inputs = replace(inputs, missing_lists=inputs.missing_lists or "zero")
    required = {r.metric: split_name(r.metric)[1] for r in requirements}
    given |= {"group": inputs.group, "overwrite": job.overwrite}
    given["k"] = [*given.get("k", [10]), *(k for k in required.values() if 0 < k < WHOLE)]
    given["metric"] = [*given.get("metric", []), *required]
    options = reading.options(given.get("per_group") or "evaluate")
    given["reading"] = options.read if inputs.truth is None else options
    if report:
        check_page(report, job.overwrite)
    with job.running():
        if inputs.truth is None:
            given |= {"score": [*inputs.score], "scores": [*inputs.scores]}
            given |= {"weight": inputs.weight, "propensity": inputs.propensity}
            first = next(iter(rankings), None)
            result = dlsrank.evaluate(files[0], inputs.label, first=first, **given)
            rankings = [*rankings[:1], *(x for x in given["score"] + given["scores"] if x != first)]
        else:
            given |= {name: getattr(inputs, name) for name in _OF_LISTS}
            result = dlsrank.evaluate_lists(
                rankings, inputs.truth, score=next(iter(inputs.score), None), **given
            )
    names = dict(zip(rankings, result.estimates, strict=False))
    missed = unmet_by_first(
        requirements, result, {n: names[name] for n, name in references.items()}
    )
    subject = redacted(rankings[0]) if inputs.truth else next(iter(result.estimates))
    if requirements:
        verdict = f"Requirements are judged on {subject}, and {'not ' * bool(missed)}met."
        result = replace(result, notes=[*result.notes, verdict])
    if report:
        write_report(result, report, overwrite=job.overwrite)
    if job.json:
        print_json(
            result.to_dict() | ({"judged": subject, "unmet": missed} if requirements else {})
        )
    else:
        print_evaluation(result)
    if missed:
        raise RequirementError(f"Not met by {subject}: {'; '.join(missed)}")


def _ranking(reference: str, rankings: list[str]) -> str:
    """The ranking that a requirement names. A file that is not yet among them is added."""
    same = [name for name in rankings if PurePath(name) == PurePath(reference)]
    # Skip the first ranking: new/lists.csv may be compared with another lists.csv.
    alike = [
        name for name in rankings[1:] if reference in (PurePath(name).name, PurePath(name).stem)
    ]
    if same or len(alike) == 1:
        return (same or alike)[0]
    rankings.append(reference)
    return reference


def _subject_first(rankings: list[str], bounds: list[str]) -> list[str]:
    """Put first the ranking to judge: the first given, unless a requirement uses it as a bound."""
    if not bounds or rankings[0] not in bounds:
        return rankings
    if len(free := [name for name in rankings if name not in bounds]) != 1:
        raise InputError(
            f"--require has the first ranking, {redacted(rankings[0])}, as a bound, so it is "
            "unclear which to judge. Give the one to judge first, and only others as bounds."
        )
    return [*free, *(name for name in rankings if name in bounds)]


def _check_form(files: list[str], inputs: InputFlags, reading: Given) -> None:
    """Refuse options for lists on scored rows, and the reverse, which would be ignored."""
    if inputs.truth:
        if inputs.weight or inputs.propensity:
            raise InputError(
                "--weight and --propensity are for scored rows. Join the lists to their labels, "
                "and give that table without --truth."
            )
        if inputs.label or inputs.scores or len(inputs.score) > 1:
            raise InputError("Lists take no --label, no --scores and one --score at most.")
        return
    if len(files) > 1:
        raise InputError(
            "Several files are compared as lists, which need --truth. Scored rows are compared "
            "with --score or --scores. For one table in several files, give a folder or a quoted "
            "pattern."
        )
    stray = [name for name in _OF_LISTS if getattr(inputs, name)]
    stray += reading.keys() - vars(TableOptions()).keys()
    if stray:
        name = min(stray).replace("_", "-")
        raise InputError(f"--{name} is for lists. Add --truth RATINGS, or leave it out.")
