"""The random sample behind every choice and the preconditioner."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Array, Floats, Integers
from dlsrank.cluster.checks import check_shared
from dlsrank.cluster.dataset import Dataset
from dlsrank.cluster.placement import placed
from dlsrank.datasets.table import Table
from dlsrank.errors import InputError
from dlsrank.hashing import scramble, seeded
from dlsrank.rows import Centering, Rows, group_edges, join_rows
from dlsrank.training.inputs.column_stats import ColumnStats
from dlsrank.training.inputs.fingerprints import column_keys, row_keys
from dlsrank.training.tuning.rarity import Rarity, find_rarities, rare_first, with_priorities

_MOST_UNIT_ROWS = 512
_LEAST_UNITS = 10
_FEW = 100
_COPIED_SHARE, _MANY_CASES, _FEW_COPIES = 0.05, 1000, 5
_LEVELS = 2**12 * np.pi
_RARE_SHARE = 0.25  # of the sample, that the rare rows of the label or of the features may add
_BYTES_AT_ONCE = 2**25


class Sample(NamedTuple):
    """Rows in random order, so that any prefix is a sample too.

    Groups come whole, except that a very large one comes as several smaller ones. Rare
    rows are drawn more often than others, and weigh less for it.
    """

    rows: Rows
    table_total: float  # the whole table's weight
    extremes: tuple[float, float]  # its lowest and highest label
    complete: bool  # whether it holds every row, with every group whole
    stats: ColumnStats
    weighted: bool  # whether rows with equal features are one case, as in a table with weights
    table_size: int


class _Drawn(NamedTuple):
    rows: Rows
    places: Integers
    draws: Floats  # uniform from 0 to 1, and shared by a group's rows. The lowest are taken


class _DrawRule(NamedTuple):
    """Rows are drawn by a hash of their values, or by their place if many rows are equal."""

    seed: int
    by_place: bool


class _Totals(NamedTuple):
    total: float
    lowest: float
    highest: float
    varied: bool
    stats: ColumnStats

    def plus(self, other: "_Totals") -> "_Totals":
        extremes = min(self.lowest, other.lowest), max(self.highest, other.highest)
        varied = self.varied or other.varied
        return _Totals(self.total + other.total, *extremes, varied, self.stats.plus(other.stats))


def draw_sample(table: Table, size: int, seed: int) -> Sample:
    """About `size` rows. They depend neither on the chunks nor on the order of rows or columns."""
    (rows, _, _), seen, rarities, weighted = _scan(table, size, _DrawRule(seed, size >= table.size))
    extremes = seen.lowest, seen.highest
    check_something_to_learn(extremes, seen.varied or not table.grouped, table.size)
    # Equal rows may lie on both sides of a split, since they recur in use too. But copies from
    # oversampling would leak their labels, so they are merged into one row with a weight.
    by_case, complete = rows.size <= _FEW or _is_oversampled(rows, seen.stats), size >= table.size
    if by_case or (table.grouped and complete):
        merged = merge_repeats(rows)
        rows = merged if merged.size < rows.size else rows
    rows = in_random_order(in_canonical_order(rows), seed)
    few = rows.size <= _FEW
    if rows.groups is not None:
        unit_rows = int(np.clip(rows.size // _LEAST_UNITS, 2, _MOST_UNIT_ROWS))
        units = _unit_keys(rows.groups, unit_rows, np.arange(rows.size, dtype=np.uint64))
        complete &= len(np.unique(units)) == len(np.unique(rows.groups))
        rows = rows._replace(groups=units).take(np.argsort(seeded(units, seed, 1), kind="stable"))
    rows = rows if few else with_priorities(rows, rarities, seen.stats, seed)
    return Sample(rows, seen.total, extremes, complete, seen.stats, weighted or by_case, table.size)


def rare_rows(table: Table, size: int, seed: int) -> tuple[Integers, Floats, ColumnStats]:
    """The places of the rare rows in a sample of this size, in order, and their priorities."""
    (rows, places, _), seen, rarities, _ = _scan(table, size, _DrawRule(seed, by_place=True))
    priorities = with_priorities(rows, rarities, seen.stats, seed).priorities
    priorities = np.full(rows.size, np.inf) if priorities is None else priorities
    rare = np.flatnonzero(priorities < np.inf)
    rare = rare[np.argsort(places[rare])]
    return places[rare], priorities[rare], seen.stats


def merge_repeats(rows: Rows, whatever_the_label: bool = False) -> Rows:
    """Equal rows as one, with their total weight and mean label. The minimiser stays the same."""
    rows = in_canonical_order(rows)
    before, after = rows.features[:-1], rows.features[1:]
    same = ((before == after) | (np.isnan(before) & np.isnan(after))).all(axis=1)
    same &= whatever_the_label | (rows.labels[:-1] == rows.labels[1:])
    same[group_edges(rows.groups, rows.size)[1:-1] - 1] = False
    edges = np.flatnonzero(np.concatenate([[True], ~same, [True]]))
    runs, firsts = Centering(edges, rows.centering.weights), edges[:-1]
    labels = rows.labels - runs.deviations(rows.labels) if whatever_the_label else rows.labels
    weights = np.add.reduceat(runs.weights, firsts)
    priorities = None if rows.priorities is None else np.minimum.reduceat(rows.priorities, firsts)
    merged = rows._replace(labels=labels).take(firsts)
    return merged._replace(weights=weights, priorities=priorities)


def in_random_order(rows: Rows, seed: int) -> Rows:
    """Groups in random order, and each one's rows."""
    rows = rows.take(np.random.default_rng(seed).permutation(rows.size))
    if rows.groups is None:
        return rows
    return rows.take(np.argsort(seeded(rows.groups.astype(np.uint64), seed, 2), kind="stable"))


