"""What every file in `signals/` must do. A new signal is tested here with no change."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dlsrank import Recommender
from dlsrank.errors import StoreError
from dlsrank.recommend import signals
from dlsrank.recommend.fitting import learning
from dlsrank.recommend.histories import of_one_person
from dlsrank.recommend.signals import ease
from dlsrank.recommend.signals.protocol import Change, Request, signal_names, signal_type
from dlsrank.sparse.links import Links
from dlsrank.storage.parts import write_part
from dlsrank.storage.records import from_stored, to_stored
from recommenders import every_item

each_signal = pytest.mark.parametrize("name", signal_names())


def fed(worlds, name):
    found = [
        (world.signals.by_name[name], world)
        for world in worlds.values()
        if name in world.signals.by_name
    ]
    assert found, "No kind of data in conftest.py feeds this signal. Add one."
    return found


def columns(signal, users, stats):
    rating = signal.for_ratings(users, stats) if hasattr(signal, "for_ratings") else ()
    return [*signal.for_lists(users, stats), *rating]


def table(signal, users, stats):
    """Inputs by users by item codes, which include the spare ones and that of unknown items."""
    items = every_item(users.n_users, stats.size)
    rows = [
        np.reshape(column.at(items), (len(column.names), -1))
        for column in columns(signal, users, stats)
    ]
    return np.concatenate(rows).reshape(-1, users.n_users, stats.size)


@each_signal
def test_it_is_stored_and_loaded(worlds, name, tmp_path):
    for index, (signal, world) in enumerate(fed(worlds, name)):
        attributes, arrays = to_stored(signal)
        part = write_part(f"{tmp_path}/{index}", arrays)
        loaded = from_stored(signal_type(name), json.loads(json.dumps(attributes)), part.read())
        assert_array_equal(
            *(table(version, world.users, world.stats) for version in (signal, loaded))
        )


@each_signal
def test_any_history_gets_the_same_inputs_and_finite_values(worlds, name):
    for signal, world in fed(worlds, name):
        stats, events = world.stats, world.events.of_users(np.arange(4))
        encoder, odd = stats.encoder, np.array([0, world.signals.n_items, stats.size - 1])
        histories = [
            encoder.histories(events.take(events.users % 2 == 0)),
            encoder.histories(events.take(events.users < 0)),
            encoder.histories(events._replace(ratings=np.nan * events.ratings)),
            encoder.histories(events._replace(times=np.full(len(events.items), np.nan))),
            encoder.histories(events._replace(times=np.full(len(events.items), 4e9))),
            of_one_person(odd[:0], np.empty(0), encoder.scale),
            of_one_person(odd, np.array([-1e9, 1, 1e9]), encoder.scale),
            encoder.histories(events).singly(),
        ]
        expected = [column.names for column in columns(signal, world.users, stats)]
        for users in histories:
            assert [column.names for column in columns(signal, users, stats)] == expected
            assert np.isfinite(table(signal, users, stats)).all()


@each_signal
def test_a_value_depends_on_no_other_user_or_item(worlds, name):
    for signal, world in fed(worlds, name):
        stats, together = world.stats, table(signal, world.users, world.stats)
        for user in 0, 7, 59:
            alone = stats.encoder.histories(world.events.of_users(np.array([user])))
            assert_allclose(table(signal, alone, stats)[:, 0], together[:, user], atol=1e-5)
        random = np.random.default_rng(0)
        counts = random.integers(4, size=world.users.n_users)
        some = Links.of(counts, random.integers(stats.size, size=counts.sum()))
        found = np.vstack([column.at(some) for column in columns(signal, world.users, stats)])
        assert_allclose(found, together[:, some.owners, some.items], atol=1e-5)


@each_signal
@pytest.mark.parametrize("count", [1, 7, 500])
def test_proposals_obey_the_request_and_agree_with_the_values(worlds, name, count):
    for signal, world in fed(worlds, name):
        users, stats = world.users, world.stats
        discounts = world.signals.listable * (np.arange(stats.size) % 4 > 0)
        banned = users.seen.where(users.seen.places % 2 == 0)
        for column in signal.for_lists(users, stats):
            if column.best is None:
                continue
            found = column.best(Request(count, discounts, banned))
            assert column.share > 0 and found.n_rows == users.n_users
            assert 0 < found.counts.max() <= count and (found.weights > 0).all()
            assert discounts[found.items].all() and not banned.at(found, stats.size).any()
            assert len(set(zip(found.owners, found.items, strict=True))) == len(found.items)
            assert_allclose(found.weights, np.atleast_2d(column.at(found))[0], rtol=1e-4, atol=1e-6)
            every = every_item(users.n_users, stats.size)
            reachable = (
                column.best(Request(stats.size, discounts, banned)).at(every, stats.size) > 0
            )
            left = np.atleast_2d(column.at(every))[0] * reachable
            left[Links.joined([banned, found]).at(every, stats.size) > 0] = 0
            for row, best in enumerate(left.reshape(users.n_users, -1).max(axis=1)):
                weights = found.between(row, row + 1).weights
                assert best <= (weights.min() if len(weights) == count else 0) + 1e-5


@each_signal
def test_new_item_codes_start_like_an_unknown_item(worlds, name):
    for signal, world in fed(worlds, name):
        stats, size = world.stats, world.stats.size
        wider = stats._replace(counts=np.pad(stats.counts, (0, 2)))
        wider = wider._replace(mean_gains=wider.padded(stats.mean_gains))
        nobody = stats.encoder.histories(world.events.take(world.events.users < 0))
        updated = signal.updated(Change(wider, nobody, nobody, nobody.rated, 0.0, lambda: None))
        expected = table(signal, world.users, stats)[..., [*range(size), -1, -1]]
        # The trends are shares, to which every code adds a little.
        tolerance = 0.05 if name == "trend" else 1e-5
        assert_allclose(table(updated, world.users, wider), expected, atol=tolerance)


@pytest.fixture(scope="module")
def whole_and_sharded(learn_worlds):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ease, "choose_ridge", lambda *_: 50.0)  # its trial users go by shard
        whole = learn_worlds()
        patch.setattr("dlsrank.datasets.log.builder.SMALL_CHUNK_RATINGS", 100)
        patch.setattr(learning, "shard_count", lambda _: 4)
        return whole, learn_worlds()


@each_signal
def test_several_shards_give_about_what_one_does(whole_and_sharded, name):
    for (signal, world), (other, cut) in zip(
        *(fed(w, name) for w in whole_and_sharded), strict=True
    ):
        assert cut.events.n_users < world.events.n_users / 2
        expected = table(signal, world.users, world.stats)
        assert_allclose(table(other, world.users, cut.stats), expected, atol=0.02)


def test_signals_decline_data_that_cannot_feed_them(worlds):
    names = {kind: set(world.signals.by_name) for kind, world in worlds.items()}
    assert not names["likes"] & {"taste", "tags", "cooccurrence", "transitions", "trend", "repeats"}
    assert [kind for kind in names if "moments" in names[kind]] == ["films"]
    assert not names["stars"] & {"transitions", "trend", "repeats"}


def test_no_two_inputs_share_a_name(worlds):
    for world in worlds.values():
        users, learned = world.users, world.signals
        for inputs in learned.list_inputs(users)[1], learned.rating_inputs(users, users.rated):
            assert len(set(inputs.names)) == len(inputs.names)
            assert inputs.names[inputs.activity_row] == "activity"


NEW_SIGNAL = """
from typing import NamedTuple
import numpy as np
from dlsrank.arrays import Floats
from dlsrank.recommend.signals.protocol import by_overall_score

