"""Further events for a model, read as its log was and given its codes."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Integers
from dlsrank.blocks import concatenate
from dlsrank.datasets.log.append import digest_of, joined_catalogue
from dlsrank.datasets.log.batch import read_batch
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.hashing import scramble
from dlsrank.ids import Vocabulary
from dlsrank.progress import say
from dlsrank.readers.ratings import RatingsReader, open_ratings
from dlsrank.recommend.model.id_types import IdType
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.model.origin import Origin
from dlsrank.storage.events import CodedRatings
from dlsrank.storage.ratings import RatingsStore, RatingsSummary


class Batch(NamedTuple):
    """The events in order, with the codes of a model that has these `new_users` and `catalogue`."""

    rows: CodedRatings
    digest: str
    new_users: pa.Array
    catalogue: pa.Table


def read_events(model: TrainedModel, source: Any, options: IngestOptions, folder: str) -> Batch:
    """`folder` is for temporary files."""
    origin, lists_items = model.origin, options.read.items is not None
    options, reader = _as_the_log(origin, source, options)
    try:
        store = read_batch(source, options, origin.log, "The model", folder)
    except InputError:
        # Where no column is known by its name, the header may be the only event.
        if reader is None or reader.assumed_order or any(map(len, reader.events())):
            raise
        say(f"{reader.name} has no events by users.")  # as on a day when a shop is closed
        return _without_events(model, reader.catalogue() if lists_items else None)
    for note in store.summary.lines():
        say(note)
    _check_scale(model, store.summary)
    users, new_users = _coded(store.user_ids(), model.users, model.id_types.user)
    items, new_items = _coded(store.item_ids(), model.items, model.id_types.item)
    catalogue = model.catalogue
    if len(new_items) or lists_items:
        ids = pa.concat_arrays([model.items.known, new_items])
        catalogue = joined_catalogue(catalogue, store.catalogue(), ids, lists_items) or catalogue
    rows = _all_rows(store)
    times = rows.times if origin.log.has_times else None
    rows = CodedRatings(users[rows.users], items[rows.items], rows.ratings, times)
    if origin.min_rating is not None and rows.ratings is not None:
        # a rating that is too low still shows what was seen
        rows = rows._replace(
            ratings=np.where(rows.ratings < origin.min_rating, np.nan, rows.ratings)
        )
    # The batches of a store are known by their ids' text. By codes, 7.0 is also 7.
    if not origin.batches or (digest := digest_of(store)) not in origin.batches:
        digest = f"{row_keys(rows).sum():016x}"
    return Batch(rows.ordered(origin.log.summed), digest, new_users, catalogue)


def row_keys(rows: CodedRatings) -> Array:
    """A hash of each row. Equal rows are told apart by how many of them came before."""
    keys: Array = scramble(rows.users.astype(np.uint64) << 32 | rows.items.astype(np.uint64))
    for column in rows.ratings, rows.times:
        keys = keys if column is None else scramble(keys ^ column.view(np.uint64))
    ordered = keys[order := keys.argsort(kind="stable")]
    keys[order] += (np.arange(len(keys)) - ordered.searchsorted(ordered)).astype(np.uint64)
    return scramble(keys)


def _as_the_log(
    origin: Origin, source: Any, options: IngestOptions
) -> tuple[IngestOptions, RatingsReader | None]:
    """With the log's columns and formats, as far as they fit and no others are given."""
    kept = {k: own for k, own in origin.reading.items() if getattr(options.read, k) is None}
    columns = {name: own for name, own in kept.items() if name.endswith("_column")}
    formats = {name: own for name, own in kept.items() if name not in columns}
    for given in kept, columns, formats, {}:
        read = replace(options.read, **given)
        with suppress(InputError):
            weighted = replace(read, event_weights=origin.log.event_weights or None)
            return replace(options, read=read), open_ratings(source, weighted)
    return options, None


def _without_events(model: TrainedModel, listed: pa.Table | None) -> Batch:
    codes, values = np.empty(0, np.int32), np.empty(0)
    rows = CodedRatings(codes, codes, values, values if model.origin.log.has_times else None)
    catalogue = listed and joined_catalogue(model.catalogue, listed, model.items.known, True)
    return Batch(rows, "", model.user_ids[:0], catalogue or model.catalogue)


def _check_scale(model: TrainedModel, batch: RatingsSummary) -> None:
    """Marks out of 10 among stars would all count as the best, and could not be taken back."""
    low, high = model.scorer.stats.encoder.scale.ratings[[0, -1]].tolist()
    if not model.origin.log.summed and low < high and batch.mean > high + (high - low) / 4:
        raise InputError(
            f"The ratings in {batch.source} average {batch.mean:g}, and the model's run from "
            f"{low:g} to {high:g}. Put them on the model's scale, or train again on all ratings."
        )


def _coded(ids: pa.Array, known: Vocabulary, kind: IdType) -> tuple[Integers, pa.Array]:
    """The code of each of `ids`, and those that are new."""
    codes = np.array(known.of(ids))
    new = ids.filter(codes < 0)
    if kind.values != "string":  # as the numbers of a dataframe are spelled
        new = pc.replace_substring_regex(new, r"^(-?\d+)\.0$", r"\1")
    new = new.dictionary_encode()
    codes[codes < 0] = len(known.known) + np.asarray(new.indices)
    return codes, new.dictionary


def _all_rows(store: RatingsStore) -> CodedRatings:
    chunks = map(store.events, range(store.n_chunks))
    return concatenate(
        [CodedRatings(own.users, own.items, own.ratings, own.times) for own in chunks]
    )
