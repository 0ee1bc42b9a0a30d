"""Items in overlapping blocks, and the exact regressions of a block's items on each other."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from dlsrank.arrays import Floats, Integers, offsets_of
from dlsrank.compiled import compiled
from dlsrank.errors import ConvergenceError
from dlsrank.sparse.links import Links
from dlsrank.sparse.prefetch import prefetch

_POWER_STEPS = 40
_ROUNDINGS = (0.0, 1e-4, 1e-2)  # shares of the diagonal that float32 sums may have lost
_WORST_CANCELLATION = 1e5  # past this, float32 leaves a weight under two digits


class Cluster(NamedTuple):
    """Some `items`, the `graph` of the links among them, and how many cells they are to make."""

    items: Integers
    graph: Any
    n_cells: int

    @classmethod
    def of(cls, cosines: Links, n_cells: int) -> "Cluster":
        """Of all items."""
        from scipy.sparse import csr_array

        offsets, items, weights = cosines
        graph = csr_array((weights, items, offsets.astype(np.int32)), (len(offsets) - 1,) * 2)
        return cls(np.arange(graph.shape[0], dtype=np.int32), graph + graph.T, n_cells)

    def order(self, seed: int) -> Integers:
        """Along the second eigenvector of the graph's lazy random walk."""
        degrees, random = self.graph.sum(axis=1), np.random.default_rng([seed, self.items[0]])
        degrees += 0.1 * degrees.mean() + 1e-9  # or a few stray items would be easiest to cut off
        vector = random.standard_normal(len(degrees), np.float32)
        for _ in range(_POWER_STEPS):
            vector += self.graph @ vector / degrees
            vector -= np.sum(vector * degrees) / degrees.sum()
        return np.argsort(vector, kind="stable")

    def half(self, order: Integers, which: int) -> "Cluster":
        cut = len(order) * (self.n_cells // 2) // self.n_cells
        places = np.sort(np.split(order, [cut])[which])
        return Cluster(
            self.items[places], self.graph[places][:, places], (self.n_cells + which) // 2
        )

    def cells(self, seed: int) -> list[Integers]:
        """Groups of linked items, from halving again and again."""
        if self.n_cells == 1:
            return [self.items]
        order = self.order(seed)
        return [cell for which in (0, 1) for cell in self.half(order, which).cells(seed)]

    def block(self, cell: Integers, sizes: Floats, halo: int) -> Integers:
        """Among all items: those of a cell, and then the `halo` others that tell most about it.

        An item tells more if its links with the cell are strong, and if it is large.
        """
        links = self.graph[cell]
        worth = (np.bincount(links.indices, links.data**2, len(sizes)) + 1e-9) * sizes
        worth[cell], count = -1, min(halo, len(sizes) - len(cell))
        return np.append(cell, np.sort(np.argpartition(-worth, count)[:count]))


def gram_of(parts: Iterable[Links], size: int) -> Floats:
    """The sum of XXᵀ over the parts X, which have a row of users for each of `size` items."""
    gram = np.zeros((size, size), np.float32)
    for part in parts:
        spans = offsets_of(np.bincount(part.items))[:-1, None].repeat(2, axis=1)
        room = np.empty(len(part.items), np.uint16), np.empty_like(part.weights)
        _add_pairs(*part, spans, *room, gram)
    gram += np.tril(gram, -1).T
    return gram


def regressions(gram: Floats, ridges: Floats) -> Floats:
    """Column j regresses item j on the others, as in EASE (Steck, 2019)."""
    # Where very many users rate the same items together, rounding can swamp the ridge.
    for rounding in _ROUNDINGS:
        if (inverse := _upper_inverse(gram, ridges + rounding * np.diag(gram))) is not None:
            break
    else:
        raise ConvergenceError(
            "The regressions between the most-rated items cannot be solved: their sums over users "
            "are not positive definite. Check for items that are copies of each other."
        )
    inverse += np.triu(inverse, 1).T
    inverse /= -np.diag(inverse)
    np.fill_diagonal(inverse, 0)
    return inverse


def _upper_inverse(gram: Floats, ridges: Floats) -> Floats | None:
    """The upper triangle of (gram + diag(ridges))⁻¹, or None if it cannot be trusted."""
    system, diagonal = np.triu(gram), np.diag(gram) + ridges
    np.fill_diagonal(system, diagonal)
    # LAPACK works in place on Fortran order, in which the upper triangle is the lower.
    factor, failed = lapack.spotrf(system.T, lower=True, overwrite_a=True)
    if failed:
        return None
    inverse, failed = lapack.spotri(factor, lower=True, overwrite_c=True)
    sound = not failed and (np.diag(inverse) * diagonal < _WORST_CANCELLATION).all()
    return inverse.T if sound else None


@compiled
def _add_pairs(
    offsets: Integers,
    users: Integers,
    weights: Floats,
    spans: Integers,
    items: Integers,
    values: Floats,
    gram: Floats,
) -> None:
    """The lower triangle. A user's span of `items` fills as the rows go by."""
    for item in range(len(offsets) - 1):
        row, last = gram[item], len(users) - 1
        for entry in range(offsets[item], offsets[item + 1]):
            user, weight = np.uint32(users[entry]), weights[entry]
            far, near = users[min(entry + 12, last)], users[min(entry + 4, last)]
            prefetch(spans, 2 * far, 2 * far + 1)
            prefetch(items, spans[near, 0], spans[near, 1] + 1)
            prefetch(values, spans[near, 0], spans[near, 1] + 1)
            low, high = np.uint64(spans[user, 0]), np.uint64(spans[user, 1])
            items[high], values[high] = item, weight
            spans[user, 1] += 1
            for other in range(low, high + np.uint64(1)):
                row[items[other]] += weight * values[other]
