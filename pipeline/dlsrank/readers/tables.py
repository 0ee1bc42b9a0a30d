"""One reader for a table in any format, in one file or many."""

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeAlias, Unpack

import numpy as np
import pyarrow as pa

from dlsrank.errors import InputError
from dlsrank.frame_kinds import is_lazy
from dlsrank.keywords import TableKeywords, with_keywords
from dlsrank.readers.files.listing import InputFile, find_files, fingerprint
from dlsrank.readers.formats import svmlight
from dlsrank.readers.formats.columnar import FrameParser, ParquetParser
from dlsrank.readers.formats.delimited import DelimitedParser
from dlsrank.readers.formats.opening import TableFiles
from dlsrank.readers.formats.raw import BadRow, BadRows, RawRows, shown
from dlsrank.readers.formats.side_files import WEIGHT, side_files
from dlsrank.readers.formats.workbook import WorkbookParser
from dlsrank.readers.options import TableOptions
from dlsrank.readers.schema import times
from dlsrank.readers.schema.cells import flag_merged_integers, looks_numeric, numbers, texts
from dlsrank.readers.schema.names import given_column
from dlsrank.redaction import redacted

__all__ = ["Source", "TableOptions", "TableReader", "open_table", "paths_of"]

# A path, glob, folder, zip or URL; a list of those; a pandas or Dask dataframe; an Arrow table.
Source: TypeAlias = Any
RawReader: TypeAlias = Callable[[Sequence[str]], Iterator[RawRows]]


def open_table(
    source: Source, options: TableOptions | None = None, **keywords: Unpack[TableKeywords]
) -> "TableReader":
    """Open a table. Only its head is read now.

    Parameters
    ----------
    source : path, list of paths, dataframe or Arrow table
        Delimited text, Parquet, JSON Lines, a workbook or SVMlight, as a file, glob, folder, zip
        or URL.
    options : TableOptions, optional
        How to read the source, where that cannot be told from it.
    **keywords
        Any field of `TableOptions`, such as ``delimiter=";"`` or ``header=False``.

    Returns
    -------
    TableReader
        It has the names of the `columns`. `batches` streams the rows, and `read` gives them all.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("teas.csv").write_text("name;price\\nassam;4,5\\n")
    >>> open_table("teas.csv").read(numeric=["price"], text=["name"]).to_pydict()
    {'price': [4.5], 'name': ['assam']}
    """
    (options,) = with_keywords(keywords, options or TableOptions())
    if (paths := paths_of(source)) is None:
        return TableReader(FrameParser.name, [], options, source)
    return TableReader(", ".join(paths), find_files(paths), options)


def paths_of(source: Source) -> list[str] | None:
    """The paths that a source names; None for data in memory."""
    sources = source if isinstance(source, list | tuple) and source else [source]
    are_paths = all(isinstance(path, str | os.PathLike) for path in sources)
    return [os.fspath(path) for path in sources] if are_paths else None


def files_of(*sources: Source) -> Iterator[str]:
    """The files that these sources name, as far as they can be listed."""
    for source in sources:
        with suppress(InputError):  # the reader will say so
            yield from (file.url for file in find_files(paths_of(source) or []))


