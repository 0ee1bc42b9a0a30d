"""The tile loop: products with a kernel matrix that is never held whole.

One matrix product gives a tile of the kernel's arguments, a vectorised loop turns them into its
values, and the tile serves every product that needs it while it is still in cache.

Throughout, `left` (n, k) and `right` (k, M) are the factors from `Basis`, and `profile` is the
kernel's `(form, parameter)`. Tiles have the factors' precision; sums across tiles are float64.
"""

import math

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled, vectorized
from dlsrank.kernels.exponential import exp2

GAUSSIAN, MATERN_1, MATERN_3, MATERN_5, INVERSE_POWER, POWER = range(6)
Profile = tuple[int, float]

_LOG2_E = math.log2(math.e)
_TILE_BYTES = 2**19
_LEAST_ROWS = 64  # with fewer, BLAS spends its time packing the centres
_LARGEST_GROUP_BYTES = 2**23


@compiled
def _evaluate(values: Floats, profile: Profile) -> None:
    """Turn a flat array of arguments into kernel values, in place."""
    form, parameter = profile
    real = values.dtype.type
    zero, one, third, to_base_two = real(0), real(1), real(1 / 3), real(-_LOG2_E)
    if form == GAUSSIAN:
        for i in range(values.size):
            values[i] = exp2(values[i] if values[i] < zero else zero)
    elif form in (MATERN_1, MATERN_3, MATERN_5):
        linear = zero if form == MATERN_1 else one
        square = third if form == MATERN_5 else zero
        for i in range(values.size):
            distance = np.sqrt(values[i] if values[i] > zero else zero)
            values[i] = (one + distance * (linear + distance * square)) * exp2(
                distance * to_base_two
            )
    elif form == INVERSE_POWER and parameter == 0.5:
        for i in range(values.size):
            values[i] = one / np.sqrt(values[i])
    elif form == INVERSE_POWER:
        for i in range(values.size):
            values[i] = values[i] ** -parameter
    elif parameter != 1:
        for i in range(values.size):
            values[i] = values[i] ** int(parameter)


@compiled
def _tile_rows(right: Floats) -> int:
    return max(_LEAST_ROWS, _TILE_BYTES // (right.shape[1] * right.itemsize))


@compiled
def _tile(left: Floats, right: Floats, profile: Profile, room: Floats) -> Floats:
    flat = room[: left.shape[0] * right.shape[1]]
    tile = flat.reshape((left.shape[0], right.shape[1]))
    np.dot(left, right, tile)
    _evaluate(flat, profile)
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
    product = np.dot(values.astype(tile.dtype), tile)
    for j in range(total.size):
        total[j] += product[j]


@compiled
def fill(left: Floats, right: Floats, profile: Profile, out: Floats) -> None:
    """Write the whole kernel matrix Φ into `out` (n, M)."""
    rows, flat = _tile_rows(right), out.reshape(-1)
    for start in range(0, len(left), rows):
        _tile(left[start : start + rows], right, profile, flat[start * right.shape[1] :])


@compiled
def product(left: Floats, right: Floats, profile: Profile, coefficients: Floats) -> Floats:
    """Φβ for each row β of `coefficients` (c, M), as (c, n)."""
    rows = _tile_rows(right)
    room = np.empty(min(rows, len(left)) * right.shape[1], right.dtype)
    scores = np.empty((len(coefficients), len(left)))
    for start in range(0, len(left), rows):
        tile = _tile(left[start : start + rows], right, profile, room)
        for c in range(len(coefficients)):
            _scores(tile, coefficients[c], scores[c, start : start + rows])
    return scores


@compiled
def transposed_product(left: Floats, right: Floats, profile: Profile, values: Floats) -> Floats:
    """Φᵀv, for `values` (n,)."""
    rows = _tile_rows(right)
    room = np.empty(min(rows, len(left)) * right.shape[1], right.dtype)
    total = np.zeros(right.shape[1])
    for start in range(0, len(left), rows):
        tile = _tile(left[start : start + rows], right, profile, room)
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
    left: Floats,
    right: Floats,
    profile: Profile,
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
    n, centers, rows = len(left), right.shape[1], _tile_rows(right)
    most_rows = max(rows, _LARGEST_GROUP_BYTES // (centers * right.itemsize))
    room = np.empty(min(most_rows, n) * centers, right.dtype)
    errors, total = np.empty(n), np.zeros(centers)
    start = first = last = 0
    while start < n:
        stop = min(start + rows, n)
        if len(edges):
            first, last = last, max(last + 1, np.searchsorted(edges, stop, side="right") - 1)
            stop = edges[last]
        # A group too large for one tile needs its mean before any product, so it is visited twice.
        starts = range(start, stop, most_rows)
        tile = room[:0].reshape((0, centers))
        for low in starts:
            tile = _tile(left[low : min(low + most_rows, stop)], right, profile, room)
            _scores(tile, coefficients, errors[low : low + len(tile)])
        errors[start:stop] -= targets[start:stop]
        _subtract_group_means(errors, weights, edges[first : last + 1])
        for low in starts:
            high = min(low + most_rows, stop)
            if len(starts) > 1:
                tile = _tile(left[low:high], right, profile, room)
            _add_transposed(tile, weights[low:high] * errors[low:high], total)
            if len(column_sums):
                _add_transposed(tile, weights[low:high], column_sums)
        start = stop
    return errors, total
