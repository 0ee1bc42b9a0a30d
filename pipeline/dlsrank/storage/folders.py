"""Output folders, whose results are replaced only once all the new ones are whole."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from dlsrank.errors import InputError
from dlsrank.storage import paths
from dlsrank.storage.paths import Location
from dlsrank.storage.snapshots import RESULTS_RECORD
from dlsrank.storage.store import is_store, move_store
from dlsrank.storage.workspace import Workspace, workspace


class OutputFolder:
    """Results are written in the workspace, then moved here and listed in `RESULTS_RECORD`."""

    def __init__(self, url: str, command: str, work: Workspace) -> None:
        self.url, self.command, self.workspace = url, command, work
        self.published = False
        self._staged: set[str] = set()

    def staged(self, name: str) -> str:
        """Where to write the file, folder or store that will become `name`."""
        _check_ours(self.url, [name])
        self._staged.add(name)
        return self.workspace.url(f"staged/{name}")

    def previous(self, name: str) -> str | None:
        """Where an earlier run's result of this name lies, if there is one."""
        url = f"{self.url}/{name}"
        return url if name in results_record(self.url)["names"] and paths.exists(url) else None

    def publish(self, only: Iterable[str] | None = None) -> None:
        """Replace all earlier results with the staged ones, or replace `only` these."""
        names = self._staged if only is None else set(only)
        sources = {name: self.staged(name) for name in sorted(names)}
        if not self.workspace.still_ours():
            raise InputError(f"Another job has taken over {self.url}, so this one wrote nothing.")
        record = results_record(self.url)
        earlier = set(record["names"])
        self._write_record(earlier | names, whole=False)
        for name, source in sources.items():
            _replace(source, f"{self.url}/{name}")
        for outdated in earlier - names if only is None else ():
            paths.remove(f"{self.url}/{outdated}")
        kept = set() if only is None else earlier - names
        self._write_record(kept | names, whole=record["whole"] or not kept)
        self.published = True

    def _write_record(self, names: set[str], whole: bool) -> None:
        record = {"command": self.command, "names": sorted(names), "whole": whole}
        paths.write_bytes(f"{self.url}/{RESULTS_RECORD}", json.dumps(record).encode())


@contextmanager
def output_folder(
    location: Location,
    command: str,
    names: Iterable[str],
    *,
    overwrite: bool = False,
    identity: object = None,
) -> Iterator[OutputFolder]:
    """Stage a command's results, and publish them when the block succeeds.

    `names` are the results it may write, so that a clash is refused before the work starts. Other
    files in the folder are never touched. `identity` is passed to `workspace`.
    """
    paths.check_writable(location)
    url = paths.absolute(location)
    if paths.is_file(url) or is_store(url):
        raise InputError(f"{location} exists and is not a folder of results. Choose another --out.")
    record = results_record(url)
    if record["names"] and record["command"] != command:
        raise InputError(
            f"{location} holds the results of `dlsrank {record['command']}`. Choose another --out."
        )
    present = any(paths.exists(f"{url}/{name}") for name in record["names"])
    if present and record["whole"] and not overwrite:
        raise InputError(f"{location} already holds results. Pass --overwrite to replace them.")
    _check_ours(url, names)
    with workspace(url, identity) as work:
        paths.remove(work.url("staged"))
        folder = OutputFolder(url, command, work)
        yield folder
        if not folder.published:
            folder.publish()


def _replace(source: str, target: str) -> None:
    if is_store(source):
        move_store(source, target)
        return
    if not paths.is_file(target):
        paths.remove(target)
    paths.move(source, target)


def _check_ours(url: str, names: Iterable[str]) -> None:
    for name in sorted(set(names) - set(results_record(url)["names"])):
        if paths.exists(f"{url}/{name}"):
            raise InputError(
                f"{url}/{name} was not written by this command, so it is never replaced. "
                "Move it, or choose another --out."
            )


def results_record(url: str) -> dict[str, Any]:
    """The `command` that wrote a folder, the `names` of its results, and if they are `whole`."""
    if not paths.exists(paths.join(url, RESULTS_RECORD)):
        return {"command": None, "names": [], "whole": False}
    try:
        record: dict[str, Any] = json.loads(paths.read_bytes(paths.join(url, RESULTS_RECORD)))
        # --overwrite deletes these names, so ignore any that is not directly in the folder.
        record["names"] = sorted(set(record["names"]) & set(paths.children(url)))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{url}/{RESULTS_RECORD} is damaged. Choose another --out.") from error
    return record
