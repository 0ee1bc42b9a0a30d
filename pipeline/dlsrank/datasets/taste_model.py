"""A planted model of who rates what and how, shaped like the MovieLens 25M release.

Users and films have eight latent factors. A user tends to pick films that are popular and that
suit them, and rates each by two biases, that affinity and noise, in half stars.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.storage.ratings import even_bounds

FULL_RATINGS, FULL_USERS, FULL_FILMS = 25_000_095, 162_541, 59_047
LEAST_RATINGS = 20
GENRES = ["Action", "Comedy", "Crime", "Drama", "Fantasy", "Horror", "Romance", "Western"]
FIRST_TIME, LAST_TIME = 820_454_400, 1_574_294_400  # January 1996 to November 2019
BLOCK_RATINGS = 500_000
TAIL_EXPONENT = 1.6  # The share of ratings beyond popularity rank r is (1 + r / head) ** -1.6.

_ADJECTIVES = """Amber Bitter Broken Crimson Distant Electric Endless Fallen Frozen Gentle Golden
    Hidden Hollow Iron Last Lonely Lucky Midnight Narrow Northern Painted Quiet Restless Savage
    Secret Silent Stolen Sunken Velvet Wandering Wild Winter"""
_NOUNS = """Alibi Bridge Canyon Carnival Compass Crown Detective Empire Engine Frontier Garden
    Harbor Heist Horizon Island Lantern Letter Mirror Orchard Passenger Planet Promise River
    Signal Station Stranger Summer Tide Tower Valley Voyage Witness"""


@dataclass(frozen=True)
class TasteModel:
    """Films are held in order of popularity; their ids are shuffled and say nothing of it."""

    seed: int
    user_counts: Integers
    film_ids: Integers
    film_factors: Floats
    film_biases: Floats

    @classmethod
    def planted(cls, rows: int, seed: int) -> "TasteModel":
        rng = np.random.default_rng(seed)
        n_films = max(100, round(FULL_FILMS * (rows / FULL_RATINGS) ** 0.5))
        counts = rng.permutation(_user_counts(rows, most=int(0.55 * n_films)))
        popularity = 1 - np.log1p(np.arange(n_films)) / np.log(n_films)
        return cls(
            seed,
            counts,
            film_ids=rng.permutation(n_films) + 1,
            film_factors=rng.normal(size=(n_films, len(GENRES))),
            film_biases=0.6 * popularity + rng.normal(0, 0.38, n_films),
        )

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The ratings as user, item, rating and time, in order of user."""
        n_blocks = -(-int(self.user_counts.sum()) // BLOCK_RATINGS)
        for first, stop in pairwise(even_bounds(self.user_counts, n_blocks)):
            yield self._block(first, self.user_counts[first:stop])

    def catalogue(self) -> pa.Table:
        """Each film's id, made-up title and genre."""
        rng = np.random.default_rng([self.seed, 1])
        order = np.argsort(self.film_ids)
        words = (rng.choice(text.split(), len(order)) for text in (_ADJECTIVES, _NOUNS, _NOUNS))
        years = rng.integers(1930, 1996, len(order))
        titles = [f"{a} {b} {c} ({year})" for a, b, c, year in zip(*words, years, strict=True)]
        genres = np.array(GENRES)[self.film_factors[order].argmax(axis=1)]
        return pa.table({"item": _text(self.film_ids[order]), "title": titles, "genres": genres})

    def _block(self, first_user: int, counts: Integers) -> pa.RecordBatch:
        rng = np.random.default_rng([self.seed, 2, first_user])
        tastes = rng.normal(0, len(GENRES) ** -0.5, (len(counts), len(GENRES)))
        head = 1100 * (len(self.film_ids) / FULL_FILMS) ** 0.5
        films, affinities = _pick_films(counts, tastes, self.film_factors, head, rng)
        users = np.repeat(np.arange(len(counts)), counts)
        liking = rng.normal(3.05, 0.4, len(counts))[users] + self.film_biases[films]
        liking += 0.45 * affinities + rng.normal(0, 0.62, len(films))
        starts = rng.uniform(FIRST_TIME, LAST_TIME, len(counts))
        spans = (LAST_TIME - starts) * rng.random(len(counts)) ** 4
        return pa.record_batch(
            {
                "user": _text(first_user + users + 1),
                "item": _text(self.film_ids[films]),
                "rating": np.clip(np.round(2 * liking) / 2, 0.5, 5.0),
                "time": (starts[users] + spans[users] * rng.random(len(films))).astype(np.int64),
            }
        )


def _user_counts(rows: int, most: int) -> Integers:
    """Ratings per user, summing to `rows`: the least allowed, plus log-normal quantiles."""
    n_users = max(round(rows * FULL_USERS / FULL_RATINGS), -(-2 * rows // most))
    least = min(LEAST_RATINGS, rows // n_users)
    weights = np.exp(1.38 * ndtri((np.arange(n_users) + 0.5) / n_users))
    counts = np.full(n_users, least)
    while missing := rows - counts.sum():  # Ratings over the cap go to the other users.
        shares = np.cumsum(weights * (counts < most))
        extra = np.diff(np.round(missing * shares / shares[-1]), prepend=0).astype(np.int64)
        counts = np.minimum(counts + extra, most)
    return counts


@compiled
def _pick_films(
    counts: Integers, tastes: Floats, factors: Floats, head: float, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Draw distinct films for each user, by popularity and affinity, with that affinity."""
    n_films = len(factors)
    films, affinities = np.empty(counts.sum(), np.int64), np.empty(counts.sum())
    last_viewer = np.full(n_films, -1)
    mass = 1 - (1 + n_films / head) ** -TAIL_EXPONENT
    row = 0
    for user in range(len(counts)):
        stop = row + counts[user]
        while row < stop:
            film = int(head * ((1 - mass * rng.random()) ** (-1 / TAIL_EXPONENT) - 1))
            while film < n_films and last_viewer[film] == user:  # Seen: look further down.
                film += 1 + int(0.5 * film * rng.random())
            if film >= n_films:
                continue
            affinity = 0.0
            for factor in range(factors.shape[1]):
                affinity += tastes[user, factor] * factors[film, factor]
            if rng.random() * (1 + np.exp(1.5 - 2 * affinity)) < 1:
                last_viewer[film] = user
                films[row], affinities[row] = film, affinity
                row += 1
    return films, affinities


def _text(numbers: Integers) -> pa.Array:
    return pa.array(numbers).cast(pa.string())
