from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest

from dlsrank.experiments.figure1 import QUICK, _distances
from dlsrank.experiments.grid import AS_PUBLISHED, choose_on_grid
from dlsrank.experiments.published import BANDWIDTHS, PENALTIES, table2, table3
from dlsrank.experiments.simulation import Draw
from dlsrank.rows import Rows
from references import dlsrank_c_step_by_step, kernel_matrix

DRAW = Draw.of(120, 3, 7)
CHOSEN = replace(AS_PUBLISHED, bandwidth=100.0, regularization=0.01)
KERNEL = partial(kernel_matrix, "gaussian", d=100.0)


def risk(labels, scores):
    ordered = labels[:, None] > labels
    return (ordered & (scores[:, None] <= scores)).sum() / ordered.sum()


def direct(kernel, labels, penalty):
    centring = np.eye(len(labels)) - 1 / len(labels)
    ridge = penalty * len(labels) / 2 * np.eye(len(labels))
    return np.linalg.solve(centring @ kernel + ridge, centring @ labels)


def test_the_task_is_the_papers():
    draw = Draw.of(5000, 5, 0)
    assert draw.train.features.shape == (5000, 5)
    assert set(draw.train.features.ravel()) == set(range(1, 101))
    assert list(draw.clean) == [int(np.sqrt(x @ x) / 5) for x in draw.test.features]
    noise = draw.test.labels - draw.clean
    assert 4.9 < noise.max() < 5 and -5 < noise.min() < -4.9
    assert not np.array_equal(draw.test.features, Draw.of(5000, 5, 1).test.features)


def test_one_run_gives_what_the_papers_steps_give_for_every_l():
    machines = list(zip(*(np.split(part, 6) for part in DRAW.train[:2]), strict=True))
    _, (_, *published, _) = DRAW.run_methods(CHOSEN, [6])
    assert [outcome["rounds"] for outcome in published] == [0, 2, 4, 8]
    for outcome in published:
        scores = dlsrank_c_step_by_step(
            KERNEL, machines, DRAW.test.features, 0.01, outcome["rounds"]
        )
        assert outcome["error"] == pytest.approx(np.std(scores - DRAW.clean), rel=1e-8)
        assert outcome["misranking"] == pytest.approx(risk(DRAW.clean, scores))
        assert outcome["noisy_misranking"] == pytest.approx(risk(DRAW.test.labels, scores))
    assert np.all(np.diff([outcome["seconds"] for outcome in published]) > 0)


@pytest.mark.parametrize("penalty", [1e-4, 1e-8])  # the second overflows before round 8
def test_rounds_that_diverge_say_so_and_leave_their_start_standing(penalty):
    asked = replace(CHOSEN, method="dlsrank-c", regularization=penalty, machines=30, rounds=8)
    first, last = map(DRAW.comparison.fit(asked).outcome, (0, 8))
    assert (first["method"], first["status"], last["status"]) == ("dlsrank", "ok", "diverged")
    assert "misranking" not in last


def test_distances_are_in_the_kernels_norm():
    kernel, labels = KERNEL(DRAW.train.features, DRAW.train.features), DRAW.train.labels
    best = direct(kernel, labels, 0.01)
    blocks = np.split(np.arange(120), 6)
    gap = np.concatenate([direct(kernel[np.ix_(b, b)], labels[b], 0.01) / 6 for b in blocks]) - best
    design = replace(QUICK, followed_machines=(6,), followed_rounds=50)
    rows = _distances(design, DRAW, CHOSEN, DRAW.comparison.lsrank(CHOSEN))
    first, *_, last = (row for row in rows if row["method"] == "dlsrank-cg")
    assert first["distance"] == pytest.approx(np.sqrt(gap @ kernel @ gap / (best @ kernel @ best)))
    assert last["distance"] < 1e-5


@pytest.mark.parametrize(("wavelength", "bandwidth"), [(2, 1), (20, 10), (200, 100)])
def test_the_grid_gives_the_best_cell_of_an_exact_cross_validation(wavelength, bandwidth):
    random = np.random.default_rng(0)
    points = random.uniform(0, 3 * wavelength, (200, 2))
    labels = np.sin(2 * points / wavelength).sum(axis=1) + random.normal(0, 0.2, 200)

    def held_out_risk(d, penalty):
        kernel, total = kernel_matrix("gaussian", points, points, d), 0
        for held in np.split(np.arange(200), 5):
            kept = np.setdiff1d(np.arange(200), held)
            coefficients = direct(kernel[np.ix_(kept, kept)], labels[kept], penalty)
            total += risk(labels[held], kernel[np.ix_(held, kept)] @ coefficients)
        return total

    chosen = choose_on_grid(Rows(points, labels))
    best = min(product(BANDWIDTHS, PENALTIES), key=lambda cell: held_out_risk(*cell))
    assert (chosen.bandwidth, chosen.regularization) == best
    assert chosen.bandwidth == bandwidth


def test_published_figures_land_in_their_cells():
    second = table2(5, (60, 120, 240)).set_index(["series", "machines"])
    assert list(second.loc["dlsrank-c (l = 2)", 240]) == [0.0422, 0.0090, 0.0075, 0.0003]
    assert list(second.loc["lsrank", 1]) == [0.0195, 0.0032, 26.734, 1.0449]
    third = table3((1000, 1500), (2, 4, 8)).set_index(["series", "machines"])
    assert list(third.loc["dlsrank", 4]) == [0.4979, 0.0193]
