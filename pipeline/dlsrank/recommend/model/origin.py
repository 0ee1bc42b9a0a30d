"""What a model remembers of its log, so that later events are read in the same way."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from dlsrank.datasets.options import IngestOptions
from dlsrank.storage.ratings import RatingsStore, RatingsSummary

# The summary's other fields quote rows, or describe values that an update outdates.
_MEANING = "implicit", "has_times", "summed", "event_weights", "unrated_value", "day_first"
_COUNTS = "ratings", "repeats"
# These belong to one command, or are in the summary.
_NOT_KEPT = "items", "title_column", "max_bad_rows", "bad_rows_file", "event_weights", "repeats"


@dataclass(frozen=True)
class Origin:
    """`log` tells what the events mean, and `reading` has the options that find them in a file.

    `items` were in the catalogue at the training. `batches` has the digest of each batch of events
    that the model holds. `top` is the length of the lists that `run` wrote beside it.
    """

    log: RatingsSummary
    items: int
    reading: dict[str, Any] = field(default_factory=dict)
    min_rating: float | None = None
    batches: list[str] = field(default_factory=list)
    top: int = 10

    @classmethod
    def of(cls, store: RatingsStore, options: IngestOptions, items: int) -> Self:
        summary, read = store.summary, options.read
        kept = {name: getattr(summary, name) for name in (*_MEANING, *_COUNTS)}
        given = {own.name: getattr(read, own.name) for own in fields(read)}
        given |= {
            f"{role}_column": name
            for role, name in summary.columns.items()
            if not name.removeprefix("column ").isdecimal()  # that would be read as a position
        }
        reading = {k: v for k, v in given.items() if v is not None and k not in _NOT_KEPT}
        least = None if summary.summed else options.filters.min_rating
        least = None if least is None else float(least)
        return cls(RatingsSummary("", {}, **kept), items, reading, least, store.layout.batches)
