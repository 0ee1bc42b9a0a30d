"""Who takes part: the test reviewers, and the band that reference reviewers are drawn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from dlsrank.arrays import Array, Booleans, Integers
from dlsrank.errors import InputError
from dlsrank.hashing import seeded
from dlsrank.progress import say
from dlsrank.reviewers.options import Thresholds as Thresholds
from dlsrank.storage.ratings import RatingsStore

PAPER_BAND, PAPER_REFERENCES, PAPER_TEST_RATINGS = (500, 1000), 500, 5000
DEFAULT_REVIEWERS = 5


@dataclass(frozen=True)
class Panel:
    """Who was chosen. `adapted` gives the reasons for departing from the paper's thresholds."""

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
            f"{source} has no ratings that differ, so there is no order to learn. Check "
            "--rating-column, or use `dlsrank run`, which needs no ratings."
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
    (low, high), wanted = thresholds.band or PAPER_BAND, thresholds.references or PAPER_REFERENCES
    if (band, references) != ((low, high), wanted):
        adapted.append(f"fewer than {wanted:,} users with {low:,} to {high - 1:,} ratings")
    users = tuple(store.user_ids().take(codes).to_pylist())
    panel = Panel(users, tuple(counts[codes].tolist()), band, references, tuple(adapted))
    for line in panel.lines():
        say(line)
    return panel


def draw_references(store: RatingsStore, panel: Panel, user_code: int, *seeds: int) -> Integers:
    """The codes of one test reviewer's reference reviewers, who never include that reviewer."""
    eligible = in_band(store.user_counts(), panel.band)
    eligible[user_code] = False
    return np.sort(_shuffled(store, eligible, *seeds)[: panel.references])


def _named_reviewers(store: RatingsStore, thresholds: Thresholds) -> list[int]:
    codes = {user: store.user_code(user) for user in thresholds.users}
    counts = store.user_counts()
    for user, code in codes.items():
        if not counts[code]:
            raise InputError(f"The user {user!r} has no ratings. Name another user.")
        if counts[code] <= (thresholds.test_ratings or 0):
            raise InputError(
                f"The user {user!r} has {counts[code]:,} ratings, not more than --test-ratings "
                f"{thresholds.test_ratings}. Lower it, or name another user."
            )
    return list(codes.values())


def _drawn_reviewers(store: RatingsStore, thresholds: Thresholds, seed: int) -> list[int]:
    """Drawn from the users over the threshold, or the most active if too few pass the paper's."""
    counts, given = store.user_counts(), thresholds.test_ratings
    wanted = thresholds.reviewers or DEFAULT_REVIEWERS
    over = counts > (PAPER_TEST_RATINGS if given is None else given)
    codes = _with_varied_ratings(store, _shuffled(store, over, seed), wanted)
    needed = thresholds.reviewers or 1
    if len(codes) < needed and given is None:
        codes = _with_varied_ratings(store, np.argsort(-counts, kind="stable"), wanted)
    if len(codes) < needed:
        raise InputError(
            f"{store.summary.source} has {len(codes):,} users with more than {given or 1:,} "
            f"ratings that are not all equal, too few for {needed:,} test reviewers; the most "
            f"active has {counts.max():,}. Lower --test-ratings or --reviewers, or leave them out."
        )
    return codes


def _with_varied_ratings(store: RatingsStore, codes: Iterable[int], wanted: int) -> list[int]:
    """The first users whose ratings are not all equal."""

    def varies(code: int) -> bool:
        chunk = store.chunk(store.chunk_of(code))
        return bool(np.ptp(chunk.ratings[chunk.users == code]) > 0)

    counts = store.user_counts()
    return list(islice((int(code) for code in codes if counts[code] > 1 and varies(code)), wanted))


def _band(counts: Integers, tested: list[int], wanted: int) -> tuple[int, int]:
    """The paper's band, widened downwards and then upwards until it holds enough users."""
    low, high = PAPER_BAND
    for lower in (low, *np.unique(counts[counts < low])[::-1].tolist()):
        if _available(counts, tested, (lower, high)) >= wanted:
            return lower, high
    return int(counts.min()), int(counts.max()) + 1


def _available(counts: Integers, tested: list[int], band: tuple[int, int]) -> int:
    """How many reference reviewers every test reviewer can have."""
    eligible = in_band(counts, band)
    return int(eligible.sum()) - int(eligible[tested].any())


def in_band(counts: Integers, band: tuple[int, int]) -> Booleans:
    return (band[0] <= counts) & (counts < band[1])


def _shuffled(store: RatingsStore, eligible: Booleans, *seeds: int) -> Array:
    codes = np.flatnonzero(eligible)
    return codes[np.argsort(seeded(store.user_keys()[codes], *seeds), kind="stable")]
