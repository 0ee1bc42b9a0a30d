"""A dataframe as a log: what its columns' names show at once, and its schema once rows are read."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self, TypeVar

import pandas as pd

from dlsrank.cluster.collections import intact, no_rows
from dlsrank.datasets.frames import checked_schema
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_lazy
from dlsrank.keywords import FrameKeywords, with_keywords
from dlsrank.prepare.events import NAME, CodedIds
from dlsrank.readers.formats.columnar import FrameParser, as_frame
from dlsrank.readers.formats.raw import listed
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.ratings import RatingsReader
from dlsrank.readers.schema import questions
from dlsrank.readers.schema.inference import infer_schema, with_late_order
from dlsrank.readers.schema.names import RATINGS, plain
from dlsrank.readers.schema.sample import HEAD_ROWS
from dlsrank.readers.schema.times import SHOWS_ORDER
from dlsrank.readers.tables import TableReader, paths_of
from dlsrank.storage.log_schema import LogSchema

Frame = TypeVar("Frame")  # a pandas or a Dask dataframe


@dataclass(frozen=True)
class FrameLog:
    """How a step reads a frame. `named` is the schema as far as the options and the names tell.

    A step that `drops_columns` asks the commands' questions. The others leave them to a later step.
    """

    options: RatingsOptions
    named: LogSchema
    drops_columns: bool
    wants_times: bool = True

    @classmethod
    def of(
        cls, frame: Any, keywords: Mapping[str, Any], drops_columns: bool = False
    ) -> tuple[Any, Self]:
        """The frame, in which an index of ids or values is a column, and how to read it."""
        if paths_of(frame):
            raise InputError("Pass a dataframe, not a path. dlsrank.read_ratings makes one.")
        (options,) = with_keywords(keywords, RatingsOptions())
        for name in keywords.keys() - FrameKeywords.__annotations__.keys():
            raise TypeError(f"{name} is an option of dlsrank.read_ratings, and not of prepare.")
        parser = FrameParser(frame := as_frame(frame))
        reader = _reader(no_rows(parser.frame), replace(options, event_weights=None))
        if reader.assumed_order:
            raise InputError(
                f"No columns are clearly the user and the item. The columns are "
                f"{listed(parser.columns)}; choose with --user-column and --item-column."
            )
        named = infer_schema(reader.sample, reader.role_columns, options)
        if drops_columns:
            # Positions become names, since the other columns may be left unread.
            columns = {f"{r}_column": reader.roles.get(r, "none") for r in options.columns}
            (options,) = with_keywords({**columns, "where": list(map(str, named.where))}, options)
        else:  # naming the column of values answers any question about the others
            options = replace(options, rating_column=reader.roles.get("rating", "none"))
        used = {*named.needed} - {*named.columns.get("time", [])}
        is_indexed = drops_columns or not used.isdisjoint(parser.index)
        return parser.frame if is_indexed else frame, cls(options, named, drops_columns)

    def without_times(self) -> Self:
        """For a step that may not need times. A column is only known as the time by its name."""
        time = "+".join(self.named.columns.get("time", [])) or "none"
        return replace(self, options=replace(self.options, time_column=time), wants_times=False)

    def labels(self, frame: Any, *roles: str) -> list[Hashable]:
        """The columns of these roles, as the frame calls them."""
        labels = FrameParser(frame).labels
        return [labels[name] for role in roles for name in self.named.columns.get(role, [])]

    def no_ids(self, frame: Any, role: str) -> pd.Series:
        """An empty column with the name and the type that the role's ids have in a result."""
        column, *others = self.labels(frame, role)
        rows = no_rows(frame)
        return CodedIds.read(rows, self.named, role).labels if others else rows[column]

    def may_hide_events(self, frame: Any) -> bool:
        """Whether a column's text may show kinds of event, which the names do not."""
        value, *_ = self.named.columns.get("rating") or [""]
        is_rated = plain(value) in RATINGS and not self.options.event_weights
        if is_rated or "event" in self.named.columns:
            return False
        return any(str(name) not in self.named.needed for name in _text_columns(frame))

    def narrowed(self, frame: Any) -> Any:
        """Without the columns that cannot matter, where the names leave no role open."""
        has_time = "time" in self.named.columns or not self.wants_times
        if not has_time or "rating" not in self.named.columns or self.may_hide_events(frame):
            return frame
        needed = self.named.needed
        return frame[[c for c in frame.columns if str(c) in needed or questions.concerns(str(c))]]

    def schema(self, frame: Any, name: str = NAME) -> LogSchema:
        """Of a Dask frame, this computes the first rows."""
        reader = _reader(frame, self.options, name)
        if self.drops_columns:
            schema = checked_schema(reader, IngestOptions(self.options))
        else:
            schema = infer_schema(reader.sample, reader.role_columns, self.options)
        is_text = "time" in schema.roles and reader.sample.has_type(schema.columns["time"][0], "OU")
        return with_late_order(schema, reader.sample) if is_text and self.wants_times else schema

    def lazy_schema(self, frame: Any) -> Any:
        """The schema in the one cell of a frame of the same kind, so that it can be lazy."""
        if not is_lazy(frame):
            return _in_cell(self.schema(frame))
        times = self.labels(frame, "time")
        dated = [c for c in _text_columns(frame) if self.wants_times and c in (times or [c])]
        statuses = [c for c in frame.columns if self.drops_columns and questions.is_status(str(c))]
        sample = partial(_sample, dated, statuses)
        meta, token = _in_cell(self.named)[:0], "infer schema"
        return intact(frame).reduction(sample, partial(_inferred, self), sample, meta, token)


def check_whole(least: int, **numbers: object) -> None:
    for name, number in numbers.items():
        if not isinstance(number, Integral) or int(number) < least:
            raise InputError(f"{name} must be a whole number of {least} or more, not {number!r}.")


def _reader(frame: Any, options: RatingsOptions, name: str = NAME) -> RatingsReader:
    return RatingsReader(TableReader(name, [], options, frame), options)


def _text_columns(frame: Any) -> list[Hashable]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind in "OU"]


def _sample(dated: list[Hashable], statuses: list[Hashable], rows: pd.DataFrame) -> pd.DataFrame:
    """The head, and the later rows that first show a status or the order of day and month."""
    places, later = set(range(min(HEAD_ROWS, len(rows)))), rows.reset_index(drop=True)[HEAD_ROWS:]
    for name in (*dated, *statuses):
        cells = later[name].astype("string").drop_duplicates()
        if name in statuses:
            places.update(cells.index[: questions.MOST_STATUSES + 1])
        else:
            places.update(cells.index[cells.str.match(SHOWS_ORDER, na=False)][:1])
    return rows.iloc[sorted(places)]


def _inferred(log: FrameLog, sample: pd.DataFrame) -> pd.DataFrame:
    name = NAME if len(sample) < HEAD_ROWS else f"the start of {NAME}"
    return _in_cell(log.schema(sample, name))


def _in_cell(schema: LogSchema) -> pd.DataFrame:
    return pd.DataFrame({"schema": pd.Series([schema], dtype=object)})
