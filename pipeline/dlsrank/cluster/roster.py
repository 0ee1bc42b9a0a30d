"""The workers that are known to have this dlsrank and to see the job's paths."""

import pkgutil
import time
import uuid
from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import Any
from weakref import WeakKeyDictionary, proxy

from dlsrank import __version__
from dlsrank.cluster.watch import gather
from dlsrank.cluster.worker_setup import trim_plugin
from dlsrank.errors import InputError
from dlsrank.storage import paths
from dlsrank.storage.paths import Location

_VERSION, _TOPIC = "dlsrank:__version__", "dlsrank-version"
_MOST_PATHS = 32  # a user's client may outlive any number of jobs
_rosters: WeakKeyDictionary[Any, "Roster"] = WeakKeyDictionary()


def roster_of(client: Any) -> "Roster":
    """The client's roster. The first call waits for a worker, and checks all that there are."""
    if client not in _rosters:
        roster = Roster(client)
        roster.admit(roster.workers())
        _rosters[client] = roster
    return _rosters[client]


class Roster:
    def __init__(self, client: Any) -> None:
        self._client = proxy(client)
        self._admitted: set[str] = set()
        self._existed: dict[str, bool] = {}  # whether each shared path existed when it was shared
        self._arrivals = _arrivals(client)
        client.register_plugin(trim_plugin())

    def workers(self) -> list[str]:
        """The current workers' addresses. If there are none, wait for one."""
        if not (workers := self._client.nthreads()):
            # An adaptive cluster grows only for a pending task.
            pending = self._client.submit(time.time, key=f"find a worker-{uuid.uuid4().hex}")
            gather(self._client, [pending], self.admit)
            workers = self._client.nthreads()
        return list(workers)

    def admit(self, workers: Collection[str]) -> None:
        """Check the version and the shared paths on any worker that has not been checked yet."""
        arrived = [self._arrivals.pop() for _ in range(len(self._arrivals))]
        for worker, version in arrived:
            _check_version(worker, version)
        if not (new := [worker for worker in workers if worker not in self._admitted]):
            return
        # Ask with a function of the standard library, since a worker may lack dlsrank.
        versions = self._ask(new, pkgutil.resolve_name, _VERSION)
        for worker, version in versions.items():
            _check_version(worker, version)
        for path, existed in list(self._existed.items()):
            if versions and not _is_removed(path, existed):
                self._check_path(list(versions), path)
        self._admitted.update(versions)

    def share(self, location: Location) -> None:
        """Check that every worker sees `location`, and remember to ask those that join."""
        path, workers = paths.absolute(location), self.workers()
        self.admit(workers)
        self._existed.pop(path, None)
        self._existed[path] = self._check_path(workers, path)
        self._existed = dict(list(self._existed.items())[-_MOST_PATHS:])

    def _check_path(self, workers: list[str], path: str) -> bool:
        """Check that the workers see `path`, and return whether it exists.

        If it does not exist yet, they look for a temporary file beside it.
        """
        with ExitStack() as stack:
            probe = path
            if not (exists := paths.exists(path)):
                probe = f"{path}.probe-{uuid.uuid4().hex[:8]}"
                stack.callback(paths.remove, probe)
                paths.write_bytes(probe, b"")
            answers = self._ask(workers, _sees, probe)
        for worker, answer in answers.items():
            if answer is not True:
                self._existed.clear()  # this job ends, and the next may use other paths
                cause = f" ({answer})" if answer else ""
                raise InputError(
                    f"The worker {worker} cannot see {path}{cause}. Put inputs, --out and "
                    "--scratch on storage that all workers share, such as an s3:// URL. If "
                    "workers run under another account, set DLSRANK_SHARED_WORK=1."
                )
        return exists

    def _ask(self, workers: list[str], function: Any, argument: str) -> dict[str, Any]:
        """Each worker's answer or exception, leaving out those that are dead or cut off."""
        answers = self._client.run(function, argument, workers=workers, on_error="return")
        alive = self._client.nthreads()
        return {w: a for w, a in answers.items() if w in alive and not isinstance(a, OSError)}


def _sees(path: str) -> bool | str:
    """The path's own error comes as text, since any `OSError` is taken for the connection's."""
    try:
        return paths.exists(path)
    except OSError as error:
        return str(error)


def _arrivals(client: Any) -> list[Any]:
    """A list that gains the address and version of each worker that joins.

    A plugin reports these at once. Asking later could be too late, since Dask silently closes a
    worker that is sent a task it cannot unpickle.
    """
    from distributed import WorkerPlugin

    class Announce(WorkerPlugin):  # type: ignore[misc]  # local, and so pickled without dlsrank
        idempotent = True

        async def setup(self, worker: Any) -> None:
            version = None
            with suppress(Exception):
                version = pkgutil.resolve_name(_VERSION)
            await worker.scheduler.log_event(topic=_TOPIC, msg=[worker.address, version])

    arrivals: list[Any] = []
    client.register_plugin(Announce(), name=_TOPIC)
    client.subscribe_topic(_TOPIC, lambda event: arrivals.append(event[1]))
    return arrivals


def _check_version(worker: str, version: object) -> None:
    if version != __version__:
        found = f"dlsrank {version}" if isinstance(version, str) else "no dlsrank"
        raise InputError(
            f"The worker {worker} has {found}, and this is dlsrank {__version__}. "
            "Install the same version on every worker."
        )


def _is_removed(path: str, existed: bool) -> bool:
    """Whether the job has removed the path since sharing it, as with a temporary folder."""
    if existed:
        return not paths.exists(path)
    return paths.is_local(path) and not paths.exists(paths.parent(path))
