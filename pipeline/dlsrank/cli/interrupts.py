"""Stopping for Ctrl-C, or for a batch system's SIGTERM, whatever the program is doing."""

import os
import signal
import sys
import threading
from typing import Any

from dlsrank.cli.terminal import print_error

_SECONDS_TO_TIDY_UP = 10


def stop_when_asked() -> None:
    """Raise KeyboardInterrupt on a signal, and force an exit if that does not end the program.

    An interrupt can arrive while Dask holds a lock, or in a destructor, which swallows it. A forced
    exit is safe: outputs survive a kill, and local workers stop when this process does.
    """
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    sys.unraisablehook = _unraisable


def _interrupt(*_: object) -> None:
    deadline = threading.Timer(_SECONDS_TO_TIDY_UP, _end)
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


def _unraisable(event: Any) -> None:
    if isinstance(event.exc_value, KeyboardInterrupt):
        _end()
    sys.__unraisablehook__(event)


def _end() -> None:
    print_error("Interrupted.")
    os._exit(130)