class Rarity(NamedTuple):
    values: Floats

    @classmethod
    def learn(cls, training):
        return training.run("rarity", cls, np.float32(training.stats.counts + 1) ** -8)

    def updated(self, change):
        return self._replace(values=change.stats.padded(self.values))

    def for_lists(self, users, stats):
        order = np.argsort(-self.values).astype(np.int32)
        yield by_overall_score("rarity", self.values, order, 1e3)

    def for_ratings(self, users, stats):
        return ()

SIGNAL = Rarity
"""


@each_signal
def test_the_optional_method_is_not_misspelt(name):
    methods = {method for method in dir(signal_type(name)) if method.startswith("for")}
    assert methods <= {"for_lists", "for_ratings"}


def test_a_new_signal_is_one_new_file(ratings, tmp_path, monkeypatch, request):
    few = ratings[ratings.user < "007"]
    older = Recommender().fit(few)
    older.save(tmp_path / "older.zarr")
    (tmp_path / "rarity.py").write_text(NEW_SIGNAL)
    request.addfinalizer(lambda: sys.modules.pop(f"{signals.__name__}.rarity", None))
    with monkeypatch.context() as patch:
        patch.setattr(signals, "__path__", [*signals.__path__, str(tmp_path)])
        Recommender().fit(few).save(tmp_path / "newer.zarr")
        lists = Recommender.load(tmp_path / "newer.zarr").recommend()
        reloaded = Recommender.load(tmp_path / "older.zarr")
    assert (few.item.value_counts()[lists.item] == 1).all()
    pd.testing.assert_frame_equal(reloaded.recommend(), older.recommend())
    signal_type.cache_clear()  # as in another process
    with pytest.raises(StoreError, match="'rarity', which is unknown"):
        Recommender.load(tmp_path / "newer.zarr")
