"""What each column of a table is for, and its rows as numbers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Floats
from dlsrank.errors import InputError, NoFeaturesError
from dlsrank.hashing import text_keys
from dlsrank.ids import respelled
from dlsrank.readers.formats import svmlight
from dlsrank.readers.formats.raw import shown
from dlsrank.readers.schema.cells import matches
from dlsrank.readers.schema.names import plain, same_column
from dlsrank.readers.tables import TableReader
from dlsrank.rows import Rows
from dlsrank.training.inputs.column_stats import ValueCounts
from dlsrank.training.options import Roles

MOST_FEATURES = 20_000
_ROWS_TO_JUDGE = 10_000
_FEW_REPEATS = 3
_MEASUREMENT = r"(?i)^(\d+:\d\d(:[\d.]+)?( ?[ap]m)?|[-+]?(\d+ |\d*[.,]\d+ ?)[^\d\s]{1,6})$"
ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|docid|qid|user|item|index)|.*[a-z](Id|ID)")
# Names of a group column: certain, certain if it holds many numbers, and possible.
_LIST_ID = re.compile("(q|query|group|session|search|srch|request|impression|list|slate|race)id")
_LIST, _FEW_LISTS = ("group", "query"), 10
_MAYBE_LIST = (*_LIST, "session", "user", "userid")


@dataclass(frozen=True)
class Columns:
    """Columns as the table names them. `categorical` indexes `features`."""

    features: list[str]
    categorical: list[int]
    label: str | None = None
    group: str | None = None
    weight: str | None = None
    id_like: Sequence[str] = ()
    position: str | None = None
    sparse: bool = False  # whether blocks of features come as CSR arrays


def choose_columns(reader: TableReader, roles: Roles) -> Columns:
    label = reader.column(roles.label, "--label") if roles.label else reader.label
    group = reader.column(roles.group, "--group") if roles.group else reader.group
    weight = reader.column(roles.weight, "--weight") if roles.weight else reader.weight
    position = reader.column(roles.position, "--position") if roles.position else None
    given_ids = [reader.column(name, "--id") for name in roles.ids]
    taken = {label, group, weight, position, *reader.ids, *given_ids}
    features = [reader.column(name, "--feature") for name in roles.features]
    if label in features:
        raise InputError(f"{label} is the label, so it cannot be a feature too.")
    if position in features:
        raise InputError(f"{position} is the position, so it cannot be a feature too.")
    id_like: list[str] = []
    if not features:
        candidates = [name for name in reader.columns if name not in taken]
        found = _id_like(reader, [name for name in candidates if not reader.is_index(name)])
        id_like = [name for name in candidates if name in found or reader.is_index(name)]
        features = [name for name in candidates if name not in id_like]
    if not features:
        ids = f" These look like ids: {', '.join(id_like)}." if id_like else ""
        cause = f"{reader.name} has no feature columns.{ids}"
        raise NoFeaturesError(
            f"{cause} Name some with --feature.",
            python=f"{cause} To learn from text, make 0/1 columns of it with pandas.get_dummies. "
            "Or name some columns with --feature.",
        )
    if not reader.is_sparse:
        check_dense_width(len(features), reader.name)
    numeric = set(reader.quantities)
    categorical = [index for index, name in enumerate(features) if name not in numeric]
    return Columns(features, categorical, label, group, weight, id_like, position)


def forgotten_groups(names: Sequence[str], features: Sequence[str], advice: str) -> list[str]:
    """What to tell a user who ranks by labels and named no group. `advice` takes the name."""
    fates = dict.fromkeys(names, "was left out") | dict.fromkeys(features, "is a feature")
    return [
        f"{name} is named like a group, but {fate}, and all rows are compared with each other. "
        f"To compare only rows that share it, pass {advice.format(name)}."
        for name, fate in fates.items()
        if _LIST_ID.fullmatch(key := plain(name)) or key in _MAYBE_LIST
    ]


def check_dense_width(width: int, name: str) -> None:
    if width > MOST_FEATURES:
        raise InputError(
            f"{name} has {width:,} features, and rows are held dense, up to {MOST_FEATURES:,}. "
            "Reduce them first, by a truncated SVD for example. Only a fit with the linear kernel, "
            "the squared loss and the default method takes more, from a SciPy sparse matrix or "
            "from SVMlight files whose label and groups are their own."
        )


def matching_columns(reader: TableReader, names: Sequence[str]) -> list[str]:
    """A model's features as this table spells them."""
    found = [name if reader.has(name) else same_column(reader.columns, name) for name in names]
    if missing := [name for name, match in zip(names, found, strict=True) if match is None]:
        raise InputError(
            f"{reader.name} lacks columns that the model was trained on: "
            f"{', '.join(missing[:10])}. Add them; their order does not matter."
        )
    return [match for match in found if match is not None]


