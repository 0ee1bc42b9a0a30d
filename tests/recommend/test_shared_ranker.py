"""The softmax loss, and the ranker that minimises it, against dense arithmetic and SciPy."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime, minimize
from scipy.special import logsumexp, softmax

from dlsrank.cluster.dataset import Dataset
from dlsrank.recommend.fitting import ranker_training
from dlsrank.recommend.fitting.examples import InputLayout
from dlsrank.recommend.serving.candidates import Inputs
from dlsrank.rows import Rows
from dlsrank.solvers.losses import SOFTMAX, Loss
from dlsrank.solvers.softmax import SoftmaxTerms

LOSS, NAMES = Loss(SOFTMAX), ["lead", "activity", "other"]
LAYOUT = InputLayout(NAMES, 1)


@pytest.fixture
def terms():
    """One group has a single row, and one has no label."""
    random = np.random.default_rng(0)
    labels = np.array([1, 0, 0.1, 1, 0, 0, 0, 2, 0, 1, 0])
    return SoftmaxTerms(np.array([0, 3, 4, 6, 11]), labels, *random.uniform(0.5, 2, (2, 11)))


def loss_of(terms, scores):
    scores, masses = scores + terms.offsets, terms.weights * terms.labels
    groups = (slice(*edges) for edges in pairwise(terms.edges))
    return sum(masses[g] @ (logsumexp(scores[g], b=terms.weights[g]) - scores[g]) for g in groups)


def hessian_of(terms, scores):
    blocks = []
    for group in map(slice, terms.edges[:-1], terms.edges[1:]):
        chances = softmax((scores + terms.offsets + np.log(terms.weights))[group])
        mass = (terms.weights * terms.labels)[group].sum()
        blocks.append(mass * (np.diag(chances) - np.outer(chances, chances)))
    return block_diag(*blocks)


@pytest.mark.parametrize("spread", [1, 1000])
def test_a_sweep_gives_the_loss_and_its_derivatives(terms, spread):
    scores, direction = np.random.default_rng(1).normal(size=(2, terms.size)) * [[spread], [1]]
    sweep = terms.sweep(LOSS, scores, direction)
    assert sweep.value == pytest.approx(loss_of(terms, scores))
    assert_allclose(
        sweep.gradient, approx_fprime(scores, lambda s: loss_of(terms, s), 1e-6), atol=1e-4
    )
    assert_allclose(sweep.image, hessian_of(terms, scores) @ direction, atol=1e-9)
    nudged = terms.sweep(LOSS, scores + 1e-6 * direction).gradient
    assert_allclose(sweep.image, (nudged - sweep.gradient) / 1e-6, atol=1e-4)


def test_a_row_of_weight_two_counts_as_two_rows(terms):
    scores, twice = np.arange(11) / 5, np.arange(11).repeat(2)
    rows = (column[twice] for column in (terms.labels, terms.weights / 2, terms.offsets))
    doubled = SoftmaxTerms(2 * terms.edges, *rows)
    assert doubled.sweep(LOSS, scores[twice]).value == pytest.approx(
        terms.sweep(LOSS, scores).value
    )


@pytest.mark.parametrize("rate", [1, np.inf])
def test_drawn_pairs_estimate_the_hessian(terms, rate):
    scores, mean, draws = np.arange(11) / 5, np.zeros((11, 11)), 1000
    for seed in range(draws):
        drawn = terms.draw(LOSS, scores, rate, (seed,))
        differences = np.eye(11)[drawn.first] - np.eye(11)[drawn.second]
        mean += differences.T * drawn.weights @ differences / draws
    expected = hessian_of(terms, scores)
    assert_allclose(mean, expected, atol=0.05 * expected.max())
    assert not mean[expected == 0].any()


def examples(users):
    """Each user chose one of eight items, by a rule that the first guess tells only in part."""
    random = np.random.default_rng(0)
    features = random.normal(size=(8 * users, 3)).astype(np.float32)
    features[:, 1] = 2
    liking = (features[:, 0] + 2 * np.abs(features[:, 2]) + random.gumbel(size=8 * users)).reshape(
        -1, 8
    )
    labels = (liking == liking.max(axis=1, keepdims=True)).ravel().astype(float)
    return Rows(features, labels, np.arange(users).repeat(8), random.uniform(1, 2, 8 * users))


@pytest.mark.parametrize("machines", [1, 4])
def test_the_ranker_reaches_the_optimum(monkeypatch, machines):
    monkeypatch.setattr(ranker_training, "CENTERS", 16)
    monkeypatch.setattr(ranker_training, "TOLERANCE", 1e-4)
    monkeypatch.setattr(ranker_training, "_ROWS_PER_MACHINE", 320 // machines)
    rows, ridge = examples(40), 0.05
    ranker = ranker_training.fit_ranker(
        Dataset.in_memory(rows.cut(4)), LAYOUT, ranker_training.Ridge(ridge), 0
    )
    terms = SoftmaxTerms(np.arange(0, 321, 8), rows.labels, rows.weights)
    sizes, vectors = np.linalg.eigh(ranker.kernel(ranker.centers))
    features = ranker.kernel(ranker.points(rows.features), ranker.centers) @ vectors / sizes**0.5
    guess, by_user = ranker.slope * rows.features[:, 0], lambda values: values.reshape(-1, 8)
    masses, logs = by_user(rows.labels * rows.weights), by_user(np.log(rows.weights))

    def objective(point):
        scores = by_user(guess + features @ point)
        sums = logsumexp(scores + logs, axis=1, keepdims=True)
        return np.sum(masses * (sums - scores)) + ridge * point @ point

    expected = guess + features @ minimize(objective, np.zeros(len(sizes))).x
    found = ranker.score(Inputs(NAMES, rows.features.T, np.zeros(3), 1))
    assert_allclose(found, expected, atol=0.02)
    assert loss_of(terms, found) < 0.8 * loss_of(terms, guess)


def test_inputs_are_found_by_name_and_a_missing_one_is_as_usual():
    """A signal may accept the events of a fold and decline all of them, or the other way round."""
    rows = examples(40)
    ranker = ranker_training.fit_ranker(
        Dataset.in_memory([rows]), LAYOUT, ranker_training.Ridge(0.05), 0
    )
    lead, activity, other = rows.features.T

    def score(**inputs):
        values = np.array(list(inputs.values()), np.float32)
        return ranker.score(Inputs(list(inputs), values, np.zeros(len(inputs)), 1))

    given = {"lead": lead, "activity": activity}
    assert_allclose(score(**given, new=lead, other=other), score(**given, other=other), atol=1e-4)
    assert_allclose(score(**given), score(**given, other=0 * other + ranker.means[2]), atol=1e-4)


def test_with_too_few_users_the_first_guess_stands():
    rows = examples(5)
    ranker = ranker_training.fit_ranker(
        Dataset.in_memory([rows]), LAYOUT, ranker_training.Ridge(0.05), 0
    )
    assert_allclose(
        ranker.score(Inputs(NAMES, rows.features.T, np.ones(3), 1)), rows.features[:, 0]
    )
