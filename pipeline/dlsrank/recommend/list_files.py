"""The files of lists in a run's folder, and the tasks that replace the lists that are outdated."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dlsrank.arrays import Array, Booleans, Integers
from dlsrank.cluster.held import beside
from dlsrank.cluster.outputs import write_pieces
from dlsrank.errors import InputError
from dlsrank.hashing import text_keys
from dlsrank.ids import Vocabulary
from dlsrank.recommend.bulk import Listed, Users, for_tasks, user_pieces, write_lists
from dlsrank.recommend.histories import as_links
from dlsrank.recommend.list_tables import ListTables
from dlsrank.recommend.model.model import FALLBACK, LISTS, TrainedModel
from dlsrank.recommend.model.user_events import Group
from dlsrank.recommend.serving.lists import fallback_list, group_lists, stacked
from dlsrank.sparse.links import Links
from dlsrank.storage import paths
from dlsrank.storage.files import write_table
from dlsrank.storage.folders import ResultsFolder
from dlsrank.storage.part_files import part_spans
from dlsrank.storage.parts import LoadedPart, Part

_FEW_USERS = 10_000  # whose lists a live model all refreshes
_ACTIVE_PERIODS = 28
_COLUMNS = ["user", "item", "score"]
_UNREADABLE = pa.ArrowException, FileNotFoundError, KeyError


class AlteredListsError(InputError):
    """The stored lists cannot be kept."""

    @classmethod
    def at(cls, url: str) -> Self:
        return cls(f"{url} is not as `run` wrote it. Pass --all-lists to replace it.")


class Due(NamedTuple):
    """Who gets a new list, beside those whose list has an item that is no longer allowed.

    They are the batch's `users`, or `everyone`, or those with an event `since` a time, or if
    `short` those whose list has room. `liked` has what each of the `users` liked in the batch, and
    `parts` names the batch's parts of the log.
    """

    users: Integers = np.empty(0, np.int64)
    liked: Links = Links.empty(0)
    parts: frozenset[str] = frozenset()
    everyone: bool = False
    since: float | None = None
    short: bool = False

    def widened(self, before: TrainedModel, after: TrainedModel) -> Self:
        """With those whose lists the batch has outdated, though they are not in it."""
        is_back = bool((after.allowed[: len(before.allowed)] & ~before.allowed).any())
        if not after.objective.every:
            return self._replace(everyone=self.everyone or is_back)
        stats = after.scorer.stats  # whose trends have moved for everyone
        return self._replace(
            everyone=self.everyone or after.log.n_users <= _FEW_USERS,
            since=stats.last_time - _ACTIVE_PERIODS * stats.period,
            short=is_back,
        )


class Refreshed(NamedTuple):
    """How many `users` got new lists, and how many stored rows were `unclaimed` by any user.

    For each of the batch's users there is their `earlier` list, and the liked items that were
    `listable` for them, as they had not had them.
    """

    users: int
    unclaimed: int
    earlier: Links
    listable: Links

    @classmethod
    def together(cls, parts: Sequence["Refreshed"]) -> Self:
        users, unclaimed, earlier, listable = zip(*parts, strict=True)
        return cls(sum(users), sum(unclaimed), stacked(earlier), stacked(listable))


class _Source(NamedTuple):
    """A part's file, or one `row_group` of a file, with lists of the users in a `span` of codes."""

    url: str
    row_group: int | None
    span: range

    def read(self) -> pa.Table:
        with paths.opened(self.url, "rb") as file:
            lists = pq.ParquetFile(file, read_dictionary=_COLUMNS[:2])
            groups = range(lists.num_row_groups) if self.row_group is None else [self.row_group]
            return lists.read_row_groups(groups, _COLUMNS, use_threads=False)


