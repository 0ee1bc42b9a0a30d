"""Paths and fsspec URLs, treated alike."""

import errno
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import fsspec
import locket
from fsspec.implementations.local import LocalFileSystem

from dlsrank.errors import InputError

Location: TypeAlias = str | os.PathLike[str]
LOCK_NAME = ".dlsrank-lock"


def locate(location: Location) -> tuple[Any, str]:
    """The file system that holds a location, and the path within it."""
    try:
        # Listings go stale: workers and other jobs write to the same folders.
        filesystem, path = fsspec.url_to_fs(os.fspath(location), use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"{location} cannot be opened: {error}") from error
    return filesystem, path.rstrip("/") or "/"


def is_local(location: Location) -> bool:
    return isinstance(locate(location)[0], LocalFileSystem)


def absolute(location: Location) -> str:
    """The same location, spelled so that a worker in another folder finds it."""
    filesystem, path = locate(location)
    return path if is_local(location) else str(filesystem.unstrip_protocol(path))


def exists(location: Location) -> bool:
    filesystem, path = locate(location)
    return bool(filesystem.exists(path))


def children(location: Location) -> list[str]:
    """The names directly inside a folder; none if it does not exist."""
    filesystem, path = locate(location)
    if not filesystem.isdir(path):
        return []
    entries = (entry.rstrip("/") for entry in filesystem.ls(path, detail=False))
    return sorted(entry.rpartition("/")[2] for entry in entries if entry != path)


def read_bytes(location: Location) -> bytes:
    filesystem, path = locate(location)
    return bytes(filesystem.cat_file(path))


def make_folder(location: Location) -> None:
    """Object stores have no folders, and there fsspec would create a mistyped bucket."""
    if is_local(location):
        Path(absolute(location)).mkdir(parents=True, exist_ok=True)


def parent(location: Location) -> str:
    return absolute(location).rpartition("/")[0] or "/"


def remove(location: Location) -> None:
    filesystem, path = locate(location)
    with suppress(FileNotFoundError):
        filesystem.rm(path, recursive=True)


def move(source: Location, target: Location) -> None:
    """Move a file or a folder. A file replaces its target in one step, on object stores too."""
    make_folder(parent(target))
    filesystem, path = locate(source)
    if is_local(source):
        Path(path).replace(absolute(target))
    else:
        files, destination = filesystem.find(path), locate(target)[1]
        if not files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(source))
        for file in files:
            filesystem.cp_file(file, destination + file.removeprefix(path))
        remove(source)


@contextmanager
def replacing(location: Location) -> Iterator[str]:
    """Yield a temporary location, whose file takes this one's place if the block succeeds."""
    folder, _, name = absolute(location).rpartition("/")
    temporary = f"{folder}/.{name}.{uuid.uuid4().hex[:8]}.partial"
    make_folder(parent(location))
    try:
        yield temporary
        move(temporary, location)
    finally:
        remove(temporary)


def remove_partial_files(location: Location) -> None:
    """Clear what killed attempts at `replacing` this location left beside it."""
    name = re.escape(absolute(location).rpartition("/")[2])
    for other in children(parent(location)):
        if re.fullmatch(rf"\.{name}\.[0-9a-f]{{8}}\.partial", other):
            remove(f"{parent(location)}/{other}")


def write_bytes(location: Location, content: bytes) -> None:
    """Write a small file, whole or not at all."""
    if is_local(location):
        with replacing(location) as temporary:
            Path(temporary).write_bytes(content)
    else:
        filesystem, path = locate(location)
        filesystem.pipe_file(path, content)


@contextmanager
def claimed(folder: Location) -> Iterator[bool]:
    """Keep other jobs out of a folder. Yields whether that holds: object stores have no locks.

    A folder made here is removed again if it ends up empty.
    """
    if not is_local(folder):
        yield False
        return
    path = Path(absolute(folder))
    made = [ancestor for ancestor in (path, *path.parents) if not ancestor.exists()]
    make_folder(path)
    lock = locket.lock_file(path / LOCK_NAME, timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise InputError(
            f"Another job is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield True
    finally:
        (path / LOCK_NAME).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):
            for ancestor in made:
                ancestor.rmdir()
