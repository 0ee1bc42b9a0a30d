"""Reading, writing and moving files, alike on a disk and at an fsspec URL."""

import errno
import glob
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dlsrank.errors import InputError
from dlsrank.storage import privacy
from dlsrank.urls import Location, absolute, guarded, is_local, join, locate, parent

__all__ = ["Location", "absolute", "is_local", "join", "locate", "parent"]

LOCK_NAME = ".dlsrank-lock"
WORKSPACE_NAME = ".dlsrank-work"
SCRATCH_PREFIX = ".dlsrank-scratch-"
_REQUESTS = 10  # at once, which is how many connections S3's client keeps


def is_work(url: str) -> bool:
    """Whether this lies in a job's work folder, where no other job reads it."""
    return f"/{WORKSPACE_NAME}/" in url or f"/{SCRATCH_PREFIX}" in url


def resolved(location: Location) -> str:
    """`absolute`, and on a disk without symbolic links."""
    return os.path.realpath(absolute(location)) if is_local(location) else absolute(location)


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


def read_ranges(urls: Sequence[str], spans: Sequence[Sequence[int]]) -> list[bytes]:
    """Of each file, the bytes from the start of its span to the end."""
    return overlapped(urls[0], lambda u, s: read_bytes(u, start=s[0], end=s[1]), urls, spans)


def overlapped(where: Location, request: Callable[..., Any], *each: Iterable[Any]) -> list[Any]:
    """`map`, for requests to the file system of `where`. A server is sent several at once."""
    if not getattr(locate(where)[0], "async_impl", False):  # only those are safe in threads
        return list(map(request, *each))
    with ThreadPoolExecutor(_REQUESTS) as pool:
        return list(pool.map(request, *each))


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
    shared = privacy.is_work_shared()
    try:
        folder.mkdir(0o777 if shared else 0o700, parents=True)
    except FileExistsError:
        if not shared and (mode := folder.stat().st_mode) & 0o077:
            folder.chmod(mode & ~0o077)


def publish_folder(folder: Path, like: Path) -> None:
    """Open a private folder to those who may read the file `like`, once that is written anew."""
    probe = folder / ".permissions"  # the umask cannot be read without changing it for all threads
    probe.mkdir()
    privacy.restrict(probe, like)
    mode = probe.stat().st_mode
    probe.rmdir()
    privacy.restrict(folder, like)
    if mode != folder.stat().st_mode:
        folder.chmod(mode)


def remove(location: Location) -> None:
    """Delete a file or a whole folder. Its path is never a pattern."""
    filesystem, path = locate(location)
    with guarded(location), suppress(FileNotFoundError):
        if is_local(location) or not glob.has_magic(path):
            filesystem.rm(path, recursive=True)
            return
        for file in filesystem.find(path):  # `rm` would expand the pattern
            filesystem.rm_file(file)


def move(source: Location, target: Location) -> None:
    """Move a file or a folder. A file replaces its target in one step, on object stores too."""
    make_folder(parent(target))
    filesystem, path = locate(source)
    if is_local(source):
        new, place = Path(path), Path(absolute(target))
        privacy.restrict(new, place)
        new.replace(place)
        return
    with guarded(target):
        files, destination = filesystem.find(path), locate(target)[1]
        if not files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(source))
        copies = (destination + file.removeprefix(path) for file in files)
        overlapped(source, filesystem.cp_file, files, copies)
    remove(source)


def duplicate(source: str, target: str) -> None:
    """Copy a file that never changes. On a disk that has hard links, both names share its bytes."""
    filesystem, path = locate(source)
    if not is_local(source):
        with guarded(target):
            filesystem.cp_file(path, locate(target)[1])
        return
    make_folder(parent(target))
    try:
        os.link(source, target)
    except OSError:
        with suppress(shutil.SameFileError):  # a task that runs twice finds its own link
            shutil.copyfile(source, target)


def write_bytes(location: Location, content: bytes, **condition: str) -> None:
    """Write a small file, whole or not at all. Only an object store takes a `condition`."""
    filesystem, path = locate(location)
    with guarded(location):
        if not is_local(location):
            filesystem.pipe_file(path, content, **condition)
            return
        target = Path(path)
        new = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
        target.parent.mkdir(parents=True, exist_ok=True)
        # Narrowing its permissions later would not shut out those who had opened it by then.
        mode = 0o666 & ~privacy.denied_for(target)
        try:
            with open(new, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(content)
            new.replace(target)
        except BaseException:
            new.unlink(missing_ok=True)
            raise
