"""Works out a log's schema, once, before any of it is converted."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.ids import are_floats, respelled
from dlsrank.readers.options import RatingsOptions, parsed_weights
from dlsrank.readers.schema import times
from dlsrank.readers.schema.cells import decimal_mark, matches
from dlsrank.readers.schema.roles import Roles, clock_digits, repeats_of
from dlsrank.readers.schema.sample import LogSample
from dlsrank.storage.log_schema import DATES, EPOCH, LAYOUT, RELATIVE, LogSchema, TimeStyle

_JUDGED_CELLS = 2000


def infer_schema(
    sample: LogSample, roles: Roles, options: RatingsOptions, log: LogSchema | None = None
) -> LogSchema:
    """For a further batch, what its `log` has settled holds."""
    log = log or LogSchema()
    ruled_out = [role for role, given in options.columns.items() if given == "none"]
    floats = (role for role in ("user", "item") if _has_float_ids(sample, roles[role]))
    return LogSchema(
        columns={role: [] for role in ruled_out} | roles,
        names=list(sample.table.columns),
        layout={name: given for name in LAYOUT if (given := getattr(options, name)) is not None},
        times=time_style(sample, roles.get("time", []), options, log.times),
        decimal=options.decimal or _decimal(sample, roles.get("rating", []), log.decimal),
        where=sample.where,
        missing_ids=list(dict.fromkeys([*log.missing_ids, *(options.missing_id or ())])),
        float_ids=list(floats) if log.float_ids is None else log.float_ids,
        event_weights=log.event_weights | parsed_weights(options.event_weights),
        repeats=log.repeats or repeats_of(roles, options.repeats),
    )


def time_style(
    sample: LogSample, columns: list[str], options: RatingsOptions, known: TimeStyle
) -> TimeStyle:
    """What is `known` from earlier batches holds, unless this one is plainly written otherwise."""
    if not columns:
        return known
    if options.time_format == "%s":
        return TimeStyle(unit=RELATIVE)
    (date, *others), time_format, digits = columns, options.time_format, None
    if known.format and not time_format and not sample.has_type(date, "M"):
        seconds = times.read_times(list(map(sample.head, columns)), known).seconds
        time_format = known.format if np.isfinite(seconds).any() else None
    has_day, has_hour = (re.search(code, time_format or "") for code in ("%[djx]", "%[HIX]"))
    if len(others) == 1 and not (has_day and has_hour):
        time_format = time_format if has_day else None  # a time of day needs none
        digits = max(clock_digits(sample, others[0]) or 2, known.clock_digits or 2)
    orders = (
        options.day_first,
        known.day_first,
        *map(times.day_first_of, (time_format, known.format)),
    )
    day_first = next((order for order in orders if order is not None), None)
    if time_format or sample.has_type(date, "M"):
        return TimeStyle(time_format, known.unit or DATES, day_first, digits)
    head = sample.first_filled(date)
    if day_first is None:
        day_first = times.day_first_in(head, sample.column(date))
    unit = known.unit
    if unit in (None, EPOCH):  # small numbers cannot make a log's epoch times relative
        shown = times.unit_of(head[:_JUDGED_CELLS], sample.column(date))
        unit = shown if unit is None or shown == DATES else unit
    return TimeStyle(None, unit, day_first, digits)


def with_late_order(schema: LogSchema, sample: LogSample) -> LogSchema:
    """With the order of any dates like 01/02/2020 that first appear below the head."""
    if schema.times.format or schema.times.day_first is not None:
        return schema
    date = schema.columns["time"][0]
    for cells in sample.column(date):
        if cells.type == pa.string() and matches(cells, times.YEAR_LAST).any():
            day_first = times.day_first_in(cells, sample.column(date))
            return replace(schema, times=replace(schema.times, day_first=day_first))
    return schema


def _decimal(sample: LogSample, columns: list[str], known: str | None) -> str | None:
    """The mark that the first values show. Several files may each have their own."""
    if not columns or sample.has_type(columns[0], "biuf"):
        return known
    if len(sample.table.files) > 1 or (cells := sample.filled(columns[0])).type != pa.string():
        return None
    return decimal_mark(pc.unique(cells)[:_JUDGED_CELLS].to_pylist()) or known


def _has_float_ids(sample: LogSample, columns: list[str]) -> bool:
    """Whether all whole ids in the head are spelled like 7.0."""
    if len(columns) > 1 or sample.has_type(columns[0], "iuf"):
        return False
    ids = sample.filled(columns[0])
    # Mixed spellings become plain, so that the order of the rows does not matter.
    return bool(ids.type == pa.string() and are_floats(ids) and respelled(ids, True).equals(ids))
