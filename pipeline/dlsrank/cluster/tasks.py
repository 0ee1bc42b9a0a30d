"""Tasks as `dask.delayed` graphs, run by the scheduler that Dask is set to, or else on threads."""

import sys
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import Any, TypeGuard

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.utils import shorten_traceback

from dlsrank import __version__
from dlsrank.cluster.blas import one_blas_thread
from dlsrank.cluster.roster import roster_of
from dlsrank.cluster.watch import gather
from dlsrank.errors import DlsrankError
from dlsrank.progress import muted, set_within

_in_task: ContextVar[bool] = ContextVar("in_task", default=False)


class _Literal:
    """Hides an argument from Dask, which would search it for tasks and rebuild it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def task(name: str, function: Callable[..., Any], *arguments: object) -> Delayed:
    """A call to make later. An argument may be a task, or a list of tasks, for their results.

    The dashboard shows 15 characters of `name`, up to any hyphen. Keys are never reused, because a
    reused key returns the old result.
    """
    # Dask would optimise the graph of each task in a list, so they go as arguments of their own.
    groups = [value if _is_task_list(value) else [value] for value in arguments]
    counts = [len(value) if _is_task_list(value) else None for value in arguments]
    flat = [value if isinstance(value, Delayed) else _Literal(value) for value in chain(*groups)]
    key = f"{name}-{uuid.uuid4().hex}"
    return dask.delayed(_call, name=name)(
        __version__, _Literal((function, counts)), *flat, dask_key_name=key
    )


def shared(name: str, value: object) -> Delayed:
    """A large argument of many tasks, sent once. Unlike scattered data it outlives a worker."""
    return task(name, identity, value)


def compute(tasks: Iterable[Delayed]) -> list[Any]:
    """The results of tasks or Dask collections, in order. Inside a task, they run in line."""
    tasks = list(tasks)
    if (client := active_client()) is not None:
        roster = roster_of(client)
        with _large_graphs():
            futures = client.compute(tasks, optimize_graph=False)
        return gather(client, futures, roster.admit)
    if _in_task.get():  # older Dask warns in a worker if this scheduler is given by name
        return _compute_here(tasks, dask.get)
    with one_blas_thread():
        return _compute_here(tasks, _scheduler())


def combined(
    name: str,
    tasks: list[Delayed],
    combine: Callable[[Sequence[Any]], Any],
    fan_in: int,
    *,
    large: bool = False,
) -> Any:
    """The tasks' results, combined in their order by a tree of tasks that each hold `fan_in`.

    The coordinator takes the last step, unless the results are `large`.
    """
    while len(tasks) > (1 if large else fan_in):
        runs = (tasks[start : start + fan_in] for start in range(0, len(tasks), fan_in))
        tasks = [task(f"{name} sum", combine, run) for run in runs]
    return combine(compute(tasks))


def hold(tasks: Iterable[Delayed]) -> list[Any]:
    """Start tasks and leave their results where they are made, as arguments for later tasks."""
    if (client := active_client()) is None:
        return compute(tasks)
    roster_of(client)
    with _large_graphs():
        return list(client.persist(list(tasks), optimize_graph=False))


def stream(tasks: Iterable[Delayed]) -> Iterator[Any]:
    """Results in order, computed a few at a time, so that neither side need fit in memory."""
    pending = iter(tasks)
    while wave := list(islice(pending, 2 * thread_count())):
        yield from compute(wave)


def in_line() -> AbstractContextManager[None]:
    """Run the block's tasks in this thread, one after another, with whatever threads BLAS has."""
    return set_within(_in_task, True)


@contextmanager
def as_task() -> Iterator[None]:
    """For work on a partition of a lazy result, which the user computes among other tasks."""
    with in_line(), muted(), one_blas_thread():
        yield


def thread_count() -> int:
    """How many tasks can run at once. No result may depend on this."""
    if (client := active_client()) is not None:
        return max(1, sum(client.nthreads().values()))
    return 1 if _in_task.get() else int(dask.config.get("num_workers", None) or CPU_COUNT)


def active_client() -> Any:
    """The Dask client that tasks go to, or `None` if Dask is set to run them on this machine."""
    distributed = sys.modules.get("distributed")  # slow to import, and loaded if there is a client
    if distributed is None or _in_task.get():
        return None
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


def _compute_here(tasks: list[Delayed], scheduler: Any) -> list[Any]:
    if not tasks or not all(isinstance(own, Delayed) for own in tasks):
        return list(dask.compute(*tasks, scheduler=scheduler, optimize_graph=False))
    # Tasks need no planning, on which `dask.compute` would spend as long as a small graph takes.
    graph = HighLevelGraph.merge(*(own.dask for own in tasks))
    with shorten_traceback():
        return list(scheduler(graph.to_dict(), [own.key for own in tasks]))


def _scheduler() -> Any:
    """Ask Dask only if a scheduler may be set: asking imports `distributed`, which is slow."""
    may_be_set = "distributed" in sys.modules or dask.config.get("scheduler", None)
    return (get_scheduler() if may_be_set else None) or dask.threaded.get


def _call(version: str, call: _Literal, *flat: object) -> Any:
    if version != __version__:  # a worker may start on its tasks before it is checked
        raise DlsrankError(
            f"A worker has dlsrank {__version__}, and the job has {version}. "
            "Install the same version on every worker."
        )
    function, counts = call.value
    values = (value.value if isinstance(value, _Literal) else value for value in flat)
    arguments = [next(values) if count is None else list(islice(values, count)) for count in counts]
    with in_line(), muted():
        return function(*arguments)


def identity(value: Any) -> Any:
    return value


def _is_task_list(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and any(isinstance(item, Delayed) for item in value)


@contextmanager
def _large_graphs() -> Iterator[None]:
    with warnings.catch_warnings():
        # Dask's advice, to scatter, would lose the data when a worker dies.
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
