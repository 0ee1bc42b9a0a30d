"""The one place that starts or joins a Dask cluster."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dlsrank.cluster import worker_setup
from dlsrank.cluster.checks import check_workers
from dlsrank.cluster.progress import say
from dlsrank.errors import InputError

# Dask binds its dashboards to every interface unless each is given an address.
_LOOPBACK = "127.0.0.1"
# Dask has glibc return all freed memory at once, so that every array of every round is paid for
# in page faults. These let a worker reuse a few chunks' worth.
_ALLOCATOR = {
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
}
_LEAST_WORKER_MEMORY = 400_000_000


@contextmanager
def open_cluster(
    workers: int | None = None, memory_limit: str | None = None, scheduler: str | None = None
) -> Iterator[Any]:
    """Join the cluster at `scheduler`, or start single-threaded worker processes on loopback.

    Within the block, all of dlsrank's tasks go to the client that it yields.
    """
    from distributed import Client

    if scheduler and (workers or memory_limit):
        raise InputError(
            "--workers and --memory-limit size a local cluster, so they do not go with --scheduler."
        )
    with ExitStack() as stack:
        target = scheduler or stack.enter_context(local_cluster(workers, memory_limit))
        try:
            client = stack.enter_context(Client(target))
        except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last two: TLS
            raise InputError(
                f"Cannot join the Dask scheduler at {scheduler}: {error}. Check the address, and "
                "Dask's TLS configuration."
            ) from error
        check_workers(client)
        say(f"Dashboard: {client.dashboard_link}")
        yield client


@contextmanager
def local_cluster(workers: int | None = None, memory_limit: str | None = None) -> Iterator[Any]:
    from distributed import LocalCluster

    encrypted = dask.config.get("distributed.comm.require-encryption")
    with dask.config.set(_ALLOCATOR), _environment_kept():
        cluster = LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit=_worker_bytes(memory_limit) if memory_limit else "auto",
            host=_LOOPBACK,
            protocol="tls://" if encrypted else "tcp://",
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            preload=[worker_setup.__name__],
            silence_logs=logging.CRITICAL,
        )
    with _environment_kept(), cluster:
        yield cluster


@contextmanager
def _environment_kept() -> Iterator[None]:
    """Starting a worker, or replacing one, leaves OMP_NUM_THREADS=1 and its kin behind."""
    environment = dict(os.environ)
    try:
        yield
    finally:
        for name in set(os.environ) - set(environment):
            del os.environ[name]
        os.environ.update(environment)


def _worker_bytes(size: str) -> int:
    try:
        amount = int(parse_bytes(size))
    except ValueError:
        raise InputError(f"--memory-limit {size} is not a size. Write it like 2GB.") from None
    if amount < _LEAST_WORKER_MEMORY:
        raise InputError(f"--memory-limit {size} is too little. A worker needs 400MB or more.")
    return amount
