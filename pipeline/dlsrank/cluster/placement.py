"""Whether data is kept in memory, and whether tasks run here or on the workers.

What is kept depends on sizes alone, and never on the workers, so that results do not either.
"""

from contextlib import AbstractContextManager, nullcontext

from dlsrank.cluster.tasks import active_client, in_line

MEMORY_BYTES = 2**27  # rows up to this size stay in memory; larger ones are spilled or read again


def stays_in_memory(size: float) -> bool:
    return size <= MEMORY_BYTES


def worth_caching(size: float) -> bool:
    """For values that every round would compute again. They get twice the room of rows."""
    return stays_in_memory(size / 2)


def placed(*, parallel: bool = True, worth_sending: bool = True) -> AbstractContextManager[None]:
    """Run the block's tasks where they are quickest.

    Work that is not `parallel` runs in this thread, where BLAS has all its threads. So does work
    that would go to a cluster but is not `worth_sending`, as its data takes longer to send.
    """
    is_spread = parallel and (worth_sending or active_client() is None)
    return nullcontext() if is_spread else in_line()
