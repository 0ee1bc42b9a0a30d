"""What a fit says of its own model, and the quick way to score one query."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dlsrank import Ranker
from dlsrank.errors import InputError
from dlsrank.metrics import misranking_risk, ndcg


def graded(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "price", "c"])
    worth = frame["a"] * frame["c"] - frame["price"] + random.normal(0, 0.5, rows)
    return frame, (worth + 2).round().clip(0, 4), np.arange(rows) // 20


@pytest.mark.parametrize("grouped", [False, True])
def test_the_figures_are_those_of_new_rows(grouped):
    (frame, grades, groups), (new, truth, queries) = graded(2000), graded(6000, 1)
    model = Ranker(centers=100).fit(frame, grades, groups if grouped else None)
    found, both = model.validation_, (model.predict(new), -new["price"])
    expected = [ndcg(truth, s, queries) if grouped else misranking_risk(truth, s) for s in both]
    assert found["metric"] == ("ndcg@10" if grouped else "misranking")
    assert found["best_column"] == "price" and not found["gives_label_away"]
    assert [found["model"], found["column_alone"]] == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(
    "leak", [lambda grades: -7 * grades, lambda grades: grades.map("g{}".format)]
)
def test_a_column_that_gives_the_label_away_is_named(leak):
    frame, grades, _ = graded(400)
    with pytest.warns(UserWarning, match="outcome alone nearly gives the label away"):
        Ranker().fit(frame.assign(outcome=leak(grades)), grades)


def test_empty_cells_can_give_the_label_away_and_two_rows_cannot():
    frame, grades, _ = graded(600)
    with pytest.warns(UserWarning, match="reason alone"):
        Ranker().fit(frame.assign(reason=np.where(grades > 2, np.nan, 1)), grades > 2)
    found = Ranker(kernel="linear").fit(frame, frame["a"].rank() > 597).validation_
    assert found["best_column"] == "a" and not found["gives_label_away"]


def test_the_command_prints_the_figures_and_leaves_the_rounds_to_json_and_info(cli, tmp_path):
    frame, grades, _ = graded(300)
    frame.assign(y=grades).to_csv(file := tmp_path / "t.csv", index=False)
    command = "fit", file, "--label", "y", "--out", tmp_path / "m", "--overwrite"
    shown, told = cli(*command).out, cli(*command, "--json").json
    assert f"Held-out misranking: {told['validation']['model']:.4f}" in shown
    assert "residual" not in shown and {"machines", "rounds", "residual"} <= told.keys()
    assert Ranker.load(tmp_path / "m").validation_ == told["validation"]
    assert all(
        word in cli("info", tmp_path / "m").out for word in ("machines", "rounds", "residual")
    )


def test_one_query_gets_the_scores_of_a_large_table_with_no_graph(no_compute):
    frame, grades, _ = graded(9000)
    frame.loc[::7, "c"] = np.nan
    model = Ranker(kernel="laplacian", centers=50).fit(frame, grades)
    assert model.model_.details["precision"] == "float32"
    expected, query = model.predict(frame)[:100], frame[:100]
    with no_compute():
        for form in query, query.to_numpy(), query.iloc[:, ::-1].assign(name="x"):
            assert_allclose(model.predict(form), expected, atol=1e-4)
    with pytest.raises(InputError, match="price is infinite"):
        model.predict(query.assign(price=np.inf))
