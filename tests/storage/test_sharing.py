"""Jobs, readers and other accounts on one folder."""

import errno
import gc
import os
import pickle
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileOpener

from dlsrank.errors import InputError, StoreError
from dlsrank.readers.tables import open_table
from dlsrank.storage import claims, paths
from dlsrank.storage.files import table_writer, write_table
from dlsrank.storage.folders import output_folder
from dlsrank.storage.store import create_store, open_store
from dlsrank.storage.workspace import scratch

ROWS = pa.table({"score": [1.0, 2.0]})


def write(location, value):
    with create_store(location, "table", overwrite=True) as writer:
        writer.add("a", {"values": np.full(3, value)})
        writer.commit({})


def publish(folder, value):
    with output_folder(folder, "run", ["store"], overwrite=True) as out:
        write(out.staged("store"), value)


def generations(location):
    return sum(name.startswith("generation") for name in paths.children(location))


def later(monkeypatch, seconds):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds + 1)


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_reader_finishes_on_its_generation_and_no_other_is_kept(tmp_path, in_folder):
    store = tmp_path / "store"
    replace = (lambda v: publish(tmp_path, v)) if in_folder else (lambda v: write(store, v))
    replace(0)
    before = sorted(tmp_path.rglob("*"))
    part = open_store(store).parts["a"]
    assert sorted(tmp_path.rglob("*")) == before  # so a read-only folder serves as well
    for value in (1, 2, 3):
        replace(value)
    assert pickle.loads(pickle.dumps(part)).array("values")[0] == 0
    assert generations(store) == 2
    del part
    gc.collect()
    replace(4)
    assert generations(store) == 1


def test_a_store_replaced_just_as_it_is_opened_is_read_anew(tmp_path, monkeypatch):
    write(tmp_path, 0)
    lease = claims.Lease

    def overtaken(file):
        monkeypatch.setattr(claims, "Lease", lease)
        write(tmp_path, 1)
        return lease(file)

    monkeypatch.setattr(claims, "Lease", overtaken)
    assert open_store(tmp_path).parts["a"].array("values")[0] == 1


def test_without_locks_readers_and_writers_are_given_time(tmp_path, monkeypatch):
    home = f"memory://{tmp_path.name}"
    store, killed = f"{home}/store", f"{home}/.dlsrank-scratch-0123456789ab"
    write(store, 0)
    part = open_store(store).parts["a"]
    for folder in (killed, f"{store}/generation-0123456789ab"):
        paths.write_bytes(f"{folder}/left", b"")
    for value in (1, 2):
        write(store, value)
    assert part.array("values")[0] == 0
    for seconds, kept in ((claims.READER_SECONDS, 3), (claims.WRITER_SECONDS, 2)):
        later(monkeypatch, seconds)
        write(store, 3)
        with scratch(store):
            assert generations(store) == kept
    assert paths.children(home) == ["store"]


def test_a_generation_that_lost_a_chunk_is_not_published(tmp_path):
    store = f"memory://{tmp_path.name}"
    write(store, 0)
    with create_store(store, "table", overwrite=True) as writer:
        paths.remove(writer.add("a", {"values": np.ones(3)}).url)
        with pytest.raises(StoreError, match="missing"):
            writer.commit({})
    assert open_store(store).parts["a"].array("values")[0] == 0


def test_a_second_writer_of_a_file_is_refused_and_a_killed_one_is_cleared(tmp_path):
    out = tmp_path / "scores.csv"
    paths.write_bytes(tmp_path / ".scores.csv.partial/scores.csv", b"killed")
    with table_writer(out, ROWS.schema) as append:
        append(ROWS)
        with pytest.raises(InputError, match="Another job"):
            write_table(out, ROWS[:1])
    assert out.read_text().split() == ['"score"', "1", "2"]
    assert list(tmp_path.iterdir()) == [out]


def test_two_jobs_never_hold_one_folder(tmp_path):
    holders, counts = [], []

    def contend(job):
        alias = tmp_path / f"alias-{job}"  # a name of its own, so only the file's lock keeps it out
        alias.symlink_to(tmp_path)
        for _ in range(300):
            with suppress(InputError), claims.claimed(alias):
                holders.append(job)
                time.sleep(0.0002)
                counts.append(len(holders))
                holders.remove(job)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    assert set(counts) == {1}


def test_a_lock_file_that_cannot_be_deleted_while_held_is_released_first(tmp_path, monkeypatch):
    fcntl, unlink = pytest.importorskip("fcntl"), Path.unlink

    def as_on_windows(path, missing_ok=False):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PermissionError(errno.EACCES, "in use") from None
        unlink(path)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    with claims.claimed(tmp_path), scratch(tmp_path / "out"):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("shared", "work_mode"), [("", 0o700), ("1", 0o750)])
def test_work_is_private_and_results_follow_the_umask(
    tmp_path, monkeypatch, request, shared, work_mode
):
    umask = os.umask(0o027)
    request.addfinalizer(lambda: os.umask(umask))
    monkeypatch.setenv("DLSRANK_SHARED_WORK", shared)
    with (
        output_folder(tmp_path / "out", "run", ["store", "t.csv"]) as out,
        scratch(tmp_path / "x"),
        table_writer(tmp_path / "t.csv", ROWS.schema),
        create_store(tmp_path / "store", "table") as writer,
    ):
        write(out.staged("store"), 0)
        write_table(out.staged("t.csv"), ROWS)
        work = [*tmp_path.glob(".*"), tmp_path / "out/.dlsrank-work", Path(writer.folder)]
        assert [stat.S_IMODE(folder.stat().st_mode) for folder in work] == [work_mode] * 4
        writer.commit({})
    for path in tmp_path.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o750 if path.is_dir() else 0o640), path


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.zarr"])
def test_a_full_disk_is_named(cli, tmp_path, monkeypatch, name):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(paths, "open", full, raising=False)
    monkeypatch.setattr(LocalFileOpener, "write", full)
    failed = cli("synth", "table", "--rows", 50, "--out", tmp_path / name)
    assert failed.code == 2 and f"No space left on device: '{tmp_path / name}" in failed.err
    assert not list(tmp_path.iterdir())


def test_results_of_two_runs_are_never_read_as_one(tmp_path, monkeypatch):
    def split(only=None):
        with output_folder(tmp_path, "split", [], overwrite=True) as out:
            for name in ("test.csv", "train.csv"):
                write_table(out.staged(name), ROWS)
            out.publish(only)

    def failing(source, target):
        if Path(target) == tmp_path / "train.csv":
            raise KeyboardInterrupt
        move(source, target)

    split()
    move = paths.move
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(paths, "move", failing)
        split()
    split(only=["test.csv"])
    with pytest.raises(InputError, match="not finished replacing"):
        open_table(tmp_path / "test.csv")
    split()
    assert open_table(tmp_path / "test.csv").columns == ["score"]
