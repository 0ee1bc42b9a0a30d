"""The one way this package compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a serial loop that releases the GIL.

    Dask supplies the threads: numba's own `parallel=True` can abort the process when two threads
    call it.
    """
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def vectorized(function: Function) -> Function:
    """Like `compiled`, but free to reorder sums and assume finite values, so it can use SIMD."""
    options = {"nogil": True, "cache": True, "error_model": "numpy", "fastmath": True}
    return cast(Function, numba.njit(**options)(function))
