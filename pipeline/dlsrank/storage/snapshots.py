"""Refusing folders whose files would give wrong rows if all were read.

These are Delta Lake, Hudi and Iceberg tables, whose log says which files are current, and folders
of results that a job has only half replaced.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from fsspec.archive import AbstractArchiveFileSystem
from fsspec.implementations.local import LocalFileSystem

from dlsrank.errors import InputError, StoreError

RESULTS_RECORD = ".dlsrank.json"
INCOMPLETE = "incomplete.parquet"  # lies among a table's parts while they are being replaced
_LOGS = {
    "_delta_log": ("a Delta Lake", "delta"),
    ".hoodie": ("a Hudi", "hudi"),
    "metadata": ("an Iceberg", "iceberg"),
}
_IN_LOG = re.compile(
    r"(.*?/|)(_delta_log(?=/|$)|\.hoodie(?=/|$)|metadata(?=/[^/]*\.metadata\.json(\.gz)?$))"
)
_TABLE_FILE = re.compile(r"(\.(parquet|orc|avro)|(^|/)[^./]+)$", re.IGNORECASE)


def check_logs_among(source: str, files: Sequence[str], listing: Iterable[str]) -> None:
    """Refuse `files` that belong to a table whose log appears in `listing`."""
    for root, log in _logs(listing).items():
        if any(path.startswith(root) and _TABLE_FILE.search(path) for path in files):
            raise _refusal(source, root, log)


def check_logs_above(
    source: str, filesystem: Any, files: Sequence[str], named: Iterable[str]
) -> None:
    """Refuse `files` if a folder above one of the `named` paths holds a table's log."""
    if any(map(_TABLE_FILE.search, files)):
        for root, log in _logs(_probed(filesystem, named)).items():
            raise _refusal(source, root, log)


def _logs(paths: Iterable[str]) -> dict[str, str]:
    return {found[1]: found[2] for path in paths if (found := _IN_LOG.match(path))}


def _refusal(source: str, root: str, log: str) -> InputError:
    kind, spark_name = _LOGS[log]
    return InputError(
        f"{source} names files of {kind} table (see {root}{log}), which also hold deleted and "
        "outdated rows. Export its current rows to Parquet outside the table's folder, and give "
        f'that. In Spark: spark.read.format("{spark_name}").load(TABLE).write.parquet(NEW_FOLDER)'
    )


def _probed(filesystem: Any, paths: Iterable[str]) -> Iterator[str]:
    if isinstance(filesystem, LocalFileSystem):
        paths = [
            way for path in paths for way in (path, os.path.realpath(path).replace(os.sep, "/"))
        ]
    folders = {path[: slash.end()] for path in paths for slash in re.finditer("/", path)}
    if isinstance(filesystem, AbstractArchiveFileSystem):
        folders.add("")
    for folder in folders:
        if re.search(r"=[^/]*/$", folder):  # a partition, of which there may be thousands
            continue
        for log in (folder + name for name in _LOGS):
            with suppress(OSError):  # a parent folder may be unreadable
                if filesystem.isdir(log):
                    is_iceberg = log.endswith("metadata")  # a common name, so look inside
                    yield from filesystem.ls(log, detail=False) if is_iceberg else [log]


def check_whole_results(filesystem: Any, folder: str, files: Sequence[str]) -> None:
    """Refuse a command's results while some are from one run and some from the next."""
    is_table = folder.lower().endswith(".parquet")
    for home in (folder, folder.rpartition("/")[0])[: 1 + is_table]:
        try:
            record = json.loads(filesystem.cat_file(f"{home}/{RESULTS_RECORD}"))
            mixed = () if record["whole"] else tuple(f"{home}/{name}/" for name in record["names"])
        except (OSError, ValueError, LookupError, TypeError):
            continue
        if any(f"{path}/".startswith(mixed) for path in files):
            raise unfinished(home, record)
    if is_table and f"{folder}/{INCOMPLETE}" in files:
        raise StoreError(
            f"{folder} is not whole: a job has not finished replacing it. "
            "Wait for it, or if it has stopped, run it again with --overwrite."
        )


def unfinished(folder: str, record: dict[str, Any]) -> StoreError:
    command = "update" if record.get("updating") else record.get("command")
    return StoreError(
        f"{folder} is not whole: `dlsrank {command}` has not finished replacing the results. "
        "Wait for it, or if it has stopped, run it again."
    )
