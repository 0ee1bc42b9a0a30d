"""Loops that run as plain Python until there is enough work to pay for compiling them.

Starting numba takes most of a second, and several if its cache is empty. A small evaluation is
over long before that.
"""

import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_PLAIN_ROWS = 60_000  # summed over all calls: about a third of a second
_waiting: list[Callable[..., Any]] = []
_lock = threading.Lock()
_rows = 0


def loop(function: Function) -> Function:
    """Decorate a loop that only its module calls. Compiled or not, it gives the same digits."""
    _waiting.append(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        global _rows
        _rows += max(len(array) for array in arguments if isinstance(array, np.ndarray))
        if _rows <= _PLAIN_ROWS and "numba" not in sys.modules:
            return function(*arguments)
        _compile_all()
        return function.__globals__[function.__name__](*arguments)

    return cast(Function, call)


def _compile_all() -> None:
    """Replace each wrapper, since a compiled loop can call only other compiled loops."""
    from dlsrank.compiled import compiled

    with _lock:
        loops = [(function, compiled(function)) for function in _waiting]
        for function, fast in loops:
            function.__globals__[function.__name__] = fast
        _waiting.clear()
