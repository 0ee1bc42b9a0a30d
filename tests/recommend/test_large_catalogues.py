"""What only large data gets, with its thresholds lowered: blocks, peers and bounded tables."""

import pickle

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from dlsrank import Recommender, ingest, run
from dlsrank.datasets.log import events
from dlsrank.datasets.options import IngestOptions
from dlsrank.recommend import training
from dlsrank.recommend.fitting import block_solves, learning
from dlsrank.recommend.measuring import trial
from dlsrank.recommend.signals import local_ridge, peers, taste
from dlsrank.recommend.signals.protocol import entries_per_item
from dlsrank.sparse.links import Links
from recommenders import dense, every_item


@pytest.fixture
def small_blocks(monkeypatch):
    settings = {"LEAST_EVENTS": 0, "LEAST_ITEMS": 0, "EVENTS_PER_ITEM": 1, "COVER": 0.8}
    for name, value in (settings | {"CELL": 8, "HALO": 30, "_CELLS_PER_TASK": 1}).items():
        monkeypatch.setattr(block_solves, name, value)


def favour_blocks(monkeypatch, sign=1):
    """Only blocks give negative weights."""
    monkeypatch.setattr(local_ridge, "_gain", lambda links, _: -sign * links.weights.min())


def test_blocks_that_hold_the_whole_head_give_ease(learn_worlds, small_blocks, monkeypatch):
    favour_blocks(monkeypatch)
    monkeypatch.setattr(block_solves, "RIDGE", 0.0)
    world = learn_worlds("stars")["stars"]
    head, signal = block_solves.block_items(world.stats), world.signals.by_name["local_ridge"]
    rated, size = world.users.rated, world.stats.size
    users = dense(rated, size)[:, head] / rated.counts[:, None] ** 0.25
    users[::50] = 0  # the trial's
    gram = users.T @ users
    inverse = np.linalg.inv(gram + block_solves.DIAGONAL_SHARE * np.diag(np.diag(gram)))
    weights = dense(signal.weights, size)
    assert signal.in_blocks and 16 < len(head) < 30
    expected = np.eye(len(head)) - inverse / np.diag(inverse)
    assert_allclose(weights[np.ix_(head, head)], expected, atol=1e-5)

    favour_blocks(monkeypatch, -1)
    local = learn_worlds("stars")["stars"].signals.by_name["local_ridge"]
    rest = np.setdiff1d(np.flatnonzero(world.stats.counts), head)
    assert not local.in_blocks and weights[:, rest].any(axis=0).all()
    assert_allclose(weights[:, rest], dense(local.weights, size)[:, rest])


def test_the_trial_is_the_ndcg_of_each_fifth_item():
    users = Links.of(np.array([5, 5, 2]), np.array([0, 1, 2, 3, 4, 0, 1, 2, 3, 5, 0, 1]))
    weights = Links.of(np.array([3, 0, 0, 0, 0, 0]), np.array([1, 4, 5]), np.array([9, 2, 1]))
    assert local_ridge._gain(weights, users) == pytest.approx(1 + 1 / np.log2(3))


def test_lists_from_blocks_are_good_with_any_workers(ratings, small_blocks, monkeypatch, tmp_path):
    favour_blocks(monkeypatch)
    monkeypatch.setattr("dlsrank.datasets.log.builder.SMALL_CHUNK_RATINGS", 500)
    monkeypatch.setattr(learning, "ONE_SHARD_RATINGS", 1000)
    monkeypatch.setattr(peers, "LEAST_EVENTS", 0)
    monkeypatch.setattr(taste, "FACTORED_ITEMS", 40)
    monkeypatch.setattr("dlsrank.recommend.signals.protocol._VAST_PAIRS", 0)
    for workers in 1, 3:
        with dask.config.set(num_workers=workers):
            Recommender().fit(ratings).save(tmp_path / f"{workers}.zarr")
    one, three = (Recommender.load(tmp_path / f"{workers}.zarr") for workers in (1, 3))
    signals, lists = one.model_.scorer.signals.by_name, one.recommend()
    assert signals["local_ridge"].in_blocks and len(signals["taste"].factors) == 41
    assert "taste" in set(one.model_.scorer.ratings.names) - set(one.model_.scorer.lists.names)
    assert_frame_equal(lists, three.recommend())
    assert (lists.user.astype(int) % 4 == lists.item.astype(int) % 4).mean() > 0.75


def test_a_long_tail_never_thins_out_the_head():
    head = np.array([5000, 300, 40, 0])
    assert entries_per_item(head, 8, 128, 4000).tolist() == [128, 128, 128, 0]
    kept = entries_per_item(np.append(head, np.ones(3000, int)), 8, 128, 4000)
    assert kept[:2].tolist() == [128, 128] and 20 < kept[2] < 30 and set(kept[4:]) == {2}


