from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from dlsrank.errors import InputError
from dlsrank.reviewers import study as study_module
from dlsrank.reviewers.panel import Thresholds
from dlsrank.reviewers.study import Study, run_study, study_reviewers
from dlsrank.storage.workspace import Workspace
from dlsrank.training.settings import Settings

GIVEN = Settings(kernel="gaussian", bandwidth=6.0, regularization=0.02, scale=None, tol=1e-8)
ONE = Study(Thresholds(reviewers=1), machines=(2,), rounds=(2,), settings=GIVEN)


def misranking(labels, scores):
    better = np.subtract.outer(np.asarray(labels), np.asarray(labels)) > 0
    return (np.subtract.outer(np.asarray(scores), np.asarray(scores))[better] <= 0).mean()


def lsrank(train, others):
    """A dense solve of (WK + λn/2) α = Wy, with the settings of GIVEN."""
    features, size = train.filter(like="reviewer "), len(train)
    centering = np.eye(size) - 1 / size
    system = centering @ rbf_kernel(features, gamma=1 / 72) + 0.01 * size * np.eye(size)
    weights = np.linalg.solve(system, centering @ train.rating)
    return rbf_kernel(others[features.columns], features, gamma=1 / 72) @ weights


def test_figures_and_lists_can_be_rebuilt_from_the_saved_table(film_store, tmp_path):
    study = replace(ONE, save_tables=True, min_references=8)
    result = study_reviewers(film_store.path, tmp_path, study)
    (user,) = result.panel.users
    table = pd.read_parquet(tmp_path / f"tables/user-{user}-repeat-1.parquet")
    train, test = table[table.split == "train"], table[table.split == "test"]
    assert len(train) == round(0.8 * len(table))

    ratings = pd.concat(film_store.table(i).to_pandas() for i in range(film_store.n_chunks))
    others = ratings[ratings.user != user].pivot(index="item", columns="user", values="rating")
    found = pd.read_csv(tmp_path / "results.csv").set_index("method").misranking
    assert list(found.index) == ["film-average", "lsrank", "dlsrank", "dlsrank-c", "dlsrank-cg"]
    averages = others.mean(axis=1)[test.item]
    assert found["film-average"] == pytest.approx(misranking(test.rating, averages))
    expected = misranking(test.rating, lsrank(train, test))
    assert found[["lsrank", "dlsrank-cg"]].tolist() == pytest.approx([expected] * 2, abs=1e-3)

    unseen = pd.read_csv(tmp_path / "unseen.csv", dtype={"item": str})
    judged = others[others.count(axis=1) >= 8].drop(table.item, errors="ignore")
    assert sorted(unseen.item) == sorted(judged.index)
    filled = judged.T.fillna(judged.median(axis=1)).T.add_prefix("reviewer ").loc[unseen.item]
    assert np.ptp(unseen.score - lsrank(table, filled)) < 1e-5
    assert unseen.score.is_monotonic_decreasing
    assert unseen["rank"].tolist() == list(range(1, len(unseen) + 1))
    assert unseen.title.tolist() == ratings.groupby("item").title.first()[unseen.item].tolist()


def test_settings_are_chosen_on_training_rows_for_every_count(film_store, tmp_path):
    seen = []

    def choose(train, asked):
        seen.append(train)
        return GIVEN

    study = replace(ONE, repeats=2, machines=(2, 3), rounds=(1, 3), unseen=False)
    result = run_study(film_store, study, Workspace(str(tmp_path)), choose=choose)
    assert [rows.size for rows in seen] == result.results.groupby(
        "repeat"
    ).train_rows.first().tolist()
    assert not np.array_equal(seen[0].labels, seen[1].labels)
    means = result.means().query("method == 'dlsrank-c'")
    assert means[["machines", "rounds", "trials"]].to_numpy().tolist() == (
        [[2, 1, 2], [2, 3, 2], [3, 1, 2], [3, 3, 2]]
    )
    rounds = result.rounds.query("method == 'dlsrank-c' and repeat == 1 and machines == 2")
    assert rounds["round"].tolist() == [0, 1, 0, 1, 2, 3]