class _ItemIndex(NamedTuple):
    """Finds ids by their hashes, so that a task takes no time in proportion to the catalogue."""

    ids: pa.Array
    keys: Array
    codes: Integers

    @classmethod
    def of(cls, ids: pa.Array) -> Self:
        codes = (keys := text_keys(ids)).argsort()
        return cls(ids, keys[codes], codes)

    def find(self, ids: pa.Array) -> Integers:
        codes = self.codes.take(self.keys.searchsorted(text_keys(ids)), mode="clip")
        return np.where(np.asarray(pc.equal(self.ids.take(codes), ids)), codes, -1)


def stage_lists(model: TrainedModel, folder: ResultsFolder, work: str) -> Listed:
    """New lists for all users."""
    _stage_fallback(model, folder)
    return write_lists(model, model.listing(model.trained.top), folder.staged(LISTS), work)


def stage_refreshed(
    before: TrainedModel,
    after: TrainedModel,
    folder: ResultsFolder,
    work: str,
    due: Due,
    kept: Booleans | None = None,
) -> Refreshed:
    """The stored lists of `before`, with new ones where they are `due`.

    `kept` marks the users of `before` whom `after` still has, if it lacks any.
    """
    url, log, listing = f"{folder.url}/{LISTS}", after.log, after.listing(after.trained.top)
    is_broad = due.everyone or due.since is not None
    share = 1 if is_broad else len(due.users) / log.n_users
    pieces = list(user_pieces(after, listing.top, share=share))
    starts, sources = np.array([span.start for span, _ in pieces]), defaultdict(list)
    codes = None if kept is None else np.append(0, kept.cumsum())
    for source in _sources(before, url):
        if codes is not None:
            source = source._replace(span=range(*codes[[source.span.start, source.span.stop]]))
        first, last = starts.searchsorted([source.span.start, source.span.stop - 1], "right") - 1
        for place in range(first, last + 1) if source.span else ():
            sources[place].append(source)

    def due_in(span: range, users: Users) -> Due:
        start, stop = due.users.searchsorted([span.start, span.stop])
        parts = filter(None, (users.parts.base, *users.parts.added))
        lasts = [log.layout.latest.get(part.name) for part in parts]
        is_recent = due.since is not None and any(t is not None and t >= due.since for t in lasts)
        some = due._replace(users=due.users[start:stop], liked=due.liked.between(start, stop))
        return some if is_recent else some._replace(since=None)

    index = _ItemIndex.of(after.items.known)
    load = for_tasks(work, after.scorer, listing, ListTables.of(after), index)
    arguments = [
        (span, (users, tuple(sources[place]), due_in(span, users), load))
        for place, (span, users) in enumerate(pieces)
    ]
    # A place of its own: if this fails on an object store, its parts stay while all lists are made.
    staged = folder.staged(LISTS, paths.join(paths.parent(folder.staged(LISTS)), f"kept-{LISTS}"))
    rows = log.n_users * min(listing.top, len(after.catalogue))
    done = write_pieces(staged, "lists", _refreshed, arguments, Refreshed.together, rows=rows)
    if done.unclaimed and kept is None:
        raise AlteredListsError.at(url)
    _stage_fallback(after, folder)
    return done


def stored_fallback(model: TrainedModel, folder: ResultsFolder) -> Links | None:
    if FALLBACK not in folder.record["names"]:
        return None
    try:
        with paths.opened(f"{folder.url}/{FALLBACK}", "rb") as file:
            return Links.row(model.item_codes(pq.read_table(file)["item"]))
    except _UNREADABLE:
        raise AlteredListsError.at(f"{folder.url}/{FALLBACK}") from None


def _stage_fallback(model: TrainedModel, folder: ResultsFolder) -> None:
    listing = model.listing(model.trained.top)
    items = beside(model.scorer.signals, "fallback", fallback_list, model, listing)
    write_table(folder.staged(FALLBACK), ListTables.of(model).items(items))