def test_a_lift_is_a_groups_mean_over_its_regression(learn_worlds, monkeypatch):
    monkeypatch.setattr(peers, "LEAST_PEERS", 1)
    monkeypatch.setattr(peers, "_RANK", 2)
    monkeypatch.setattr(peers, "EVENTS_PER_GROUP", 100)
    world = learn_worlds("likes")["likes"]
    signal, rated, size = world.signals.by_name["peers"], world.users.rated, world.stats.size
    gains = dense(rated, size)[:, world.stats.most_used(size)]
    tastes, angles = gains @ signal.factors[:-1], 0.4 * np.log(rated.counts)
    tastes /= np.linalg.norm(tastes, axis=1, keepdims=True)
    cosines = np.column_stack([tastes, np.cos(angles), np.sin(angles)]) @ signal.centres.T / 2**0.5
    members = np.eye(len(signal.centres))[cosines.argmax(axis=1)]
    sizes = members.sum(axis=0)[:, None]
    means = members.T @ gains / (sizes + 5)
    inputs = means @ signal.factors[:-1]
    expected = inputs @ np.linalg.lstsq(inputs * sizes**0.5, means * sizes**0.5)[0]
    lifts, shares = np.log((means + 0.01) / (expected.clip(0) + 0.01)), np.exp(30 * cosines)
    (column,) = signal.for_lists(world.users, world.stats)
    found = column.at(every_item(rated.n_rows, size)).reshape(-1, size)
    assert len(sizes) > 4 and lifts.std() > 0.1 and not found[:, world.stats.counts == 0].any()
    expected = shares @ lifts / shares.sum(axis=1, keepdims=True)
    assert_allclose(found[:, world.stats.most_used(size)], expected, atol=1e-3)


def test_the_counts_of_many_items_leave_a_worker_without_copies():
    table = pa.table({"item": np.arange(140_000).astype(str), "rows": np.ones(140_000, int)})
    log = events._spilled(IngestOptions(), 1, "", [], "")._replace(items=[table])
    log.texts["items"] = 1
    assert len(pickle.dumps(events._joined([log, log]))) < 1.2 * table.nbytes


def test_a_large_run_trains_once_without_the_sample_that_it_judges(ratings, tmp_path, monkeypatch):
    sources, fit = [], training.fit_scorer
    monkeypatch.setattr(training, "fit_scorer", lambda *how: sources.append(how[0]) or fit(*how))
    for name, value in {"ONE_SHARD_RATINGS": 0, "LEAST_JUDGED": 5, "NEGLIGIBLE": 0.06}.items():
        monkeypatch.setattr(trial, name, value)
    ingest(ratings, tmp_path / "ratings.zarr")
    found = run(tmp_path / "ratings.zarr", tmp_path := tmp_path / "lists")
    (source,) = sources
    held = [source.cuts.split(chunk, source.item_keys)[1] for chunk in source.events.blocks()]
    assert found["holdout"]["ratings"] == sum(len(part.items) for part in held) < len(ratings) / 8
    model = Recommender.load(tmp_path).model_
    assert model.scorer.stats.counts.sum() == len(ratings) - found["holdout"]["ratings"]
    lists = pd.read_parquet(tmp_path / "recommendations.parquet")
    assert lists.user.nunique() == ratings.user.nunique()
    assert lists.merge(ratings.astype({"user": str, "item": str}), on=["user", "item"]).empty


def test_the_final_signals_choose_as_those_that_taught_the_ranker(
    ratings, small_blocks, monkeypatch
):
    """Blocks win their first trial, and would lose a second."""
    gains = iter([1, 0, 0, 1])
    monkeypatch.setattr(local_ridge, "_gain", lambda *_: next(gains))
    monkeypatch.setattr(learning, "ONE_SHARD_RATINGS", 1000)
    scorer = Recommender().fit(ratings).model_.scorer
    assert scorer.stats.counts.sum() == len(ratings)
    assert scorer.signals.by_name["local_ridge"].in_blocks and list(gains) == [0, 1]


def test_no_group_of_peers_is_one_user(learn_worlds, monkeypatch):
    monkeypatch.setattr(peers, "EVENTS_PER_GROUP", 2)
    world = learn_worlds("likes")["likes"]
    signal = world.signals.by_name["peers"]
    groups = peers._groups(
        peers._points(world.users.rated, signal.places, signal.factors), signal.centres
    )
    assert np.bincount(groups).min() >= peers.LEAST_PEERS
