import numpy as np
import pandas as pd
import pytest

from dlsrank.datasets.ingest import as_store
from dlsrank.datasets.table import open_table_store
from dlsrank.errors import InputError
from dlsrank.reviewers.films import build_submatrix
from dlsrank.reviewers.panel import Thresholds, choose_panel, draw_references
from dlsrank.reviewers.tables import submatrix
from dlsrank.storage.store import open_store


def all_ratings(store):
    return pd.concat(store.table(index).to_pandas() for index in range(store.n_chunks))


def papers_submatrix(ratings, user, references):
    """The paper's steps, one by one, on a dense pandas matrix."""
    matrix = ratings.pivot(index="item", columns="user", values="rating")
    matrix = matrix[matrix[user].notna()]
    features = matrix[list(references)].dropna(how="all").dropna(how="all", axis=1)
    features = features.T.fillna(features.median(axis=1)).T.add_prefix("reviewer ")
    return features.assign(rating=matrix[user]).sort_index().sort_index(axis=1)


def test_a_file_matches_plain_pandas(cli, film_store, tmp_path, anywhere):
    ratings = all_ratings(film_store)
    counts = ratings.user.value_counts()
    band = counts[(counts >= 25) & (counts < 50)].index
    options = ("--user", counts.index[0], "--band", "25-50", "--out", tmp_path / "t.parquet")
    assert cli("submatrix", film_store.path, *options).code == 0
    table = pd.read_parquet(tmp_path / "t.parquet")
    assert table.columns[-1] == "rating"
    found = table.drop(columns="title").set_index("item").sort_index().sort_index(axis=1)
    expected = papers_submatrix(ratings, counts.index[0], band)
    assert len(expected) < counts.iloc[0]
    pd.testing.assert_frame_equal(found, expected, check_names=False)


def test_a_store_has_a_chunk_for_each_machine(cli, film_store, tmp_path):
    options = ("submatrix", film_store.path, "--user", "1", "--references", 20, "--out")
    assert cli(*options, tmp_path / "t.zarr", "--machines", 3, "--json").json["machines"] == 3
    assert submatrix(film_store, tmp_path / "t.csv", user=1, references=20).features == 20
    table, file = open_table_store(tmp_path / "t.zarr"), pd.read_csv(tmp_path / "t.csv", dtype=str)
    assert (len(table.chunks), table.dealt, table.width) == (3, True, 20)
    features = np.concatenate([chunk.load().features for chunk in table.chunks])
    assert np.array_equal(features, file[table.feature_names].astype(float))
    parts = open_store(tmp_path / "t.zarr").parts.values()
    assert [i for part in parts for i in part.array("item")] == file.item.tolist()
    assert cli("info", tmp_path / "t.zarr", "--json").json["kind"] == "table"


def test_a_reviewer_with_no_film_in_common_has_no_say(tmp_path):
    rows = [("me", "a", 1), ("me", "b", 2), ("me", "mine", 3), ("far", "c", 1), ("far", "d", 1)]
    rows += [("x", "a", 4), ("x", "c", 5), ("y", "b", 0), ("z", "a", 1), ("z", "b", 3)]
    store = as_store(pd.DataFrame(rows, columns=["user", "item", "rating"]), tmp_path / "s")
    matrix = build_submatrix(store, choose_panel(store, Thresholds(users=("me",)), 0), "me")
    assert matrix.feature_names == ["reviewer x", "reviewer y", "reviewer z"]
    order = np.argsort(matrix.films)
    assert matrix.rows.features[order].tolist() == [[4, 2.5, 1], [1.5, 0, 3]]
    assert matrix.film_averages[order].tolist() == [2.5, 1.5]
    unseen = matrix.score_unseen(lambda features: features @ [100, 10, 1], 1)
    assert store.item_ids().take(unseen.index.to_numpy()).to_pylist() == ["c"]
    assert unseen.tolist() == [555]


