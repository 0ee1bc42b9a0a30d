from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from dlsrank.datasets.ingest import as_store
from dlsrank.datasets.options import IngestOptions
from dlsrank.readers.ratings import RatingsOptions
from dlsrank.recommend.fitting.learning import learn_signals
from dlsrank.recommend.fitting.source import Source
from dlsrank.recommend.fitting.survey import survey
from dlsrank.recommend.objective import Objective
from dlsrank.recommend.serving.scorer import Signals
from dlsrank.storage.events import RatingsChunk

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


class World(NamedTuple):
    """Signals, and the users whom they were learned from."""

    frame: pd.DataFrame
    signals: Signals
    events: RatingsChunk
    ids: list[str]

    @property
    def stats(self):
        return self.signals.stats

    @property
    def users(self):
        return self.stats.encoder.histories(self.events)


@pytest.fixture(scope="session")
def learn_worlds(tmp_path_factory):
    """Several kinds of data, on so few items that no link is pruned and all factors are exact."""
    random, rows = np.random.default_rng(0), []
    for user in range(60):
        chances = np.where(np.arange(30) % 3 == user % 3, 4, 1) / 60
        items = random.choice(30, random.integers(1, 25), replace=False, p=chances)
        days = random.integers(200) + np.cumsum(random.random(len(items)) < 0.7)  # with baskets
        stars = random.integers(1, 4, len(items)) + 2 * (items % 3 == user % 3)
        rows += zip([user] * len(items), items, stars, 10**9 + 86_400 * days, strict=True)
    stars = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    again = stars.sample(300, replace=True, random_state=0)
    again = again.assign(time=again.time + 86_400 * random.integers(1, 50, 300))
    returns = stars[::40].assign(rating=-50, time=stars.time + 3600)
    log = pd.concat([stars, again, returns.dropna()]).rename(columns={"rating": "quantity"})
    catalogue = pd.DataFrame({"item": range(32)})  # nobody has had the last two
    catalogue["genres"] = [f"kind{item % 3}|shade{item % 7}" for item in catalogue.item]
    films = pd.DataFrame(  # long histories in order, with some ties
        (user, item, turn - (turn % 7 == 6))
        for user in range(60)
        for turn, item in enumerate(np.argsort(random.normal(range(30), 3))[: 18 + user % 9])
    ).set_axis(["user", "item", "time"], axis=1)
    kinds = {
        "stars": (stars, Objective(), catalogue),
        "clicks": (stars.drop(columns="rating"), Objective("time"), catalogue),
        "shop": (log, Objective("date", include_seen=True), None),
        "feed": (stars.drop(columns="rating"), Objective("date", every=7 * 86_400), None),
        "films": (films, Objective("time"), None),
        "likes": (stars[["user", "item"]], Objective(), None),
    }

    def learn(frame, objective, items):
        folder = tmp_path_factory.mktemp("world")
        store = as_store(frame, folder / "ratings.zarr", IngestOptions(RatingsOptions(items=items)))
        source = Source.of_store(store, objective)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("dlsrank.recommend.signals.peers.LEAST_EVENTS", 0)
            signals = learn_signals(source, objective, survey(source), f"{folder}/signals")
        return World(frame, signals, store.events(0), store.catalogue()["item"].to_pylist())

    return lambda *names: {name: learn(*kinds[name]) for name in names or kinds}


@pytest.fixture(scope="session")
def worlds(learn_worlds):
    return learn_worlds()
