"""Ratings from any source as a lazy Dask dataframe."""

import atexit
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Unpack

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dask.delayed import Delayed

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.collections import no_rows, partitions
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import task
from dlsrank.datasets.log import values
from dlsrank.datasets.log.sources import existing_store
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_lazy
from dlsrank.ids import respelled
from dlsrank.keywords import RatingsKeywords, with_keywords
from dlsrank.readers.files import limits
from dlsrank.readers.formats.columnar import FrameParser
from dlsrank.readers.formats.raw import BadRow, BadRows, RawRows
from dlsrank.readers.options import RatingsOptions, TableOptions
from dlsrank.readers.partitions import partitioned
from dlsrank.readers.ratings import RatingsReader, open_ratings
from dlsrank.readers.schema.cells import value_counts
from dlsrank.readers.schema.convert import convert, frame_rows
from dlsrank.readers.tables import Source, TableReader, paths_of
from dlsrank.storage import paths
from dlsrank.storage.files import table_writer
from dlsrank.storage.log_schema import LogSchema
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.workspace import scratch

_TYPES = {
    "user": pa.string(),
    "item": pa.string(),
    "rating": pa.float64(),
    "count": pa.float64(),
    "time": pa.timestamp("us"),
}
_NAME = "read ratings"

# A lazy frame may be computed at any later time, so its temporary files last until Python exits.
_scratch_folders = ExitStack()
atexit.register(_scratch_folders.close)


@as_private_as_inputs
def read_ratings(
    source: Source, *, unrated_value: str | float | None = None, **keywords: Unpack[RatingsKeywords]
) -> dd.DataFrame:
    """Read ratings or events into a lazy Dask dataframe.

    The call reads the first rows, to decide what the columns mean. For a shuffled Dask frame that
    takes a pass over all rows. A Dask frame whose names and types settle everything is neither
    computed nor checked for ids that stand for nobody.

    Parameters
    ----------
    source : path, list of paths, dataframe or Arrow table
        Text or Parquet as a file, glob, folder, zip or URL; a ratings store; ``"sample"``; a
        pandas, Dask or polars dataframe; or a SciPy sparse matrix of users by items.
    unrated_value : float or "none", optional
        A rating that means "not rated", or "none" if every number is a rating. Its rows are left
        out, as are rows with an empty rating or no user, and a summed log's rows with no item.
    **keywords
        Whatever cannot be told from the source: ``user_column``, ``item_column``,
        ``rating_column``, ``time_column``, ``event_column``, ``event_weights``, ``repeats``,
        ``where``, ``missing_id``, ``time_format``, ``day_first``, ``encoding``, ``delimiter``,
        ``decimal`` and ``header``. ``max_bad_rows`` sets that many unreadable rows aside with a
        warning, and ``bad_rows_file`` saves them. That limit is for all partitions together, so
        they are then read in order.

    Returns
    -------
    dask.dataframe.DataFrame
        ``user`` and ``item``, and where the source has them ``rating`` (float64) and ``time``
        (datetime64[us], in UTC). A summed log has ``count`` in place of ``rating``: each row's
        value times the weight of its kind of event. Ids from a file or from several columns are
        text, and other ids keep their type. Rows keep their order, and repeats are not merged. A
        partition is a small file, a piece of a large one, a store's chunk, a Dask frame's own
        partition, or a million rows of a pandas frame.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("mine.csv").write_text("Customer;Product;Stars;Date\\n007;tea;4,5;31.12.2020\\n")
    >>> read_ratings("mine.csv").compute()
      user item  rating       time
    0  007  tea     4.5 2020-12-31
    """
    (options,) = with_keywords(keywords, RatingsOptions())
    given = IngestOptions(options, unrated_value=unrated_value)
    # Dask would otherwise turn ids of any other Python type into text.
    with dask.config.set({"dataframe.convert-string": False}):
        if store := existing_store(source, replace(options, time_column=None)):
            tasks, meta = _from_store(store, options, given.unrated)
        elif paths_of(source):
            reader = open_ratings(source, options)
            schema = checked_schema(reader, given)
            rows = partitioned(reader.table).flat_map(_read, schema)
            tasks, meta = _from_tables(rows, _names(schema))
        else:
            tasks, meta = _from_frame(source, given)
        frame: dd.DataFrame = dd.from_delayed(tasks, meta, prefix="ratings", verify_meta=False)
    return frame


