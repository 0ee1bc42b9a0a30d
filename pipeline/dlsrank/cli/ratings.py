"""The commands ingest, split, fetch, info and synth ratings."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

import dlsrank
from dlsrank.cli.common import Job, option, with_option_groups
from dlsrank.cli.reading_options import LogFlags, Ratings
from dlsrank.cli.synth import synth
from dlsrank.cli.terminal import print_json, print_table, print_text, showing_progress
from dlsrank.errors import InputError

commands = typer.Typer()
AsJson = Annotated[bool, option("Print the result as JSON.", None, "--json")]
_LONGEST_VALUE = 100
_UNSHOWN = ("kind", "whole", "history", "chunks", "log")


@commands.command()
@with_option_groups
def ingest(
    ratings: Ratings,
    out: Annotated[str, option("The store to write, or a .parquet or .csv file.")],
    reading: LogFlags,
    job: Job,
    append: Annotated[
        bool, option("Add these events to the store in --out.", None, "--append")
    ] = False,
) -> None:
    """Read ratings once into a store, which every command opens without parsing."""
    if append:
        if job.overwrite:
            raise InputError("--append keeps the store, and --overwrite replaces it. Drop one.")
        with job.running():
            added = dlsrank.append(out, ratings, reading.options(out))
        batch = {"batch": added.batch.to_dict(), "appended": added.is_new, "skipped": added.skipped}
        figures = added.store.summary.to_dict() if job.json else {}  # these read the whole store
        job.report({"out": out, **figures, **batch}, "\n".join(added.lines()))
        return
    with job.running():
        summary = dlsrank.ingest(ratings, out, reading.options(out), overwrite=job.overwrite)
    job.report({"out": out, **summary.to_dict()}, "\n".join([*summary.lines(), f"Wrote {out}"]))


@commands.command()
@with_option_groups
def split(
    ratings: Ratings,
    out: Annotated[str, option("The folder for train.parquet and test.parquet.")],
    reading: LogFlags,
    job: Job,
    by: Annotated[
        Literal["random", "time"], option("Hold out a random share of each user, or their latest.")
    ] = "random",
    test: Annotated[float, option("The share to test on.", None, "--test", "--holdout")] = 0.2,
    validation: Annotated[float, option("The share for validation.parquet.")] = 0.0,
    last: Annotated[
        int | None, option("Test on each user's last N, in whole baskets.", metavar="N")
    ] = None,
    validation_last: Annotated[int, option("Validate on the N before those.", metavar="N")] = 0,
    date: Annotated[str | None, option("Test on known users from this date on.")] = None,
    validation_date: Annotated[str | None, option("Validate from this date to --date.")] = None,
) -> None:
    """Divide ratings into training and test files, the same way for the same seed."""
    from dlsrank.datasets.holdout import Holdout

    holdout = Holdout(by, test, validation, last, validation_last, date, validation_date, job.seed)
    with job.running():
        result = dlsrank.split(ratings, out, holdout, reading.options(out), overwrite=job.overwrite)
    if job.json:
        sizes = {"parts": result.parts, "warning": result.warning}
        print_json({"out": out, **result.summary.to_dict(), **sizes})
        return
    rows = [(f"{out}/{name}.parquet", *size.values()) for name, size in result.parts.items()]
    print_table(["file", "ratings", "users"], rows)
    if result.parts.get("newcomers", {}).get("ratings"):
        print_text(
            "Newcomers have no rating early enough to train on, so they are in no other file. "
            "Add them to the test ratings to measure cold starts too."
        )
    if result.warning:
        print_text(result.warning)


@commands.command()
def fetch(
    name: Annotated[str, typer.Argument(help="ml-latest-small, ml-100k, ml-1m, ml-25m and so on.")],
    out: Annotated[str, option("The folder for the zip.")],
    site: Annotated[str | None, option("A mirror to download from.", metavar="URL")] = None,
    overwrite: Annotated[bool, option("Replace a zip that differs.", None, "--overwrite")] = False,
    quiet: Annotated[bool, option("Show no progress.", None, "--quiet")] = False,
    as_json: AsJson = False,
) -> None:
    """Download a MovieLens release, and check it."""
    from dlsrank.datasets.fetch import SITE, fetch

    with showing_progress(quiet):
        path = fetch(name, out, site=site or SITE, overwrite=overwrite)
    Job(json=as_json).report({"out": path}, path)


@commands.command()
def info(
    path: Annotated[str, typer.Argument(help="A store, a model, or a folder of results.")],
    as_json: AsJson = False,
) -> None:
    """Say what a store or model holds, and check that it is whole."""
    described = dlsrank.info(path)
    if as_json:
        print_json(described)
    else:
        _print_description(path, described)


@synth.command("ratings")
@with_option_groups
def synth_ratings(
    rows: Annotated[int, option("How many ratings.", min=1)],
    out: Annotated[str, option("A .csv or .parquet file, a .zarr store, or a folder.")],
    job: Job,
) -> None:
    """Film ratings shaped like MovieLens 25M, with planted tastes to learn."""
    with job.running():
        counts = dlsrank.synth_ratings(out, rows, job.seed, overwrite=job.overwrite)
    text = f"Wrote {rows:,} synthetic ratings by {counts['users']:,} users to {out}"
    job.report({"out": out, **counts}, text)


def _print_description(path: str, described: dict[str, Any]) -> None:
    from dlsrank.storage.ratings import KIND, RatingsStore

    if described["kind"] == "results":
        if described["files"]:
            files = ", ".join(described["files"])
            print_text(f"{path} holds the results of `dlsrank {described['command']}`: {files}")
        for name, store in described["stores"].items():
            _print_description(f"{path.rstrip('/')}/{name}", store)
        return
    print_text(f"{path} is a whole {described['kind']} store.")
    if described["kind"] == KIND:
        print_text("\n".join(RatingsStore.open(path).summary.lines()))
        return
    for name, text in _facts(described):
        cut = "... (--json gives all)" if len(text) > _LONGEST_VALUE else ""
        print_text(f"{name}: {text[:_LONGEST_VALUE]}{cut}")


def _facts(described: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A line for each setting, however deep it lies. Records of rounds and chunks are left out."""
    for name, value in described.items():
        if name in _UNSHOWN or value in (None, [], {}):
            continue
        if isinstance(value, dict):
            yield from _facts(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, ", ".join(map(str, value))
        else:
            yield prefix + name, f"{value:.6g}" if isinstance(value, float) else str(value)
