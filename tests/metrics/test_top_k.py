from itertools import product

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

import metric_references as reference
from dlsrank import metrics
from dlsrank.errors import InputError
from dlsrank.measures.conventions import high_rating, list_names

row = st.tuples(st.integers(0, 3), st.sampled_from([-np.inf, 0, 1, 2, np.inf]))


@given(st.lists(st.lists(row, min_size=1, max_size=6), min_size=1, max_size=3), st.integers(1, 7))
def test_ties_are_averaged_over_every_order(queries, k):
    rows = np.array([(*own, query) for query, rows in enumerate(queries) for own in rows])
    found = metrics.by_group(*np.random.default_rng(0).permutation(rows).T, list_names(k))
    for place, query in enumerate(found.pop("group")):
        expected = reference.list_metrics(*zip(*queries[int(query)], strict=True), k)
        assert {name: own[place] for name, own in found.items()} == pytest.approx(
            expected, nan_ok=True
        )


def test_ndcg_matches_scikit_learn_with_ties():
    y, s = np.random.default_rng(0).integers(0, 5, (2, 40, 30))
    flat = y.ravel(), s.ravel(), np.arange(40).repeat(30)
    assert metrics.ndcg(*flat, k=7, gain="linear") == pytest.approx(ndcg_score(y, s, k=7))
    assert metrics.ndcg(*flat, k=7) == pytest.approx(ndcg_score(2**y - 1, s, k=7))


def test_untied_rows_match_trec_eval():
    rng = np.random.default_rng(1)
    y, s, g = rng.poisson(0.3, 400), rng.permutation(400), rng.integers(0, 50, 400)
    truth, run = (
        {str(q): {str(i): int(v[i]) for i in np.flatnonzero(g == q)} for q in g} for v in (y, s)
    )
    measures = {"ndcg_cut_5", "map_cut_5", "recip_rank", "P_5", "recall_5", "success_5"}
    theirs = pytrec_eval.RelevanceEvaluator(truth, measures).evaluate(run).values()
    ours = {
        "ndcg_cut_5": metrics.ndcg(y, s, g, k=5, gain="linear", empty_queries="zero"),
        "map_cut_5": metrics.mean_average_precision(y, s, g, k=5, empty_queries="zero"),
        "recip_rank": metrics.mean_reciprocal_rank(y, s, g, k=400, empty_queries="zero"),
        "P_5": metrics.precision(y, s, g, k=5, empty_queries="zero"),
        "recall_5": metrics.recall(y, s, g, k=5, empty_queries="zero"),
        "success_5": metrics.hit_rate(y, s, g, k=5, empty_queries="zero"),
    }
    assert ours == pytest.approx({name: np.mean([own[name] for own in theirs]) for name in ours})


def test_equal_scores_share_their_gain():
    assert metrics.ndcg([10, 0, 0, 1, 5], [1] * 5, gain="linear") == pytest.approx(
        0.690979, abs=1e-6
    )


@pytest.mark.parametrize(("choice", "expected"), [("skip", 1), ("zero", 0.5), ("one", 1)])
def test_a_query_with_nothing_relevant(choice, expected):
    y = [1, 0, 1, 0, 0, 0]
    assert metrics.ndcg(y, y, list("aaabbb"), empty_queries=choice) == expected


def test_short_queries_count():
    y, groups = [1, 0, 0, 1] + [0] * 11 + [1], np.repeat([1, 3, 12], [1, 3, 12])
    assert metrics.ndcg(y, -np.arange(16), groups) == pytest.approx((1 + 0.5 + 0) / 3)


def test_gains_that_make_no_sense_are_refused():
    with pytest.raises(InputError, match="linear gain"):
        metrics.ndcg([250_000, 1e300], [0, 1])
    with pytest.raises(InputError, match="negative"):
        metrics.ndcg([-1, 1], [0, 1], gain="linear")
    with pytest.raises(InputError, match="K at least 1"):
        metrics.ndcg([0, 1], [0, 1], k=0)
    assert metrics.ndcg([250_000, 1e300], [0, 1], gain="linear") == 1
    assert metrics.ndcg([-1, 1], [0, 1], gain="binary") == 1
    assert metrics.precision([3, 4, 5], [3, 2, 1], k=2, relevant=4) == 0.5


def test_lists_against_truth():
    lists = ["a", "a", "a", "c"], ["x", "y", "new", "x"], [2, 1, 1, 1]
    truth = ["b", "a", "a", "a"], ["x", "y", "z", "x"], [5, 5, 4, 1]
    found = metrics.lists_by_user(lists, truth, list_names(2), metrics.Conventions("binary", 4))
    assert found.pop("group").tolist() == ["b", "a"]
    expected = reference.list_metrics([0, 1, 0], [2, 1, 1], 2, truth=[1, 1, 0])
    assert {name: own[1] for name, own in found.items()} == pytest.approx(expected)
    assert not any(own[0] for own in found.values())
    with pytest.raises(InputError, match="twice"):
        metrics.lists_by_user((["a", "a"], ["x", "x"], [1, 2]), truth)


def test_coverage_is_averaged_over_ties():
    lists = {"a": (list("wxyz"), [2, 1, 1, 1]), "b": (list("xyv"), [0, 0, 0])}
    heads = [
        [{items[i] for i in order[:2]} for order in reference.orders(s)]
        for items, s in lists.values()
    ]
    expected = np.mean([len(a | b) for a, b in product(*heads)]) / 10
    rows = [(user, *own) for user, columns in lists.items() for own in zip(*columns, strict=True)]
    assert metrics.coverage(tuple(zip(*rows, strict=True)), 10, k=2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scale", "high"),
    [
        ([1, 2, 3, 4, 5], [4, 5]),
        ([0.5, 3.5, 4, 5], [4, 5]),
        ([4, 5], [4, 5]),
        ([0, 7, 8, 10], [8, 10]),
        ([0, 1], [1]),
        ([1], [1]),
    ],
)
def test_high_ratings(scale, high):
    assert [rating for rating in scale if rating >= high_rating(min(scale), max(scale))] == high


def test_play_counts_are_high_above_their_mean():
    assert high_rating(1, 15_000, mean=40) == 40
    assert high_rating(1, 5, mean=2) == 4
