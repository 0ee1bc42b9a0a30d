"""Workers that pause, leave or join late. They are threads of this process, which start at once."""

import gc
import os
import threading
import time
from types import SimpleNamespace

import dask
import dask.array as da
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status

from dlsrank.cluster import watch
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.factory import open_cluster
from dlsrank.cluster.tasks import compute, hold, task
from dlsrank.errors import DlsrankError, InputError
from processes import LOOPBACK, dask_worker, wait_until


@pytest.fixture
def cluster(monkeypatch):
    """A user's own cluster, with no workers yet."""
    for name in ("_PROGRESS_SECONDS", "_LOOK_SECONDS", "_QUIET_SECONDS"):
        monkeypatch.setattr(watch, name, 0.02)
    where = {"host": LOOPBACK, "protocol": "tcp://", "dashboard_address": f"{LOOPBACK}:0"}
    with (
        dask.config.set({"distributed.worker.memory.pause": False}),  # the tests pause them
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),  # some die when asked
        LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            processes=False,
            scheduler_kwargs={"dashboard": False},
            **where,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def private(cluster):
    with Client(cluster) as client:
        yield client


def grow(client, count):
    client.cluster.scale(count)
    client.wait_for_workers(count)


def set_status(client, status):
    client.run(lambda dask_worker: setattr(dask_worker, "status", status))


def test_a_pause_ends_the_job_only_if_it_lasts(private, caplog):
    grow(private, 1)
    set_status(private, Status.paused)
    caplog.set_level("INFO", "dlsrank")
    partitions = list(da.ones(4, chunks=2).to_delayed())
    with (
        dask.config.set({watch.PAUSE_TIMEOUT: 0.1}),
        pytest.raises(DlsrankError, match=r"paused for lack of memory.*memory_limit"),
    ):
        compute(partitions)

    def resume():
        wait_until(lambda: "Waiting up to 30 s" in caplog.text)
        set_status(private, Status.running)

    threading.Thread(target=resume).start()
    assert [part.sum() for part in compute(partitions)] == [2, 2]
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_a_long_task_on_a_paused_worker_is_no_standstill(private):
    def work():
        worker = get_worker()
        worker.loop.add_callback(setattr, worker, "status", Status.paused)
        time.sleep(2)
        return 7

    grow(private, 1)
    with dask.config.set({watch.PAUSE_TIMEOUT: 1.2}):
        assert compute([task("work", work)]) == [7]


def test_a_job_ends_when_all_workers_are_gone(private):
    grow(private, 1)
    (held,) = hold([task("make", abs, -1)])
    assert compute([held]) == [1]
    private.cluster.scale(0)
    wait_until(lambda: not private.nthreads())
    with (
        dask.config.set({watch.WORKER_TIMEOUT: 0.1}),
        pytest.raises(DlsrankError, match="the cluster has no workers"),
    ):
        compute([task("use", abs, held)])


@pytest.mark.parametrize("how", ["--scheduler", "Client"])
def test_an_adaptive_cluster_starts_from_no_workers(cluster, tmp_path, how):
    cluster.adapt(minimum=0, maximum=1, interval="20ms", wait_count=1000)
    joined = (
        Client(cluster) if how == "Client" else open_cluster(None, None, cluster.scheduler_address)
    )
    with dask.config.set({watch.WORKER_TIMEOUT: 20}), joined:
        check_shared(tmp_path / "out")
        assert compute([task("work", abs, -3)]) == [3]


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        (None, "cannot see memory:///private"),
        ("__version__ = '0.0.1'", "has dlsrank 0.0.1"),
        ("raise ModuleNotFoundError('dlsrank')", "has no dlsrank"),
    ],
)
def test_a_worker_that_joins_late_is_checked(private, tmp_path, package, cause):
    grow(private, 1)
    check_shared("memory://private/out")  # threads see it, and other processes do not
    private.cluster.scale(0)
    wait_until(lambda: not private.nthreads())
    environment = dict(os.environ)
    if package:
        (tmp_path / "dlsrank.py").write_text(package)
        environment["PYTHONPATH"] = str(tmp_path)
    with (
        dask_worker(private.scheduler.address, env=environment),
        dask.config.set({watch.WORKER_TIMEOUT: 30}),
        pytest.raises(InputError, match=f"The worker tcp://.* {cause}"),
    ):
        compute([task("work", abs, -3)])


def test_a_worker_that_cannot_be_reached_is_not_blamed_for_a_path(private, tmp_path):
    """The scheduler goes on listing a worker for a while after it is cut off."""
    grow(private, 2)
    check_shared(tmp_path)
    worker, pool = private.cluster.workers[0], private.cluster.scheduler.rpc
    private.sync(_cut_off, worker, pool)
    check_shared(tmp_path)
    assert len(private.nthreads()) == 2


async def _cut_off(worker, pool):
    worker.listener.stop()
    pool.remove(worker.address)
    pool.timeout = 0.1


def test_a_worker_near_its_limit_returns_what_its_tasks_have_freed(private, monkeypatch):
    threads = []
    pool = SimpleNamespace(release_unused=lambda: threads.append(threading.get_ident()))
    monkeypatch.setattr("pyarrow.default_memory_pool", lambda: pool)
    grow(private, 1)
    (thread,), worker = compute([task("work", threading.get_ident)]), private.cluster.workers[0]
    used = 0.59 * worker.memory_manager.memory_limit
    monkeypatch.setattr(worker.monitor, "get_process_memory", lambda: int(used))
    wait_until(lambda: thread in threads)


def test_a_removed_folder_is_not_held_against_a_late_worker(private, tmp_path):
    grow(private, 1)
    (folder := tmp_path / "stage").mkdir()
    check_shared(folder)
    check_shared(folder / "part")
    folder.rmdir()
    grow(private, 2)
    assert compute([task("work", abs, -3)]) == [3] and not folder.exists()
