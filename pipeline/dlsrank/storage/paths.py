"""Reading, writing and moving files, alike on a disk and at an fsspec URL."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dlsrank.errors import InputError
from dlsrank.urls import Location, absolute, guarded, is_local, join, locate, parent

__all__ = ["Location", "absolute", "is_local", "join", "locate", "parent"]

LOCK_NAME = ".dlsrank-lock"
SHARED_WORK_VARIABLE = "DLSRANK_SHARED_WORK"


def exists(location: Location) -> bool:
    filesystem, path = locate(location)
    with guarded(location):
        return bool(filesystem.exists(path))


def is_file(location: Location) -> bool:
    filesystem, path = locate(location)
    with guarded(location):
        return bool(filesystem.isfile(path))


def children(location: Location) -> list[str]:
    """The names directly inside a folder; none if it does not exist."""
    filesystem, path = locate(location)
    with guarded(location), suppress(FileNotFoundError):
        if filesystem.isdir(path):
            entries = (entry.rstrip("/") for entry in filesystem.ls(path, detail=False))
            return sorted(entry.rpartition("/")[2] for entry in entries if entry != path)
    return []


def read_bytes(location: Location, **span: int) -> bytes:
    """The whole file, or its bytes from `start` to `end`."""
    filesystem, path = locate(location)
    with guarded(location):
        return bytes(filesystem.cat_file(path, **span))


@contextmanager
def opened(location: Location, mode: str, known_as: Location | None = None) -> Iterator[Any]:
    filesystem, path = locate(location)
    with guarded(known_as or location), filesystem.open(path, mode) as file:
        yield file


def check_writable(location: Location) -> None:
    """Refuse an output URL that has anything after its path, since jobs append names to it."""
    if not join(location, "name").endswith("/name"):
        raise InputError(
            f"{location} has a query or lies in an archive, so it can only be read. "
            "Write to a plain path or URL."
        )


def make_folder(location: Location) -> None:
    """Make a local folder. Object stores need none, and fsspec would create a mistyped bucket."""
    if is_local(location):
        Path(absolute(location)).mkdir(parents=True, exist_ok=True)


def make_private_folder(folder: Path) -> None:
    """Make a folder that only its owner can enter. Files made inside still follow the umask."""
    shared = os.environ.get(SHARED_WORK_VARIABLE) == "1"
    try:
        folder.mkdir(0o777 if shared else 0o700, parents=True)
    except FileExistsError:
        if not shared and (mode := folder.stat().st_mode) & 0o077:
            folder.chmod(mode & ~0o077)


def publish_folder(folder: Path) -> None:
    """Give a private folder the permissions of an ordinary one."""
    probe = folder / ".permissions"  # the umask cannot be read without changing it for all threads
    probe.mkdir()
    mode = probe.stat().st_mode
    probe.rmdir()
    if mode != folder.stat().st_mode:
        folder.chmod(mode)


def remove(location: Location) -> None:
    filesystem, path = locate(location)
    with guarded(location), suppress(FileNotFoundError):
        filesystem.rm(path, recursive=True)


def move(source: Location, target: Location) -> None:
    """Move a file or a folder. A file replaces its target in one step, on object stores too.

    On a disk, the group and others get no permission that they lacked on the replaced file.
    """
    make_folder(parent(target))
    filesystem, path = locate(source)
    if is_local(source):
        new, old = Path(path), Path(absolute(target))
        if old.is_file() and (gained := new.stat().st_mode & ~old.stat().st_mode & 0o077):
            new.chmod(new.stat().st_mode & ~gained)
        new.replace(old)
        return
    with guarded(target):
        files, destination = filesystem.find(path), locate(target)[1]
        if not files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(source))
        for file in files:
            filesystem.cp_file(file, destination + file.removeprefix(path))
    remove(source)


def write_bytes(location: Location, content: bytes) -> None:
    """Write a small file, whole or not at all."""
    filesystem, path = locate(location)
    with guarded(location):
        if not is_local(location):
            filesystem.pipe_file(path, content)
            return
        target = Path(path)
        folder = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
        make_private_folder(folder)
        try:
            (folder / target.name).write_bytes(content)
            (folder / target.name).replace(target)
            folder.rmdir()
        except BaseException:
            remove(folder)
            raise
