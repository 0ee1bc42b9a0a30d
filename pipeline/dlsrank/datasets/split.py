"""Ratings into training, validation and test files."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.cluster.tasks import stream, task
from dlsrank.datasets.holdout import NEWCOMER, TEST, TRAIN, VALIDATION, Holdout, assign_parts
from dlsrank.datasets.ingest import AS_GIVEN, as_store_in, fingerprint
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.progress import stage, update
from dlsrank.storage.files import table_writer
from dlsrank.storage.folders import OutputFolder, output_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import RatingsStore, RatingsSummary

PART_NAMES = {TRAIN: "train", VALIDATION: "validation", TEST: "test", NEWCOMER: "newcomers"}
RANDOM_FIFTH = Holdout()


@dataclass(frozen=True)
class SplitResult:
    """`parts` gives the number of `ratings` and of `users` in each file, by the file's stem."""

    summary: RatingsSummary
    parts: dict[str, dict[str, int]]


def split(
    source: Any,
    out: Location,
    holdout: Holdout = RANDOM_FIFTH,
    options: IngestOptions = AS_GIVEN,
    *,
    overwrite: bool = False,
) -> SplitResult:
    """Write `train.parquet`, `test.parquet` and any other parts of `holdout` into a folder."""
    unused = {VALIDATION: not holdout.has_validation, NEWCOMER: holdout.date is None}
    files = {part: f"{name}.parquet" for part, name in PART_NAMES.items() if not unused.get(part)}
    names, identity = files.values(), fingerprint(source, options)
    with output_folder(out, "split", names, overwrite=overwrite, identity=identity) as folder:
        store = as_store_in(folder.workspace, source, options)
        if holdout.needs_times:
            store.require_times()
        with stage("Split"):
            parts = _write_parts(store, holdout, folder, files)
        if not parts["test"]["ratings"]:
            raise InputError(
                f"No rating of {store.summary.source} would be held out, because no user has both "
                "a training and a test rating. Check the date, the share and the user column."
            )
    return SplitResult(store.summary, parts)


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
    chunk, table = store.chunk(index), store.table(index)
    parts = assign_parts(chunk, store.item_keys(), holdout)
    masks = {int(part): parts == part for part in np.unique(parts)}
    return {
        part: (table.filter(mask), int(np.count_nonzero(chunk.take(mask).counts)))
        for part, mask in masks.items()
    }
