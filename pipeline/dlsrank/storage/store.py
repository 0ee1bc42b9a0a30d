"""A store: a zarr group of parts, with a manifest that makes it appear whole or not at all.

Nothing in zarr is atomic across chunks, and object stores cannot rename a folder. So parts are
written into a new generation beside the old one, and one write of the root's `zarr.json`, which
holds the manifest, switches to it. The old generation stays for those who are still reading it.
That write is refused if the manifest is no longer the one that the job started from.
"""

import json
import re
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dlsrank.arrays import Array
from dlsrank.errors import InputError, StoreError
from dlsrank.storage import claims, commits, paths, privacy
from dlsrank.storage.parts import GROUP_METADATA, METADATA, Part, PartTarget, write_part
from dlsrank.storage.paths import Location
from dlsrank.urls import guarded, is_web

FORMAT_VERSION = 3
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

    @property
    def current_parts(self) -> dict[str, Part]:
        """By name. A part is replaced by adding one with a number, like `stats.000002`."""
        return {name.partition(".")[0]: self.parts[name] for name in sorted(self.parts)}

    @property
    def current_arrays(self) -> dict[str, dict[str, Part]]:
        """As `current_parts`, for parts that replace only the arrays that they hold."""
        holders: dict[str, dict[str, Part]] = {}
        for name, part in sorted(self.parts.items()):
            holders.setdefault(name.partition(".")[0], {}).update(dict.fromkeys(part.names, part))
        return holders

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
        if not paths.is_local(url) or paths.is_work(url):
            return _opened(url, manifest)
        privacy.note_input([f"{url}/{METADATA}", f"{url}/{manifest['generation']}/{METADATA}"])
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
        name: Part(paths.join(url, f"{generation}/{name}"), checksums, lease, name)
        for name, checksums in manifest["parts"].items()
    }
    return Store(url, manifest["kind"], generation, manifest["attributes"], parts, version)


