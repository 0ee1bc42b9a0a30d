"""From a log to a store: read and spill, sort by user and filter, then cut into chunks.

Each step is a set of tasks. Users go to buckets by ranges of their ids, so each bucket numbers its
own, and the calling process handles only lists of distinct ids.
"""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.cluster.dataset import Dataset, add
from dlsrank.cluster.placement import placed
from dlsrank.cluster.tasks import active_client, combined, shared
from dlsrank.datasets.log.buckets import as_text, natural_codes, places_among
from dlsrank.datasets.log.events import Events, Log, read_log
from dlsrank.datasets.log.filters import RowFilter, find_core, rated_pairs, sorted_by_user
from dlsrank.datasets.log.parts import commit, write_ids
from dlsrank.datasets.log.sources import KnownRatings, Reader
from dlsrank.datasets.log.values import (
    event_weights,
    refuse_placeholder,
    refuse_repeats,
    refuse_sentinel,
    weighed,
)
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.hashing import text_keys
from dlsrank.ids import natural_order
from dlsrank.progress import update
from dlsrank.readers.catalogue import aligned
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.schema.convert import NO_ID
from dlsrank.storage import paths
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.parts import Part, write_part
from dlsrank.storage.ratings import (
    Layout,
    RatingsStore,
    RatingsSummary,
    chunk_arrays,
    chunk_name,
    even_bounds,
    missing_times,
)
from dlsrank.storage.store import StoreWriter
from dlsrank.storage.tally import Tally
from dlsrank.storage.workspace import scratch

BLOCK_ROWS = 1_000_000
CHUNK_RATINGS = 500_000
# Small data still gets a few chunks, so that a few workers have something to do.
FEW_CHUNKS, SMALL_CHUNK_RATINGS = 4, 20_000
# Each block leaves a piece in each bucket. Past this many buckets, they grow instead.
MANY_BUCKETS = 64
_TOO_FEW = "too few ratings a user or item"


class Users(NamedTuple):
    """Some users in natural order, with the number of each one's rows and `RowFilter`'s counts."""

    ids: pa.Array
    keys: Array
    rows: Integers
    counts: Counter[str]


def build_store(
    reader: Reader, writer: StoreWriter, options: IngestOptions, is_batch: bool = False
) -> RatingsStore:
    """A user or an item with no rating stays, to show what was seen, unless a filter drops it.

    A batch that is to be appended keeps all, and its catalogue need not list any of its own items.
    """
    if not isinstance(reader, KnownRatings):
        reader.defer_statuses()
    _check_options(reader, options)
    with ExitStack() as stack:
        url = writer.part_url("spill")
        if not paths.is_local(url) and active_client() is None:  # no worker needs to see it
            url = f"{stack.enter_context(scratch())}/spill"
        log = read_log(reader, options, 2 * BLOCK_ROWS, f"{url}/read/rows")
        summary = _first_summary(reader, options, log)
        item_ids = log.item_rows[0].take(natural_order(log.item_rows[0]))
        if (catalogue := reader.catalogue()) is not None:
            catalogue = aligned(item_ids, catalogue, RatingsOptions() if is_batch else options.read)
        stack.enter_context(placed(parallel=sum(chunk.size for chunk in log.chunks) > BLOCK_ROWS))
        rows, users = _sorted(log, item_ids, reader, options, summary, url)
        _check_repeats(reader, users.counts)
        if not isinstance(reader, KnownRatings):
            counted = {"user": (users.ids, users.rows), "item": log.item_rows}
            refuse_placeholder(counted, summary.schema, reader.name, is_whole=not is_batch)
        dropped = Counter(summary.dropped) + Counter({"under --min-rating": users.counts["under"]})
        kept = np.ones(len(users.ids), bool), np.ones(len(item_ids), bool)
        least = options.filters.min_user_ratings, options.filters.min_item_ratings
        is_narrowed = max(least) > 1 or options.filters.since is not None
        drops_items = is_narrowed or options.filters.min_rating is not None
        if max(least) > 1 or (users.counts["seen"] and drops_items and not is_batch):
            core = find_core(rows.map(rated_pairs), (len(users.ids), len(item_ids)), least)
            kept = core.user_counts > 0 if is_narrowed else kept[0], core.item_counts > 0
        may_be_unrated = is_batch and not options.filters.needs_times  # it shows what was seen
        if not (users.counts["rated"] or may_be_unrated) or not kept[0].any():
            raise _nothing_left(reader.name, dropped + Counter({_TOO_FEW: users.counts["rated"]}))
        summary = replace(summary, users=int(kept[0].sum()), items=int(kept[1].sum()))
        if catalogue is not None:
            others = np.full(len(catalogue) - len(item_ids), reader.lists_other_items)
            catalogue = catalogue.filter(np.concatenate([kept[1], others]))
        update(f"writing {users.counts['rated']:,} ratings")
        bounds, parts, tally = _write_chunks(writer, rows, users, *kept, summary)
        paths.remove(url)
        ids = users.ids.filter(kept[0]), item_ids.filter(kept[1])
        digests = reader.digests if isinstance(reader, KnownRatings) else []
        layout = Layout(bounds, batches=digests, lists_items=reader.lists_other_items)
        layout, described = write_ids(writer, layout, *ids, catalogue)
        dropped[_TOO_FEW] = users.counts["rated"] - tally.events
        summary = replace(summary, dropped=dict(dropped), notes=list(reader.notes))
        return commit(writer, layout, summary, [*parts, *described], tally)


