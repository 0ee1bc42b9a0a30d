"""Room for a job's intermediate results: throwaway scratch space, or a workspace to resume from."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from dlsrank import __version__
from dlsrank.arrays import Array
from dlsrank.errors import DlsrankError, InputError, RequirementError, StoreError
from dlsrank.storage import paths
from dlsrank.storage.paths import Location
from dlsrank.storage.store import WORKSPACE_NAME, Store, create_store, open_store

SCRATCH_VARIABLE = "DLSRANK_SCRATCH"


class Checkpoint(NamedTuple):
    attributes: dict[str, Any]
    arrays: dict[str, Array]


class Workspace:
    """A folder that belongs to one command on one input with one set of settings."""

    def __init__(self, root: str) -> None:
        self.root = root

    def url(self, name: str) -> str:
        return f"{self.root}/{name}"

    def within(self, name: str) -> "Workspace":
        return Workspace(self.url(name))

    def finished(self, name: str) -> Store | None:
        """The store that an earlier attempt finished at `url(name)`, if it did."""
        try:
            return open_store(self.url(name))
        except StoreError:
            return None

    def save(self, name: str, attributes: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        with create_store(self.url(name), "checkpoint", overwrite=True) as writer:
            writer.add("arrays", arrays)
            writer.commit(attributes)

    def load(self, name: str) -> Checkpoint | None:
        store = self.finished(name)
        return None if store is None else Checkpoint(store.attributes, store.parts["arrays"].read())


@contextmanager
def workspace(folder: Location, identity: object = None) -> Iterator[Workspace]:
    """Claim an output folder, and keep a hidden workspace in it until the job has an outcome.

    `identity` names everything that the results depend on: the input's fingerprint and the
    settings. A job that was killed or interrupted leaves its workspace for the next one with the
    same identity. With no identity nothing is resumed.
    """
    described = json.dumps([__version__, identity or uuid.uuid4()], sort_keys=True, default=repr)
    name = hashlib.sha256(described.encode()).hexdigest()[:16]
    home = f"{paths.absolute(folder)}/{WORKSPACE_NAME}"
    with paths.claimed(folder):
        for stale in set(paths.children(home)) - {name}:
            paths.remove(f"{home}/{stale}")
        paths.make_folder(f"{home}/{name}")
        resumable = False
        try:
            yield Workspace(f"{home}/{name}")
        except BaseException as error:
            resumable = identity is not None and not _would_fail_again(error)
            raise
        finally:
            if not resumable:
                paths.remove(home if paths.is_local(home) else f"{home}/{name}")


@contextmanager
def scratch(beside: Location | None = None) -> Iterator[str]:
    """A folder for the block's lifetime, that workers can reach wherever they reach `beside`.

    It lies under `DLSRANK_SCRATCH` if that is set, else next to `beside`, else in the system's
    temporary folder.
    """
    default = tempfile.gettempdir() if beside is None else paths.parent(beside)
    home = paths.absolute(os.environ.get(SCRATCH_VARIABLE, default))
    while paths.is_local(home) and not paths.exists(home):  # a failed job leaves no new folder
        home = paths.parent(home)
    url = f"{home}/.dlsrank-scratch-{uuid.uuid4().hex[:12]}"
    if paths.is_local(url):
        os.mkdir(url, mode=0o700)  # noqa: PTH102 - it holds users' data, in a shared folder
    try:
        yield url
    finally:
        paths.remove(url)


def _would_fail_again(error: BaseException) -> bool:
    verdicts = (InputError.exit_code, RequirementError.exit_code)
    return isinstance(error, DlsrankError) and error.exit_code in verdicts
