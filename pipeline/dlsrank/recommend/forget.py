"""`forget`: users' ids, events and lists leave a ratings store, a model or a run's folder."""

import json
import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dlsrank.arrays import Booleans
from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.log.builder import build_store
from dlsrank.datasets.log.merging import merged
from dlsrank.datasets.log.sources import stored_ratings
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.ids import Vocabulary
from dlsrank.keywords import several
from dlsrank.progress import stage
from dlsrank.readers.scores import read_users
from dlsrank.recommend.list_files import AlteredListsError, Due, stage_lists, stage_refreshed
from dlsrank.recommend.measuring.forgetting import without_users
from dlsrank.recommend.model.id_types import spelled
from dlsrank.recommend.model.model import LISTS, METRICS, MODEL_NAME, REPORT, TrainedModel
from dlsrank.recommend.model.stored import KIND, load_model, model_location, write_records
from dlsrank.recommend.training import learned_again
from dlsrank.recommend.update import changing_model
from dlsrank.report.page import render_report
from dlsrank.storage import commits, paths, ratings
from dlsrank.storage.folders import UpdatedFolder, results_record
from dlsrank.storage.paths import Location
from dlsrank.storage.privacy import as_private_as_inputs
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.snapshots import RESULTS_RECORD
from dlsrank.storage.store import StoreWriter, change_store, open_store, remove_replaced
from dlsrank.storage.workspace import scratch

# These hold histories, or for a rare item its one user's tastes and the time of their visit.
_REVEALING = "moments", "live_vectors", "recency"


@dataclass(frozen=True)
class Forgotten:
    """What `forget` removed.

    Attributes
    ----------
    users, events : int
        The users that were found, and their events.
    unknown : int
        The given ids that were not there.
    is_model : bool
        Whether it was a model, which keeps the users' share of its sums until it is trained again.
    """

    users: int
    events: int
    unknown: int
    is_model: bool

    def lines(self) -> list[str]:
        """The outcome as users read it."""
        outcome = (
            f"Users removed: {self.users:,}. Their events: {self.events:,}. "
            f"Ids that were not there: {self.unknown:,}. Earlier versions of the store are deleted."
        )
        remains = (
            "Until the next training, the model keeps their share of its sums over all users: "
            "items' popularity, which items go together, and the rankers. None of that holds "
            "an id. Take them out of the log too, or the next `run` brings them back."
        )
        return [outcome, remains] if self.is_model else [outcome]


@as_private_as_inputs
def forget(path: Location, users: Any = (), *, file: Location | None = None) -> Forgotten:
    """Remove users' ids, events and lists, as `dlsrank forget` does.

    Earlier versions of the store are deleted at once, even if another job is reading them. A model
    keeps the users' share of its sums over all users until the next training.

    Parameters
    ----------
    path : path or URL
        A ratings store, a saved model, or the folder that `run` or `backtest` wrote.
    users : id, list of ids or dataframe
        Whom to remove.
    file : path or URL, optional
        More users, as one id per line, or as a table with a column of users.

    Returns
    -------
    Forgotten
        The numbers of `users` and `events` removed, and of ids that were `unknown`.

    Examples
    --------
    >>> import dlsrank, pandas as pd
    >>> _ = dlsrank.ingest(pd.DataFrame({"user": [1, 1, 2], "item": [7, 8, 8]}), "people.zarr")
    >>> forget("people.zarr", users=[1]).events
    2
    """
    tables: list[Any] = [] if file is None else [file]
    if isinstance(users, os.PathLike) or hasattr(users, "columns"):
        users, tables = (), [users, *tables]
    if not paths.is_file(path) and results_record(paths.absolute(path))["command"] == "backtest":
        gone = _ids(users, tables, "user")
        found = len(commits.retried(partial(without_users, paths.absolute(path), gone)))
        return Forgotten(found, 0, len(gone.known) - found, is_model=False)
    store = open_store(url := paths.resolved(model_location(path)))
    if store.kind not in (ratings.KIND, KIND):
        raise InputError(f"{path} is a {store.kind} store, which has no users to forget.")
    columns = store.attributes.get("log", store.attributes).get("columns") or {}
    job = _from_ratings if store.kind == ratings.KIND else _from_model
    gone = _ids(users, tables, columns.get("user", "user"))
    with stage("Forget"), scratch(url):  # which also clears what killed jobs left beside the store
        forgotten = commits.retried(partial(job, url, gone))
        remove_replaced(url)
    return forgotten


def _ids(users: Any, tables: list[Any], column: str) -> Vocabulary:
    ids = spelled(several(users))
    for table in tables:
        ids += read_users(table, column)
    return Vocabulary(pa.array(ids, pa.string()).unique())


