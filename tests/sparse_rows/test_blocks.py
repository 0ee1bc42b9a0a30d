"""Blocks of items, against dense algebra."""

import numpy as np
from numpy.testing import assert_allclose

from dlsrank.sparse.blocks import Cluster, gram_of, regressions
from dlsrank.sparse.links import Links


def sparse(table):
    return Links.dense(table).where(table.ravel() != 0)


def test_regressions_from_parts_of_the_users_are_least_squares():
    random = np.random.default_rng(0)
    users = random.random((90, 12)) * (random.random((90, 12)) < 0.4)
    users[:, 5], ridges = 0, 1 + random.random(12)
    gram = gram_of([sparse(part.T) for part in (users[:50], users[:0], users[50:])], 12)
    assert_allclose(gram, users.T @ users, rtol=1e-5)
    for item, weights in enumerate(regressions(gram, ridges).T):
        others = np.arange(12) != item
        design = np.vstack([users[:, others], np.diag(ridges[others] ** 0.5)])
        expected = np.linalg.lstsq(design, np.pad(users[:, item], (0, 11)))[0]
        assert_allclose(weights, np.insert(expected, item, 0), atol=1e-5)


def blocks_of(cosines, sizes, cell, halo, seed):
    whole = Cluster.of(cosines, -(-len(sizes) // cell))
    return [(whole.block(items, sizes, halo), len(items)) for items in whole.cells(seed)]


def test_cells_are_the_graphs_communities_and_halos_their_strongest_links():
    place = np.random.default_rng(0).permutation(40)
    gaps = abs(place[:, None] - place)
    cosines = 0.8 * (place[:, None] // 10 == place // 10) + 0.2 * (gaps == 1)
    blocks = blocks_of(sparse(cosines * (gaps > 0)), np.ones(40), 10, 2, seed=0)
    cells = sorted(sorted(place[items[:targets]]) for items, targets in blocks)
    assert cells == np.arange(40).reshape(4, 10).tolist()
    for items, targets in blocks:
        low = place[items[:targets]].min()
        assert len(set(items)) == 12
        assert {low - 1, low + 10} - {-1, 40} <= set(place[items[targets:]])


def test_items_without_links_still_get_blocks():
    blocks = blocks_of(sparse(np.zeros((7, 7))), np.arange(1.0, 8), 3, 50, seed=0)
    assert sorted(item for items, targets in blocks for item in items[:targets]) == [*range(7)]
    assert all(sorted(items) == [*range(7)] for items, _ in blocks)


def test_the_largest_entries_keep_their_signs():
    table = np.array([[0.5, -3, 1, 2], [0, 0, 0, -1]])
    found = Links.dense(table).largest(2, np.float32([10, 1, 1, 1]))
    entries = zip(found.owners, found.items, found.weights, strict=True)
    assert sorted(entries) == [(0, 0, 0.5), (0, 1, -3), (1, 3, -1)]
