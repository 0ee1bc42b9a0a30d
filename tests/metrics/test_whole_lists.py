"""Metrics without a cut-off, and the manual's recipes for other tools' figures."""

import numpy as np
import pytest
import pytrec_eval
from sklearn.metrics import ndcg_score

import metric_references as reference
from dlsrank import metrics

NAMES = {
    "bpref": "bpref",
    "r_precision": "Rprec",
    "map": "map",
    "mrr": "recip_rank",
    "ndcg": "ndcg",
}


@pytest.mark.parametrize("seed", range(12))
def test_ties_give_the_mean_of_trec_eval_over_every_order(seed):
    random = np.random.default_rng(seed)
    labels, scores = random.integers(0, 3, 7) * (random.random(7) < 0.7), random.integers(0, 3, 7)
    runs = {
        str(number): {str(row): -float(place) for place, row in enumerate(order)}
        for number, order in enumerate(reference.orders(scores))
    }
    qrels = {run: {str(row): int(label) for row, label in enumerate(labels)} for run in runs}
    each = pytrec_eval.RelevanceEvaluator(qrels, set(NAMES.values())).evaluate(runs).values()
    ours = metrics.by_group(labels, scores, None, NAMES, metrics.Conventions("linear", 1, "zero"))
    for name, theirs in NAMES.items():
        assert ours[name][0] == pytest.approx(np.mean([own[theirs] for own in each])), name


@pytest.fixture(scope="module")
def queries():
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, (30, 12)) * (random.random((30, 12)) < random.random((30, 1)))
    labels[0] = 0
    return labels, labels + 2 * random.normal(size=labels.shape), np.arange(30).repeat(12)


def test_the_recipe_for_scikit_learn(queries):
    labels, scores, groups = queries
    columns = labels.ravel(), scores.round().ravel(), groups
    for k in 3, None:
        ours = metrics.ndcg(*columns, k=k, gain="linear", empty_queries="zero")
        assert ours == pytest.approx(ndcg_score(labels, scores.round(), k=k))


def test_the_recipe_for_lightgbm(queries):
    lightgbm = pytest.importorskip("lightgbm")
    labels, scores, groups = (own.ravel() for own in queries)
    settings = {"objective": "none", "metric": ["ndcg", "map"], "eval_at": 3, "verbose": -1}
    data = lightgbm.Dataset(scores[:, None], labels, group=[12] * 30, init_score=scores)
    theirs = [own[2] for own in lightgbm.Booster(settings | {"num_threads": 1}, data).eval_train()]
    names, conventions = ["ndcg@3", "capped_map@3"], metrics.Conventions(empty_queries="one")
    ours = metrics.by_group(labels, scores, groups, names, conventions)
    assert [ours[name].mean() for name in names] == pytest.approx(theirs)
