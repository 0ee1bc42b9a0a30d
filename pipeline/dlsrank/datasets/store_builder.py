"""From a stream of ratings to a store: encode and spill, sort and filter, then cut into chunks."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array
from dlsrank.datasets.filters import Core, RowFilter
from dlsrank.datasets.options import IngestOptions
from dlsrank.datasets.shuffle import regathered
from dlsrank.datasets.sources import KnownRatings
from dlsrank.datasets.spill import BLOCK_ROWS, ROW, Spill, Vocabulary, by_user, open_spill
from dlsrank.datasets.spread import refuse_ambiguous_zeros, spread_of
from dlsrank.errors import InputError
from dlsrank.hashing import text_keys
from dlsrank.progress import update
from dlsrank.readers.ratings import RatingsReader
from dlsrank.storage import paths
from dlsrank.storage.ratings import (
    RatingsStore,
    RatingsSummary,
    chunk_name,
    even_bounds,
    missing_times,
)
from dlsrank.storage.store import StoreWriter

Reader: TypeAlias = RatingsReader | KnownRatings
Item = TypeVar("Item")
CHUNK_RATINGS = 500_000
# Small data still gets a few chunks, so that a few workers have something to do.
FEW_CHUNKS, SMALL_CHUNK_RATINGS = 4, 20_000


def build_store(reader: Reader, writer: StoreWriter, options: IngestOptions) -> RatingsStore:
    filters = options.filters
    _check_options(reader, options)
    with open_spill(writer.url if paths.is_local(writer.url) else None) as spill:
        user_ids, item_ids, dropped = _fill(spill, reader, options, writer.part_url("runs"))
        least = (filters.min_user_ratings, filters.min_item_ratings)
        core = Core(spill, (len(user_ids), len(item_ids)), least)
        n_ratings = int(core.user_counts.sum())
        dropped["too few ratings a user or item"] = spill.n_rows - n_ratings
        if not n_ratings:
            raise _nothing_left(reader.name, +dropped)

        def column(name: str) -> Iterator[Array]:
            return (rows[name] for rows in core.blocks(0, len(user_ids)))

        has_times = reader.time_problem is None and any(
            np.isfinite(times).any() for times in column("time")
        )
        whole_seconds = not any((np.floor(times) < times).any() for times in column("time"))
        spread = spread_of(lambda: column("rating"))
        first_users = _write_users(writer, core, user_ids.filter(core.users), has_times)
    item_ids = item_ids.filter(core.items)
    described = _described(item_ids, reader.catalogue())
    counts = core.item_counts[core.items]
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
        whole_seconds=whole_seconds,
    )
    return RatingsStore(writer.commit({**summary.to_dict(), "first_users": first_users}))


def _check_options(reader: Reader, options: IngestOptions) -> None:
    if options.filters.needs_times and not reader.has_time:
        raise missing_times(reader.name, reader.time_problem)
    by_rating = options.unrated is not None or options.filters.min_rating is not None
    if by_rating and not reader.has_rating:
        raise InputError(
            f"{reader.name} has no ratings for --min-rating or --unrated-value to act on. "
            "Name the column with --rating-column."
        )


def _fill(
    spill: Spill, reader: Reader, options: IngestOptions, runs_folder: str
) -> tuple[pa.Array, pa.Array, Counter[str]]:
    """Fill the spill with the rows that pass, in order. Return the ids by code, and the drops."""
    users, items = Vocabulary(), Vocabulary()
    # Large tables, because encoding any table costs a pass over the ids seen so far.
    for table in _ahead(regathered(reader.batches(), BLOCK_ROWS)):
        rows = np.empty(len(table), ROW)
        rows["user"], rows["item"] = users.encode(table["user"]), items.encode(table["item"])
        rows["rating"] = table["rating"].to_numpy() if reader.has_rating else 1.0
        rows["time"] = table["time"].to_numpy() if reader.has_time else np.nan
        spill.append(rows)
        update(f"{spill.n_rows:,} rows read")
    dropped = Counter({"empty rating": reader.skipped, "bad row": len(reader.bad_rows)})
    if not spill.n_rows:
        raise _nothing_left(reader.name, +dropped)
    if options.filters.needs_times and reader.time_problem:
        raise missing_times(reader.name, reader.time_problem)
    if options.unrated_value is None and not isinstance(reader, KnownRatings):
        refuse_ambiguous_zeros(
            lambda: (r["rating"] for r in spill.blocks()), spill.n_rows, reader.name
        )
    user_ids, user_codes = users.in_natural_order()
    item_ids, item_codes = items.in_natural_order()
    row_filter = RowFilter(options, reader.time_problem)
    for rows in _ahead(by_user(spill, user_codes, item_codes, runs_folder)):
        spill.append(row_filter.apply(rows))
        update(f"{spill.n_rows:,} rows sorted")
    return user_ids, item_ids, dropped + row_filter.dropped


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Make the next item in another thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(next, items, None)
        while (item := following.result()) is not None:
            following = thread.submit(next, items, None)
            yield item


def _write_users(writer: StoreWriter, core: Core, ids: pa.Array, has_times: bool) -> list[int]:
    """Write the users and their chunks, under codes without gaps. Return the chunks' bounds."""
    users, counts = _identified("user", ids), core.user_counts[core.users]
    writer.add("users", {**users, "counts": counts})
    n_ratings = int(counts.sum())
    n_chunks = max(
        -(-n_ratings // CHUNK_RATINGS), min(FEW_CHUNKS, n_ratings // SMALL_CHUNK_RATINGS)
    )
    bounds = even_bounds(counts, n_chunks)
    spilled_users = np.flatnonzero(core.users)
    item_codes = np.cumsum(core.items, dtype=np.int32) - 1

    def chunk(first: int, stop: int) -> dict[str, Array]:
        rows = np.concatenate(list(core.blocks(spilled_users[first], spilled_users[stop - 1] + 1)))
        arrays = {
            "user_ids": users["user_ids"][first:stop],
            "user_keys": users["keys"][first:stop],
            "offsets": np.concatenate([[0], np.cumsum(counts[first:stop])]),
            "items": item_codes[rows["item"]],
            "ratings": rows["rating"].copy(),
        }
        return arrays | ({"times": rows["time"].copy()} if has_times else {})

    for index, arrays in enumerate(_ahead(map(chunk, bounds, bounds[1:]))):
        writer.add(chunk_name(index), arrays)
        update(f"chunk {index + 1}/{len(bounds) - 1} written")
    return bounds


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
