"""Each signal against a dense, slow statement of what it means."""

from itertools import pairwise, permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata

from dlsrank.errors import ConvergenceError
from dlsrank.recommend.fitting.shards import Band, Shard
from dlsrank.recommend.scale import RatingScale
from dlsrank.recommend.signals import (
    cooccurrence,
    ease,
    local_ridge,
    repeats,
    taste,
    transitions,
    trend,
)
from dlsrank.sparse.blocks import regressions
from dlsrank.sparse.links import Links
from dlsrank.sparse.ridge import local_solves
from recommenders import dense, every_item


def values(world, signal, column, ranker="lists"):
    """One input of a ranker, for all users and item codes."""
    users, stats = world.users, world.stats
    for features in getattr(world.signals.by_name[signal], f"for_{ranker}")(users, stats):
        if column in features.names:
            found = np.atleast_2d(features.at(every_item(users.n_users, stats.size)))
            return found[features.names.index(column)].reshape(users.n_users, stats.size)
    raise KeyError(column)


def assert_near(found, expected, share):
    assert np.linalg.norm(found - expected) < share * np.linalg.norm(expected)


def weighted_gram(world):
    """A user weighs 1/√length, and a rating 1 on average."""
    gains, counts = dense(world.users.rated, world.stats.size), world.users.rated.counts
    weights = counts.clip(1) ** -0.5 / np.average(counts.clip(1) ** -0.5, weights=counts)
    return gains, gains.T @ (gains * weights[:, None])


def pair_sums(world, weight):
    """Σ gain gain weight(entry, other entry), over the pairs in each history."""
    (offsets, items, gains), sums = world.users.rated, np.zeros((world.stats.size,) * 2)
    for low, high in pairwise(offsets):
        for a, b in permutations(range(low, high), 2):
            sums[items[a], items[b]] += gains[a] * gains[b] * weight(a, b, low, high)
    return sums


def windows(world):
    return pair_sums(world, lambda a, b, *_: (abs(a - b) <= cooccurrence.WINDOW) / (1 + abs(a - b)))


def test_the_scale_sees_only_the_order_of_ratings():
    stars = np.random.default_rng(0).integers(1, 6, 500).astype(float)
    ranks = rankdata(stars)
    for ratings in stars, 5 * stars - 15, 10**stars:
        gains, scores = RatingScale.of(ratings).gains_and_scores(ratings)
        assert scores == pytest.approx((ranks - ranks.mean()) / ranks.std(), abs=1e-5)
        assert np.mean(gains**2) == pytest.approx(1, abs=1e-5) and gains.min() > 0


@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (1, -1.005e9), (1e-8, 0)])
def test_histories_are_in_time_order_and_a_basket_is_of_one_age(worlds, slope, shift):
    world = worlds["stars"]
    events = world.events._replace(times=slope * world.events.times + shift)
    users = world.stats.encoder.histories(events)
    rows = pd.DataFrame({"user": users.rated.owners, "item": users.rated.items, "at": users.times})
    given = pd.DataFrame({"user": events.users, "item": events.items, "at": events.times})
    assert len(rows.merge(given)) == len(rows) == len(world.frame)
    by_user = rows.groupby("user")["at"]
    assert by_user.is_monotonic_increasing.all()
    assert users.ages.tolist() == (by_user.rank("dense", ascending=False) - 1).tolist()


def test_long_histories_are_cut_and_sampled_occurrences_keep_their_weight(worlds):
    users, counts = worlds["likes"].users, worlds["likes"].stats.counts
    band = Band.of([Shard.of(users, 5)] * 2, len(counts), 8)
    (found, owners), pieces = band.occurrences(0, len(counts)), band.pieces
    assert set(pieces.counts) <= {1, 2, 3, 4, 5} and set(users.rated.offsets) <= set(pieces.offsets)
    assert found.counts.max() <= 8 < counts.max()
    assert_allclose(found.sums(found.weights), 2 * counts, rtol=1e-5)
    assert (pieces.items[found.items] == found.owners).all()
    assert (pieces.owners[found.items] == owners).all()
    assert (band.users[pieces.owners] == np.tile(users.rated.owners, 2)).all()


