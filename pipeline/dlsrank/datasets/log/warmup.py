"""Workers load ingest's code while the coordinator looks at a log's head, and not after it."""

import asyncio
from importlib import import_module

from dlsrank.cluster.roster import roster_of
from dlsrank.cluster.tasks import active_client


def warm_up() -> None:
    if (client := active_client()) is not None:
        roster_of(client)  # which refuses a worker that lacks this module
        client.run(_load, wait=False, on_error="ignore")


async def _load() -> None:
    await asyncio.sleep(0.01)  # the worker answers first
    # Arrow imports pandas when it first makes an array, and numba starts on its first loop.
    import_module("dlsrank.datasets.log.builder").text_keys([""])
