import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau, somersd
from sklearn.metrics import roc_auc_score

import metric_references as reference
from dlsrank import metrics
from dlsrank.errors import InputError
from dlsrank.measures import pairs
from dlsrank.measures.inputs import as_groups

# Few values make ties; neighbours of 1 differ only in the bits that the packed sort leaves out.
values = st.sampled_from([-2.0, -0.0, 0.0, 1.0, 1 + 2**-52, 1 + 2**-51]) | st.floats(-1e300, 1e300)
scores = values | st.sampled_from([-np.inf, np.inf])


@given(st.lists(st.tuples(values, scores, st.integers(0, 2)), min_size=1, max_size=60))
def test_counts_match_every_pair_listed(rows):
    y, s, g = map(np.array, zip(*rows, strict=True))
    assert pairs.count_pairs(y, s, as_groups(None, len(y))).tolist() == [
        reference.pair_counts(y, s)
    ]
    groups = as_groups(g, len(g))
    expected = [reference.pair_counts(y[g == own], s[g == own]) for own in groups.ids]
    assert pairs.count_pairs(y, s, groups).tolist() == expected


@pytest.mark.parametrize(("label_digits", "score_digits"), [(0, 1), (0, 12), (12, 0), (12, 12)])
def test_tau_matches_scipy(label_digits, score_digits):
    y, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    y, s = y.round(label_digits), (y + noise).round(score_digits)
    assert metrics.kendall_tau(y, s) == pytest.approx(kendalltau(y, s).statistic, abs=1e-12)


def test_auc_and_concordance_match_scikit_learn_and_scipy():
    rng = np.random.default_rng(1)
    y = rng.integers(0, 4, 500)
    s = y + rng.integers(0, 6, 500)
    assert metrics.concordance(y, s) == pytest.approx((somersd(y, s).statistic + 1) / 2)
    assert metrics.auc(np.where(y > 1, 7, -1), s) == pytest.approx(roc_auc_score(y > 1, s))
    with pytest.raises(InputError, match="two-valued"):
        metrics.auc(y, s)


def test_a_tie_is_an_error_in_misranking_and_half_in_concordance():
    y, s = [10, 0, 0, 1, 5], [3] * 5
    assert metrics.misranking_risk(y, s) == 1
    assert metrics.concordance(y, s) == 0.5
    assert metrics.kendall_tau(y, s) == 0


def test_groups_weigh_alike_and_those_without_pairs_are_skipped():
    y, s = [1, 1, 2, 2, 3, 5, 5], [2, 1, 1, 2, 3, 0, 1]
    assert metrics.misranking_risk(y, s, [7, "7", 7, "7", "7", "c", "c"]) == 0.5
    assert np.isnan(metrics.misranking_risk([5, 5], [0, 1]))
    assert np.isnan(metrics.misranking_risk([], []))


def test_ten_billion_rows_do_not_overflow():
    n = 2_500_000_000
    counts = pairs.count_table_pairs(np.array([[2 * n, n], [0, n]]))
    tied = n * (2 * n - 1) + n * (n - 1)
    assert counts.tolist() == [2 * n * n, 0, n * n, 2 * n * n, tied]
    assert sum(counts) > 2**63
    assert pairs.pair_metrics(counts)["misranking"] == pytest.approx(1 / 3)


def test_pandas_is_matched_by_position_and_left_unchanged():
    frame = pd.DataFrame({"y": [3, 1, 2], "s": [0.3, 0.2, 0.1], "g": list("aaa")}, index=[9, 4, 4])
    before = frame.copy()
    y, g = frame["y"].astype("Int64"), frame["g"].astype("category")
    assert metrics.misranking_risk(y, frame[["s"]].reset_index(drop=True), g) == pytest.approx(
        1 / 3
    )
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [0, np.nan]), "scores: row 2 is NaN"),
        (([np.inf, 2], [0, 1]), "labels: row 1 is missing or infinite"),
        (([1, 2], [0, 1], ["a", None]), "groups: row 2 has no id"),
        (([1, 2], [0, 1, 2]), "2 rows but 3 scores"),
        (([1, 2], [0, 1], [1]), "2 rows but 1 groups"),
        ((["good", "bad"], [0, 1]), "must all be numbers"),
        ((np.eye(2), np.eye(2)), "one column"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        metrics.misranking_risk(*arguments)
