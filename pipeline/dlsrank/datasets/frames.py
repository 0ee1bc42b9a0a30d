"""Ratings from any source as a lazy Dask dataframe."""

import atexit
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Self, Unpack

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dask.delayed import Delayed

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.collections import is_lazy, no_rows, partitions
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.cluster.tasks import task
from dlsrank.datasets.log.repeats import differing_repeats, refuse_many
from dlsrank.datasets.log.sources import existing_store
from dlsrank.datasets.log.values import event_weights, refuse_sentinel, weighed
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.keywords import RatingsKeywords, with_keywords
from dlsrank.readers.files import limits
from dlsrank.readers.formats.columnar import FrameParser
from dlsrank.readers.formats.raw import BadRows
from dlsrank.readers.options import ROLES, RatingsOptions
from dlsrank.readers.partitions import report
from dlsrank.readers.ratings import RatingsReader, open_ratings
from dlsrank.readers.schema.times import TimeParser
from dlsrank.readers.tables import Source, paths_of
from dlsrank.storage import paths
from dlsrank.storage.files import table_writer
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
    """Read ratings or events into a lazy Dask dataframe. Only the head of the source is read now.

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
        ``time_format``, ``day_first``, ``encoding``, ``delimiter``, ``decimal`` and ``header``.
        ``max_bad_rows`` sets that many unreadable rows aside with a warning, and
        ``bad_rows_file`` saves them.

    Returns
    -------
    dask.dataframe.DataFrame
        ``user`` and ``item``, and where the source has them ``rating`` (float64) and ``time``
        (datetime64[us], in UTC). A summed log has ``count`` in place of ``rating``: each row's
        value times the weight of its kind of event. Ids from a file are text, and ids from a
        dataframe keep their type. Rows keep their order, and repeats are not merged.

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
            tasks, meta = _from_tables(*_stored(store, options, given.unrated))
        elif paths_of(source):
            reader = open_ratings(source, options)
            form = _Form.of(reader, given, is_file=True)
            tasks, meta = _from_tables(reader.dataset(), form)
        else:
            tasks, meta = _from_frame(source, given)
        frame: dd.DataFrame = dd.from_delayed(tasks, meta, prefix="ratings", verify_meta=False)
    return frame


class _Form(NamedTuple):
    """How rows with the columns of a reader's roles become the frame's."""

    names: list[str]
    unrated: float | None
    weights: Any = None
    source: str = ""

    @classmethod
    def of(cls, reader: RatingsReader, given: IngestOptions, is_file: bool) -> Self:
        """Asks of the head what `ingest` asks of all rows. A dataframe's scale is trusted."""
        _check_unrated(given.unrated, reader.has_rating)
        is_rated = reader.has_rating and reader.repeats != "sum"
        checks_scale = is_file and is_rated and given.unrated_value is None
        if (checks_scale or reader.repeats is None) and (
            head := next(filter(len, reader.events()), None)
        ):
            head = head.filter(head["rating"].is_valid())
            values = np.asarray(head["rating"])
            if checks_scale:
                refuse_sentinel(*np.unique(values, return_counts=True), reader.name)
            if reader.repeats is None:
                users, items = (np.asarray(c.dictionary_encode().indices) for c in head.columns[:2])
                differing = differing_repeats(users, items, values)
                refuse_many(differing, len(head), reader.name, reader.mapping["rating"])
        value = "count" if reader.repeats == "sum" else "rating"
        has_value = reader.has_rating or "event" in reader.roles
        names = ["user", "item", *[value] * has_value, *["time"] * reader.has_time]
        return cls(names, given.unrated, given.read.event_weights, reader.name)

    def finished(self, table: pa.Table) -> pa.Table:
        """The rated rows, with their events weighed and epoch seconds as datetimes."""
        given = next((name for name in ("rating", "count") if name in table.column_names), None)
        if given and self.unrated is not None:
            table = table.filter(pc.not_equal(table[given], self.unrated))
        elif given:
            table = table.filter(table[given].is_valid())
        cells = dict(zip(table.column_names, table.columns, strict=True))
        worth = cells.get(given or "", 1.0)
        if "event" in cells:
            kinds = cells["event"].value_counts()
            counts = {own["values"]: own["counts"] for own in kinds.tolist()}
            weights = np.fromiter(event_weights(counts, self.weights, self.source).values(), float)
            codes = np.asarray(pc.index_in(cells["event"], kinds.field("values")))
            worth = weighed(np.asarray(worth), weights[codes])
        cells["rating"] = cells["count"] = worth
        if "time" in self.names:
            microseconds = pc.round(pc.multiply(table["time"], 10**6)).cast(pa.int64(), safe=False)
            cells["time"] = microseconds.cast(_TYPES["time"])
        return pa.table({name: cells[name] for name in self.names})


