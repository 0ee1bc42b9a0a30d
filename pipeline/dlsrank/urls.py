"""Paths and fsspec URLs. A URL's host, credentials, query and chain stay as the user gave them."""

import errno
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dlsrank.errors import DlsrankError, InputError
from dlsrank.redaction import note_opened, redacted

Location: TypeAlias = str | os.PathLike[str]
_DISK = LocalFileSystem()
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def locate(location: Location) -> tuple[Any, str]:
    """The file system that holds a location, and the path within it."""
    url = os.fspath(location)
    if url.startswith("/") and ":" not in url:  # fsspec's lookup is slower than a small read
        return _DISK, url.rstrip("/") or "/"
    note_opened(url)
    first, *inner = [link.partition("://")[0] for link in url.split("::")]
    # Listings go stale: workers and other jobs write to the same folders.
    options: dict[str, Any] = {"use_listings_cache": False}
    if first in ("http", "https") and re.fullmatch(r"[!-~]+\?[!-~]+", url):
        options["encoded"] = True  # a signature covers the URL as it is spelled
    chained = [name for name in inner if f"::{name}://" in url and name != first]
    options |= _s3_options(first) | {name: options | _s3_options(name) for name in chained}
    try:
        with guarded(url):
            filesystem, path = fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        if isinstance(error, ValueError) and redacted(url) != url:  # may quote part of a password
            raise InputError(
                f"{url} cannot be opened. Check its protocol and port, and that its password has "
                "no raw /, ? or #."
            ) from None
        raise InputError(f"{url} cannot be opened: {error}") from error
    return filesystem, path if is_web(path) else path.rstrip("/") or filesystem.root_marker


def _s3_options(protocol: str) -> dict[str, Any]:
    """Settings with which S3's client is quick and outlasts an outage. The user's own prevail."""
    if protocol not in ("s3", "s3a"):
        return {}
    configured = fsspec.config.conf.get("s3", {}) | fsspec.config.conf.get("s3a", {})
    # To read a file in several streams, s3fs would first ask for its size. Most of ours are small.
    options = {"max_concurrency": configured.get("max_concurrency", 1)}
    if os.environ.keys() & {"AWS_MAX_ATTEMPTS", "AWS_RETRY_MODE"}:
        return options
    # This mode waits twice as long each time, about two minutes in all. The default mode waits for
    # under a second, and gives up when many requests fail at once.
    retries = {"mode": "legacy", "total_max_attempts": 9}
    return options | {"config_kwargs": {"retries": retries, **configured.get("config_kwargs", {})}}


def is_local(location: Location) -> bool:
    return isinstance(locate(location)[0], LocalFileSystem)


def is_web(path: str) -> bool:
    """Whether a path that `locate` gave is a web address, in which "?" starts the query."""
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    return path.partition("?")[0] if is_web(path) else path


def absolute(location: Location) -> str:
    """The same location, spelled so that a worker in another folder finds it."""
    return "".join(_cut(location))


def join(location: Location, name: str) -> str:
    head, tail = _cut(location)
    return f"{head}{'' if head.endswith('/') else '/'}{name}{tail}"


def parent(location: Location) -> str:
    head, tail = _cut(location)
    if locate(location)[1].strip("/"):
        head = re.sub(r"(?<!:/)/?[^/]*$", "", head, count=1) if "/" in head else head
    return f"{head}{'/' if head.endswith(':/') or not head else ''}{tail}"


@contextmanager
def guarded(location: Location) -> Iterator[None]:
    """Re-raise the block's error without secrets, adding the location if the disk is full."""
    try:
        yield
    except Exception as error:
        failure = error
        if isinstance(error, OSError) and error.errno in _NO_ROOM and error.filename is None:
            error.filename = os.fspath(location)
        trace = "".join(traceback.format_exception(error)) if "://" in str(location) else ""
        # An HTTP error holds its request's headers, and so any password, in base64.
        if redacted(trace) == trace and "Authorization" not in repr(error):
            raise
        if not isinstance(error, DlsrankError):
            # A library's error may hold the request, so raise a built-in one with its message.
            kinds = (kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            kind = next(kinds) if isinstance(error, OSError) else OSError
            failure = kind(redacted(error))
        raise failure from None


def _cut(location: Location) -> tuple[str, str]:
    """Split a URL at the end of its path. The rest is its query and any further `::` links."""
    filesystem, path = locate(location)
    links = os.fspath(location).split("::")
    if isinstance(filesystem, LocalFileSystem):
        return path, ""
    if len(links) == 1 and links[0].partition("://")[2].strip("/") == path.strip("/"):
        return filesystem.unstrip_protocol(path), ""  # it names no host, so nothing is lost
    if is_local(links[-1]):
        links[-1] = f"file://{absolute(links[-1])}"
    links = [link if "://" in link else f"{link}://" for link in links]
    # Find the link that holds the path. A cache, such as `simplecache://`, has none.
    holder = next(i for i, link in enumerate(links) if not (path and link.endswith("://")))
    place, mark, query = links[holder], "", ""
    if "?" not in without_query(path):
        place, mark, query = re.split(r"(\?|$)(?![^/=]*@)", place, maxsplit=1)
    place = place if place.endswith("://") else place.rstrip("/")
    return "::".join([*links[:holder], place]), "::".join([mark + query, *links[holder + 1 :]])
