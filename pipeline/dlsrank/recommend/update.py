"""`update` on a saved model, and on the lists that `run` wrote beside it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow.parquet as pq

from dlsrank.arrays import Integers
from dlsrank.cluster.handover import for_workers
from dlsrank.datasets.log.merging import merged, needs_merging
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.keywords import IngestKeywords, with_keywords
from dlsrank.progress import stage
from dlsrank.recommend.bulk import ranked_lists
from dlsrank.recommend.model.changes import with_batch
from dlsrank.recommend.model.model import FALLBACK, LISTS, MODEL_NAME, TrainedModel
from dlsrank.recommend.model.stored import KIND, load_model, model_location, write_records
from dlsrank.recommend.outcome import Update
from dlsrank.recommend.serving.lists import (
    fallback_list,
    list_table,
    stacked,
    user_tables,
    write_tables,
)
from dlsrank.sparse.links import Links
from dlsrank.storage import commits, paths
from dlsrank.storage.files import write_table
from dlsrank.storage.folders import UpdatedFolder, results_record, updated_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.store import Store, StoreWriter, change_store
from dlsrank.storage.workspace import scratch

_BLOCK_ROWS = 500_000


@as_private_as_inputs
def update(
    model: Location,
    events: Any,
    options: IngestOptions | None = None,
    *,
    all_lists: bool = False,
    **keywords: Unpack[IngestKeywords],
) -> Update:
    """Add events to a saved model and refresh their users' lists, as `dlsrank update` does.

    Nothing is trained. Those who have the model open go on reading what they opened, and events
    that it has already are not counted again.

    Parameters
    ----------
    model : path
        The folder that `run` wrote, or a saved model. For one in memory, use `Recommender.update`.
    events : path or dataframe
        The new events, in any form that `run` takes. They are read as the model's own log was.
    options : IngestOptions, optional
        The reading options as one object.
    all_lists : bool
        Whether to refresh every user's list, so that all follow the new trends.
    **keywords
        Reading options that differ from the log's, and `items` for a catalogue of new items.

    Returns
    -------
    Update
        What was added, and how much has come since the training.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> likes = pd.DataFrame({"user": [1, 1, 2, 2], "item": [7, 8, 8, 9]})
    >>> dlsrank.Recommender().fit(likes).save("shop.zarr")
    >>> update("shop.zarr", pd.DataFrame({"user": [3], "item": [7]})).new_users
    1
    """
    (options,) = with_keywords(keywords, options or IngestOptions())
    if hasattr(model, "fit"):
        raise InputError("model must be a path. To update a Recommender, call its own update.")
    url = paths.resolved(model_location(model))
    return commits.retried(partial(_update, url, events, options, all_lists))


def _update(url: str, events: Any, options: IngestOptions, all_lists: bool) -> Update:
    with changing_model(url, _needs_merging) as (store, writer, folder), scratch(url) as work:
        if store.format == 1:  # it has no times, so exports that overlap would count twice
            raise InputError(
                f"{url} was written by dlsrank 0.1, and cannot be updated. Repeat `dlsrank run`."
            )
        with stage("Events"):
            before = load_model(store)
            if is_anew := _needs_merging(store):
                before = replace(before, log=merged(before.log, writer))
            after, added = with_batch(before, writer, events, options, work)
        update = Update.between(before, after, added)
        # After an update that was killed, any user's list may be older than the model.
        all_lists = all_lists or bool(folder and folder.record["updating"])
        if not (all_lists or added.is_new or len(added.users)):
            return update
        if folder and LISTS in folder.record["names"]:
            with stage("Lists"):
                stage_lists(after, None if all_lists else added.users, folder, work)
        attributes = None
        if added.is_new:
            attributes = write_records(after, writer, None if is_anew else before)
        with folder.publishing(url) if folder else nullcontext():
            if attributes:
                writer.commit(attributes, after.log.parts.values())
    return update


def _needs_merging(store: Store) -> bool:
    return store.format < 3 or needs_merging(RatingsStore.of(store, store.attributes["log"]))


@contextmanager
def changing_model(
    url: str, anew: Callable[[Store], bool]
) -> Iterator[tuple[Store, StoreWriter, UpdatedFolder | None]]:
    """`change_store` for a model, with the folder of its run if it lies in one."""
    home = paths.parent(url)
    is_in_run = url.endswith(f"/{MODEL_NAME}") and results_record(home)["command"] == "run"
    with (
        updated_folder(home) if is_in_run else nullcontext() as folder,
        change_store(url, KIND, anew) as (store, writer),
    ):
        yield store, writer, folder


def stage_lists(
    model: TrainedModel, users: Integers | None, folder: UpdatedFolder, work: str
) -> None:
    """New lists for these users, or for all, beside everyone else's earlier ones."""
    listing, everyone = model.listing(model.trained.top), np.arange(model.log.n_users)
    users = everyone if users is None else users
    blocks = ranked_lists(model, listing, users, for_workers(f"{work}/scorer"))
    if len(users) < len(everyone):
        lists = stacked(lists for _, lists in blocks)
        blocks = _among_earlier(model, f"{folder.url}/{LISTS}", users, lists)
    write_tables(folder.staged(LISTS), user_tables(model, blocks))
    write_table(folder.staged(FALLBACK), list_table(model, fallback_list(model, listing)))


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
