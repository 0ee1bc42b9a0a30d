"""A partition's rows as events. Each role is converted only by the steps that need it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dlsrank.arrays import Array, Booleans, Floats
from dlsrank.datasets.log.values import refuse_placeholder, values_of
from dlsrank.errors import InputError
from dlsrank.ids import Vocabulary, natural_order
from dlsrank.readers.formats.columnar import FrameParser
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.schema.cells import parse_numbers
from dlsrank.readers.schema.convert import convert, frame_rows
from dlsrank.storage.log_schema import LogSchema

NAME = FrameParser.name
_EMPTY, _PLACEHOLDER = -1, -2


class CodedIds(NamedTuple):
    """Row r has the id `texts[codes[r]]`, or none if its code is negative.

    The `texts` are distinct and in natural order. `labels` has the same ids as the frame has them.
    """

    codes: Array
    texts: pa.Array
    labels: pd.Series

    @classmethod
    def read(cls, rows: pd.DataFrame, schema: LogSchema, role: str) -> Self:
        """Ids that lie in several columns are labelled by their text."""
        name, *others = columns = schema.columns[role]
        if others:
            codes, cells = np.arange(len(rows)), rows
        else:  # converting only the distinct cells is much faster
            codes, distinct = pd.factorize(rows[FrameParser(rows).labels[name]])
            cells = pd.DataFrame({name: distinct})
        raw, converted = _converted(cells, replace(schema, repeats="sum"), role)
        spelled, is_id = converted[role], raw.kept()
        texts = spelled.filter(is_id).unique()
        places = Vocabulary(texts := texts.take(natural_order(texts))).of(spelled)
        firsts = np.flatnonzero(is_id)[np.unique(places[is_id], return_index=True)[1]]
        labels = texts.to_pandas() if others else cells[name].iloc[firsts]
        if isinstance(labels.dtype, pd.CategoricalDtype):  # categories may vary by partition
            labels = labels.astype(labels.cat.categories.dtype)
        places = np.where(is_id, places, np.where(spelled.is_null(), _EMPTY, _PLACEHOLDER))
        labels = labels.reset_index(drop=True).rename("+".join(columns))
        return cls(np.append(places, _EMPTY).astype(np.int32)[codes], texts, labels)

    @classmethod
    def of(cls, *lists: Any) -> Self:
        """The ids of these lists, one after another."""
        filled = [ids for ids in lists if len(ids)] or lists[:1]  # an empty one's type may differ
        ids = pd.concat([pd.Series(ids) for ids in filled], ignore_index=True)
        return cls.read(ids.to_frame("id"), LogSchema({"item": ["id"]}), "item")

    def where(self, rows: Booleans) -> "CodedIds":
        """Of these rows alone, all of which have ids."""
        is_used = np.bincount(codes := self.codes[rows], minlength=len(self.texts)) > 0
        recoded = np.cumsum(is_used, dtype=np.int32)[codes] - 1
        return CodedIds(
            recoded, self.texts.filter(is_used), self.labels[is_used].reset_index(drop=True)
        )

    def codes_in(self, known: pa.Array) -> Array:
        """The position of each row's id among the `known` texts, or -1."""
        return np.asarray(Vocabulary(known).of(self.texts)[self.codes])


class FrameEvents(NamedTuple):
    """The `rows` of a partition that its `schema` keeps."""

    rows: pd.DataFrame
    users: CodedIds
    items: CodedIds
    schema: LogSchema

    @classmethod
    def read(cls, rows: pd.DataFrame, schema: LogSchema) -> Self:
        users, items = (CodedIds.read(rows, schema, role) for role in ("user", "item"))
        kept = users.codes >= 0
        if schema.where:
            convert(raw := frame_rows(rows, tests := replace(schema, columns={}), NAME), tests)
            kept &= raw.kept()
        if not schema.summed and (kept & (items.codes == _EMPTY)).any():
            name = str(items.labels.name)
            raise InputError(
                f"Some rows have no id in the column {shown(name)}. Leave them out, as with "
                f"frame.dropna(subset=[{name!r}]), or fill them in. Empty text counts as no id too."
            )
        if (kept := kept & (items.codes >= 0)).all():
            return cls(rows, users, items, schema)
        return cls(rows[kept], users.where(kept), items.where(kept), schema)

    def rated(self) -> Booleans:
        """The rows that have a value, be it a number or not. A kind of event is a value too."""
        if "rating" not in self.schema.roles or "event" in self.schema.roles:
            return np.ones(len(self.rows), bool)
        (cells,) = frame_rows(self.rows, _only(self.schema, ["rating"]), NAME).columns
        numbers, is_text = parse_numbers(cells)
        return np.asarray(np.asarray(numbers.is_valid()) | is_text)

    def values(self) -> Floats:
        """What each row is worth. NaN where it is only seen."""
        raw, converted = _converted(self.rows, self.schema, "rating", "event")
        if cause := next(iter(raw.faults.values()), None):
            raise InputError(
                f"In {NAME}, {cause}. Correct it, or choose another --rating-column or "
                "--event-column, which may be 'none'."
            )
        if not converted.num_columns:
            return np.ones(len(self.rows))
        return values_of(converted, self.schema, NAME)

    def times(self) -> tuple[Floats | None, str | None]:
        """Epoch seconds if there is a column of times, and why they must not be used, if so."""
        if "time" not in self.schema.roles:
            return None, None
        raw, converted = _converted(self.rows, self.schema, "time")
        seconds = np.asarray(converted["time"], float)
        if cause := next(iter(raw.faults.values()), None):
            return seconds, f"In {NAME}, {cause}. Correct it, or leave its row out."
        # A row's number within a partition would only mislead.
        return seconds, raw.time_problem and f"In {NAME}, {raw.time_problem.partition(': ')[2]}"


def check_ids(texts: Sequence[pa.Array], codes: Sequence[Array], schema: LogSchema) -> None:
    """Ask about a user or an item that may stand for nobody, given the codes of all rows."""
    counted = {
        role: (ids, np.bincount(rows, minlength=len(ids)))
        for role, ids, rows in zip(("user", "item"), texts, codes, strict=True)
    }
    refuse_placeholder(counted, schema, NAME, is_whole=True)


def in_type(ids: pd.Series, dtype: Any) -> pd.Series:
    """Make values categorical again if `dtype` is. Categories unknown to Dask come from `ids`."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return ids
    return ids.astype(dtype if ids.dropna().isin(dtype.categories).all() else "category")


def _only(schema: LogSchema, roles: Sequence[str]) -> LogSchema:
    return replace(schema, columns={r: schema.columns.get(r, []) for r in roles}, where=[])


def _converted(
    rows: pd.DataFrame, schema: LogSchema, *roles: str
) -> tuple[RawRows, pa.RecordBatch]:
    raw = frame_rows(rows, schema := _only(schema, roles), NAME)
    return raw, convert(raw, schema)
