"""Whether some work fits in this process's memory, and in each worker's."""

import math
from collections.abc import Sequence

from dlsrank.cluster.tasks import active_client
from dlsrank.errors import InputError

_USABLE = 0.8  # Dask pauses a worker that uses more than this share of its limit
_IDLE_BYTES = 200_000_000  # Python and the libraries
_UNCHECKED_BYTES = 2**28  # any process has this much


def check_memory(here: float, on_a_worker: float, what: str, remedy: str) -> None:
    """Refuse `what`, if it needs more bytes than this process or the smallest worker can have."""
    if active_client() is None:
        here = max(here, on_a_worker)
    if here > _UNCHECKED_BYTES and not _fits(here, limit := process_limit()):
        raise InputError(
            f"{what} would need {_gigabytes(_limit_for(here))} of memory, and this process can "
            f"have {_gigabytes(limit)}. {remedy}"
        )
    if not _fits(on_a_worker, limit := worker_limit()):
        raise InputError(
            f"{what} would need {_gigabytes(_limit_for(on_a_worker))} of memory on a worker, and "
            f"one has {_gigabytes(limit)}. Raise --memory-limit, or else: {remedy}"
        )


def fits_a_worker(size: float) -> bool:
    return _fits(size, worker_limit())


def workers_can_keep(sizes: Sequence[float]) -> bool:
    """Whether partitions of these sizes can stay in a cluster's memory, and leave as much free."""
    if not (limits := _worker_limits()) or math.inf in limits:
        return False
    return _fits(2 * max(sum(sizes) / len(limits), *sizes), min(limits))


def process_limit() -> float:
    """The machine's memory, or a container's. The import is slow, so small work does not ask."""
    from distributed.system import MEMORY_LIMIT

    return float(MEMORY_LIMIT)


def worker_limit() -> float:
    """The smallest worker's limit. There is none on threads, or while a cluster has no workers."""
    return min(_worker_limits(), default=math.inf)


def _worker_limits() -> list[float]:
    client = active_client()
    workers = client.scheduler_info(n_workers=-1).get("workers", {}) if client else {}
    return [worker["memory_limit"] or math.inf for worker in workers.values()]


def _limit_for(size: float) -> float:
    return (size + _IDLE_BYTES) / _USABLE


def _fits(size: float, limit: float) -> bool:
    return _limit_for(size) <= limit


def _gigabytes(size: float) -> str:
    return f"{math.ceil(size / 1e8) / 10:,.1f} GB"