def distinct_points(
    features: Floats,
    priorities: Floats | None,
    count: int,
    seed: int = 0,
    first: Floats | None = None,
) -> Floats:
    """`count` distinct rows, or all there are, from all over a sample and from its rare rows.

    Any `first` points are among the `count`, and come first.
    """
    if first is not None:
        rest = distinct_points(features, priorities, max(count - len(first), 1), seed)
        return np.concatenate([first, rest])[:count]
    points: dict[bytes, int] = {}
    order = np.random.default_rng(seed).permutation(len(features))
    for row in rare_first(order, priorities, count):
        points.setdefault(features[row].tobytes(), row)
        if len(points) == count:
            break
    return features[list(points.values())]


def spread_centers(rows: Rows, count: int, moved: Floats | None = None) -> Floats:
    """Any `moved` centres, then points from all over a sample, not only its first few groups."""
    return distinct_points(rows.features, rows.priorities, count, first=moved)


def group_keys(groups: Integers, sampled: bool) -> Array:
    """32 random bits for each group, which its pieces in a sample share."""
    return np.asarray((groups if sampled else scramble(groups.astype(np.uint64))) >> 32)


def in_canonical_order(rows: Rows) -> Rows:
    """An order that depends on the rows' values alone, with equal features adjacent."""
    features = rows.features
    lowest, highest = np.fmin.reduce(features), np.fmax.reduce(features)
    rough = features - lowest  # so that other units, or a last digit, seldom change the order
    rough *= _LEVELS / np.where(highest > lowest, highest - lowest, 1)
    keys = row_keys(np.rint(rough, out=rough), None, column_keys(rough))
    if rows.groups is None and np.diff(np.sort(keys)).all():
        return rows.take(keys.argsort())
    # Only the columns' places tell apart rows that mirror each other, as those of np.eye do.
    salts = np.arange(features.shape[1], dtype=np.uint64), column_keys(features)
    columns = rows.weights, rows.labels, *(row_keys(features, None, salt) for salt in salts), keys
    return rows.take(
        np.lexsort([column for column in (*columns, rows.groups) if column is not None])
    )


