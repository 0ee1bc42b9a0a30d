"""Similar moments against a slow statement of what they mean, and in a whole model."""

from collections import defaultdict
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dlsrank
from dlsrank.recommend.histories import of_one_person
from dlsrank.recommend.signals import moments
from dlsrank.recommend.signals.moments import SimilarMoments, tapes_of
from recommenders import dense


def rows(values, links):
    return [row.tolist() for row in np.split(values, links.offsets[1:-1])]


def histories_on(tape):
    return [part[1:].tolist() for part in np.split(tape, np.flatnonzero(tape < 0))[1:-1]]


def slow_votes(histories, age_of, size):
    found = defaultdict(list)
    for history in histories:
        for place in range(1, len(history)):
            found[history[place - 1], history[place]].append((history, place))
    own, sums = list(age_of), np.zeros((2, size))
    for first, second in product(own[-12:], own[-3:]):
        weight = 0.9 ** age_of[first] * 0.6 ** age_of[second]
        most, among = 96, found[first, second]
        if first == second == own[-1]:
            most, among = 192, [(h, p - 1) for item in range(size) for h, p in found[first, item]]
        drawn = min(round(most * weight), len(among))
        for history, place in (among[draw * len(among) // drawn] for draw in range(drawn)):
            likeness = sum(
                (0.05 + 4 / (4 + age_of[item])) * 4 / (4 + step)
                for step, item in enumerate(history[place::-1][:16])
                if item in age_of
            )
            new = [item for item in history[place + 1 : place + 9] if item not in age_of]
            for turn, item in enumerate(new[:4]):
                vote = weight * likeness**4 * 0.65**turn
                sums[:, item] += vote, vote**2
    return sums


def test_votes_and_chances_match_their_definitions(worlds):
    world = worlds["films"]
    users, size, signal = world.users, world.stats.size, world.signals.by_name["moments"]
    histories, ages = rows(users.rated.items, users.rated), rows(users.ages, users.rated)
    expected = [
        slow_votes(histories, dict(zip(*own, strict=True)), size)
        for own in zip(histories, ages, strict=True)
    ]
    found = np.stack([dense(links, size) for links in signal.votes(users, world.stats)], axis=1)
    assert found.any(axis=2).all()
    assert_allclose(found, expected, rtol=1e-4)
    steps = np.zeros((size, size))
    for step in (step for history in histories for step in pairwise(history)):
        steps[step] += 1
    assert_allclose(dense(signal.pairs, size), steps / (steps.sum(axis=1)[:, None] + 20), rtol=1e-6)


def test_items_without_times_have_no_order(worlds):
    stats, signal = worlds["films"].stats, worlds["films"].signals.by_name["moments"]
    people = (
        of_one_person(np.arange(20)[::step], np.ones(20), stats.encoder.scale) for step in (1, -1)
    )
    one, other = (dense(signal.votes(person, stats)[0], stats.size) for person in people)
    assert one.any()
    assert_array_equal(one, other)


@pytest.mark.parametrize(("share", "kept"), [(1 / 4, 15), (1e-3, 0)])
def test_past_its_budget_it_keeps_a_share_of_whole_histories(worlds, monkeypatch, share, kept):
    users, stats = worlds["films"].users, worlds["films"].stats
    monkeypatch.setattr(moments, "MOST_EVENTS", share * stats.counts.sum())
    signal = SimilarMoments.of(tapes_of(users, stats), stats.size)
    assert histories_on(signal.tape) == rows(users.rated.items, users.rated)[3::4][:kept]
    assert bool(len(signal.votes(users, stats)[0].items)) == bool(kept)


def test_a_model_follows_its_users_tracks_and_forgets_them(tmp_path):
    """Six tracks run through the same items, so no one item tells what comes next."""
    random = np.random.default_rng(0)
    tracks = [random.permutation(40) for _ in range(6)]
    log = pd.DataFrame(
        (user, item, turn)
        for user in range(120)
        for turn, item in enumerate(tracks[user % 6][: 18 + user // 6])
    ).set_axis(["user", "item", "time"], axis=1)
    model = dlsrank.Recommender("time").fit(log)
    first = model.recommend(range(60), top=1).item
    assert first.attrs["last_event"] is None  # positions are no dates
    assert (first == [tracks[user % 6][18 + user // 6] for user in range(60)]).mean() > 0.8

    model.save(path := tmp_path / "model.zarr")
    dlsrank.forget(path, range(0, 120, 6))
    after = dlsrank.Recommender.load(path).model_
    ids = np.array(after.catalogue["item"].to_pylist(), int)
    left = histories_on(after.scorer.signals.by_name["moments"].tape)
    others = log[log.user % 6 > 0].groupby("user").item.agg(list)
    assert sorted(ids[history].tolist() for history in left) == sorted(others)
