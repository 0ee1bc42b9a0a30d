"""The commands fit and predict."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

import dlsrank
from dlsrank.cli.common import (
    ColumnFlags,
    DatedTableFlags,
    Job,
    ModelFlags,
    TableArgument,
)
from dlsrank.cli.flags import Flags, Given, command, flag
from dlsrank.cli.terminal import print_json, print_table, print_text, print_warning
from dlsrank.readers.options import PairColumns, pairs_option

if TYPE_CHECKING:
    from dlsrank.training.model import Model

commands = typer.Typer()
_SHOWN_POSITIONS = 20


@dataclass(frozen=True)
class PairFlags:
    pairs: str | None = pairs_option(None, "Learn from these comparisons of rows.", "PAIRS")
    loss: str | None = pairs_option(
        None,
        "squared, softmax, logistic or hinge. By default logistic with --pairs or --max-pairs, "
        "softmax with --position, and otherwise squared.",
        "NAME",
    )
    max_pairs: int | None = pairs_option(
        None, "Sample the pairs that labels imply down to this many, usually 32 a row.", "N", min=1
    )


@command(commands)
def fit(
    table: TableArgument,
    out: Annotated[str, flag("Where to save the model, a zarr store.", "MODEL")],
    columns: ColumnFlags,
    ranker: ModelFlags,
    comparisons: Annotated[Given, Flags(PairColumns, without=["weight"])],
    objective: PairFlags,
    reading: DatedTableFlags,
    job: Job,
) -> None:
    """Train a ranker on a feature table, or on comparisons of its rows.

    Settings that you leave out are chosen on held-out rows.
    """
    from dlsrank.training.jobs import FitWarning, fit

    given = columns | ranker.keywords() | comparisons | vars(objective) | reading.keywords(out)
    # The warnings would repeat the progress lines and the shortfall printed below.
    with job.running(), warnings.catch_warnings(action="ignore", category=FitWarning):
        model = fit(table, out, seed=job.seed, overwrite=job.overwrite, **given)
    if shortfall := model.shortfall():
        print_warning(shortfall)
    summary, settings = _summary(model), model.settings
    if job.json:
        rounds = {"machines": settings.machines, "rounds": settings.rounds}
        outcome = {"residual": model.history[-1]["residual"], "converged": model.converged}
        print_json(
            {
                "model": out,
                **model.details,
                **summary,
                **rounds,
                **outcome,
                "history": model.history,
            }
        )
    else:
        shown = {k: f"{v:.4g}" if isinstance(v, float) else str(v) for k, v in summary.items()}
        print_table(["setting", "value"], shown.items())
        shares = model.details["importances"].items()
        print_table(["feature", "importance"], ((name, f"{share:.1%}") for name, share in shares))
        if effects := list(model.details.get("position_effects", {}).items()):
            print_table(["position", "effect"], effects[:_SHOWN_POSITIONS])
        if figures := model.details.get("validation"):
            print_text(
                f"Held-out {figures['metric']}: {figures['model']:.4f}. The best single column, "
                f"{figures['best_column']}, has {figures['column_alone']:.4f}."
            )
        print_text(f"Saved the model in {out}")


@command(commands)
def predict(
    model: Annotated[str, typer.Argument(help="A model saved by fit.")],
    table: TableArgument,
    out: Annotated[str, flag("The scores, as .csv or .parquet.", "FILE")],
    reading: DatedTableFlags,
    job: Job,
) -> None:
    """Score each row of a table, in input order, keeping the columns that are not features.

    Features are found by name. An input column called score becomes input_score.
    """
    with job.running():
        rows = dlsrank.predict(model, table, out, overwrite=job.overwrite, **reading.keywords(out))
    job.report({"rows": rows, "out": out}, f"Wrote {rows:,} scores to {out}")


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
    }
