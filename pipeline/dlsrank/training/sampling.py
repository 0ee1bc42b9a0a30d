"""One pass over a table, for the random sample behind every choice and the preconditioner."""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.tasks import compute, task
from dlsrank.datasets.hashing import scramble, seeded
from dlsrank.errors import InputError
from dlsrank.solvers.rows import Centering, Rows, group_edges, join_rows
from dlsrank.storage.parts import Part
from dlsrank.storage.tables import Chunk, Table

_MOST_UNIT_ROWS = 512
_LEAST_UNITS = 10
_FEW = 100


class Sample(NamedTuple):
    """Rows in random order, so that any prefix is a sample too.

    Groups come whole, except that a very large one comes as several smaller ones.
    """

    rows: Rows
    table_total: float  # the whole table's weight
    extremes: tuple[float, float]  # its lowest and highest label
    complete: bool  # whether it has the whole table's objective


class _Drawn(NamedTuple):
    rows: Rows
    total: float
    lowest: float
    highest: float
    varied: bool


def draw_sample(table: Table, size: int, seed: int) -> Sample:
    """About `size` rows. They depend neither on the chunks nor on the order of groups."""
    if isinstance(first := table.chunks[0].source, Part):
        check_shared(first.url)
    fraction = size / table.size
    starts = np.cumsum([0, *(chunk.size for chunk in table.chunks)])
    drawn: list[_Drawn] = compute(
        task("sample rows", _draw, chunk, start, fraction, seed)
        for chunk, start in zip(table.chunks, starts, strict=False)
    )
    _check_something_to_learn(drawn, table)
    rows = join_rows([part.rows for part in drawn])
    # Repeats belong on both sides of a split, as they will be in use, unless the rows are so few
    # that a copy would pass for evidence.
    rows = in_random_order(merge_repeats(rows) if rows.size <= _FEW else _in_own_order(rows), seed)
    extremes = min(part.lowest for part in drawn), max(part.highest for part in drawn)
    total = sum(part.total for part in drawn)
    if rows.groups is None:
        return Sample(rows, total, extremes, fraction >= 1)
    unit_rows = int(np.clip(rows.size // _LEAST_UNITS, 2, _MOST_UNIT_ROWS))
    units = _unit_keys(rows.groups, unit_rows)
    whole = len(np.unique(units)) == len(np.unique(rows.groups))
    order = np.argsort(seeded(units, seed, 1), kind="stable")
    return Sample(rows._replace(groups=units).take(order), total, extremes, whole and fraction >= 1)


def merge_repeats(rows: Rows, whatever_the_label: bool = False) -> Rows:
    """Equal rows as one, with their total weight and mean label. The minimiser stays the same."""
    rows = _in_own_order(rows)
    before, after = rows.features[:-1], rows.features[1:]
    same = ((before == after) | (np.isnan(before) & np.isnan(after))).all(axis=1)
    same &= whatever_the_label | (rows.labels[:-1] == rows.labels[1:])
    same[group_edges(rows.groups, rows.size)[1:-1] - 1] = False
    runs = Centering(
        np.flatnonzero(np.concatenate([[True], ~same, [True]])), rows.centering.weights
    )
    firsts = runs.edges[:-1]
    labels = rows.labels - runs.deviations(rows.labels) if whatever_the_label else rows.labels
    weights = np.add.reduceat(runs.weights, firsts)
    return rows._replace(labels=labels).take(firsts)._replace(weights=weights)


def in_random_order(rows: Rows, seed: int) -> Rows:
    """Groups in random order, and each one's rows."""
    rows = rows.take(np.random.default_rng(seed).permutation(rows.size))
    if rows.groups is None:
        return rows
    return rows.take(np.argsort(seeded(rows.groups.astype(np.uint64), seed, 2), kind="stable"))


def distinct_points(features: Floats, count: int) -> Floats:
    """The first `count` distinct rows, or all there are."""
    points: dict[bytes, Floats] = {}
    for point in features:
        points.setdefault(point.tobytes(), point)
        if len(points) == count:
            break
    return np.array(list(points.values()))


def _in_own_order(rows: Rows) -> Rows:
    """An order that depends on the rows' values alone, with equal features adjacent."""
    groups = np.zeros(rows.size, np.int8) if rows.groups is None else rows.groups
    return rows.take(np.lexsort((rows.labels, _projection(rows.features), groups)))


def _draw(chunk: Chunk, first_row: int, fraction: float, seed: int) -> _Drawn:
    rows = chunk.load()
    if rows.groups is None:
        keys = np.arange(first_row, first_row + rows.size).astype(np.uint64)
    else:
        keys = _unit_keys(rows.groups, _MOST_UNIT_ROWS)
    differs = rows.labels[1:] != rows.labels[:-1]
    differs[group_edges(rows.groups, rows.size)[1:-1] - 1] = False
    chosen = rows.take(seeded(keys, seed) / 2.0**64 <= fraction)
    chosen = chosen._replace(features=chosen.features.astype(np.float64, copy=False))
    return _Drawn(chosen, rows.centering.total, rows.labels.min(), rows.labels.max(), differs.any())


def _unit_keys(groups: Integers, most_rows: int) -> Array:
    """A key for each row, shared by a group, or by every k-th row of one that is too large."""
    edges = group_edges(groups, len(groups))
    sizes = np.diff(edges)
    places = np.arange(len(groups)) - np.repeat(edges[:-1], sizes)
    units = places % np.repeat(-(-sizes // most_rows), sizes)
    return np.asarray(scramble(groups.astype(np.uint64)) + units.astype(np.uint64))


def _projection(features: Floats) -> Floats:
    """One number a row, equal for equal rows and almost never for others."""
    lowest, highest = np.fmin.reduce(features), np.fmax.reduce(features)
    unit = np.nan_to_num(
        (features - lowest) / np.where(highest > lowest, highest - lowest, 1), nan=-1
    )
    unit *= np.random.default_rng(0).normal(size=features.shape[1])
    return np.asarray(unit.sum(axis=1))


def _check_something_to_learn(drawn: list[_Drawn], table: Table) -> None:
    lowest, highest = min(part.lowest for part in drawn), max(part.highest for part in drawn)
    if lowest == highest:
        raise InputError(
            f"All labels equal {lowest:g}, in {table.size} sample(s): with one class of label "
            "there is no order to learn. Check the label column."
        )
    if table.grouped and not any(part.varied for part in drawn):
        raise InputError(
            "The labels are equal within every group, so there is no order to learn. "
            "Check the label and group columns."
        )