def _found(log: RatingsStore, gone: Vocabulary, is_model: bool) -> tuple[Booleans, Forgotten]:
    """Which users are kept, and what goes."""
    known = log.user_ids()
    if not log.user_counts()[kept := gone.of(known) < 0].any():
        raise InputError(
            f"That would leave no user with a rating in {log.path}. Delete it instead."
        )
    events = 0
    for index in {log.chunk_of(int(code)) for code in np.flatnonzero(~kept)}:
        first, stop = log.first_users[index : index + 2]
        events += int(log.events(index).counts[~kept[first:stop]].sum())
    unknown = int(np.count_nonzero(Vocabulary(known).of(gone.known) < 0))
    return kept, Forgotten(int(np.count_nonzero(~kept)), events, unknown, is_model)


def _from_ratings(url: str, gone: Vocabulary) -> Forgotten:
    """The store is ingested again, so that it equals one that never had these users."""
    with change_store(url, ratings.KIND, anew=lambda _: True) as (store, writer):
        _, forgotten = _found(log := RatingsStore.of(store), gone, is_model=False)
        whole = stored_ratings(log, IngestOptions().read)

        def events() -> Iterator[pa.RecordBatch]:
            return (rows.filter(gone.of(rows["user"]) < 0) for rows in whole.events())

        check_shared(url)
        build_store(replace(whole, events=events), writer, IngestOptions())
    return forgotten


def _from_model(url: str, gone: Vocabulary) -> Forgotten:
    with changing_model(url, anew=lambda _: True) as (store, writer, folder), scratch(url) as work:
        beside = [name for name in (LISTS, METRICS) if paths.exists(f"{paths.parent(url)}/{name}")]
        if beside and not folder and url.endswith(f"/{MODEL_NAME}"):
            raise InputError(
                f"{' and '.join(beside)} beside {url} may name users, but the folder lacks the "
                f"{RESULTS_RECORD} that `run` wrote. Copy that there too, or remove those files."
            )
        kept, forgotten = _found((before := load_model(store)).log, gone, is_model=True)
        model = _without(before, kept, gone, writer, work)
        if folder and LISTS in folder.record["names"]:
            are_current = not folder.record["updating"] and store.format > 1
            _stage_other_lists(before if are_current else None, model, kept, folder, work)
        if folder and METRICS in folder.record["names"]:
            _stage_report(folder, gone, store.format)
        attributes = write_records(model, writer)
        with folder.publishing(url) if folder else nullcontext():
            writer.commit(attributes, model.log.parts.values())
        if folder:
            folder.remove_leftovers()
    return forgotten


def _without(
    model: TrainedModel, kept: Booleans, gone: Vocabulary, writer: StoreWriter, work: str
) -> TrainedModel:
    check_shared(writer.url)
    trained, users = model.trained, model.id_types.user
    if users.categories is not None:
        categories = pa.array(users.categories, pa.string())
        users = users._replace(categories=users.categories[gone.of(categories) < 0])
    log, signals = merged(model.log, writer, kept), model.scorer.signals
    if not kept.all():
        signals = learned_again(signals, _REVEALING, log, work)
    return replace(
        model,
        scorer=model.scorer._replace(signals=signals),
        log=log,
        trained=trained._replace(users=int(kept[: trained.users].sum())),
        id_types=model.id_types._replace(user=users),
        stamp=model.stamp if kept.all() else model.stamp.after(np.flatnonzero(~kept).tobytes()),
    )


def _stage_other_lists(
    before: TrainedModel | None,
    model: TrainedModel,
    kept: Booleans,
    folder: UpdatedFolder,
    work: str,
) -> None:
    """The stored lists stay if they are whole, and those of the model from `before`."""
    if before:
        with suppress(AlteredListsError):
            stage_refreshed(before, model, folder, work, Due(), kept)
            return
    stage_lists(model, folder, work)


def _stage_report(folder: UpdatedFolder, gone: Vocabulary, format: int) -> None:
    """The figures and the report show single users only as examples."""
    result = json.loads(paths.read_bytes(f"{folder.url}/{METRICS}"))
    examples = result.get("examples") or []
    others = [entry for entry in examples if "user" not in entry or gone.of([entry["user"]])[0] < 0]
    if len(others) < len(examples):
        result["examples"] = others
        page = render_report(result) if format > 1 else "Repeat `dlsrank run` for a new report."
        paths.write_bytes(folder.staged(METRICS), json.dumps(result, indent=2).encode())
        paths.write_bytes(folder.staged(REPORT), page.encode())
