"""Room for a job's intermediate results: throwaway scratch space, or a workspace to resume from."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from dlsrank import __version__
from dlsrank.errors import ConflictError, DlsrankError, InputError, RequirementError, StoreError
from dlsrank.progress import say, stage
from dlsrank.storage import claims, commits, paths
from dlsrank.storage.paths import SCRATCH_PREFIX, WORKSPACE_NAME, Location
from dlsrank.storage.records import Record, from_stored, to_stored
from dlsrank.storage.store import Store, create_store, move_store, open_store, root_of

SCRATCH_VARIABLE = "DLSRANK_SCRATCH"
_OWNER = "owner"


@dataclass(frozen=True)
class Workspace:
    """A folder that belongs to one job.

    On an object store, an earlier job with the same input and settings may still be running. So it
    keeps its folder, and finished stages are taken from those `earlier` folders one by one.
    """

    root: str = field(repr=False)  # it may hold a password
    still_ours: Callable[[], bool] = lambda: True
    earlier: tuple[str, ...] = field(default=(), repr=False)

    def url(self, name: str) -> str:
        return f"{self.root}/{name}"

    def within(self, name: str) -> "Workspace":
        return Workspace(
            self.url(name), self.still_ours, tuple(f"{r}/{name}" for r in self.earlier)
        )

    def cached_store(self, name: str, write: Callable[[str], object]) -> Store:
        """The store that `write` makes at the URL it is given, unless an earlier attempt did."""
        if (store := self.finished(name)) is not None:
            say(f"{name}: resumed")
            return store
        with stage(name):
            write(self._store_url(name))
        return open_store(self._store_url(name))

    def cached(self, name: str, kind: type[Record], work: Callable[[], Record]) -> Record:
        """The result of the stage `name`, which is computed unless an earlier attempt finished it.

        `kind` is its type, as `storage.records` takes it.
        """
        results: list[Record] = []

        def write(_: str) -> None:
            results.append(work())
            self.save(name, kind, results[0])

        store = self.cached_store(name, write)
        return results[0] if results else _record_in(store, kind)

    def finished(self, name: str) -> Store | None:
        url = self._store_url(name)
        for root in () if root_of(url) else self.earlier:
            with suppress(InputError, OSError):  # it is unfinished, or its job has just moved it
                move_store(root + url.removeprefix(self.root), url)
        try:
            store = open_store(url)
            store.verify()  # after a power cut, the manifest may be on disk without its chunks
        except StoreError:
            return None
        return store

    def save(self, name: str, kind: type[Record], record: Record) -> None:
        """Replace a checkpoint, for a stage that saves its progress as it goes."""
        attributes, arrays = to_stored(record, kind)
        with create_store(self._store_url(name), "checkpoint", overwrite=True) as writer:
            writer.add("arrays", arrays)
            writer.commit({"record": attributes})

    def load(self, name: str, kind: type[Record]) -> Record | None:
        return None if (store := self.finished(name)) is None else _record_in(store, kind)

    def _store_url(self, name: str) -> str:
        return self.url(quote(name, safe="").replace("%", "_"))


def _record_in(store: Store, kind: type[Record]) -> Record:
    return from_stored(kind, store.attributes["record"], store.parts["arrays"].read())


@contextmanager
def workspace(folder: Location, identity: object = None) -> Iterator[Workspace]:
    """Claim an output folder, and keep a hidden workspace in it while the job runs.

    `identity` names everything that the results depend on: the input's fingerprint and the
    settings. A job that was killed or interrupted leaves its workspace for the next one with the
    same identity. With no identity nothing is resumed.
    """
    described = json.dumps([__version__, identity or uuid.uuid4()], sort_keys=True, default=repr)
    name = hashlib.sha256(described.encode()).hexdigest()[:16]
    url = paths.absolute(folder)
    home = f"{url}/{WORKSPACE_NAME}"
    with claims.claimed(folder) as locked:
        if locked:
            paths.make_private_folder(Path(home))
        # Object stores have no locks. A later job overwrites this token, and so takes over.
        owner = uuid.uuid4().hex.encode()
        with commits.turn(url):  # so that no job loses its files while it is publishing them
            paths.write_bytes(f"{home}/{_OWNER}", owner)
            others = set(paths.children(home)) - {_OWNER}
            for stale in (other for other in others if not other.startswith(name)):
                paths.remove(f"{home}/{stale}")
        earlier = [f"{home}/{other}" for other in others if other.startswith(f"{name}-")]
        work = Workspace(
            f"{home}/{name}" if locked else f"{home}/{name}-{owner.decode()[:12]}",
            lambda: commits.content_of(f"{home}/{_OWNER}") == owner,
            tuple(earlier),
        )
        paths.make_folder(work.root)
        resumable = False
        try:
            yield work
        except BaseException as error:
            resumable = identity is not None and not _would_fail_again(error)
            if isinstance(error, Exception) and not locked and not work.still_ours():
                paths.remove(work.root)
                raise taken_over(url) from None  # whatever failed, its files were taken from it
            raise
        finally:
            if not resumable:
                with commits.turn(url):
                    if work.still_ours():
                        paths.remove(home)


def taken_over(url: str) -> ConflictError:
    return ConflictError(f"Another job has taken over {url}, so this one stopped.")


def scratch(beside: Location | None = None) -> AbstractContextManager[str]:
    """A private folder that is removed when the block ends.

    It lies under `DLSRANK_SCRATCH` if that is set, else next to `beside`, else in the system's
    temporary folder.
    """
    default = tempfile.gettempdir() if beside is None else paths.parent(beside)
    return scratch_in(os.environ.get(SCRATCH_VARIABLE, default))


@contextmanager
def scratch_in(folder: Location) -> Iterator[str]:
    """Scratch space in `folder`, or in its nearest parent that exists."""
    home = paths.absolute(folder)
    while paths.is_local(home) and not paths.exists(home):  # a failed job leaves no new folder
        home = paths.parent(home)
    claims.remove_abandoned(home, SCRATCH_PREFIX)
    with claims.work_folder(paths.join(home, SCRATCH_PREFIX + uuid.uuid4().hex[:12])) as url:
        yield url


def _would_fail_again(error: BaseException) -> bool:
    final = (InputError.exit_code, RequirementError.exit_code)
    is_final = isinstance(error, DlsrankError) and error.exit_code in final
    return is_final and not isinstance(error, ConflictError)
