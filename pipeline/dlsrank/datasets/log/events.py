"""The pass over a log's source: its rows go to temporary files, and facts about them come back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Booleans
from dlsrank.blocks import byte_count, rebatch, take
from dlsrank.cluster.dataset import Chunk, Dataset, add
from dlsrank.cluster.tasks import combined
from dlsrank.datasets.log.buckets import as_numbers, as_text
from dlsrank.datasets.log.sources import Reader, Spread
from dlsrank.datasets.options import IngestOptions, epoch_seconds
from dlsrank.progress import update
from dlsrank.readers.ratings import RatingsReader
from dlsrank.readers.schema.cells import value_counts
from dlsrank.storage.events import narrowed
from dlsrank.storage.tally import RatingCounts

_SAMPLED_PER_BLOCK = 2000


class Events(NamedTuple):
    """A block of a log. Ids are as `as_numbers` leaves them, and kinds are text."""

    users: Any
    items: Any
    ratings: Array
    times: Array | None
    kinds: Any


class Log(NamedTuple):
    """`chunks` hold `Events` in the source's order, and `users` is the user of every so many."""

    chunks: list[Chunk]
    users: list[pa.Array]
    items: list[pa.Table]  # each "item", as text or else as numbers in order, and its "rows"
    kinds: Counter[str]
    texts: Counter[str]  # how many blocks have text for their "users", and for their "items"
    values: RatingCounts  # as they were written
    dropped: Counter[str]
    times: int  # how many are known
    fractions: int  # how many of those are not whole seconds
    n_bytes: int

    @property
    def item_rows(self) -> tuple[pa.Array, Array]:
        return as_text(self.items[0]["item"].combine_chunks()), np.asarray(self.items[0]["rows"])


def read_log(reader: Reader, options: IngestOptions, rows: int, url: str) -> Log:
    """In blocks of at most `rows` rows, which stay in memory if they are few."""
    spill = partial(_spilled, options, rows, f"{url}-all")
    if isinstance(reader, RatingsReader):
        return reader.read(url, spill, _joined, epoch_seconds(options.filters.until, "--until"))
    if isinstance(reader.events, Spread) and (batches := reader.events.batches).size > rows // 2:
        urls = (f"{url}-{index}" for index in range(len(batches.partitions)))
        tasks = batches.tasks("read rows", _of_partition, spill, each=urls)
        log: Log = combined("read rows", tasks, _joined, fan_in=8)
        return log
    return spill(reader.events(), f"{url}-all")


def _of_partition(batches: Dataset[pa.RecordBatch], url: str, spill: Callable[..., Log]) -> Log:
    return spill(batches.blocks(), url)


def _spilled(
    options: IngestOptions, rows: int, whole: str, batches: Iterable[pa.RecordBatch], url: str
) -> Log:
    """The first rows may stay in memory if `url` is that of the `whole` log, and not of a piece."""
    held = rows // 2 if url == whole else 0
    log = Log([], [], [], Counter(), Counter(), RatingCounts.of(np.empty(0)), Counter(), 0, 0, 0)
    read = 0
    for _, alike in groupby(_events(batches), _texts):
        for block in rebatch(alike, rows):
            update(f"{(read := read + len(block.users)):,} rows read")
            block, facts = _sifted(block, options, max(1, rows // _SAMPLED_PER_BLOCK))
            memory = np.inf if read <= held else 0
            chunks = Dataset.from_stream([block], rows, f"{url}-{read}", memory).chunks
            log = _joined([log, facts._replace(chunks=chunks)])
    return log


def _events(batches: Iterable[pa.RecordBatch]) -> Iterator[Events]:
    """Once a column of ids has had text it stays text, so that few blocks end early."""
    texts: list[str] = []
    for batch in filter(len, batches):
        cells = dict(zip(batch.schema.names, batch.columns, strict=True))
        users, items = (
            (as_text if f"{role}s" in texts else as_numbers)(cells[role])
            for role in ("user", "item")
        )
        ratings = np.asarray(cells["rating"], float) if "rating" in cells else np.ones(len(batch))
        times = narrowed(np.asarray(cells["time"], float)) if "time" in cells else None
        ratings = narrowed(ratings + 0.0)  # -0 becomes 0
        texts = _texts(block := Events(users, items, ratings, times, cells.get("event")))
        yield block


def _texts(block: Events) -> list[str]:
    return [name for name in ("users", "items") if isinstance(getattr(block, name), pa.Array)]


def _sifted(block: Events, options: IngestOptions, step: int) -> tuple[Events, Log]:
    """Apply the rules that need only the row itself."""
    filters, dropped = options.filters, Counter[str]()

    def times() -> Array:
        return np.asarray(block.times, float)

    def only_seen(rows: Booleans, cause: str) -> Events:
        dropped[cause] += int(np.count_nonzero(rows & ~np.isnan(block.ratings)))
        return block._replace(ratings=np.where(rows, np.nan, block.ratings.astype(float)))

    if filters.until is not None:  # the future leaves no trace
        is_late = times() >= filters.until if filters.keeps_undated else ~(times() < filters.until)
        block = only_seen(is_late, "outside the dates")
        block = take(block, np.flatnonzero(~(times() >= filters.until)))
    values = RatingCounts.of(block.ratings)
    if options.unrated is not None:
        block = only_seen(block.ratings.astype(float) == options.unrated, "not rated")
    if filters.since is not None:
        block = only_seen(~(times() >= filters.since), "outside the dates")
    kinds = Counter[str]()
    if block.kinds is not None:
        kinds = value_counts(block.kinds)
    n_times, n_fractions = 0 if block.times is None else len(block.times), 0
    if block.times is not None and block.times.dtype.kind == "f":
        n_times = int(np.isfinite(block.times).sum())
        n_fractions = int((np.floor(block.times) < block.times).sum())
    users = as_text(block.users.take(np.arange(0, len(block.users), step)))
    if isinstance(block.items, pa.Array):
        ids, rows = pc.value_counts(block.items).flatten()
    else:
        ids, rows = np.unique(block.items, return_counts=True)
    items, texts = pa.table({"item": ids, "rows": rows}), Counter(_texts(block))
    sizes = n_times, n_fractions, byte_count(block)
    return block, Log([], [users], [items], kinds, texts, values, dropped, *sizes)


def _joined(logs: Sequence[Log]) -> Log:
    log: Log = add(logs)
    if len(log.items) < 2:
        return log
    if not log.texts["items"]:  # merging sorted runs is several times quicker than hashing
        ids, rows = map(np.asarray, pa.concat_tables(log.items).columns)
        ids = ids[order := np.argsort(ids, kind="stable")]
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        counted = {"item": ids[starts], "rows": np.add.reduceat(rows[order], starts)}
        return log._replace(items=[pa.table(counted)])
    tables = (table.set_column(0, "item", as_text(table["item"])) for table in log.items)
    items = pa.concat_tables(tables).group_by("item", use_threads=False)
    summed = items.aggregate([("rows", "sum")]).select(["item", "rows_sum"])
    # Arrow gives many slices of one buffer, and would pickle the whole buffer with each.
    return log._replace(items=[summed.rename_columns(["item", "rows"]).combine_chunks()])
