"""Ratings from any source into a store, or into one clean file."""

from functools import partial
from typing import Any, Unpack

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import stream, task
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.datasets.sources import KnownRatings, existing_store, stored_ratings
from dlsrank.datasets.store_builder import Reader, build_store
from dlsrank.keywords import IngestKeywords, with_keywords
from dlsrank.progress import say, stage, update
from dlsrank.readers.ratings import open_ratings
from dlsrank.readers.tables import files_of
from dlsrank.storage import workspace
from dlsrank.storage.files import check_output_file, is_table_file, table_writer
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import KIND, RatingsStore, RatingsSummary
from dlsrank.storage.store import create_store

AS_GIVEN: IngestOptions = IngestOptions()


def ingest(
    source: Any,
    out: Location,
    options: IngestOptions = AS_GIVEN,
    *,
    overwrite: bool = False,
    **keywords: Unpack[IngestKeywords],
) -> RatingsSummary:
    """Read ratings once into a store, or into one clean Parquet or CSV file.

    Memory holds the distinct ids and a few million rows. The rest waits in temporary files.

    Parameters
    ----------
    source : path, dataframe or "sample"
        A file, glob, folder, zip or store, or a pandas or Dask dataframe.
    out : path or URL
        The store to write, or a file if it ends in ``.parquet`` or ``.csv``.
    options : IngestOptions
        The keywords as one object.
    overwrite : bool
        Replace an earlier result.
    **keywords
        The options of ``dlsrank ingest``, such as ``user_column="buyer"``,
        ``min_user_ratings=5`` or ``since="2020-01-01"``.

    Returns
    -------
    RatingsSummary
        The numbers of ratings, users and items, the ratings' spread, and the rows dropped.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"user": list("aab"), "item": list("xyx")})
    >>> ingest(frame, "likes.zarr", min_item_ratings=2).ratings
    2
    """
    (options,) = with_keywords(keywords, options)
    if not is_table_file(out):
        with stage("Ingest"):
            return _build(source, out, options, overwrite).summary
    check_output_file(out, overwrite, files_of(source))
    with workspace.scratch(out) as folder:
        store = _as_store(source, f"{folder}/ratings.zarr", options)
        with stage("Export"), table_writer(out, store.schema, overwrite=overwrite) as write:
            tasks = (task("export", store.table, i) for i in range(store.n_chunks))
            for done, table in enumerate(stream(tasks), 1):
                write(table)
                update(f"chunk {done}/{store.n_chunks}")
    return store.summary


def as_store(source: Any, scratch: Location, options: IngestOptions = AS_GIVEN) -> RatingsStore:
    """A store of a file, glob, folder, zip, store, dataframe or "sample", with its summary shown.

    A store that no option alters is opened where it is. Anything else is ingested into `scratch`.
    """
    store = _as_store(source, scratch, options)
    for line in store.summary.lines():
        say(line)
    return store


def as_store_in(work: workspace.Workspace, source: Any, options: IngestOptions) -> RatingsStore:
    """`as_store` as a stage of a job: what an earlier attempt ingested is not read again."""
    if (store := existing_store(source, options.read)) and _is_unaltered(options):
        return as_store(store, work.root, options)
    check_shared(work.root)
    ingested = work.cached_store("Ingest", partial(_build, source, options=options, overwrite=True))
    return as_store(RatingsStore(ingested), work.root)


def fingerprint(source: Any, options: IngestOptions = AS_GIVEN) -> str:
    """Changes when the input or the options do, without reading the ratings."""
    store = existing_store(source, AS_GIVEN.read)
    return f"{(store or open_ratings(source, options.read)).fingerprint} {options!r}"


def _as_store(source: Any, scratch: Location, options: IngestOptions) -> RatingsStore:
    store = existing_store(source, options.read)
    if store and _is_unaltered(options):
        check_shared(store.path)
        return store
    check_shared(scratch)
    with stage("Ingest"):
        return _build(store or source, scratch, options, overwrite=True)


def _is_unaltered(options: IngestOptions) -> bool:
    return options.filters == Filters() and options.unrated is None


def _build(source: Any, out: Location, options: IngestOptions, overwrite: bool) -> RatingsStore:
    with create_store(out, KIND, overwrite=overwrite) as writer:
        return build_store(_reader(source, options), writer, options)


def _reader(source: Any, options: IngestOptions) -> Reader:
    if isinstance(source, KnownRatings):
        return source
    store = existing_store(source, options.read)
    return stored_ratings(store) if store else open_ratings(source, options.read)
