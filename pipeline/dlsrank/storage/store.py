"""A store: a zarr group of parts, with a manifest that makes it appear whole or not at all.

Nothing in zarr is atomic across chunks, and object stores cannot rename a folder. So parts are
written into a new generation beside the old one, and one write of the root's `zarr.json`, which
holds the manifest, switches to it. The old generation stays for those who are still reading it.
"""

import json
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dlsrank.arrays import Array
from dlsrank.errors import InputError, StoreError
from dlsrank.storage import claims, paths
from dlsrank.storage.parts import GROUP_METADATA, METADATA, Part, write_part
from dlsrank.storage.paths import Location
from dlsrank.urls import guarded, is_web

FORMAT_VERSION = 2
WORKSPACE_NAME = ".dlsrank-work"
SCRATCH_PREFIX = ".dlsrank-scratch-"
_FILE_ENDING = re.compile(r"\.(csv|tsv|txt|dat|json|parquet|xlsx|gz|zip|pkl)$", re.IGNORECASE)
_GENERATION = re.compile(r"generation-[0-9a-f]{12}")


@dataclass(frozen=True)
class Store:
    url: str = field(repr=False)  # it may hold a password
    kind: str
    generation: str
    attributes: dict[str, Any]
    parts: dict[str, Part]
    format: int = FORMAT_VERSION  # the version in which it was written

    @property
    def fingerprint(self) -> str:
        """Equal for stores of equal content, wherever and whenever they were written."""
        checksums = {name: part.checksums for name, part in self.parts.items()}
        return str(uuid.uuid5(uuid.NAMESPACE_OID, _canonical([self.attributes, checksums])))

    def verify(self) -> None:
        """Raise a `StoreError` that names the first missing or damaged chunk."""
        for part in self.parts.values():
            part.verify()


def is_store(location: Location) -> bool:
    """Whether dlsrank wrote this as a store, finished or not."""
    return _manifest(location) is not None or bool(_generations(location))


def open_store(location: Location, kind: str | None = None) -> Store:
    """The parts stay readable while they are held, even if the store is replaced meanwhile."""
    url = paths.absolute(location)
    while True:
        manifest = _checked_manifest(location, kind)
        if not paths.is_local(url) or _is_work(url):
            return _opened(url, manifest)
        lease = claims.Lease(f"{url}/{manifest['generation']}/{METADATA}")
        if _current_generation(url) == manifest["generation"]:  # else it was replaced: try again
            return _opened(url, manifest, lease)


def _checked_manifest(location: Location, kind: str | None) -> dict[str, Any]:
    manifest = _manifest(location)
    if manifest is None:
        if _generations(location):
            raise StoreError(
                f"{location} is unfinished, or its {METADATA} is damaged. "
                "Run the command that writes it again."
            )
        cause = "is not a dlsrank store" if paths.exists(location) else "does not exist"
        raise StoreError(f"{location} {cause}. Check the path.")
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StoreError(
            f"{location} has format version {version}, and this dlsrank reads up to "
            f"{FORMAT_VERSION}. Upgrade dlsrank."
        )
    intact = manifest.pop("checksum", None) == _checksum(manifest)
    if not intact or not _GENERATION.fullmatch(manifest["generation"]):
        raise StoreError(f"{location}/{METADATA} is altered. Restore the store, or write it again.")
    if kind is not None and manifest["kind"] != kind:
        raise StoreError(f"{location} is a {manifest['kind']} store, but a {kind} store is needed.")
    return manifest


def _opened(url: str, manifest: dict[str, Any], lease: claims.Lease | None = None) -> Store:
    generation, version = manifest["generation"], manifest["format_version"]
    parts = {
        name: Part(paths.join(url, f"{generation}/{name}"), checksums, lease)
        for name, checksums in manifest["parts"].items()
    }
    return Store(url, manifest["kind"], generation, manifest["attributes"], parts, version)


def check_replaceable(location: Location, overwrite: bool, kind: str | None = None) -> None:
    """Refuse a location that holds anything but a store of this kind, or one unless `overwrite`."""
    paths.check_writable(location)
    if _FILE_ENDING.search(paths.absolute(location)):
        raise InputError(f"{location} is named like a file, but a store is a folder. Rename it.")
    ours = {paths.LOCK_NAME, WORKSPACE_NAME}
    if not is_store(location) and (paths.is_file(location) or set(paths.children(location)) - ours):
        raise InputError(
            f"{location} exists and is not a dlsrank store, so it is never replaced. "
            "Choose another --out."
        )
    manifest = _manifest(location)
    if manifest is not None and kind not in (None, manifest.get("kind")):
        raise InputError(
            f"{location} is a {manifest.get('kind')} store, which a {kind} never replaces. "
            "Choose another --out."
        )
    if manifest is not None and not overwrite:
        raise InputError(f"{location} already exists. Pass --overwrite to replace it.")