def test_spreading_the_work_changes_nothing(film_store, monkeypatch):
    panel = choose_panel(film_store, Thresholds(references=20, users="1"), 0)
    whole = build_submatrix(film_store, panel, "1")
    monkeypatch.setattr("dlsrank.reviewers.films._PARTITION_RATINGS", 500)
    spread = build_submatrix(film_store, panel, "1")
    assert spread.unseen.npartitions > whole.unseen.npartitions == 1
    assert np.array_equal(spread.rows.features, whole.rows.features)
    assert np.array_equal(spread.rows.labels, whole.rows.labels)
    assert np.array_equal(spread.film_averages, whole.film_averages)
    scores = [matrix.score_unseen(lambda rows: rows.sum(axis=1), 2) for matrix in (spread, whole)]
    pd.testing.assert_series_equal(*scores)


def test_references_are_drawn_from_the_band_and_never_the_test_reviewer(film_store):
    counts = film_store.user_counts()
    code = int(np.flatnonzero((counts >= 30) & (counts < 200))[0])
    user = film_store.user_ids()[code].as_py()
    panel = choose_panel(film_store, Thresholds((30, 200), 10, users=(user,)), 0)
    draws = [draw_references(film_store, panel, code, seed) for seed in range(40)]
    assert all(len(set(draw)) == 10 for draw in draws)
    in_band = set(np.flatnonzero((counts >= 30) & (counts < 200)))
    assert set(np.concatenate(draws)) == in_band - {code}
    assert not panel.adapted


def test_defaults_adapt_and_say_so(film_store):
    counts = np.sort(film_store.user_counts())[::-1]
    panel = choose_panel(film_store, Thresholds(references=20), 0)
    assert panel.user_ratings == tuple(counts[:5])
    assert (panel.references, panel.band) == (20, (counts[20], 1000))
    assert "Adapted" in panel.lines()[-1]
    assert choose_panel(film_store, Thresholds(), 0).references == film_store.n_users - 1


def test_the_papers_thresholds_stand_when_the_data_meets_them(tmp_path):
    counts = [5001, 5000, 1000, 499, *[500] * 501]
    items = np.concatenate([np.arange(count) for count in counts])
    frame = pd.DataFrame({"user": np.repeat(range(len(counts)), counts), "item": items})
    panel = choose_panel(
        as_store(frame.assign(rating=1 + items % 5), tmp_path / "s"), Thresholds(), 0
    )
    assert (panel.users, panel.band, panel.references) == (("0",), (500, 1000), 500)
    assert not panel.adapted


@pytest.mark.parametrize(
    ("thresholds", "remedy"),
    [
        (Thresholds(band=(2000, 3000)), "Widen band"),
        (Thresholds(references=500), "lower references"),
        (Thresholds(test_ratings=5000), "Lower test_ratings"),
        (Thresholds(test_ratings=400, reviewers=30), "or reviewers"),
        (Thresholds(test_ratings=5000, users=("1",)), "test_ratings=5000"),
        (Thresholds(users=("01",)), "no ratings by the user '01'"),
    ],
)
def test_given_thresholds_are_met_or_refused(film_store, thresholds, remedy):
    with pytest.raises(InputError, match=remedy):
        choose_panel(film_store, thresholds, 0)


@pytest.mark.parametrize("name", ["t.csv", "t.zarr"])
def test_a_submatrix_goes_through_fit_predict_and_evaluate(cli, film_store, tmp_path, name):
    table, model, scored = (tmp_path / file for file in (name, "m.zarr", "scored.csv"))
    settings = "--bandwidth", 3, "--regularization", 0.01, "--label", "rating"
    assert (
        cli("submatrix", film_store.path, "--user", 1, "--references", 9, "--out", table).code == 0
    )
    assert cli("fit", table, *settings, "--out", model).code == 0
    assert "regularization: 0.01\n" in cli("info", model).out
    assert cli("predict", model, table, "--out", scored).code == 0
    found = cli("evaluate", scored, "--json").json["misranking"]
    assert found == cli("evaluate", table, "--scores", scored, "--json").json["misranking"] < 0.5