@pytest.mark.parametrize("kind", ["stars", "shop"])
def test_local_ridge_regresses_each_item_on_its_neighbours(worlds, kind):
    world = worlds[kind]
    (gains, gram), expected = weighted_gram(world), np.zeros((world.stats.size,) * 2)
    for item in np.flatnonzero(world.stats.counts):
        near = np.setdiff1d(np.flatnonzero(gram[item]), item)
        system = gram[np.ix_(near, near)] + np.diag(local_ridge.RIDGE + np.diag(gram)[near])
        expected[near, item] = np.linalg.solve(system, gram[near, item])
    tilts = (world.stats.counts + 1.0) ** local_ridge._RARITY_POWER
    weights = dense(world.signals.by_name["local_ridge"].weights, len(tilts))
    assert_near(weights, expected.clip(0) * np.outer(tilts, 1 / tilts), 0.03)
    assert_near(values(world, "local_ridge", "local ridge"), gains @ weights, 1e-5)


@pytest.mark.parametrize("kind", ["likes", "clicks"])
def test_the_second_hop_passes_the_first_ones_scores_on(worlds, kind):
    world = worlds[kind]
    weights = dense(world.signals.by_name["local_ridge"].weights, world.stats.size)
    expected = dense(world.users.rated, len(weights)) @ weights @ weights
    assert_near(values(world, "local_ridge", "second hop"), expected, 1e-5)


def test_a_local_solve_takes_an_entry_from_either_items_row():
    gram = Links.of(np.array([2, 0, 2, 0]), np.array([1, 3, 0, 1]), np.array([2, 9, 1, 3]))
    rights = Links.of(np.array([3, 0, 1]), np.array([2, 0, 1, 3]), np.array([1, 2, 3, 4]))
    found = local_solves(gram, np.float32([5, 6, 7, 8]), rights).weights
    expected = np.linalg.solve([[7, 1, 3], [1, 5, 2], [3, 2, 6]], [1, 2, 3])
    assert_allclose(found, [*expected, 0.5], atol=0.01)


def test_ease_regresses_each_item_on_all_the_others(learn_worlds, monkeypatch):
    monkeypatch.setattr(ease, "choose_ridge", lambda *_: 50.0)
    world = learn_worlds("stars")["stars"]
    (gains, gram), known = weighted_gram(world), np.flatnonzero(world.stats.counts)
    sizes, expected = np.diag(gram) + 1, np.zeros_like(gains)
    penalties = 70 * (sizes / np.average(sizes[known], weights=sizes[known])) ** 0.3
    for item in known:
        others = known[known != item]
        system = gram[np.ix_(others, others)] + np.diag(penalties[others])
        expected[:, item] = gains[:, others] @ np.linalg.solve(system, gram[others, item])
    assert_allclose(values(world, "ease", "ease"), expected, atol=1e-3)


def test_the_ridge_grows_when_there_is_less_to_learn():
    random = np.random.default_rng(0)

    def ridge(clustering):
        chances = 0.2 + clustering * (np.arange(400)[:, None] % 3 == np.arange(30) % 3)
        rated = (random.random(chances.shape) < chances).astype(np.float32)
        rated -= rated.mean(axis=0)
        return ease.choose_ridge(rated.T @ rated, rated[::5].T @ rated[::5])

    assert ridge(0.0) > 4 * ridge(0.6)


@pytest.mark.parametrize("users", [1e7, 1e9])
def test_copies_of_an_item_that_swamp_the_ridge_share_their_weight(users):
    """Three items that the same users rated: by symmetry each is half of each other one."""
    weights = regressions(np.full((3, 3), users, np.float32), np.full(3, 1.5))
    assert weights == pytest.approx((1 - np.eye(3)) / 2, abs=0.01)


