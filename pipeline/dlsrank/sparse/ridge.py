"""Very many small ridge regressions, each solved by a few steps of conjugate gradients.

At a hundred unknowns and a strong ridge, that is several times faster than a factorisation.
"""

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.compiled import compiled, vectorized
from dlsrank.sparse.links import Links
from dlsrank.sparse.prefetch import prefetch

_TOLERANCE, _MOST_STEPS = 1e-2, 60


def local_solves(gram: Links, diagonal: Floats, rights: Links) -> Links:
    """For each row of `rights`, with items N and weights b, solve G[N, N] w = b.

    G has this `diagonal`. Its other entries are those that either item's row of `gram` has kept.
    """
    width = int(rights.counts.max(initial=0))
    weights, slots = np.zeros_like(rights.weights), np.full(len(diagonal), width, np.int32)
    system, room = np.empty((width, width + 16), np.float32), np.empty((3, width), np.float32)
    _local_solves(*gram, *rights, diagonal[rights.items], slots, system, room, weights)
    return rights.weighted(weights)


@vectorized
def solve_ridge(
    matrix: Floats, rows: int, diagonal: Floats, right: Floats, room: Floats, solution: Floats
) -> None:
    """Solve (A + diag(diagonal)) w = right, to a relative residual of 1%.

    A is FᵀF, where F is the first `rows` rows of `matrix`. If `rows` is 0, A is the upper left
    corner of `matrix`. The steps stop early if A is indefinite. `room` is three rows of scratch.
    """
    size, residual, direction, image = len(right), room[0], room[1], room[2]
    norm = np.float32(0)
    for a in range(size):
        residual[a], direction[a], solution[a] = right[a], right[a] / diagonal[a], 0
        norm += residual[a] * direction[a]
    enough = _TOLERANCE**2 * norm
    for _ in range(_MOST_STEPS):
        curvature = least = np.float32(0)
        for a in range(size):
            image[a] = diagonal[a] * direction[a]
            least += image[a] * direction[a]
        for a in range(rows or size):
            total = np.float32(0)
            for b in range(size):
                total += matrix[a, b] * direction[b]
            if not rows:
                image[a] += total
                continue
            for b in range(size):
                image[b] += total * matrix[a, b]
        for a in range(size):
            curvature += image[a] * direction[a]
        if not curvature > 1e-2 * least:
            return
        length, before, norm = norm / curvature, norm, np.float32(0)
        for a in range(size):
            solution[a] += length * direction[a]
            residual[a] -= length * image[a]
            image[a] = residual[a] / diagonal[a]
            norm += residual[a] * image[a]
        if norm <= enough:
            return
        for a in range(size):
            direction[a] = image[a] + norm / before * direction[a]


@compiled
def _local_solves(
    offsets: Integers,
    items: Integers,
    values: Floats,
    right_offsets: Integers,
    neighbours: Integers,
    rights: Floats,
    diagonals: Floats,
    slots: Integers,
    system: Floats,
    room: Floats,
    weights: Floats,
) -> None:
    """Entries outside the neighbourhood land in a spare column, which is cheaper than a branch."""
    for row in range(len(right_offsets) - 1):
        low, high = right_offsets[row], right_offsets[row + 1]
        for a in range(high - low):
            slots[neighbours[low + a]] = a
        for a in range(high - low):
            item, ahead = neighbours[low + a], neighbours[min(low + a + 1, len(neighbours) - 1)]
            prefetch(items, offsets[ahead], offsets[ahead + 1])
            prefetch(values, offsets[ahead], offsets[ahead + 1])
            for b in range(high - low):
                system[a, b] = 0
            for link in range(np.uint64(offsets[item]), np.uint64(offsets[item + 1])):
                system[a, np.uint32(slots[np.uint32(items[link])])] = values[link]
            for b in range(a):
                system[a, b] = system[b, a] = max(system[a, b], system[b, a])
        for a in range(high - low):
            slots[neighbours[low + a]] = len(system)
        rows = high - high  # not a constant, for which numba would compile the solver again
        solve_ridge(system, rows, diagonals[low:high], rights[low:high], room, weights[low:high])
