"""What another user of the machine can do with a local cluster."""

import asyncio
import re
import stat
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from distributed import Security
from distributed.comm import connect


def connects(address, security, timeout):
    async def attempt():
        comm = await connect(address, timeout=timeout, **security.get_connection_args("client"))
        await comm.close()

    try:
        asyncio.run(attempt())
    except OSError:
        return False
    return True


def test_only_the_clusters_own_credential_connects(client, scheduler):
    worker, details = next(iter(client.scheduler_info()["workers"].items()))
    stranger = Security.temporary()
    stranger.tls_ca_file = client.security.tls_ca_file  # it trusts the cluster, but has another key
    for address in (scheduler, worker, details["nanny"]):
        assert connects(address, client.security, 30)
        assert not connects(address, stranger, 0.2)
        assert not connects(address.replace("tls://", "tcp://"), Security(), 0.2)


def test_the_key_and_the_workers_files_are_private(client):
    key = client.security.tls_client_key.splitlines()[1]
    for process in psutil.Process().children(recursive=True):
        if process.status() != psutil.STATUS_ZOMBIE:
            assert key not in repr([process.cmdline(), process.environ()])
    for worker in client.scheduler_info()["workers"].values():
        home = Path(worker["local_directory"]).parents[1]
        assert stat.S_IMODE(home.stat().st_mode) == 0o700


def test_the_dashboard_can_be_read_and_runs_nothing(client):
    root = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/status", client.dashboard_link)[1]
    get = build_opener(ProxyHandler({})).open
    for page in ("status", "info/main/workers.html"):
        with get(f"{root}/{page}") as response:
            assert b"Workers" in response.read()
    for page in ("hardware", "api/v1", f"proxy/{root.rpartition(':')[2]}/127.0.0.1/status"):
        with pytest.raises(HTTPError, match="404"):
            get(f"{root}/{page}")


def test_the_dashboard_keeps_no_text_of_a_failure(client):
    """A failure may quote a row of the input, or a URL with its password."""
    client.run(int, "private", on_error="return")
    with pytest.raises(ValueError, match="private"):
        client.submit(int, "private").result()
    logs = [f"logs/{quote(worker, safe='')}" for worker in client.nthreads()]
    get = build_opener(ProxyHandler({})).open
    for page in ("main/exceptions", "main/logs", *logs):
        with get(client.dashboard_link.replace("status", f"info/{page}.html")) as response:
            assert b"private" not in response.read()
