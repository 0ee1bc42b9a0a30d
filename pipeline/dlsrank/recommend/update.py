"""`update` on a saved model, and on the lists that `run` wrote beside it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from dlsrank.datasets.log.append import Appended
from dlsrank.datasets.log.merging import merged, needs_merging
from dlsrank.datasets.log.parts import Writer
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.hashing import text_keys
from dlsrank.keywords import IngestKeywords, with_keywords
from dlsrank.progress import stage
from dlsrank.recommend.list_files import (
    AlteredListsError,
    Due,
    stage_lists,
    stage_refreshed,
    stored_fallback,
)
from dlsrank.recommend.model.changes import with_batch
from dlsrank.recommend.model.model import LISTS, MODEL_NAME, TrainedModel
from dlsrank.recommend.model.stock import Stock
from dlsrank.recommend.model.stored import KIND, load_model, model_location, write_records
from dlsrank.recommend.outcome import Stored, Update, liked_in
from dlsrank.recommend.serving.rules import Items
from dlsrank.storage import commits, paths
from dlsrank.storage.folders import UpdatedFolder, results_record, updated_folder
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.store import Store, StoreWriter, change_store
from dlsrank.storage.workspace import scratch


@as_private_as_inputs
def update(
    model: Location,
    events: Any,
    options: IngestOptions | None = None,
    *,
    all_lists: bool = False,
    exclude_items: Items | None = None,
    only_items: Items | None = None,
    **keywords: Unpack[IngestKeywords],
) -> Update:
    """Add events to a saved model and refresh its lists, as `dlsrank update` does.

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
        Whether to refresh every user's list. By default the batch's users get new ones, and in a
        live model so do all who are likely to come back.
    exclude_items, only_items : list of ids or path, optional
        Tonight's stock. Each replaces the rule that the model remembers. An empty `exclude_items`
        lifts that rule, and ``only_items="all"`` lifts the other.
    **keywords
        Reading options that differ from the log's, and `items` for a catalogue of new items.

    Returns
    -------
    Update
        What was added, how the earlier lists did on it, and what has come since the training.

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
    url, stock = paths.resolved(model_location(model)), Stock.of(exclude_items, only_items)
    return commits.retried(partial(_update, url, events, options, stock, all_lists))


def updated(
    before: TrainedModel,
    writer: Writer,
    events: Any,
    options: IngestOptions,
    stock: Stock,
    folder: str,
) -> tuple[TrainedModel, Appended]:
    """With the batch, the stock and a new stamp. It is the very same model if nothing is new."""
    model, added = with_batch(before, writer, events, options, folder)
    if added.is_new:
        cells = [] if model.catalogue is before.catalogue else model.catalogue.columns
        keys = (text_keys(column).tobytes() for column in cells)
        stamp = model.stamp.after(model.log.layout.batches[-1], *keys)
        parts = added.parts
        if model.scorer.stats.last_time < before.scorer.stats.last_time:  # its clock was set back
            stamp, parts = stamp._replace(last_event=None), model.event_parts
        model = replace(model, stamp=stamp.until(model.last_event_in(parts)))
    restocked = stock.applied(model)
    if restocked is not model and not added.is_new:  # a batch of nothing, which numbers its parts
        layout = model.log.layout
        log = model.log.changed(batches=[*layout.batches, ""], unmerged=layout.unmerged + 1)
        restocked = replace(restocked, log=log)
    return restocked, added


def _update(url: str, events: Any, options: IngestOptions, stock: Stock, all_lists: bool) -> Update:
    with changing_model(url, _needs_merging) as (store, writer, folder), scratch(url) as work:
        if store.format == 1:  # it has no times, so exports that overlap would count twice
            raise InputError(
                f"{url} was written by dlsrank 0.1, and cannot be updated. Repeat `dlsrank run`."
            )
        with stage("Events"):
            before = load_model(store)
            if is_anew := _needs_merging(store):
                before = replace(before, log=merged(before.log, writer))
            after, added = updated(before, writer, events, options, stock, work)
        # After an update that was killed, any user's list may be older than the model.
        all_lists = all_lists or bool(folder and folder.record["updating"])
        if not (all_lists or after is not before or len(added.users)):
            return Update.between(before, after, added)
        stored, refreshed = None, 0
        if folder and LISTS in folder.record["names"]:
            with stage("Lists"):
                stored = _stage_lists(before, after, added, all_lists, folder, work)
                refreshed = stored.lists.users if stored else after.log.n_users
        update = Update.between(before, after, added, stored, refreshed)
        attributes = None
        if after is not before:
            attributes = write_records(after, writer, None if is_anew else before)
        with folder.publishing(url) if folder else nullcontext():
            if attributes:
                writer.commit(attributes, after.log.parts.values())
    return update


def _stage_lists(
    before: TrainedModel,
    after: TrainedModel,
    added: Appended,
    all_lists: bool,
    folder: UpdatedFolder,
    work: str,
) -> Stored | None:
    """Damaged files are no obstacle to replacing them whole. Then nothing of them is returned."""
    parts = frozenset(part.name for part in added.parts)
    due = Due(added.users, liked_in(before, added), parts, all_lists).widened(before, after)
    try:
        fallback = stored_fallback(after, folder)
        return Stored(stage_refreshed(before, after, folder, work, due), fallback, due.liked)
    except AlteredListsError:
        if not all_lists:
            raise
    stage_lists(after, folder, work)
    return None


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
