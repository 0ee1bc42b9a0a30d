"""The commands synth ratings and synth table."""

from typing import Annotated

import typer

import dlsrank
from dlsrank.cli.common import Job
from dlsrank.cli.flags import command, flag

synth = typer.Typer(help="Write seeded synthetic data of any size.", no_args_is_help=True)


@command(synth, "ratings")
def synth_ratings(
    rows: Annotated[int, flag("How many ratings.", min=1)],
    out: Annotated[
        str,
        flag("A .csv or .parquet file. A .zarr store or a MovieLens-style folder has titles too."),
    ],
    job: Job,
) -> None:
    """Film ratings shaped like MovieLens 25M, with planted tastes to learn.

    They are for trying commands and for timing. Real catalogues have far longer tails and more
    structure, so results on these say nothing about accuracy.
    """
    with job.running():
        counts = dlsrank.synth_ratings(out, rows, job.seed, overwrite=job.overwrite)
    text = f"Wrote {rows:,} synthetic ratings by {counts['users']:,} users to {out}"
    job.report({"out": out, **counts}, text)


@command(synth, "table")
def synth_table(
    rows: Annotated[int, flag("How many rows.", min=1)],
    out: Annotated[str, flag("A .csv or .parquet file, or else a store.", "PATH")],
    job: Job,
    features: Annotated[int, flag("How many features.", min=1, max=20_000)] = 16,
    group_size: Annotated[int | None, flag("Add groups of this many rows.", min=1)] = None,
) -> None:
    """A feature table with a noisy nonlinear label. Another --seed gives a test set."""
    with job.running():
        dlsrank.synth_table(out, rows, features, group_size, job.seed, overwrite=job.overwrite)
    job.report({"rows": rows, "out": out}, f"Wrote {rows:,} rows to {out}")
