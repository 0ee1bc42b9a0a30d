"""Very many small ridge regressions, each solved by a few steps of conjugate gradients.

At a hundred unknowns and a strong ridge, that is several times faster than a factorisation.
"""

import numpy as np

from dlsrank.arrays import Floats
from dlsrank.compiled import vectorized

_TOLERANCE, _MOST_STEPS = 1e-2, 60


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
