"""What a caller may say about how ratings are read and which are kept."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from dlsrank.errors import InputError
from dlsrank.readers.options import RatingsOptions


@dataclass(frozen=True)
class Filters:
    """Which ratings to keep. Times are epoch seconds, with `since` <= time < `until`."""

    min_user_ratings: int = 1
    min_item_ratings: int = 1
    min_rating: float | None = None
    since: float | None = None
    until: float | None = None

    @property
    def needs_times(self) -> bool:
        return self.since is not None or self.until is not None


@dataclass(frozen=True)
class IngestOptions:
    """`unrated_value` is a number that means "not rated", or "none" if every number is a rating."""

    read: RatingsOptions = field(default_factory=RatingsOptions)
    filters: Filters = field(default_factory=Filters)
    unrated_value: str | float | None = None

    @property
    def unrated(self) -> float | None:
        if self.unrated_value is None or str(self.unrated_value).lower() == "none":
            return None
        try:
            return float(self.unrated_value)
        except ValueError:
            message = f"--unrated-value takes a number or none, not {self.unrated_value!r}."
            raise InputError(message) from None


def epoch_seconds(text: str | None, option: str) -> float | None:
    """Read an ISO date or time (UTC unless it names a zone), a year, or epoch seconds."""
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(f"{text}-01-01" if len(text) == 4 else text)
    except ValueError:
        moment = None
    # Python would also read ten digits as a date, a separator and an hour.
    if moment is not None and not (text.isdigit() and len(text) > 8):
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if text.isdigit():
        return float(text)
    raise InputError(f"{option} takes a date like 2020-04-03, or epoch seconds, not {text!r}.")