@pytest.mark.parametrize("link", [100, np.nan])
def test_sums_that_cannot_be_factored_are_an_error(link):
    with pytest.raises(ConvergenceError, match="cannot be solved"):
        regressions(np.array([[1, link], [link, 1]], np.float32), np.full(2, 1.5))


def test_cooccurrence_counts_the_neighbours_in_each_history(worlds):
    world = worlds["stars"]
    shrunk = world.stats.counts + cooccurrence._PRIOR_USERS
    links = windows(world) / np.outer(shrunk**0.75, shrunk**0.25)
    expected = dense(world.users.rated, len(shrunk)) @ links
    assert_allclose(values(world, "cooccurrence", "co-occurrence"), expected, atol=1e-5)


def test_embeddings_keep_the_angles_of_the_normalised_counts(worlds):
    world = worlds["clicks"]
    roots, known = np.sqrt(windows(world)), world.stats.counts > 0
    matrix = roots / np.sqrt(np.outer(roots.sum(axis=1) + 1, roots.sum(axis=0) + 1))
    rows, table = matrix.T @ matrix, world.signals.by_name["embeddings"].table
    rows = rows[known] / np.linalg.norm(rows[known], axis=1, keepdims=True)
    assert_allclose(table[known] @ table[known].T, rows @ rows.T, atol=1e-3)
    assert not table[~known].any()


@pytest.mark.parametrize("kind", ["clicks", "shop"])
def test_transitions_go_forward_in_time_and_never_within_an_instant(worlds, kind):
    world = worlds[kind]
    times, shrunk = world.users.times, world.stats.counts + transitions._PRIOR_USERS

    def weight(a, b, low, high):
        steps = np.count_nonzero(times[low : b + 1] > times[a])
        return 1 / steps if times[b] > times[a] and steps <= transitions.WINDOW else 0

    expected = pair_sums(world, weight) / np.sqrt(np.outer(shrunk, shrunk))
    found = dense(world.signals.by_name["transitions"].links, len(shrunk))
    assert_allclose(found, expected, atol=1e-5)
    ages = world.users.ages
    recent = world.users.rated.weighted(world.users.rated.weights * np.exp(-ages / 2) * (ages < 8))
    scores = dense(recent, len(shrunk)) @ expected
    assert_near(values(world, "transitions", "next after the recent"), scores, 1e-5)
    assert_near(values(world, "transitions", "next but one"), scores @ expected, 1e-5)


def test_tags_agree_by_their_lift_and_rarity(worlds):
    world = worlds["stars"]
    ids = np.array(world.ids, int)
    tags = np.hstack([np.eye(3)[ids % 3], np.eye(7)[ids % 7]])
    had = [np.flatnonzero(row) for row in dense(world.users.rated, len(ids))]
    entries = [
        (item, np.setdiff1d(history, item))
        for history in had
        if len(history) > 1
        for item in history
    ]
    shared = sum(tags[item] * tags[others].mean(axis=0) for item, others in entries)
    held = sum(tags[item] for item, _ in entries)
    lifts = (shared * (len(entries) + 1) / (held + 1) + 5) / (held + 5)
    tags *= np.log(lifts).clip(0) + 0.1 * np.log((len(ids) + 1) / tags.sum(axis=0))
    tags /= np.linalg.norm(tags, axis=1, keepdims=True) ** 0.5
    profiles = dense(world.users.rated, len(ids)) @ tags
    expected = profiles @ tags.T / np.linalg.norm(profiles, axis=1, keepdims=True)
    found = values(world, "tags", "tags")
    assert_allclose(found[:, : len(ids)], expected, atol=1e-5)
    assert not found[:, len(ids) :].any()


