"""Waiting for a cluster's results, and ending the wait when none can come."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import dask
from dask.utils import format_bytes, key_split, parse_timedelta

from dlsrank.errors import DlsrankError
from dlsrank.progress import say, update

# Keys of Dask's configuration: how long a job may stall, by cause.
PAUSE_TIMEOUT = "dlsrank.pause-timeout"
WORKER_TIMEOUT = "dlsrank.worker-timeout"

_PROGRESS_SECONDS = 0.1
_LOOK_SECONDS = 1.0
_QUIET_SECONDS = 3.0  # a shorter stall is not reported
_BUSY_STATES = ("executing", "long-running", "flight")
_MORE_MEMORY = "Raise --memory-limit, or use fewer --workers."


def gather(
    client: Any, futures: Sequence[Any], admit: Callable[[Collection[str]], None]
) -> list[Any]:
    """The futures' results. `admit` checks the workers once per second, and again at the end."""
    from distributed import KilledWorker

    # Dask's gather has no timeout, so it runs in the background while this thread watches.
    results = asyncio.run_coroutine_threadsafe(
        client.gather(futures, asynchronous=True), client.loop.asyncio_loop
    )
    stall, looked = _StallTimer(), time.monotonic()
    try:
        while not concurrent.futures.wait([results], _PROGRESS_SECONDS).done:
            pending = [future for future in futures if not future.done()]
            if pending and len(futures) > 2:
                update(f"{key_split(pending[0].key)} {len(futures) - len(pending)}/{len(futures)}")
            if pending and time.monotonic() - looked > _LOOK_SECONDS:
                workers = _ask_scheduler(client, "identity")["workers"]
                admit(workers)
                stall.observe(workers, len(pending))
                looked = time.monotonic()
        admit(_ask_scheduler(client, "ncores"))  # an unfit worker may be why a task failed
        return list(results.result())
    except KilledWorker as error:
        raise DlsrankError(
            f"Workers kept dying in the task '{key_split(error.task)}', most likely "
            f"out of memory. {_MORE_MEMORY}"
        ) from error
    finally:
        for future in futures:  # this also ends Dask's wait, and drops the tasks that are left
            future.release()


def _ask_scheduler(client: Any, question: str) -> Any:
    lost = DlsrankError("The connection to the Dask scheduler was lost. See the scheduler's log.")
    if client.status != "running" or (scheduler := client.scheduler) is None:
        raise lost
    try:
        return client.sync(getattr(scheduler, question))
    except (OSError, RuntimeError, concurrent.futures.CancelledError) as error:
        raise lost from error


class _StallTimer:
    """Times how long no worker has run a task or fetched data. A long task is no stall."""

    def __init__(self) -> None:
        self._state: object = None
        self._since, self._said = time.monotonic(), False

    def observe(self, workers: dict[str, Any], pending: int) -> None:
        counts = [worker["metrics"].get("task_counts", {}) for worker in workers.values()]
        paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
        state = (pending, list(workers), paused, [count.get("memory") for count in counts])
        if state != self._state or any(c.get(name) for c in counts for name in _BUSY_STATES):
            self._state, self._since, self._said = state, time.monotonic(), False
            return
        if paused:
            worker = workers[paused[0]]
            used, limit = map(format_bytes, (worker["metrics"]["memory"], worker["memory_limit"]))
            cause = f"the worker {paused[0]} is paused for lack of memory, at {used} of {limit}"
            setting, default, remedy = PAUSE_TIMEOUT, "30s", _MORE_MEMORY
        else:
            cause = "no worker can take the tasks" if workers else "the cluster has no workers"
            setting, default = WORKER_TIMEOUT, "600s"
            remedy = "See the workers' logs, or start more with `dask worker`."
        waited = time.monotonic() - self._since
        patience = parse_timedelta(dask.config.get(setting, default))
        if waited >= patience:
            raise DlsrankError(f"No task has run for {waited:.0f} s: {cause}. {remedy}")
        if waited >= _QUIET_SECONDS and not self._said:
            say(f"Waiting up to {patience:.0f} s, because {cause}.")
            self._said = True
