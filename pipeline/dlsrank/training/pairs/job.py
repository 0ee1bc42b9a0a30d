"""`dlsrank fit` with a loss on pairs: from files to a saved model."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Integers
from dlsrank.datasets.table import Table
from dlsrank.errors import NO_FEATURES, InputError
from dlsrank.hashing import text_keys
from dlsrank.progress import say, stage
from dlsrank.readers.comparisons import Comparisons, Lookup, PairColumns
from dlsrank.readers.formats.raw import shown
from dlsrank.readers.schema.cells import texts
from dlsrank.readers.tables import Source, TableOptions, TableReader, open_table
from dlsrank.rows import Rows
from dlsrank.storage.paths import Location
from dlsrank.storage.store import check_replaceable
from dlsrank.storage.workspace import Workspace, workspace
from dlsrank.training.inputs.columns import ID_NAME, Columns, Roles, read_features
from dlsrank.training.inputs.sources import FileSource, StoreSource, open_source
from dlsrank.training.inputs.staging import stage_table
from dlsrank.training.model import Model, save_model
from dlsrank.training.options import ComparisonKeywords, FitKeywords, model_options
from dlsrank.training.pairs.preferences import (
    as_terms,
    fit_given_pairs,
    fit_implied_pairs,
    pair_loss,
)
from dlsrank.training.settings import Settings


def fit_pairs(
    items: Source,
    pairs: Source | None,
    out: Location,
    *,
    loss: str = "logistic",
    settings: Settings | None = None,
    roles: Roles | None = None,
    options: TableOptions | None = None,
    columns: PairColumns | None = None,
    max_pairs: int | None = None,
    overwrite: bool = False,
    **keywords: Unpack[FitKeywords],
) -> Model:
    """Train on comparisons of the items, or with no `pairs` on those that their labels imply.

    Parameters
    ----------
    items, pairs, out, loss, max_pairs, overwrite, **keywords
        As for `dlsrank.fit`.
    settings, roles, options, columns : optional
        The keywords, gathered in objects.

    Returns
    -------
    Model

    Examples
    --------
    >>> import pandas as pd
    >>> teams = pd.DataFrame({"id": ["a", "b", "c"], "pace": [3.0, 2.0, 1.0]})
    >>> games = pd.DataFrame({"winner": ["a", "b"], "loser": ["b", "c"]})
    >>> fit_pairs(teams, games, "league.zarr", id="id").details["pairs"]
    2
    """
    given: dict[str, Any] = dict(keywords)
    columns = columns or PairColumns()
    for name in given.keys() & ComparisonKeywords.__annotations__.keys():
        columns = replace(columns, **{name: given.pop(name)})
    roles, settings, options = model_options(given, out, roles, settings, options)
    pair_loss(loss, given_pairs=pairs is not None)
    check_replaceable(out, overwrite, "model")
    _check_options(pairs is not None, roles, columns, max_pairs)
    if pairs is not None:
        roles, columns = replace(roles, weight=None), replace(columns, weight=roles.weight)
    compared = None if pairs is None else open_table(pairs, options)
    try:
        source = open_source(items, roles, options)
    except InputError as error:
        if compared is None or "no feature columns" not in error.message:
            raise
        raise InputError(f"{error.message} {NO_FEATURES}") from None
    inputs = [source.fingerprint, compared and compared.fingerprint]
    with workspace(out, [inputs, roles, settings, loss, columns, max_pairs]) as work:
        if compared is None:
            notes = source.group_notes()
            model = fit_implied_pairs(source.table(work), loss, settings, max_pairs, work)
            model = model.warning_of(notes)
        else:
            table, lookup, name = _read_items(source, roles, compared, work)
            comparisons = Comparisons(pairs, lookup, name, columns, options)
            say(comparisons.describe())
            terms = (as_terms(own, comparisons.has_shares, loss) for own in comparisons.blocks())
            model = fit_given_pairs(table, terms, loss, settings, work)
            for note in comparisons.reader.notes:
                say(note)
        model = model.noting(**source.describe())
        save_model(model, out, overwrite=overwrite, held=True)
    return model


def lookup_for(ids: pa.Array, name: str) -> Lookup:
    """Ids match by their spelling. `name` is what to call the items in an error."""
    if ids.null_count:
        row = pc.index(ids.is_null(), True).as_py() + 1
        raise InputError(f"{name}, row {row}: the id is empty. Give each item one.")
    keys = pd.Index(text_keys(ids))
    if not keys.is_unique:
        twice = shown(ids[int(keys.duplicated().argmax())])
        raise InputError(f"{name} has the id {twice} twice. Give each item one row.")

    def lookup(wanted: pa.Array) -> Integers:
        return np.asarray(keys.get_indexer(text_keys(wanted)))

    return lookup


def _check_options(paired: bool, roles: Roles, columns: PairColumns, most: int | None) -> None:
    if most is not None and most < 1:
        raise InputError(f"--max-pairs must be a count from 1, not {most}.")
    if paired and (roles.label or roles.group or most):
        raise InputError(
            "--label, --group and --max-pairs are for pairs that labels imply, so they do not go "
            "with --pairs. To keep a column from the features, name it with --id."
        )
    if not paired and columns != PairColumns():
        raise InputError(
            "--first, --second, --outcome, --wins and the like describe --pairs. Give it."
        )


def _read_items(
    source: FileSource | StoreSource, roles: Roles, pairs: TableReader, work: Workspace
) -> tuple[Table, Lookup, str]:
    if isinstance(source, StoreSource):
        raise InputError(f"{source.location} is a store, which keeps no ids. Give the items' file.")
    reader, columns = source.reader, source.columns
    if reader.fingerprint == pairs.fingerprint:
        raise InputError(f"{reader.name} holds the pairs, not the items' features. {NO_FEATURES}")
    column, ids = _id_column(reader, columns, roles, pairs), []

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


def _id_column(reader: TableReader, columns: Columns, roles: Roles, pairs: TableReader) -> str:
    """Of the columns that may hold ids, the one that the first pairs draw on most."""
    candidates = [reader.column(name, "--id") for name in roles.ids]
    candidates = candidates or [*reader.ids, *columns.id_like]
    if not candidates:
        named = [name for name in reader.columns if ID_NAME.fullmatch(name)]
        like = f", like --id {shown(named[0])}" if named else ""
        raise InputError(
            f"Say which column of {reader.name} holds the ids, with --id{like}. {NO_FEATURES}"
        )
    if len(candidates) == 1:
        return candidates[0]
    own, head = reader.head(candidates), pairs.head(pairs.columns)
    used = [texts(head, *column) for column in zip(head.columns, pairs.columns, strict=True)]

    def uses(index: int) -> list[int]:
        ids = texts(own, own.columns[index], candidates[index])
        return sorted((len(pc.unique(c.filter(pc.is_in(c, ids)))) for c in used), reverse=True)[1:2]

    return candidates[max(range(len(candidates)), key=uses)]
