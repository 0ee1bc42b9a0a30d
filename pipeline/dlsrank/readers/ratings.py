"""Ratings from any source, as batches of user, item, rating, time and kind of event."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.errors import InputError
from dlsrank.keywords import RatingsKeywords, with_keywords
from dlsrank.readers import catalogue
from dlsrank.readers.files.listing import find_files
from dlsrank.readers.formats.raw import BadRow, counted, listed, shown
from dlsrank.readers.options import RatingsOptions, parsed_conditions
from dlsrank.readers.schema import questions
from dlsrank.readers.schema.cells import texts
from dlsrank.readers.schema.convert import NO_ID, UNWANTED, convert
from dlsrank.readers.schema.inference import infer_schema, with_late_order
from dlsrank.readers.schema.roles import find_roles, item_details
from dlsrank.readers.schema.sample import LogSample
from dlsrank.readers.tables import RawReader, Source, TableReader, open_table, paths_of
from dlsrank.storage.log_schema import LogSchema

__all__ = ["RatingsOptions", "RatingsReader", "open_ratings"]

Result = TypeVar("Result")
_UNRATED = "empty rating"


class NoEventsError(InputError):
    """A log has a header, but no row with a user and an item."""


def open_ratings(
    source: Source, options: RatingsOptions | None = None, **keywords: Unpack[RatingsKeywords]
) -> "RatingsReader":
    """Find the ratings in a source and decide what its columns mean.

    Parameters
    ----------
    source : path, list of paths, dataframe or Arrow table
        A file, glob, folder, zip or URL in any format that the commands read, or ``"sample"``.
    options : RatingsOptions, optional
        How to read the source, where that cannot be told from it.
    **keywords
        Any field of `RatingsOptions`, such as ``user_column="Customer"`` or ``header=False``.

    Returns
    -------
    RatingsReader
        `mapping` gives the column of each role, and `batches` streams the rows as Arrow batches,
        with times in epoch seconds.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("mine.csv").write_text("Customer;Product;Stars\\n007;tea;4,5\\n")
    >>> next(open_ratings("mine.csv").batches()).to_pydict()
    {'user': ['007'], 'item': ['tea'], 'rating': [4.5]}
    """
    (options,) = with_keywords(keywords, options or RatingsOptions())
    return RatingsReader(ratings_table(source, options), options)


def ratings_table(source: Source, options: RatingsOptions) -> TableReader:
    if isinstance(source, str) and source == catalogue.SAMPLE:
        table = TableReader(source, [], options, catalogue.sample_ratings())
    elif paths := paths_of(source):
        table = TableReader(", ".join(paths), catalogue.ratings_files(find_files(paths)), options)
    else:
        table = open_table(source, options)
    if not table.has_header and options.header is None and options.names_a_column:
        table = TableReader(table.name, table.files, replace(options, header=True))
    return table


@dataclass
class _Pass:
    """One reading of a log or of a part, and what it met on the way."""

    schema: LogSchema
    details: dict[str, str]
    titles_until: float | None = None  # rows from this time on give no titles
    statuses: Sequence[str] = ()  # columns to watch for cancelled rows and the like
    has_undone: bool = False
    skipped: Counter[str] = field(default_factory=Counter)
    time_problem: str | None = None
    titles: list[pa.Table] = field(default_factory=list)

    def events(
        self, table: TableReader, blocks: RawReader | None, with_details: bool = False, **how: bool
    ) -> Iterator[pa.RecordBatch]:
        needed = self.schema.needed
        for raw in table.chunks([*needed, *self.details.values(), *self.statuses], blocks):
            batch = convert(raw, self.schema, **how)
            for column, cells in zip(self.statuses[::-1], raw.columns[::-1], strict=False):
                self.has_undone |= questions.marks_undone(column, cells.filter(raw.kept()))
            for (name, column), cells in zip(
                self.details.items(), raw.columns[len(needed) :], strict=False
            ):
                batch = batch.append_column(name, texts(raw, cells, column))
            batch = table.sift(raw, batch)
            self.skipped.update({cause: int(rows.sum()) for cause, rows in raw.skipped.items()})
            if "rating" in self.schema.roles:
                self.skipped[_UNRATED] += batch["rating"].null_count
            self.time_problem = self.time_problem or raw.time_problem
            if self.details:
                self._keep_titles(batch)
            yield batch if with_details else batch.select(self.schema.roles)

    def run(
        self,
        read: Callable[..., Any],
        table: TableReader,
        url: str,
        blocks: RawReader | None = None,
    ) -> tuple[Any, "_Pass"]:
        fresh = _Pass(self.schema, self.details, self.titles_until, self.statuses)
        return read(fresh.events(table, blocks, integers=True), url), fresh

    def titled(
        self,
        read: Callable[..., Result],
        table: TableReader,
        url: str,
        blocks: RawReader | None = None,
    ) -> Result:
        return read(_Pass(self.schema, self.details).events(table, blocks, with_details=True), url)

    def _keep_titles(self, batch: pa.RecordBatch) -> None:
        """Repeated items are merged whenever the list triples, so memory follows the items."""
        if self.titles_until is not None:
            batch = batch.filter(~(np.asarray(batch["time"], float) >= self.titles_until))
        self.titles.append(catalogue.merged([pa.table(batch.select(["item", *self.details]))]))
        if sum(map(len, self.titles)) > 3 * len(self.titles[0]):
            self.titles = [catalogue.merged(self.titles)]


def _joined(combine: Callable[..., Any], parts: Sequence[tuple[Any, _Pass]]) -> tuple[Any, _Pass]:
    results, passes = zip(*parts, strict=True)
    titles = [table for part in passes for table in part.titles]
    return combine(results), replace(
        passes[0],
        has_undone=any(part.has_undone for part in passes),
        skipped=sum((part.skipped for part in passes), Counter()),
        time_problem=next((part.time_problem for part in passes if part.time_problem), None),
        titles=[catalogue.merged(titles)] if titles else [],
    )


class RatingsReader:
    """`notes`, the counts, `time_problem` and `catalogue` are final once a pass has ended.

    A further batch is given the schema of its `log`.
    """

    def __init__(
        self, table: TableReader, options: RatingsOptions, log: LogSchema | None = None
    ) -> None:
        self.table, self.name, self._options, self._log = table, table.name, options, log
        where = [
            replace(condition, column=table.column(condition.column, "--where"))
            for condition in (*(log.where if log else ()), *parsed_conditions(options.where))
        ]
        self.sample = LogSample(table, where)
        self.role_columns, self.assumed_order = find_roles(self.sample, options)
        self.roles = {role: "+".join(columns) for role, columns in self.role_columns.items()}
        self.has_rating, self.has_time = "rating" in self.roles, "time" in self.roles
        self.mapping = {
            role: column if table.has_header else f"column {column}"
            for role, column in self.roles.items()
        }
        self._catalogue_files = catalogue.catalogue_files(table.files, options)
        self.lists_other_items = bool(self._catalogue_files) or options.items is not None
        is_beside = self._catalogue_files and options.items is None
        self._details = {} if is_beside else item_details(table, self.role_columns, options)
        self.sample.likely = [
            *LogSchema(self.role_columns, where=where).needed,
            *self._details.values(),
        ]
        self._catalogue_notes: list[str] = []
        self._pass = _Pass(LogSchema(), {})
        self._statuses: list[str] = []

    @cached_property
    def schema(self) -> LogSchema:
        """From the head, and from a pass over a whole column where the head leaves a doubt."""
        questions.ask(self.sample, self.role_columns, self._options)
        return infer_schema(self.sample, self.role_columns, self._options, self._log)

    def defer_statuses(self) -> None:
        """Settle the schema, and leave it to `read` to look for cancelled rows, saving a pass."""
        given = self.sample, self.role_columns, self._options
        self._statuses = questions.ask(*given, defer=True)
        self.schema = infer_schema(*given, self._log)

    @cached_property
    def fingerprint(self) -> str:
        return catalogue.fingerprint(self._catalogue_files, self._options, self.table.fingerprint)

    @property
    def bad_rows(self) -> list[BadRow]:
        return self.table.bad_rows

    @property
    def skipped(self) -> int:
        """The rows with an empty rating."""
        return self._pass.skipped[_UNRATED]

    @property
    def dropped(self) -> Counter[str]:
        """The rows that gave no rating, by cause."""
        causes = _UNRATED, UNWANTED, *NO_ID.values()
        counts = {cause: self._pass.skipped[cause] for cause in causes}
        return Counter(counts | {"bad row": len(self.bad_rows)})

    @property
    def time_problem(self) -> str | None:
        """Why the times could not be read, as a message for any job that needs them."""
        return self._pass.time_problem

    @property
    def notes(self) -> list[str]:
        notes = self.table.notes + self._catalogue_notes
        if self.assumed_order:
            order = ", ".join(f"{role} in {column}" for role, column in self.mapping.items())
            notes.append(
                f"The order of the columns is assumed: {order}. If that is wrong, pass "
                "--user-column, --item-column, --rating-column or --time-column."
            )
        used = {*self.schema.needed, *self._details.values()}
        if unused := [column for column in self.table.data_columns if column not in used]:
            notes.append(f"Columns not used: {listed(unused, 100)}")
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
        for batch in self.events(needs_ids=True):
            if self.has_rating and batch["rating"].null_count:
                batch = batch.filter(batch["rating"].is_valid())
            if len(batch):
                rows += len(batch)
                yield batch
        self.require_rows(rows + self.skipped)

    def events(self, needs_ids: bool = False) -> Iterator[pa.RecordBatch]:
        """The rows of a log: like `batches`, with a null for an empty rating.

        Rows with no user are skipped. So are a summed log's with no item, such as a visit's start.
        """
        self._pass = _Pass(self.schema, self._details)
        return self._pass.events(self.table, self.sample.all_blocks, needs_ids=needs_ids)

    def read_titled(
        self,
        url: str,
        read: Callable[[Iterator[pa.RecordBatch], str], Result],
        combine: Callable[[Sequence[Result]], Result],
    ) -> Result | None:
        """`read`, with the titles that the log itself gives. If it gives none, nothing is read."""
        from dlsrank.readers.partitions import read_in_pieces

        if not self._details:
            return None
        run = partial(_Pass(self.schema, self._details).titled, read)
        done = read_in_pieces(self.table, url, run, combine)
        return run(self.table, url, self.sample.all_blocks) if done is None else done

    def read(
        self,
        url: str,
        read: Callable[[Iterator[pa.RecordBatch], str], Result],
        combine: Callable[[Sequence[Result]], Result],
        titles_until: float | None = None,
    ) -> Result:
        """A pass in which `read` gets `events` and a name for its files, on the workers if large.

        Ids that the source holds as integers, or spells as such, may come as integers.
        """
        from dlsrank.readers.partitions import read_in_pieces  # Dask is slow to import

        run = partial(_Pass(self.schema, self._details, titles_until, self._statuses).run, read)
        columns, joined = [*self.schema.needed, *self._details.values()], partial(_joined, combine)
        done = read_in_pieces(
            self.table, url, run, joined, integers=True, columns=[*columns, *self._statuses]
        )
        result: Result
        result, self._pass = done or run(self.table, f"{url}-all", self.sample.all_blocks)
        if self._pass.has_undone:
            questions.ask(self.sample, self.role_columns, self._options)
        # Looking for late dates of another style takes a pass, so only a failed reading does it.
        if self.time_problem and (late := with_late_order(self.schema, self.sample)) != self.schema:
            self.schema = late
            return self.read(f"{url}-again", read, combine, titles_until)
        return result

    def ids_beside(self, column: str) -> Iterator[pa.RecordBatch]:
        """The user and the item of the rows that are kept, and another column as text."""
        for raw in self.table.raw_rows([*self.schema.needed, column]):
            ids = convert(raw, self.schema).select(["user", "item"])
            yield ids.append_column("other", texts(raw, raw.columns[-1], column)).filter(raw.kept())

    def require_rows(self, rows: int) -> None:
        """Refuse a source in which a pass has found this many rows, if none has a rating."""
        if rows and rows == self.skipped:
            raise InputError(
                f"Every rating in {self.name} is empty. If each row is a liked item, pass "
                "--rating-column none."
            )
        if rows:
            return
        for role in (role for role in ("item", "user") if self.dropped[NO_ID[role]]):
            raise NoEventsError(
                f"No row of {self.name} has a{'n' * (role == 'item')} {role} in column "
                f"{shown(self.roles[role])}. Choose another with --{role}-column."
            )
        if self.dropped[UNWANTED]:
            tests = " and ".join(map(str, self.schema.where))
            raise NoEventsError(f"No row of {self.name} has {tests}. Check --where.")
        raise NoEventsError(f"{self.name} holds no ratings. Check that it was saved whole.")

    def catalogue(self, found: list[pa.Table] | None = None) -> pa.Table | None:
        """What is known of each item. It may hold items that nobody has had.

        The titles in the log's own rows are those of the last pass, or any that were `found`.
        """
        found = self._pass.titles if found is None else found
        try:
            options = replace(self._options, item_column=self.roles["item"])
            self._catalogue_notes, ids = [], self._first_items() if self.lists_other_items else None
            note = self._catalogue_notes.append
            known = catalogue.read_catalogue(self._catalogue_files, options, ids, note)
        except InputError as error:
            if self._options.items is not None:
                raise
            # The user did not name these files, so they are optional.
            known, self._catalogue_notes = None, [f"Titles are left out. {error.message}"]
        if not found or (known and "title" in known.column_names):
            return known
        titles = catalogue.settled(catalogue.merged(found))
        if known is None:
            return titles
        known = catalogue.aligned(titles["item"].combine_chunks(), known, self._options)
        rows = pc.index_in(known["item"], titles["item"])
        return known.add_column(1, "title", titles["title"].take(rows))

    def _first_items(self) -> pa.Array:
        """They show which of a catalogue's columns holds its ids."""
        batches = (
            convert(raw, self.schema) for raw in self.sample.first_blocks(self.schema.needed)
        )
        return (
            pa.chunked_array([batch["item"] for batch in batches], pa.string()).unique().drop_null()
        )