class TableReader:
    """A table's columns, what kind each is, and its rows."""

    def __init__(
        self, name: str, files: list[InputFile], options: TableOptions, frame: Any = None
    ) -> None:
        self.name, self.files, self.options = redacted(name), files, options
        self._bad = BadRows(options)
        # Whether each column of quantities holds numbers or dates. Its first cells settle that.
        self._forms: dict[str, str] = {}
        # Lets a model overrule that, given the column's name, its first cells and their form.
        self.trained_form: Callable[[str, pa.Array, str], str] = lambda _name, _cells, form: form
        self.table_files = TableFiles(name, files, options, frame)
        self.raw_rows: RawReader = self.table_files.raw_rows
        self.is_part, self.rows_before, self.rows_read = False, 0, 0
        self._bad_before: Sequence[BadRow] = ()
        first, self.is_sparse = self.table_files.first, self.table_files.is_sparse
        self.frame: Any = None if files else getattr(first.parser, "frame", None)
        self.is_lazy = is_lazy(self.frame)
        self._types = {svmlight.CELLS: svmlight.CELLS_TYPE} if self.is_sparse else {}
        self.columns, self.has_header = first.columns, first.parser.has_header
        self.is_delimited = isinstance(first.parser, DelimitedParser)
        self.is_untyped = self.is_delimited or isinstance(first.parser, WorkbookParser)
        self.is_parquet = isinstance(first.parser, ParquetParser)
        self._not_features = [*getattr(first.parser, "index", []), *first.side_columns.values()]
        self.width = len(self.columns) - len(first.side_columns)
        self.group, self.weight = map(first.side_columns.get, (svmlight.GROUP, WEIGHT))
        self.label = svmlight.LABEL if self.is_sparse else None
        self.ids = [svmlight.DOCUMENT] if self.is_sparse and self.has(svmlight.DOCUMENT) else []
        if self.is_sparse:
            self.group = svmlight.GROUP if self.has(svmlight.GROUP) else self.group
            named = {name for opened in self.table_files for name in opened.columns}
            features = sorted(filter(svmlight.FEATURE.fullmatch, named), key=lambda f: int(f[1:]))
            self.columns = [
                *filter(None, [self.label, self.group, self.weight]),
                *features,
                *self.ids,
            ]

    def part(
        self,
        raw_rows: RawReader,
        rows_before: int = 0,
        bad_before: Sequence[BadRow] = (),
    ) -> Self:
        """A reader of the rows that `raw_rows` gives. Errors count on from those before them."""
        part = copy(self)
        part.raw_rows, part._forms, part.is_part = raw_rows, dict(self._forms), True
        part.rows_before, part._bad_before = rows_before, bad_before
        part._bad = BadRows(self.options, bad_before)
        return part

    @property
    def notes(self) -> list[str]:
        """What was skipped or assumed, to show the user. Complete once every row has been read."""
        opened = list(filter(None, self.table_files.opened.values()))
        notes = [note for file in opened for note in file.parser.notes]
        sides = next((file.sides.notes for file in opened if file.sides), [])
        orders = [
            f"The dates in {shown(name)} are read with the {form}."
            for name, form in self._forms.items()
            if form in (times.DAY_FIRST, times.MONTH_FIRST)
        ]
        return sides + notes[:3] + orders + self._bad.notes

    @property
    def bad_rows(self) -> list[BadRow]:
        return self._bad.rows

    @cached_property
    def fingerprint(self) -> str:
        settings = replace(self.options, bad_rows_file=None)
        if not self.files:
            from dask.base import tokenize

            # A Dask dataframe's token does not show whether the files behind it have changed.
            return fingerprint(
                [], (uuid.uuid4() if self.is_lazy else tokenize(self.frame), settings)
            )
        with_sides = self.files if self.table_files.has_sides else []
        sides = [side for file in with_sides for side in side_files(file).values()]
        return fingerprint([*self.files, *sides], settings)

    @cached_property
    def quantities(self) -> list[str]:
        """The columns that look like numbers or dates in the first block."""
        if self.is_sparse:
            return [name for name in self.columns if name not in (self.group, *self.ids)]
        return list(self.quantity_types)

    @cached_property
    def quantity_types(self) -> dict[str, pa.DataType]:
        """The types that the `quantities` of a dense table have in that block."""
        head = self.head(self.columns)
        return {
            name: cells.type
            for name, cells in zip(self.columns, head.columns, strict=True)
            if looks_numeric(cells, self.options.decimal or head.decimal)
            or (not pa.types.is_dictionary(cells.type) and times.form_of(cells) == times.DATES)
        }

    @cached_property
    def numeric(self) -> list[str]:
        """The `quantities` that may be features."""
        return [name for name in self.quantities if not self.is_index(name)]

    def is_index(self, column: str) -> bool:
        """Whether the column is an index or comes from a side file, and so is not a feature."""
        return column in self._not_features or self.numbers_rows(column)

    def numbers_rows(self, column: str) -> bool:
        """Whether this is the nameless first column in which pandas and R write row numbers."""
        is_nameless = column == "Unnamed: 0" or (column == "1" and "2" not in self.columns)
        return self.has_header and column == self.columns[0] and is_nameless

    @property
    def data_columns(self) -> list[str]:
        """All columns but one of row numbers."""
        return [column for column in self.columns if not self.numbers_rows(column)]

    def date_forms(self, columns: Sequence[str]) -> dict[str, str]:
        """How those of the `columns` that hold dates are read, for a model to remember."""
        if unknown := [name for name in columns if name not in self._forms]:
            self._learn_forms(unknown, self.head(unknown))
        forms = {name: self._forms.get(name, times.NUMBERS) for name in columns}
        return {name: form for name, form in forms.items() if form != times.NUMBERS}

    def keep_types(self, columns: Sequence[str]) -> list[str]:
        """Have `batches` keep these columns' types. Returns those that will not become text."""
        for name in () if self.is_delimited or self.is_sparse else columns:
            files = self.table_files
            kinds = {opened.type_of(*files.spelled(opened, [name])) for opened in files}
            with suppress(pa.ArrowException):  # types that have nothing in common become text
                schemas = [pa.schema({name: kind}) for kind in kinds]
                kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
                self._types |= {} if pa.types.is_null(kind) else {name: kind}
        return list(self._types)

    def has(self, name: str) -> bool:
        return bool(self.is_sparse and svmlight.FEATURE.fullmatch(name)) or name in self.columns

    def column(self, given: str, option: str = "the option") -> str:
        """The column that a user gives by name, in any case, or by position from 1."""
        return given_column(self.name, self.columns, str(given), option)

    def batches(
        self, numeric: Sequence[str] = (), text: Sequence[str] = (), required: Sequence[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """The `numeric` columns as float64, then the `text` ones as strings.

        A missing cell is null, or makes a bad row if its column is `required`.
        """
        columns = [*numeric, *text]
        for raw in self.chunks(columns):
            self._learn_forms(numeric, raw)
            cells = iter(raw.columns)
            arrays = [self._numbers(raw, next(cells), name, name in required) for name in numeric]
            arrays += [self._carried(raw, next(cells), name) for name in text]
            for name, values in zip(columns, arrays, strict=True):
                if name in required:
                    raw.require(values, f"column {shown(name)} is empty or NaN")
            if len(batch := self.sift(raw, pa.record_batch(arrays, columns))):
                yield batch

    def read(
        self, numeric: Sequence[str] = (), text: Sequence[str] = (), required: Sequence[str] = ()
    ) -> pa.Table:
        fields = [(name, pa.float64()) for name in numeric] + [(name, pa.string()) for name in text]
        return pa.Table.from_batches(self.batches(numeric, text, required), pa.schema(fields))

    def chunks(self, columns: Sequence[str], read: RawReader | None = None) -> Iterator[RawRows]:
        """One pass over unconverted cells. Each block must go through `sift` once converted."""
        self._bad, self.rows_read = BadRows(self.options, self._bad_before), 0
        yield from (read or self.raw_rows)(columns)
        if not self.is_part:
            self._bad.save()

    def sift(self, raw: RawRows, batch: pa.RecordBatch) -> pa.RecordBatch:
        self.rows_read += len(batch := self._bad.sift(raw, batch))
        return batch

    def head(self, columns: Sequence[str]) -> RawRows:
        """The first block that has rows, or an empty one."""
        empty = RawRows(self.name, [pa.array([], pa.string())] * len(columns), np.arange(0))
        return next((raw for raw in self.raw_rows(columns) if len(raw.lines)), empty)

    def _numbers(self, raw: RawRows, cells: pa.Array, name: str, is_required: bool) -> pa.Array:
        if (form := self._forms.get(name, times.NUMBERS)) != times.NUMBERS:
            return times.dates(raw, cells, name, form)
        if times.is_dated(cells.type):  # to be refused, as dates among numbers are in a text file
            cells = cells.cast(pa.string())
        values = numbers(raw, cells, name, self.options.decimal)
        if is_required:  # labels, scores and ranks, in which a false tie would count
            flag_merged_integers(raw, cells, values, name)
        return values

    def _carried(self, raw: RawRows, cells: pa.Array, name: str) -> pa.Array:
        if (kind := self._types.get(name)) is None:
            return texts(raw, cells, name)
        try:
            return cells.cast(kind)
        except pa.ArrowException as error:
            raise InputError(
                f"{raw.name}: column {shown(name)} holds both {kind} and {cells.type}. Give it "
                "one type, or leave it out."
            ) from error

    def _learn_forms(self, columns: Sequence[str], raw: RawRows) -> None:
        for name, cells in zip(columns, raw.columns, strict=False):
            if name in self._forms or (form := times.form_of(cells)) is None:
                continue
            form, day_first = self.trained_form(name, cells, form), self.options.day_first
            if form == times.DATES and day_first is None:
                whole = (block.columns[0] for block in self.table_files.raw_rows([name]))
                day_first = times.day_first_in(cells, whole)
            if form != times.NUMBERS and day_first is not None:
                form = times.DAY_FIRST if day_first else times.MONTH_FIRST
            self._forms[name] = form
