"""Sparse rows, their products, and the dense tables and solves, against dense arithmetic."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from dlsrank.sparse import factors
from dlsrank.sparse.links import Links, Spans, strongest_sums
from dlsrank.sparse.ridge import solve_ridge
from recommenders import dense

SEEDS, SIZES = st.integers(0, 2**31), st.integers(1, 9)


def drawn(random, rows, size):
    """Empty rows, repeated items, and small whole weights, whose sums are exact, tie and cancel."""
    counts = random.integers(0, 2 * size, rows) * (random.random(rows) < 0.8)
    return Links.of(
        counts, random.integers(size, size=counts.sum()), random.integers(-2, 4, counts.sum())
    )


def entries(links):
    pairs = list(zip(links.items.tolist(), links.weights.tolist(), strict=True))
    return [pairs[low:high] for low, high in pairwise(links.offsets)]


def assert_strongest(found, sums, kept, discounts, banned):
    """Any of the items that tie for the last place may be kept."""
    sums = np.pad(sums, [(0, 0), (0, len(discounts) - sums.shape[1])])
    keys = np.where(
        dense(banned.weighted(1 + 0 * banned.weights), len(discounts)), 0, sums * discounts
    )
    assert found.n_rows == len(sums)
    for row, got in enumerate(entries(found)):
        items = [item for item, _ in got]
        assert len(set(items)) == len(items) and got == [(item, sums[row, item]) for item in items]
        best = sorted(keys[row][keys[row] > 0], reverse=True)[: kept[row]]
        assert sorted(keys[row, items], reverse=True) == best


def limits(random, rows, size):
    """Sums are collected in another way where most items of the catalogue have none."""
    discounts = random.choice(np.float32([0, 0.5, 1, 1, 2]), size + random.choice([0, 50, 2000]))
    return random.integers(0, size + 2, rows), discounts, drawn(random, rows, 1 + size // 3)


@given(SEEDS, SIZES, SIZES, SIZES)
def test_products_keep_the_strongest_of_the_dense_product(seed, rows, middle, size):
    random = np.random.default_rng(seed)
    left, right, wanted = (
        drawn(random, *n) for n in ((rows, middle), (middle, size), (rows, size))
    )
    product, how = dense(left, middle) @ dense(right, size), limits(random, rows, size)
    assert_strongest(left.times(right, *how), product, *how)
    assert_strongest(wanted.strongest(*how), dense(wanted, size), *how)
    assert_array_equal(left.times_at(right, wanted, size), product[wanted.owners, wanted.items])


@given(SEEDS, SIZES, SIZES)
def test_parts_are_summed_at_their_scales(seed, rows, size):
    random = np.random.default_rng(seed)
    parts, scales = [drawn(random, rows, size) for _ in range(3)], random.integers(0, 3, (3, rows))
    total = sum(
        dense(part, size) * scale[:, None] for part, scale in zip(parts, scales, strict=True)
    )
    how = limits(random, rows, size)
    assert_strongest(Links.summed(parts, scales, *how), total, *how)


@given(SEEDS, SIZES, SIZES)
def test_a_profile_weighs_each_place_by_its_distance_from_the_anchor(seed, rows, size):
    random = np.random.default_rng(seed)
    left, items = drawn(random, rows, 3), random.integers(size, size=12, dtype=np.int32)
    values, profile = random.integers(0, 4, (2, 12)).astype(np.float32)
    lows, highs = np.sort(random.integers(0, 13, (2, len(left.items))), axis=0)
    anchors, sums = random.integers(12, size=len(lows)), np.zeros((rows, size))
    for entry, row in enumerate(left.owners):
        for place in range(lows[entry], highs[entry]):
            nearness = profile[abs(place - anchors[entry])]
            sums[row, items[place]] += left.weights[entry] * values[place] * nearness
    spans, how = Spans(lows, highs, anchors, profile), limits(random, rows, size)
    assert_strongest(strongest_sums(left, spans, items, values, *how), sums, *how)


@given(SEEDS, SIZES, SIZES)
def test_rows_are_rearranged_as_lists_would_be(seed, rows, size):
    random = np.random.default_rng(seed)
    first, second = drawn(random, rows, size), drawn(random, rows, size)
    first_rows, others, index = entries(first), entries(second), random.integers(rows, size=5)
    assert entries(Links.stacked([first, second])) == first_rows + others
    assert entries(Links.joined([first, second])) == [
        a + b for a, b in zip(first_rows, others, strict=True)
    ]
    assert entries(first.rows(index)) == [first_rows[row] for row in index]
    assert entries(first.between(1, rows)) == first_rows[1:]
    assert entries(first.where(first.weights > 0)) == [
        [e for e in row if e[1] > 0] for row in first_rows
    ]
    assert entries(first.descending()) == [sorted(row, key=lambda e: -e[1]) for row in first_rows]
    assert_array_equal(first.sums(first.weights), dense(first, size).sum(axis=1))
    assert_array_equal(dense(first.transposed(size), rows), dense(first, size).T)
    assert_array_equal(first.at(second, size), dense(first, size)[second.owners, second.items])


@pytest.mark.parametrize(("size", "count"), [(1, 3), (20, 5), (200, 1), (200, 150)])
def test_highest_is_the_front_of_a_stable_sort(size, count):
    """So neither the other users of a batch nor a rule about other items can reorder a tie."""
    random = np.random.default_rng(0)
    links, allowed = drawn(random, 20, size), random.random(size) < 0.8
    ordered = (sorted(row, key=lambda e: -e[1]) for row in entries(links))
    expected = [[entry for entry in row if allowed[entry[0]]][:count] for row in ordered]
    assert entries(links.highest(count, allowed)) == expected


@given(SEEDS, SIZES, SIZES, st.integers(0, 40))
def test_products_with_tables(seed, rows, size, width):
    random = np.random.default_rng(seed)
    links = drawn(random, rows, size)
    table = random.integers(-3, 4, (size, width)).astype(np.float32)
    matrix, vectors = (
        dense(links, size),
        random.integers(-3, 4, (2, rows, width)).astype(np.float32),
    )
    assert_array_equal(factors.summed_rows(links, table), matrix @ table)
    assert_array_equal(factors.gram_product(links, table), matrix.T @ matrix @ table)
    expected = (vectors @ table.T)[:, links.owners, links.items]
    assert_array_equal(factors.dots(vectors, table, links), expected)


@pytest.mark.parametrize(("size", "rank"), [(40, 40), (40, 0), (400, 20), (400, 400)])
def test_factors_are_near_the_best_of_their_rank(size, rank):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(rank, size)) / (1 + np.arange(rank))[:, None] ** 0.7
    gram = (matrix.T @ matrix).astype(np.float32)
    found, strengths = factors.factorize(gram.__matmul__, size, 0)
    values = np.linalg.eigvalsh(gram.astype(float))[::-1]
    least = np.linalg.norm(values[len(strengths) :])
    assert len(strengths) >= min(rank, 30)
    assert np.linalg.norm(gram - found @ found.T) <= 1.2 * least + 1e-4 * values[0]
    assert_allclose(np.sort(strengths)[::-1][:10], values[: min(rank, 10)], rtol=1e-2)
    assert_allclose(found.T @ found, np.diag(strengths), atol=1e-4 * values[0])


@pytest.mark.parametrize("rows", [5, 50])
def test_both_forms_of_the_small_solve_are_ridge_regression(rows):
    random = np.random.default_rng(rows)
    features = random.normal(size=(rows, 12)).astype(np.float32)
    ridges, right = random.uniform(5, 20, (2, 12)).astype(np.float32)
    gram, room = features.T @ features, np.empty((3, 12), np.float32)
    expected = np.linalg.solve(gram + np.diag(ridges), right)
    for matrix, count in (features, rows), (gram, 0):
        solve_ridge(matrix, count, ridges, right, room, found := np.empty(12, np.float32))
        assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
        solve_ridge(matrix, count, ridges, 0 * right, room, found)
        assert not found.any()
