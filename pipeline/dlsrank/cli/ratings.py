"""The commands ingest, split, fetch and info."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

import dlsrank
from dlsrank.cli.common import (
    Job,
    LogFlags,
    Ratings,
)
from dlsrank.cli.flags import Flags, Given, command, flag
from dlsrank.cli.terminal import print_json, print_table, print_text, showing_progress
from dlsrank.datasets.options import HoldoutOptions
from dlsrank.errors import InputError

commands = typer.Typer()
AsJson = Annotated[bool, flag("Print the result as JSON.", names=["--json"])]
_LONGEST_VALUE = 100
_UNSHOWN = ("kind", "whole", "history", "chunks", "log")


@command(commands)
def ingest(
    ratings: Ratings,
    out: Annotated[str, flag("The store to write, or a .parquet or .csv file.")],
    reading: LogFlags,
    job: Job,
    append: Annotated[
        bool, flag("Add these events to the store in --out.", names=["--append"])
    ] = False,
) -> None:
    """Read ratings once into a store, which every command opens without parsing."""
    if append:
        if job.overwrite:
            raise InputError("--append keeps the store, and --overwrite replaces it. Drop one.")
        with job.running():
            added = dlsrank.append(out, ratings, reading.options(out))
        batch = {"batch": added.batch.to_dict(), "appended": added.is_new, "skipped": added.skipped}
        figures = added.store.summary.to_dict() if job.json else {}  # slow: reads the whole store
        job.report({"out": out, **figures, **batch}, "\n".join(added.lines()))
        return
    with job.running():
        summary = dlsrank.ingest(ratings, out, reading.options(out), overwrite=job.overwrite)
    job.report({"out": out, **summary.to_dict()}, "\n".join([*summary.lines(), f"Wrote {out}"]))


@command(commands)
def split(
    ratings: Ratings,
    out: Annotated[str, flag("The folder for train.parquet and test.parquet.")],
    holdout: Annotated[Given, Flags(HoldoutOptions)],
    reading: LogFlags,
    job: Job,
) -> None:
    """Divide ratings into training and test files, the same way for the same seed."""
    given = holdout | reading.keywords(out)
    with job.running():
        result = dlsrank.split(ratings, out, seed=job.seed, overwrite=job.overwrite, **given)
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


@command(commands)
def fetch(
    name: Annotated[
        str,
        typer.Argument(
            help="ml-100k, ml-1m, ml-10m, ml-20m, ml-25m, ml-32m, ml-latest-small or ml-latest."
        ),
    ],
    out: Annotated[str, flag("The folder for the zip.")],
    site: Annotated[str | None, flag("A mirror to download from.", "URL")] = None,
    overwrite: Annotated[bool, flag("Replace a zip that differs.", names=["--overwrite"])] = False,
    quiet: Annotated[bool, flag("Show no progress.", names=["--quiet"])] = False,
    as_json: AsJson = False,
) -> None:
    """Download a MovieLens release, and check its MD5 sum.

    The zip needs no unpacking. GroupLens forbids commercial use without permission and, for most
    releases, redistribution. Downloads are tested against a local server only, and the built-in
    sums are unverified against GroupLens's files.
    """
    from dlsrank.datasets.fetch import SITE, fetch

    with showing_progress(quiet):
        path = fetch(name, out, site=site or SITE, overwrite=overwrite)
    Job(json=as_json).report({"out": path}, path)


@command(commands)
def info(
    path: Annotated[str, typer.Argument(help="A store, a model, or a folder of results.")],
    as_json: AsJson = False,
) -> None:
    """Say what a store or model holds, and check that it is whole.

    Every chunk is checked against its checksum. One that is missing or altered is named, with exit
    code 2.
    """
    described = dlsrank.info(path)
    if as_json:
        print_json(described)
    else:
        _print_description(path, described)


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
    for name, text in _settings(described):
        cut = "... (--json gives all)" if len(text) > _LONGEST_VALUE else ""
        print_text(f"{name}: {text[:_LONGEST_VALUE]}{cut}")


def _settings(described: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """The dotted name and the text of each setting, without the records of rounds and chunks."""
    for name, value in described.items():
        if name in _UNSHOWN or value in (None, [], {}):
            continue
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, ", ".join(map(str, value))
        else:
            yield prefix + name, f"{value:.6g}" if isinstance(value, float) else str(value)
