"""The command spectrum."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

import dlsrank
from dlsrank.cli.common import (
    ColumnFlags,
    Job,
    ModelFlags,
    TableArgument,
    TableFlags,
)
from dlsrank.cli.flags import command, flag
from dlsrank.cli.terminal import print_json, print_table, print_text

if TYPE_CHECKING:
    from dlsrank.training.spectrum import Spectrum

commands = typer.Typer()

_PLACES = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
_DECADES, _MARKS_PER_DECADE = 10, 4


@command(commands)
def spectrum(
    table: TableArgument,
    columns: ColumnFlags,
    ranker: ModelFlags,
    reading: TableFlags,
    job: Job,
    out: Annotated[
        str | None,
        flag("Draw the plot, as .png, .svg or .pdf.", names=["--out", "--plot"], metavar="FILE"),
    ] = None,
    sample: Annotated[int, flag("Use at most this many random rows, up to 10,000.", "N")] = 2000,
) -> None:
    """Eigenvalues and effective dimension of a kernel on a table, and what they ask of a fit.

    With --label, open settings are those that fit would choose. The eigenvalues ignore groups.
    """
    given = columns | ranker.keywords() | reading.keywords(out or "spectrum")
    given.update(sample=sample, out=out, seed=job.seed, overwrite=job.overwrite)
    with job.running():
        result = dlsrank.spectrum(table, **given)
    if job.json:
        print_json(result.describe() | {"plot": out})
        return
    parameters = result.kernel.describe()
    kernel = ", ".join([parameters.pop("name"), *(f"{k} {v:.4g}" for k, v in parameters.items())])
    print_text(f"Kernel: {kernel}; on {result.sampled:,} of {result.rows:,} rows.\n")
    _print_eigenvalues(result)
    print_text("\nEffective dimension, and what a ranker needs at each regularization:")
    _print_dimensions(result)
    print_text(f"\nDrew the plot in {out}" if out else "\n--out FILE.png draws both as a plot.")


def _print_eigenvalues(result: "Spectrum") -> None:
    values = result.eigenvalues

    def bar(value: float) -> str:
        decades = _DECADES + math.log10(value / values.plain[0]) if value else 0
        return "#" * round(_MARKS_PER_DECADE * decades)

    rows = [
        [
            place,
            *(f"{spectrum[place - 1]:.3e}" for spectrum in values),
            bar(values.centered[place - 1]),
        ]
        for place in _PLACES
        if place <= result.sampled
    ]
    print_table(["eigenvalue", *values._fields, "centered, on a log scale"], rows)


def _print_dimensions(result: "Spectrum") -> None:
    rows = []
    for row in result.dimensions:
        notes = ["the fit's"] * (row.regularization == result.regularization)
        notes += ["at least: raise --sample"] * row.lower_bound
        rows.append([f"{row.regularization:.2g}", *row[1:-1], "; ".join(notes)])
    names = ["regularization", *result.eigenvalues._fields, "centers", "rows per machine", ""]
    print_table(names, rows)
