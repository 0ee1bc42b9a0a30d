import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dlsrank import Ranker

random = np.random.default_rng(0)
X = random.normal(loc=1, size=(1200, 3)) * [1, 0.7, 0.4]
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * random.normal(size=1200)
PLAIN = ["--label", "y", "--scale", "none", "--regularization", 1e-3, "--centers", 50]


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(X, columns=[*"pqr"]).assign(y=Y).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_the_linear_kernels_spectrum_is_that_of_the_covariance(cli, table):
    found = cli("spectrum", table, "--kernel", "linear", *PLAIN, "--json").json
    expected = np.linalg.eigvalsh(np.cov(X.T, bias=True))[::-1]
    values = {name: own[:4] for name, own in found["eigenvalues"].items()}
    assert_allclose(values["centered"], [*expected, 0], atol=1e-12)
    assert_allclose(values["pair"], [*2 * expected, 0], atol=1e-12)
    assert_allclose(values["plain"][:3], np.linalg.eigvalsh(X.T @ X / 1200)[::-1])
    assert found["dimensions"][0]["centered"] == pytest.approx(sum(expected / (expected + 0.1)))


def test_the_advice_from_a_sample_is_enough_for_the_whole_table(cli, table):
    given = ["--kernel", "gaussian", "--bandwidth", 1, "--sample", 400, "--json", *PLAIN]
    found = cli("spectrum", table, *given).json
    assert (found["rows"], found["sampled"]) == (1200, 400)
    advice = next(row for row in found["dimensions"] if row["regularization"] == 1e-3)
    ranker = Ranker(kernel="gaussian", bandwidth=1, regularization=1e-3, scale=None)
    exact = ranker.fit(X, Y).predict(X)
    few = ranker.set_params(centers=advice["centers"]).fit(X, Y).predict(X)
    assert advice["centers"] < 200 and np.std(few - exact) < 0.02 * np.std(exact)
    machines = 1200 // advice["rows_a_machine"]
    ranker.set_params(centers="all", method="dlsrank-cg", machines=machines).fit(X, Y)
    assert machines > 1 and ranker.rounds_ <= 15


def test_a_table_without_labels_gets_a_report_and_a_plot(cli, table, tmp_path):
    command = ["spectrum", table, "--sample", 100, "--out", tmp_path / "plot.png"]
    shown = cli(*command)
    assert "100 of 1,200 rows" in shown.out and "at least: raise --sample" in shown.out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in cli(*command).err
    assert cli("spectrum", table, "--out", tmp_path / "plot.txt").code == 2
