"""From a stream of ratings to a store: encode and spill, sort and filter, then cut into chunks."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, pairwise
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.blocks import rebatch, take
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.tasks import active_client, in_line
from dlsrank.datasets.filters import CodedRatings, Core, RowFilter, find_core
from dlsrank.datasets.options import IngestOptions
from dlsrank.datasets.sources import KnownRatings
from dlsrank.datasets.spread import RatingCounts, refuse_ambiguous_zeros
from dlsrank.datasets.vocabulary import Vocabulary
from dlsrank.errors import InputError
from dlsrank.hashing import text_keys
from dlsrank.progress import update
from dlsrank.readers.ratings import RatingsReader
from dlsrank.storage import paths
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.ratings import (
    RatingsStore,
    RatingsSummary,
    chunk_name,
    even_bounds,
    missing_times,
)
from dlsrank.storage.store import StoreWriter
from dlsrank.storage.workspace import scratch

Reader: TypeAlias = RatingsReader | KnownRatings
Item = TypeVar("Item")
BLOCK_ROWS, ROW_BYTES = 1_000_000, 24
CHUNK_RATINGS = 500_000
# Small data still gets a few chunks, so that a few workers have something to do.
FEW_CHUNKS, SMALL_CHUNK_RATINGS = 4, 20_000


def build_store(reader: Reader, writer: StoreWriter, options: IngestOptions) -> RatingsStore:
    _check_options(reader, options)
    with ExitStack() as stack:
        url = writer.part_url("spill")
        if not paths.is_local(url) and active_client() is None:  # no worker needs to see it
            url = f"{stack.enter_context(scratch())}/spill"
        rows, user_ids, item_ids, read_counts = _parsed(reader, options, f"{url}/read/rows")
        n_buckets = -(-2 * rows.size // BLOCK_ROWS)
        if rows.size <= BLOCK_ROWS:  # sending one block to a worker costs more than its work
            n_buckets = 1
            stack.enter_context(in_line())
        sizes = np.diff(even_bounds(read_counts, n_buckets))
        buckets = np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), sizes)
        update(f"sorting {rows.size:,} rows")
        rows, filtered = RowFilter(options, reader.time_problem).by_user(rows, buckets, url)
        least = (options.filters.min_user_ratings, options.filters.min_item_ratings)
        core = find_core(rows, (len(user_ids), len(item_ids)), least)
        items, n_ratings = core.item_counts > 0, int(core.user_counts.sum())
        dropped = _unread(reader) + filtered
        dropped["too few ratings a user or item"] = rows.size - n_ratings
        if not n_ratings:
            raise _nothing_left(reader.name, +dropped)
        if n_ratings < rows.size:
            rows = rows.map(_within, core.user_counts > 0, items)
        values, n_times, n_fractions = rows.reduce("summarise", _statistics)
        spread = values.spread(rows.map(_ratings))
        has_times = reader.time_problem is None and n_times > 0
        update(f"writing {n_ratings:,} ratings")
        first_users, parts = _write_users(writer, rows, buckets, user_ids, core, has_times)
        paths.remove(url)
    item_ids, counts = item_ids.filter(items), core.item_counts[items]
    described = _described(item_ids, reader.catalogue())
    writer.add("items", {**_identified("item", item_ids), "counts": counts, **described})
    summary = RatingsSummary(
        source=reader.name,
        columns=dict(reader.mapping),
        ratings=n_ratings,
        users=first_users[-1],
        items=len(item_ids),
        titles=int(np.count_nonzero(described.get("title", []))),
        implicit=not reader.has_rating,
        has_times=has_times,
        time_problem=reader.time_problem,
        **spread._asdict(),
        dropped=dict(+dropped),
        notes=list(reader.notes),
        whole_seconds=not n_fractions,
    )
    return RatingsStore(writer.commit({**summary.to_dict(), "first_users": first_users}, parts))


def _check_options(reader: Reader, options: IngestOptions) -> None:
    if options.filters.needs_times and not reader.has_time:
        raise missing_times(reader.name, reader.time_problem)
    by_rating = options.unrated is not None or options.filters.min_rating is not None
    if by_rating and not reader.has_rating:
        raise InputError(
            f"{reader.name} has no ratings for --min-rating or --unrated-value to act on. "
            "Name the column with --rating-column."
        )


def _parsed(
    reader: Reader, options: IngestOptions, url: str
) -> tuple[Dataset[CodedRatings], pa.Array, pa.Array, Integers]:
    """The rows in file order, the users' and the items' ids by code, and each user's row count."""
    users, items, counts, zeros = Vocabulary(), Vocabulary(), np.zeros(0, np.int64), 0

    def blocks() -> Iterator[CodedRatings]:
        nonlocal counts, zeros
        # Large tables, because encoding any table costs a pass over the ids seen so far.
        for table in _ahead(rebatch(reader.batches(), BLOCK_ROWS)):
            block = CodedRatings(
                users.encode(table["user"]),
                items.encode(table["item"]),
                np.asarray(table["rating"], float) if reader.has_rating else None,
                np.asarray(table["time"], float) if reader.has_time else None,
            )
            earlier, counts = counts, np.bincount(block.users, minlength=len(counts))
            counts[: len(earlier)] += earlier
            zeros += int(np.count_nonzero(block.ratings == 0))
            update(f"{counts.sum():,} rows read")
            yield block

    rows = Dataset.from_stream(blocks(), BLOCK_ROWS, url, BLOCK_ROWS * ROW_BYTES)
    if not rows.size:
        raise _nothing_left(reader.name, _unread(reader))
    if options.filters.needs_times and reader.time_problem:
        raise missing_times(reader.name, reader.time_problem)
    if options.unrated_value is None and not isinstance(reader, KnownRatings):
        refuse_ambiguous_zeros(rows.map(_ratings), zeros, reader.name)
    user_ids, user_codes = users.in_natural_order()
    item_ids, item_codes = items.in_natural_order()
    counts[user_codes] = counts.copy()
    return rows.map(_recoded, user_codes, item_codes), user_ids, item_ids, counts


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Make the next item in another thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(next, items, None)
        while (item := following.result()) is not None:
            following = thread.submit(next, items, None)
            yield item