def checked_schema(reader: RatingsReader, given: IngestOptions) -> LogSchema:
    """The schema, once the first rows pass `ingest`'s checks. Only a file's scale is questioned."""
    _check_unrated(given.unrated, reader.has_rating)
    schema, table = replace(reader.schema, unrated_value=given.unrated), reader.table
    if table.is_lazy and schema.repeats and "event" not in schema.roles:
        return schema
    blocks = []
    for raw in reader.sample.first_blocks(schema.needed):
        blocks.append(convert(raw, schema).filter(raw.kept()))
        if raw.time_problem and table.files:
            raise InputError(raw.time_problem)
    if not sum(map(len, blocks)):
        if table.files:
            reader.require_rows(len(next(filter(len, reader.events()), ())))
        return schema
    head = pa.Table.from_batches(blocks)
    counted = {role: head[role].value_counts().flatten() for role in ("user", "item")}
    rows = {role: (ids, np.asarray(counts)) for role, (ids, counts) in counted.items()}
    _check_ids(rows, schema, reader)
    if "event" in schema.roles:
        values.event_weights(value_counts(head["event"]), given.read.event_weights, reader.name)
    if reader.has_rating and not schema.summed:
        head = head.filter(head["rating"].is_valid())
        if table.files and given.unrated_value is None:
            values.refuse_sentinel(*np.unique(head["rating"], return_counts=True), reader.name)
        if schema.repeats is None:
            repeats = len(head) - len(head.group_by(["user", "item"]).aggregate([]))
            values.refuse_repeats(repeats, len(head), reader.name, reader.mapping["rating"])
    return schema


def _check_ids(
    rows: dict[str, tuple[pa.Array, Any]], schema: LogSchema, reader: RatingsReader
) -> None:
    """One real user may fill the head of a longer log, so there only a suspect name counts."""
    users, counts = rows["user"]
    name = respelled(users)[int(counts.argmax())].as_py().lower()
    if not reader.sample.is_whole and name.strip("0-") and name not in values.VAGUE_IDS:
        values.refuse_placeholder(rows, schema, reader.name, is_whole=False)
        counts = np.ones_like(counts)  # so that only an item can stand out
    values.refuse_placeholder(rows | {"user": (users, counts)}, schema, reader.name, is_whole=True)


def _names(schema: LogSchema) -> list[str]:
    value = ["count" if schema.summed else "rating"] * bool({"rating", "event"} & {*schema.roles})
    return ["user", "item", *value, *["time"] * ("time" in schema.roles)]


def _events(raw: RawRows, schema: LogSchema, bad_rows: BadRows, integers: bool = False) -> pa.Table:
    """The rated rows, with the `_names` and each one's position in `raw` as its `row`."""
    batch = convert(raw, schema, integers=integers)
    if raw.time_problem:
        raise InputError(raw.time_problem)
    batch = bad_rows.sift(raw, batch.append_column("row", pa.array(np.arange(len(batch)))))
    amounts = values.values_of(batch, schema, raw.name)
    return _finished(pa.table(batch), amounts, [*_names(schema), "row"])


def _finished(rows: pa.Table, amounts: Any, names: list[str]) -> pa.Table:
    cells = dict(zip(rows.column_names, rows.columns, strict=True))
    cells["rating"] = cells["count"] = amounts
    if "time" in names:
        microseconds = pc.round(pc.multiply(rows["time"], 10**6)).cast(pa.int64(), safe=False)
        cells["time"] = microseconds.cast(_TYPES["time"])
    table, is_unrated = pa.table({name: cells[name] for name in names}), np.isnan(amounts)
    return table.filter(~is_unrated) if is_unrated.any() else table


def _read(table: TableReader, schema: LogSchema) -> Iterator[pa.Table]:
    bad_rows = BadRows(table.options)
    for raw in table.raw_rows(schema.needed):
        if len(events := _events(raw, schema, bad_rows)):
            yield events.drop_columns("row")
    _report(bad_rows)


def _report(bad_rows: BadRows) -> None:
    """Save the rows that a task has set aside, and warn the user, whichever machine it runs on."""
    bad_rows.save()
    for note in bad_rows.notes:
        from distributed import warn  # slow to import

        warn(note)


def _check_unrated(unrated: float | None, has_rating: bool) -> None:
    if unrated is not None and not has_rating:
        raise InputError(
            "There are no ratings for --unrated-value to act on. Name their column with "
            "--rating-column."
        )


def _from_store(
    store: RatingsStore, options: RatingsOptions, unrated: float | None
) -> tuple[list[Delayed], pd.DataFrame]:
    _check_unrated(unrated, not store.implicit)
    wants_times = options.time_column != "none"
    if wants_times and store.summary.time_problem:
        raise InputError(
            f"{store.path} has no times, as they were unreadable when it was ingested. Pass "
            f"--time-column none, or ingest it again. {store.summary.time_problem}"
        )
    check_shared(store.path)
    chunks = (Chunk(partial(store.table, index), 0) for index in range(store.n_chunks))
    names = [name for name in _TYPES if name in store.schema.names]
    names = [name for name in names if wants_times or name != "time"]
    return _from_tables(Dataset.from_chunks(chunks).map(_stored, names, unrated), names)