def _check_unrated(unrated: float | None, has_rating: bool) -> None:
    if unrated is not None and not has_rating:
        raise InputError(
            "There are no ratings for --unrated-value to act on. Name their column with "
            "--rating-column."
        )


def _stored(
    store: RatingsStore, options: RatingsOptions, unrated: float | None
) -> tuple[Dataset[pa.Table], _Form]:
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
    return Dataset.from_chunks(chunks), _Form(names, unrated)


def _from_tables(rows: Dataset[pa.Table], form: _Form) -> tuple[list[Delayed], pd.DataFrame]:
    """A task per partition. One that may not fit in memory is cut up through a temporary file."""
    schema, tasks = pa.schema({name: _TYPES[name] for name in form.names}), []
    for chunk in rows.map(form.finished).chunks:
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


class _Place(NamedTuple):
    """What errors call a partition, and how many rows they count before it."""

    name: str
    before: int = 0


def _from_frame(source: Any, given: IngestOptions) -> tuple[list[Delayed], pd.DataFrame]:
    parser = FrameParser(
        source.to_pandas() if isinstance(source, pa.Table | pa.RecordBatch) else source
    )
    options, step = given.read, limits.PARTITION_ROWS
    reader = open_ratings(parser.frame, options)
    frame = parser.frame[[parser.labels[column] for column in reader.roles.values()]]
    if is_lazy(frame):
        pieces = partitions(frame)
        places = [_Place(f"partition {n} of {parser.name}") for n in range(len(pieces))]
    else:
        places = [_Place(parser.name, row) for row in range(0, len(frame) or 1, step)]
        pieces = [frame.iloc[row : row + step] for _, row in places]
    # Tasks get a reader of the columns alone, so that no task carries the whole frame.
    columns: dict[str, Any] = {f"{role}_column": reader.roles.get(role, "none") for role in ROLES}
    empty = no_rows(frame)
    bare = open_ratings(empty, replace(options, items=None, title_column="none", **columns))
    times = _time_parser(parser, reader.roles.get("time"), options)
    convert = partial(_converted, bare, _Form.of(reader, given, is_file=False), times)
    bad_rows: Any = BadRows(options)
    tasks, meta = [], convert(empty, places[0], bad_rows, False)[0]
    for number, (piece, place) in enumerate(zip(pieces, places, strict=True), 1):
        both = task(_NAME, convert, piece, place, bad_rows, number == len(pieces))
        tasks.append(task("take rows", itemgetter(0), both))
        if options.max_bad_rows:  # the limit is for all partitions together
            bad_rows = task("count bad rows", itemgetter(1), both)
    return tasks, meta


def _time_parser(parser: FrameParser, column: str | None, options: RatingsOptions) -> TimeParser:
    """A parser that has learned from the first times how to read those of every partition."""
    unread = TimeParser(options.time_format, options.day_first)
    if (
        column is None
        or options.time_format
        or parser.frame[parser.labels[column]].dtype.kind == "M"
    ):
        return unread
    for raw in parser.raw_rows([column]):
        times = copy(unread)
        if times.parse(raw, raw.columns[0]).null_count < len(raw.lines) or times.problem:
            return replace(times, problem=None)  # the partition that holds it reports it
    return unread


def _converted(
    reader: RatingsReader,
    form: _Form,
    times: TimeParser,
    frame: pd.DataFrame,
    place: _Place,
    bad_rows: BadRows,
    is_last: bool,
) -> tuple[pd.DataFrame, BadRows]:
    times, bad_rows, parser = copy(times), deepcopy(bad_rows), FrameParser(frame)
    parser.name = place.name
    form = form._replace(names=[*form.names[2:], "row"])
    tables = [pa.schema({name: _TYPES.get(name, pa.int64()) for name in form.names}).empty_table()]
    for raw in parser.raw_rows(list(reader.roles.values()), place.before):
        rows = pa.array(raw.lines - place.before - 1)
        batch = reader.converted(raw, times).append_column("row", rows)
        if times.problem:
            raise InputError(times.problem)
        tables.append(form.finished(pa.table(bad_rows.sift(raw, batch))))
    if is_last:
        report(bad_rows)
    values = pa.concat_tables(tables).to_pandas()
    ids = frame.iloc[values.pop("row"), :2].set_axis(["user", "item"], axis=1)
    return pd.concat([ids.reset_index(drop=True), values], axis=1), bad_rows
