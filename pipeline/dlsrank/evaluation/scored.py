"""Metrics of scored rows, of any number and in groups of any size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Array, Floats
from dlsrank.cluster.dataset import Dataset
from dlsrank.errors import InputError
from dlsrank.evaluation.large_group import measure_large_group
from dlsrank.evaluation.partitions import bucket_of, chunks_for, gathered, pack
from dlsrank.evaluation.summary import Summary, Values, Worst, check_slices
from dlsrank.measures.conventions import WHOLE, Conventions, depth_of, outline
from dlsrank.measures.inputs import Groups, as_groups
from dlsrank.measures.propensity import corrected
from dlsrank.measures.rows import measure
from dlsrank.measures.uncertainty import effective_size
from dlsrank.progress import update
from dlsrank.readers.formats.raw import shown
from dlsrank.storage.workspace import scratch

_MOST_CHUNKS = 2  # a task loads at most this many chunks' worth of rows
_WITHIN = "\x1f"  # between the ids of a slice and of a group


class ScoredColumns(NamedTuple):
    """What the source calls its columns. Within an evaluation they go by `names`."""

    source: str
    label: str
    scores: Sequence[str]
    group: str | None
    slice: str | None = None
    weight: str | None = None
    propensity: str | None = None

    @property
    def score_names(self) -> dict[str, str]:
        return {name: f"score{index}" for index, name in enumerate(self.scores)}

    @property
    def names(self) -> list[str]:
        texts = (name for name in ("group", "slice") if getattr(self, name) is not None)
        return ["label", *self.score_names.values(), *self.corrections, *texts]

    @property
    def corrections(self) -> dict[str, str]:
        """Any columns of weights and of propensities, by their role."""
        roles = {"weight": self.weight, "propensity": self.propensity}
        return {role: name for role, name in roles.items() if name is not None}


class Measurement(NamedTuple):
    """What to measure, and whether to keep each group's values."""

    columns: ScoredColumns
    names: Sequence[str]
    conventions: Conventions
    detailed: bool = False
    worst: Worst | None = None
    sliced: bool = False  # whether each group's id starts with that of a slice


def checked(
    tables: Iterable[pa.Table], columns: ScoredColumns, first_row: int = 0
) -> Iterator[pa.Table]:
    """The same tables under `columns.names`. A row that cannot be measured is refused."""
    for table in tables:
        table = pa.table(table).rename_columns(columns.names)
        _check(table, columns, first_row)
        first_row += len(table)
        update(f"{first_row:,} rows")
        yield table


def label_outline(rows: Dataset[pa.Table]) -> Floats:
    return np.asarray(rows.reduce("check labels", _outline, combine=_merged_outline))


def summarize(rows: Dataset[pa.Table], request: Measurement, folder: str) -> Summary:
    """Bring each group's rows together, and measure them."""
    if request.columns.group is None:
        return _measure_together(rows, "", request, f"{folder}/all")
    count = chunks_for(rows.size)
    groups = rows.shuffle(
        "shuffle groups", partial(bucket_of, "group", count), count, f"{folder}/groups"
    )
    urls = (f"{folder}/bucket-{index}" for index in range(count))
    return Summary.merge(groups.nonempty().apply("measure", _measure_bucket, request, each=urls))


def summarize_slices(
    rows: Dataset[pa.Table], request: Measurement, folder: str
) -> dict[str, Summary]:
    """Each slice is measured as if its rows were all there are."""
    columns = request.columns._replace(group="group")
    sliced = request._replace(columns=columns, detailed=False, worst=None, sliced=True)
    return summarize(rows.map(_grouped_by_slice), sliced, folder).slices


def _grouped_by_slice(table: pa.Table) -> pa.Table:
    groups = table["group"] if "group" in table.column_names else ""
    ids = pc.binary_join_element_wise(table["slice"].fill_null(""), groups, _WITHIN)
    numbers = [name for name in table.column_names if name not in ("group", "slice")]
    return table.select(numbers).append_column("group", ids)


def _summary(
    ids: Array, values: Values, request: Measurement, url: str, weights: Mapping[str, Floats]
) -> Summary:
    summary = Summary.of(ids, values, url if request.detailed else None, request.worst, weights)
    if request.sliced:
        slices = as_groups([name.partition(_WITHIN)[0] for name in ids], len(ids))
        check_slices(slices.ids)
        for code, value in enumerate(slices.ids):
            rows = np.flatnonzero(slices.codes == code)
            part = _of_some(values, rows)
            summary.slices[value] = Summary.of(
                rows, part, None, None, {n: w[rows] for n, w in weights.items()}
            )
    return summary


def _measure_bucket(rows: Dataset[pa.Table], url: str, request: Measurement) -> Summary:
    """Measure whole groups. A bucket that is too large for memory is read several times."""
    if _fits(rows):
        return _measure_table(rows, request, url)
    parts = []
    for turn, ids in enumerate(_turns(rows)):
        with scratch(beside=url) as folder:
            tables = (table.filter(pc.field("group").isin(ids)) for table in rows.blocks())
            chosen = gathered(tables, f"{folder}/rows")
            parts.append(_measure_together(chosen, ids[0], request, f"{url}-{turn}"))
    return Summary.merge(parts)


