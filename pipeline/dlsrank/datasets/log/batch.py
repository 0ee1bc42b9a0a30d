"""A further batch of events, read by the schema of its log."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.log.builder import build_store
from dlsrank.datasets.log.sources import KnownRatings, Reader, store_in, stored_ratings
from dlsrank.datasets.log.values import event_key
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.progress import say
from dlsrank.readers.formats.raw import counted, listed, shown
from dlsrank.readers.options import RatingsOptions, parsed_weights
from dlsrank.readers.ratings import NoEventsError, RatingsReader, ratings_table
from dlsrank.readers.schema.convert import UNWANTED
from dlsrank.readers.schema.names import is_known, same_column
from dlsrank.readers.tables import TableReader
from dlsrank.storage.log_schema import EARLIEST_EPOCH, EPOCH, RELATIVE, LogSchema
from dlsrank.storage.ratings import KIND, RatingsStore, RatingsSummary
from dlsrank.storage.store import create_store


def read_batch(
    source: Any, options: IngestOptions, log: RatingsSummary, holder: str, folder: str
) -> RatingsStore | None:
    """Further events for the `log` that is in `holder`, as a temporary store in `folder`.

    It is None if no row has a user and an item. The schema in its summary is the log's, with what
    the batch has added to that.
    """
    _check_options(log.schema, holder, options)
    reader = open_batch(source, options, log.schema, holder)
    unrated = log.unrated_value if options.unrated_value is None else options.unrated_value
    filters = replace(options.filters, min_rating=log.schema.min_rating)
    # One batch is too little to question the scale.
    meant = IngestOptions(options.read, filters, "none" if unrated is None else unrated)
    check_shared(folder)
    try:
        with create_store(f"{folder}/batch.zarr", KIND) as writer:
            batch = build_store(reader, writer, meant, is_batch=True)
    except NoEventsError:
        # Where no column is known by its name, the header may be the only event.
        if isinstance(reader, RatingsReader) and reader.assumed_order:
            raise
        if rows := reader.dropped[UNWANTED]:
            tests = " and ".join(map(str, reader.schema.where))
            say(f"{reader.name} adds no events: {counted(rows, 'row')} {UNWANTED} {tests}.")
        return None
    _check_alike(log, holder, batch.summary)
    notes = batch.summary.notes
    if log.time_problem and not log.summed:
        unordered = "so this batch's ratings replace earlier ones, whatever their dates"
        notes = [*notes, f"{holder} has no times, as they were unreadable, {unordered}."]
    schema = _extended(log.schema, batch.summary.schema)
    return batch.changed(replace(batch.summary, schema=schema, notes=notes))


def settled_summary(store: RatingsStore) -> RatingsSummary:
    """Its recorded summary. Formats 1 and 2 kept no unit of time, which their times then show."""
    log, style = store.recorded, store.recorded.schema.times
    if style.unit or not log.has_times:
        return log
    known = [time for time in store.layout.latest.values() if time is not None]
    latest = np.nanmax([0, *known] if known else np.append(np.asarray(store.events(0).times), 0))
    style = replace(style, unit=RELATIVE if latest < EARLIEST_EPOCH else EPOCH)
    return replace(log, schema=replace(log.schema, times=style))


def batch_catalogue(source: Any, options: IngestOptions, log: RatingsSummary) -> pa.Table | None:
    """The catalogue that comes with a batch for which `read_batch` gives None."""
    return open_batch(source, options, log.schema, "The log").catalogue()


def ids_and_times(
    source: Any, options: IngestOptions, log: RatingsSummary
) -> Iterator[pa.RecordBatch]:
    """The `user`, `item` and any `time` of the batch's rows, in the order of the file.

    Rows that `--since` and `--until` drop are among them.
    """
    for batch in open_batch(source, options, log.schema, "The log").events():
        yield batch.select([n for n in ("user", "item", "time") if n in batch.schema.names])


def open_batch(source: Any, options: IngestOptions, log: LogSchema, holder: str) -> Reader:
    if isinstance(source, KnownRatings):
        return source
    read = replace(options.read, repeats=log.repeats)
    if store := store_in(source, options):
        return stored_ratings(store, read)
    table = _table(source, read, log)
    where = []
    for condition in log.where:
        if column := _columns(table, log, [condition.column]):
            where.append(replace(condition, column=column))
        elif "*" not in condition.values:
            raise InputError(
                f"{holder} keeps rows by their {shown(condition.column)}, and {table.name} has no "
                "such column. Add it, or read the whole log again and leave --where out."
            )
    wanted = {role: names for role, names in log.columns.items() if role not in read.columns}
    columns = {role: _columns(table, log, names) for role, names in wanted.items()}
    given: dict[str, Any] = {f"{role}_column": name for role, name in columns.items()}
    # The weights show which column holds the events.
    weights = log.event_weights | parsed_weights(read.event_weights)
    read = replace(read, event_weights=weights or None, **given)
    reader = RatingsReader(table, read, replace(log, where=where))
    for role in (role for role in ("user", "item") if columns.get(role, "") is None):
        # The log had this column too, and so its ids are not those that the log holds.
        is_other = table.has_header and reader.roles[role] in log.names
        if is_other or len(log.columns[role]) > 1:
            raise InputError(
                f"{holder} has its {role}s from {listed(log.columns[role])}, which {table.name} "
                f"lacks. If other columns hold the same ids, name them with --{role}-column."
            )
    return reader


def _table(source: Any, options: RatingsOptions, log: LogSchema) -> TableReader:
    """With the encoding, delimiter and header that were given for the log, as far as they fit."""
    kept = {name: given for name, given in log.layout.items() if getattr(options, name) is None}
    header, table = kept.pop("header", None), None
    with suppress(InputError):
        table = ratings_table(source, replace(options, **kept))
    if table is None or len(table.columns) < 2:
        table, kept = ratings_table(source, options), {}
    if options.header is not None or not table.is_untyped:
        return table
    if table.has_header:
        is_data = header is False and not any(map(is_known, table.columns))
        return ratings_table(source, replace(options, header=False, **kept)) if is_data else table
    if not all(name.isdecimal() for name in log.needed):
        with suppress(InputError):  # a header of unusual names may pass for a row
            named = ratings_table(source, replace(options, header=True, **kept))
            return named if set(log.needed) <= set(named.columns) else table
    return table


def _columns(table: TableReader, log: LogSchema, names: list[str]) -> str | None:
    """These columns of the log, as an option names them in the batch. None if it lacks any."""
    if not table.has_header and len(table.columns) == len(log.names) and {*names} <= {*log.names}:
        names = [str(log.names.index(name) + 1) for name in names]
    found = [column for name in names if (column := same_column(table.columns, name))]
    return "+".join(found) or "none" if len(found) == len(names) else None


def _extended(log: LogSchema, batch: LogSchema) -> LogSchema:
    """A batch may settle what its log left open. Its own columns and `--where` are not kept."""
    unit = log.times.unit or batch.times.unit
    day_first = batch.times.day_first if log.times.day_first is None else log.times.day_first
    return replace(
        log,
        times=replace(log.times, unit=unit, day_first=day_first),
        missing_ids=list(dict.fromkeys([*log.missing_ids, *batch.missing_ids])),
        event_weights=log.event_weights | batch.event_weights,
    )


def _check_options(log: LogSchema, holder: str, options: IngestOptions) -> None:
    filters = options.filters
    if (filters.min_user_ratings, filters.min_item_ratings, filters.min_rating) != (1, 1, None):
        raise InputError(
            "--min-rating, --min-user-ratings and --min-item-ratings judge a whole log, and not "
            "one batch. Append without them, and give them to the command that reads the store."
        )
    weights = parsed_weights(options.read.event_weights)
    if options.read.repeats not in (None, log.repeats) or _is_reweighed(log, weights):
        raise InputError(
            f"{holder} was made with other --repeats or --event-weights, which hold for all "
            "its events. Leave them out, or ingest the whole log again."
        )


def _is_reweighed(log: LogSchema, weights: dict[str, float]) -> bool:
    known = {event_key(name): weight for name, weight in log.event_weights.items()}
    return any(
        log.event_weights.get(name, known.get(event_key(name), weight)) != weight
        for name, weight in weights.items()
    )


def _check_alike(log: RatingsSummary, holder: str, batch: RatingsSummary) -> None:
    if log.has_times and batch.time_problem:
        raise InputError(batch.time_problem)
    if _is_reweighed(log.schema, batch.event_weights):
        raise InputError(f"{holder} and {batch.source} give a kind of event different weights.")
    for what, role, has, given in (
        ("kinds of event", "event", bool(log.event_weights), bool(batch.event_weights)),
        ("ratings", "rating", not log.implicit, not batch.implicit),
        ("times", "time", log.has_times, batch.has_times and log.has_times),
    ):
        if has != given:
            remedy = (
                f"Name their column with --{role}-column" if has else f"Pass --{role}-column none"
            )
            raise InputError(
                f"{holder} has {'' if has else 'no '}{what}, but {batch.source} has "
                f"{'none' if has else 'them'}. {remedy}, or ingest the whole log again."
            )
    # Marks out of 10 among stars would all count as the best, and could not be taken back.
    low, high = log.minimum, log.maximum
    if not log.summed and batch.ratings and low < high and batch.mean > high + (high - low) / 4:
        raise InputError(
            f"{holder} has ratings that run from {low:g} to {high:g}, and those in {batch.source} "
            f"average {batch.mean:g}. Put them on one scale, or read all ratings again as one log."
        )
