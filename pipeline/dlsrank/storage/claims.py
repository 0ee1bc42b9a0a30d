"""Who is using a folder, so that no job writes over another or deletes what is being read.

On a disk this uses file locks, which are released when their process dies. An object store has no
locks, so a folder that seems unused is marked with an expiry time, after which any job removes it.
"""

import os
import sys
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket

from dlsrank.errors import InputError
from dlsrank.storage import commits, paths, privacy
from dlsrank.storage.part_files import move_table
from dlsrank.storage.paths import LOCK_NAME, Location

if sys.platform != "win32":  # Windows needs no lock to keep an open file from being deleted
    import fcntl

READER_SECONDS = 12 * 3600
WRITER_SECONDS = 7 * 24 * 3600
_EXPIRY_NAME = ".dlsrank-expiry"


@contextmanager
def claimed(folder: Location, *, private: bool = False) -> Iterator[bool]:
    """Lock a folder against other jobs. Yields True, or False on an object store: it has no locks.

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
        if path in made and not private:
            privacy.restrict(path, path)
    finally:
        _unlock(lock, path / LOCK_NAME)
        with suppress(OSError):
            for ancestor in made:
                ancestor.rmdir()


def _locked(folder: Path, private: bool) -> ExitStack | None:
    """Take the lock, or return None if its file was deleted meanwhile: the caller must retry."""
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
    """Delete the lock file while still holding it, since afterwards it may be another job's."""
    try:
        with lock:
            file.unlink(missing_ok=True)
    except PermissionError:  # Windows deletes a file only once nobody has it open
        with suppress(OSError):
            file.unlink()


@contextmanager
def work_folder(url: str) -> Iterator[str]:
    """Hold a private folder for the block, then remove it, with any leftovers of a killed job."""
    with claimed(url, private=True) as locked:
        try:
            yield url
        finally:
            if locked:  # `claimed` removes the lock file and the folder
                for name in set(paths.children(url)) - {LOCK_NAME}:
                    paths.remove(f"{url}/{name}")
            else:
                paths.remove(url)


@contextmanager
def replacing(location: Location, check: Callable[[], None] = lambda: None) -> Iterator[str]:
    """Yield a temporary location, whose content takes this one's place if the block succeeds.

    `check` may refuse at the last moment, as when another job has written the file meanwhile.
    """
    paths.check_writable(location)
    home, name = paths.parent(location), paths.absolute(location).rpartition("/")[2]
    partial = f".{name}.partial"
    if not paths.is_local(location):
        remove_abandoned(home, f"{partial}-")
        partial += f"-{uuid.uuid4().hex[:8]}"
    paths.make_folder(home)
    with work_folder(paths.join(home, partial)) as folder:
        yield f"{folder}/{name}"
        with commits.turn(home, f".{name}{commits.TURN_NAME}"):
            check()
            move_table(f"{folder}/{name}", location)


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
                with work_folder(url):  # refused if its job is alive, and otherwise removed
                    pass


def _was_locked(folder: Path) -> bool:
    """False if the folder is new and holds only a lock file, which its job is about to lock."""
    age = time.time() - (folder / LOCK_NAME).stat().st_mtime
    return age > 60 or len(paths.children(folder)) > 1


def expire_in(folder: str, seconds: float) -> None:
    paths.write_bytes(f"{folder}/{_EXPIRY_NAME}", str(time.time() + seconds).encode())


def remove_if_expired(folder: str) -> None:
    """A folder with no expiry time is given one, since its job may still be running."""
    try:
        expiry = float(paths.read_bytes(f"{folder}/{_EXPIRY_NAME}"))
    except (FileNotFoundError, ValueError):
        expire_in(folder, WRITER_SECONDS)
    else:
        if expiry < time.time():
            paths.remove(folder)


class Lease:
    """A reader's shared lock. While this object lives, `revoke` does not delete the file."""

    def __init__(self, file: str | None = None) -> None:
        if file is not None:
            with suppress(OSError):  # a store is still read where it cannot be locked
                descriptor = os.open(file, os.O_RDONLY)
                weakref.finalize(self, os.close, descriptor)
                if sys.platform != "win32":
                    fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy on a worker holds no lock: the process that sent the task still does."""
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
