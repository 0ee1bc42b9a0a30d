"""Tasks that write a table: a large one as a folder of their own files, any other as one file."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

import pyarrow as pa

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import combined, compute, stream, task
from dlsrank.storage import paths
from dlsrank.storage.files import is_csv, parquet_bytes, replacing_table, table_writer
from dlsrank.storage.part_files import part_name
from dlsrank.storage.paths import Location

Summary = TypeVar("Summary")

FILE_ROWS = 1_000_000  # the most that one Parquet file gets
_FAN_IN = 16


def write_pieces(
    location: Location,
    name: str,
    make: Callable[..., tuple[pa.Table, Summary]],
    pieces: Iterable[tuple[range, Sequence[object]]],
    combine: Callable[[Sequence[Summary]], Summary],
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
            tasks = [task(name, _write, f"{folder}/{part}", make, *parts[part]) for part in parts]
            summary: Summary = combined(name, tasks, combine, _FAN_IN)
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
    return combine(summaries)


def _write(url: str, make: Callable[..., tuple[pa.Table, Any]], *arguments: object) -> Any:
    table, summary = make(*arguments)
    paths.write_bytes(url, parquet_bytes(table))
    return summary
