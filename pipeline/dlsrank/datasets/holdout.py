"""Which ratings are held out. A pure function of one chunk of whole users."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dlsrank.arrays import Array, Integers
from dlsrank.errors import InputError
from dlsrank.hashing import scramble, seeded
from dlsrank.storage.ratings import RatingsChunk

TRAIN, VALIDATION, TEST, NEWCOMER = range(4)


@dataclass(frozen=True)
class Holdout:
    """How to divide ratings: by shares, by each user's `last` N, or at one `date`.

    `by` says which of a user's ratings fill the shares: a random set, or the latest. Dates are
    epoch seconds, and a rating made at a date falls in the later part.
    """

    by: Literal["random", "time"] = "random"
    test: float = 0.2
    validation: float = 0.0
    last: int | None = None
    validation_last: int = 0
    date: float | None = None
    validation_date: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise InputError(f"Cannot split the ratings: {problem}.")

    def _problem(self) -> str | None:
        if self.by not in ("random", "time"):
            return f"--by is random or time, not {self.by!r}"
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
        if self.validation_date is not None and (
            self.date is None or self.validation_date >= self.date
        ):
            return "--validation-date needs a later --date"
        return None

    @property
    def needs_times(self) -> bool:
        return self.by == "time" or self.last is not None or self.date is not None

    @property
    def has_validation(self) -> bool:
        return bool(self.validation or self.validation_last) or self.validation_date is not None


def assign_parts(chunk: RatingsChunk, item_keys: Array, holdout: Holdout) -> Integers:
    """Give each rating of the chunk its part: TRAIN, VALIDATION or TEST.

    Every draw is a hash of the seed and the ids' text, so neither the order of rows nor the other
    users matter. Whoever has a held-out rating also has a training rating. At a global date, the
    ratings of users with no earlier history are NEWCOMER: training on any would leak the future.
    A rating with no time counts as the oldest.
    """
    rows_user = np.repeat(np.arange(chunk.n_users), chunk.counts)
    if holdout.date is not None:
        return _parts_at_dates(_times(chunk), rows_user, holdout.date, holdout.validation_date)
    user_draws = seeded(chunk.user_keys, holdout.seed)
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


def _parts_at_dates(
    times: Array, rows_user: Integers, date: float, validation_date: float | None
) -> Integers:
    dates = [date if validation_date is None else validation_date, date]
    parts = np.searchsorted(dates, times, side="right").astype(np.int8)
    parts[~np.isin(rows_user, rows_user[parts == TRAIN])] = NEWCOMER
    return parts


def _times(chunk: RatingsChunk) -> Array:
    if chunk.times is None:
        raise InputError("These ratings have no times. Split them at random instead.")
    return np.nan_to_num(chunk.times, nan=-np.inf)
