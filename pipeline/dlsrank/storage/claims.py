"""Who is using a folder, so that no job writes over another or deletes what is being read.

A disk has locks, which end with their process. An object store has none, so there a folder that
seems unused is given a time of expiry, and a job that comes after that time removes it.
"""

import os
import sys
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket

from dlsrank.errors import InputError
from dlsrank.storage import paths
from dlsrank.storage.paths import LOCK_NAME, Location

if sys.platform != "win32":  # Windows needs no lock to keep an open file from being deleted
    import fcntl

READER_SECONDS = 12 * 3600
WRITER_SECONDS = 7 * 24 * 3600
_EXPIRY_NAME = ".dlsrank-expiry"


@contextmanager
def claimed(folder: Location, *, private: bool = False) -> Iterator[bool]:
    """Keep other jobs out of a folder. Yields whether that holds: object stores have no locks.

    A folder that is `private`, or was made here, is removed again if it ends up empty.
    """
    paths.check_writable(folder)
    if not paths.is_local(folder):
        yield False
        return
    path = Path(paths.absolute(folder))
    made = [f for f in (path, *path.parents) if not f.exists() or (private and f == path)]
    try:
        while (lock := _locked(path, private)) is None:
            pass
    except locket.LockError:
        raise InputError(
            f"Another job is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield True
    finally:
        _unlock(lock, path / LOCK_NAME)
        with suppress(OSError):
            for ancestor in made:
                ancestor.rmdir()


def _locked(folder: Path, private: bool) -> ExitStack | None:
    """None if the last holder removed the lock file meanwhile, since that lock excludes nobody."""
    file = folder / LOCK_NAME
    if private:
        paths.make_private_folder(folder)
    else:
        paths.make_folder(folder)
    with ExitStack() as stack, suppress(FileNotFoundError):
        before = stack.enter_context(file.open("ab"))
        stack.enter_context(locket.lock_file(file, timeout=0))
        if os.path.samestat(os.fstat(before.fileno()), file.stat()):
            return stack.pop_all()
    return None


def _unlock(lock: ExitStack, file: Path) -> None:
    """Once released, the file may be the next job's. Only Windows then refuses to delete it."""
    try:
        with lock:
            file.unlink(missing_ok=True)
    except PermissionError:  # Windows, where it must be released first
        with suppress(OSError):
            file.unlink()


@contextmanager
def work_folder(url: str) -> Iterator[str]:
    """Hold a private folder for the block. Whatever a killed job left in it goes with it."""
    with claimed(url, private=True) as alone:
        try:
            yield url
        finally:
            for name in set(paths.children(url)) - {LOCK_NAME} if alone else [""]:
                paths.remove(f"{url}/{name}")


@contextmanager
def replacing(location: Location) -> Iterator[str]:
    """Yield a temporary location, whose file takes this one's place if the block succeeds."""
    paths.check_writable(location)
    home, name = paths.parent(location), paths.absolute(location).rpartition("/")[2]
    partial = f".{name}.partial"
    if not paths.is_local(location):
        remove_abandoned(home, f"{partial}-")
        partial += f"-{uuid.uuid4().hex[:8]}"
    paths.make_folder(home)
    with work_folder(paths.join(home, partial)) as folder:
        yield f"{folder}/{name}"
        paths.move(f"{folder}/{name}", location)


def remove_abandoned(home: str, prefix: str) -> None:
    """Clear the work folders that killed jobs left in `home`, as far as this account may."""
    names = []
    with suppress(OSError):
        names = [name for name in paths.children(home) if name.startswith(prefix)]
    for url in (paths.join(home, name) for name in names):
        with suppress(InputError, OSError):
            if not paths.is_local(url):
                remove_if_expired(url)
            elif not Path(url).is_symlink() and _was_locked(Path(url)):
                with work_folder(url):
                    pass


def _was_locked(folder: Path) -> bool:
    """A new lock file may not be locked yet, but its job writes nothing else until it is."""
    age = time.time() - (folder / LOCK_NAME).stat().st_mtime
    return age > 60 or len(paths.children(folder)) > 1


def expire_in(folder: str, seconds: float) -> None:
    paths.write_bytes(f"{folder}/{_EXPIRY_NAME}", str(time.time() + seconds).encode())


def remove_if_expired(folder: str) -> None:
    """A folder with no time of expiry yet may be a live job's, which is given time to finish."""
    try:
        expiry = float(paths.read_bytes(f"{folder}/{_EXPIRY_NAME}"))
    except (FileNotFoundError, ValueError):
        expire_in(folder, WRITER_SECONDS)
    else:
        if expiry < time.time():
            paths.remove(folder)


class Lease:
    """While this object lives, `revoke` spares the file. It needs no right to write."""

    def __init__(self, file: str | None = None) -> None:
        if file is not None:
            with suppress(OSError):  # a store is still read where it cannot be locked
                descriptor = os.open(file, os.O_RDONLY)
                weakref.finalize(self, os.close, descriptor)
                if sys.platform != "win32":
                    fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __reduce__(self) -> tuple[Any, ...]:
        """Tasks read under the lease of the process that sent them."""
        return Lease, ()


def revoke(file: str) -> bool:
    """Delete a file unless it is leased. Returns whether it is gone."""
    try:
        with ExitStack() as stack:
            if sys.platform != "win32":
                held = stack.enter_context(Path(file).open("r+b"))
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(file).unlink()
    except (BlockingIOError, PermissionError):
        return False
    except FileNotFoundError:
        pass
    return True
