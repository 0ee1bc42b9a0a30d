"""Lists in which only so many items may share a value, such as a brand."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsrank.arrays import Booleans, Floats, Integers
from dlsrank.compiled import compiled
from dlsrank.errors import InputError
from dlsrank.readers.formats.raw import listed
from dlsrank.recommend.serving.candidates import SCORE_STEP
from dlsrank.sparse.links import Links

# Takes some rows of a batch, a length and the allowed items, and gives those rows' lists.
# If several rows are asked for, the mask of allowed items may have a row for each.
Ask: TypeAlias = Callable[[Integers, int, Booleans], Links]

_CELLS_PER_CALL = 2**18  # of a mask, which take as long as one more call does
_MOST_CELLS = 2**22


class Values(NamedTuple):
    """Each item's values in some columns of the catalogue, and the column of each value."""

    by_item: Links
    columns: Integers

    @classmethod
    def of(cls, catalogue: pa.Table, names: Iterable[str]) -> Self:
        """A cell like `Action|Comedy` has several values, and an empty one has none."""
        parts, columns = [], np.empty(0, np.int32)
        for place, name in enumerate(names):
            if name not in catalogue.column_names:
                raise InputError(
                    f"--max-per names the column {name!r}, but the model's catalogue has only "
                    f"{listed(catalogue.column_names)}. Train on a catalogue that has this column. "
                    "Give it with --items."
                )
            cells = pc.split_pattern(catalogue[name].cast(pa.string()).combine_chunks(), "|")
            texts = pc.utf8_trim_whitespace(cells.flatten())
            coded = texts.filter(is_filled := pc.not_equal(texts, "")).dictionary_encode()
            rows = np.asarray(pc.list_parent_indices(cells).filter(is_filled))
            size = max(1, len(coded.dictionary))  # a value that a cell repeats counts once
            rows, codes = np.divmod(np.unique(rows * size + np.asarray(coded.indices)), size)
            parts.append(Links.of(np.bincount(rows, minlength=len(cells)), len(columns) + codes))
            columns = np.append(columns, np.full(len(coded.dictionary), place, np.int32))
        return cls(Links.joined(parts), columns)


def capped_lists(
    ask: Ask, count: int, top: int, depth: int, allowed: Booleans, by_item: Links, caps: Integers
) -> Links:
    """`count` lists. Each takes the best item that fits its values' `caps`, until it is full.

    Where the `depth` candidates run out first, more are asked for among the items that fit.
    """
    shape = count, min(top, len(allowed))
    items, scores, lengths = np.empty(shape, np.int32), np.empty(shape), np.zeros(count, np.int64)
    used = np.zeros(len(caps), np.int64)
    pending: Iterable[tuple[Integers, Booleans]] = [(np.arange(count), allowed)] if count else []
    while True:
        waiting = []
        for rows, mask in pending:
            offered = ask(rows, depth, mask)
            _fill(rows, *offered, *by_item[:2], caps, used, items, scores, lengths)
            waiting += rows[(lengths[rows] < shape[1]) & (offered.counts == depth)].tolist()
        is_filled = np.arange(shape[1]) < lengths[:, None]
        lists = Links.of(lengths, items[is_filled], scores[is_filled])
        if not waiting:
            return lists
        pending = _further_asks(np.array(waiting), lists, allowed, by_item, caps)


def _further_asks(
    rows: Integers, taken: Links, allowed: Booleans, by_item: Links, caps: Integers
) -> Iterator[tuple[Integers, Booleans]]:
    """The `rows` in ascending runs, with the items that still fit each. Few calls take them all."""
    lists = taken.rows(rows)
    values = by_item.rows(lists.items)
    keys = lists.owners[values.owners].astype(np.int64) * len(caps) + values.items
    keys, counts = np.unique(keys, return_counts=True)
    places, full = np.divmod(keys[counts >= caps[keys % len(caps)]], len(caps))
    alike, holders, pool = defaultdict(list), by_item.owners, dict[int, Booleans]()
    ends = places.searchsorted(np.arange(1, len(rows)))
    for row, own in zip(rows.tolist(), np.split(full, ends), strict=True):
        alike[tuple(own.tolist())].append(row)

    def pooled() -> tuple[Integers, Booleans]:
        some = sorted(pool)
        masks = [pool.pop(row) for row in some]
        return np.array(some), np.stack(masks) if len(masks) > 1 else masks[0]

    for closed, some in alike.items():
        is_closed, mask = np.zeros(len(caps), bool), allowed.copy()
        is_closed[[*closed]] = True
        mask[holders[is_closed[by_item.items]]] = False
        if not mask.any():
            continue
        if len(alike) == 1 or len(some) * len(mask) > _CELLS_PER_CALL:
            yield np.array(sorted(some)), mask
        else:
            pool |= dict.fromkeys(some, mask)
            if len(pool) * len(mask) > _MOST_CELLS:
                yield pooled()
    if pool:
        yield pooled()


@compiled
def _fill(
    rows: Integers,
    offsets: Integers,
    offered: Integers,
    weights: Floats,
    value_offsets: Integers,
    values: Integers,
    caps: Integers,
    used: Integers,
    items: Integers,
    scores: Floats,
    lengths: Integers,
) -> None:
    """Add to these rows' lists. `used` counts each value's items, and is 0 before and after."""
    for place, row in enumerate(rows):
        length = lengths[row]
        for item in items[row, :length]:
            for link in range(value_offsets[item], value_offsets[item + 1]):
                used[values[link]] += 1
        for entry in range(offsets[place], offsets[place + 1]):
            if length == items.shape[1]:
                break
            item, score, fits = offered[entry], np.float64(weights[entry]), True
            for link in range(value_offsets[item], value_offsets[item + 1]):
                fits &= used[values[link]] < caps[values[link]]
            for slot in range(length if fits else 0):
                fits &= items[row, slot] != item
            if fits:
                if length and not score <= scores[row, length - 1]:
                    score = scores[row, length - 1] - SCORE_STEP
                items[row, length], scores[row, length] = item, score
                length += 1
                for link in range(value_offsets[item], value_offsets[item + 1]):
                    used[values[link]] += 1
        lengths[row] = length
        for item in items[row, :length]:
            for link in range(value_offsets[item], value_offsets[item + 1]):
                used[values[link]] = 0
