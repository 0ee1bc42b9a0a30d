import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.stats import rankdata

from dlsrank.solvers.ranks import rank_curve, ranks_within

VALUES = np.random.default_rng(0).integers(9, size=60).astype(float)


def test_ranks_are_scipys_average_ranks():
    expected = (rankdata(VALUES) - 0.5) / 60
    assert_allclose(ranks_within(VALUES), expected)
    assert_allclose(np.interp(VALUES, *rank_curve(VALUES, 60)), expected)


def test_ranks_within_groups_are_those_of_pandas():
    sizes = np.array([1, 20, 9, 30])
    groups = pd.Series(VALUES).groupby(np.repeat(np.arange(4), sizes))
    expected = (groups.rank() - 0.5) / groups.transform("size")
    assert_allclose(ranks_within(VALUES, np.cumsum([0, *sizes])), expected)


def test_a_value_of_weight_two_ranks_as_two_values():
    counts, edges = np.random.default_rng(1).integers(1, 4, 60), np.array([0, 20, 60])
    ends = np.append(0, counts.cumsum())
    repeated = ranks_within(VALUES.repeat(counts), ends[edges])
    assert_allclose(ranks_within(VALUES, edges, counts).repeat(counts), repeated)
    expected = (rankdata(VALUES.repeat(counts)) - 0.5) / counts.sum()
    assert_allclose(
        np.interp(VALUES.repeat(counts), *rank_curve(VALUES, 60, None, counts)), expected
    )
