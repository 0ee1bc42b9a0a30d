"""Comparisons that name their items by id, and the table that holds the items' features."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Integers
from dlsrank.datasets.table import Table
from dlsrank.errors import NO_FEATURES, InputError, NoFeaturesError
from dlsrank.hashing import text_keys
from dlsrank.ids import respelled
from dlsrank.progress import say, stage
from dlsrank.readers.comparisons import Comparisons, Lookup
from dlsrank.readers.formats.raw import shown
from dlsrank.readers.options import PairColumns
from dlsrank.readers.schema.cells import texts
from dlsrank.readers.tables import Source, TableOptions, TableReader, open_table
from dlsrank.rows import Rows
from dlsrank.solvers.losses import Terms
from dlsrank.storage.workspace import Workspace
from dlsrank.training.fit import fit_comparisons
from dlsrank.training.inputs.columns import ID_NAME, Columns, read_features
from dlsrank.training.inputs.sources import StoreSource, open_source
from dlsrank.training.inputs.staging import stage_table
from dlsrank.training.model import Model
from dlsrank.training.options import Roles
from dlsrank.training.pairs.problems import as_terms
from dlsrank.training.settings import Settings


class ComparedItems:
    """The items' table and the table of pairs, of which only the heads have been read."""

    def __init__(
        self,
        items: Source,
        pairs: Source,
        roles: Roles,
        columns: PairColumns,
        options: TableOptions,
    ) -> None:
        self._pairs, self._options, self._ids = pairs, options, roles.ids
        self._columns = replace(columns, weight=roles.weight)  # weights belong to the pairs
        self._head = open_table(pairs, options)
        try:
            source = open_source(items, replace(roles, weight=None), options)
        except NoFeaturesError as error:
            raise NoFeaturesError(f"{error.message} {NO_FEATURES}") from None
        if isinstance(source, StoreSource):
            raise InputError(
                f"{source.location} is a store, which keeps no ids. Give the items' file."
            )
        if source.fingerprint == self._head.fingerprint:
            name = source.reader.name
            raise InputError(f"{name} holds the pairs, not the items' features. {NO_FEATURES}")
        self._items, self.fingerprint = source, [source.fingerprint, self._head.fingerprint]

    def fit(self, loss: str, settings: Settings, work: Workspace) -> Model:
        table, lookup, name = self._read_items(work)
        comparisons = Comparisons(self._pairs, lookup, name, self._columns, self._options)
        say(comparisons.describe())
        model = fit_comparisons(table, terms_of(comparisons, loss), loss, settings, work)
        for note in comparisons.reader.notes:
            say(note)
        return model.noting(**self._items.describe())

    def _read_items(self, work: Workspace) -> tuple[Table, Lookup, str]:
        reader, columns = self._items.reader, self._items.columns
        column, ids = _id_column(reader, columns, self._ids, self._head), []

        def blocks() -> Iterator[Rows]:
            for features, (cells,) in read_features(reader, columns, text=[column]):
                ids.append(cells)
                yield Rows(features, np.zeros(len(features)))

        with stage("Reading the items"):
            table = stage_table(pending := blocks(), columns, work)
            deque(pending, 0)  # a table that is resumed has left ids unread
        for note in reader.notes:
            say(note)
        name = f"{reader.name} (column {shown(column)})"
        return table, lookup_for(pa.concat_arrays(ids), name), name


def terms_of(comparisons: Comparisons, loss: str) -> Iterator[Terms]:
    return (as_terms(pairs, comparisons.has_shares, loss) for pairs in comparisons.blocks())


def lookup_for(ids: pa.Array, name: str) -> Lookup:
    """Finds the rows of ids, among which 7.0 is 7. `name` is what to call the items in an error."""
    if ids.null_count:
        row = pc.index(ids.is_null(), True).as_py() + 1
        raise InputError(f"{name}, row {row}: the id is empty. Give each item one.")
    keys = pd.Index(text_keys(respelled(ids)))
    if not keys.is_unique:
        twice = shown(ids[int(keys.duplicated().argmax())])
        raise InputError(f"{name} has the id {twice} twice. Give each item one row.")

    def lookup(wanted: pa.Array) -> Integers:
        return np.asarray(keys.get_indexer(text_keys(respelled(wanted))))

    return lookup


def _id_column(
    reader: TableReader, columns: Columns, given: Sequence[str], pairs: TableReader
) -> str:
    """Of the columns that may hold ids, the one that the first pairs draw on most."""
    candidates = [reader.column(name, "--id") for name in given]
    candidates = candidates or [*reader.ids, *columns.id_like]
    if not candidates:
        named = [name for name in reader.columns if ID_NAME.fullmatch(name)]
        like = f", like --id {shown(named[0])}" if named else ""
        raise InputError(
            f"Say which column of {reader.name} holds the ids, with --id{like}. {NO_FEATURES}"
        )
    if len(candidates) == 1:
        return candidates[0]
    items, head = reader.head(candidates), pairs.head(pairs.columns)
    used = [texts(head, *column) for column in zip(head.columns, pairs.columns, strict=True)]

    def uses(index: int) -> list[int]:
        ids = texts(items, items.columns[index], candidates[index])
        return sorted((len(pc.unique(c.filter(pc.is_in(c, ids)))) for c in used), reverse=True)[1:2]

    return candidates[max(range(len(candidates)), key=uses)]