class StoreWriter:
    """A new generation of a store. Tasks write to `part_url`; then `commit` makes it current.

    `locked` is true on a disk, where a lock keeps other jobs out, and false on an object store.
    """

    def __init__(self, url: str, kind: str, overwrite: bool, locked: bool) -> None:
        self.url, self.kind = url, kind
        self.generation = f"generation-{uuid.uuid4().hex[:12]}"
        self.folder = f"{url}/{self.generation}"
        self._overwrite, self._locked = overwrite, locked
        self._parts: list[Part] = []

    def part_url(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def add(self, name: str, arrays: Mapping[str, Array]) -> Part:
        """Write a part from this process."""
        self._parts.append(write_part(self.part_url(name), arrays))
        return self._parts[-1]

    def draft(self, attributes: Mapping[str, Any], parts: Iterable[Part] = ()) -> Store:
        """The store as `commit` would leave it, for the job itself to read."""
        named = {part.url.rpartition("/")[2]: part for part in (*self._parts, *parts)}
        return Store(self.url, self.kind, self.generation, dict(attributes), named)

    def commit(self, attributes: Mapping[str, Any], parts: Iterable[Part] = ()) -> Store:
        """Publish the added parts and these, which tasks wrote. Attributes must suit JSON."""
        checksums = {name: part.checksums for name, part in self.draft({}, parts).parts.items()}
        content = {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "generation": self.generation,
            "attributes": attributes,
            "parts": checksums,
        }
        manifest = json.loads(json.dumps(content))  # as it will be read: keys become text
        manifest["checksum"] = _checksum(manifest)
        self._publish(manifest)
        return open_store(self.url)

    def _publish(self, manifest: dict[str, Any]) -> None:
        paths.write_bytes(self.part_url(METADATA), json.dumps(GROUP_METADATA).encode())
        check_replaceable(self.url, self._overwrite, self.kind)
        if self._locked:
            paths.publish_folder(Path(self.folder))
        _switch(self.url, manifest, self._locked)


class StoreExtender(StoreWriter):
    """Further parts for a store's current generation. Readers see none of them until `commit`."""

    def __init__(self, store: Store, locked: bool) -> None:
        super().__init__(store.url, store.kind, True, locked)
        self.store, self.generation = store, store.generation
        self.folder, self._parts = f"{self.url}/{self.generation}", list(store.parts.values())

    def _publish(self, manifest: dict[str, Any]) -> None:
        if open_store(self.url) != self.store:  # an object store has no lock to keep others out
            raise InputError(f"Another job changed {self.url} meanwhile. Run this one again.")
        _switch(self.url, manifest, self._locked)


@contextmanager
def create_store(
    location: Location, kind: str, *, overwrite: bool = False, held: bool = False
) -> Iterator[StoreWriter]:
    """Write a store. If the block does not commit it, the location is left as it was.

    Pass `held` if this job's workspace has already claimed the location.
    """
    check_replaceable(location, overwrite, kind)
    with nullcontext(paths.is_local(location)) if held else claims.claimed(location) as locked:
        writer = StoreWriter(paths.absolute(location), kind, overwrite, locked)
        try:
            if locked:
                paths.make_private_folder(Path(writer.folder))
            with guarded(location):
                yield writer
        finally:
            if _current_generation(location) != writer.generation:
                paths.remove(writer.folder)


@contextmanager
def extend_store(location: Location, kind: str, *, held: bool = False) -> Iterator[StoreExtender]:
    """Add parts to a store, under new names. If the block does not commit, nothing has changed."""
    open_store(location, kind)
    with nullcontext(paths.is_local(location)) if held else claims.claimed(location) as locked:
        writer = StoreExtender(open_store(location, kind), locked)
        try:
            with guarded(location):
                yield writer
        finally:  # this also clears what a killed job left, which no manifest ever listed
            if locked and (manifest := _manifest(location)):
                for name in set(paths.children(writer.folder)) - {METADATA, *manifest["parts"]}:
                    paths.remove(writer.part_url(name))


def move_store(source: Location, target: Location) -> None:
    """Replace the store at `target`, in one step, with a finished one."""
    store, url = open_store(source), paths.absolute(target)
    manifest = _manifest(source)
    assert manifest is not None
    with claims.claimed(url) as locked:
        paths.move(f"{store.url}/{store.generation}", f"{url}/{store.generation}")
        _switch(url, manifest, locked)
    paths.remove(source)


def _switch(url: str, manifest: dict[str, Any], locked: bool) -> None:
    """Make the manifest's generation current, and remove those that nobody is using."""
    current, replaced = manifest["generation"], _current_generation(url)
    if not locked and not _is_work(url):
        _check_present(_opened(url, manifest))
        if replaced != current and replaced in _generations(url):
            claims.expire_in(f"{url}/{replaced}", claims.READER_SECONDS)
    root = {**GROUP_METADATA, "attributes": {"dlsrank": manifest}}
    paths.write_bytes(f"{url}/{METADATA}", json.dumps(root).encode())
    for generation in set(_generations(url)) - {current}:
        folder = f"{url}/{generation}"
        if _is_work(url) or (locked and claims.revoke(f"{folder}/{METADATA}")):
            paths.remove(folder)
        elif not locked:
            claims.remove_if_expired(folder)


def _check_present(store: Store) -> None:
    """Refuse to publish a generation with missing files. Without locks, jobs may delete them."""
    filesystem, path = paths.locate(f"{store.url}/{store.generation}")
    with guarded(store.url):
        present = set(filesystem.find(path))
    for name, part in store.parts.items():
        if not present.issuperset(f"{path}/{name}/{file}" for file in part.checksums):
            part.verify()


def _is_work(url: str) -> bool:
    """Whether a store lies in a job's work folder, where no other job reads it."""
    return f"/{WORKSPACE_NAME}/" in url or f"/{SCRATCH_PREFIX}" in url


def _manifest(location: Location) -> dict[str, Any] | None:
    url = paths.join(location, METADATA)
    try:
        root = json.loads(paths.read_bytes(url))
        return dict(root["attributes"]["dlsrank"])
    except (FileNotFoundError, NotADirectoryError, LookupError, TypeError, ValueError):
        return None
    except Exception:  # web servers have many ways to say that there is no such file
        if paths.is_local(url) or paths.exists(url):
            raise
        return None


def _current_generation(location: Location) -> str | None:
    return (_manifest(location) or {}).get("generation")


def _generations(location: Location) -> list[str]:
    names = [] if is_web(paths.locate(location)[1]) else paths.children(location)
    return [name for name in names if _GENERATION.fullmatch(name)]


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(_canonical(manifest).encode())