def check_replaceable(location: Location, overwrite: bool, kind: str | None = None) -> None:
    """Refuse a location that holds anything but a store of this kind, or one unless `overwrite`."""
    paths.check_writable(location)
    if _FILE_ENDING.search(paths.absolute(location)):
        raise InputError(f"{location} is named like a file, but a store is a folder. Rename it.")
    ours = {paths.LOCK_NAME, paths.WORKSPACE_NAME, commits.TURN_NAME}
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

    `replaced` is the root's `zarr.json` as the job found it, if there was one.
    """

    def __init__(self, url: str, kind: str, replaced: bytes | None) -> None:
        self.url, self.kind, self._replaced = url, kind, replaced
        self.generation = f"generation-{uuid.uuid4().hex[:12]}"
        self.parts: list[Part] = []
        self.is_committed = False

    @property
    def folder(self) -> str:
        return f"{self.url}/{self.generation}"

    def part_url(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def target(self, name: str) -> PartTarget:
        return PartTarget(name, self.part_url(name))

    def add(self, name: str, arrays: Mapping[str, Array]) -> Part:
        """Write a part from this process."""
        self.parts.append(write_part(self.part_url(name), arrays))
        return self.parts[-1]

    def commit(self, attributes: Mapping[str, Any], parts: Iterable[Part] = ()) -> Store:
        """Publish the added parts and these, which tasks wrote. Attributes must suit JSON."""
        checksums = {part.name: part.checksums for part in (*self.parts, *parts)}
        content = {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "generation": self.generation,
            "attributes": attributes,
            "parts": checksums,
        }
        manifest = json.loads(json.dumps(content))  # as it will be read: keys become text
        manifest["checksum"] = _checksum(manifest)
        new_folders = self._finished_folders()
        if paths.is_local(self.url):
            for folder in new_folders:
                paths.publish_folder(Path(folder), Path(self.url, METADATA))
        _switch(self.url, manifest, self._replaced)
        self.is_committed = True
        return open_store(self.url) if paths.is_local(self.url) else _opened(self.url, manifest)

    def _finished_folders(self) -> Iterable[str]:
        paths.write_bytes(self.part_url(METADATA), json.dumps(GROUP_METADATA).encode())
        return [self.folder]


class StoreExtender(StoreWriter):
    """Further parts for a store's current generation. Readers see none of them until `commit`.

    Each name gets an ending that belongs to this job, so no two jobs ever write the same part.
    """

    def __init__(self, store: Store, replaced: bytes | None) -> None:
        super().__init__(store.url, store.kind, replaced)
        self.generation = store.generation
        self.parts, self.ending = list(store.parts.values()), f"-{uuid.uuid4().hex[:12]}"
        self._folders: set[str] = set()

    def part_url(self, name: str) -> str:
        self._folders.add(url := super().part_url(name + self.ending))
        if paths.is_local(url):
            paths.make_private_folder(Path(url))
        return url

    def _finished_folders(self) -> Iterable[str]:
        return self._folders


@contextmanager
def create_store(
    location: Location, kind: str, *, overwrite: bool = False, held: bool = False
) -> Iterator[StoreWriter]:
    """Write a store. If the block does not commit it, the location is left as it was.

    Pass `held` if this job's workspace has already claimed the location.
    """
    check_replaceable(location, overwrite, kind)
    with nullcontext() if held else claims.claimed(location):
        if (replaced := root_of(location)) is not None:  # it may be newer than the first check
            check_replaceable(location, overwrite, kind)
        with _new_generation(StoreWriter(paths.absolute(location), kind, replaced)) as writer:
            yield writer


@contextmanager
def _new_generation(writer: StoreWriter) -> Iterator[StoreWriter]:
    try:
        if paths.is_local(writer.url):
            paths.make_private_folder(Path(writer.folder))
        with guarded(writer.url):
            yield writer
    finally:  # a commit that raised may still have taken effect
        if not writer.is_committed and _current_generation(writer.url) != writer.generation:
            paths.remove(writer.folder)


@contextmanager
def change_store(
    location: Location, kind: str, anew: Callable[[Store], bool] = lambda _: False
) -> Iterator[tuple[Store, StoreWriter]]:
    """A store, and a writer that adds parts to it. If the block does not commit, nothing changes.

    If the store is to be written `anew`, the writer starts with no parts, in a new generation.
    """
    open_store(location, kind)
    with claims.claimed(location) as locked:
        replaced = root_of(location)  # first, so that the store is never older than this
        if anew(store := open_store(location, kind)):
            with _new_generation(StoreWriter(store.url, kind, replaced)) as writer:
                yield store, writer
            return
        extender = StoreExtender(store, replaced)
        try:
            with guarded(location):
                yield store, extender
        finally:
            _remove_unlisted(extender, locked)


def remove_replaced(location: Location) -> None:
    """Delete every generation but the current one now, even if it is being read."""
    with claims.claimed(url := paths.absolute(location)), commits.turn(url):
        for generation in set(_generations(url)) - {_current_generation(url)}:
            paths.remove(f"{url}/{generation}")


def _remove_unlisted(writer: StoreExtender, locked: bool) -> None:
    """Clear the parts that this job, or a killed one, wrote and never committed."""
    names, manifest = paths.children(writer.folder), _manifest(writer.url)
    if manifest is None or manifest["generation"] != writer.generation:
        return  # the store was replaced, and this generation goes as a whole
    for name in set(names) - {METADATA, *manifest["parts"]}:
        if locked or name.endswith(writer.ending):
            paths.remove(f"{writer.folder}/{name}")
        else:
            claims.remove_if_expired(f"{writer.folder}/{name}")


def move_store(source: Location, target: Location) -> None:
    """Replace the store at `target`, in one step, with a finished one."""
    store, url = open_store(source), paths.absolute(target)
    manifest = _manifest(source)
    assert manifest is not None
    with claims.claimed(url) as locked:
        replaced, folder = root_of(url), f"{store.url}/{store.generation}"
        if locked:
            privacy.restrict(Path(folder), Path(url, METADATA))
        paths.move(folder, f"{url}/{store.generation}")
        _switch(url, manifest, replaced)
    paths.remove(source)


def root_of(location: Location) -> bytes | None:
    """The file that holds the manifest, which differs after every commit."""
    return commits.content_of(paths.join(location, METADATA))


def _switch(url: str, manifest: dict[str, Any], replaced: bytes | None) -> None:
    """Make the manifest's generation current, and remove those that nobody is using."""
    current, is_local, is_work = manifest["generation"], paths.is_local(url), paths.is_work(url)
    root = json.dumps({**GROUP_METADATA, "attributes": {"dlsrank": manifest}}).encode()
    if not is_local and not is_work:
        _check_present(_opened(url, manifest))
    with commits.turn(url):
        outdated = set(_generations(url)) - {current}
        if not is_local and not is_work and (earlier := _current_generation(url)) in outdated:
            claims.expire_in(f"{url}/{earlier}", claims.READER_SECONDS)
        commits.swap(f"{url}/{METADATA}", replaced, root)
        for folder in (f"{url}/{generation}" for generation in outdated):
            if is_work or (is_local and claims.revoke(f"{folder}/{METADATA}")):
                paths.remove(folder)
            elif not is_local:
                claims.remove_if_expired(folder)


def _check_present(store: Store) -> None:
    """Refuse to publish a generation with missing files. Without locks, jobs may delete them."""
    filesystem, path = paths.locate(f"{store.url}/{store.generation}")
    with guarded(store.url):
        present = set(filesystem.find(path))
    for name, part in store.parts.items():
        if not present.issuperset(f"{path}/{name}/{file}" for file in part.checksums):
            part.verify()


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
