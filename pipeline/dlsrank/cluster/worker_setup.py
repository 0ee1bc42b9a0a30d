"""What Dask runs in each worker of a local cluster as it starts."""

import signal


def dask_setup(_worker: object) -> None:
    # A terminal sends Ctrl-C to every process. The coordinator alone answers, and stops the rest.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
