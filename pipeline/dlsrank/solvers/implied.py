"""The pairs that labels imply: within a group, each row beats those with lower labels."""

import numpy as np

from dlsrank.arrays import Floats, Integers
from dlsrank.rows import Rows, group_edges
from dlsrank.solvers.losses import Terms


def implied_pairs(rows: Rows, budget: int, seed: int) -> Terms:
    """All pairs of unequal labels, or a sample of `budget` of them if there are more.

    As in LSRank, a pair weighs the product of its rows' weights over its group's weight, so a
    group counts by its size and not by its square. The features are not looked at.
    """
    edges = group_edges(rows.groups, rows.size)
    starts = np.repeat(edges[:-1], np.diff(edges))
    order = np.lexsort((rows.labels, starts))
    weights = rows.centering.weights[order]
    shares = weights / np.repeat(np.add.reduceat(weights, edges[:-1]), np.diff(edges))
    # In this order, row i beats the rows starts[i]:stops[i].
    ties = np.union1d(edges, np.flatnonzero(np.diff(rows.labels[order])) + 1)
    stops = np.repeat(ties[:-1], np.diff(ties))
    first: Integers
    second: Integers
    if (counts := stops - starts).sum() <= budget:
        first = np.repeat(np.arange(rows.size), counts)
        second = np.arange(len(first)) - (np.cumsum(counts) - stops)[first]
        amounts = shares[first] * weights[second]
    else:
        first, second, amounts = _sampled(starts, stops, weights, shares, budget, seed)
    places = order.astype(np.int32)
    return Terms(places[first], places[second], np.ones(len(first)), amounts)


def _sampled(
    starts: Integers, stops: Integers, weights: Floats, shares: Floats, budget: int, seed: int
) -> tuple[Integers, Integers, Floats]:
    """Winners are spaced evenly by weight, and each meets a random loser."""
    random, below = np.random.default_rng(seed), np.concatenate([[0], np.cumsum(weights)])
    beaten = below[stops] - below[starts]
    mass = np.cumsum(shares * beaten)
    first = np.searchsorted(mass, (np.arange(budget) + 0.5) * (mass[-1] / budget))
    second = np.searchsorted(below, below[starts][first] + random.random(budget) * beaten[first])
    second = np.clip(second - 1, starts[first], stops[first] - 1)
    return first, second, np.full(budget, mass[-1] / budget)
