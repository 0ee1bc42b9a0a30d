"""Dense tables with a row per item: how they are learned, summed over users, and compared."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dlsrank.arrays import Array, Floats
from dlsrank.compiled import vectorized
from dlsrank.sparse.links import Links
from dlsrank.sparse.prefetch import prefetch

_PASSES = 3
MOST_FACTORS, _LEAST_FACTORS = 128, 8
_LARGEST_TABLE = 4_000_000  # numbers, so that a table stays within a processor's cache
FACTORED_ITEMS = _LARGEST_TABLE // 64 - 1  # with one row for all other items, each has 64 factors


def factorize(
    times_gram: Callable[[Any], Any],
    size: int,
    seed: int,
    most: int = MOST_FACTORS,
    run: Callable[..., Any] = operator.call,
) -> Any:
    """Factors F with FFᵀ near ZᵀZ, and its eigenvalues, from the products Q ↦ ZᵀZQ.

    Subspace iteration, where each pass Y = ZᵀZQ gives the Nyström factors Y(QᵀY)^-½. `run` calls
    each step, and may leave it for later, if `times_gram` does too.
    """
    rank = min(size, np.clip(_LARGEST_TABLE // size // 16 * 16, _LEAST_FACTORS, most))
    found = run(_first_basis, size, rank, seed)
    for remaining in reversed(range(_PASSES)):
        found = run(_next_basis, found, times_gram(found), not remaining)
    return found


def _first_basis(size: int, rank: int, seed: int) -> Floats:
    if rank == size:
        return np.eye(rank, dtype=np.float32)
    return np.random.default_rng(seed).random((size, rank), np.float32) - np.float32(0.5)


def _next_basis(basis: Floats, image: Floats, is_last: bool) -> Floats | tuple[Floats, Floats]:
    sizes, directions = _spectrum(basis.T @ image)
    whitening = directions / np.sqrt(sizes)
    strengths, directions = _spectrum(whitening.T @ (image.T @ image) @ whitening)
    basis = image @ (
        whitening @ directions / np.sqrt(1 if is_last else strengths, dtype=np.float32)
    )
    return (basis, strengths) if is_last else basis


def gram_product(matrix: Links, table: Floats) -> Floats:
    """ZᵀZQ, for the sparse `matrix` Z and the `table` Q."""
    image = np.zeros_like(table)
    _gram_product(*matrix, table, np.empty(table.shape[1], np.float32), image)
    return image


def summed_rows(weights: Links, table: Array) -> Floats:
    """For each row of `weights`, the weighted sum of its items' rows in `table`."""
    sums = np.zeros((weights.n_rows, table.shape[1]), np.float32)
    _sum_rows(*weights, table, sums)
    return sums


def dots(vectors: Floats, table: Floats, wanted: Links) -> Floats:
    """Dot products (c, m) of the n users' `vectors` (c, n, k) with the m wanted items' rows."""
    found = np.empty((len(vectors), len(wanted.items)), np.float32)
    _dots(vectors, table, wanted.offsets, wanted.items, found)
    return found


def unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.sqrt(np.vecdot(rows, rows)) + np.float32(1e-9))[..., None])


def _spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues that are well above float32's rounding, and their vectors."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    clear = values > max(1e-5 * values.max(initial=0), 1e-9)
    return values[clear].astype(np.float32), vectors[:, clear].astype(np.float32)


@vectorized
def _gram_product(
    offsets: Array, items: Array, weights: Floats, table: Floats, row_sum: Floats, image: Floats
) -> None:
    for row in range(len(offsets) - 1):
        for column in range(len(row_sum)):
            row_sum[column] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            item, weight = np.uint32(items[entry]), weights[entry]
            ahead = items[min(entry + 8, len(items) - 1)] * len(row_sum)
            prefetch(table, ahead, ahead + len(row_sum))
            prefetch(image, ahead, ahead + len(row_sum))
            for column in range(len(row_sum)):
                row_sum[column] += weight * table[item, column]
        for entry in range(offsets[row], offsets[row + 1]):
            item, weight = np.uint32(items[entry]), weights[entry]
            for column in range(len(row_sum)):
                image[item, column] += weight * row_sum[column]


@vectorized
def _sum_rows(offsets: Array, items: Array, weights: Floats, table: Array, sums: Floats) -> None:
    for row in range(len(sums)):
        for entry in range(offsets[row], offsets[row + 1]):
            item, weight = np.uint32(items[entry]), weights[entry]
            ahead = items[min(entry + 2, len(items) - 1)] * table.shape[1]
            prefetch(table, ahead, ahead + min(table.shape[1], 256))
            for column in range(table.shape[1]):
                sums[row, column] += weight * np.float32(table[item, column])


@vectorized
def _dots(vectors: Floats, table: Floats, offsets: Array, items: Array, found: Floats) -> None:
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            for kind in range(len(vectors)):
                item, total = np.uint32(items[entry]), np.float32(0)
                for column in range(table.shape[1]):
                    total += vectors[kind, row, column] * table[item, column]
                found[kind, entry] = total
