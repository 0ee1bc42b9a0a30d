"""What a caller may say about how ratings are read and which are kept."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from numbers import Real
from typing import TypeAlias

from dlsrank.errors import InputError
from dlsrank.readers.options import RatingsOptions

Date: TypeAlias = str | float | date


@dataclass(frozen=True)
class Filters:
    """Which ratings to keep.

    Parameters
    ----------
    min_user_ratings, min_item_ratings : int
        Keep the k-core: the users and items with this many ratings among each other.
    min_rating : float, optional
        Keep ratings of this or more.
    since, until : str, datetime or float, optional
        Keep ratings with ``since <= time < until``. They are held as epoch seconds.

    Examples
    --------
    >>> Filters(since="2020-01-01").since
    1577836800.0
    """

    min_user_ratings: int = 1
    min_item_ratings: int = 1
    min_rating: float | None = None
    since: Date | None = None
    until: Date | None = None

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
        The file's layout and columns.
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


def epoch_seconds(given: Date | None, option: str) -> float | None:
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
        message = f"{option} takes a date like 2020-04-03, or epoch seconds, not {text!r}."
        raise InputError(message) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
