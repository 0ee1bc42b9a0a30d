"""Lists, truth and training ratings as rows of one kind, to be brought together by user.

All ids are `respelled`, so that equal ids have equal text.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.blocks import rebatch
from dlsrank.cluster.dataset import Chunk, Dataset
from dlsrank.datasets.options import Filters, IngestOptions
from dlsrank.errors import InputError
from dlsrank.evaluation import partitions
from dlsrank.ids import respelled
from dlsrank.readers.files import limits
from dlsrank.readers.formats.raw import RawRows, shown
from dlsrank.readers.formats.trec import Qrels, open_qrels
from dlsrank.readers.lists import ListColumns, ListFile
from dlsrank.readers.options import RatingsOptions, parsed_conditions
from dlsrank.readers.partitions import read_in_pieces, spilled_in_pieces
from dlsrank.readers.ratings import open_ratings, ratings_table
from dlsrank.readers.schema.convert import convert
from dlsrank.readers.schema.names import same_column
from dlsrank.readers.tables import TableReader
from dlsrank.storage.log_schema import LogSchema

if TYPE_CHECKING:
    from dlsrank.storage.ratings import RatingsStore

# A row's `source` is one of these, or the number of its file of lists.
TRUE, SEEN, SLICED = -1, -2, -3
SCHEMA = pa.schema(
    {"source": pa.int16(), "user": pa.string(), "item": pa.string(), "value": pa.float64()}
)
_OF_SPLIT = {"user", "item", "rating", "count", "time", "title"}  # the columns that `split` writes


class Truth(NamedTuple):
    """Either `qrels` or a `store` of ratings, with its two columns of ids and some of those ids.

    `schema` tells which rows of the qrels count.
    """

    qrels: Qrels | None
    store: "RatingsStore | None"
    names: Sequence[str]
    ids: Sequence[pa.Array]
    schema: LogSchema = LogSchema()

    @classmethod
    def open(cls, source: Any, reading: IngestOptions, beside_run: bool, url: str) -> Self:
        """If column options are given, read ratings, not qrels."""
        read = reading.read
        is_named = read.user_column or read.item_column or read.rating_column
        if not is_named and (qrels := open_qrels(source, read, beside_run)):
            if reading.filters != Filters():
                raise InputError(f"{qrels.reader.name} holds qrels, which take no filters.")
            head = next(qrels.reader.batches(text=[qrels.query, qrels.document]), None)
            if head is None:
                raise InputError(f"{qrels.reader.name} has no rows. Check that it was saved whole.")
            where = [
                replace(condition, column=qrels.reader.column(condition.column, "--where"))
                for condition in parsed_conditions(read.where)
            ]
            roles = {"user": [qrels.query], "item": [qrels.document]}
            schema = LogSchema(roles, where=where, missing_ids=list(read.missing_id or ()))
            ids = [cells.unique() for cells in head.columns]
            return cls(qrels, None, head.schema.names, ids, schema)
        store = ratings_store(source, url, reading)
        names = [store.summary.columns.get(role, role) for role in ("user", "item")]
        return cls(None, store, names, [store.user_ids(), store.item_ids()])

    def rows(self, url: str) -> Dataset[pa.Table]:
        if self.store is not None:
            return rating_rows(TRUE, self.store)
        assert self.qrels is not None
        reader, *_, grade = self.qrels
        return _read_rows(reader, [grade], partial(_graded, self.schema, grade), url)


def readings(reading: IngestOptions, truth: Any, train: Any) -> tuple[IngestOptions, IngestOptions]:
    """How to read the truth and the training ratings, of which one may be raw and one prepared."""
    if train is None:
        return reading, reading
    return (
        replace(reading, read=_fitted(reading.read, truth, train)),
        replace(reading, read=_fitted(reading.read, train, truth), filters=Filters()),
    )


def _fitted(read: RatingsOptions, source: Any, other: Any) -> RatingsOptions:
    """Without the options that fit only the `other`. Any that fit neither stay, to be refused."""
    if _is_store(other):
        return read
    if _is_store(source):
        kept = ("items", "items_id_column", "title_column") if read.items is not None else ()
        return RatingsOptions(repeats=read.repeats, **{name: getattr(read, name) for name in kept})
    if not (read.where or read.columns or read.event_weights):
        return read
    columns, others = _columns(source, read), _columns(other, read)

    def is_for_other(given: str) -> bool:
        return _has(others, given) and not _has(columns, given)

    tests = zip(read.where or (), parsed_conditions(read.where), strict=True)
    changed: dict[str, Any] = {"where": [t for t, test in tests if not is_for_other(test.column)]}
    for role, given in read.columns.items():
        # A guessed column could hold other ids, so only those that dlsrank writes are taken.
        if is_for_other(given) and (role in columns or role not in ("user", "item")):
            changed[f"{role}_column"] = None
    if "time_column" in changed:
        changed["time_format"] = None
    if {*columns} <= _OF_SPLIT and not {*others} <= _OF_SPLIT:  # its events are weighed already
        changed["event_weights"] = None
    return replace(read, **changed)


def _is_store(source: Any) -> bool:
    from dlsrank.datasets.log.sources import existing_store  # slow to import

    return existing_store(source, RatingsOptions()) is not None


def _columns(source: Any, read: RatingsOptions) -> Sequence[str]:
    with suppress(InputError):  # the reader will say so
        return ratings_table(source, read).columns
    return []


def _has(columns: Sequence[str], given: str) -> bool:
    """Whether these columns have one that is given by name or position, or all of "a+b"."""
    known = [*columns, *map(str, range(1, len(columns) + 1))]
    return any(all(same_column(known, n) for n in names) for names in ([given], given.split("+")))


def ratings_store(source: Any, url: str, reading: IngestOptions) -> "RatingsStore":
    from dlsrank.datasets.ingest import as_store  # slow to import, and qrels do without it

    return as_store(source, url, reading)


def by_user(
    files: Sequence[ListFile], others: Sequence[Dataset[pa.Table]], url: str
) -> Dataset[pa.Table]:
    """The lists and the other rows, in partitions that each hold all rows of some users.

    A large text file goes straight to the buckets as it is read, which saves writing it twice.
    """
    large = {source: size for source, file in enumerate(files) if (size := _large_size(file))}
    parts = [
        _list_rows(source, file.reader, file.columns, f"{url}/lists-{source}")
        for source, file in enumerate(files)
        if source not in large
    ]
    rows = Dataset.from_chunks(chunk for part in (*others, *parts) for chunk in part.chunks)
    count = partitions.chunks_for(2 * (rows.size + sum(large.values())))  # two ids double a row
    count = max(count, 2) if large else count  # one bucket would keep its rows in memory
    buckets = [_shuffled(rows, count, f"{url}/users")]
    for source in large:
        reader, columns, *_ = files[source]
        scatter, folder = partial(_scattered, source, columns, count), f"{url}/lists-{source}"
        settle = partial(reader.date_forms, columns.order)
        parallel = read_in_pieces(reader, folder, scatter, _joined, settle)
        buckets.append(parallel or scatter(reader, folder))
    return _joined(buckets).nonempty()


def _large_size(file: ListFile) -> int:
    """About how many rows plain text has, if it is large and the workers can read it. Else 0."""
    reader, columns, *_ = file
    size = sum(part.size or 0 for part in reader.files)
    is_plain = reader.is_delimited and columns.order and not columns.nested
    if not is_plain or size <= limits.PARTITION_BLOCKS * limits.BLOCK_BYTES:
        return 0
    if any(part.member or part.compression_ratio() for part in reader.files):
        return 0
    head = reader.head([columns.user])
    return size * len(head.lines) // len(head.block.text) if head.block else 0


def _shuffled(rows: Dataset[pa.Table], count: int, url: str) -> Dataset[pa.Table]:
    return rows.shuffle("shuffle users", partial(partitions.bucket_of, "user", count), count, url)


def _scattered(
    source: int, columns: ListColumns, count: int, reader: TableReader, url: str
) -> Dataset[pa.Table]:
    tables = rebatch(_listed(source, columns, reader), partitions.CHUNK_ROWS)
    shuffled = (
        _shuffled(Dataset.in_memory([table]), count, f"{url}-{number}")
        for number, table in enumerate(tables)
    )
    return _joined([Dataset([[]] * count), *shuffled])


def _joined(parts: Sequence[Dataset[pa.Table]]) -> Dataset[pa.Table]:
    """Datasets with the same buckets, as one."""
    buckets = zip(*(part.partitions for part in parts), strict=True)
    return Dataset([[*chain(*chunks)] for chunks in buckets])


def _list_rows(
    source: int, reader: TableReader, columns: ListColumns, url: str
) -> Dataset[pa.Table]:
    order = [] if columns.nested else columns.order
    return _read_rows(reader, order, partial(_listed, source, columns), url)


def _read_rows(
    reader: TableReader,
    order: list[str],
    read: Callable[[TableReader], Iterator[pa.Table]],
    url: str,
) -> Dataset[pa.Table]:
    """The workers read a large file, if it has columns that give the `order` of its rows."""
    rows = spilled_in_pieces(reader, order, read, partitions.CHUNK_ROWS, url) if order else None
    return partitions.gathered(read(reader), url) if rows is None else rows


def rating_rows(
    source: int, store: "RatingsStore", among: pa.Array | None = None
) -> Dataset[pa.Table]:
    """A row per user and item, lazily, and only for the users `among` some if those are given."""
    users, items = respelled(store.user_ids()), respelled(store.item_ids())
    if among is not None:
        users = pc.if_else(pc.is_in(users, respelled(among)), users, None)
    counts, bounds, chunks = store.user_counts(), store.first_users, []
    for index in range(store.n_chunks):
        codes = np.arange(bounds[index], bounds[index + 1])
        step = partial(_rated, source, store.summed, users.take(codes), items)
        chunks.append(Chunk(partial(store.events, index), int(counts[codes].sum()), (step,)))
    return Dataset.from_chunks(chunks)


def slice_rows(
    column: str, given: Any, truth: Truth, files: Sequence[ListFile], read: Any, url: str
) -> tuple[Dataset[pa.Table], Literal["rows", "users"]]:
    """The `slice` of each row of the truth, or else of each user in the first lists with one."""
    if truth.qrels:
        if name := same_column(truth.qrels.reader.columns, column):
            batches = truth.qrels.reader.batches(text=[*truth.schema.needed, name])
            return partitions.gathered(_sliced(_kept(batches, truth.schema)), url), "rows"
    else:
        with suppress(InputError):  # a store has no other columns
            log = open_ratings(given, read)
            if name := same_column(log.table.columns, column):
                return partitions.gathered(_sliced(log.ids_beside(name)), url), "rows"
    for reader, columns, *_ in files:
        if name := same_column(reader.columns, column):
            batches = reader.batches(text=[columns.user, name])
            return partitions.gathered(_sliced(batches), url), "users"
    raise InputError(f"--slice {shown(column)} is a column of neither the truth nor the lists.")


def _listed(source: int, columns: ListColumns, reader: TableReader) -> Iterator[pa.Table]:
    for users, items, values in (table.columns for table in columns.tables(reader)):
        yield _rows(source, respelled(users), respelled(items), values)


def _graded(schema: LogSchema, grade: str, reader: TableReader) -> Iterator[pa.Table]:
    batches = reader.batches([grade], schema.needed, required=[grade, *schema.needed[:2]])
    graded = (batch.select([*range(1, batch.num_columns), 0]) for batch in batches)
    for users, items, grades in (batch.columns for batch in _kept(graded, schema)):
        yield _rows(TRUE, respelled(users), respelled(items), grades)


def _kept(batches: Iterable[pa.RecordBatch], schema: LogSchema) -> Iterator[pa.RecordBatch]:
    """The ids and the last column of the qrels that count. Batches start with `schema.needed`."""
    for batch in batches:
        if schema.where or schema.missing_ids:
            convert(raw := RawRows("the qrels", batch.columns, np.arange(len(batch))), schema)
            batch = batch.filter(raw.kept())
        if len(batch):
            yield batch.select([0, 1, batch.num_columns - 1])


def _rated(
    source: int, summed: bool, users: pa.Array, items: pa.Array, events: Any
) -> Iterator[pa.Table]:
    pairs = (events if source == SEEN else events.rated()).merged(summed)
    pairs = pairs.take(np.asarray(users.is_valid()).repeat(pairs.counts))
    ids = users.take(pairs.users - pairs.first_user), items.take(pairs.items)
    yield _rows(source, *ids, pairs.ratings)


def _sliced(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    for batch in batches:
        users, *items, values = batch.filter(batch[0].is_valid()).columns
        items = items[0].fill_null("") if items else pa.repeat("", len(users))
        rows = _rows(SLICED, respelled(users), respelled(items), np.zeros(len(users)))
        yield rows.append_column("slice", values.fill_null(""))


def _rows(source: int, users: Any, items: Any, values: Any) -> pa.Table:
    return pa.table([np.full(len(users), source, np.int16), users, items, values], schema=SCHEMA)
