"""How jobs take turns to publish on an object store, which has no locks.

Jobs work side by side under names of their own. Only the last step, which makes a result current,
is taken in turn, and it is refused if what it replaces is no longer what the job started from.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from dlsrank.errors import ConflictError, InputError
from dlsrank.progress import say
from dlsrank.storage import paths
from dlsrank.urls import guarded

TURN_NAME = ".dlsrank-turn"
SILENT_SECONDS = 60.0  # after which a job that holds the turn counts as killed
_BEATS = 12  # signs of life within that time
_LONGEST_WAIT = 10  # times SILENT_SECONDS
_ATTEMPTS = 5

Result = TypeVar("Result")


@contextmanager
def turn(folder: str, name: str = TURN_NAME) -> Iterator[None]:
    """Wait until no other job is publishing in `folder`, and keep others waiting for the block.

    A job writes its marker and then lists all markers, so of two jobs at least one sees the other.
    That needs no conditional write. On a disk, the job's lock keeps others out already.
    """
    if paths.is_local(folder) or paths.is_work(folder):
        yield
        return
    home, job = paths.join(folder, name), uuid.uuid4().hex
    done = threading.Event()
    beating = threading.Thread(target=_beat, args=(f"{home}/{job}", done), daemon=True)
    try:
        _wait_for_turn(folder, home, job)
        beating.start()
        yield
    finally:
        done.set()
        if beating.is_alive():
            beating.join()
        paths.remove(f"{home}/{job}")


def _wait_for_turn(folder: str, home: str, job: str) -> None:
    first_seen: dict[tuple[str, bytes | None], float] = {}  # by our clock, since hosts' may differ
    deadline = time.monotonic() + _LONGEST_WAIT * SILENT_SECONDS
    pause = SILENT_SECONDS / 1000
    while time.monotonic() < deadline:
        paths.write_bytes(f"{home}/{job}", uuid.uuid4().bytes)
        if not (others := set(paths.children(home)) - {job}):
            return
        paths.remove(f"{home}/{job}")
        for other in others:
            sign, now = (other, content_of(f"{home}/{other}")), time.monotonic()
            if now - first_seen.setdefault(sign, now) > SILENT_SECONDS:
                paths.remove(f"{home}/{other}")
        time.sleep(random.SystemRandom().uniform(0, pause))  # or two jobs would yield in step
        pause = min(2 * pause, SILENT_SECONDS / _BEATS)
    raise InputError(f"Another job is writing to {folder}. Wait for it, and run this one again.")


def _beat(marker: str, done: threading.Event) -> None:
    while not done.wait(SILENT_SECONDS / _BEATS):
        with suppress(Exception):  # the job itself reports a store that is down
            paths.write_bytes(marker, uuid.uuid4().bytes)


def content_of(url: str) -> bytes | None:
    """A small file's bytes, or None if there is no such file."""
    try:
        return paths.read_bytes(url)
    except (FileNotFoundError, NotADirectoryError):
        return None


def swap(url: str, expected: bytes | None, content: bytes) -> None:
    """Write a small file, provided that it still holds `expected`. Call this in the job's `turn`.

    On S3 the write is conditional, which also stops a job that was frozen past its turn.
    """
    filesystem, path = paths.locate(url)
    condition: dict[str, Any] = {}
    if "s3" in filesystem.protocol:
        condition = {"IfNoneMatch": "*"}
        with guarded(url), suppress(FileNotFoundError):
            condition = {"IfMatch": filesystem.info(path, refresh=True)["ETag"]}
    if content_of(url) != expected:
        raise changed_meanwhile(paths.parent(url))
    try:
        paths.write_bytes(url, content, **condition)
    except OSError as error:
        if not condition:
            raise
        if (found := content_of(url)) == content:  # it arrived, and only the answer was lost
            return
        if found != expected:
            raise changed_meanwhile(paths.parent(url)) from None
        if "implemented" not in str(error).lower():
            raise
        paths.write_bytes(url, content)  # some stores speak S3 without its conditions


def retried(job: Callable[[], Result]) -> Result:
    """Run a job that adds to a store, and if another job gets there first, again on its result."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(ConflictError):
            return job()
        say("Another job changed the store meanwhile, so this batch is added to its result.")
    return job()


def changed_meanwhile(location: str) -> ConflictError:
    return ConflictError(
        f"Another job changed {location} meanwhile, so this one wrote nothing. Run it again."
    )
