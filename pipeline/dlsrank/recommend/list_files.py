"""The files of lists in a run's folder: reading them, and replacing those that are out of date."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from dlsrank.arrays import Booleans, Integers
from dlsrank.cluster.handover import for_workers
from dlsrank.cluster.tasks import thread_count
from dlsrank.errors import InputError
from dlsrank.recommend.bulk import ranked_lists
from dlsrank.recommend.list_tables import ListTables
from dlsrank.recommend.model.model import FALLBACK, LISTS, TrainedModel
from dlsrank.recommend.serving.lists import fallback_list, stacked
from dlsrank.sparse.links import Links
from dlsrank.storage import paths
from dlsrank.storage.files import table_writer, write_table
from dlsrank.storage.folders import ResultsFolder, UpdatedFolder
from dlsrank.storage.parts import Part

_BLOCK_ROWS = 500_000
_FEW_USERS = 10_000  # whose lists a live model all refreshes
_ACTIVE_PERIODS = 28


class Stored(NamedTuple):
    """The `lists` of some users and the `fallback` list, as a folder has them.

    By user code, `is_barred` marks lists with an item that is no longer allowed, and `is_short`
    those with room for more.
    """

    lists: Links
    fallback: Links | None
    is_barred: Booleans
    is_short: Booleans

    @classmethod
    def read(cls, model: TrainedModel, folder: UpdatedFolder, users: Integers) -> "Stored":
        counts, parts = np.zeros(model.log.n_users, np.int32), []
        is_barred, fallback = np.zeros(len(counts), bool), None
        for owners, lists in _stored_lists(model, f"{folder.url}/{LISTS}"):
            counts[owners] = lists.counts
            is_barred[owners[lists.owners[~model.allowed[lists.items]]]] = True
            parts.append(lists.rows(np.flatnonzero(np.isin(owners, users))))
        if FALLBACK in folder.record["names"]:
            with paths.opened(f"{folder.url}/{FALLBACK}", "rb") as file:
                fallback = Links.row(model.item_codes(pq.read_table(file)["item"]))
        found = Links.of(counts[users], stacked(parts).items)
        return cls(found, fallback, is_barred, counts < model.trained.top)


def outdated(
    before: TrainedModel, after: TrainedModel, users: Integers, stored: Stored
) -> Integers:
    """Whose lists to make again, after a batch with events by these `users`."""
    is_back = bool((after.allowed[: len(before.allowed)] & ~before.allowed).any())
    is_due = stored.is_barred | (stored.is_short & is_back)
    is_due[users] = True
    if not after.objective.every:
        is_due |= is_back
    elif len(is_due) <= _FEW_USERS:
        is_due[:] = True
    else:  # the trends have moved for everyone
        is_due[_active_users(after)] = True
    return np.flatnonzero(is_due)


def _active_users(model: TrainedModel) -> Integers:
    """Those with a recent event. Only times are read, and only of the parts that have one."""
    log, stats = model.log, model.scorer.stats
    since = stats.last_time - _ACTIVE_PERIODS * stats.period
    firsts = {
        part.name: first for part, first in zip(log.named("chunk"), log.first_users, strict=False)
    }

    def of_part(part: Part) -> Integers:
        rows = np.flatnonzero(part.array("times") >= np.float64(since))
        if part.name not in firsts:
            return np.unique(part.array("users")[rows])
        return firsts[part.name] + np.unique(part.array("offsets").searchsorted(rows, "right") - 1)

    recent = [
        name for name, last in log.layout.latest.items() if last is not None and last >= since
    ]
    with ThreadPoolExecutor(thread_count()) as pool:
        found = pool.map(of_part, (log.parts[name] for name in recent))
        return np.concatenate([np.empty(0, np.int64), *found])


def stage_lists(
    model: TrainedModel, users: Integers | None, folder: ResultsFolder, work: str
) -> None:
    """New lists for these users, or for all, beside everyone else's earlier ones."""
    listing, everyone = model.listing(model.trained.top), np.arange(model.log.n_users)
    users = everyone if users is None else users
    blocks = ranked_lists(model, listing, users, for_workers(f"{work}/scorer"))
    if len(users) < len(everyone):
        lists = stacked(lists for _, lists in blocks)
        blocks = _among_earlier(model, f"{folder.url}/{LISTS}", users, lists)
    tables = ListTables.of(model)
    schema = tables.of_users(model.user_ids, stacked([])).schema
    with table_writer(folder.staged(LISTS), schema) as write:
        for owners, found in blocks:
            write(tables.of_users(model.user_ids.take(owners), found))
    stage_fallback(model, folder)


def stage_fallback(model: TrainedModel, folder: ResultsFolder) -> None:
    items = fallback_list(model, model.listing(model.trained.top))
    write_table(folder.staged(FALLBACK), ListTables.of(model).items(items))


def _among_earlier(
    model: TrainedModel, location: str, users: Integers, lists: Links
) -> Iterator[tuple[Integers, Links]]:
    """These users' lists, and everyone else's from the file, in the order of users."""
    done = 0
    for others, earlier in _stored_lists(model, location):
        stop = int(users.searchsorted(others[-1], "right"))
        kept = np.flatnonzero(np.isin(others, users, invert=True))
        owners = np.concatenate([others[kept], users[done:stop]])
        order = owners.argsort(kind="stable")
        yield (
            owners[order],
            Links.stacked([earlier.rows(kept), lists.between(done, stop)]).rows(order),
        )
        done = stop
    yield users[done:], lists.between(done, len(users))


def _stored_lists(model: TrainedModel, location: str) -> Iterator[tuple[Integers, Links]]:
    """Some users and their whole lists at a time."""
    names, rest = ["user", "item", "score"], [np.empty(0, kind) for kind in ("i", "i", "f")]
    with paths.opened(location, "rb") as file:
        table = pq.ParquetFile(file, read_dictionary=names[:2])
        left = table.metadata.num_rows
        for rows in table.iter_batches(_BLOCK_ROWS, columns=names):
            codes = [
                known.of(ids.dictionary)[np.asarray(ids.indices)]
                for known, ids in zip((model.users, model.items), rows.columns, strict=False)
            ]
            columns = [np.append(*pair) for pair in zip(rest, [*codes, rows["score"]], strict=True)]
            users, items, scores = columns
            if min(users.min(), items.min()) < 0 or (np.diff(users) < 0).any():
                raise InputError(
                    f"{location} is not as `run` wrote it. Pass --all-lists to replace it."
                )
            left -= len(rows)
            stop = users.searchsorted(users[-1]) if left else len(users)  # its list may go on
            if stop:
                owners, counts = np.unique(users[:stop], return_counts=True)
                yield owners, Links.of(counts, items[:stop], scores[:stop])
            rest = [column[stop:] for column in columns]