def _turns(rows: Dataset[pa.Table]) -> list[list[str]]:
    """Sets of groups that each fit in memory, or are one group that does not."""
    counts = (table["group"].to_pandas().value_counts() for table in rows.blocks())
    sizes = pd.concat(counts).groupby(level=0).sum()
    large = sizes.map(chunks_for) > 1
    turns = sizes[~large].groupby(pack(sizes[~large].to_numpy()))
    return [[name] for name in sizes.index[large]] + [list(turn.index) for _, turn in turns]


def _measure_together(
    rows: Dataset[pa.Table], name: str, request: Measurement, url: str
) -> Summary:
    """Measure rows that either fit in memory or are all the one group of this name."""
    if _fits(rows):
        return rows.repartition(1).apply("measure", _measure_table, request, url)[0]
    if request.columns.corrections:
        raise InputError(
            f"A group of {rows.size:,} rows is too large for --weight or --propensity. "
            "Check that --group names the column of the lists."
        )
    if depth_of(request.names) == WHOLE:
        raise InputError(
            f"A group of {rows.size:,} rows is too large for a metric without a cut-off. Give one, "
            "as in map@1000, or name the groups' column with --group."
        )
    values = {}
    for ranking, column in request.columns.score_names.items():
        with scratch(beside=url) as folder:
            asked = request.names, request.conventions
            values[ranking] = measure_large_group(rows, column, *asked, folder)
    return _summary(np.array([name], object), values, request, url, {})


def _measure_table(rows: Dataset[pa.Table], request: Measurement, url: str) -> Summary:
    table = rows.read()
    labels = np.array(table["label"])
    named = None if request.columns.group is None else table["group"].to_pandas()
    groups = as_groups(named, len(table))
    columns, asked = request.columns, (groups, request.names, request.conventions)
    values: dict[str, dict[str, Floats]] = {}
    weights: dict[str, Floats] = {}
    for ranking, column in columns.score_names.items():
        if columns.propensity:
            chances = np.array(table["propensity"])
            values[ranking], weights = corrected(labels, np.array(table[column]), chances, *asked)
        else:
            values[ranking] = measure(labels, np.array(table[column]), *asked)
    ids = groups.ids
    if columns.weight:
        of_groups = _group_weights(np.array(table["weight"]), groups, columns)
        kept = of_groups > 0
        ids, values = ids[kept], _of_some(values, kept)
        weights = {name: (of_groups * weights.get(name, 1))[kept] for name in request.names}
    return _summary(ids, values, request, url, weights)


def _of_some(values: Values, groups: Array) -> dict[str, dict[str, Floats]]:
    return {r: {name: v[groups] for name, v in figures.items()} for r, figures in values.items()}


def _group_weights(of_rows: Floats, groups: Groups, columns: ScoredColumns) -> Floats:
    weights = np.empty(len(groups.ids))
    weights[groups.codes] = of_rows
    if (differs := weights[groups.codes] != of_rows).any():
        group = shown(str(groups.ids[groups.codes[differs.argmax()]]))
        raise InputError(
            f"{columns.source}, column {columns.weight!r}: the group {group} has several weights. "
            "Give all its rows the same. For the chance that each row was seen, use --propensity."
        )
    return weights


def effective_clicks(rows: Dataset[pa.Table], conventions: Conventions) -> float:
    """How many clicks of equal weight the corrected ones are worth."""
    return effective_size(*rows.reduce("weigh clicks", _click_weights, conventions))


def _click_weights(table: pa.Table, conventions: Conventions) -> tuple[float, float]:
    weights = conventions.hits(np.array(table["label"])) / np.array(table["propensity"])
    weights *= np.array(table["weight"]) if "weight" in table.column_names else 1
    return weights.sum(), weights @ weights


def _fits(rows: Dataset[pa.Table]) -> bool:
    return chunks_for(rows.size) <= _MOST_CHUNKS


def _outline(table: pa.Table) -> Floats:
    return outline(table["label"].to_numpy())


def _merged_outline(outlines: Sequence[Floats]) -> Floats:
    return outline(np.concatenate(outlines))


def _check(table: pa.Table, columns: ScoredColumns, first_row: int) -> None:
    faults = [(columns.label, ~np.isfinite(table["label"]), "label is missing or infinite")]
    for name, column in columns.score_names.items():
        faults.append((name, np.isnan(table[column]), "score is NaN"))
    if columns.group is not None:
        faults.append((columns.group, np.asarray(table["group"].is_null()), "group is missing"))
    if columns.weight:
        is_fine = np.isfinite(weights := np.array(table["weight"])) & (weights >= 0)
        faults.append((columns.weight, ~is_fine, "weight is missing, infinite or negative"))
    if columns.propensity:
        is_fine = ((chances := np.array(table["propensity"])) > 0) & (chances <= 1)
        faults.append((columns.propensity, ~is_fine, "propensity is no chance above 0 and up to 1"))
    for name, bad, cause in faults:
        if bad.any():
            raise InputError(
                f"{columns.source}, data row {first_row + bad.argmax() + 1:,}, column {name!r}: "
                f"the {cause}. Fill it in or drop the row."
            )
