"""Tasks that write a table: a large one as a folder of their own files, any other as one file."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import combined, compute, stream, task
from dlsrank.errors import DlsrankError
from dlsrank.fields import add
from dlsrank.storage import paths
from dlsrank.storage.files import is_csv, parquet_bytes, replacing_table, table_writer
from dlsrank.storage.part_files import part_name
from dlsrank.storage.paths import Location

Summary = TypeVar("Summary")

FILE_ROWS = 1_000_000  # the most that one Parquet file gets
_FAN_IN = 16
_FAILED = ".failed"
_Outcome: TypeAlias = tuple[list[Any], list[Exception]]  # a summary, or an error, or neither


def write_pieces(
    location: Location,
    name: str,
    make: Callable[..., tuple[pa.Table, Summary]],
    pieces: Iterable[tuple[range, Sequence[object]]],
    combine: Callable[[Sequence[Any]], Any],
    *,
    rows: int,
    overwrite: bool = False,
) -> Summary:
    """Write the tables that `make` gives for each piece's arguments, and `combine` its summaries.

    There is at least one piece. Their spans, such as of users' codes, ascend and are not empty.
    `rows` is how many are expected, from the data alone. `name` is that of the tasks.
    """
    if rows > FILE_ROWS and not is_csv(location):
        with replacing_table(location, overwrite) as folder:
            check_shared(paths.parent(folder))
            token = uuid.uuid4().hex[:8]
            parts = {part_name(span, token): arguments for span, arguments in pieces}
            tasks = [task(name, _write, folder, part, make, *parts[part]) for part in parts]
            written, errors = combined(name, tasks, partial(_together, combine), _FAN_IN)
            if errors or paths.exists(f"{folder}/{_FAILED}"):  # a worker may die with its error
                raise errors[0] if errors else DlsrankError(f"A task failed to write {location}.")
            summary: Summary = written[0]
            for litter in set(paths.children(folder)) - set(parts):  # of a task that was killed
                paths.remove(f"{folder}/{litter}")
        return summary
    run = stream if rows > FILE_ROWS else compute
    write, summaries = None, list[Summary]()
    with ExitStack() as stack:
        for table, summary in run(task(name, make, *arguments) for _, arguments in pieces):
            write = write or stack.enter_context(
                table_writer(location, table.schema, overwrite=overwrite)
            )
            write(table)
            summaries.append(summary)
            if len(summaries) > _FAN_IN:
                summaries = [combine(summaries)]
    return cast(Summary, combine(summaries))


def _write(folder: str, part: str, make: Callable[..., Any], *arguments: object) -> _Outcome:
    """An error is returned, and stops the other tasks, so that none writes after the clean-up."""
    if paths.exists(failed := f"{folder}/{_FAILED}"):
        return [], []
    try:
        table, summary = make(*arguments)
    except Exception as error:
        paths.write_bytes(failed, b"")
        return [], [error]
    paths.write_bytes(f"{folder}/{part}", parquet_bytes(table))
    return [summary], []


def _together(combine: Callable[[Sequence[Any]], Any], outcomes: Sequence[_Outcome]) -> _Outcome:
    summaries, errors = add(outcomes)
    return summaries and [combine(summaries)], errors[:1]
