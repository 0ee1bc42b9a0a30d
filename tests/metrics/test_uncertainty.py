import numpy as np
import pytest
from scipy.stats import ttest_1samp, ttest_rel

from dlsrank.measures.uncertainty import Moments
from dlsrank.metrics import estimate, paired_test

A, B = np.random.default_rng(0).random((2, 30))


def test_interval_matches_scipy_and_leaves_out_skipped_groups():
    expected = (A.mean(), *ttest_1samp(A, 0).confidence_interval(), 30)
    assert estimate([np.nan, *A]) == pytest.approx(expected)
    assert Moments.merge(map(Moments.of, np.split(A, [0, 1, 20]))).estimate() == pytest.approx(
        expected
    )


def test_paired_test_matches_scipy():
    test = ttest_rel(A, B)
    expected = ((A - B).mean(), *test.confidence_interval(), 30, test.pvalue)
    assert paired_test([*A, 1], [*B, np.nan]) == pytest.approx(expected)


def test_too_little_to_go_on():
    assert estimate([0.5]) == pytest.approx((0.5, np.nan, np.nan, 1), nan_ok=True)
    assert np.isnan(estimate([]).mean)
    assert np.isnan(paired_test([1], [0]).p_value)
    assert paired_test(A, A).p_value == 1
