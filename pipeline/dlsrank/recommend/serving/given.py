"""The tables that a request brings: visitors' events, candidates and exclusions.

Each is read by the model's log into the same few columns, from a dataframe or from files.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.cluster.collections import no_rows
from dlsrank.datasets.log.batch import open_batch, settled_summary
from dlsrank.datasets.log.values import values_of
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_frame, is_lazy
from dlsrank.ids import respelled
from dlsrank.readers.formats.columnar import FrameParser, as_frame
from dlsrank.readers.formats.raw import BadRows, RawRows, listed
from dlsrank.readers.ratings import RatingsOptions, RatingsReader, open_ratings, ratings_table
from dlsrank.readers.schema.convert import convert, frame_rows
from dlsrank.readers.schema.names import EVENT, USUAL, first_named, same_column
from dlsrank.readers.scores import is_empty
from dlsrank.readers.tables import TableReader
from dlsrank.recommend.model.id_types import id_texts
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.serving.rules import Items
from dlsrank.storage.log_schema import LogSchema

# Ids as text, ids as they were given, and an event's value and epoch seconds.
USER, ITEM, GIVEN_USER, GIVEN_ITEM = "__user__", "__item__", "__given_user__", "__given_item__"
VALUE, TIME = "__value__", "__time__"
NO_ROWS = pa.schema({USER: pa.string(), ITEM: pa.string(), VALUE: pa.float64()}).empty_table()
_SESSION = "sessionid", "session", "visitid", "visit", "basketid", "basket", "cartid"
_FOR_PLAIN_IDS = {
    "candidates": "To choose among the same items for all users, pass only_items.",
    "events": "For the items of one visit, call recommend_from.",
}


class _Worth(NamedTuple):
    """What the model's log had: kinds of event, sums, and the ends of its scale."""

    has_kinds: bool
    summed: bool
    low: float
    high: float


