"""Output folders, whose results are replaced only once all the new ones are whole."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatch
from typing import Any

from dlsrank.errors import InputError
from dlsrank.storage import claims, commits, paths
from dlsrank.storage.part_files import move_table, part_spans
from dlsrank.storage.paths import Location
from dlsrank.storage.snapshots import RESULTS_RECORD, unfinished
from dlsrank.storage.store import is_store, move_store, root_of
from dlsrank.storage.workspace import Workspace, scratch_in, taken_over, workspace


class ResultsFolder:
    """Results are written in `staging`, then moved here and listed in `RESULTS_RECORD`.

    They are published only if that record is still the one that this job started from.
    """

    def __init__(self, url: str, staging: str, seen: bytes | None) -> None:
        self.url, self._staging, self._seen = url, staging, seen
        self.record = _parsed(url, seen)
        self._staged: dict[str, str] = {}

    def staged(self, name: str, url: str | None = None) -> str:
        """Where to write what will become `name`, unless that lies at a `url` already."""
        _check_ours(self.url, [name])
        self._staged[name] = url or f"{self._staging}/{name}"
        return self._staged[name]

    def _move(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            _replace(self._staged[name], f"{self.url}/{name}")

    def _write_record(self, **changes: Any) -> None:
        self.record = self.record | changes | {"version": uuid.uuid4().hex}
        self._swap_record(json.dumps(self.record).encode())

    def _swap_record(self, content: bytes) -> None:
        commits.swap(f"{self.url}/{RESULTS_RECORD}", self._seen, content)
        self._seen = content


class OutputFolder(ResultsFolder):
    """All the results of one command."""

    def __init__(self, url: str, command: str, work: Workspace, seen: bytes | None) -> None:
        super().__init__(url, work.url("staged"), seen)
        self.command, self.workspace, self.published = command, work, False

    def previous(self, name: str) -> str | None:
        """Where an earlier run's result of this name lies, if there is one."""
        url = f"{self.url}/{name}"
        return url if name in self.record["names"] and paths.exists(url) else None

    def check_holds_only(self, name: str, pattern: str) -> None:
        """An earlier result that is a folder goes as a whole, with whatever else lies in it."""
        url = self.previous(name)
        if url and not all(fnmatch(file, pattern) for file in paths.children(url)):
            raise _not_only_ours(url)

    def publish(self, only: Iterable[str] | None = None) -> None:
        """Replace all earlier results with the staged ones, or replace `only` these."""
        names, before = set(self._staged if only is None else only), self.record
        earlier = set(before["names"])
        kept = set() if only is None else earlier - names
        with commits.turn(self.url):
            if not self.workspace.still_ours():
                raise taken_over(self.url)
            _check_ours(self.url, names)
            _check_only_parts(self.url, earlier - kept)
            both = sorted(earlier | names)
            self._write_record(command=self.command, names=both, whole=False, updating=False)
            self._move(names)
            for outdated in earlier - names - kept:
                paths.remove(f"{self.url}/{outdated}")
            state = {key: before[key] for key in ("whole", "updating")} if kept else {"whole": True}
            self._write_record(names=sorted(kept | names), **state)
        self.published = True


class UpdatedFolder(ResultsFolder):
    """Files that must change together with a store in the same folder."""

    @contextmanager
    def publishing(self, store: str) -> Iterator[None]:
        """The block commits to `store`, and the staged files follow.

        A job that is killed in between leaves the record marked `updating`, for the next to see.
        """
        before, root = self._seen, root_of(store)
        with commits.turn(self.url):
            _check_only_parts(self.url, self._staged)
            self._write_record(whole=False, updating=True)
            try:
                yield
            except Exception:
                if before and root_of(store) == root:  # nothing has changed after all
                    self._swap_record(before)
                raise
            self._move(self._staged)
            self._write_record(whole=True, updating=False)

    def remove_leftovers(self) -> None:
        """Delete the checkpoints and unfinished files that other jobs left in the folder."""
        work = paths.WORKSPACE_NAME, paths.SCRATCH_PREFIX
        partial = tuple(f".{name}.partial" for name in self.record["names"])
        with commits.turn(self.url):
            for name in paths.children(self.url):
                if name.startswith(work + partial) and not self._staging.endswith(name):
                    paths.remove(f"{self.url}/{name}")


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
    with commits.turn(url):  # another job's results are judged once they are whole
        record = _parsed(url, seen := commits.content_of(f"{url}/{RESULTS_RECORD}"))
        _check_ours(url, names)
    if record["names"] and record["command"] != command:
        raise InputError(
            f"{location} holds the results of `dlsrank {record['command']}`. Choose another --out."
        )
    if record["names"] and (record["whole"] or record["updating"]) and not overwrite:
        raise InputError(f"{location} already holds results. Pass --overwrite to replace them.")
    _check_only_parts(url, record["names"])
    with workspace(url, identity) as work:
        paths.remove(work.url("staged"))
        folder = OutputFolder(url, command, work, seen)
        yield folder
        if not folder.published:
            folder.publish()


@contextmanager
def updated_folder(url: str) -> Iterator[UpdatedFolder]:
    """Claim a folder of results, to replace some of its files."""
    record_url = f"{url}/{RESULTS_RECORD}"
    with ExitStack() as stack:
        stack.enter_context(claims.claimed(url))
        with commits.turn(url):
            seen = commits.content_of(record_url)
        folder = UpdatedFolder(url, stack.enter_context(scratch_in(url)), seen)
        if not folder.record["whole"] and not folder.record["updating"]:
            raise unfinished(url, folder.record)
        _check_only_parts(url, folder.record["names"])
        try:
            yield folder
        except (InputError, OSError):
            if commits.content_of(record_url) != folder._seen:  # it was read as it was replaced
                raise commits.changed_meanwhile(url) from None
            raise


def _replace(source: str, target: str) -> None:
    if is_store(source):
        move_store(source, target)
    elif target.endswith(".parquet"):
        move_table(source, target)
    else:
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


def _check_only_parts(url: str, names: Iterable[str]) -> None:
    """A table that is a folder of parts goes as a whole, with whatever else lies in it."""
    for name in sorted(names):
        if name.endswith(".parquet") and part_spans(f"{url}/{name}") is None:
            raise _not_only_ours(f"{url}/{name}")


def _not_only_ours(url: str) -> InputError:
    return InputError(
        f"{url} holds files that dlsrank did not write, so it is never replaced. "
        "Move them out of it, and try again."
    )


def results_record(url: str) -> dict[str, Any]:
    """The `command` that wrote a folder, the `names` of its results, and if they are `whole`."""
    return _parsed(url, commits.content_of(paths.join(url, RESULTS_RECORD)))


def _parsed(url: str, content: bytes | None) -> dict[str, Any]:
    if content is None:
        return {"command": None, "names": [], "whole": False, "updating": False}
    try:
        record: dict[str, Any] = {"updating": False} | json.loads(content)
        # --overwrite deletes these names, so ignore any that is not directly in the folder.
        names = set(record["names"])
        # An update that is killed as it swaps a table for a folder leaves neither, but owes one.
        is_owed = record["updating"] and record["command"] == "run"
        owed = [name for name in names if is_owed and re.fullmatch(r"\w+\.parquet", name)]
        record["names"] = sorted(names & {*paths.children(url), *owed})
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{url}/{RESULTS_RECORD} is damaged. Choose another --out.") from error
    return record
