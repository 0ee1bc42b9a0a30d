"""Whether a cluster's workers can do the job, asked before the work starts."""

import pkgutil
import uuid
from contextlib import ExitStack
from typing import Any

from dlsrank import __version__
from dlsrank.cluster.progress import say
from dlsrank.cluster.tasks import active_client
from dlsrank.errors import InputError
from dlsrank.storage import paths
from dlsrank.storage.paths import Location

_WAIT_FOR_WORKERS = 600


def check_workers(client: Any) -> None:
    """There is a worker, and each runs this version of dlsrank."""
    if not client.nthreads():
        say("The scheduler has no workers yet. Waiting for one.")
        try:
            client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
        except TimeoutError:
            raise InputError(
                f"No worker joined {client.scheduler.address} in {_WAIT_FOR_WORKERS} seconds. "
                "Start some with `dask worker`."
            ) from None
    # A function of the standard library, since the workers may lack all of ours.
    versions = _ask_all(client, pkgutil.resolve_name, "dlsrank:__version__")
    for worker, version in versions.items():
        if version != __version__:
            found = "no dlsrank" if isinstance(version, Exception) else f"dlsrank {version}"
            raise InputError(
                f"The worker {worker} has {found}, and this is dlsrank {__version__}. "
                "Install the same version on every worker."
            )


def check_shared(location: Location) -> None:
    """Every worker sees `location`, which tasks are about to read or to write."""
    if (client := active_client()) is None:
        return
    with ExitStack() as stack:
        probe = paths.absolute(location)
        if not paths.exists(probe):
            probe = f"{probe}.probe-{uuid.uuid4().hex[:8]}"
            stack.callback(paths.remove, probe)
            paths.write_bytes(probe, b"")
        answers = _ask_all(client, paths.exists, probe)
    for worker, answer in answers.items():
        if answer is not True:
            cause = f" ({answer})" if answer else ""
            raise InputError(
                f"The worker {worker} cannot see {location}{cause}. Put inputs, --out and "
                "--scratch on storage that all workers share, such as an s3:// URL."
            )


def _ask_all(client: Any, function: Any, argument: str) -> dict[str, Any]:
    """Each worker's answer or exception. One that has just died is Dask's to deal with."""
    from distributed.comm import CommClosedError

    answers = client.run(function, argument, on_error="return")
    gone = (CommClosedError, ConnectionError, TimeoutError)
    alive = client.nthreads()
    return {w: a for w, a in answers.items() if w in alive and not isinstance(a, gone)}
