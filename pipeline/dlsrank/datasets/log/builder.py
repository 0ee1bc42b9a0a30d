"""From a log to a store: read and spill, sort by user and filter, then cut into chunks.

Each step is a set of tasks. Users go to buckets by ranges of their ids, so each bucket numbers its
own. The calling process handles the items' ids and a number for each user, but no user's id.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from dlsrank.arrays import Array, Booleans, Floats, Integers, offsets_of
from dlsrank.blocks import Block, concatenate, take
from dlsrank.cluster.dataset import Chunk, Dataset, add
from dlsrank.cluster.placement import placed
from dlsrank.cluster.tasks import active_client, combined, shared, task
from dlsrank.datasets.log.buckets import (
    as_text,
    looked_up,
    natural_codes,
    number_lookup,
    places_among,
)
from dlsrank.datasets.log.events import Events, Log, read_log
from dlsrank.datasets.log.filters import RowFilter, find_core, rated_pairs, sorted_by_user
from dlsrank.datasets.log.parts import PART_USERS, commit, id_tasks
from dlsrank.datasets.log.sources import KnownRatings, Reader
from dlsrank.datasets.log.values import (
    event_weights,
    refuse_placeholder,
    refuse_repeats,
    refuse_sentinel,
    telling,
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
from dlsrank.storage.ratings import Layout, RatingsStore, RatingsSummary, even_bounds, missing_times
from dlsrank.storage.ratings_arrays import chunk_arrays, chunk_name
from dlsrank.storage.store import StoreWriter
from dlsrank.storage.tally import Tally
from dlsrank.storage.workspace import scratch

BLOCK_ROWS = 1_000_000
CHUNK_RATINGS = 500_000
# Small data still gets a few chunks, so that a few workers have something to do.
FEW_CHUNKS, SMALL_CHUNK_RATINGS = 4, 20_000
# Each block leaves a piece in each bucket. Past this many buckets, they grow instead.
MANY_BUCKETS = 64
_SAMPLED = 500  # users for each bucket, by which its bounds are chosen
# Past this many tasks in a step they grow instead, up to these sizes.
MANY_TASKS, _MOST_GROUPED_BYTES, _MOST_CHUNKS = 125, 56_000_000, 8
_TOO_FEW = "too few ratings a user or item"
_Written: TypeAlias = tuple[list[Part], list[Tally]]


class UserRows(NamedTuple):
    """A block of users in natural order, with the number of each one's rows."""

    ids: pa.Array
    keys: Array
    rows: Integers


class UserTally(NamedTuple):
    """What is known of the users: their `rows`, the `telling` ones, and `RowFilter`'s counts."""

    rows: list[Integers]
    telling: list[UserRows]
    counts: Counter[str]


