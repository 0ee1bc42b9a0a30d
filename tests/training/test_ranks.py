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
