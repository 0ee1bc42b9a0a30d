import numpy as np
import pandas as pd
import pytest

import dlsrank
from dlsrank.errors import InputError
from dlsrank.hashing import text_keys
from dlsrank.recommend.model.stored import open_model
from dlsrank.storage import paths
from dlsrank.storage.ratings import RatingsStore
from dlsrank.storage.store import open_store
from stored_events import events_of

GONE = "secret-ann"
DRAW = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": DRAW.choice([GONE, *(f"user-number-{n:02d}" for n in range(25))], 300),
        "item": DRAW.integers(30, size=300).astype(str),
        "plays": DRAW.integers(1, 5, 300),
        "time": 1_700_000_000 + np.arange(300),
    }
)
LOG.loc[LOG.user.eq(GONE).idxmax(), "item"] = "hers alone"
OTHERS = LOG[LOG.user != GONE]


@pytest.fixture(params=["disk", "object store"])
def home(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"memory://{tmp_path.name}"


def assert_no_trace(folder, store):
    filesystem, path = paths.locate(folder)
    opened, key = open_store(store), text_keys([GONE])[0]
    for file in filesystem.find(path):
        assert GONE.encode() not in filesystem.cat_file(file)
        inner = file.partition(f"/{opened.generation}/")[2]
        assert "generation-" not in file or inner.partition("/")[0] in {"zarr.json", *opened.parts}
    for part in opened.parts.values():
        for values in part.read().values():
            assert not {GONE, int(key)} & set(values.ravel().tolist())


def test_a_ratings_store_equals_one_made_without_the_user(home):
    dlsrank.ingest(LOG, store := f"{home}/a/s")
    reader = RatingsStore.open(store)  # it would keep a replaced generation on a disk
    dlsrank.ingest(LOG[:200], store, overwrite=True)
    dlsrank.append(store, LOG[200:])
    done = dlsrank.forget(store, [GONE, "nobody"])
    assert (done.users, done.events, done.unknown) == (1, len(LOG) - len(OTHERS), 1)
    dlsrank.ingest(OTHERS, f"{home}/b")
    found, expected = RatingsStore.open(store), RatingsStore.open(f"{home}/b")
    assert (found.fingerprint, found.summary) == (expected.fingerprint, expected.summary)
    assert_no_trace(f"{home}/a", store)
    assert reader.n_users == found.n_users + 1


def test_a_run_keeps_everyone_else_s_events_and_lists(cli, home, tmp_path):
    typed = LOG.astype({"user": "category"})
    dlsrank.run(typed[:280], run := f"{home}/run", by="random", holdout=0, show_user=GONE)
    dlsrank.update(
        run, pd.concat([LOG[280:], LOG[-1:].assign(user=GONE), LOG[-1:].assign(user="new")])
    )
    paths.write_bytes(f"{run}/.dlsrank-work/killed/ids", GONE.encode())
    before, file = open_model(run), f"{run}/recommendations.parquet"
    events, lists = events_of(before.log), pd.read_parquet(file)
    served = dlsrank.Recommender.load(run).recommend().astype({"user": str})
    paths.write_bytes(users := f"memory://{tmp_path.name}-users.txt", f"{GONE}\n".encode())
    assert "Until the next training" in cli("forget", run, "--users", users).out
    assert_no_trace(run, f"{run}/model.zarr")
    assert events_of(open_model(run).log) == [row for row in events if row[0] != GONE]
    now = dlsrank.Recommender.load(run).recommend().astype({"user": str})
    for found, earlier in ((pd.read_parquet(file), lists), (now, served)):
        pd.testing.assert_frame_equal(found, earlier[earlier.user != GONE].reset_index(drop=True))
    assert dlsrank.update(run, LOG[-1:].assign(user="newer")).users_since == 2
    assert dlsrank.info(run)["whole"]


@pytest.mark.parametrize("plays", [1, -9])
def test_a_live_model_keeps_neither_the_user_s_tastes_nor_their_times(tmp_path, plays):
    """With negative `plays`, everyone else has returned all that they had."""
    model = dlsrank.Recommender(every="1min").fit(LOG)
    model.update(OTHERS.assign(plays=plays, time=LOG.time.max()))
    model.update(LOG[-1:].assign(user=GONE, item="hers too")).save(path := tmp_path / "model")
    hers = model.model_.items.of(["hers alone", "hers too"])
    assert model.model_.scorer.signals.by_name["live_vectors"].sums[-1, hers].all(axis=1).any()
    dlsrank.forget(path, [GONE])
    after = dlsrank.Recommender.load(path)
    vectors, recency = map(after.model_.scorer.signals.by_name.get, ("live_vectors", "recency"))
    assert not vectors.sums[:, hers].any() and not recency.sums[hers].any()
    assert not np.isfinite([recency.firsts[hers], recency.lasts[hers]]).any()
    assert np.isfinite(after.update(OTHERS[-1:].assign(user="new")).recommend().score).all()


@pytest.mark.parametrize("text", ["id,who\n1,7\n", "id;User ID\n1;7\n", "who\n7\n", "7.0\r\n"])
def test_the_column_of_users_in_a_file_is_never_guessed(cli, tmp_path, text):
    log = pd.DataFrame({"who": [1, 2, 7], "item": "x"})
    dlsrank.ingest(log, store := tmp_path / "s", user_column="who")
    (file := tmp_path / "gone.csv").write_text("id,subject\n1,7\n")
    assert "Call it 'who'" in cli("forget", store, "--users", file).err
    file.write_bytes(text.encode())
    assert cli("forget", store, "--users", file).code == 0
    assert RatingsStore.open(store).user_ids().to_pylist() == ["1", "2"]


def test_a_killed_append_leaves_no_id_and_no_item_stays_for_being_seen(tmp_path):
    rows = [(GONE, "hers", 5), ("a", "x", 5), ("a", "y", None), ("b", "x", 4)]
    dlsrank.ingest(pd.DataFrame(rows, columns=["user", "item", "rating"]), store := tmp_path / "s")
    for folder in (
        tmp_path / ".dlsrank-scratch-0",
        store / open_store(store).generation / "users-1",
    ):
        for name in (paths.LOCK_NAME, "ids"):
            paths.write_bytes(folder / name, GONE.encode())
    dlsrank.forget(store, pd.DataFrame({"user": [GONE], "why": "asked"}))
    assert_no_trace(tmp_path, store)
    assert RatingsStore.open(store).catalogue()["item"].to_pylist() == ["x", "y"]


def test_lists_beside_a_model_are_never_left_in_silence(tmp_path):
    dlsrank.run(LOG, run := tmp_path / "run", holdout=0)
    (tmp_path / "current").symlink_to(run / "model.zarr")
    dlsrank.forget(tmp_path / "current", GONE)
    assert GONE not in set(pd.read_parquet(run / "recommendations.parquet").user)
    (run / ".dlsrank.json").unlink()
    with pytest.raises(InputError, match="may name users"):
        dlsrank.forget(run, "user-number-01")


def test_users_in_a_dataframe_and_in_a_file_both_go(tmp_path):
    dlsrank.ingest(LOG, store := tmp_path / "s")
    (file := tmp_path / "gone.txt").write_text("user-number-01\n")
    assert dlsrank.forget(store, pd.DataFrame({"user": [GONE]}), file=file).users == 2


def test_what_cannot_be_forgotten_is_refused(cli, tmp_path):
    dlsrank.ingest(LOG[LOG.user == GONE], tmp_path / "s")
    with pytest.raises(InputError, match="no user"):
        dlsrank.forget(tmp_path / "s", GONE)
    assert "--user ID" in cli("forget", tmp_path / "s").err