def _unread(reader: Reader) -> Counter[str]:
    return +Counter({"empty rating": reader.skipped, "bad row": len(reader.bad_rows)})


def _recoded(rows: CodedRatings, user_codes: Integers, item_codes: Integers) -> CodedRatings:
    return rows._replace(users=user_codes[rows.users], items=item_codes[rows.items])


def _within(rows: CodedRatings, users: Booleans, items: Booleans) -> CodedRatings:
    return rows.where(users[rows.users] & items[rows.items])


def _ratings(rows: CodedRatings) -> Floats:
    return np.ones(len(rows.users)) if rows.ratings is None else rows.ratings


def _statistics(rows: CodedRatings) -> tuple[RatingCounts, int, int]:
    """The ratings' values, the number of times, and how many of those have a fraction."""
    times = np.empty(0) if rows.times is None else rows.times
    n_times, n_fractions = np.isfinite(times).sum(), (np.floor(times) < times).sum()
    return RatingCounts.of(_ratings(rows)), int(n_times), int(n_fractions)


def _write_users(
    writer: StoreWriter,
    rows: Dataset[CodedRatings],
    buckets: Integers,
    ids: pa.Array,
    core: Core,
    has_times: bool,
) -> tuple[list[int], list[Part]]:
    """Write the users with ratings, renumbered without gaps. Return chunk bounds and parts."""
    codes, items = np.flatnonzero(core.user_counts), core.item_counts > 0
    users, counts = _identified("user", ids.take(codes)), core.user_counts[codes]
    writer.add("users", {**users, "counts": counts})
    n_ratings = int(counts.sum())
    n_chunks = max(
        -(-n_ratings // CHUNK_RATINGS), min(FEW_CHUNKS, n_ratings // SMALL_CHUNK_RATINGS)
    )
    bounds, partitions, plans = even_bounds(counts, n_chunks), [], []
    for index, (first, stop) in enumerate(pairwise(bounds)):
        low, high = codes[first], codes[stop - 1]
        partitions.append(list(chain(*rows.partitions[buckets[low] : buckets[high] + 1])))
        arrays = {
            "user_ids": users["user_ids"][first:stop],
            "user_keys": users["keys"][first:stop],
            "offsets": np.concatenate([[0], np.cumsum(counts[first:stop])]),
        }
        plans.append((writer.part_url(chunk_name(index)), low, high, arrays))
    chunks = Dataset[CodedRatings](partitions)
    return bounds, chunks.apply("write chunk", _write_chunk, items, has_times, each=plans)


def _write_chunk(
    buckets: Dataset[CodedRatings],
    plan: tuple[str, int, int, dict[str, Array]],
    items: Booleans,
    has_times: bool,
) -> Part:
    url, low, high, arrays = plan
    rows = buckets.map(_of_users, low, high).read()
    item_codes = np.cumsum(items, dtype=np.int32) - 1
    arrays = arrays | {"items": item_codes[rows.items], "ratings": _ratings(rows)}
    return write_part(url, arrays | ({"times": np.asarray(rows.times)} if has_times else {}))


def _of_users(rows: CodedRatings, low: int, high: int) -> CodedRatings:
    return take(rows, slice(*np.searchsorted(rows.users, np.array([low, high + 1], np.int32))))


def _identified(role: str, ids: pa.Array) -> dict[str, Array]:
    return {f"{role}_ids": ids.to_numpy(zero_copy_only=False), "keys": text_keys(ids)}


def _described(item_ids: pa.Array, catalogue: pa.Table | None) -> dict[str, Array]:
    """Titles and IMDb ids by item code, empty where unknown."""
    if catalogue is None:
        return {}
    rows = catalogue.take(pc.index_in(item_ids, catalogue["item"]))
    return {
        name: rows[name].fill_null("").to_numpy()
        for name in ("title", "imdb")
        if name in rows.column_names and rows[name].null_count < len(rows)
    }


def _nothing_left(source: str, dropped: Counter[str]) -> InputError:
    if not dropped:
        return InputError(f"{source} holds no ratings. Check that it is the right file.")
    causes = ", ".join(f"{rows:,} ({cause})" for cause, rows in dropped.items())
    return InputError(
        f"No rating of {source} is left. Rows dropped: {causes}. Check the columns and filters."
    )
