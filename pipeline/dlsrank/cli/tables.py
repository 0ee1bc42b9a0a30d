"""The commands fit, predict and synth table."""

import warnings
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.model_options import ColumnFlags, ModelFlags
from dlsrank.cli.pair_options import PairFlags
from dlsrank.cli.synth import synth
from dlsrank.cli.table_options import READING, TableFlags
from dlsrank.cli.terminal import print_json, print_table, print_text, print_warning

if TYPE_CHECKING:
    from dlsrank.training.model import Model

commands = typer.Typer()

TableArgument = Annotated[
    str, typer.Argument(help="Delimited text, Parquet, SVMlight/LETOR, a glob or a store.")
]
DayFirst = Annotated[
    bool | None,
    option(
        "The order in dates like 01/02/2020.",
        READING,
        "--day-first/--month-first",
        show_default=False,
    ),
]


@commands.command()
@with_option_groups
def fit(
    table: TableArgument,
    out: Annotated[str, option("Where to save the model, a zarr store.", metavar="MODEL")],
    columns: ColumnFlags,
    ranker: ModelFlags,
    comparisons: PairFlags,
    reading: TableFlags,
    job: Job,
    day_first: DayFirst = None,
) -> None:
    """Train a ranker on a feature table, or on comparisons of its rows."""
    from dlsrank.training.jobs import FitWarning, fit

    options = asdict(replace(reading.table_options(out), day_first=day_first))
    given = columns.keywords() | ranker.keywords() | asdict(comparisons) | options
    # The progress lines and the line below say what the warnings would.
    with job.running(), warnings.catch_warnings(action="ignore", category=FitWarning):
        model = fit(table, out, seed=job.seed, overwrite=job.overwrite, **given)
    if shortfall := model.shortfall():
        print_warning(shortfall)
    summary = _summary(model)
    if job.json:
        print_json({"model": out, **model.details, **summary, "history": model.history})
    else:
        shown = {k: f"{v:.4g}" if isinstance(v, float) else str(v) for k, v in summary.items()}
        print_table(["setting", "value"], shown.items())
        print_text(f"Saved the model in {out}")


@commands.command()
@with_option_groups
def predict(
    model: Annotated[str, typer.Argument(help="A model saved by fit.")],
    table: TableArgument,
    out: Annotated[str, option("The scores, as .csv or .parquet.", metavar="FILE")],
    reading: TableFlags,
    job: Job,
    day_first: DayFirst = None,
) -> None:
    """Score each row of a table, in input order, keeping the columns that are not features."""
    from dlsrank.training.predicting import predict_table

    options = replace(reading.table_options(out), day_first=day_first)
    with job.running():
        rows = predict_table(model, table, out, options, overwrite=job.overwrite)
    _print_written(job, rows, "scores", out)


@synth.command("table")
@with_option_groups
def synth_table(
    rows: Annotated[int, option("How many rows.", min=1)],
    out: Annotated[str, option("A .csv or .parquet file, or else a store.", metavar="PATH")],
    job: Job,
    features: Annotated[int, option("How many features.", min=1, max=20_000)] = 16,
    group_size: Annotated[int | None, option("Add groups of this many rows.", min=1)] = None,
) -> None:
    """A feature table with a noisy nonlinear label. Another --seed gives a test set."""
    from dlsrank.datasets.synth_table import synth_table

    with job.running():
        synth_table(out, rows, features, group_size, job.seed, overwrite=job.overwrite)
    _print_written(job, rows, "rows", out)


def _summary(model: "Model") -> dict[str, object]:
    settings = model.settings
    return {
        "method": settings.method,
        "kernel": model.kernel.name,
        "bandwidth": getattr(model.kernel, "bandwidth", None),
        "regularization": settings.regularization,
        "scale": model.preprocessing.describe(),
        "centers": settings.centers,
        "machines": settings.machines,
        "rounds": settings.rounds,
        "residual": model.history[-1]["residual"],
        "converged": model.converged,
    }


def _print_written(job: Job, rows: int, what: str, out: str) -> None:
    if job.json:
        print_json({"rows": rows, "out": out})
    else:
        print_text(f"Wrote {rows:,} {what} to {out}")
