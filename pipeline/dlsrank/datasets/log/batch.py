"""A further batch of events, read as its log was."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.datasets.log.builder import build_store
from dlsrank.datasets.log.sources import reader_of, store_in
from dlsrank.datasets.options import IngestOptions
from dlsrank.errors import InputError
from dlsrank.readers.options import parsed_weights
from dlsrank.storage.ratings import KIND, RatingsStore, RatingsSummary
from dlsrank.storage.store import create_store


def read_batch(
    source: Any, options: IngestOptions, log: RatingsSummary, holder: str, folder: str
) -> RatingsStore | None:
    """Further events for the `log` that is in `holder`, as a temporary store in `folder`."""
    meant = batch_options(log, holder, options)
    # A store's events have their weights already.
    given = replace(meant, read=options.read) if store_in(source, options) else meant
    reader = reader_of(source, given)
    if not getattr(reader, "assumed_order", False) and not any(map(len, reader.events())):
        return None
    with create_store(f"{folder}/batch.zarr", KIND) as writer:
        check_shared(folder)
        batch = build_store(reader, writer, meant, is_batch=True)
    check_alike(log, holder, batch.summary)
    return batch


def batch_catalogue(source: Any, options: IngestOptions, log: RatingsSummary) -> pa.Table | None:
    """The catalogue that comes with a batch for which `read_batch` gives None."""
    return reader_of(source, batch_options(log, "", options)).catalogue()


def ids_and_times(
    source: Any, options: IngestOptions, log: RatingsSummary
) -> Iterator[pa.RecordBatch]:
    """The `user`, `item` and any `time` of the batch's rows, in the order of the file."""
    meant = options if store_in(source, options) else batch_options(log, "", options)
    for batch in reader_of(source, meant).events():
        yield batch.select(
            [name for name in ("user", "item", "time") if name in batch.schema.names]
        )


def batch_options(summary: RatingsSummary, holder: str, options: IngestOptions) -> IngestOptions:
    """A batch's values must mean what those of the log in `holder` do."""
    filters = options.filters
    if (filters.min_user_ratings, filters.min_item_ratings, filters.min_rating) != (1, 1, None):
        raise InputError(
            "--min-rating, --min-user-ratings and --min-item-ratings judge a whole log, and not "
            "one batch. Append without them, and give them to the command that reads the store."
        )
    repeats = "sum" if summary.summed else "latest"
    weights = parsed_weights(options.read.event_weights)
    is_reweighed = any(summary.event_weights.get(name, own) != own for name, own in weights.items())
    if options.read.repeats not in (None, repeats) or is_reweighed:
        raise InputError(
            f"{holder} was made with other --repeats or --event-weights, which hold for all "
            "its events. Leave them out, or ingest the whole log again."
        )
    unrated = options.unrated_value
    if unrated is None:  # one batch is too little to question the scale
        unrated = "none" if summary.unrated_value is None else summary.unrated_value
    read = replace(options.read, repeats=repeats, event_weights=summary.event_weights | weights)
    if read.day_first is None:
        read = replace(read, day_first=summary.day_first)
    return IngestOptions(read, filters, unrated)


def check_alike(old: RatingsSummary, holder: str, new: RatingsSummary) -> None:
    if old.has_times and new.time_problem:
        raise InputError(new.time_problem)
    if any(old.event_weights.get(name, own) != own for name, own in new.event_weights.items()):
        raise InputError(f"{holder} and {new.source} give a kind of event different weights.")
    for what, role, has, given in (
        ("kinds of event", "event", bool(old.event_weights), bool(new.event_weights)),
        ("ratings", "rating", not old.implicit, not new.implicit),
        ("times", "time", old.has_times, new.has_times and old.has_times),
    ):
        if has != given:
            remedy = (
                f"Name their column with --{role}-column" if has else f"Pass --{role}-column none"
            )
            raise InputError(
                f"{holder} has {'' if has else 'no '}{what}, but {new.source} has "
                f"{'none' if has else 'them'}. {remedy}, or ingest the whole log again."
            )
