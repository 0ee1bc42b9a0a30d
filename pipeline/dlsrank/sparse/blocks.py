"""Items in overlapping blocks, and the exact regressions of a block's items on each other."""

from collections.abc import Iterable, Iterator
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


class Block(NamedTuple):
    """The first `targets` of the `items` are its cell. Every item lies in just one cell."""

    items: Integers
    targets: int


def blocks_of(cosines: Links, sizes: Floats, cell: int, halo: int, seed: int) -> list[Block]:
    """Cells of up to `cell` linked items, each with the `halo` others that tell most about it.

    An item tells more if its `cosines` with the cell are high, and if it is large.
    """
    from scipy.sparse import csr_array

    graph = csr_array((cosines.weights, cosines.items, cosines.offsets), shape=(len(sizes),) * 2)
    graph, blocks, random = graph + graph.T, [], np.random.default_rng(seed)
    for members in _cells(graph, np.arange(len(sizes)), -(-len(sizes) // cell), random):
        links = graph[members]
        worth = (np.bincount(links.indices, links.data**2, len(sizes)) + 1e-9) * sizes
        worth[members], count = -1, min(halo, len(sizes) - len(members))
        others = np.sort(np.argpartition(-worth, count)[:count])
        blocks.append(Block(np.append(members, others).astype(np.int32), len(members)))
    return blocks


def _cells(
    graph: Any, items: Integers, count: int, random: np.random.Generator
) -> Iterator[Integers]:
    """Halve the graph along the second eigenvector of its lazy random walk, again and again."""
    if count == 1:
        yield items
        return
    degrees = graph.sum(axis=1)
    degrees += 0.1 * degrees.mean() + 1e-9  # or a few stray items would be the easiest to cut off
    vector = random.standard_normal(len(items), np.float32)
    for _ in range(_POWER_STEPS):
        vector += graph @ vector / degrees
        vector -= np.sum(vector * degrees) / degrees.sum()
    halves = np.split(np.argsort(vector, kind="stable"), [len(items) * (count // 2) // count])
    for half, cells in zip(map(np.sort, halves), (count // 2, count - count // 2), strict=True):
        yield from _cells(graph[half][:, half], items[half], cells, random)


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
