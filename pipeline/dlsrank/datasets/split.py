"""Ratings into training, validation and test files."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from dlsrank.cluster.tasks import stream, task
from dlsrank.datasets.holdout import (
    NEWCOMER,
    TEST,
    TRAIN,
    VALIDATION,
    Holdout,
    assign_parts,
    shortfall,
)
from dlsrank.datasets.ingest import AS_GIVEN, fingerprint
from dlsrank.datasets.log.dated_filters import store_to_split
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.keywords import SplitKeywords, with_keywords
from dlsrank.progress import stage, update
from dlsrank.storage.files import table_writer
from dlsrank.storage.folders import OutputFolder, output_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsStore, RatingsSummary

PART_NAMES = {TRAIN: "train", VALIDATION: "validation", TEST: "test", NEWCOMER: "newcomers"}
RANDOM_FIFTH = Holdout()


@dataclass(frozen=True)
class SplitResult:
    """`parts` gives the number of `ratings` and of `users` in each file, by the file's stem.

    `warning` says why the test part is much smaller than was asked for, if it is.
    """

    summary: RatingsSummary
    parts: dict[str, dict[str, int]]
    warning: str | None = None


@as_private_as_inputs
def split(
    source: Any,
    out: Location,
    holdout: Holdout | float = RANDOM_FIFTH,
    options: IngestOptions = AS_GIVEN,
    *,
    overwrite: bool = False,
    **keywords: Unpack[SplitKeywords],
) -> SplitResult:
    """Write `train.parquet`, `test.parquet` and any other parts into a folder.

    The files have a row per event of a summed log, and a row per pair of a rating log.
    `dlsrank.prepare.split` applies the same rule to a dataframe, and writes nothing.

    Parameters
    ----------
    source : path, dataframe or "sample"
        Anything that `ingest` takes.
    out : path or URL
        The folder for the files.
    holdout : Holdout or float
        How to divide the ratings, or just the share to test on.
    options : IngestOptions
        How to read and filter them.
    overwrite : bool
        Replace an earlier result.
    **keywords
        The options of ``dlsrank split``, such as ``test=0.1``, ``by="time"``,
        ``date="2011-11-01"`` or ``min_user_ratings=5``.

    Returns
    -------
    SplitResult
        The summary of what was read, and the size of each part.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"user": list("aabb"), "item": list("xyxz")})
    >>> split(frame, "parts", test=0.5).parts["test"]
    {'ratings': 2, 'users': 2}
    """
    holdout = holdout if isinstance(holdout, Holdout) else Holdout(test=holdout)
    holdout, options = with_keywords(keywords, holdout, options)
    unused = {VALIDATION: not holdout.has_validation, NEWCOMER: holdout.date is None}
    files = {part: f"{name}.parquet" for part, name in PART_NAMES.items() if not unused.get(part)}
    # A split at a date builds its store without some filters, so no other split may resume it.
    names, identity = files.values(), [fingerprint(source, options), holdout.date is None]
    with output_folder(out, "split", names, overwrite=overwrite, identity=identity) as folder:
        store = store_to_split(folder.workspace, source, options, holdout)
        with stage("Split"):
            parts = _write_parts(store, holdout, folder, files)
        tested, rows = parts["test"]["ratings"], sum(size["ratings"] for size in parts.values())
        rows = rows if holdout.needs_times else store.summary.ratings
        warning = shortfall(holdout, tested, rows, store.n_users, store.has_times)
        if not tested:
            raise InputError(f"Cannot split {store.summary.source}. {warning}")
    return SplitResult(store.summary, parts, warning)


def _write_parts(
    store: RatingsStore, holdout: Holdout, folder: OutputFolder, files: dict[int, str]
) -> dict[str, dict[str, int]]:
    sizes = {PART_NAMES[part]: {"ratings": 0, "users": 0} for part in files}
    tasks = (task("split", _split_chunk, store, i, holdout) for i in range(store.n_chunks))
    with ExitStack() as stack:
        writers = {
            part: stack.enter_context(table_writer(folder.staged(name), store.schema))
            for part, name in files.items()
        }
        for done, pieces in enumerate(stream(tasks), 1):
            update(f"chunk {done}/{store.n_chunks}")
            for part, (table, n_users) in pieces.items():
                writers[part](table)
                sizes[PART_NAMES[part]]["ratings"] += len(table)
                sizes[PART_NAMES[part]]["users"] += n_users
    return sizes


def _split_chunk(
    store: RatingsStore, index: int, holdout: Holdout
) -> dict[int, tuple[pa.Table, int]]:
    """The rows of each part that has any, and the number of their users."""
    events, pieces = store.events(index), {}
    parts = assign_parts(events, store.item_keys(), holdout, store.summed)
    for part in PART_NAMES:
        rows = events.take(parts == part).rated()
        if len(rows.items):
            table = store.table_of(index, rows if store.summed else rows.merged(False))
            pieces[part] = table, int(np.count_nonzero(rows.counts))
    return pieces
