"""Ratings from any source, as batches of user, item, rating and time."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.keywords import RatingsKeywords, with_keywords
from dlsrank.readers import catalogue
from dlsrank.readers.cells import as_mask, numbers, texts
from dlsrank.readers.files import find_files, fingerprint
from dlsrank.readers.names import TITLE, first_named
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.raw import BadRow, RawRows, counted, shown
from dlsrank.readers.roles import find_roles
from dlsrank.readers.tables import Source, TableReader, open_table, paths_of
from dlsrank.readers.times import TimeParser

if TYPE_CHECKING:
    from dlsrank.cluster.dataset import Dataset

__all__ = ["RatingsOptions", "RatingsReader", "open_ratings"]


def open_ratings(
    source: Source, options: RatingsOptions | None = None, **keywords: Unpack[RatingsKeywords]
) -> "RatingsReader":
    """Find the ratings in a source and decide what its columns mean. Only its head is read now.

    Parameters
    ----------
    source : path, list of paths, dataframe or Arrow table
        Text or Parquet as a file, glob, folder, zip or URL, or ``"sample"``.
    options : RatingsOptions, optional
        How to read the source, where that cannot be told from it.
    **keywords
        Any field of `RatingsOptions`, such as ``user_column="Customer"`` or ``header=False``.

    Returns
    -------
    RatingsReader
        `mapping` gives the column of each role, and `batches` streams the rows.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("mine.csv").write_text("Customer;Product;Stars\\n007;tea;4,5\\n")
    >>> next(open_ratings("mine.csv").batches()).to_pydict()
    {'user': ['007'], 'item': ['tea'], 'rating': [4.5]}
    """
    (options,) = with_keywords(keywords, options or RatingsOptions())
    if isinstance(source, str) and source == catalogue.SAMPLE:
        table = TableReader(source, [], options, catalogue.sample_ratings())
    elif paths := paths_of(source):
        table = TableReader(", ".join(paths), catalogue.ratings_files(find_files(paths)), options)
    else:
        table = open_table(source, options)
    if not table.has_header and options.header is None and options.names_a_column:
        table = TableReader(table.name, table.files, replace(options, header=True))
    return RatingsReader(table, options)


class RatingsReader:
    """`notes`, `skipped`, `time_problem` and `catalogue` are final once `batches` has ended."""

    def __init__(self, table: TableReader, options: RatingsOptions) -> None:
        self._table, self._options, self.name = table, options, table.name
        self.roles, self.assumed_order = find_roles(table, options)
        self.has_rating, self.has_time = "rating" in self.roles, "time" in self.roles
        self.mapping = {
            role: column if table.has_header else f"column {column}"
            for role, column in self.roles.items()
        }
        self._catalogue_files = catalogue.catalogue_files(table.files)
        title, imdb = (first_named(table.columns, names) for names in (TITLE, ["imdbid"]))
        details = {"title": title, "imdb": imdb} if title and not self._catalogue_files else {}
        self._details = {field: column for field, column in details.items() if column}
        self._catalogue_notes: list[str] = []
        self._start_pass()

    def _start_pass(self) -> None:
        self.skipped = 0
        self._times = TimeParser(self._options.time_format, self._options.day_first)
        self._titles: list[pa.Table] = []

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._catalogue_files, self._table.fingerprint)

    @property
    def bad_rows(self) -> list[BadRow]:
        return self._table.bad_rows

    @property
    def time_problem(self) -> str | None:
        """Why the times could not be read, as a message for any job that needs them."""
        return self._times.problem

    @property
    def notes(self) -> list[str]:
        notes = self._table.notes + self._catalogue_notes
        if self.assumed_order:
            order = ", ".join(f"{role} in {column}" for role, column in self.mapping.items())
            notes.append(
                f"The order of the columns is assumed: {order}. If that is wrong, pass "
                "--user-column, --item-column, --rating-column or --time-column."
            )
        if self.skipped:
            notes.append(f"Skipped {counted(self.skipped, 'row')} with an empty rating.")
        if self.time_problem:
            notes.append(f"Times are left out. {self.time_problem}")
        return notes

    def batches(self) -> Iterator[pa.RecordBatch]:
        """In file order: user and item as strings, rating and epoch seconds as float64."""
        self._start_pass()
        rows = 0
        for raw in self._table.chunks([*self.roles.values(), *self._details.values()]):
            batch = self.converted(raw, self._times)
            batch = self._table.sift(raw, batch)
            if self.has_rating and (empty := batch["rating"].null_count):
                self.skipped += empty
                batch = batch.filter(batch["rating"].is_valid())
            if self._details:
                self._keep_titles(batch)
            if len(batch):
                rows += len(batch)
                yield batch.select(list(self.roles))
        if self.skipped and not rows:
            raise InputError(
                f"Every rating in {self.name} is empty. If each row is a liked item, pass "
                "--rating-column none."
            )
        if not rows:
            raise InputError(f"{self.name} holds no ratings. Check that it was saved whole.")

    def dataset(self) -> "Dataset[pa.Table]":
        """The rows of `batches`, and any with a null rating, in partitions that workers read.

        An unreadable time is an error here, as there is no summary in which to report it.
        """
        from dlsrank.readers.partitions import partitioned  # Dask is slow to import

        next(self.batches())  # the head shows how times are written
        if self.time_problem:
            raise InputError(self.time_problem)
        self._titles = []
        return partitioned(self._table, list(self.roles.values()), self._converted_out_of_order)

    def _converted_out_of_order(self, raw: RawRows) -> pa.RecordBatch:
        """Where the head did not show how to read these times, earlier rows decide first."""
        for known in self._time_parsers():
            batch = self.converted(raw, times := copy(known))
            if times == known:
                self._times = known
                break
        if times.problem:
            raise InputError(times.problem)
        return batch

    def _time_parsers(self) -> Iterator[TimeParser]:
        """What is known of the times, and then each state of a pass from the first row on."""
        yield (known := self._times)
        times = TimeParser(self._options.time_format, self._options.day_first)
        for raw in self._table.table_files.raw_rows([self.roles["time"]]):
            times.parse(raw, raw.columns[0])
            if times != known:
                yield (known := copy(times))

    def catalogue(self) -> pa.Table | None:
        """Each known item's title and IMDb number. It may hold items nobody rated."""
        if self._catalogue_files:
            try:
                return catalogue.read_catalogue(self._catalogue_files)
            except InputError as error:  # the user did not name these files, so they are optional
                self._catalogue_notes = [f"Titles are left out. {error}"]
        return catalogue.merged(self._titles) if self._titles else None

    def converted(self, raw: RawRows, times: TimeParser) -> pa.RecordBatch:
        """`raw` has the columns of `roles`, and perhaps the items' details after them."""
        cells = dict(zip([*self.roles, *self._details], raw.columns, strict=False))
        arrays = {role: self._ids(raw, cells[role], role) for role in ("user", "item")}
        if self.has_rating:
            column = self.roles["rating"]
            arrays["rating"] = numbers(raw, cells["rating"], column, self._options.decimal)
            raw.flag(as_mask(pc.is_inf(arrays["rating"])), lambda _: "the rating is infinite")
        if self.has_time:
            arrays["time"] = times.parse(raw, cells["time"])
        for field in cells.keys() - self.roles.keys():
            arrays[field] = texts(raw, cells[field], self._details[field])
        return pa.record_batch(arrays)

    def _ids(self, raw: RawRows, cells: pa.Array, role: str) -> pa.Array:
        ids = texts(raw, cells, self.roles[role])
        raw.require(ids, f"the {role} is empty")
        if raw.block is not None and '"' in raw.block.text:
            raw.flag(
                as_mask(pc.match_substring(ids, "\n")),
                lambda row: f"a stray quote runs the {role} {shown(ids[row])} over several lines",
            )
        return ids

    def _keep_titles(self, batch: pa.RecordBatch) -> None:
        """Repeated items are merged whenever the list triples, so memory follows the items."""
        self._titles.append(catalogue.merged([pa.table(batch.select(["item", *self._details]))]))
        if sum(map(len, self._titles)) > 3 * len(self._titles[0]):
            self._titles = [catalogue.merged(self._titles)]