def test_repeats_count_a_users_own_purchases_by_their_age(worlds):
    world = worlds["shop"]
    events, stats = world.events.take(world.events.ratings > 0), world.stats
    latest = pd.Series(events.times).groupby(events.users).transform("max").clip(stats.first_time)
    ages = (latest - events.times) / (stats.last_time - stats.first_time)

    def summed(weights):
        return dense(Links.of(events.counts, events.items, weights), stats.size)

    for span in repeats._SPANS:
        found = values(world, "repeats", f"repeats over {span:.0%}")
        assert_allclose(found, summed(np.exp(-ages / span)), atol=1e-5)
    assert_allclose(values(world, "repeats", "times had"), np.log1p(summed(1)), atol=1e-5)
    again = (summed(1).sum(axis=0) / stats.counts.clip(1))[stats.counts > 0]
    returning = values(world, "repeats", "returning users")[0, stats.counts > 0]
    assert np.corrcoef(again, returning)[0, 1] > 0.95


def test_trend_is_an_items_share_of_the_recent_users(worlds):
    world = worlds["clicks"]
    stats, events = world.stats, world.events
    ages = (stats.last_time - events.times).clip(0) / (stats.last_time - stats.first_time)
    overall = (stats.counts + 1) / (stats.counts + 1).sum()
    for span in trend.SPANS:
        sums = np.bincount(events.items, np.exp(-ages / span), stats.size) + 0.2
        found = values(world, "trend", f"trend over {span:.0%}")
        assert_allclose(found[0], np.log(sums / sums.sum() / overall), atol=1e-4)


def test_popularity_counts_users_and_their_gains(worlds):
    world = worlds["shop"]
    sums = world.frame.groupby(["item", "user"]).quantity.sum()
    raters = (sums > 0).groupby("item").sum()[np.array(world.ids, int)]
    assert world.stats.counts[: len(raters)].tolist() == raters.tolist()
    gains = dense(world.users.rated, world.stats.size)
    assert_allclose(world.stats.mean_gains, gains.sum(axis=0) / gains.any(axis=1).sum(), rtol=1e-5)


@pytest.mark.parametrize("ranker", ["lists", "ratings"])
def test_taste_is_lsrank_on_a_kernel_that_leaves_the_user_out(worlds, ranker):
    world = worlds["stars"]
    users, counts, biases = world.users, world.stats.counts, world.signals.by_name["taste"].biases
    user, standardised = users.rated.counts.argmax(), taste.z_scores(users)[0]
    rated = dense(users.rated, len(counts)) > 0
    residuals = dense(users.rated.weighted(standardised), len(counts)) - rated * biases
    offsets = residuals.sum(axis=1) / (rated.sum(axis=1) + taste._OFFSET_PRIOR)
    kernel = taste._BIAS_SHARE * np.outer(biases, biases)
    for share, prior, matrix in (
        (taste._AUDIENCE_SHARE, taste._AUDIENCE_PRIOR, rated),
        (taste._OPINION_SHARE, taste._OPINION_PRIOR, residuals - rated * offsets[:, None]),
    ):
        matrix = matrix / np.sqrt(counts + prior)
        others = np.delete(matrix, user, axis=0)
        kernel += share * others.T @ others / np.average((matrix**2).sum(axis=0), weights=counts)
    seen, unseen = np.flatnonzero(rated[user]), np.flatnonzero(~rated[user])
    # The user's own rows are deflated, which is exact where they are small beside the others'.
    centering = np.eye(len(seen)) - 1 / len(seen)
    system = centering @ kernel[np.ix_(seen, seen)] + taste.RIDGES[0] * np.eye(len(seen))
    alpha = np.linalg.solve(system, centering @ residuals[user, seen])
    expected = biases[unseen] + kernel[np.ix_(unseen, seen)] @ alpha
    found = values(world, "taste", "taste", ranker)[user, unseen]
    assert_near(found - found.mean(), expected - expected.mean(), 0.05)