def _is_oversampled(rows: Rows, stats: ColumnStats) -> bool:
    """Whether finely measured rows recur with their labels, as after oversampling or a join.

    New rows will have no such copy, so one in another fold would make the error look too low.
    """
    if rows.groups is not None:
        return False
    features, salts = rows.features, column_keys(rows.features)
    distinct = len(np.unique(row_keys(features, rows.labels, salts)))
    if (copies := rows.size - distinct) < _COPIED_SHARE * rows.size:
        return False
    cases = len(np.unique(row_keys(features, None, salts)))
    if cases < min(_MANY_CASES, rows.size / _FEW_COPIES):  # a few cases, which will recur in use
        return False
    numbers = (values for column, values in enumerate(features.T) if column not in stats.texts)
    same_labels = distinct - cases <= _COPIED_SHARE * copies
    return same_labels and any(2 * len(np.unique(values)) > cases for values in numbers)


def _scan(table: Table, size: int, rule: _DrawRule) -> tuple[_Drawn, _Totals, list[Rarity], bool]:
    """One pass, and only if that shows rare cells to be missing, another to look for them."""
    if table.url:
        check_shared(table.url)
    fraction, chunks = size / table.size, table.rows.repartition()
    # Answers wait on the workers until all are ready, so large ones are fetched a few at a time.
    large = table.categorical or min(fraction, 1) * table.nbytes > _BYTES_AT_ONCE
    run, named = chunks.stream if large else chunks.apply, (table.categorical, table.feature_names)
    parts, seen = [], None
    # Sampling rows that are already here takes less time than sending them to a cluster.
    with placed(worth_sending=not chunks.in_this_process):
        for part, more in run("sample rows", _draw, rule, fraction, *named, each=chunks.starts):
            parts.append(part)
            seen = more if seen is None else seen.plus(more)
    assert seen is not None
    drawn, weighted = _joined(parts), parts[0].rows.weights is not None
    del parts
    if not (rule.by_place or table.grouped) and 4 * len(np.unique(drawn.draws)) < 3 * size:
        return _scan(table, size, rule._replace(by_place=True))  # the chunks repeat each other
    room = int(_RARE_SHARE * len(np.unique(drawn.draws)))
    rarities = find_rarities(drawn.rows, seen.stats, (seen.lowest, seen.highest), room)
    if fraction < 1 and (scarce := [rarity for rarity in rarities if rarity.scarce]):
        drawn = _with_rare(drawn, chunks, scarce, rule, fraction)
    return drawn, seen, rarities, weighted


def _with_rare(
    drawn: _Drawn, chunks: Dataset[Rows], rarities: list[Rarity], rule: _DrawRule, fraction: float
) -> _Drawn:
    """Each row's weight is divided by how many times more likely it was to be drawn than most."""
    found: list[Floats] = [np.empty((0, 3))] * len(rarities)
    for more in chunks.stream("find rare rows", _rare_cells, rule, rarities, each=chunks.starts):
        found = [
            r.lowest_draws(np.vstack(cells))[0]
            for r, *cells in zip(rarities, found, more, strict=True)
        ]
    chances: dict[float, float] = {}
    wanted: dict[int, list[float]] = {}
    for rarity, cells in zip(rarities, found, strict=True):
        for (_, draws, start), chance in zip(*rarity.lowest_draws(cells), strict=True):
            if chance > max(draws, chances.get(draws, fraction)):
                chances[draws] = chance
                if draws > fraction:
                    wanted.setdefault(int(start), []).append(draws)
    if not chances:
        return drawn
    by_start = dict(zip(chunks.starts, chunks.chunks, strict=True))
    holders = Dataset.from_chunks(by_start[start] for start in sorted(wanted))
    added = holders.stream("add rare rows", _fetch, rule, each=sorted(wanted.items()))
    rows, places, draws = _joined([drawn, *added])
    shares = fraction / np.array([chances.get(draw, fraction) for draw in draws.tolist()])
    return _Drawn(rows._replace(weights=rows.centering.weights * shares), places, draws)


