"""Holding BLAS to one thread, since its threads inside Dask's halve the speed of both."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_owner = Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so one thread at a time sets it, and lifts it again."""
    with ExitStack() as held:
        if _owner.acquire(blocking=False):
            held.callback(_owner.release)
            held.enter_context(_thread_pools().limit(limits=1))
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - numba calls SciPy's BLAS, and only loaded ones are limited

    return ThreadpoolController().select(user_api="blas")
