"""The one place that starts or joins a Dask cluster."""

import logging
import os
import tempfile
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dlsrank.cluster import worker_setup
from dlsrank.cluster.roster import roster_of
from dlsrank.cluster.watch import WORKER_TIMEOUT
from dlsrank.errors import InputError
from dlsrank.progress import say
from dlsrank.storage.workspace import scratch_in

# Dask binds its dashboard to every interface unless it is given an address.
_LOOPBACK = "127.0.0.1"
# Dask tells glibc to return freed memory to the system at once, so each round's new arrays cause
# page faults. These thresholds let a worker keep and reuse a few chunks' worth.
_ALLOCATOR = {
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
}
# Dask would sample each worker's stack and its wait for the GIL, which slows tasks by a tenth. It
# would also wake every process 50 times a second, to see that it still answers.
_NO_PROFILING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}
# Anyone on this machine can open the dashboard. So it has neither Dask's proxy nor its API, and
# keeps no logs or past errors, which may quote rows of the input or a URL's password.
_PUBLIC_DASHBOARD = {
    "distributed.scheduler.http.routes": [
        "distributed.http.scheduler.prometheus",
        "distributed.http.scheduler.info",
        "distributed.http.scheduler.json",
        "distributed.http.health",
        "distributed.http.statics",
    ],
    "distributed.admin.log-length": 0,
    "distributed.diagnostics.erred-tasks.max-history": 0,
}
# Dask would give a worker up for good if it happens to be down 15 seconds after an earlier death.
_ALWAYS_RESTART = {"distributed.deploy.lost-worker-timeout": "365d"}
_LEAST_WORKER_MEMORY = 400_000_000


@contextmanager
def open_cluster(
    workers: int | None = None, memory_limit: str | None = None, scheduler: str | None = None
) -> Iterator[Any]:
    """Start a local cluster, or join yours, for the tasks of a `with` block.

    Parameters
    ----------
    workers : int, optional
        How many single-threaded processes to start on this machine. The default is one per core.
    memory_limit : str, optional
        Memory for each of them, like ``"2GB"``, and at least 400 MB.
    scheduler : str, optional
        The address of a Dask cluster to join instead.

    Yields
    ------
    distributed.Client
        The client to which all of dlsrank's tasks go within the block.
    """
    from distributed import Client

    if scheduler and (workers or memory_limit):
        raise InputError(
            "--workers and --memory-limit size a local cluster, so they do not go with --scheduler."
        )
    with ExitStack() as stack:
        target = scheduler or stack.enter_context(local_cluster(workers, memory_limit))
        if not scheduler:  # a local worker that is not replaced within a minute never will be
            stack.enter_context(
                dask.config.set({WORKER_TIMEOUT: dask.config.get(WORKER_TIMEOUT, "60s")})
            )
        try:
            client = stack.enter_context(Client(target))
        except (OSError, ValueError, TypeError, RuntimeError) as error:  # bad TLS settings too
            raise InputError(
                f"Cannot join the Dask scheduler at {scheduler}: {error}. Check the address, and "
                "Dask's TLS configuration."
            ) from error
        roster_of(client)
        say(f"Dashboard: {client.dashboard_link}")
        yield client


@contextmanager
def local_cluster(workers: int | None = None, memory_limit: str | None = None) -> Iterator[Any]:
    """A cluster that admits only clients with its `security`, as `Client(cluster)` has."""
    from distributed import LocalCluster
    from distributed.dashboard.scheduler import applications

    limit = _worker_bytes(memory_limit) if memory_limit else "auto"
    with ExitStack() as stack:
        # Dask imports code from its working folder, so no other user may be able to write there.
        home = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        private = {"temporary-directory": stack.enter_context(scratch_in(home))}
        settings = _ALLOCATOR | _NO_PROFILING | _PUBLIC_DASHBOARD | private
        # Starting a worker sets variables such as OMP_NUM_THREADS in this process too.
        with dask.config.set(settings), _restored(os.environ), _restored(applications):
            applications.pop("/hardware", None)  # opening that page runs a benchmark on each worker
            cluster = LocalCluster(
                n_workers=workers or CPU_COUNT,
                threads_per_worker=1,
                memory_limit=limit,
                host=_LOOPBACK,
                security=_credential(),
                dashboard_address=f"{_LOOPBACK}:0",
                preload=[worker_setup.__name__],
                silence_logs=logging.CRITICAL,
            )
        stack.enter_context(_restored(os.environ))
        stack.enter_context(dask.config.set(_ALWAYS_RESTART))
        yield stack.enter_context(cluster)


def _credential() -> Any:
    """The user's own TLS configuration if it is meant for schedulers, or else a throwaway key."""
    from distributed import Security

    configured = Security()
    return (
        configured
        if configured.require_encryption and configured.tls_scheduler_cert
        else Security.temporary()
    )


@contextmanager
def _restored(mapping: MutableMapping[str, Any]) -> Iterator[None]:
    """Undo the block's changes to `mapping`."""
    before = dict(mapping)
    try:
        yield
    finally:
        for name in mapping.keys() - before.keys():
            del mapping[name]
        mapping.update(before)


def _worker_bytes(size: str) -> int:
    try:
        amount = int(parse_bytes(size))
    except ValueError:
        raise InputError(f"--memory-limit {size} is not a size. Write it like 2GB.") from None
    if amount < _LEAST_WORKER_MEMORY:
        raise InputError(f"--memory-limit {size} is too little. A worker needs 400MB or more.")
    return amount