def _stored(rows: pa.Table, names: list[str], unrated: float | None) -> pa.Table:
    given = [np.asarray(rows[name], float) for name in ("rating", "count") if name in names]
    amounts = given[0] if given else np.ones(len(rows))
    return _finished(rows, np.where(amounts == unrated, np.nan, amounts), names)


def _from_tables(rows: Dataset[pa.Table], names: list[str]) -> tuple[list[Delayed], pd.DataFrame]:
    """A task per partition. One that may not fit in memory is cut up through a temporary file."""
    schema, tasks = pa.schema({name: _TYPES[name] for name in names}), []
    for chunk in rows.chunks:
        if (count := chunk.size // limits.PARTITION_ROWS) <= 2:
            tasks.append(task(_NAME, _in_memory, schema, *chunk))
            continue
        url = paths.join(_scratch_folders.enter_context(scratch()), "ratings.parquet")
        check_shared(url)
        saved = task("unpack ratings", _saved, url, schema, *chunk)
        tasks += [task(_NAME, _share_of, saved, index, count) for index in range(count)]
    return tasks, _to_pandas(schema.empty_table())


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)
    return frame


def _in_memory(schema: pa.Schema, *chunk: Any) -> pd.DataFrame:
    return _to_pandas(pa.concat_tables([schema.empty_table(), *Chunk(*chunk).blocks()]))


def _saved(url: str, schema: pa.Schema, *chunk: Any) -> str:
    if not paths.exists(url):  # it appears once it is whole, and then serves every compute
        with table_writer(url, schema, overwrite=True) as write:
            for table in Chunk(*chunk).blocks():
                write(table)
    return url


def _share_of(url: str, index: int, count: int) -> pd.DataFrame:
    with paths.opened(url, "rb") as file:
        parquet = pq.ParquetFile(file)
        groups = np.array_split(np.arange(parquet.num_row_groups), count)[index]
        return _to_pandas(parquet.read_row_groups(groups.tolist(), use_threads=False))


def _from_frame(source: Any, given: IngestOptions) -> tuple[list[Delayed], pd.DataFrame]:
    parser = FrameParser(
        source.to_pandas() if isinstance(source, pa.Table | pa.RecordBatch) else source
    )
    read, step = given.read, limits.PARTITION_ROWS
    schema = checked_schema(open_ratings(parser.frame, read), given)
    frame = parser.frame[[parser.labels[column] for column in schema.needed]]
    if is_lazy(frame):
        pieces = [
            (part, f"partition {n} of {parser.name}", 0) for n, part in enumerate(partitions(frame))
        ]
    else:
        starts = range(0, len(frame) or 1, step)
        pieces = [(frame.iloc[row : row + step], parser.name, row) for row in starts]
    options = TableOptions(max_bad_rows=read.max_bad_rows, bad_rows_file=read.bad_rows_file)
    converted, tasks = partial(_converted, schema, options), []
    bad_rows: Any = ()
    for number, piece in enumerate(pieces, 1):
        both = task(_NAME, converted, *piece, bad_rows, number == len(pieces))
        tasks.append(task("take rows", itemgetter(0), both))
        if options.max_bad_rows:  # the limit is for all partitions together
            bad_rows = task("count bad rows", itemgetter(1), both)
    return tasks, converted(no_rows(frame), parser.name, 0, (), False)[0]


def _converted(
    schema: LogSchema,
    options: TableOptions,
    frame: pd.DataFrame,
    name: str,
    before: int,
    bad_before: Sequence[BadRow],
    is_last: bool,
) -> tuple[pd.DataFrame, list[BadRow]]:
    """One partition. Ids keep their type, unless they lie in several columns."""
    bad_rows = BadRows(options, bad_before)
    rows = _to_pandas(_events(frame_rows(frame, schema, name, before), schema, bad_rows, True))
    kept = rows.pop("row").to_numpy()
    for role in "user", "item":
        column, *others = schema.columns[role]
        ids = frame.iloc[kept, schema.needed.index(column)].reset_index(drop=True)
        if not others:
            is_text = pd.api.types.infer_dtype(ids) == "string"
            rows[role] = rows[role].astype(ids.dtype) if is_text else ids
    if is_last:
        _report(bad_rows)
    return rows, bad_rows.rows
