"""Users' rows leave the tables of a backtest. Its figures and its report name nobody."""

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.handover import for_workers
from dlsrank.cluster.outputs import write_pieces
from dlsrank.errors import InputError
from dlsrank.ids import Vocabulary
from dlsrank.storage import paths
from dlsrank.storage.folders import updated_folder
from dlsrank.storage.part_files import part_spans
from dlsrank.storage.workspace import scratch_in


def without_users(url: str, gone: Vocabulary) -> set[int]:
    """Returns the codes of those of them who were there."""
    found: set[int] = set()
    check_shared(url)
    with updated_folder(url) as folder:
        with scratch_in(url) as work:
            load = for_workers(work).shared("users", gone)
            for name in (name for name in folder.record["names"] if name.endswith(".parquet")):
                pieces, rows = [], 0
                for file in _files(f"{url}/{name}"):
                    with paths.opened(file, "rb") as opened:
                        facts = pq.read_metadata(opened)
                    pieces += [(file, index, load) for index in range(facts.num_row_groups)]
                    rows += facts.num_rows
                each = [(range(k, k + 1), piece) for k, piece in enumerate(pieces)]
                if rows:
                    found |= write_pieces(
                        folder.staged(name), "forget", _others, each, _union, rows=rows
                    )
        with folder.publishing(url):
            pass  # no store changes with them
        folder.remove_leftovers()  # a stopped backtest leaves the whole log behind
    return found


def _files(table: str) -> list[str]:
    if paths.is_file(table):
        return [table]
    if not (parts := part_spans(table)):
        raise InputError(f"{table} is not as `backtest` wrote it. Delete it, and try again.")
    return list(parts)


def _others(file: str, index: int, load: Callable[[], Vocabulary]) -> tuple[pa.Table, set[int]]:
    with paths.opened(file, "rb") as opened:
        rows = pq.ParquetFile(opened).read_row_group(index)
    codes = load().of(rows["user"].combine_chunks())
    return rows.filter(codes < 0), set(codes[codes >= 0].tolist())


def _union(parts: Sequence[set[int]]) -> set[int]:
    return set().union(*parts)
