"""The one rule for permissions: on a disk, a result is no more readable than what it came from.

Whatever opens an input calls `note_input`, and whatever publishes a result calls `restrict`. They
meet within a call to a function that is marked `as_private_as_inputs`.
"""

import functools
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

SHARED_WORK_VARIABLE = "DLSRANK_SHARED_WORK"
_GROUP_AND_OTHERS, _OTHERS = 0o077, 0o007
_READ_AND_WRITE, _READ = 0o066, 0o044  # by the group and others
_REMEMBERED = "_barriers"

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Barrier(NamedTuple):
    """An input, or a folder above it, with the permission bits of those whom it keeps out."""

    path: str
    denied: int


_barriers: ContextVar[set[_Barrier] | None] = ContextVar("barriers", default=None)
# By the name of a Dask frame's expression, which is part of every frame that is made from it.
_behind_expressions: dict[str, frozenset[_Barrier]] = {}


def as_private_as_inputs(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make what a function writes follow the inputs that it opens.

    What it returns, such as a model, remembers those inputs for a later call that writes it.
    """

    @functools.wraps(function)
    def marked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        barriers = set() if (outer := _barriers.get()) is None else outer
        for argument in (*arguments, *keywords.values()):
            barriers.update(_recalled(argument))
        token = _barriers.set(barriers)
        try:
            result = function(*arguments, **keywords)
        finally:
            _barriers.reset(token)
        results: Any = result if type(result) is tuple else [result]
        for made in results if barriers else ():
            _remember(made, frozenset(barriers))
        return result

    return marked


def _remember(made: Any, barriers: frozenset[_Barrier]) -> None:
    if hasattr(type(made), "expr"):
        _behind_expressions[made.expr._name] = barriers
    elif hasattr(made, "__dict__"):
        vars(made)[_REMEMBERED] = barriers


def _recalled(given: Any) -> Iterable[_Barrier]:
    if not hasattr(type(given), "expr"):
        return getattr(given, "__dict__", {}).get(_REMEMBERED, ())  # type: ignore[no-any-return]
    steps = given.expr.walk() if _behind_expressions else ()
    return [barrier for step in steps for barrier in _behind_expressions.get(step._name, ())]


def is_work_shared() -> bool:
    """Whether workers under another account must be able to read what the job writes."""
    return os.environ.get(SHARED_WORK_VARIABLE) == "1"


def note_input(files: Iterable[str]) -> None:
    """Record who cannot read these local files, whether for their own mode or a folder's."""
    if (barriers := _barriers.get()) is None or is_work_shared() or os.name != "posix":
        return
    real = {Path(os.path.realpath(file)) for file in files}
    for path in real.union(*(file.parents for file in real)):
        with suppress(OSError):  # the reader reports a missing file
            status = path.stat()
            by_group, by_others = (
                (stat.S_IRGRP, stat.S_IROTH) if path in real else (stat.S_IXGRP, stat.S_IXOTH)
            )
            if not status.st_mode & by_others:
                is_our_group = status.st_mode & by_group and status.st_gid == os.getegid()
                barriers.add(_Barrier(str(path), _OTHERS if is_our_group else _GROUP_AND_OTHERS))


def restrict(new: Path, target: Path) -> None:
    """Narrow the permissions of a file or a whole folder that is about to become `target`."""
    narrow(new, denied_for(target))


def denied_for(target: Path) -> int:
    """The permission bits that a result at `target` must not have.

    A private folder is ignored if it holds the target too. A file that is replaced counts as an
    input.
    """
    denied = denied_by(target) if target.is_file() else 0
    if barriers := _barriers.get():
        home = f"{os.path.realpath(target.parent)}/"
        outside = (bits for path, bits in barriers if not home.startswith(f"{path}/"))
        denied = functools.reduce(or_, outside, denied)
    return denied


def denied_by(path: Path) -> int:
    """The bits that a path keeps from others. Only who cannot read it is kept out of a folder."""
    denied = ~path.stat().st_mode & _READ_AND_WRITE
    return denied | (denied & _READ) >> 2


def narrow(new: Path, denied: int) -> None:
    for path in (new, *new.rglob("*")) if denied else ():
        if (mode := path.stat().st_mode) & denied:
            path.chmod(mode & ~denied)