class Sorted(NamedTuple):
    """A partition for each bucket. Each numbers the users in its `rows` from 0."""

    rows: Dataset[CodedRatings]
    users: Dataset[UserRows]

    def numbered(self) -> Dataset[CodedRatings]:
        buckets = zip(self.rows.partitions, self.users.starts, strict=True)
        return Dataset([Dataset([c]).map(_numbered_from, first).chunks for c, first in buckets])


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
            some = concatenate(users.telling)
            counted = {"user": (some.ids, some.rows), "item": log.item_rows}
            refuse_placeholder(counted, summary.schema, reader.name, not is_batch, rows.rows.size)
        dropped = Counter(summary.dropped) + Counter({"under --min-rating": users.counts["under"]})
        kept = np.ones(rows.users.size, bool), np.ones(len(item_ids), bool)
        least = options.filters.min_user_ratings, options.filters.min_item_ratings
        is_narrowed = max(least) > 1 or options.filters.since is not None
        drops_items = is_narrowed or options.filters.min_rating is not None
        if max(least) > 1 or (users.counts["seen"] and drops_items and not is_batch):
            core = find_core(rows.numbered().map(rated_pairs), (len(kept[0]), len(kept[1])), least)
            kept = core.user_counts > 0 if is_narrowed else kept[0], core.item_counts > 0
        may_be_unrated = is_batch and not options.filters.needs_times  # it shows what was seen
        if not (users.counts["rated"] or may_be_unrated) or not kept[0].any():
            raise _nothing_left(reader.name, dropped + Counter({_TOO_FEW: users.counts["rated"]}))
        summary = replace(summary, users=int(kept[0].sum()), items=int(kept[1].sum()))
        if catalogue is not None:
            others = np.full(len(catalogue) - len(item_ids), reader.lists_other_items)
            catalogue = catalogue.filter(np.concatenate([kept[1], others]))
        update(f"writing {users.counts['rated']:,} ratings")
        bounds, chunks = _planned(writer, rows, np.concatenate(users.rows), kept[0])
        digests = reader.digests if isinstance(reader, KnownRatings) else []
        layout = Layout(bounds, batches=digests, lists_items=reader.lists_other_items)
        ids = _id_pieces(rows.users, kept[0]), item_ids.filter(kept[1])
        layout, described = id_tasks(writer, layout, *ids, catalogue)
        parts, tally = _written(described, chunks, kept[1], summary)
        paths.remove(url)
        dropped[_TOO_FEW] = users.counts["rated"] - tally.events
        summary = replace(summary, dropped=dict(dropped), notes=list(reader.notes))
        return commit(writer, layout, summary, parts, tally)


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
) -> tuple[Sorted, UserTally]:
    """All rows in order, with codes for ids and what each is worth, and their users."""
    rows, weights = Dataset.from_chunks(log.chunks), summary.event_weights
    update(f"sorting {rows.size:,} rows")
    kinds = pa.array(list(weights), pa.string())
    factors = None if isinstance(reader, KnownRatings) else np.array([*weights.values()])
    # All blocks must have one type.
    rows = rows.map(_with_text, [name for name in ("users", "items") if log.texts[name]])
    most = len(log.chunks) * _MOST_GROUPED_BYTES // log.n_bytes
    runs = rows.repartition(-(-len(log.chunks) // _per_task(len(log.chunks), most)))
    rows = Dataset.from_chunks(Chunk(run.read, run.size) for run in _apart(runs))
    lookup = item_ids if log.texts["items"] else number_lookup(item_ids)
    code = partial(_coded, lookup, kinds, factors, summary.has_times)
    count = 1 if rows.size <= BLOCK_ROWS else -(-2 * rows.size // BLOCK_ROWS)
    count = max(min(count, MANY_BUCKETS), count // 3)
    sample = pa.concat_arrays(log.users)
    sample = sample.take(np.arange(0, len(sample), len(sample) // (_SAMPLED * count) or 1))
    marks = sample.take(natural_order(sample)[np.arange(1, count) * len(sample) // count])
    is_joined = len(summary.schema.columns.get("user", ())) > 1
    sort = partial(_sort, RowFilter(options.filters.min_rating, summary.summed), is_joined)
    buckets = sorted_by_user(rows, partial(_bucket_of, marks), count, sort, url, code)
    *blocks, found = zip(*buckets, strict=True)
    return Sorted(*map(Dataset.from_chunks, blocks)), add(found)


def _per_task(count: int, most: int) -> int:
    """How many blocks or chunks share a task. Some of its work is for every item or bucket."""
    return max(1, min(count // MANY_TASKS, most))


def _apart(rows: Dataset[Block]) -> list[Dataset[Block]]:
    return [Dataset([chunks]) for chunks in rows.partitions]


def _with_text(rows: Events, names: list[str]) -> Events:
    return rows._replace(**{name: as_text(getattr(rows, name)) for name in names})


def _coded(
    lookup: Any, kinds: pa.Array, weights: Floats | None, has_times: bool, rows: Events
) -> Events:
    rows = rows._replace(
        items=looked_up(rows.items, lookup), times=rows.times if has_times else None
    )
    if rows.kinds is None:
        return rows
    codes = looked_up(rows.kinds, kinds)
    worth = rows.ratings if weights is None else weighed(rows.ratings, weights[codes])
    return rows._replace(ratings=worth, kinds=codes)


def _bucket_of(marks: pa.Array, rows: Events) -> Integers:
    return places_among(marks, rows.users)


def _sort(
    row_filter: RowFilter, is_joined: bool, events: Events
) -> tuple[CodedRatings, UserRows, UserTally]:
    """The users get codes from 0."""
    ids, codes = natural_codes(events.users)
    rows, counts = row_filter.apply(CodedRatings(codes, *events[1:]))
    sizes = np.diff(np.searchsorted(rows.users, np.arange(len(ids) + 1, dtype=np.int32)))
    users = UserRows(ids, text_keys(ids), sizes)
    shown = take(users, np.flatnonzero(telling(ids, sizes, is_joined)))
    rows = rows._replace(users=rows.users.astype(np.min_scalar_type(len(ids))))
    return rows, users, UserTally([sizes.astype(np.min_scalar_type(sizes.max()))], [shown], counts)


def _numbered_from(rows: CodedRatings, first: int) -> CodedRatings:
    return rows._replace(users=np.add(rows.users, first, dtype=np.int32))


def _check_repeats(reader: Reader, counts: Counter[str]) -> None:
    if reader.schema.repeats is None:
        rows = counts["rated"] + counts["under"]
        refuse_repeats(counts["repeats"], rows, reader.name, reader.mapping["rating"])
    if counts["differing"] and reader.time_problem:
        raise InputError(
            f"{reader.time_problem} Times are needed to tell which rating of a repeated pair "
            "is the latest; with --time-column none, the last in the file wins."
        )


class _Plan(NamedTuple):
    """Where a chunk goes, and what it is made of: the `kept` of these users, and their rows."""

    url: str
    rows: Dataset[CodedRatings]
    users: Dataset[UserRows]
    kept: Booleans


def _planned(
    writer: StoreWriter, found: Sorted, sizes: Integers, kept: Booleans
) -> tuple[list[int], list[_Plan]]:
    """Each chunk's first user, once the `kept` ones are renumbered without gaps, and its plan."""
    size = int((counts := sizes[kept].astype(np.int64)).sum())
    n_chunks = max(-(-size // CHUNK_RATINGS), min(FEW_CHUNKS, size // SMALL_CHUNK_RATINGS))
    bounds = even_bounds(counts, n_chunks)
    cuts = [*np.flatnonzero(kept)[bounds[:-1]].tolist(), len(kept)]
    rows = found.rows.recut(offsets_of(sizes.astype(np.int64))[cuts].tolist())
    pieces = zip(_apart(rows), _apart(found.users.recut(cuts)), pairwise(cuts), strict=True)
    return bounds, [
        _Plan(writer.part_url(chunk_name(index)), rows, users, kept[first:stop])
        for index, (rows, users, (first, stop)) in enumerate(pieces)
    ]


def _id_pieces(users: Dataset[UserRows], kept: Booleans) -> list[tuple[int, Callable[[], Any]]]:
    cuts = [*np.flatnonzero(kept)[::PART_USERS].tolist(), len(kept)]
    masks = (kept[first:stop] for first, stop in pairwise(cuts))
    pieces = zip(_apart(users.recut(cuts)), masks, strict=True)
    return [(int(mask.sum()), partial(_kept_ids, piece, mask)) for piece, mask in pieces]


def _kept_ids(users: Dataset[UserRows], kept: Booleans) -> pa.Array:
    return users.read().ids.filter(kept)


def _written(
    described: list[Delayed], plans: list[_Plan], kept_items: Booleans, summary: RatingsSummary
) -> tuple[list[Part], Tally]:
    """The parts that are `described` and those of the chunks, in one graph."""
    codes = np.where(kept_items, np.cumsum(kept_items) - 1, -1).astype(np.int32)
    sent = None if kept_items.all() else shared("number items", codes)
    step = _per_task(len(plans), _MOST_CHUNKS)
    tasks = [task("write ids", _untallied, part) for part in described] + [
        task("write chunk", _write_chunks, plans[first : first + step], sent, summary)
        for first in range(0, len(plans), step)
    ]
    parts, (tally,) = combined("write chunk", tasks, _added, fan_in=8)
    return parts, tally


def _untallied(part: Part) -> _Written:
    return [part], []


def _added(results: Sequence[_Written]) -> _Written:
    parts, tallies = add(results)
    return parts, tallies and [add(tallies)]


def _write_chunks(plans: list[_Plan], codes: Integers | None, summary: RatingsSummary) -> _Written:
    return _added([_write_chunk(plan, codes, summary) for plan in plans])


def _write_chunk(plan: _Plan, item_codes: Integers | None, summary: RatingsSummary) -> _Written:
    rows, (ids, keys, sizes) = plan.rows.read(), plan.users.read()
    codes = np.where(plan.kept, np.cumsum(plan.kept) - 1, -1).astype(np.int32)
    rows = rows._replace(users=codes.repeat(sizes))
    if item_codes is not None:
        rows = rows._replace(items=item_codes.take(rows.items))
    chunk = rows.where((rows.users >= 0) & (rows.items >= 0)).as_chunk(0, keys[plan.kept])
    part = write_part(plan.url, chunk_arrays(chunk, ids.filter(plan.kept)))
    return [part], [Tally.of(chunk, summary, summary.items)]


def _nothing_left(source: str, dropped: Counter[str]) -> InputError:
    causes = ", ".join(f"{rows:,} ({cause})" for cause, rows in dropped.items())
    return InputError(
        f"No rating of {source} is left. Rows dropped: {causes}. Check the columns and filters."
    )
