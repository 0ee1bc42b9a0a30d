"""Real schedulers, workers, object stores and jobs, all on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from dlsrank.cluster.factory import _NO_PROFILING

LOOPBACK = "127.0.0.1"
# The tests' clusters are mostly idle, and Dask's watch on them would take time from the tests.
QUIET = _NO_PROFILING | {"distributed.admin.system-monitor.interval": "5s"}
_QUIET_VARIABLES = {
    f"DASK_{key.upper().replace('.', '__').replace('-', '_')}": str(value)
    for key, value in QUIET.items()
}


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def is_listening(port):
    with suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=1):
        return True
    return False


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def started(*arguments, **options):
    """`python -m ...` in a process group of its own, which is killed afterwards."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    options.setdefault("env", os.environ | _QUIET_VARIABLES | {"OPENBLAS_NUM_THREADS": "1"})
    command = [sys.executable, "-m", *map(str, arguments)]
    with psutil.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


@contextmanager
def dask_scheduler(protocol="tcp", *arguments):
    port = free_port()
    where = ["--host", LOOPBACK, "--port", port, "--dashboard-address", f"{LOOPBACK}:0"]
    with started("dask", "scheduler", *where, "--protocol", protocol, "--no-dashboard", *arguments):
        wait_until(lambda: is_listening(port))
        yield f"{protocol}://{LOOPBACK}:{port}"


def dask_worker(address, *arguments, **options):
    where = ["--host", LOOPBACK, "--dashboard-address", f"{LOOPBACK}:0", "--no-dashboard"]
    return started(
        "dask", "worker", address, *where, "--nthreads", 1, "--no-nanny", *arguments, **options
    )


@contextmanager
def object_store(monkeypatch):
    """A bucket on a stand-in for S3, which this process and any that it starts will use."""
    import s3fs

    port = free_port()
    settings = {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with started("s3_server", port, cwd=Path(__file__).parent):
        wait_until(lambda: is_listening(port))
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir("bucket")
        yield "s3://bucket"
    s3fs.S3FileSystem.clear_instance_cache()
