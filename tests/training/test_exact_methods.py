import tracemalloc
from functools import partial

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from dlsrank import Ranker
from dlsrank.datasets.table import Table
from dlsrank.errors import ConvergenceError, InputError
from dlsrank.kernels import KERNELS
from dlsrank.rows import Rows
from dlsrank.storage.store import create_store
from dlsrank.storage.tables import commit_table, write_chunk
from dlsrank.training.fit import fit_model
from dlsrank.training.methods import history
from dlsrank.training.settings import Settings
from references import dlsrank_c_step_by_step, kernel_matrix, lsrank_over_pairs, paper_task


def ranker(method, kernel="gaussian", bandwidth=100, regularization=0.01, **settings):
    return Ranker(method, kernel, bandwidth, regularization, scale=None, **settings)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("structure", ["plain", "groups", "weights", "both"])
def test_lsrank_minimises_the_explicit_sum_over_pairs(kernel, structure):
    random = np.random.default_rng(1)
    points, new, labels = (
        random.normal(size=(40, 3)),
        random.normal(size=(9, 3)),
        random.normal(size=40),
    )
    groups = random.integers(0, 6, 40) if structure in ("groups", "both") else None
    weights = random.uniform(0.2, 3, 40) if structure in ("weights", "both") else None
    alpha = lsrank_over_pairs(
        kernel_matrix(kernel, points, points, 1.5), labels, 0.03, groups, weights
    )
    expected = kernel_matrix(kernel, new, points, 1.5) @ alpha
    for model in (
        ranker("lsrank", kernel, 1.5, 0.03),
        ranker("dlsrank-cg", kernel, 1.5, 0.03, machines=3, tol=1e-9),
    ):
        np.testing.assert_allclose(
            model.fit(points, labels, groups, weights).predict(new), expected, atol=1e-6
        )


@pytest.mark.parametrize(("method", "rounds"), [("dlsrank", 0), ("dlsrank-c", 1), ("dlsrank-c", 5)])
def test_the_published_methods_follow_the_paper_step_by_step(anywhere, tmp_path, method, rounds):
    points, labels, _ = paper_task(330)
    cuts = [20, 75, 110, 240, 300]
    *machines, (new, _) = zip(np.split(points, cuts), np.split(labels, cuts), strict=True)
    with create_store(tmp_path / "table", "table") as writer:
        chunks = [write_chunk(writer.part_url(f"m{j}"), Rows(*m)) for j, m in enumerate(machines)]
        table = Table.of_store(commit_table(writer, chunks, ["a", "b", "c"], dealt=True))
    model = fit_model(table, Settings(method, "gaussian", 60, 0.02, rounds=rounds, scale=None))
    expected = dlsrank_c_step_by_step(
        partial(kernel_matrix, "gaussian", d=60), machines, new, 0.02, rounds
    )
    np.testing.assert_allclose(model.predict(new), expected, atol=1e-8, rtol=0)
    assert [row["round"] for row in model.history] == list(range(rounds + 1))
    assert all(row["bytes"] > 0 and row["seconds"] > 0 for row in model.history)


def test_conjugate_gradients_reach_lsrank_where_the_papers_step_diverges():
    points, labels, _ = paper_task(1200, noise=1)
    hard = {"bandwidth": 30, "regularization": 1e-4, "machines": 20}
    with pytest.raises(ConvergenceError, match="dlsrank-cg"):
        ranker("dlsrank-c", **hard).fit(points, labels)
    model = ranker("dlsrank-cg", tol=1e-8, **hard).fit(points, labels)
    expected = ranker("lsrank", **hard).fit(points, labels).predict(points)
    np.testing.assert_allclose(model.predict(points), expected, atol=1e-5, rtol=0)
    assert model.converged_ and model.history_["residual"].iloc[-1] <= 1e-8
    assert (np.diff(model.history_["objective"]) < 1e-9).all()


@pytest.mark.parametrize(
    ("kernel", "bandwidth", "penalty"), [("polynomial", 100, 1e-5), ("gaussian", 1000, 1e-6)]
)
def test_a_kernel_of_low_rank_does_not_fake_convergence(kernel, bandwidth, penalty):
    points, labels, _ = paper_task(600)
    model = ranker("dlsrank-cg", kernel, bandwidth, penalty, machines=10, tol=1e-8).fit(
        points, labels
    )
    expected = ranker("lsrank", kernel, bandwidth, penalty).fit(points, labels).predict(points)
    np.testing.assert_allclose(model.predict(points), expected, atol=1e-5, rtol=0)


def test_the_recorded_objective_is_the_papers_risk_plus_the_penalty():
    points, labels, _ = paper_task(100)
    model = ranker("dlsrank-c", machines=2, rounds=2).fit(points, labels)
    errors, (centers, alpha) = (
        labels - model.predict(points),
        (model.model_.centers, model.model_.coefficients),
    )
    norm = alpha @ kernel_matrix("gaussian", centers, centers, 100) @ alpha
    expected = np.mean((errors[:, None] - errors[None, :]) ** 2) + 0.01 * norm
    assert model.history_["objective"].iloc[-1] == pytest.approx(expected, rel=1e-9)


def test_rounds_that_run_out_say_so(monkeypatch):
    points, labels, _ = paper_task(400)
    hard = {"bandwidth": 30, "regularization": 1e-5, "machines": 10}
    with pytest.warns(ConvergenceWarning, match="after 2 rounds"):
        assert not ranker("dlsrank-cg", rounds=2, **hard).fit(points, labels).converged_
    monkeypatch.setattr(history, "MOST_ROUNDS", 3)
    with pytest.raises(ConvergenceError, match="did not reach"):
        ranker("dlsrank-cg", **hard).fit(points, labels)


def test_the_distributed_methods_never_hold_the_kernel_matrix():
    points, labels, _ = paper_task(4000)
    model = ranker("dlsrank-cg", machines=40)
    model.fit(points[:200], labels[:200])  # compiling takes memory too
    tracemalloc.start()
    model.fit(points, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 10


@pytest.mark.parametrize(
    ("settings", "rows", "message"),
    [
        ({"method": "dlsrank-c", "machines": 60}, 50, "60 machines"),
        ({"method": "dlsrank", "centers": 10}, 50, "exact basis"),
        ({"method": "lsrank"}, 1_000_000, "10,000.. GB.*dlsrank-cg"),
        ({"centers": 640_000}, 1_000_000, "640,000 centers would need"),
        ({"regularization": 0}, 50, "regularization must be"),
        ({"method": "newton"}, 50, "'dlsrank-cg'"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(settings, rows, message):
    with pytest.raises(InputError, match=message):
        Ranker(**settings).fit(np.zeros((rows, 1)), np.arange(rows))
