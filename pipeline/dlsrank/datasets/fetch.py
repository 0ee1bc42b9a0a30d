"""Downloading a MovieLens release, checked against its MD5 sum."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any
from urllib.error import URLError
from urllib.request import urlopen

from dlsrank.errors import InputError
from dlsrank.progress import say, stage, update
from dlsrank.redaction import redacted
from dlsrank.storage import claims, paths
from dlsrank.storage.paths import Location

SITE = "https://files.grouplens.org/datasets/movielens"
# A release that changes is checked against the sum published beside it.
RELEASES = {
    "ml-latest-small": None,
    "ml-latest": None,
    "ml-100k": "0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "c4d9eecfca2ab87c1945afe126590906",
    "ml-10m": "ce571fd55effeba0271552578f2648bd",
    "ml-20m": "cd245b17a1ae2cc31bb14903e1204af3",
    "ml-25m": "6b51fb2759a8657d3bfcbfc42b592ada",
    "ml-32m": "d472be332d4daa821edc399621853b57",
}
_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 2**20


def fetch(name: str, out: Location, *, site: str = SITE, overwrite: bool = False) -> str:
    """Download a MovieLens release, unless it is there already, and check its MD5 sum.

    Parameters
    ----------
    name : str
        The release, such as "ml-latest-small" or "ml-25m".
    out : path or URL
        The folder for the zip.
    site : str
        A mirror to download from.
    overwrite : bool
        Replace a zip that differs from the release.

    Returns
    -------
    str
        The location of the zip, which every command reads as it is.

    Examples
    --------
    >>> fetch("ml-latest-small", "data")  # doctest: +SKIP
    'data/ml-latest-small.zip'
    """
    if name not in RELEASES:
        raise InputError(f"{name!r} is not a MovieLens release. Choose from {', '.join(RELEASES)}.")
    url, target = f"{site.rstrip('/')}/{name}.zip", f"{str(out).rstrip('/')}/{name}.zip"
    expected = RELEASES[name] or _published_sum(f"{url}.md5")
    if paths.exists(target):
        if _md5(target) == expected:
            say(f"{target} is already there, and whole.")
            return target
        if not overwrite:
            raise InputError(f"{target} exists and is not this release. --overwrite replaces it.")
    with stage("Download"), _response(url) as response, claims.replacing(target) as temporary:
        with paths.opened(temporary, "wb", target) as file:
            while block := response.read(_BLOCK_BYTES):
                file.write(block)
                update(f"{file.tell() / 1e6:,.0f} MB")
        if (found := _md5(temporary)) != expected:
            raise InputError(
                f"{url} arrived with the MD5 sum {found}, not {expected}, so it was discarded. "
                "Try again, or give a mirror with --site."
            )
    say("MovieLens is for research: the README in the zip gives GroupLens's terms of use.")
    return target


@contextmanager
def _response(url: str) -> Iterator[Any]:
    if not url.startswith(("http://", "https://")):
        raise InputError(f"--site must start with http:// or https://, unlike {url}.")
    if redacted(url) != url:  # urllib would take the password for a port, and quote it
        raise InputError("--site takes no password or query. Download the zip yourself.")
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            yield response
    except (URLError, HTTPException, TimeoutError, ConnectionError) as error:
        raise InputError(
            f"{url} could not be downloaded: {error}. Check the connection, or give a mirror with "
            "--site."
        ) from error


def _published_sum(url: str) -> str:
    with _response(url) as response:
        match = re.search(rb"\b[0-9a-f]{32}\b", response.read(4096).lower())
    if match is None:
        raise InputError(f"{url} holds no MD5 sum. Check --site.")
    return match[0].decode()


def _md5(location: Location) -> str:
    with paths.opened(location, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
