"""A table as users name it: files or a dataframe, which have to be read, or else a store."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import scipy.sparse
from pyarrow import types

from dlsrank.cluster.memory import check_memory
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.progress import say, stage
from dlsrank.readers.partitions import spilled_in_pieces
from dlsrank.readers.tables import Source, TableOptions, TableReader, open_table, paths_of
from dlsrank.rows import Rows, chunk_rows, join_rows
from dlsrank.storage import paths
from dlsrank.storage.store import is_store, open_store
from dlsrank.storage.workspace import Workspace
from dlsrank.training import plan
from dlsrank.training.inputs.columns import (
    MOST_FEATURES,
    Columns,
    can_be_sparse,
    check_dense_width,
    choose_columns,
    forgotten_groups,
    read_rows,
)
from dlsrank.training.inputs.staging import TABLE_STAGE, stage_spilled, stage_table
from dlsrank.training.methods.sparse import may_stay_sparse
from dlsrank.training.options import Roles
from dlsrank.training.settings import Settings

_MOST_HELD_CELLS = 2**24  # beyond, a file that can be read dense is streamed
_BYTES_PER_CELL = 90  # at the peak of a sparse fit


class FileSource:
    """A `fit.LabelledSource` of files or a dataframe, of which only the head has been read."""

    def __init__(self, source: Source, roles: Roles, options: TableOptions | None) -> None:
        self.reader = open_table(source, options)
        self.columns = choose_columns(self.reader, roles)
        self.fingerprint = self.reader.fingerprint
        self._said: list[str] = []
        self._roles_given = bool(self.columns.group or roles.features)
        if self.columns.id_like:
            say(f"Left out, since they look like ids: {', '.join(self.columns.id_like)}")

    def table(self, work: Workspace, settings: Settings | None = None) -> Table:
        columns, url, rows = self.columns, work.url("read"), None
        check_dense_width(len(columns.features), self.reader.name)
        read = partial(_rows, columns, settings)
        with stage("Reading"):
            if not work.finished(TABLE_STAGE):
                numbers = [*_quantities(columns), *filter(None, [columns.weight, columns.position])]
                size = chunk_rows(len(columns.features))
                rows = spilled_in_pieces(self.reader, numbers, read, size, f"{url}/rows")
            if rows is None:
                table = stage_table(read(self.reader), columns, work)
            else:
                table = stage_spilled(rows, columns, work)
            paths.remove(url)
        self._say_notes()
        return table

    def sparse_rows(self, settings: Settings) -> Rows | None:
        """All the rows, if this is SVMlight and they are better kept sparse in this process."""
        reader, width = self.reader, len(self.columns.features)
        if not can_be_sparse(reader, self.columns.features):
            return None
        size, cells = reader.table_files.sparse_counts()
        streams = width <= MOST_FEATURES and cells > _MOST_HELD_CELLS
        if streams or not may_stay_sparse((size, width), cells, settings):
            return None
        what = f"Holding the {cells:,} filled cells of {reader.name}"
        check_memory(_BYTES_PER_CELL * cells, 0, what, "Train on fewer rows.")
        with stage("Reading"):
            blocks = list(read_rows(reader, replace(self.columns, sparse=True)))
        self._say_notes()
        matrix = scipy.sparse.vstack([block.features for block in blocks], "csr")
        rows = join_rows([block._replace(features=block.labels) for block in blocks])
        return rows._replace(features=matrix)

    def group_notes(self) -> list[str]:
        advice, columns = "--group {0}, or in Python group={0!r}", self.columns
        return (
            [] if self._roles_given else forgotten_groups(columns.id_like, columns.features, advice)
        )

    def describe(self) -> dict[str, object]:
        unnamed = not self.reader.has_header and self.reader.label is None
        return {
            "label": self.columns.label,
            "group": self.columns.group,
            "left_out": list(self.columns.id_like),
            "unnamed_columns": self.reader.width if unnamed else None,
            "dates": dates_in(self.reader, self.columns),
        }

    def _say_notes(self) -> None:
        """Each once, though rows that were read sparse may be read again dense."""
        for note in self.reader.notes:
            if note not in self._said:
                self._said.append(note)
                say(note)


class StoreSource:
    """A `fit.LabelledSource` of a table store, which fixes what each column is for."""

    def __init__(self, location: str, roles: Roles) -> None:
        store = open_store(location, "table")
        self.location, self.fingerprint = location, store.fingerprint
        self._table = table = Table.of_store(store)
        self.columns = Columns(list(table.feature_names), list(table.categorical))
        other_role = {roles.label, roles.group} & set(table.feature_names)
        unmet = roles.weight or roles.position or (roles.group and not table.grouped)
        if roles.features or roles.ids or other_role or unmet:
            raise InputError(
                f"{location} is a store, which fixes what each column is for. "
                "Leave out the options that name columns."
            )

    def sparse_rows(self, settings: Settings) -> None:
        return None

    def table(self, work: Workspace, settings: Settings | None = None) -> Table:
        return self._table

    def group_notes(self) -> list[str]:
        return []

    def describe(self) -> dict[str, object]:
        return {}


def open_source(source: Source, roles: Roles, options: TableOptions) -> FileSource | StoreSource:
    store = store_named(source)
    return StoreSource(store, roles) if store else FileSource(source, roles, options)


def store_named(source: Source) -> str | None:
    paths = paths_of(source) or []
    return paths[0] if len(paths) == 1 and is_store(paths[0]) else None


def dates_in(reader: TableReader, columns: Columns) -> dict[str, str]:
    """Which features were read as dates, and how. A model keeps this as its detail `dates`."""
    if reader.is_sparse:  # SVMlight holds only numbers, and may be too wide to read by column
        return {}
    # Another look at the head of a Dask dataframe may repeat a shuffle, so skip plain numbers.
    seen = reader.quantity_types.items() if reader.is_lazy else ()
    plain = types.is_floating, types.is_integer, types.is_boolean
    numbers = {name for name, kind in seen if any(is_plain(kind) for is_plain in plain)}
    return reader.date_forms([name for name in _quantities(columns) if name not in numbers])


def _quantities(columns: Columns) -> list[str]:
    texts = {columns.features[index] for index in columns.categorical}
    return [name for name in (*columns.features, columns.label) if name and name not in texts]


def _rows(columns: Columns, settings: Settings | None, reader: TableReader) -> Iterator[Rows]:
    return plan.while_it_fits(read_rows(reader, columns), settings)