def _joined(parts: Iterable[_Drawn]) -> _Drawn:
    rows, places, draws = zip(*parts, strict=True)
    return _Drawn(join_rows(rows), np.concatenate(places), np.concatenate(draws))


def _draw(
    chunk: Dataset[Rows],
    start: int,
    rule: _DrawRule,
    fraction: float,
    categorical: list[int],
    names: list[str],
) -> tuple[_Drawn, _Totals]:
    rows, draws = _with_draws(chunk, start, rule)
    stats = ColumnStats.of(rows.features, categorical, names)
    seen = _Totals(
        rows.centering.total, rows.labels.min(), rows.labels.max(), labels_vary(rows), stats
    )
    return _taken(rows, start, draws, draws <= fraction), seen


def _rare_cells(
    chunk: Dataset[Rows], start: int, rule: _DrawRule, rarities: list[Rarity]
) -> list[Floats]:
    """For each column, rows of (value, draws, the chunk's start)."""
    rows, draws = _with_draws(chunk, start, rule)
    found = []
    for rarity in rarities:
        places, values = rarity.cells(rows)
        cells = np.column_stack([values, draws[places], np.full(len(places), start)])
        found.append(rarity.lowest_draws(cells)[0])
    return found


def _fetch(chunk: Dataset[Rows], asked: tuple[int, list[float]], rule: _DrawRule) -> _Drawn:
    start, wanted = asked
    rows, draws = _with_draws(chunk, start, rule)
    return _taken(rows, start, draws, np.isin(draws, wanted))


def _with_draws(chunk: Dataset[Rows], start: int, rule: _DrawRule) -> tuple[Rows, Floats]:
    rows = chunk.read()
    keys = np.arange(start, start + rows.size).astype(np.uint64)
    whole_groups = np.diff(group_edges(rows.groups, rows.size)).max() <= _MOST_UNIT_ROWS
    if not rule.by_place and (rows.groups is None or not whole_groups):
        keys = keys_to_draw_by(rows.features, rows.labels, start)
    if rows.groups is not None:
        keys = _unit_keys(rows.groups, _MOST_UNIT_ROWS, keys)
    return rows, seeded(keys, rule.seed) / 2.0**64


def keys_to_draw_by(features: Floats, labels: Floats, start: int) -> Array:
    """Hashes of a chunk's rows, or their places from `start` if many of them are equal."""
    ordered, size = np.sort(keys := row_keys(features, labels)), len(labels)
    run = max(8, size // 1000)
    if (ordered[run:] == ordered[:-run]).any() or 10 * (ordered[1:] == ordered[:-1]).sum() >= size:
        return np.arange(start, start + size).astype(np.uint64)
    return keys


def _taken(rows: Rows, start: int, draws: Floats, chosen: Array) -> _Drawn:
    rows = rows.take(places := np.flatnonzero(chosen))
    rows = rows._replace(features=rows.features.astype(np.float64, copy=False))
    return _Drawn(rows, start + places, draws[places])


def _unit_keys(groups: Integers, most_rows: int, keys: Array) -> Array:
    """A key for each row, shared by a group. A large group is split by its rows' `keys`."""
    sizes = np.diff(group_edges(groups, len(groups)))
    units = keys % np.repeat(-(-sizes // most_rows), sizes).astype(np.uint64)
    return np.asarray(scramble(groups.astype(np.uint64)) + units)


def labels_vary(rows: Rows) -> bool:
    """Within any group."""
    differs = rows.labels[1:] != rows.labels[:-1]
    differs[group_edges(rows.groups, rows.size)[1:-1] - 1] = False
    return bool(differs.any())


def check_something_to_learn(extremes: tuple[float, float], varied: bool, size: int) -> None:
    if extremes[0] == extremes[1]:
        raise InputError(
            f"All labels equal {extremes[0]:g}, in {size} sample(s): with one class of label "
            "there is no order to learn. Check the label column."
        )
    if not varied:
        raise InputError(
            "The labels are equal within every group, so there is no order to learn. "
            "Check the label and group columns."
        )