def _sources(model: TrainedModel, url: str) -> list[_Source]:
    """A folder's names say where each user's list lies. Of a file, the users must be read."""
    if not paths.is_file(url):
        spans = part_spans(url) or {}
        ends = [0, *accumulate(map(len, spans.values()))]
        if ends != [*(span.start for span in spans.values()), model.log.n_users]:
            raise AlteredListsError.at(url)
        return [_Source(part, None, span) for part, span in spans.items()]
    try:
        with paths.opened(url, "rb") as file:
            lists = pq.ParquetFile(file, read_dictionary=["user"])
            users = (lists.read_row_group(i, ["user"])["user"] for i in range(lists.num_row_groups))
            found = {i: (ids[0], ids[-1]) for i, ids in enumerate(users) if len(ids)}
            codes = model.users.of([user.as_py() for pair in found.values() for user in pair])
    except _UNREADABLE:
        raise AlteredListsError.at(url) from None
    if (codes < 0).any() or (np.diff(codes) < 0).any():
        raise AlteredListsError.at(url)
    pairs = zip(found, codes.reshape(-1, 2).tolist(), strict=True)
    return [_Source(url, group, range(first, last + 1)) for group, (first, last) in pairs]


def _refreshed(
    users: Users, sources: Sequence[_Source], due: Due, load: Callable[[], Any]
) -> tuple[pa.Table, Refreshed]:
    """Each stored list and each event is read once, and events only if some list is due."""
    (scorer, listing, tables, index), (ids, group) = load(), users.opened()
    earlier, unclaimed = _stored(sources, ids, int(group.users[0]), index)
    is_due = (due.short & (earlier.counts < listing.top)) | due.everyone
    is_due[earlier.owners[~listing.allowed[earlier.items]]] = True
    is_due[batch := due.users - group.users[0]] = True
    lists, listable = earlier, due.liked
    if is_due.any() or due.since is not None:
        group = group.through(_in_memory)
        if due.since is not None:
            events = group.read()
            assert events.times is not None
            is_due[events.users[events.times >= np.float64(due.since)]] = True
        older = _among(group, batch).before(due.parts)
        if len(batch) and older.all_parts and not scorer.stats.objective.include_seen:
            listable = listable.without(as_links(older.read()), len(listing.allowed))
    if len(places := np.flatnonzero(is_due)):
        fresh, rows = group_lists(_among(group, places), scorer, listing), np.arange(len(ids))
        rows[places] = len(ids) + np.arange(len(places))
        lists = Links.stacked([earlier, fresh]).rows(rows)
    done = Refreshed(len(places), unclaimed, earlier.rows(batch), listable)
    return tables.of_users(ids, lists), done


def _stored(
    sources: Sequence[_Source], ids: pa.Array, first: int, index: _ItemIndex
) -> tuple[Links, int]:
    """These users' lists, and what they add to the unclaimed rows.

    A source's rows are counted by the task of its first user, and taken off by whoever has them.
    """
    if not sources:
        return Links.empty(len(ids)), 0
    try:
        tables = [source.read() for source in sources]
        table = pa.concat_tables(tables).unify_dictionaries()
        users, items = (table[name].combine_chunks() for name in _COLUMNS[:2])
        owners = Vocabulary(ids).of(users.dictionary)[np.asarray(users.indices)]
        rows = np.flatnonzero(owners >= 0)
        codes = index.find(items.dictionary)[np.asarray(items.indices)[rows]]
        scores = np.asarray(table["score"])[rows]
    except (*_UNREADABLE, AttributeError, IndexError):
        raise AlteredListsError.at(sources[0].url) from None
    if (codes < 0).any() or (np.diff(owners[rows]) < 0).any():
        raise AlteredListsError.at(sources[0].url)
    own = sum(len(t) for t, s in zip(tables, sources, strict=True) if s.span.start >= first)
    return Links.of(np.bincount(owners[rows], minlength=len(ids)), codes, scores), own - len(rows)


def _in_memory(part: Part) -> Part:
    names = (name for name in part.names if name not in ("user_ids", "user_keys", "kinds"))
    return LoadedPart(part.name, {}, arrays=part.read(*names))


def _among(group: Group, places: Integers) -> Group:
    return group._replace(users=group.users[places], keys=group.keys[places])
