"""What Dask runs in each worker as it starts."""

import ctypes
import math
import signal
import sys
from typing import Any

_TRIMMED_SHARE = 0.55  # of the limit. Dask spills from 0.7, and pauses at 0.8
_TRIM_MILLISECONDS = 100


def dask_setup(_worker: object) -> None:
    """For the workers of a local cluster."""
    # A terminal sends Ctrl-C to every process. The coordinator alone answers, and stops the rest.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def trim_plugin() -> Any:
    """Has a worker near its limit return freed memory, which Dask would take to be in use.

    Arrow's allocator and C's each keep hundreds of megabytes, on which a small worker stalls.
    """
    from distributed import WorkerPlugin
    from tornado.ioloop import PeriodicCallback

    def trim() -> None:
        if arrow := sys.modules.get("pyarrow"):
            arrow.default_memory_pool().release_unused()
        ctypes.CDLL(None).malloc_trim(0)  # without glibc this fails, and nothing awaits it

    class Trim(WorkerPlugin):  # type: ignore[misc]  # local, and so pickled without dlsrank
        name, idempotent = "dlsrank-trim", True

        def setup(self, worker: Any) -> None:
            self._worker, self._pending = worker, worker.executor.submit(int)
            self._timer = PeriodicCallback(self._look, _TRIM_MILLISECONDS)
            self._timer.start()

        def _look(self) -> None:
            most = _TRIMMED_SHARE * (self._worker.memory_manager.memory_limit or math.inf)
            if self._pending.done() and self._worker.monitor.get_process_memory() > most:
                # Between tasks, in their thread: Arrow returns only what that thread has freed.
                self._pending = self._worker.executor.submit(trim)

        def teardown(self, worker: Any) -> None:
            self._timer.stop()

    return Trim()
