"""What `cluster.collections` needs to know of the expressions behind Dask's dataframes.

Dask has no public interface to them, so nothing else in the package looks inside a dataframe. Their
classes are known by name, so that the package still imports if Dask moves one.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, cached_property
from typing import Any

from dask.dataframe.dask_expr import new_collection

_KEEP_ORDER = {"Concat", "Head", "Partitions", "Repartition", "Tail"}


def last_regrouping(frame: Any) -> Any:
    """The frame as it was when rows last changed partitions, or None if no step may shuffle."""
    if not _possible_shuffles(frame):
        return None
    step = frame.expr
    while not _regroups(step):
        if "IO" in _kinds(step) or not step.dependencies():
            return None
        step = max(step.dependencies(), key=lambda source: source.ndim)
    return new_collection(step)


def may_repeat_shuffle(frame: Any) -> bool:
    """Whether Dask's optimiser would make two of some step that may shuffle."""
    if not (before := _possible_shuffles(frame)):
        return False
    after = _possible_shuffles(frame.simplify())
    return any(after[kind] > count for kind, count in before.items())


def lift_locks(frame: Any) -> None:
    """Let expressions cache their properties without a lock, as they do from Python 3.12 on.

    In 3.11 all objects of a class share each property's lock. Dask holds that of `divisions` while
    it computes the bounds of a sort, and a local cluster's scheduler then waits for it for ever.
    The sort is in the user's part of a graph, so no form of our own steps avoids this.
    """
    for kind in _with_subclasses(_kinds(frame.expr)["Expr"]):
        _lift_locks_of(kind)


@cache
def _lift_locks_of(kind: type) -> None:
    for member in vars(kind).values():
        if isinstance(member, cached_property):
            vars(member)["lock"] = nullcontext()


def _kinds(step: Any) -> dict[str, type]:
    return {kind.__name__: kind for kind in type(step).__mro__}


def _regroups(step: Any) -> bool:
    return bool(step.dependencies()) and _kinds(step).keys().isdisjoint({"Blockwise", "IO"})


def _possible_shuffles(frame: Any) -> Counter[str]:
    kinds = (type(step).__name__ for step in frame.expr.walk() if _regroups(step))
    return Counter(kind for kind in kinds if kind not in _KEEP_ORDER)


def _with_subclasses(kind: type[object]) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)
