"""The two compiled products of sparse rows, on the plain arrays of `Links`.

Counting co-occurrences, proposing candidates and scoring them are all such products. Each keeps a
bounded number of entries per row, so none grows with the catalogue.
"""

from typing import Any

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled, vectorized
from dlsrank.sparse.prefetch import prefetch

_DENSE = 4  # if a row touches over a quarter of the sums, it is quicker to scan them all


@compiled
def fill_strongest(
    offsets: Integers,
    weights: Floats,
    lows: Integers,
    highs: Integers,
    anchors: Integers,
    profile: Floats,
    items: Integers,
    values: Floats,
    most: Integers,
    all_discounts: Floats,
    banned_offsets: Integers,
    banned: Integers,
    sums: Floats,
    met: Integers,
    key_bits: Integers,
    keys: Floats,
    met_sums: Floats,
    out_offsets: Integers,
    out_items: Integers,
    out_weights: Floats,
) -> None:
    """Indices are unsigned, which spares numba's check for negative ones.

    No address depends on a sum that was just read, so the processor can run many steps ahead.
    """
    for row in range(len(most)):
        work, discounts = 0, all_discounts[min(row, len(all_discounts) - 1)]
        for entry in range(offsets[row], offsets[row + 1]):
            low, high, weight = np.uint64(lows[entry]), np.uint64(highs[entry]), weights[entry]
            work, ahead = work + highs[entry] - lows[entry], min(entry + 4, len(lows) - 1)
            prefetch(items, lows[ahead], highs[ahead])
            prefetch(values, lows[ahead], highs[ahead])
            if len(profile):
                for other in range(low, high):
                    distance = np.uint64(abs(np.int64(other) - anchors[entry]))
                    sums[np.uint32(items[other])] += weight * values[other] * profile[distance]
            else:
                for other in range(low, high):
                    sums[np.uint32(items[other])] += weight * values[other]
        if len(banned):
            for entry in range(banned_offsets[row], banned_offsets[row + 1]):
                sums[banned[entry]] = 0
        # Collect and clear the sums: scan all of them, or revisit only those that were touched.
        is_dense, size = _DENSE * work > len(sums), np.uint64(0)
        if is_dense:
            for slot in range(len(sums)):
                met_sums[slot], keys[slot], sums[slot] = sums[slot], sums[slot] * discounts[slot], 0
            size = np.uint64(len(sums))
        for entry in range(offsets[row], offsets[row if is_dense else row + 1]):
            for other in range(np.uint64(lows[entry]), np.uint64(highs[entry])):
                item = np.uint32(items[other])
                total = sums[item]
                met[size], met_sums[size], keys[size] = item, total, total * discounts[item]
                sums[item], size = 0, size + np.uint64(1)
        floor, ties = _cut(key_bits, np.int64(size), most[row])
        end = out_offsets[row]
        for slot in range(size):
            if key_bits[slot] >= floor and (key_bits[slot] > floor or ties > 0):
                ties -= key_bits[slot] == floor
                out_items[end] = np.int32(slot) if is_dense else met[slot]
                out_weights[end] = met_sums[slot]
                end += 1
        out_offsets[row + 1] = end


@vectorized
def _cut(bits: Integers, size: Any, kept: Any) -> tuple[Any, Any]:
    """The threshold for the `kept` highest keys, and how many keys that equal it are kept.

    Positive floats are ordered as their bits are. Bisection on those is faster than sorting.
    """
    low = high = positive = taken = np.int32(0)
    for slot in range(size):
        high, positive = max(high, bits[slot]), np.int32(positive + np.int32(bits[slot] > 0))
    if positive <= kept:
        return 1, positive
    while high - low > 1 and taken < kept:
        # The floor is mostly within a factor of 16 of the top, so steps down from there are short.
        middle, above = np.int32(max(low + (high - low) // 2, high - 2**25)), np.int32(0)
        for slot in range(size):
            above = np.int32(above + np.int32(bits[slot] > middle))
        if above > kept:
            low = middle
        else:
            high, taken = middle, above
    return high, kept - taken


@compiled
def fill_wanted(
    offsets: Integers,
    items: Integers,
    weights: Floats,
    link_offsets: Integers,
    targets: Integers,
    strengths: Floats,
    wanted_offsets: Integers,
    wanted: Integers,
    sums: Floats,
    found: Floats,
) -> None:
    """Only the wanted sums are cleared, since the others are never read."""
    count = len(found)
    for row in range(len(offsets) - 1):
        for entry in range(wanted_offsets[row], wanted_offsets[row + 1]):
            for power in range(count):
                sums[count * wanted[entry] + power] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            item, weight = items[entry], weights[entry]
            ahead = items[min(entry + 2, len(items) - 1)]
            prefetch(targets, link_offsets[ahead], link_offsets[ahead + 1])
            prefetch(strengths, link_offsets[ahead], link_offsets[ahead + 1])
            low, high = np.uint64(link_offsets[item]), np.uint64(link_offsets[item + 1])
            if count == 1:
                for link in range(low, high):
                    sums[np.uint32(targets[link])] += weight * strengths[link]
            else:
                for link in range(low, high):
                    place, strength = np.uint32(2 * targets[link]), strengths[link]
                    sums[place] += weight * strength
                    sums[place + np.uint32(1)] += weight * (strength * strength)
        for entry in range(wanted_offsets[row], wanted_offsets[row + 1]):
            for power in range(count):
                found[power, entry] = sums[count * wanted[entry] + power]
