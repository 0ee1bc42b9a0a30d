"""The one way this package compiles a loop."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

# The system, processor and features that numba compiles for. They need not be this host's.
TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
_CONSTANT = (int, float, str, bytes, tuple, np.generic, np.dtype, np.ndarray)


def compiled(function: Function, fastmath: bool = False) -> Function:
    """Compile a serial loop that releases the GIL.

    Dask supplies the threads: numba's own `parallel=True` can abort the process when two threads
    call it.
    """
    # numba names its cache files after the function, and notices changes to its own file only.
    function.__qualname__ += f"_{_fingerprint(function)}"
    # A caller gets a copy of a vectorized loop that is optimised again, and so rounds differently.
    # Inlining makes sure that the same copy runs, whatever came from the cache.
    options = {"fastmath": fastmath, "forceinline": fastmath}
    loop = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if is_jitted(loop):
        with suppress(RuntimeError):  # no folder is writable, so each process compiles
            loop.enable_caching()
    return cast(Function, loop)


def vectorized(function: Function) -> Function:
    """Like `compiled`, but free to reorder sums and assume finite values, so it can use SIMD."""
    return compiled(function, fastmath=True)


def _fingerprint(function: Function) -> str:
    """A digest of the target, and of all that the function's module can build into a loop."""
    parts: list[object] = [TARGET, _source(__file__), _source(inspect.getfile(function))]
    for name, value in function.__globals__.items():
        if is_jitted(value):
            parts.append(value.__qualname__)  # it ends in its own fingerprint
        elif isinstance(value, _CONSTANT) and not name.startswith("__"):
            parts.append((name, value.tolist() if isinstance(value, np.ndarray) else value))
        elif (home := inspect.getmodule(value)) and home.__name__.startswith("dlsrank."):
            parts.append(_source(inspect.getfile(home)))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _source(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
