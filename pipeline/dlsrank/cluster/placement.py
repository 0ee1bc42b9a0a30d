"""Whether data is kept in memory, and whether tasks run here or on the workers.

Whatever could change a result depends on sizes alone, and never on the workers.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from dlsrank.cluster.memory import workers_can_keep
from dlsrank.cluster.tasks import active_client, in_line
from dlsrank.urls import is_local

MEMORY_BYTES = 2**27  # rows up to this size stay in memory; larger ones are spilled or read again


def stays_in_memory(size: float) -> bool:
    return size <= MEMORY_BYTES


def worth_caching(size: float) -> bool:
    """For values that every round would compute again. They get twice the room of rows."""
    return stays_in_memory(size / 2)


def fetched_once(url: str | None, rows: Sequence[int], width: int) -> bool:
    """Whether workers keep these partitions, which an object store would send for every round."""
    is_remote = url is not None and not is_local(url)
    return is_remote and workers_can_keep([8 * width * count for count in rows])


def placed(*, parallel: bool = True, worth_sending: bool = True) -> AbstractContextManager[None]:
    """Run the block's tasks where they are quickest.

    Work that is not `parallel` runs in this thread, where BLAS has all its threads. So does work
    that would go to a cluster but is not `worth_sending`, as its data takes longer to send.
    """
    is_spread = parallel and (worth_sending or active_client() is None)
    return nullcontext() if is_spread else in_line()
