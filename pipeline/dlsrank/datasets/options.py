"""Options for reading, filtering and splitting ratings."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from numbers import Real
from typing import ClassVar, Literal, TypeAlias

from dlsrank.errors import InputError
from dlsrank.keywords import option
from dlsrank.readers.options import RatingsOptions, reading_option

Date: TypeAlias = str | float | date
_filter = partial(option, panel="Filters")


@dataclass(frozen=True)
class Filters:
    """Which ratings to keep.

    Parameters
    ----------
    min_user_ratings, min_item_ratings : int
        Keep the k-core: the users and items with this many ratings among each other.
    min_rating : float, optional
        Keep the pairs of a user and an item whose latest rating, or sum, is this or more.
    since, until : str, datetime or float, optional
        Keep ratings with ``since <= time < until``, and none without a time. Text is read as UTC
        unless it has a zone. They are held as epoch seconds.

    Examples
    --------
    >>> Filters(since="2020-01-01").since
    1577836800.0
    """

    min_user_ratings: int = _filter(1, "Keep users who rated this many items or more.", min=1)
    min_item_ratings: int = _filter(1, "Keep items rated by this many users or more.", min=1)
    min_rating: float | None = _filter(
        None, "Keep a user's item if its latest rating, or its sum, is this or more."
    )
    since: Date | None = _filter(
        None,
        "Keep ratings from this date on: a year, an ISO date or time (UTC unless it has a zone), "
        "20200403 or epoch seconds.",
        "DATE",
    )
    until: Date | None = _filter(
        None,
        "Keep ratings from before this date. Like --since, it drops rows with no time.",
        "DATE",
    )
    keeps_undated: ClassVar[bool] = False  # whether a row with no time passes `until`

    def __post_init__(self) -> None:
        object.__setattr__(self, "since", epoch_seconds(self.since, "--since"))
        object.__setattr__(self, "until", epoch_seconds(self.until, "--until"))

    @property
    def needs_times(self) -> bool:
        return self.since is not None or self.until is not None


@dataclass(frozen=True)
class IngestOptions:
    """How to read ratings, and which to keep.

    Parameters
    ----------
    read : RatingsOptions
        The file's layout and columns. This class, from `dlsrank.readers.options`, has a field for
        each of the commands' reading options.
    filters : Filters
        Which ratings to keep.
    unrated_value : float or "none", optional
        The number that means "not rated", or "none" if every number is a rating.

    Examples
    --------
    >>> IngestOptions(filters=Filters(min_user_ratings=5), unrated_value=0).unrated
    0.0
    """

    read: RatingsOptions = field(default_factory=RatingsOptions)
    filters: Filters = field(default_factory=Filters)
    unrated_value: str | float | None = reading_option(
        None, "The rating that means 'seen but not rated', or none if all are real.", "NUMBER"
    )

    @property
    def unrated(self) -> float | None:
        if self.unrated_value is None or str(self.unrated_value).lower() == "none":
            return None
        try:
            return float(self.unrated_value)
        except ValueError:
            message = f"--unrated-value takes a number or none, not {self.unrated_value!r}."
            raise InputError(message) from None


@dataclass(frozen=True)
class HoldoutOptions:
    """The fields of `Holdout`. They stand here so that `--help` need not import NumPy."""

    by: Literal["random", "time"] = option(
        "random", "Hold out a random share of each user, or their latest."
    )
    test: float = option(0.2, "The share to test on.", names=["--test", "--holdout"])
    validation: float = option(0.0, "The share for validation.parquet.")
    last: int | None = option(None, "Test on each user's last N, in whole baskets.", "N")
    validation_last: int = option(0, "Validate on the N before those.", "N")
    date: Date | None = option(None, "Test on known users from this date on.")
    validation_date: Date | None = option(None, "Validate from this date to --date.")
    seed: int = 0


def epoch_seconds(given: Date | None, flag: str) -> float | None:
    """Read a datetime, ISO text (UTC unless it has a zone), 20200403, or epoch seconds.

    A year must be text, since a small number may be a relative time.
    """
    if given is None:
        return None
    text = str(given).removesuffix(".0")
    if re.fullmatch(r"(19|20)\d{6}(\d{6})?", text):
        with suppress(ValueError):
            moment = datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
            return moment.replace(tzinfo=UTC).timestamp()
    if (isinstance(given, Real) and math.isfinite(given)) or (text.isdigit() and len(text) != 4):
        return float(given if isinstance(given, Real) else text)
    try:
        moment = datetime.fromisoformat(f"{text}-01-01" if len(text) == 4 else text)
    except ValueError:
        message = f"{flag} takes a date like 2020-04-03, or epoch seconds, not {text!r}."
        raise InputError(message) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
