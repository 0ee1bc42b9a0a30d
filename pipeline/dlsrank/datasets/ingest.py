"""Ratings from any source into a store, or into one clean file."""

from functools import partial
from typing import Any, Unpack

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import hold, shared, stream, task
from dlsrank.datasets.log.append import Appended, add_batch
from dlsrank.datasets.log.builder import build_store
from dlsrank.datasets.log.merging import merged, needs_merging
from dlsrank.datasets.log.sources import counted, existing_store, reader_of, store_in
from dlsrank.datasets.log.warmup import warm_up
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.keywords import IngestKeywords, with_keywords
from dlsrank.progress import say, stage, update
from dlsrank.readers import catalogue
from dlsrank.readers.ratings import open_ratings
from dlsrank.readers.tables import files_of
from dlsrank.storage import commits, workspace
from dlsrank.storage.files import check_output_file, is_table_file, table_writer
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import KIND, RatingsStore, RatingsSummary
from dlsrank.storage.store import change_store, create_store

AS_GIVEN: IngestOptions = IngestOptions()


@as_private_as_inputs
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
            sent = hold([shared("open store", store)])[0]
            tasks = (task("export", RatingsStore.table, sent, i) for i in range(store.n_chunks))
            for done, table in enumerate(stream(tasks), 1):
                write(table)
                update(f"chunk {done}/{store.n_chunks}")
    return store.summary


@as_private_as_inputs
def append(
    store: Location | RatingsStore,
    source: Any,
    options: IngestOptions = AS_GIVEN,
    **keywords: Unpack[IngestKeywords],
) -> Appended:
    """Add a batch of events to a store. No id is renumbered.

    The batch appears whole or not at all, and those who have the store open go on reading what they
    opened. Rows that the store has already are skipped, so exports may overlap.

    Parameters
    ----------
    store : path or URL
        A store that `ingest` wrote.
    source : path or dataframe
        The new events, in any form that `ingest` takes.
    options : IngestOptions
        The keywords as one object.
    **keywords
        How to read the batch. Repeats, events' weights and the unrated value are the store's.

    Returns
    -------
    Appended
        The `store` as it now is, the summary of the `batch`, whether it `is_new`, and the numbers
        of `rows` added and `skipped`.

    Examples
    --------
    >>> import pandas as pd
    >>> _ = ingest(pd.DataFrame({"user": ["a"], "item": ["x"], "plays": [40]}), "plays.zarr")
    >>> today = pd.DataFrame({"user": ["a"], "item": ["x"], "plays": [55]})
    >>> append("plays.zarr", today).store.summary.maximum
    95.0
    >>> append("plays.zarr", today).is_new
    False
    """
    (options,) = with_keywords(keywords, options)
    path = store.path if isinstance(store, RatingsStore) else store
    return commits.retried(partial(_append, path, source, options))


def _append(path: Location, source: Any, options: IngestOptions) -> Appended:
    with (
        change_store(path, KIND, lambda store: needs_merging(RatingsStore.of(store))) as opened,
        workspace.scratch(path) as folder,
        stage("Append"),
    ):
        store, writer = RatingsStore.of(opened[0]), opened[1]
        store = merged(store, writer) if needs_merging(store) else store
        if not (added := add_batch(store, writer, source, options, folder)).is_new:
            return added._replace(store=RatingsStore.of(opened[0]))
        committed = writer.commit(added.store.attributes, added.store.parts.values())
        return added._replace(store=RatingsStore.of(committed))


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
    if store := _unaltered_store(source, options):
        return as_store(store, work.root, options)
    check_shared(work.root)
    ingested = work.cached_store("Ingest", partial(_build, source, options=options, overwrite=True))
    return as_store(RatingsStore.of(ingested), work.root)


def fingerprint(source: Any, options: IngestOptions = AS_GIVEN) -> str:
    """Changes when the input or the options do, without reading the ratings."""
    if store := existing_store(source, AS_GIVEN.read):
        listed = catalogue.catalogue_files([], options.read)
        return f"{catalogue.fingerprint(listed, options.read, store.fingerprint)} {options!r}"
    warm_up()
    return f"{open_ratings(source, options.read).fingerprint} {options!r}"


def _as_store(source: Any, scratch: Location, options: IngestOptions) -> RatingsStore:
    if store := _unaltered_store(source, options):
        check_shared(store.path)
        return counted(store)
    check_shared(scratch)
    with stage("Ingest"):
        return _build(source, scratch, options, overwrite=True)


def _unaltered_store(source: Any, options: IngestOptions) -> RatingsStore | None:
    store, read = store_in(source, options), options.read
    is_filtered = options.filters != Filters() or options.unrated is not None
    if store is None or is_filtered or read.items is not None:
        return None
    return store if read.repeats in (None, "sum" if store.summed else "latest") else None


def _build(source: Any, out: Location, options: IngestOptions, overwrite: bool) -> RatingsStore:
    warm_up()
    with create_store(out, KIND, overwrite=overwrite) as writer:
        return build_store(reader_of(source, options), writer, options)