def _check_options(reader: Reader, options: IngestOptions) -> None:
    if options.filters.needs_times and not reader.has_time:
        raise missing_times(reader.name, reader.time_problem)
    by_rating = options.filters.min_rating is not None and not reader.schema.summed
    if (by_rating or options.unrated is not None) and not reader.has_rating:
        raise InputError(
            f"{reader.name} has no ratings for --min-rating or --unrated-value to act on. "
            "Name the column with --rating-column."
        )


def _first_summary(reader: Reader, options: IngestOptions, log: Log) -> RatingsSummary:
    """What the first pass shows, with no figures yet. Refuses a log whose meaning is in doubt."""
    dropped, schema = reader.dropped + log.dropped, reader.schema
    size, summed = sum(chunk.size for chunk in log.chunks), schema.summed
    if options.filters.needs_times and reader.time_problem:
        raise missing_times(reader.name, reader.time_problem)
    if not size and log.dropped:
        raise _nothing_left(reader.name, dropped)
    if isinstance(reader, KnownRatings):
        weights = reader.weights
    else:
        reader.require_rows(size + log.dropped.total())
        kinds = dict(sorted(log.kinds.items()))
        weights = event_weights(
            kinds, options.read.event_weights, reader.name, schema.event_weights
        )
        if options.unrated_value is None and not summed:
            refuse_sentinel(log.values.values, log.values.counts, reader.name)
    least = schema.min_rating if options.filters.min_rating is None else options.filters.min_rating
    schema = replace(
        schema,
        event_weights=schema.event_weights | weights,
        repeats=schema.repeats or "latest",
        unrated_value=schema.unrated_value if options.unrated is None else options.unrated,
        min_rating=None if summed or least is None else float(least),
    )
    return RatingsSummary(
        source=reader.name,
        columns=dict(reader.mapping),
        implicit=not (reader.has_rating or weights),
        has_times=reader.time_problem is None and log.times > 0,
        time_problem=reader.time_problem,
        day_first=schema.times.day_first,
        whole_seconds=not log.fractions,
        summed=summed,
        event_weights=weights,
        guests=dropped[NO_ID["user"]],
        unrated_value=schema.unrated_value,
        dropped=dict(dropped),
        schema=schema,
    )


