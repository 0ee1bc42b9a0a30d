import numpy as np
import pandas as pd
import pytest

GENRES, ITEMS_PER_GENRE = 4, 40


@pytest.fixture(scope="session")
def ratings():
    """Each user mostly rates, and likes, the films of one genre: that of their number modulo 4.

    The last two users have a single rating, and the last film a single rater.
    """
    random = np.random.default_rng(0)
    films = np.arange(GENRES * ITEMS_PER_GENRE)
    quality, fame = random.normal(0, 0.5, len(films)), 1 / (3 + films // GENRES)
    rows = []
    for user in range(120):
        own = films % GENRES == user % GENRES
        chances = fame * np.where(own, 8, 1)
        seen = random.choice(
            films, random.integers(8, 40), replace=False, p=chances / chances.sum()
        )
        stars = 2.5 + 1.5 * own[seen] + quality[seen] + random.normal(0, 0.4, len(seen))
        rows += zip([user] * len(seen), seen, np.clip(np.round(2 * stars) / 2, 0.5, 5), strict=True)
    frame = pd.DataFrame(
        [*rows, (120, 40, 5.0), (121, 999, 4.0)], columns=["user", "film", "rating"]
    )
    return pd.DataFrame(
        {
            "user": frame.user.map("{:03d}".format),
            "item": frame.film.astype(str),
            "rating": frame.rating,
            "time": 1_000_000_000 + random.permutation(len(frame)),
            "title": frame.film.map("Film {}, The (1999)".format),
        }
    )


@pytest.fixture(scope="session")
def results(ratings, tmp_path_factory):
    """The folder of a default run on those ratings. Tests that change it work on a copy."""
    from dlsrank.estimators.recommender import run

    out = tmp_path_factory.mktemp("recommend") / "out"
    run(ratings, out)
    return out


@pytest.fixture(scope="session")
def lists(results):
    return pd.read_parquet(results / "recommendations.parquet")
