"""The commands reproduce table2, figure1 and table3."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

import dlsrank
from dlsrank.cli.common import (
    Job,
    Ratings,
    RatingsFlags,
)
from dlsrank.cli.flags import command, flag
from dlsrank.cli.terminal import print_json, print_table, print_text
from dlsrank.keywords import option

if TYPE_CHECKING:
    from dlsrank.experiments.outputs import Reproduction

commands = typer.Typer()
reproduce = typer.Typer(help="Run the paper's experiments.", no_args_is_help=True)
commands.add_typer(reproduce, name="reproduce")


@dataclass(frozen=True)
class Experiment:
    out: str = option(..., "The folder for the CSV files, the plot and report.html.")
    quick: bool = option(False, "Run a small form in seconds, not comparable with the paper.")
    repeats: int | None = option(None, "Draws to average. Default: 10, or 3 for figure1.", min=1)


@command(reproduce)
def table2(experiment: Experiment, job: Job) -> None:
    """Every method on the simulated task, beside the published figures."""
    _run(dlsrank.reproduce_table2, experiment, job)


@command(reproduce)
def figure1(experiment: Experiment, job: Job) -> None:
    """Misranking by machines, the distance to LSRank by round, and the error by sample size."""
    _run(dlsrank.reproduce_figure1, experiment, job)


@command(reproduce)
def table3(
    experiment: Experiment,
    reading: RatingsFlags,
    job: Job,
    ratings: Ratings = "sample",
    reviewers: Annotated[int, flag("Test reviewers to draw.", min=1)] = 1,
) -> None:
    """The study of film ratings, on a MovieLens release (by default the sample).

    The paper used ml-25m. On smaller data its thresholds are scaled down, and the output says so.
    """
    given = reading.keywords(experiment.out)
    _run(dlsrank.reproduce_table3, experiment, job, source=ratings, reviewers=reviewers, **given)


def _run(
    function: Callable[..., "Reproduction"], experiment: Experiment, job: Job, **more: Any
) -> None:
    with job.running():
        found = function(**vars(experiment), seed=job.seed, overwrite=job.overwrite, **more)
    out = experiment.out
    if job.json:
        cells = found.summary.to_dict("records")
        print_json({"out": out, "title": found.title, "notes": found.notes, "cells": cells})
        return
    print_text(found.title)
    for title, rows in found.tables.items():
        print_text(f"\n{title}")
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    print_text("\n".join(["", *found.notes, "", f"Wrote {', '.join(found.files)} in {out}"]))
