"""Which ratings are held out. The rule needs only one chunk of whole users at a time."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, TypedDict

import numpy as np

from dlsrank.arrays import Array, Integers
from dlsrank.datasets.options import Date, epoch_seconds
from dlsrank.errors import InputError
from dlsrank.hashing import scramble, seeded
from dlsrank.storage.ratings import RatingsChunk

TRAIN, VALIDATION, TEST, NEWCOMER = range(4)


class HoldoutKeywords(TypedDict, total=False):
    """The fields of `Holdout`."""

    by: Literal["random", "time"]
    test: float
    validation: float
    last: int | None
    validation_last: int
    date: Date | None
    validation_date: Date | None
    seed: int


@dataclass(frozen=True)
class Holdout:
    """How to divide ratings: by shares, by each user's `last` N, or at one `date`.

    Parameters
    ----------
    by : {"random", "time"}
        Which of a user's ratings fill the shares: a random set, or the latest.
    test, validation : float
        The share of each user's ratings in each part.
    last, validation_last : int
        Test on each user's last N ratings, and validate on this many before those.
    date, validation_date : str, datetime or float
        The part starts at this moment. They are held as epoch seconds.
    seed : int
        Seed of the random choices, and of the order of equal times.

    Examples
    --------
    >>> Holdout(date="2020-01-01").needs_times
    True
    """

    by: Literal["random", "time"] = "random"
    test: float = 0.2
    validation: float = 0.0
    last: int | None = None
    validation_last: int = 0
    date: Date | None = None
    validation_date: Date | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, option in (("date", "--date"), ("validation_date", "--validation-date")):
            object.__setattr__(self, name, epoch_seconds(getattr(self, name), option))
        if problem := self._problem():
            raise InputError(f"Cannot split the ratings: {problem}.")

    def _problem(self) -> str | None:
        if self.by not in ("random", "time"):
            return f"--by is random or time, not {self.by!r}"
        if not all(isinstance(share, Real) for share in (self.test, self.validation)):
            return "--test and --validation are shares, like 0.2"
        if not all(
            isinstance(n, Integral) for n in (self.last or 0, self.validation_last, self.seed)
        ):
            return "--last, --validation-last and --seed are whole numbers"
        if not (self.test > 0 and self.validation >= 0 and self.test + self.validation < 1):
            return "the test share must be above 0, and under 1 with the validation share added"
        if self.last is not None and self.date is not None:
            return "give --last or --date, not both"
        if (self.last is not None and self.last < 1) or self.validation_last < 0:
            return "--last must be at least 1, and --validation-last at least 0"
        if self.test != Holdout.test and (self.last is not None or self.date is not None):
            return "--last and --date decide the test ratings, so leave out --test"
        if self.validation and (self.last is not None or self.date is not None):
            return "beside --last or --date, use --validation-last or --validation-date"
        if self.validation_last and self.last is None:
            return "--validation-last needs --last"
        if self.validation_date is not None and (self.date is None or np.diff(self.dates) <= 0):
            return "--validation-date needs a later --date"
        return None

    @property
    def dates(self) -> Array:
        """Where the validation part and the test part start, given a `date`."""
        first = self.date if self.validation_date is None else self.validation_date
        return np.array([first, self.date], float)

    @property
    def needs_times(self) -> bool:
        return self.by == "time" or self.last is not None or self.date is not None

    @property
    def has_validation(self) -> bool:
        return bool(self.validation or self.validation_last) or self.validation_date is not None


def assign_parts(
    chunk: RatingsChunk, item_keys: Array, holdout: Holdout, summed: bool = False
) -> Integers:
    """Give each rating of the chunk its part: TRAIN, VALIDATION or TEST.

    Every draw is a hash of the seed and the ids' text, so neither the order of rows nor the other
    users matter. Whoever has a held-out rating also has a training rating. At a global date, the
    ratings of users with no earlier history are NEWCOMER: training on any would leak the future.
    A rating with no time counts as the oldest.
    """
    rows_user = np.repeat(np.arange(chunk.n_users), chunk.counts)
    if holdout.date is not None:
        parts = parts_at_dates(_times(chunk), holdout)
        parts[~np.isin(rows_user, rows_user[parts == TRAIN])] = NEWCOMER
        return parts
    user_draws = seeded(chunk.user_keys, int(holdout.seed))
    draws = scramble(user_draws[rows_user] + item_keys[chunk.items])
    order = np.argsort(rows_user << 36 | (draws >> 28).astype(np.int64), kind="stable")
    if holdout.needs_times:
        order = order[np.lexsort((_times(chunk)[order], rows_user))]
    from_end = chunk.offsets[1:][rows_user] - np.arange(len(order))
    tested, held = _held_counts(chunk.counts, user_draws, holdout)
    parts = np.empty(len(order), np.int8)
    parts[order] = (from_end <= held[rows_user]).astype(np.int8) + (from_end <= tested[rows_user])
    return parts


def _held_counts(counts: Integers, user_draws: Array, holdout: Holdout) -> tuple[Array, Array]:
    """For each user, the number of test ratings, and of test and validation ratings together."""
    if holdout.last is not None:
        tested = np.full(len(counts), holdout.last)
        held = tested + holdout.validation_last
    else:
        # Rounding at random keeps the overall share right when users have few ratings each.
        rounding = ((user_draws >> 44) + 0.5) / 2**20
        tested = np.floor(holdout.test * counts + rounding)
        held = np.floor((holdout.test + holdout.validation) * counts + rounding)
    return np.minimum(tested, counts - 1), np.minimum(held, counts - 1)


def parts_at_dates(times: Array, holdout: Holdout) -> Integers:
    """The part in whose period each time falls."""
    return np.searchsorted(holdout.dates, times, side="right").astype(np.int8)


def _times(chunk: RatingsChunk) -> Array:
    if chunk.times is None:
        raise InputError("These ratings have no times. Split them at random instead.")
    return np.nan_to_num(chunk.times, nan=-np.inf)
