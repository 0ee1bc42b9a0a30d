"""Keeping a command's results as private as its inputs."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def as_private_as(inputs: Iterable[str]) -> Iterator[None]:
    """Narrow the umask, so that the group or others get no access if they cannot read an input.

    The umask belongs to the whole process, so only the command line may change it.
    """
    denied = 0
    for path in (path for source in inputs for path in _local_paths(source)):
        with suppress(OSError):  # the reader reports a missing file
            status = Path(path).stat()
            if not status.st_mode & stat.S_IROTH:
                our_group_reads = status.st_mode & stat.S_IRGRP and status.st_gid == os.getegid()
                denied |= 0o007 if our_group_reads else 0o077
    # Workers under another account must still be able to enter the work folders.
    if not denied or os.environ.get("DLSRANK_SHARED_WORK") == "1":
        yield
        return
    umask = os.umask(0o077)
    os.umask(umask | denied)
    try:
        yield
    finally:
        os.umask(umask)


def _local_paths(source: str) -> Iterator[str]:
    """What a path or glob names on this machine, and all that its folders hold."""
    pattern = os.path.expanduser(source.removeprefix("file://"))  # noqa: PTH111
    for match in [pattern, *glob.glob(pattern, recursive=True)]:  # noqa: PTH207
        yield match
        for folder, _, files in os.walk(match):
            yield from (f"{folder}/{name}" for name in files if not name.startswith("."))
