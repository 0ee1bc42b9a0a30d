"""Ratings from any source, as batches of user, item, rating, time and kind of event."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.keywords import RatingsKeywords, with_keywords
from dlsrank.readers import catalogue
from dlsrank.readers.files.listing import find_files
from dlsrank.readers.formats.raw import BadRow, RawRows, counted, shown
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.schema.cells import as_mask, numbers, texts
from dlsrank.readers.schema.roles import find_roles, item_details, repeats_of
from dlsrank.readers.schema.times import TimeParser
from dlsrank.readers.tables import Source, TableReader, open_table, paths_of

if TYPE_CHECKING:
    from dlsrank.cluster.dataset import Dataset

__all__ = ["RatingsOptions", "RatingsReader", "open_ratings"]

Result = TypeVar("Result")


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


class _Pass(NamedTuple):
    """What became of some rows, and what their readers found."""

    result: Any
    skipped: int
    lacking: Counter[str]
    times: list[TimeParser]
    titles: list[pa.Table]


class RatingsReader:
    """`notes`, the counts, `time_problem` and `catalogue` are final once a pass has ended."""

    def __init__(self, table: TableReader, options: RatingsOptions) -> None:
        self._table, self._options, self.name = table, options, table.name
        self.roles, self.assumed_order = find_roles(table, options)
        self.has_rating, self.has_time = "rating" in self.roles, "time" in self.roles
        self.repeats = repeats_of(self.roles, options)
        self.mapping = {
            role: column if table.has_header else f"column {column}"
            for role, column in self.roles.items()
        }
        self._catalogue_files = catalogue.catalogue_files(table.files, options)
        self.lists_other_items = bool(self._catalogue_files) or options.items is not None
        is_beside = self._catalogue_files and options.items is None
        self._details = {} if is_beside else item_details(table, self.roles, options)
        self._catalogue_notes: list[str] = []
        self._keeps_integers = False
        self.titles_until: float | None = None  # rows from this time on give no titles
        self._start_pass()

    def _start_pass(self, times: TimeParser | None = None) -> None:
        self.skipped = 0  # rows with an empty rating
        self.lacking = Counter[str]()  # rows with no "user", and others with no "item"
        self._times = times or TimeParser(self._options.time_format, self._options.day_first)
        self._titles: list[pa.Table] = []

    @cached_property
    def fingerprint(self) -> str:
        return catalogue.fingerprint(self._catalogue_files, self._options, self._table.fingerprint)

    @property
    def bad_rows(self) -> list[BadRow]:
        return self._table.bad_rows

    @property
    def time_problem(self) -> str | None:
        """Why the times could not be read, as a message for any job that needs them."""
        return self._times.problem

    @property
    def day_first(self) -> bool | None:
        return self._times.day_first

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
        """In file order: user, item and event as strings, rating and epoch seconds as float64.

        Rows with an empty rating are skipped. Unlike in `events`, a row that lacks an id is bad.
        """
        rows = 0
        for batch in self._pass(None, needs_ids=True):
            if self.has_rating and batch["rating"].null_count:
                batch = batch.filter(batch["rating"].is_valid())
            if len(batch):
                rows += len(batch)
                yield batch
        self.require_rows(rows + self.skipped)

    def events(self) -> Iterator[pa.RecordBatch]:
        """The rows of a log: like `batches`, with a null for an empty rating.

        Rows with no user are skipped. So are a summed log's with no item, such as a visit's start.
        """
        return self._pass(None)

    def in_pieces(
        self,
        url: str,
        read: Callable[[Iterator[pa.RecordBatch], str], Result],
        combine: Callable[[Sequence[Result]], Result],
    ) -> Result | None:
        """`partitions.read_in_pieces` for `events`. It counts as a pass, unless it gives `None`.

        Ids that the source holds as integers, or spells as such, may come as integers.
        """
        from dlsrank.readers.partitions import read_in_pieces  # Dask is slow to import

        done = read_in_pieces(
            self._table,
            url,
            partial(self._read_piece, read),
            partial(_joined, combine),
            lambda: next(filter(len, self.events()), None),
            integers=True,
        )
        # What one piece learns of the times, and the head did not show, holds for all later ones.
        if done is None or not all(map(self._times.agrees_with, done.times)):
            return None
        self._times = next((own for own in done.times if own.problem), self._times)
        self.skipped, self.lacking, self._titles = done.skipped, done.lacking, done.titles
        result: Result = done.result
        return result

    def _read_piece(self, read: Callable[..., Any], table: TableReader, url: str) -> _Pass:
        own = copy(self)
        own._table, own._keeps_integers = table, True
        result = read(own._pass(copy(self._times)), url)
        return _Pass(result, own.skipped, own.lacking, [own._times], own._titles)

    def _pass(self, times: TimeParser | None, needs_ids: bool = False) -> Iterator[pa.RecordBatch]:
        self._start_pass(times)
        for raw in self._table.chunks([*self.roles.values(), *self._details.values()]):
            batch = self._table.sift(raw, self.converted(raw, self._times, needs_ids))
            for role, rows in raw.lacking.items():
                self.lacking[role] += int(
                    np.isin(raw.lines[rows], [*raw.faults], invert=True).sum()
                )
            self.skipped += batch["rating"].null_count if self.has_rating else 0
            if self._details:
                self._keep_titles(batch)
            yield batch.select(list(self.roles))

    def require_rows(self, rows: int) -> None:
        """Refuse a source in which a pass has found this many rows, if none has a rating."""
        if rows and rows == self.skipped:
            raise InputError(
                f"Every rating in {self.name} is empty. If each row is a liked item, pass "
                "--rating-column none."
            )
        if not rows and self.lacking.total():
            role = "item" if self.lacking["item"] else "user"
            raise InputError(
                f"No row of {self.name} has a{'n' * (role == 'item')} {role} in column "
                f"{shown(self.roles[role])}. Choose another with --{role}-column."
            )
        if not rows:
            raise InputError(f"{self.name} holds no ratings. Check that it was saved whole.")

    def dataset(self) -> "Dataset[pa.Table]":
        """The rows of `events`, lazily, in partitions that workers read.

        An unreadable time is an error here, as there is no summary in which to report it.
        """
        from dlsrank.readers.partitions import partitioned  # Dask is slow to import

        rows = 0
        for batch in self.events():  # the head shows how times are written
            if (rows := rows + len(batch)) > self.skipped:
                break
        self.require_rows(rows)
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
        """What is known of each item. It may hold items that nobody has had."""
        try:
            options = replace(self._options, item_column=self.roles["item"])
            head, self._catalogue_notes = self._table.head([self.roles["item"]]), []
            ids = texts(head, head.columns[0], self.roles["item"]).unique().drop_null()
            note = self._catalogue_notes.append
            listed = catalogue.read_catalogue(self._catalogue_files, options, ids, note)
        except InputError as error:
            if self._options.items is not None:
                raise
            # The user did not name these files, so they are optional.
            listed, self._catalogue_notes = None, [f"Titles are left out. {error}"]
        if not self._titles or (listed and "title" in listed.column_names):
            return listed
        titles = catalogue.settled(catalogue.merged(self._titles))
        if listed is None:
            return titles
        listed = catalogue.aligned(titles["item"].combine_chunks(), listed, self._options)
        rows = pc.index_in(listed["item"], titles["item"])
        return listed.add_column(1, "title", titles["title"].take(rows))

    def converted(self, raw: RawRows, times: TimeParser, needs_ids: bool = False) -> pa.RecordBatch:
        """`raw` has the columns of `roles`, and perhaps the items' details after them."""
        cells = dict(zip([*self.roles, *self._details], raw.columns, strict=False))
        named: list[str] = [role for role in ("user", "item", "event") if role in cells]
        arrays = {role: self._ids(raw, cells[role], role) for role in named}
        optional = [] if needs_ids else named[: 2 if self.repeats == "sum" else 1]
        for role in named:
            if role in optional:
                raw.allow(arrays[role], role)
            else:
                raw.require(arrays[role], f"the {role} is empty")
        if self.has_rating:
            column = self.roles["rating"]
            arrays["rating"] = numbers(raw, cells["rating"], column, self._options.decimal)
            raw.flag(as_mask(pc.is_inf(arrays["rating"])), lambda _: "the rating is infinite")
            if "event" in cells:  # a view has no quantity, and counts once
                arrays["rating"] = arrays["rating"].fill_null(1.0)
        if self.has_time:
            arrays["time"] = times.parse(raw, cells["time"])
        for field in cells.keys() - self.roles.keys():
            arrays[field] = texts(raw, cells[field], self._details[field])
        return pa.record_batch({name: arrays[name] for name in cells})

    def _ids(self, raw: RawRows, cells: pa.Array, role: str) -> pa.Array:
        if self._keeps_integers and role != "event" and pa.types.is_integer(cells.type):
            return cells
        ids = texts(raw, cells, self.roles[role])
        if raw.block is not None and '"' in raw.block.text:
            raw.flag(
                as_mask(pc.match_substring(ids, "\n")),
                lambda row: f"a stray quote runs the {role} {shown(ids[row])} over several lines",
            )
        return ids

    def _keep_titles(self, batch: pa.RecordBatch) -> None:
        """Repeated items are merged whenever the list triples, so memory follows the items."""
        if self.titles_until is not None:
            batch = batch.filter(~(np.asarray(batch["time"], float) >= self.titles_until))
        self._titles.append(catalogue.merged([pa.table(batch.select(["item", *self._details]))]))
        if sum(map(len, self._titles)) > 3 * len(self._titles[0]):
            self._titles = [catalogue.merged(self._titles)]


def _joined(combine: Callable[[Sequence[Any]], Any], passes: Sequence[_Pass]) -> _Pass:
    titles = [table for own in passes for table in own.titles]
    return _Pass(
        combine([own.result for own in passes]),
        sum(own.skipped for own in passes),
        sum((own.lacking for own in passes), Counter()),
        [times for own in passes for times in own.times],
        [catalogue.merged(titles)] if titles else [],
    )
