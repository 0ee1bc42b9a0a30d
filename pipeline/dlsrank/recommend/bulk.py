"""Lists for many users or items, in tasks that read their own input and write their own output."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Array, Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.handover import Kept, for_workers
from dlsrank.cluster.outputs import write_pieces
from dlsrank.cluster.tasks import compute, task
from dlsrank.recommend.list_tables import ListTables
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.user_events import Group
from dlsrank.recommend.pairs import rerank as rerank  # 0.1.0's manual has it here
from dlsrank.recommend.serving.lists import group_lists, similar_lists, stacked
from dlsrank.recommend.serving.rules import Listing
from dlsrank.sparse.links import Links
from dlsrank.storage.paths import Location
from dlsrank.storage.ratings import ChunkParts

_TASKS = 128  # are aimed at, so that many cores finish together
_LEAST_LISTS, _MOST_LISTS = 1024, 16_384  # in a task
_MOST_ROWS = 500_000  # in a task
_USER_ARRAYS = "user_ids", "user_keys"


class Users(NamedTuple):
    """Some users of one chunk. `later` has their ids and keys, if its own part may lack them."""

    codes: Integers | range
    parts: ChunkParts
    summed: bool
    learned: bool
    later: tuple[pa.Array, Array] | None

    def opened(self) -> tuple[pa.Array, Group]:
        """Their ids, and what reads their events."""
        codes, (first, _, base, _) = self.codes, self.parts
        codes = np.arange(codes.start, codes.stop) if isinstance(codes, range) else codes
        if self.later:
            ids, keys = self.later
        else:
            assert base is not None
            ids, keys = (base.array(name)[codes - first] for name in _USER_ARRAYS)
        return pa.array(ids, pa.string()), Group(codes, keys, self.parts, self.summed, self.learned)


class Listed(NamedTuple):
    """The distinct `items` in some lists, and in how many of them each is."""

    items: Integers
    counts: Integers

    @classmethod
    def of(cls, lists: Links) -> Self:
        return cls(*np.unique(lists.items, return_counts=True))

    @classmethod
    def together(cls, parts: Sequence["Listed"]) -> Self:
        counts = np.bincount(*map(np.concatenate, zip(*parts, strict=True)))
        return cls(items := np.flatnonzero(counts), counts[items].astype(np.int64))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())


def user_pieces(
    model: TrainedModel, top: int, users: Integers | None = None, share: float = 1
) -> Iterator[tuple[range, Users]]:
    """Each task's users, and their places among `users`: distinct codes, ascending, by default all.

    `share` is how many of them are expected to need a new list.
    """
    log, n_learned, n_bases = model.log, model.trained.users, len(model.log.named("chunk"))
    codes = range(log.n_users) if users is None else users
    keys = cache(log.user_keys)
    firsts = [*log.first_users, n_learned]
    cuts = firsts if users is None else users.searchsorted(firsts).tolist()
    for span in _spans(sorted(set(cuts)), min(top, len(model.catalogue)), share):
        index = log.chunk_of(first := int(codes[span.start]))
        parts, some, later = log.parts_of(index), codes[span.start : span.stop], None
        may_have_grown = index >= n_bases - 1 and parts.added
        if may_have_grown or not (parts.base and {*_USER_ARRAYS} <= {*parts.base.names}):
            later = model.user_ids.take(np.asarray(some)), keys()[some]
        yield span, Users(some, parts, log.summed, first < n_learned, later)


def write_lists(
    model: TrainedModel, listing: Listing, out: Location, work: str, overwrite: bool = False
) -> Listed:
    """For all users. `work` is a folder for temporary files."""
    load = for_tasks(work, model.scorer, listing, ListTables.of(model))
    pieces = [(span, (some, load)) for span, some in user_pieces(model, listing.top)]
    rows = pieces[-1][0].stop * min(listing.top, len(model.catalogue))
    return write_pieces(
        out, "lists", _user_table, pieces, Listed.together, rows=rows, overwrite=overwrite
    )


def write_similar(
    model: TrainedModel,
    listing: Listing,
    out: Location,
    work: str,
    items: Integers,
    overwrite: bool = False,
) -> int:
    """Returns the number of rows."""
    load = for_tasks(work, model.item_scorer, listing, ListTables.of(model))
    top = min(listing.top, len(model.catalogue))
    spans = _spans([0, len(items)], top)
    pieces = [(span, (items[span.start : span.stop], load)) for span in spans]
    rows = len(items) * top
    return write_pieces(out, "similar", _item_table, pieces, sum, rows=rows, overwrite=overwrite)


def ranked_lists(model: TrainedModel, listing: Listing, users: Integers) -> Links:
    """For distinct user codes in ascending order."""
    load = Kept((model.scorer, listing))
    return stacked(compute(task("lists", _lists, group, load) for group in model.groups(users)))


def for_tasks(work: str, *values: object) -> Any:
    """An argument of tasks, which get a function that loads these values."""
    check_shared(work)
    return for_workers(f"{work}/scorer").shared("scorer", values)


def _spans(cuts: list[int], top: int, share: float = 1) -> Iterator[range]:
    """Even pieces between the cuts, each of a size for one task."""
    lists = np.clip(cuts[-1] * share / _TASKS, _LEAST_LISTS, _MOST_LISTS)
    for start, stop in pairwise(cuts):
        size = stop - start
        count = min(size, max(round(size * share / lists), -(-size * top // _MOST_ROWS)))
        yield from (range(*ends) for ends in pairwise(start + size * np.arange(count + 1) // count))


def _lists(group: Group, load: Callable[[], Any]) -> Links:
    return group_lists(group, *load())


def _user_table(users: Users, load: Callable[[], Any]) -> tuple[pa.Table, Listed]:
    (scorer, listing, tables), (ids, group) = load(), users.opened()
    lists = group_lists(group, scorer, listing)
    return tables.of_users(ids, lists), Listed.of(lists)


def _item_table(items: Integers, load: Callable[[], Any]) -> tuple[pa.Table, int]:
    scorer, listing, tables = load()
    lists = similar_lists(scorer, items, listing)
    return tables.similar(tables.shown["item"].take(items), lists), len(lists.items)
