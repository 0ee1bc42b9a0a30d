"""The tile loop: products with a kernel matrix that is never held whole.

One matrix product gives a tile of the kernel's arguments, a polynomial exponential turns them into
its values, and the tile serves every product that needs it while it is still in cache.

`Basis` prepares the `Factors`. Vectors over the centres are padded as they are. Tiles have the
factors' precision, and sums across tiles are float64.
"""

from typing import NamedTuple

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled, vectorized
from dlsrank.kernels.block import BLOCK_ROWS, PANEL_BYTES, write_block
from dlsrank.kernels.profiles import INVERSE_POWER, POWER

_TILE_BYTES = 3 * 2**16  # with the centres, this stays in a core's own cache
_PANELS_BYTES = 2**14
_LARGEST_GROUP_BYTES = 2**23


class Factors(NamedTuple):
    left: Floats  # (n + BLOCK_ROWS, k): the last block may run past the last row
    right: Floats  # (panels, k, centres a panel)
    form: int
    parameter: float


@compiled
def _sizes(factors: Factors) -> tuple[int, int, int]:
    """The numbers of points, of padded centres, and of rows in a tile."""
    panels, depth, lanes = factors.right.shape
    if lanes * factors.right.itemsize != PANEL_BYTES:
        raise ValueError("The centres were packed for another processor.")
    fitting = _TILE_BYTES // (panels * lanes * factors.right.itemsize)
    # With many features the centres outgrow the cache, and more rows must share each visit.
    blocks = max(1, fitting // BLOCK_ROWS, min(depth // 16, 8))
    return len(factors.left) - BLOCK_ROWS, panels * lanes, BLOCK_ROWS * min(blocks, 32)


@compiled
def _room(factors: Factors, rows: int) -> Floats:
    """Space for a tile, starting on a cache line."""
    _, width, _ = _sizes(factors)
    size, item = (rows + BLOCK_ROWS) * width, factors.right.itemsize
    flat = np.empty(size + 64, factors.right.dtype)
    start = (64 - np.int64(flat.ctypes.data % 64)) // item
    return flat[start : start + size].reshape((-1, width))


@compiled
def _tile(factors: Factors, start: int, stop: int, room: Floats) -> Floats:
    left, right, form, parameter = factors
    step = max(1, _PANELS_BYTES // right[0].nbytes)
    for first in range(0, len(right), step):
        for row in range(start, stop, BLOCK_ROWS):
            for panel in range(first, min(first + step, len(right))):
                write_block(left, row, right, panel, room, row - start, form)
    tile = room[: stop - start]
    values = tile.reshape(-1)
    if form == INVERSE_POWER and parameter == 0.5:
        for i in range(values.size):
            values[i] = values.dtype.type(1) / np.sqrt(values[i])
    elif form == INVERSE_POWER:
        for i in range(values.size):
            values[i] = values[i] ** -parameter
    elif form == POWER and parameter != 1:
        for i in range(values.size):
            values[i] = values[i] ** int(parameter)
    return tile


@vectorized
def _scores(tile: Floats, coefficients: Floats, scores: Floats) -> None:
    for i in range(tile.shape[0]):
        total = tile.dtype.type(0)
        for j in range(tile.shape[1]):
            total += tile[i, j] * coefficients[j]
        scores[i] = total


@vectorized
def _add_transposed(tile: Floats, values: Floats, total: Floats) -> None:
    """Three rows at a time, since the loop is bound by its stores."""
    weights, product = values.astype(tile.dtype), np.zeros(tile.shape[1], tile.dtype)
    whole = len(tile) - len(tile) % 3
    for i in range(0, whole, 3):
        a, b, c = weights[i], weights[i + 1], weights[i + 2]
        first, second, third = tile[i], tile[i + 1], tile[i + 2]
        for j in range(product.size):
            product[j] += a * first[j] + b * second[j] + c * third[j]
    for i in range(whole, len(tile)):
        for j in range(product.size):
            product[j] += weights[i] * tile[i, j]
    for j in range(total.size):
        total[j] += product[j]


@compiled
def fill(factors: Factors, centers: int, out: Floats) -> None:
    """Write the kernel matrix Φ into the first `centers` columns of `out`."""
    n, _, rows = _sizes(factors)
    room = _room(factors, rows)
    for start in range(0, n, rows):
        for i, values in enumerate(_tile(factors, start, min(start + rows, n), room)):
            target = out[start + i]
            for j in range(centers):
                target[j] = values[j]


@compiled
def product(factors: Factors, coefficients: Floats) -> Floats:
    """Φβ for each row β of `coefficients` (c, M), as (c, n)."""
    n, _, rows = _sizes(factors)
    room, scores = _room(factors, rows), np.empty((len(coefficients), n))
    for start in range(0, n, rows):
        tile = _tile(factors, start, min(start + rows, n), room)
        for c in range(len(coefficients)):
            _scores(tile, coefficients[c], scores[c, start : start + rows])
    return scores


@compiled
def transposed_product(factors: Factors, values: Floats) -> Floats:
    """Φᵀv, for `values` (n,)."""
    n, width, rows = _sizes(factors)
    room, total = _room(factors, rows), np.zeros(width)
    for start in range(0, n, rows):
        tile = _tile(factors, start, min(start + rows, n), room)
        _add_transposed(tile, values[start : start + rows], total)
    return total


@compiled
def _subtract_group_means(errors: Floats, weights: Floats, edges: Integers) -> None:
    for g in range(len(edges) - 1):
        total = weight = 0.0
        for i in range(edges[g], edges[g + 1]):
            total += weights[i] * errors[i]
            weight += weights[i]
        for i in range(edges[g], edges[g + 1]):
            errors[i] -= total / weight


@compiled
def round_trip(
    factors: Factors,
    coefficients: Floats,
    targets: Floats,
    weights: Floats,
    edges: Integers,
    column_sums: Floats,
) -> tuple[Floats, Floats]:
    """The errors e = Φβ - targets, and Φᵀ(weights e), from one visit to each tile.

    If `edges` is not empty, it bounds groups of rows, and each group's mean error is subtracted.
    If `column_sums` is not empty, Φᵀweights is added to it.
    """
    n, width, rows = _sizes(factors)
    most_rows = max(rows, _LARGEST_GROUP_BYTES // (width * factors.right.itemsize))
    room = _room(factors, min(most_rows, n) if len(edges) else rows)
    errors, total = np.empty(n), np.zeros(width)
    start = first = last = 0
    while start < n:
        stop = min(start + rows, n)
        if len(edges):
            first, last = last, max(last + 1, int(np.searchsorted(edges, stop, side="right")) - 1)
            stop = edges[last]
        # A group too large for one tile needs its mean before any product, so it is visited twice.
        starts, tile = range(start, stop, most_rows), room
        for low in starts:
            tile = _tile(factors, low, min(low + most_rows, stop), room)
            _scores(tile, coefficients, errors[low : low + len(tile)])
        for i in range(start, stop):
            errors[i] -= targets[i]
        _subtract_group_means(errors, weights, edges[first : last + 1])
        for low in starts:
            high = min(low + most_rows, stop)
            if len(starts) > 1:
                tile = _tile(factors, low, high, room)
            _add_transposed(tile, weights[low:high] * errors[low:high], total)
            if len(column_sums):
                _add_transposed(tile, weights[low:high], column_sums)
        start = stop
    return errors, total
