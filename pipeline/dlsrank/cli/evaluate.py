"""The command evaluate."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Annotated, Literal

import typer

import dlsrank
from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.evaluation_tables import print_evaluation
from dlsrank.cli.reading_options import LogFlags, TableFlags
from dlsrank.cli.terminal import print_json
from dlsrank.errors import InputError, RequirementError
from dlsrank.redaction import redacted

commands = typer.Typer()
_ROWS, _LISTS, _METRICS, _FAILURES = "Scored rows", "Lists", "Metrics", "Where it fails"
_OF_LISTS = "train", "include_seen", "item", "rank", "missing_lists"


@dataclass(frozen=True)
class InputFlags:
    label: Annotated[str | None, option("The label column.", _ROWS, metavar="COL")] = None
    score: Annotated[
        list[str] | None, option("A score column. Repeat to compare.", _ROWS, metavar="COL")
    ] = None
    scores: Annotated[
        list[str] | None, option("A file of one score per row. Repeatable.", _ROWS, metavar="FILE")
    ] = None
    group: Annotated[
        str | None, option("The query column, or the lists' user column.", _ROWS, metavar="COL")
    ] = None
    truth: Annotated[
        str | None,
        option("Held-out ratings or qrels to judge lists by.", _LISTS, metavar="RATINGS"),
    ] = None
    train: Annotated[
        str | None, option("The ratings that the lists were made from.", _LISTS, metavar="RATINGS")
    ] = None
    include_seen: Annotated[
        bool, option("Let items of --train count as hits again.", _LISTS, "--include-seen")
    ] = False
    item: Annotated[str | None, option("The lists' item column.", _LISTS, metavar="COL")] = None
    rank: Annotated[str | None, option("The lists' position column.", _LISTS, metavar="COL")] = None
    missing_lists: Annotated[
        Literal["zero", "skip"] | None,
        option("For a user with no list. By default zero, or skip for qrels with no gate.", _LISTS),
    ] = None


@dataclass(frozen=True)
class Metrics:
    k: Annotated[
        list[int] | None,
        option("A cut-off, 10 by default. Repeatable.", _METRICS, "--k", "-k", "--top", min=1),
    ] = None
    metric: Annotated[
        list[str] | None,
        option("One more metric, like map or bpref. Repeatable.", _METRICS, metavar="NAME"),
    ] = None
    gain: Annotated[
        Literal["exponential", "linear", "binary"] | None,
        option(
            "NDCG's gain. By default exponential; binary for lists, linear for qrels.", _METRICS
        ),
    ] = None
    relevant: Annotated[
        float | None,
        option(
            "The least relevant label. By default any above 0, and for lists a high rating.",
            _METRICS,
            "--relevant",
            "--threshold",
        ),
    ] = None
    empty_queries: Annotated[
        Literal["skip", "zero", "one"] | None,
        option("For a group with nothing relevant. By default skip, and zero for qrels.", _METRICS),
    ] = None
    require: Annotated[
        list[str] | None,
        option(
            "Exit with 3 unless the first ranking meets this, like 'ndcg@10>=0.3' or 'map>bm25'.",
            _METRICS,
        ),
    ] = None
    per_group: Annotated[
        str | None,
        option("Write each group's figures.", _METRICS, "--per-group", "--out", metavar="FILE"),
    ] = None


@dataclass(frozen=True)
class Failures:
    slice: Annotated[
        str | None, option("Also measure each value of this column.", _FAILURES, metavar="COL")
    ] = None
    worst: Annotated[
        int | None,
        option("Name this many groups where the first ranking does worst.", _FAILURES, min=0),
    ] = None


@commands.command()
@with_option_groups
def evaluate(
    context: typer.Context,
    files: Annotated[
        list[str],
        typer.Argument(help="Scored rows or a table, or one or more files of lists to compare."),
    ],
    inputs: InputFlags,
    metrics: Metrics,
    failures: Failures,
    reading: LogFlags,
    job: Job,
    report: Annotated[
        str | None, option("Write the figures as an offline page.", _METRICS, metavar="FILE")
    ] = None,
) -> None:
    """Measure and compare any tools' scores or lists exactly, on data larger than memory."""
    from dlsrank.evaluation.requirements import Requirement, unmet_by_first
    from dlsrank.measures.conventions import WHOLE, split_name
    from dlsrank.report.comparison import check_page, write_report

    _check_form(files, inputs, reading)
    given = {
        name: value for name, value in (vars(metrics) | vars(failures)).items() if value is not None
    }
    # The context has the options in the order in which each was first typed.
    typed = [vars(inputs)[name] or [] for name in context.params if name in ("score", "scores")]
    rankings = list(files) if inputs.truth else [name for group in typed for name in group]
    bounds = None if inputs.truth else rankings
    requirements = [Requirement.of(text, bounds) for text in given.pop("require", [])]
    references = {r.reference: _ranking(r.reference, rankings) for r in requirements if r.reference}
    rankings = _subject_first(rankings, [*references.values()])
    if requirements and inputs.truth:  # no run may pass by leaving out its hard queries
        inputs = replace(inputs, missing_lists=inputs.missing_lists or "zero")
    required = {r.metric: split_name(r.metric)[1] for r in requirements}
    given |= {"group": inputs.group, "overwrite": job.overwrite}
    given["k"] = [*(metrics.k or [10]), *(k for k in required.values() if 0 < k < WHOLE)]
    given["metric"] = [*(metrics.metric or []), *required]
    options = reading.options(metrics.per_group or "evaluate")
    given["reading"] = options.read if inputs.truth is None else options
    if report:
        check_page(report, job.overwrite)
    with job.running():
        if inputs.truth is None:
            given |= {"score": inputs.score or [], "scores": inputs.scores or []}
            first = next(iter(rankings), None)
            result = dlsrank.evaluate(files[0], inputs.label, first=first, **given)
            rankings = [*rankings[:1], *(x for x in given["score"] + given["scores"] if x != first)]
        else:
            given |= {name: getattr(inputs, name) for name in _OF_LISTS}
            result = dlsrank.evaluate_lists(
                rankings, inputs.truth, score=next(iter(inputs.score or []), None), **given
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
    # The first is never meant: new/lists.csv may well be held to lists.csv.
    alike = [
        name for name in rankings[1:] if reference in (PurePath(name).name, PurePath(name).stem)
    ]
    if same or len(alike) == 1:
        return (same or alike)[0]
    rankings.append(reference)
    return reference


def _subject_first(rankings: list[str], bounds: list[str]) -> list[str]:
    """Requirements judge the first ranking. If that is a bound, they judge the one that is not."""
    if not bounds or rankings[0] not in bounds:
        return rankings
    if len(free := [name for name in rankings if name not in bounds]) != 1:
        raise InputError(
            f"--require has the first ranking, {redacted(rankings[0])}, as a bound, so it is "
            "unclear which to judge. Give the one to judge first, and only others as bounds."
        )
    return [*free, *(name for name in rankings if name in bounds)]


def _check_form(files: list[str], inputs: InputFlags, reading: LogFlags) -> None:
    """An option of the other form would otherwise be ignored in silence."""
    if inputs.truth:
        if inputs.label or inputs.scores or len(inputs.score or []) > 1:
            raise InputError("Lists take no --label, no --scores and one --score at most.")
        return
    if len(files) > 1:
        raise InputError(
            "Several files are compared as lists, which need --truth. Scored rows are compared "
            "with --score or --scores. For one table in several files, give a folder or a quoted "
            "pattern."
        )
    ratings_only = vars(reading).keys() - vars(TableFlags()).keys()
    stray = [name for name in _OF_LISTS if getattr(inputs, name)]
    stray += [name for name in ratings_only if getattr(reading, name) != getattr(LogFlags(), name)]
    if stray:
        flag = min(stray).replace("_", "-")
        raise InputError(f"--{flag} is for lists. Add --truth RATINGS, or leave it out.")
