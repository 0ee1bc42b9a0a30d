"""Seeded synthetic ratings of any size, written in a stream."""

import pyarrow as pa

from dlsrank.datasets.ingest import ingest
from dlsrank.datasets.log.sources import KnownRatings
from dlsrank.datasets.taste_model import TasteModel
from dlsrank.errors import InputError
from dlsrank.progress import stage, update
from dlsrank.storage.files import is_table_file, table_writer, write_table
from dlsrank.storage.folders import output_folder
from dlsrank.storage.paths import Location


def synth_ratings(
    out: Location, rows: int, seed: int = 0, *, overwrite: bool = False
) -> dict[str, int]:
    """Write film ratings shaped like MovieLens 25M, with planted tastes to learn.

    Parameters
    ----------
    out : path or URL
        A ``.csv`` or ``.parquet`` file, a ``.zarr`` store, or else a folder laid out like a
        MovieLens release. A store and a folder hold titles too.
    rows : int
        The exact number of ratings.
    seed : int
        The same seed gives the same ratings.
    overwrite : bool
        Replace an earlier result.

    Returns
    -------
    dict
        The numbers of "ratings" and "users".

    Examples
    --------
    >>> synth_ratings("films.csv", rows=500)["ratings"]
    500
    """
    if rows < 1:
        raise InputError(f"--rows must be at least 1, not {rows}.")
    model = TasteModel.planted(rows, seed)
    if is_table_file(out):
        _write_ratings(model, out, ["user", "item", "rating", "time"], overwrite)
    elif str(out).rstrip("/").lower().endswith(".zarr"):
        source = KnownRatings("synthetic ratings", model.batches, model.catalogue)
        ingest(source, out, overwrite=overwrite)
    else:
        names = ["ratings.csv", "movies.csv"]
        with output_folder(out, "synth ratings", names, overwrite=overwrite) as folder:
            ratings, movies = map(folder.staged, names)
            _write_ratings(model, ratings, ["userId", "movieId", "rating", "timestamp"], False)
            write_table(movies, model.catalogue().rename_columns({"item": "movieId"}))
    return {"ratings": rows, "users": len(model.user_counts)}


def _write_ratings(model: TasteModel, out: Location, names: list[str], overwrite: bool) -> None:
    # The ids are numbers, which a CSV then spells without quotes, as MovieLens does.
    ids = pa.int64() if str(out).lower().endswith(".csv") else pa.string()
    schema, written = pa.schema(zip(names, [ids, ids, pa.float64(), pa.int64()], strict=True)), 0
    with table_writer(out, schema, overwrite=overwrite) as write, stage("Generate"):
        for batch in model.batches():
            write(batch.rename_columns(names))
            written += len(batch)
            update(f"{written:,} ratings")
