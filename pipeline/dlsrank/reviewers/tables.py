"""Writing a submatrix: as a table store with a chunk per machine, or as one file."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Integers
from dlsrank.datasets.ingest import AS_GIVEN, as_store
from dlsrank.datasets.options import IngestOptions
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.keywords import PanelKeywords, with_keywords
from dlsrank.progress import stage
from dlsrank.readers.tables import files_of
from dlsrank.reviewers.films import Submatrix, build_submatrix
from dlsrank.reviewers.panel import Panel, Thresholds, choose_panel
from dlsrank.storage import workspace
from dlsrank.storage.files import check_output_file, is_table_file, write_table
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.store import check_replaceable, create_store
from dlsrank.storage.tables import commit_table, write_chunk

LABEL = "rating"
_ROWS_PER_MACHINE, _MOST_MACHINES = 250, 60


@dataclass(frozen=True)
class SubmatrixResult:
    """`machines` is `None` for a file, which has no chunks."""

    panel: Panel
    rows: int
    features: int
    machines: int | None


@as_private_as_inputs
def submatrix(
    source: Any,
    out: Location,
    thresholds: Thresholds | None = None,
    options: IngestOptions = AS_GIVEN,
    *,
    user: str | int | None = None,
    machines: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **keywords: Unpack[PanelKeywords],
) -> SubmatrixResult:
    """Write one user's films, each described by the reference reviewers' ratings.

    Parameters
    ----------
    source : path, dataframe or "sample"
        The ratings.
    out : path or URL
        A Parquet or CSV file, or else a table store.
    thresholds, options : Thresholds and IngestOptions, optional
        The keywords below, as objects.
    user : id
        The test reviewer.
    machines : int, optional
        The chunks of a store. By default there is one per 250 films, from 2 to 60.
    seed : int
        Seeds the draw of reference reviewers and the order of the rows.
    overwrite : bool
        Replace an earlier result.
    **keywords
        `band`, `references` and `test_ratings`, as in `Thresholds`, and the options of `ingest`.

    Returns
    -------
    SubmatrixResult
        Who took part, and the counts of `rows`, `features` and `machines`.

    Examples
    --------
    >>> submatrix("sample", "user-15.parquet", user=15, references=20).features  # doctest: +SKIP
    20
    """
    named = keywords if user is None else {**keywords, "users": user}
    thresholds, options = with_keywords(named, thresholds or Thresholds(), options)
    if machines is not None and machines < 1:
        raise InputError(f"--machines must be at least 1, not {machines}.")
    if len(thresholds.users) != 1:
        raise InputError("A submatrix belongs to one test reviewer. Name one with --user.")
    if is_table_file(out):
        check_output_file(out, overwrite, files_of(source))
    else:
        check_replaceable(out, overwrite, "table")
    with workspace.scratch(out) as folder:
        store = as_store(source, f"{folder}/ratings.zarr", options)
        panel = choose_panel(store, thresholds, seed)
        with stage("Submatrix"):
            matrix = build_submatrix(store, panel, panel.users[0], seed)
        size, width = matrix.rows.features.shape
        if is_table_file(out):
            write_table(out, as_arrow(store, matrix), overwrite=overwrite)
            return SubmatrixResult(panel, size, width, None)
        films = film_columns(store, matrix.films).to_pandas().fillna("")
        extra = {name: films[name].to_numpy(object) for name in films}
    table = write_machines(out, matrix, size, machines or default_machines(size), extra, overwrite)
    return SubmatrixResult(panel, size, width, len(table.chunks))


def default_machines(rows: int) -> int:
    """The published rounds diverge when machines are small, so these hold hundreds of rows."""
    return 1 if rows < 4 else int(np.clip(rows // _ROWS_PER_MACHINE, 2, _MOST_MACHINES))


def write_machines(
    out: Location,
    matrix: Submatrix,
    size: int,
    machines: int,
    extra: dict[str, Array],
    overwrite: bool,
) -> Table:
    """Write the first `size` rows, and those of the `extra` arrays, with a chunk per machine."""
    if machines > 1 and 2 * machines > size:
        raise InputError(
            f"{machines:,} machines need two films each, and the user {matrix.user!r} has "
            f"{size:,} to share out. Lower --machines."
        )
    with create_store(out, "table", overwrite=overwrite) as writer:
        chunks = [
            write_chunk(
                writer.part_url(f"machine-{machine:05d}"),
                matrix.rows.take(rows),
                **{name: values[rows] for name, values in extra.items()},
            )
            for machine, rows in enumerate(np.array_split(np.arange(size), machines))
        ]
        names = matrix.feature_names
        return Table.of_store(
            commit_table(writer, chunks, names, dealt=True, label=LABEL, user=matrix.user)
        )


def as_arrow(store: RatingsStore, matrix: Submatrix, **extra: Array) -> pa.Table:
    """The film, any `extra` columns, the reference reviewers' ratings, and the label last."""
    films = film_columns(store, matrix.films)
    return pa.table(
        dict(zip(films.column_names, films.columns, strict=True))
        | extra
        | dict(zip(matrix.feature_names, matrix.rows.features.T, strict=True))
        | {LABEL: matrix.rows.labels}
    )


def film_columns(store: RatingsStore, films: Integers) -> pa.Table:
    """`item`, and `title` if the store has titles."""
    columns = {"item": store.item_ids(), "title": store.titles()}
    return pa.table({name: text for name, text in columns.items() if text is not None}).take(films)
