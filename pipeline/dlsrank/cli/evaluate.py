"""The command evaluate."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import dlsrank
from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.reading_options import LogFlags, TableFlags
from dlsrank.cli.terminal import print_json, print_table, print_text
from dlsrank.errors import InputError, RequirementError

if TYPE_CHECKING:
    from dlsrank.evaluation.summary import Evaluation

commands = typer.Typer()
_ROWS, _LISTS, _METRICS = "Scored rows", "Lists", "Metrics"
_GAINS = {"exponential": "2^label - 1", "linear": "the label", "binary": "1 if relevant"}
_COUNTS = {
    "rows": "Rows",
    "groups": "Groups",
    "users": "Users in the truth",
    "skipped_groups": "Groups skipped by list metrics, with nothing relevant",
    "groups_without_pairs": "Groups skipped by pair metrics, with all labels equal",
    "skipped_users": "Users skipped, with nothing relevant",
    "users_without_list": "Users without a list, who score 0",
    "lists_without_truth": "Lists ignored, whose users are not in the truth",
    "repeated_items": "Repeated items dropped from lists",
    "seen_items": "Training items dropped from lists",
    "truth_in_train": "Training items dropped from the truth",
    "catalogue": "Items in the catalogue",
}


@dataclass(frozen=True)
class Inputs:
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
        str | None, option("Held-out ratings to judge lists by.", _LISTS, metavar="RATINGS")
    ] = None
    train: Annotated[
        str | None, option("The ratings that the lists were made from.", _LISTS, metavar="RATINGS")
    ] = None
    include_seen: Annotated[
        bool, option("Let items of --train count as hits again.", _LISTS, "--include-seen")
    ] = False
    item: Annotated[str | None, option("The lists' item column.", _LISTS, metavar="COL")] = None
    rank: Annotated[str | None, option("The lists' position column.", _LISTS, metavar="COL")] = None


@dataclass(frozen=True)
class Metrics:
    k: Annotated[
        list[int] | None,
        option("A cut-off, 10 by default. Repeatable.", _METRICS, "--k", "-k", "--top", min=1),
    ] = None
    gain: Annotated[
        Literal["exponential", "linear", "binary"] | None,
        option("NDCG's gain. By default exponential, and binary for lists.", _METRICS),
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
        Literal["skip", "zero", "one"], option("For a group with nothing relevant.", _METRICS)
    ] = "skip"
    require: Annotated[
        list[str] | None, option("Exit with 3 unless this holds, like 'ndcg@10>=0.3'.", _METRICS)
    ] = None
    per_group: Annotated[
        str | None,
        option("Write each group's figures.", _METRICS, "--per-group", "--out", metavar="FILE"),
    ] = None


@commands.command()
@with_option_groups
def evaluate(
    file: Annotated[str, typer.Argument(help="Scored rows, a table, or recommendation lists.")],
    inputs: Inputs,
    metrics: Metrics,
    reading: LogFlags,
    job: Job,
) -> None:
    """Measure any tool's scores or lists exactly, on data larger than memory."""
    from dlsrank.evaluation.requirements import Requirement, unmet
    from dlsrank.measures.conventions import split_name

    _check_form(inputs, reading)
    given = {name: value for name, value in vars(metrics).items() if value is not None}
    rankings = [*(inputs.score or []), *(inputs.scores or [])]
    requirements = [Requirement.parse(text, rankings[1:]) for text in given.pop("require", [])]
    required = (split_name(requirement.metric)[1] for requirement in requirements)
    given |= {"group": inputs.group, "overwrite": job.overwrite}
    given["k"] = [*(metrics.k or [10]), *filter(None, required)]
    options = reading.options(metrics.per_group or "evaluate")
    given["reading"] = options.read if inputs.truth is None else options
    with job.running():
        if inputs.truth is None:
            given |= {"score": inputs.score or [], "scores": inputs.scores or []}
            result = dlsrank.evaluate(file, inputs.label, **given)
        else:
            given |= {"item": inputs.item, "rank": inputs.rank, "score": next(iter(rankings), None)}
            given["include_seen"] = inputs.include_seen
            result = dlsrank.evaluate_lists(file, inputs.truth, inputs.train, **given)
    if job.json:
        print_json(result.to_dict())
    else:
        _print(result)
    others = dict(zip(rankings, map(result.means, result.estimates), strict=False))
    if failures := unmet(requirements, result.means(), others):
        raise RequirementError(f"Not met: {'; '.join(failures)}")


def _check_form(inputs: Inputs, reading: LogFlags) -> None:
    """An option of the other form would otherwise be ignored in silence."""
    if inputs.truth:
        if inputs.label or inputs.scores or len(inputs.score or []) > 1:
            raise InputError("Lists take no --label, no --scores and one --score at most.")
        return
    ratings_only = vars(reading).keys() - vars(TableFlags()).keys()
    stray = [name for name in ("train", "include_seen", "item", "rank") if getattr(inputs, name)]
    stray += [name for name in ratings_only if getattr(reading, name) != getattr(LogFlags(), name)]
    if stray:
        flag = min(stray).replace("_", "-")
        raise InputError(f"--{flag} is for lists. Add --truth RATINGS, or leave it out.")


def _print(result: "Evaluation") -> None:
    shown = [name for name, mean in result.means().items() if name != "auc" or mean >= 0]
    intervals = any(own.groups > 1 for row in result.estimates.values() for own in row.values())
    columns = ["metric"]
    rows: list[list[object]] = [[name] for name in shown]
    for ranking, estimates in result.estimates.items():
        columns += [ranking, "95% interval"] if intervals else [ranking]
        for row, name in zip(rows, shown, strict=True):
            mean, low, high, _ = estimates[name]
            row += [mean, _interval(low, high)] if intervals else [mean]
    print_table(columns, rows)
    for ranking, others in result.differences.items():
        for other, differences in others.items():
            print_text("")
            print_table(
                ["metric", f"{ranking} - {other}", "95% interval", "p (paired t-test)"],
                [
                    (name, own.mean, _interval(own.low, own.high), own.p_value)
                    for name, own in differences.items()
                ],
            )
    counts = [f"{_COUNTS[name]}: {count:,}" for name, count in result.counts.items() if count]
    print_text("\n".join(["", *counts, _conventions(result), *result.notes]))


def _interval(low: float, high: float) -> str | None:
    return f"{low:.4f} to {high:.4f}" if low <= high else None


def _conventions(result: "Evaluation") -> str:
    gain, least, empty = (result.conventions[key] for key in ("gain", "relevant", "empty_queries"))
    relevant = "above 0" if least is None else f"{least:g} or more"
    label = f"Label: {result.conventions['label']}. " if "label" in result.conventions else ""
    return f"{label}Gain: {gain} ({_GAINS[gain]}). Relevant: {relevant}. Empty queries: {empty}."