def read_features(
    reader: TableReader, columns: Columns, numeric: Sequence[str] = (), text: Sequence[str] = ()
) -> Iterator[tuple[Floats, list[pa.Array]]]:
    """Blocks of features, each with its cells of these further columns, `numeric` ones first.

    A text becomes a 32-bit key, so one pass suffices however many texts there are.
    """
    if columns.sparse:
        yield from _sparse_features(reader, columns.features, numeric, text)
        return
    texts = list(columns.categorical)
    quantities = sorted(set(range(len(columns.features))) - set(texts))
    numbers, words = ([columns.features[index] for index in kind] for kind in (quantities, texts))
    rows_read = reader.rows_before
    for batch in reader.batches([*numbers, *numeric], [*text, *words]):
        cells, features = batch.columns, np.empty((len(columns.features), len(batch)))
        for index, values in zip(quantities, cells, strict=False):
            features[index] = values.to_numpy(zero_copy_only=False)
        for index, values in zip(texts, cells[len(cells) - len(texts) :], strict=True):
            features[index] = _category_keys(values)
        check_features(features.T, columns.features, reader.name, rows_read)
        yield np.ascontiguousarray(features.T), cells[len(numbers) : len(cells) - len(texts)]
        rows_read += len(batch)


def can_be_sparse(reader: TableReader, features: Sequence[str]) -> bool:
    in_svmlight = (isinstance(file.parser, svmlight.SvmlightParser) for file in reader.table_files)
    return all(in_svmlight) and all(map(svmlight.FEATURE.fullmatch, features))


def _sparse_features(
    reader: TableReader, names: Sequence[str], numeric: Sequence[str], text: Sequence[str]
) -> Iterator[tuple[Any, list[pa.Array]]]:
    import scipy.sparse  # slow to import

    wanted, rows_read = pa.array([int(name[1:]) for name in names]), reader.rows_before
    for batch in reader.batches(numeric, [*text, svmlight.CELLS]):
        *others, lists = batch.columns
        indices, values = lists.flatten().flatten()
        places = pc.index_in(indices, wanted)
        rows = np.repeat(np.arange(len(batch), dtype=np.int32), lists.value_lengths())
        kept = np.asarray(places.is_valid())
        cells = np.asarray(values)[kept], (rows[kept], np.asarray(places.drop_null()))
        matrix = scipy.sparse.csr_array(cells, (len(batch), len(names)))
        check_sparse_features(matrix, names, reader.name, rows_read)
        yield matrix, others
        rows_read += len(batch)


def read_rows(reader: TableReader, columns: Columns) -> Iterator[Rows]:
    if columns.label is None:
        raise InputError(f"Say which column of {reader.name} is the label, with --label.")
    numeric = [columns.label, *filter(None, [columns.weight, columns.position])]
    rows_read, text = reader.rows_before, [*filter(None, [columns.group])]
    for features, cells in read_features(reader, columns, numeric, text):
        labels, *others = (own.to_numpy(zero_copy_only=False) for own in cells[: len(numeric)])
        weights = others[0] if columns.weight else None
        positions = others[-1] if columns.position else None
        groups = cells[-1] if columns.group else None
        yield checked_rows(features, labels, groups, weights, reader.name, rows_read, positions)
        rows_read += len(labels)
    if not rows_read and not reader.is_part:
        raise InputError(f"{reader.name} has no rows. Check that it was saved whole.")


