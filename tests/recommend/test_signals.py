"""Each signal against a dense, slow statement of what it means."""

from itertools import pairwise

import numpy as np
import pytest
from dlsrank.recommend.profile import SIGNALS, Profile
from dlsrank.recommend.selection import highest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from dlsrank.datasets.ingest import as_store
from dlsrank.errors import ConvergenceError
from dlsrank.recommend import companions, learning, reach, taste
from dlsrank.recommend.histories import Shard
from dlsrank.recommend.scale import RatingScale, standings
from dlsrank.recommend.source import TrainingRatings


def learned(frame, folder):
    source = TrainingRatings(as_store(frame, folder / "ratings.zarr"))
    return source, learning.learn_signals(source, learning.learn_scale(source), f"{folder}/s", 0)


@pytest.fixture(scope="module")
def world(ratings, tmp_path_factory):
    """Few enough items for the factors to be exact."""
    source, known = learned(ratings[ratings.item.astype(int) < 60], tmp_path_factory.mktemp("w"))
    return source.histories(0), known


def dense(histories, values, width):
    matrix = np.zeros((len(histories.offsets) - 1, width))
    matrix[np.repeat(np.arange(len(matrix)), np.diff(histories.offsets)), histories.items] = values
    return matrix


def signal(profile, name, items):
    return profile.signals(items)[:, SIGNALS.index(name)]


@given(st.lists(st.integers(-5, 5), max_size=30), st.integers(0, 12))
def test_highest_is_the_front_of_a_stable_sort(values, count):
    scores = np.array(values, np.float32)
    expected = [place for place in np.argsort(-scores, kind="stable") if scores[place] > -3]
    assert highest(scores, count, -3.0).tolist() == expected[:count]


def test_the_scale_sees_only_the_order_of_ratings():
    stars = np.random.default_rng(0).integers(1, 6, 500).astype(float)
    ranks = rankdata(stars)
    for ratings in stars, 5 * stars - 15, 10**stars:
        scale = RatingScale.of(ratings)
        assert scale.score(ratings) == pytest.approx((ranks - ranks.mean()) / ranks.std(), abs=1e-5)
        assert np.mean(scale.gain(ratings) ** 2) == pytest.approx(1, abs=1e-5)
        assert scale.gain(ratings).min() > 0


def test_reach_is_a_ridge_regression_of_each_item_on_the_others(world):
    histories, known = world
    gains = dense(histories, known.scale.gain(histories.ratings), len(known.counts))[:, known.head]
    counts = np.diff(histories.offsets)
    weights = counts**-0.5 / np.average(counts**-0.5, weights=counts)
    gram = gains.T @ (gains * weights[:, None])
    sizes = np.diag(gram) + 1
    penalties = known.ridge * (sizes / np.average(sizes, weights=sizes)) ** 0.3
    profile = Profile(known, histories.user(3))
    for place in 0, 17, len(known.head) - 1:
        others, item = np.arange(len(gram)) != place, known.head[place : place + 1]
        system = gram[np.ix_(others, others)] + np.diag(penalties[others])
        expected = gains[3, others] @ np.linalg.solve(system, gram[others, place])
        expected += 0.05 * gains[:, place].mean()
        assert signal(profile, "reach", item)[0] == pytest.approx(expected, abs=1e-3)


def test_the_ridge_grows_when_there_is_less_to_learn():
    random = np.random.default_rng(0)

    def ridge(clustering):
        chances = 0.2 + clustering * (np.arange(400)[:, None] % 3 == np.arange(30) % 3)
        rated = (random.random(chances.shape) < chances).astype(np.float32)
        rated -= rated.mean(axis=0)
        return reach.choose_ridge(np.triu(rated.T @ rated), np.triu(rated[::5].T @ rated[::5]))

    assert ridge(0.0) > 4 * ridge(0.6)


def test_companions_count_the_neighbours_in_each_history(world):
    histories, known = world
    gains, size = known.scale.gain(histories.ratings), len(known.counts)
    expected = np.zeros((size, size))
    for low, high in pairwise(histories.offsets):
        for row in range(low, high):
            for other in range(low, high):
                if 0 < (steps := abs(row - other)) <= companions.WINDOW:
                    items = histories.items[row], histories.items[other]
                    expected[items] += gains[other] / (1 + steps)
    expected /= np.outer((known.counts + 5) ** 0.75, (known.counts + 5) ** 0.25)
    everything = np.arange(size, dtype=np.int32)
    assert known.companions.between(everything, everything) == pytest.approx(expected, abs=1e-5)


