"""Which ratings are held out. The rule needs only one chunk of whole users at a time."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from dlsrank.arrays import Array, Booleans, Integers
from dlsrank.datasets.options import HoldoutOptions, epoch_seconds
from dlsrank.errors import InputError
from dlsrank.hashing import scramble, seeded
from dlsrank.storage.events import RatingsChunk, undated_first

TRAIN, VALIDATION, TEST, NEWCOMER, NOWHERE = range(5)
_KEY_BITS = 36  # a row's place in its user's order, below the user's code in one integer


@dataclass(frozen=True)
class Holdout(HoldoutOptions):
    """How to divide ratings: by shares, by each user's `last` N, or at one `date`.

    Parameters
    ----------
    by : {"random", "time"}
        Which of a user's ratings fill the shares: a random set, or the latest.
    test, validation : float
        The share of each user's ratings in each part.
    last, validation_last : int
        Test on each user's last N ratings, and validate on this many before those. Others at the
        same instants go with them.
    date, validation_date : str, datetime or float
        The part starts at this moment. They are held as epoch seconds.
    seed : int
        Seed of the random choices.

    Examples
    --------
    >>> Holdout(date="2020-01-01").needs_times
    True
    """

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
    """Give each event of the chunk its part. Callers merge each part's repeats afterwards.

    Every draw is a hash of the seed and the ids' text, so neither the order of rows nor the other
    users matter. Whoever has a held-out rating also has a training rating. At a global date, the
    ratings of users with no earlier history are NEWCOMER: training on any would leak the future.
    An unrated row (NaN) is never held out: where it would be, it is NOWHERE. A random split keeps
    all rows of a user and an item on one side.
    """
    users = np.repeat(np.arange(chunk.n_users), chunk.counts)
    rated = ~np.isnan(chunk.ratings)
    if holdout.date is None:
        parts = _parts_by_user(chunk, users, rated, item_keys, holdout, summed)
    else:
        parts = parts_at_dates(chunk, holdout)
        history = np.bincount(users[rated & (parts == TRAIN)], minlength=chunk.n_users)
        parts[(history == 0)[users] & (parts != TRAIN)] = NEWCOMER
    parts[~rated & (parts != TRAIN)] = NOWHERE
    return parts


def parts_at_dates(chunk: RatingsChunk, holdout: Holdout) -> Integers:
    """The part in whose period each row falls."""
    return np.searchsorted(holdout.dates, _times(chunk), side="right").astype(np.int8)


def shortfall(holdout: Holdout, tested: int, ratings: int, users: int, timed: bool) -> str | None:
    """Why the `tested` of all `ratings` are too few to measure on, if they are.

    With none, a job should fail with this message. `timed` tells whether the log has times. In a
    random split a repeated pair counts once among the `ratings`.
    """
    wanted = holdout.test * ratings if holdout.last is None else users
    if tested and (holdout.date is not None or not timed or tested >= wanted / 2):
        return None
    size = f"Only {tested:,} of {ratings:,} ratings are" if tested else "No rating would be"
    if holdout.date is not None:
        return f"{size} held out, because no user has ratings on both sides of --date."
    if not timed:
        return f"{size} held out, because users have too few. Check the share and the user column."
    return (
        f"{size} held out, which is too little to measure on. A user with one rating or one "
        "basket is never tested, since what a user did at one instant stays on one side. If equal "
        "times do not mean one visit here, split at random with --time-column none."
    )


def _parts_by_user(
    chunk: RatingsChunk,
    users: Integers,
    rated: Booleans,
    item_keys: Array,
    holdout: Holdout,
    summed: bool,
) -> Integers:
    """Order each user's rows by a key, and hold out the last. Rows with one key stay together."""
    user_draws = seeded(chunk.user_keys, int(holdout.seed))
    is_first = chunk.pair_starts()
    if holdout.needs_times:
        keys = _ranks(_times(chunk))
        is_first |= summed  # a purchase and its repeat may then be on two sides
    elif summed and chunk.times is not None:
        by_basket, drawn = _has_baskets(chunk.take(rated))[users], item_keys[chunk.items]
        microseconds = np.round(_times(chunk)[by_basket] * 1e6) + 0.0
        drawn[by_basket] = scramble(microseconds.view(np.uint64))
        keys = np.where(rated, _random_keys(user_draws[users], drawn), 2**_KEY_BITS - 1)
        # A pair goes with the first of its baskets, so no held-out pair is also trained on.
        keys = np.minimum.reduceat(keys, np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    else:
        keys = _random_keys(user_draws[users], item_keys[chunk.items])
    # A run of rows counts once, and goes where its latest rating goes.
    rows, leaders = np.arange(len(users)), _latest_rated(is_first, rated)
    keys = (users << _KEY_BITS | keys)[leaders]
    held, tested = _first_keys(np.sort(keys[rated & (leaders == rows)]), user_draws, holdout)
    parts: Integers = (keys >= held[users]).astype(np.int8) + (keys >= tested[users])
    if not holdout.needs_times:
        parts[~rated[leaders]] = TRAIN
    return parts


def _random_keys(user_draws: Array, drawn: Array) -> Integers:
    return np.asarray(scramble(user_draws + drawn) >> 64 - _KEY_BITS, np.int64)


def _first_keys(keys: Integers, user_draws: Array, holdout: Holdout) -> Integers:
    """For each user, the least of the sorted `keys` that is held out, and the least in the test."""
    bounds = np.searchsorted(keys, np.arange(len(user_draws) + 1) << _KEY_BITS)
    users = np.flatnonzero(np.diff(bounds))
    start, stop = bounds[users], bounds[users + 1]

    def cut(amount: Any, rounding: Any) -> Any:
        """Where the last `amount` rows start. A run of equal keys is rounded as a whole."""
        key = keys[np.clip(stop - 1 - np.int64(amount), start, stop - 1)]
        low, high = np.searchsorted(keys, key), np.searchsorted(keys, key, side="right")
        return np.where((amount + rounding * (high - low) >= stop - low) & (low > start), low, high)

    if holdout.last is not None:
        tested = cut(holdout.last - 1, 1)
        held = cut(stop - tested + holdout.validation_last - 1, 1)
    else:
        # Rounding at random keeps the overall share right when users have few ratings each.
        rounding = ((user_draws[users] >> 44) + 0.5) / 2**20
        tested = cut(holdout.test * (stop - start), rounding)
        held = cut((holdout.test + holdout.validation) * (stop - start), rounding)
    cuts, firsts = np.array([held, tested]), np.full((2, len(user_draws)), np.iinfo(np.int64).max)
    firsts[:, users] = np.where(cuts < stop, keys.take(cuts, mode="clip"), firsts[:, users])
    return firsts


def _has_baskets(chunk: RatingsChunk) -> Booleans:
    """Whether each user has different items at one instant."""
    users, times = np.repeat(np.arange(chunk.n_users), chunk.counts), _times(chunk)
    is_new = chunk.pair_starts()
    is_new[1:] |= times[1:] != times[:-1]
    instants = np.sort((users << _KEY_BITS | _ranks(times))[is_new & np.isfinite(times)])
    shared = instants[1:][instants[1:] == instants[:-1]]
    return np.bincount(shared >> _KEY_BITS, minlength=chunk.n_users) > 0


def _latest_rated(is_first: Booleans, rated: Booleans) -> Integers:
    """For each row, the last rated row of its run, or itself if the run has none."""
    rows = np.arange(len(rated))
    if is_first.all():
        return rows
    latest = np.maximum.reduceat(np.where(rated, rows, -1), np.flatnonzero(is_first))
    latest = latest[np.cumsum(is_first) - 1]
    return np.where(latest < 0, rows, latest)


def _ranks(times: Array) -> Integers:
    return np.asarray(np.unique(times, return_inverse=True)[1])


def _times(chunk: RatingsChunk) -> Array:
    if chunk.times is None:
        raise InputError("These ratings have no times. Split them at random instead.")
    return undated_first(chunk.times)