def _sorted(
    log: Log,
    item_ids: pa.Array,
    reader: Reader,
    options: IngestOptions,
    summary: RatingsSummary,
    url: str,
) -> tuple[Dataset[CodedRatings], Users]:
    """All rows in order, with codes for ids and what each is worth, and their users."""
    rows, weights = Dataset.from_chunks(log.chunks), summary.event_weights
    update(f"sorting {rows.size:,} rows")
    kinds = pa.array(list(weights), pa.string())
    factors = None if isinstance(reader, KnownRatings) else np.array([*weights.values()])
    if log.texts["users"]:  # all blocks must have one type
        rows = rows.map(_with_text_users)
    item_ids = item_ids if log.texts["items"] else item_ids.cast(pa.uint32())
    rows = rows.map(_coded, item_ids, kinds, factors, summary.has_times)
    count = 1 if rows.size <= BLOCK_ROWS else -(-2 * rows.size // BLOCK_ROWS)
    count = max(min(count, MANY_BUCKETS), count // 3)
    sample = pa.concat_arrays(log.users)
    marks = sample.take(natural_order(sample)[np.arange(1, count) * len(sample) // count])
    sort = partial(_sort, RowFilter(options.filters.min_rating, summary.summed))
    buckets = sorted_by_user(rows, partial(_bucket_of, marks), count, sort, url)
    ids, keys, sizes, counts = zip(*(users for _, users in buckets), strict=True)
    firsts = accumulate(map(len, ids), initial=0)
    partitions = [
        Dataset([chunks]).map(_numbered_from, first).chunks
        for (chunks, _), first in zip(buckets, firsts, strict=False)
    ]
    users = Users(pa.concat_arrays(ids), np.concatenate(keys), np.concatenate(sizes), add(counts))
    return Dataset(partitions), users


def _with_text_users(rows: Events) -> Events:
    return rows._replace(users=as_text(rows.users))


def _coded(
    rows: Events, item_ids: pa.Array, kinds: pa.Array, weights: Floats | None, has_times: bool
) -> Events:
    items = as_text(rows.items) if item_ids.type == pa.string() else rows.items
    items = pc.index_in(items, item_ids).to_numpy().astype(np.min_scalar_type(len(item_ids)))
    rows = rows._replace(items=items, times=rows.times if has_times else None)
    if rows.kinds is None:
        return rows
    codes = pc.index_in(rows.kinds, kinds).to_numpy().astype(np.min_scalar_type(len(kinds)))
    worth = rows.ratings if weights is None else weighed(rows.ratings, weights[codes])
    return rows._replace(ratings=worth, kinds=codes)


def _bucket_of(marks: pa.Array, rows: Events) -> Integers:
    return places_among(marks, rows.users)


def _sort(row_filter: RowFilter, events: Events) -> tuple[CodedRatings, Users]:
    """The users get codes from 0."""
    ids, codes = natural_codes(events.users)
    rows, counts = row_filter.apply(CodedRatings(codes, *events[1:]))
    sizes = np.diff(np.searchsorted(rows.users, np.arange(len(ids) + 1, dtype=np.int32)))
    return rows, Users(ids, text_keys(ids), sizes, counts)


def _numbered_from(rows: CodedRatings, first: int) -> CodedRatings:
    return rows._replace(users=rows.users + np.int32(first))


def _check_repeats(reader: Reader, counts: Counter[str]) -> None:
    if reader.schema.repeats is None:
        rows = counts["rated"] + counts["under"]
        refuse_repeats(counts["repeats"], rows, reader.name, reader.mapping["rating"])
    if counts["differing"] and reader.time_problem:
        raise InputError(
            f"{reader.time_problem} Times are needed to tell which rating of a repeated pair "
            "is the latest; with --time-column none, the last in the file wins."
        )


def _write_chunks(
    writer: StoreWriter,
    rows: Dataset[CodedRatings],
    users: Users,
    kept_users: Booleans,
    kept_items: Booleans,
    summary: RatingsSummary,
) -> tuple[list[int], list[Part], Tally]:
    """Write the users that are kept, renumbered without gaps. Returns each chunk's first user."""
    codes = np.flatnonzero(kept_users)
    size = int(users.rows[codes].sum())
    n_chunks = max(-(-size // CHUNK_RATINGS), min(FEW_CHUNKS, size // SMALL_CHUNK_RATINGS))
    bounds = even_bounds(users.rows[codes], n_chunks)
    starts = (np.cumsum(users.rows) - users.rows)[codes[bounds[:-1]]]
    plans = (
        (writer.part_url(chunk_name(index)), held, users.ids.take(held), users.keys[held])
        for index, held in enumerate(codes[first:stop] for first, stop in pairwise(bounds))
    )
    item_codes = np.where(kept_items, np.cumsum(kept_items) - 1, -1).astype(np.int32)
    tasks = rows.recut([*starts.tolist(), rows.size]).tasks(
        "write chunk", _write_chunk, shared("number items", item_codes), summary, each=plans
    )
    parts, tally = combined("write chunk", tasks, add, fan_in=8)
    return bounds, parts, tally


def _write_chunk(
    partition: Dataset[CodedRatings],
    plan: tuple[str, Integers, pa.Array, Array],
    item_codes: Integers,
    summary: RatingsSummary,
) -> tuple[list[Part], Tally]:
    url, codes, ids, keys = plan
    rows = partition.read()
    if rows.users[-1] - codes[0] >= len(codes) or item_codes.min() < 0:
        user_codes = np.full(rows.users[-1] - codes[0] + 1, -1, np.int32)
        user_codes[codes - codes[0]] = codes[0] + np.arange(len(codes))
        users, items = user_codes.take(rows.users - codes[0]), item_codes.take(rows.items)
        rows = rows._replace(users=users, items=items).where((users >= 0) & (items >= 0))
    chunk = rows.as_chunk(int(codes[0]), keys)
    return [write_part(url, chunk_arrays(chunk, ids))], Tally.of(chunk, summary, summary.items)


def _nothing_left(source: str, dropped: Counter[str]) -> InputError:
    causes = ", ".join(f"{rows:,} ({cause})" for cause, rows in dropped.items())
    return InputError(
        f"No rating of {source} is left. Rows dropped: {causes}. Check the columns and filters."
    )
