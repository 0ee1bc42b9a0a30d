"""Who takes part: the test reviewers, and the band that reference reviewers are drawn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from dlsrank.arrays import Array, Booleans, Floats, Integers
from dlsrank.errors import InputError
from dlsrank.hashing import seeded
from dlsrank.storage.ratings import RatingsStore

PAPER_BAND, PAPER_REFERENCES, PAPER_TEST_RATINGS = (500, 1000), 500, 5000
DEFAULT_REVIEWERS = 5


@dataclass(frozen=True)
class Thresholds:
    """A value given is met or refused. `None` is the paper's, adapted if the data cannot meet it.

    A reference reviewer has `band[0] <= ratings < band[1]`, and a test reviewer has more than
    `test_ratings`. `users` names the test reviewers; otherwise `reviewers` of them are drawn.
    """

    band: tuple[int, int] | None = None
    references: int | None = None
    test_ratings: int | None = None
    reviewers: int | None = None
    users: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.band is not None and not 0 <= self.band[0] < self.band[1]:
            raise InputError("--band needs its lower number first, like 500-1000.")
        if any(count is not None and count < 1 for count in (self.references, self.reviewers)):
            raise InputError("--references and --reviewers must be at least 1.")
        if self.users and self.reviewers is not None:
            raise InputError("--user names the test reviewers, so leave out --reviewers.")


@dataclass(frozen=True)
class Panel:
    """The thresholds as they were met. `adapted` says where the paper's defaults could not be."""

    users: tuple[str, ...]
    user_ratings: tuple[int, ...]
    band: tuple[int, int]
    references: int
    adapted: tuple[str, ...]

    def lines(self) -> list[str]:
        tested = zip(self.users, self.user_ratings, strict=True)
        low, high = self.band
        lines = [
            "Test reviewers: " + ", ".join(f"{user} ({count:,} ratings)" for user, count in tested),
            f"Reference reviewers: {self.references:,}, drawn from those with {low:,} to "
            f"{high - 1:,} ratings",
        ]
        if self.adapted:
            lines.append(f"Adapted to this data, which has {' and '.join(self.adapted)}.")
        return lines


def choose_panel(store: RatingsStore, thresholds: Thresholds, seed: int) -> Panel:
    source, counts = store.summary.source, store.user_counts()
    if store.summary.minimum == store.summary.maximum:
        raise InputError(
            f"{source} has no ratings that differ, so no order to learn. Check --rating-column, "
            "or use `dlsrank run`, which takes liked items."
        )
    if store.n_users < 2:
        raise InputError(f"{source} has one user, and so no reference reviewer. Check the columns.")
    adapted = []
    if thresholds.users:
        codes = _named_reviewers(store, thresholds)
    else:
        codes = _drawn_reviewers(store, thresholds, seed)
        if thresholds.test_ratings is None and counts[codes].min() <= PAPER_TEST_RATINGS:
            adapted.append(f"too few test reviewers with over {PAPER_TEST_RATINGS:,} ratings")
    band = thresholds.band or _band(counts, codes, thresholds.references or PAPER_REFERENCES)
    available = _available(counts, codes, band)
    references = thresholds.references or min(PAPER_REFERENCES, available)
    if not 0 < references <= available:
        raise InputError(
            f"{source} has {available:,} other users with {band[0]:,} to {band[1] - 1:,} ratings, "
            f"too few for {references or 'any'} reference reviewers. Widen --band or lower "
            "--references, or leave them out to have them adapted."
        )
    if (band, references) != (
        thresholds.band or PAPER_BAND,
        thresholds.references or PAPER_REFERENCES,
    ):
        low, high = thresholds.band or PAPER_BAND
        wanted = thresholds.references or PAPER_REFERENCES
        adapted.append(f"fewer than {wanted:,} users with {low:,} to {high - 1:,} ratings")
    users = tuple(store.user_ids().take(codes).to_pylist())
    return Panel(users, tuple(counts[codes].tolist()), band, references, tuple(adapted))


def draw_references(store: RatingsStore, panel: Panel, user_code: int, *seeds: int) -> Integers:
    """The codes of one test reviewer's reference reviewers, who never include that reviewer."""
    eligible = _in_band(store.user_counts(), panel.band)
    eligible[user_code] = False
    return np.sort(_shuffled(store, eligible, *seeds)[: panel.references])


def ratings_of(store: RatingsStore, user_code: int) -> tuple[Integers, Floats]:
    """One user's item codes, in order, and their ratings."""
    chunk = store.chunk(store.chunk_of(user_code))
    own = chunk.users == user_code
    return chunk.items[own], chunk.ratings[own]


def _named_reviewers(store: RatingsStore, thresholds: Thresholds) -> list[int]:
    codes = {user: store.user_code(user) for user in thresholds.users}
    counts = store.user_counts()
    for user, code in codes.items():
        if counts[code] <= (thresholds.test_ratings or 0):
            raise InputError(
                f"The user {user!r} has {counts[code]:,} ratings, not more than --test-ratings "
                f"{thresholds.test_ratings}. Lower it, or name another user."
            )
    return list(codes.values())


def _drawn_reviewers(store: RatingsStore, thresholds: Thresholds, seed: int) -> list[int]:
    """A random few of those over the threshold. If the paper's is out of reach, the most active."""
    counts, given = store.user_counts(), thresholds.test_ratings
    wanted = thresholds.reviewers or DEFAULT_REVIEWERS
    over = counts > (PAPER_TEST_RATINGS if given is None else given)
    codes = _with_an_order(store, _shuffled(store, over, seed), wanted)
    needed = thresholds.reviewers or 1
    if len(codes) < needed and given is None:
        codes = _with_an_order(store, np.argsort(-counts, kind="stable"), wanted)
    if len(codes) < needed:
        raise InputError(
            f"{store.summary.source} has {len(codes):,} users with more than {given or 1:,} "
            f"ratings that are not all equal, too few for {needed:,} test reviewers; the most "
            f"active has {counts.max():,}. Lower --test-ratings or --reviewers, or leave them out."
        )
    return codes


def _with_an_order(store: RatingsStore, codes: Iterable[int], wanted: int) -> list[int]:
    """The first users whose ratings differ."""
    counts = store.user_counts()
    varied = (int(c) for c in codes if counts[c] > 1 and np.ptp(ratings_of(store, c)[1]) > 0)
    return list(islice(varied, wanted))


def _band(counts: Integers, tested: list[int], wanted: int) -> tuple[int, int]:
    """The paper's band, widened downwards and then upwards until it holds enough users."""
    low, high = PAPER_BAND
    for lower in (low, *np.unique(counts[counts < low])[::-1].tolist()):
        if _available(counts, tested, (lower, high)) >= wanted:
            return lower, high
    return int(counts.min()), int(counts.max()) + 1


def _available(counts: Integers, tested: list[int], band: tuple[int, int]) -> int:
    """How many reference reviewers every test reviewer can have."""
    in_band = _in_band(counts, band)
    return int(in_band.sum()) - int(in_band[tested].any())


def _in_band(counts: Integers, band: tuple[int, int]) -> Booleans:
    return (band[0] <= counts) & (counts < band[1])


def _shuffled(store: RatingsStore, eligible: Booleans, *seeds: int) -> Array:
    codes = np.flatnonzero(eligible)
    return codes[np.argsort(seeded(store.user_keys()[codes], *seeds), kind="stable")]