def checked_rows(
    features: Floats,
    labels: Floats,
    groups: pa.Array | None,
    weights: Floats | None,
    name: str,
    first_row: int = 0,
    positions: Floats | None = None,
) -> Rows:
    """Refuse what cannot be trained on, and drop rows of weight 0. Groups become keys of texts."""

    def refuse(bad: Array, cause: str) -> None:
        if bad.any():
            row = first_row + bad.argmax() + 1
            raise InputError(f"{name}, data row {row}: {cause}. Mend or remove such rows.")

    refuse(~np.isfinite(labels), "the label is missing (NaN) or infinite")
    if groups is not None:
        refuse(np.asarray(groups.is_null(nan_is_null=True)), "the group is empty")
    keys = None if groups is None else text_keys(respelled(groups.cast(pa.string())))
    if positions is not None:
        refuse(positions.clip(-1e9, 1e9).round() != positions, "the position is no whole number")
    rows = Rows(features, labels, keys, weights, positions=positions)
    if weights is None:
        return rows
    refuse(~(np.isfinite(weights) & (weights >= 0)), "the weight is missing, infinite or negative")
    return rows if weights.all() else rows.take(weights > 0)


def check_features(features: Floats, names: Sequence[str], source: str, first_row: int) -> None:
    if (infinite := np.isinf(features)).any():
        row, column = np.argwhere(infinite)[0]
        name = names[column] if names else column + 1
        raise InputError(
            f"{source}, data row {first_row + row + 1}: feature {name} is infinite. "
            "Make it a number, or leave the cell empty."
        )


def check_sparse_features(matrix: Any, names: Sequence[str], source: str, first_row: int) -> None:
    if len(infinite := np.flatnonzero(np.isinf(matrix.data))):
        row = int(matrix.indptr.searchsorted(infinite[0], "right")) - 1
        check_features(matrix[row : row + 1].toarray(), names, source, first_row + row)


def _category_keys(texts: pa.Array) -> Array:
    """Equal for spellings that saving a table can change: True or true, 1 or 1.0."""
    plain = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    return text_keys(respelled(plain)) >> 32


def _id_like(reader: TableReader, names: list[str]) -> set[str]:
    """Ids of lists, texts that hardly repeat, and columns named like ids with very many values.

    The first rows are trusted only where they agree with the name. Otherwise all are counted.
    """
    numeric = set(reader.numeric)
    lists = {name for name in names if _LIST_ID.fullmatch(plain(name))}
    numbered = {name for name in names if name in numeric and plain(name) in _LIST}
    suspects = [
        name
        for name in names
        if name not in lists
        and (name not in numeric or name in numbered or ID_NAME.fullmatch(name))
    ]
    counts_of: dict[str, ValueCounts] = {}
    doubtful, rows = set(suspects), 0
    for batch in reader.batches(text=suspects) if suspects else ():
        for name, cells in zip(suspects, batch.columns, strict=True):
            if name in doubtful:
                counted = ValueCounts.of(text_keys(cells.drop_null()) >> 32)
                counts_of[name] = counts_of[name].plus(counted) if rows else counted
        if (rows := rows + len(batch)) >= _ROWS_TO_JUDGE:
            doubtful = {
                n for n in doubtful if _is_id(n, counts_of[n]) != bool(ID_NAME.fullmatch(n))
            }
            if not doubtful:
                break
    found = [name for name, counted in counts_of.items() if _is_id(name, counted)]
    _check_not_measurements(reader, [name for name in found if not ID_NAME.fullmatch(name)])
    lists |= {
        name
        for name, counted in counts_of.items()
        if name in numbered and counted.distinct > _FEW_LISTS
    }
    return lists.union(set(found) - numbered)


def _check_not_measurements(reader: TableReader, names: list[str]) -> None:
    """Refuse times of day and numbers with a unit, which hardly repeat but are not ids."""
    head = next(reader.batches(text=names), None) if names else None
    for name, column in zip(names, head.columns if head else (), strict=False):
        if len(cells := column.drop_null()) and matches(cells, _MEASUREMENT).mean() > 0.9:
            raise InputError(
                f"{reader.name}: column {shown(name)} holds measurements like {shown(cells[0])}. "
                "Write them as plain numbers in one unit, or drop the column, or name it with --id."
            )


def _is_id(name: str, counted: ValueCounts) -> bool:
    if counted.distinct > max(0.9 * counted.total, 2):
        return True
    hardly_repeats = counted.total < _FEW_REPEATS * counted.distinct
    return counted.scattered and (hardly_repeats or bool(ID_NAME.fullmatch(name)))
