"""Two jobs on one output of an object store: what is reported as written is there, whole."""

import itertools
import json
import random
import re
import uuid
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dlsrank
from dlsrank.errors import ConflictError, InputError
from dlsrank.storage import commits, paths
from dlsrank.storage.files import write_table
from dlsrank.storage.folders import output_folder, results_record
from dlsrank.storage.store import change_store, create_store, open_store
from dlsrank.storage.workspace import workspace
from interleaving import Schedule, every_schedule

LOG = pd.DataFrame({"user": list("aabbcc"), "item": list("xyyzzx")})


@pytest.fixture(params=["s3", "no conditional write"])
def home(request):
    return request.getfixturevalue("bucket") if request.param == "s3" else "memory://"


def fresh(home):
    return paths.join(home, uuid.uuid4().hex)


def is_shared(path):
    """All but what lies under a name that only one job knows."""
    return not re.search(r"generation-|scratch-|partial-|work/.*-", path)


def seeded_schedules(count, steps):
    draw = random.Random(0)
    for _ in range(count):
        yield Schedule(draw.sample(range(1, steps), draw.randrange(2, steps // 3)), is_shared)


def schedules(home):
    """S3's stand-in is slow, so it gets a sample of what the store in memory gets."""
    if home.startswith("s3"):
        return seeded_schedules(2, 60)
    return itertools.chain(every_schedule(is_shared, most_switches=1), seeded_schedules(30, 60))


def winners(names, outcomes):
    assert all(outcome is None or isinstance(outcome, InputError) for outcome in outcomes), outcomes
    return {name for name, outcome in zip(names, outcomes, strict=True) if outcome is None}


def write(url, name):
    with create_store(url, "table", overwrite=True) as writer:
        writer.commit({"batches": [name]})


def add(url, name):
    with change_store(url, "table") as (store, writer):
        writer.add("batch", {"text": np.array([ord(name)])})
        writer.commit({"batches": [*store.attributes["batches"], name]})


def test_in_every_interleaving_on_s3_one_conditional_write_wins(bucket):
    """With no turns, as for a job that was frozen until its turn had passed."""
    for count, schedule in enumerate(every_schedule(is_shared)):
        url, before = fresh(bucket), b"old" if count % 2 else None
        if before:
            paths.write_bytes(url, before)
        jobs = [partial(commits.swap, url, before, name) for name in (b"a", b"b")]
        assert winners([b"a", b"b"], schedule.run(url, jobs)) == {paths.read_bytes(url)}
    assert count >= 19


def test_a_store_holds_exactly_the_batches_that_were_reported_as_added(home):
    for schedule in schedules(home):
        write(url := fresh(home), "first")
        added = winners("ab", schedule.run(url, [partial(add, url, name) for name in "ab"]))
        store = open_store(url)
        assert added and sorted(store.attributes["batches"][1:]) == sorted(added)
        assert {chr(part.array("text")[0]) for part in store.parts.values()} == added
        assert set(paths.children(f"{url}/{store.generation}")) == {"zarr.json", *store.parts}


def test_a_store_is_never_replaced_by_a_job_that_began_before_a_batch_was_added():
    write(url := fresh("memory://"), "first")
    with create_store(url, "table", overwrite=True) as writer:
        add(url, "a")
        with pytest.raises(ConflictError, match="wrote nothing"):
            writer.commit({})
    assert open_store(url).attributes["batches"] == ["first", "a"]


def test_a_folder_holds_the_results_of_one_job_that_succeeded(home):
    def publish(url, name):
        with output_folder(url, "run", ["x", "y"], overwrite=True, identity="alike") as folder:
            for file in "xy":
                paths.write_bytes(folder.staged(file), name.encode())

    for schedule in schedules(home):
        url = fresh(home)
        done = winners("ab", schedule.run(url, [partial(publish, url, name) for name in "ab"]))
        (found,) = {paths.read_bytes(f"{url}/{file}").decode() for file in "xy"}
        assert found in done and results_record(url)["whole"]


def test_a_job_that_takes_over_resumes_and_is_not_disturbed_by_the_other():
    url, computed = fresh("memory://"), []

    def stages(work, job, names):
        return [work.cached(name, dict, lambda: computed.append(job) or {}) for name in names]

    earlier = workspace(url, "alike")
    stages(first := earlier.__enter__(), "earlier", "a")
    with workspace(url, "alike") as second:
        stages(second, "later", "ab")
        with pytest.raises(ConflictError, match="taken over"):
            earlier.__exit__(OSError, OSError(), None)
        assert second.finished("a") and second.finished("b") and first.root != second.root
    assert computed == ["earlier", "later"] and not paths.children(url)


def test_a_file_is_written_by_one_of_two_jobs_that_may_not_overwrite():
    for schedule in every_schedule(is_shared, most_switches=1):
        url = fresh("memory://") + "/t.csv"
        jobs = [partial(write_table, url, pa.table({"by": [name]})) for name in "ab"]
        assert winners("ab", schedule.run(url, jobs)) == set(pd.read_csv(url)["by"])


def test_the_turn_of_a_killed_job_passes_and_that_of_a_slow_one_does_not(monkeypatch):
    monkeypatch.setattr(commits, "SILENT_SECONDS", 0.01)
    write(url := fresh("memory://"), "first")
    paths.write_bytes(f"{url}/{commits.TURN_NAME}/killed", b"")
    add(url, "a")
    monkeypatch.setattr(commits, "content_of", lambda _: uuid.uuid4().bytes)  # signs of life
    with commits.turn(url), pytest.raises(InputError, match="Another job"), commits.turn(url):
        pass


def test_two_appends_both_arrive():
    dlsrank.ingest(LOG, url := fresh("memory://"))
    batches = [pd.DataFrame({"user": [name], "item": ["x"]}) for name in "de"]
    jobs = [partial(dlsrank.append, url, batch) for batch in batches]
    outcomes = Schedule(range(1, 200), is_shared).run(url, jobs)
    assert [outcome.is_new for outcome in outcomes] == [True, True]
    assert sorted(dlsrank.read_ratings(url)["user"].compute()) == list("aabbccde")


def lists_of(url):
    lists = pd.read_parquet(f"{url}/recommendations.parquet")
    return lists.groupby("user")["item"].agg(set).to_dict()


def test_two_updates_both_reach_the_model_and_its_lists():
    dlsrank.run(LOG, url := fresh("memory://"), holdout=0)
    names = iter("defghijk")
    for schedule in seeded_schedules(3, 60):
        users = [next(names), next(names)]
        batches = [pd.DataFrame({"user": [user], "item": ["x"]}) for user in users]
        outcomes = schedule.run(url, [partial(dlsrank.update, url, batch) for batch in batches])
        assert [outcome.events for outcome in outcomes] == [1, 1]
        assert all(lists_of(url)[user] == {"y", "z"} for user in users)
    assert dlsrank.info(url)["stores"]["model.zarr"]["users"] == 9


def test_lists_that_a_killed_update_left_stale_are_refused_until_the_next_mends_them(
    tmp_path, monkeypatch
):
    def killed(source, target):
        if target == f"{tmp_path}/recommendations.parquet":
            raise KeyboardInterrupt
        move(source, target)

    dlsrank.run(LOG, tmp_path, holdout=0)
    move = paths.move
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(paths, "move", killed)
        dlsrank.update(tmp_path, pd.DataFrame({"user": ["d"], "item": ["x"]}))
    assert not json.loads((tmp_path / ".dlsrank.json").read_text())["whole"]
    with pytest.raises(InputError, match="`dlsrank update` has not finished"):
        dlsrank.evaluate_lists(tmp_path / "recommendations.parquet", LOG)
    with pytest.raises(InputError, match="already holds results"):
        dlsrank.run(LOG, tmp_path, holdout=0)
    dlsrank.update(tmp_path, pd.DataFrame({"user": ["e"], "item": ["y"]}))
    assert lists_of(tmp_path)["d"] == {"y", "z"} and results_record(str(tmp_path))["whole"]


def test_an_output_s_name_is_never_a_pattern(home):
    def publish(url):
        with output_folder(url, "run", ["store"], overwrite=True) as folder:
            write(folder.staged("store"), url)

    above, name = fresh(home), "e?p[1]*"
    for url in (f"{above}/exp1", f"{above}/{name}"):
        publish(url)
    for url in (f"{above}/exp1", f"{above}/{name}"):
        assert paths.children(url) == [".dlsrank.json", "store"]
        assert open_store(f"{url}/store").attributes["batches"] == [url]
    paths.remove(f"{above}/{name}")
    assert paths.children(above) == ["exp1"]
