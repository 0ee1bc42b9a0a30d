"""Turns the cells of chosen columns into batches of numbers and text."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.schema.cells import flag_merged_integers, numbers, texts
from dlsrank.readers.schema.times import NUMBERS, dates, form_of, is_dated


class Selection(NamedTuple):
    """The columns to read, and what to make of them."""

    numeric: Sequence[str]
    text: Sequence[str]
    required: Sequence[str]
    decimal: str | None
    forms: dict[str, str]  # of the numeric columns, as far as they are known
    types: dict[str, pa.DataType]  # of the columns that are not to become text after all

    @property
    def columns(self) -> list[str]:
        return [*self.numeric, *self.text]

    def converted(self, raw: RawRows) -> pa.RecordBatch:
        cells = iter(raw.columns)
        arrays = [self._quantities(raw, next(cells), name) for name in self.numeric]
        arrays += [self._carried(raw, next(cells), name) for name in self.text]
        for name, values in zip(self.columns, arrays, strict=True):
            if name in self.required:
                raw.require(values, f"column {shown(name)} is empty or NaN")
        return pa.record_batch(arrays, self.columns)

    def _quantities(self, raw: RawRows, cells: pa.Array, name: str) -> pa.Array:
        form = self.forms.get(name) or form_of(cells) or NUMBERS
        if form != NUMBERS:
            return dates(raw, cells, name, form)
        if is_dated(cells.type):  # to be refused, as dates among numbers are in a text file
            cells = cells.cast(pa.string())
        values = numbers(raw, cells, name, self.decimal)
        if name in self.required:  # labels, scores and ranks, in which a false tie would count
            flag_merged_integers(raw, cells, values, name)
        return values

    def _carried(self, raw: RawRows, cells: pa.Array, name: str) -> pa.Array:
        if (kind := self.types.get(name)) is None:
            return texts(raw, cells, name)
        try:
            return cells.cast(kind)
        except pa.ArrowException as error:
            raise InputError(
                f"{raw.name}: column {shown(name)} holds both {kind} and {cells.type}. Give it "
                "one type, or leave it out."
            ) from error
