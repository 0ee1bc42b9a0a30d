"""The commands fit, predict and synth table."""

import warnings
from typing import TYPE_CHECKING, Annotated

import typer

import dlsrank
from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.model_options import ColumnFlags, ModelFlags, PairFlags
from dlsrank.cli.reading_options import DatedTableFlags, TableArgument
from dlsrank.cli.synth import synth
from dlsrank.cli.terminal import print_json, print_table, print_text, print_warning

if TYPE_CHECKING:
    from dlsrank.training.model import Model

commands = typer.Typer()


@commands.command()
@with_option_groups
def fit(
    table: TableArgument,
    out: Annotated[str, option("Where to save the model, a zarr store.", metavar="MODEL")],
    columns: ColumnFlags,
    ranker: ModelFlags,
    comparisons: PairFlags,
    reading: DatedTableFlags,
    job: Job,
) -> None:
    """Train a ranker on a feature table, or on comparisons of its rows."""
    from dlsrank.training.jobs import FitWarning, fit

    given = vars(columns) | ranker.keywords() | vars(comparisons) | reading.keywords(out)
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
        shares = model.details["importances"].items()
        print_table(["feature", "importance"], ((name, f"{share:.1%}") for name, share in shares))
        print_text(f"Saved the model in {out}")


@commands.command()
@with_option_groups
def predict(
    model: Annotated[str, typer.Argument(help="A model saved by fit.")],
    table: TableArgument,
    out: Annotated[str, option("The scores, as .csv or .parquet.", metavar="FILE")],
    reading: DatedTableFlags,
    job: Job,
) -> None:
    """Score each row of a table, in input order, keeping the columns that are not features."""
    with job.running():
        rows = dlsrank.predict(model, table, out, overwrite=job.overwrite, **reading.keywords(out))
    job.report({"rows": rows, "out": out}, f"Wrote {rows:,} scores to {out}")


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
    with job.running():
        dlsrank.synth_table(out, rows, features, group_size, job.seed, overwrite=job.overwrite)
    job.report({"rows": rows, "out": out}, f"Wrote {rows:,} rows to {out}")


def _summary(model: "Model") -> dict[str, object]:
    settings, planes = model.settings, model.neighbors.planes if model.neighbors else []
    return {
        "method": settings.method,
        "kernel": model.kernel.name,
        "bandwidth": getattr(model.kernel, "bandwidth", None),
        "regularization": settings.regularization,
        "scale": model.preprocessing.describe(),
        "labels": model.details.get("labels"),
        "centers": settings.centers,
        "neighbors": "; ".join(", ".join(map(model.name_of, plane)) for plane in planes) or None,
        "local_solves": len(model.local_solves.middles) if model.local_solves else 0,
        "machines": settings.machines,
        "rounds": settings.rounds,
        "residual": model.history[-1]["residual"],
        "converged": model.converged,
    }
