"""Rare labels and values, which a uniform sample, and so the centres, would miss."""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.hashing import scramble
from dlsrank.rows import Rows, group_edges
from dlsrank.training.inputs.column_stats import ColumnStats

PARTS = 5
_LABEL = -1
_RARE, _RARE_IN_ALL = 1 / 200, 1 / 50  # shares of the rows: for one value, and for a column's
_MOST_LEVELS, _MOST_GRADES = 4, 32  # common values; with more, a feature or a label is a quantity
_FEATURE_QUOTA, _LABEL_QUOTA = 64, 256
_PROBE_ROWS = 256
# Shares of the held-out weight: a rare row's, that of them all, and at most that of their groups.
_ROW_SHARE, _RARE_SHARE, _GROUPS_SHARE = 0.005, 0.02, 0.25
_EMPTY = np.inf  # stands for NaN, which equals nothing


class Rarity(NamedTuple):
    """A column's rare cells: those outside `common`, or if there is none, its empty ones."""

    column: int
    common: Floats | None
    quota: int  # of rows, or of groups, to share among the rare values
    most_values: int
    scarce: bool  # whether the table has rare cells that the sample lacks

    def cells(self, rows: Rows) -> tuple[Integers, Floats]:
        values = _column(rows, self.column)
        rare = values == _EMPTY if self.common is None else ~np.isin(values, self.common)
        return np.flatnonzero(rare), values[rare]

    def lowest_draws(self, cells: Floats) -> tuple[Floats, Floats]:
        """Bottom-k sampling: of rows (value, draw, ...), keep each value's quota and one more.

        Also returns each kept row's chance of being in the quota: the extra row's draw, or 1.
        The results of several chunks can be joined and reduced again.
        """
        values = np.unique(cells[:, 0])
        values = values[np.argsort(scramble(values.view(np.uint64)))[: self.most_values]]
        cells = np.unique(cells[np.isin(cells[:, 0], values)], axis=0)
        each = max(self.quota // max(len(values), 1), 1)
        starts, stops = (np.searchsorted(cells[:, 0], cells[:, 0], s) for s in ("left", "right"))
        chances = np.where(starts + each < stops, cells[:, 1].take(starts + each, mode="clip"), 1)
        kept = np.arange(len(cells)) <= starts + each
        return cells[kept], chances[kept]


def find_rarities(
    rows: Rows, stats: ColumnStats, extremes: tuple[float, float], room: int
) -> list[Rarity]:
    """From a uniform sample. The label may add `room` rows or groups, and the features too."""
    probe = np.sort(rows.features[:: max(rows.size // _PROBE_ROWS, 1)], axis=0)
    few_values = (probe[1:] > probe[:-1]).sum(axis=0) <= _MOST_GRADES
    texts, found = stats.whole_texts, []
    for column in map(int, np.flatnonzero(few_values | stats.gaps)):
        if column not in stats.texts:
            ends = [stats.lowest[column], stats.highest[column]]
            ends += [_EMPTY] if stats.gaps[column] else []
            found.append(_of_numbers(rows, column, np.array(ends), _MOST_LEVELS, _FEATURE_QUOTA))
    found += [_of_texts(rows, column, counted.keys) for column, counted in texts.items()]
    features = [rarity for rarity in found if rarity]
    label = _of_numbers(rows, _LABEL, np.array(extremes), _MOST_GRADES, _LABEL_QUOTA)
    shares = [(label, room), *((rarity, room // len(features)) for rarity in features)]
    return [
        rarity._replace(quota=min(rarity.quota, share), most_values=min(rarity.most_values, share))
        for rarity, share in shares
        if rarity and share
    ]


def with_priorities(rows: Rows, rarities: list[Rarity], stats: ColumnStats, seed: int) -> Rows:
    """Rank each column's rare rows. Where texts are many, one row of each has priority 1."""
    order = np.random.default_rng([seed, 1]).permutation(rows.size)
    priorities = np.full(rows.size, np.inf)
    for rarity in rarities:
        places, values = rarity.cells(rows)
        shuffled = np.argsort(order[places])
        # One row of each value comes first, so that no value displaces a rarer one.
        repeated = np.ones(len(places), bool)
        repeated[np.unique(values[shuffled], return_index=True)[1]] = False
        places = places[shuffled][np.argsort(repeated, kind="stable")][: rarity.quota]
        priorities[places] = np.minimum(priorities[places], 1 + np.arange(len(places)))
    first = priorities == 1
    for column in stats.whole_texts:
        keys = rows.features[order, column]
        keys, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        ranked = np.isin(keys, rows.features[first, column])
        lacking = (counts < _RARE * rows.size) & ~ranked
        priorities[order[firsts[lacking]]] = 1
    return rows._replace(priorities=priorities) if priorities.min() < np.inf else rows


def subsample(rows: Rows, count: int) -> Rows:
    """The first `count` rows of a sample, and all its rare ones, reweighted to stay unbiased.

    The rare rows are dealt to `PARTS` equal runs, so that any run can be held out from the rest.
    """
    if rows.priorities is None:
        return rows.take(slice(count))
    count, places = min(count, rows.size), np.arange(rows.size)
    edges = np.arange(rows.size + 1) if rows.groups is None else group_edges(rows.groups, rows.size)
    priorities = np.repeat(np.minimum.reduceat(rows.priorities, edges[:-1]), np.diff(edges))
    starts, rare = np.repeat(edges[:-1], np.diff(edges)), priorities < np.inf
    # A value's first row goes to the last run, which is held out last, and its second to the first.
    ranks = starts / count
    ranks[rare] = ((priorities[rare] - 2) % PARTS + 0.25 + starts[rare] / rows.size / 2) / PARTS
    if count < rows.size:
        rows = rows._replace(weights=rows.centering.weights * np.where(rare, count / rows.size, 1))
    kept = places[rare | (places < count)]
    return rows.take(kept[np.lexsort((starts[kept], ranks[kept]))])


def is_rare(priorities: Floats) -> Array:
    """Priority 1 is left out: every text has such a row, and one row is no evidence."""
    return (priorities > 1) & (priorities < np.inf)


def with_rare(rows: Rows) -> Array:
    """Whether each row is rare, or shares a group with one that is."""
    assert rows.priorities is not None
    rare = is_rare(rows.priorities)
    return rare if rows.groups is None else np.isin(rows.groups, rows.groups[rare])


def upweighted(weights: Floats, priorities: Floats, groups: Integers | None = None) -> Floats:
    """Weights for held-out rows, raised for rare rows so that the search notices their error."""
    rare = raised = is_rare(priorities)
    if not rare.any():
        return weights
    factor = min(_RARE_SHARE, _ROW_SHARE * rare.sum()) / weights[rare].sum()
    if groups is not None:
        raised = np.isin(groups, groups[rare])
        factor = min(factor, _GROUPS_SHARE / weights[raised].sum())
    return np.where(raised, max(factor * weights.sum(), 1), 1) * weights


def rare_first(order: Integers, priorities: Floats | None, count: int) -> Integers:
    """An order to take `count` centres in. Priority 1 may fill half, and the rest an eighth."""
    if priorities is None:
        return order
    rare = order[np.argsort(priorities[order], kind="stable")][: np.isfinite(priorities).sum()]
    firsts = int((priorities == 1).sum())
    return np.append(rare[: min(firsts + count // 8, -(-count // 2))], order)


def _of_numbers(rows: Rows, column: int, ends: Floats, levels: int, quota: int) -> Rarity | None:
    """`ends` are values that the table is known to hold."""
    values, counts = np.unique(_column(rows, column), return_counts=True)
    rare, missed = counts < _RARE * rows.size, ends[~np.isin(ends, values) & ~np.isnan(ends)]
    common: Floats | None = values[~rare]
    if (~rare).sum() > levels or counts[rare].sum() > _RARE_IN_ALL * rows.size:
        common, rare, missed = None, rare & (values == _EMPTY), missed[missed == _EMPTY]
    return _rarity(column, common, counts[rare], len(missed), quota, quota // 2)


def _of_texts(rows: Rows, column: int, known: Floats) -> Rarity | None:
    values, counts = np.unique(rows.features[:, column], return_counts=True)
    values, counts = values[order := np.argsort(counts, kind="stable")], counts[order]
    rare = (counts < _RARE * rows.size) & (np.cumsum(counts) <= _RARE_IN_ALL * rows.size)
    missed = len(known) - len(values)
    return _rarity(column, values[~rare], counts[rare], missed, _FEATURE_QUOTA, len(known))


def _rarity(
    column: int, common: Floats | None, counts: Array, missed: int, quota: int, most_values: int
) -> Rarity | None:
    if not missed and not len(counts):
        return None
    scarce = bool(missed or counts.min() * len(counts) < quota)
    return Rarity(column, common, quota, most_values, scarce)


def _column(rows: Rows, column: int) -> Floats:
    values = np.array(rows.labels if column == _LABEL else rows.features[:, column], np.float64)
    values[np.isnan(values)] = _EMPTY
    return values