def test_only_the_strongest_companions_are_kept():
    size = 3 * companions.KEPT
    gains = np.column_stack([np.ones(size - 1), np.arange(1, size)]).astype(np.float32).ravel()
    items = np.column_stack([np.zeros(size - 1), np.arange(1, size)]).astype(np.int32).ravel()
    shard = Shard(np.arange(0, 2 * size, 2), items, gains, gains)
    found = companions.Companions.learn(lambda _, f, *rest: f(shard, *rest), np.bincount(items))
    assert sorted(found.items[: found.offsets[1]]) == list(range(size - companions.KEPT, size))


def test_taste_is_lsrank_on_a_kernel_that_leaves_the_user_out(world):
    histories, known = world
    user, size, biases = 5, len(known.counts), known.taste.biases
    standing = standings(histories.offsets, known.scale.score(histories.ratings))[0]
    rated = dense(histories, 1, size)
    residuals = dense(histories, standing, size) - rated * biases
    offsets = residuals.sum(axis=1, keepdims=True) / (rated.sum(axis=1, keepdims=True) + 2)
    kernel = 0.15 * np.outer(biases, biases)
    for share, prior, values in (0.7, 5, rated), (0.3, 30, residuals - rated * offsets):
        values = values / np.sqrt(known.counts + prior)
        others = np.delete(values, user, axis=0)
        kernel += share * others.T @ others / np.average((values**2).sum(0), weights=known.counts)
    seen, unseen = np.flatnonzero(rated[user]), np.flatnonzero(rated[user] == 0)
    centering = np.eye(len(seen)) - 1 / len(seen)
    system = centering @ kernel[np.ix_(seen, seen)] + taste.RIDGES[0] * np.eye(len(seen))
    alpha = np.linalg.solve(system, centering @ residuals[user, seen])
    expected = biases[unseen] + kernel[np.ix_(unseen, seen)] @ alpha
    found = signal(Profile(known, histories.user(user)), "taste", unseen)
    assert found - found.mean() == pytest.approx(expected - expected.mean(), abs=5e-3)


@pytest.mark.parametrize("rows", [5, 50])
def test_both_forms_of_the_local_solve_are_ridge_regression(rows):
    random = np.random.default_rng(rows)
    factors, labels = random.normal(size=(rows, 12)), random.normal(size=rows)
    for ridge, weights in zip(taste.RIDGES, taste.preferences(factors, labels), strict=True):
        stacked = np.vstack([factors, ridge**0.5 * np.eye(12)])
        assert weights == pytest.approx(np.linalg.lstsq(stacked, np.r_[labels, [0] * 12])[0])


def test_sums_over_shards_match_one_shard(ratings, tmp_path, monkeypatch):
    frame = ratings[ratings.item.astype(int) < 60]
    monkeypatch.setattr(reach, "choose_ridge", lambda *_: 50.0)  # its trial users go by shard
    source, whole = learned(frame, tmp_path / "whole")
    monkeypatch.setattr("dlsrank.datasets.store_builder.SMALL_CHUNK_RATINGS", 100)
    monkeypatch.setattr(learning, "CHUNKS_PER_SHARD", 1)
    cut_source, cut = learned(frame, tmp_path / "cut")
    assert cut_source.store.n_chunks > 2
    history, items = source.histories(0).user(7), np.arange(len(whole.counts))
    expected = Profile(whole, history).signals(items)
    assert Profile(cut, history).signals(items) == pytest.approx(expected, abs=5e-3)


def test_histories_are_in_time_order(ratings, tmp_path):
    store = as_store(ratings.assign(time=ratings.time - 1_000_001_000), tmp_path / "r.zarr")
    items = store.item_ids().take(TrainingRatings(store).histories(0).items).to_pylist()
    assert items == ratings.sort_values(["user", "time"]).item.tolist()


@pytest.mark.parametrize("users", [1e7, 1e9])
def test_copies_of_an_item_that_swamp_the_ridge_share_their_weight(users):
    """Three items that the same users rated: by symmetry each is half of each other one."""
    weights = reach.regressions(np.triu(np.full((3, 3), users, np.float32)), 1.5)
    assert weights == pytest.approx((1 - np.eye(3)) / 2, abs=0.01)


@pytest.mark.parametrize("link", [100, np.nan])
def test_sums_that_cannot_be_factored_are_an_error(link):
    with pytest.raises(ConvergenceError, match="cannot be solved"):
        reach.regressions(np.array([[1, link], [0, 1]], np.float32), 1.5)