def test_divergence_is_reported_unless_the_regularization_may_rise(film_store, tmp_path):
    weak = replace(GIVEN, regularization=1e-5, tol=1e-3)

    def fits(settings, name):
        study = replace(ONE, machines=(6,), rounds=(8,), settings=settings, unseen=False)
        result = run_study(
            film_store, study, Workspace(f"{tmp_path}/{name}"), choose=lambda *_: weak
        )
        return result.results.set_index("method")

    given = fits(weak, "given")
    assert given.status[["dlsrank-c", "dlsrank-cg"]].tolist() == ["diverged", "ok"]
    assert np.isnan(given.misranking["dlsrank-c"])
    raised = fits(replace(weak, regularization="auto"), "open")
    assert raised.status["dlsrank-c"] == "ok"
    assert raised.regularization["dlsrank-c"] > raised.regularization["dlsrank-cg"] == 1e-5


def test_an_interrupted_study_resumes_after_its_last_repeat(film_store, tmp_path, monkeypatch):
    calls, run = [], study_module.run_trial

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(study_module, "run_trial", interrupted_once)
    study = replace(ONE, repeats=2, save_tables=True)
    with pytest.raises(KeyboardInterrupt):
        study_reviewers(film_store.path, tmp_path, study)
    assert not (tmp_path / "results.csv").exists()
    result = study_reviewers(film_store.path, tmp_path, study)
    assert len(calls) == 3
    assert result.results.groupby("repeat").misranking.count().tolist() == [5, 5]
    assert len(result.unseen)
    assert len(list(tmp_path.glob("tables/*.parquet"))) == 2

    (notes := tmp_path / "tables/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="files that dlsrank did not write"):
        study_reviewers(film_store.path, tmp_path, ONE, overwrite=True)
    notes.unlink()
    study_reviewers(film_store.path, tmp_path, ONE, overwrite=True)
    assert not notes.parent.exists()


def test_options_are_plain_keywords(film_store, tmp_path):
    given = {"bandwidth": 6, "regularization": 0.02, "band": "20-300", "references": 8}
    result = study_reviewers(
        film_store, tmp_path, user=1, machines=2, rounds=[3, 1, 3], min_references=99, **given
    )
    assert (result.panel.users, result.panel.band, result.panel.references) == (
        ("1",),
        (20, 300),
        8,
    )
    published = result.results.query("method == 'dlsrank-c'")
    found = published[["machines", "rounds", "bandwidth", "regularization"]]
    assert found.to_numpy().tolist() == [[2, 3, 6, 0.02], [2, 1, 6, 0.02]]
    assert result.unseen.empty
    with pytest.raises(TypeError, match="references"):
        study_reviewers(film_store, tmp_path / "other", refrences=8)
    with pytest.raises(InputError, match="start at 1"):
        study_reviewers(film_store, tmp_path / "other", machines=0)


def test_the_command_on_a_cluster_gives_what_threads_give(cli, film_store, scheduler, tmp_path):
    options = ("--out", tmp_path / "a", "--reviewers", 1, "--scheduler", scheduler)
    outcome = cli("reviewers", film_store.path, *options)
    assert outcome.code == 0, outcome.err
    assert "Dashboard: http://127.0.0.1" in outcome.err
    assert "Adapted" in outcome.err
    expected = study_reviewers(film_store, tmp_path / "b", reviewers=1)
    results = pd.read_csv(tmp_path / "a/results.csv")
    assert ",".join(results).startswith("user,repeat,method,machines,rounds,misranking,seconds,")
    assert results.misranking.tolist() == pytest.approx(expected.results.misranking.tolist())
    unseen = pd.read_csv(tmp_path / "a/unseen.csv", dtype=str)
    assert unseen.item.tolist() == expected.unseen.item.tolist()
    assert unseen.title[0] in outcome.out
    assert f"{results.misranking.iloc[-1]:.4f}" in outcome.out


@pytest.mark.parametrize(
    ("options", "cause"),
    [(("--band", "many"), "--band"), (("--machines", 900), "--machines"), (("--user", "x"), "'x'")],
)
def test_a_refusal_leaves_no_output(cli, film_store, scheduler, tmp_path, options, cause):
    given = ("--scheduler", scheduler, "--bandwidth", 5, "--regularization", 1, *options)
    outcome = cli("reviewers", film_store.path, "--out", tmp_path / "out", *given)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert not (tmp_path / "out").exists()