class Reading(NamedTuple):
    """How one table is read. Only events have a `worth`, and only candidates `own` columns."""

    schema: LogSchema
    worth: _Worth | None = None
    own: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: TrainedModel, role: str, source: Any, options: RatingsOptions) -> Self:
        """`role` is "events", "candidates" or "exclude". A Dask frame's rows are not looked at."""
        source, log = no_rows(source) if is_lazy(source) else source, settled_summary(model.log)
        if role != "events":
            reader = open_ratings(source, pair_options(model, source, options))
            ids = _checked(reader).role_columns
            single = [names[0] for names in ids.values() if len(names) == 1]
            own = [c for c in reader.table.data_columns if role == "candidates" and c not in single]
            return cls(LogSchema(ids, float_ids=log.schema.float_ids), own=tuple(own))
        columns = ratings_table(source, options).columns
        if not (logged_columns(log.schema, "user", columns) or first_named(columns, USUAL["user"])):
            session = first_named(columns, _SESSION)
            options = replace(options, user_column=options.user_column or session)
        options = options if log.has_times else replace(options, time_column="none")
        known = log.schema
        if not (logged_columns(known, "event", columns) or first_named(columns, EVENT)):
            known = replace(known, event_weights={})  # weights would demand a column of kinds
        opened = open_batch(source, IngestOptions(options), known, "The model")
        if not isinstance(opened, RatingsReader):
            raise InputError("Give the visitors' events as a table, and not as a store.")
        if _checked(opened).has_rating and log.implicit:
            raise InputError(
                f"The model has no ratings, but {opened.name} has {opened.mapping['rating']!r}. "
                "Keep only the rows that show interest, and leave that column out."
            )
        schema = replace(opened.schema, unrated_value=log.schema.unrated_value)
        if "event" in schema.roles:
            schema = replace(schema, event_weights=schema.event_weights | log.schema.event_weights)
        scale = model.scorer.stats.encoder.scale.ratings[[0, -1]].tolist()
        return cls(schema, _Worth(bool(log.event_weights), log.summed, *scale))

    def of_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Ids also stay as they were given, and so do the `own` columns."""
        raw, parser = frame_rows(frame, self.schema, FrameParser.name), FrameParser(frame)
        rows = self._converted(raw, BadRows(RatingsOptions())).to_pandas(types_mapper=pd.ArrowDtype)
        labels = {name: parser.labels[name] for name in self.own}
        for role, name in ("user", GIVEN_USER), ("item", GIVEN_ITEM):
            if len(columns := self.schema.columns[role]) == 1:
                labels[name] = parser.labels[columns[0]]
        kept = parser.frame[[*labels.values()]].set_axis([*labels], axis=1)[raw.kept()]
        return pd.concat([rows, kept.reset_index(drop=True)], axis=1)

    def opened(self, source: Any, options: RatingsOptions) -> TableReader:
        """A reader for `of_files`, which keeps the types of the `own` columns."""
        table = ratings_table(source, options)
        table.keep_types([name for name in self.own if name not in self.schema.needed])
        return table

    def of_files(self, table: TableReader) -> Iterator[pa.Table]:
        """The `own` columns are text, unless the reader was told to keep their types."""
        needed = self.schema.needed
        if self.worth:
            yield from (self._converted(raw, table) for raw in table.chunks(needed))
            return
        for batch in table.batches(text=[*dict.fromkeys([*needed, *self.own])], required=needed):
            raw = RawRows(table.name, batch.select(needed).columns, np.arange(len(batch)))
            rows = self._converted(raw, BadRows(table.options))
            yield pa.table([*rows.columns, *batch.select(self.own)], [USER, ITEM, *self.own])

    def _converted(self, raw: RawRows, sieve: BadRows | TableReader) -> pa.Table:
        batch = sieve.sift(raw, convert(raw, self.schema, needs_ids=not self.worth))
        if raw.time_problem:
            raise InputError(raw.time_problem)
        columns = {USER: batch["user"], ITEM: batch["item"]}
        columns |= {VALUE: self._values(batch, self.worth, raw.name)} if self.worth else {}
        return pa.table(columns | ({TIME: batch["time"]} if "time" in self.schema.roles else {}))

    def _values(self, rows: pa.RecordBatch, worth: _Worth, name: str) -> Any:
        """As in the log. With no ratings a row is a like, and kinds new to the log can undo it."""
        has_kinds, summed, low, high = worth
        roles, values = self.schema.roles, values_of(rows, self.schema, name)
        if "event" in roles and not has_kinds:
            plain = values_of(rows.drop_columns("event"), self.schema, name)
            values = np.where(values > 0, plain, np.nan)
        if summed:
            return values
        if "rating" not in roles and not (has_kinds and "event" in roles):
            return values * high
        if low < high and (np.abs(values - (low + high) / 2) > 0.75 * (high - low)).any():
            raise InputError(
                f"The ratings in {name} run from {np.nanmin(values):g} to {np.nanmax(values):g}, "
                f"and the model's from {low:g} to {high:g}. Put them on the model's scale."
            )
        return values


def empty_table(role: str) -> pa.Table:
    return NO_ROWS if role == "events" else NO_ROWS.select([USER, ITEM])


def user_rows(users: pd.Series, log: LogSchema) -> pd.DataFrame:
    texts = respelled(id_texts(users).fill_null(""), "user" in (log.float_ids or ()))
    return pd.DataFrame({USER: pd.arrays.ArrowExtensionArray(texts)}).assign(
        **{GIVEN_USER: users.reset_index(drop=True)}
    )


def given_tables(
    exclude_items: Items, options: RatingsOptions, candidates: Any, events: Any, exclude: Any
) -> tuple[list[Items], dict[str, Any]]:
    """The items that nobody may get, and the tables by name. `exclude` may be either."""
    barred, exclude = [exclude_items], as_frame(exclude)
    if is_frame(exclude):
        has_pairs = len(FrameParser(exclude).columns) > 1
    else:
        is_file = isinstance(exclude, str | os.PathLike) and not is_empty(exclude)
        has_pairs = is_file and len(ratings_table(exclude, options).data_columns) > 1
    if exclude is not None and not has_pairs:
        barred, exclude = [exclude_items, exclude], None
    tables = {"candidates": candidates, "events": events, "exclude": exclude}
    given = {name: as_frame(table) for name, table in tables.items() if table is not None}
    for name, table in given.items():
        is_narrow = is_frame(table) and len(FrameParser(table).columns) < 2
        if is_narrow or isinstance(table, list | tuple | set | np.ndarray | pd.Series | pd.Index):
            raise InputError(f"{name} is a table of users and items. {_FOR_PLAIN_IDS[name]}")
    return barred, given


def options_for(sources: dict[str, Any], options: RatingsOptions) -> dict[str, RatingsOptions]:
    """A column that the user names holds for the tables that have it. If none has, for all."""
    chosen = dict.fromkeys(sources, options)
    for role, name in options.columns.items():
        lacking = []
        for key, source in sources.items():
            table = ratings_table(no_rows(source) if is_lazy(source) else source, options)
            found = (same_column(table.columns, part) for part in str(name).split("+"))
            lacking += [] if all(found) else [key]
        for key in lacking if len(lacking) < len(sources) else ():
            chosen[key] = replace(chosen[key], **{f"{role}_column": None})  # type: ignore[arg-type]
    return chosen


def pair_options(model: TrainedModel, pairs: Any, given: RatingsOptions) -> RatingsOptions:
    """Ids come by default from the columns that held them in the model's log.

    Ratings and times are not read, so a row with an empty rating is scored too.
    """
    table, log = ratings_table(pairs, given), model.log.recorded.schema
    chosen: dict[str, Any] = {f"{role}_column": "none" for role in ("rating", "time", "event")}
    for role in (role for role in ("user", "item") if role not in given.columns):
        names = log.columns.get(role, [])
        found = logged_columns(log, role, table.columns)
        if found and len(found) == len(names):
            chosen[f"{role}_column"] = "+".join(found)
        elif found and role not in table.columns:
            raise InputError(
                f"The model has its {role}s from {listed(names)}, and {table.name} has only "
                f"{listed(found)}. Add the rest, or name a column of full ids with --{role}-column."
            )
        elif role == "user" and not first_named(table.columns, USUAL["user"]):
            chosen["user_column"] = first_named(table.columns, _SESSION)
    return replace(given, **chosen)


def logged_columns(log: LogSchema, role: str, columns: list[str]) -> list[str]:
    """Those of `columns` that had this role in the log. A position holds only in its layout."""
    names = [n for n in log.columns.get(role, []) if not n.isdecimal() or columns == log.names]
    return [column for name in names if (column := same_column(columns, name))]


def _checked(reader: RatingsReader) -> RatingsReader:
    """Ids taken from the wrong columns would give everyone the list for new users."""
    if reader.assumed_order and reader.table.has_header:
        raise InputError(
            f"In {reader.name}, no columns are clearly the user and the item. The columns are "
            f"{listed(reader.table.columns)}; choose with --user-column and --item-column."
        )
    return reader
