"""Columns of one Dask dataframe stay matched, whatever was done to it, or are refused."""

import inspect
import re

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau

import dlsrank
from dlsrank import KernelRegressor, Opera, PreferenceRanker, Ranker, Recommender, metrics, prepare
from dlsrank.cluster import collections
from dlsrank.errors import InputError
from dlsrank.evaluation.lists import evaluate_lists
from dlsrank.evaluation.tables import evaluate
from dlsrank.reviewers.submatrix import film_medians, reviewer_submatrix

FEATURES = ["a", "b"]
LINEAR = {"kernel": "linear", "regularization": 1e-9, "scale": None}
KEYS = pd.DataFrame({"key": np.arange(23), "extra": 1.0})
OPERATIONS = {
    "merge": lambda f: f.merge(dd.from_pandas(KEYS, npartitions=3), on="key").drop(columns="extra"),
    "shuffle": lambda f: f.shuffle("key"),
    "set_index": lambda f: f.assign(place=f["key"] * 7 % 23).set_index("place"),
    "sort_values": lambda f: f.sort_values("key"),
    "drop_duplicates": lambda f: f.drop_duplicates(["id"], split_out=3),
    "filter": lambda f: f[f["a"] > -1.5],
    "repartition": lambda f: f.repartition(npartitions=3),
    "fillna": lambda f: f.fillna({"a": 0}),
}


def table(rows=300):
    """The label is a function of the features, so a single mislabelled row shows."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=FEATURES)
    frame["id"], frame["key"] = np.arange(rows), random.integers(23, size=rows)
    frame["group"], frame["weight"] = frame["id"] % 9, 1.0 + frame["id"] % 4
    return frame.assign(y=frame["a"] - 2 * frame["b"], shifted=lambda f: f["y"] + 50 * f["group"])


def shuffled(seed):
    """An operation that moves rows, and then another. Seeds 0 to 4 use every one of them."""
    frame = dd.from_pandas(table(), npartitions=3 + seed % 2)
    for name in np.take(list(OPERATIONS), [seed % 5, seed + 5], mode="wrap"):
        frame = OPERATIONS[name](frame)
    return frame


def derived(frame, *names):
    """Columns that `map_partitions` made. Dask's optimiser gives them a shuffle of their own."""
    return frame.assign(**{name: frame.map_partitions(lambda p, c=name: p[c]) for name in names})


@pytest.mark.parametrize(
    ("anywhere", "seed"),
    [*(("threads", seed) for seed in range(5)), ("cluster", 3)],
    indirect=["anywhere"],
)
def test_rows_keep_their_own_labels_groups_and_weights(anywhere, seed):
    frame, truth = derived(shuffled(seed), *["b", "y"][: seed % 3]), table()
    X = frame[FEATURES]
    ranker = Ranker(**LINEAR).fit(X, frame["shifted"], frame["group"], frame["weight"])
    errors = ranker.predict(truth[FEATURES]) - truth["y"]
    np.testing.assert_allclose(errors, errors.mean(), atol=1e-3)
    assert ranker.score(X, frame["shifted"], frame["group"]) == 1
    scores = ranker.predict([frame, X, frame.drop(columns="y").fillna(0)][(seed + seed // 3) % 3])
    scored = frame.assign(score=scores)[["y", "score"]].compute()
    assert kendalltau(scored["y"], scored["score"]).statistic == pytest.approx(1)
    assert kendalltau(*dask.compute(frame["y"], scores)).statistic == pytest.approx(1)


def test_the_other_estimators():
    frame, truth = shuffled(5), table()
    X, y = frame[FEATURES], frame["y"]
    assert KernelRegressor(**LINEAR).fit(X, y).score(X, y) == pytest.approx(1)
    assert PreferenceRanker(**LINEAR | {"regularization": 1e-4}).fit(X, y).score(X, y) > 0.99
    opera = Opera(kernel="linear", scale=None).fit(X, y).partial_fit(X, y)
    assert opera.score(X, y) > 0.98
    assert opera.score(truth[FEATURES], truth["y"]) > 0.98


def test_items_keep_their_own_ids(anywhere):
    truth, frame = table(), OPERATIONS["merge"](dd.from_pandas(table(), npartitions=4))
    pairs = pd.DataFrame({"first": np.arange(299), "second": np.arange(1, 300)})
    pairs["margin"] = -np.diff(truth["y"])
    X = frame[[*FEATURES, "id"]]
    ranker = PreferenceRanker("squared", id_column="id", **LINEAR).fit(X, pairs=pairs)
    np.testing.assert_allclose(ranker.predict_pairs(X, pairs), pairs["margin"], atol=1e-3)


def test_rows_too_many_for_memory_are_matched_too(monkeypatch):
    monkeypatch.setattr("dlsrank.cluster.placement.MEMORY_BYTES", 100)
    frame = shuffled(0)
    X, y = frame[FEATURES], frame["shifted"]
    assert Ranker(**LINEAR).fit(X, y, frame["group"]).score(X, y, frame["group"]) == 1


def test_a_fit_on_shuffled_rows_can_be_repeated():
    frame, settings = shuffled(1), {"kernel": "gaussian", "bandwidth": 1, "centers": 10}
    fits = (Ranker(**LINEAR | settings).fit(frame[FEATURES], frame["y"]) for _ in range(2))
    np.testing.assert_array_equal(*(fit.predict(table()[FEATURES]) for fit in fits))


def test_columns_of_one_array_are_matched(anywhere):
    values = shuffled(1)[["y", "shifted", "group"]].to_dask_array(lengths=True)
    assert metrics.misranking_risk(values[:, 0], values[:, 1], values[:, 2]) == 0


@pytest.mark.parametrize(
    ("anywhere", "operation"),
    [*(("threads", name) for name in list(OPERATIONS)[:5]), ("cluster", "set_index")],
    indirect=["anywhere"],
)
def test_what_cannot_be_matched_is_refused_with_a_remedy_that_works(anywhere, operation):
    def attempts(frame):
        yield lambda: metrics.kendall_tau(frame["y"].values, (frame["a"] - 2 * frame["b"]).values)
        X, y = frame[FEATURES], frame["y"].compute()
        yield lambda: Ranker(**LINEAR).fit(X, y).score(table()[FEATURES], table()["y"])

    frame = OPERATIONS[operation](dd.from_pandas(table(), npartitions=4))
    for attempt in attempts(frame):
        with pytest.raises(InputError, match=r"cannot be matched.*frame\.persist\(\)"):
            attempt()
    for attempt in attempts(frame.persist()):
        assert attempt() == pytest.approx(1)


def test_positions_in_shuffled_rows_are_refused():
    frame = shuffled(1)
    for attempt in (
        lambda: PreferenceRanker(**LINEAR).fit(frame[FEATURES], pairs=[[0, 1], [1, 2]]),
        lambda: Ranker(**LINEAR).fit(np.eye(2), [0, 1]).predict(frame[FEATURES].values),
        lambda: evaluate(frame, "y", scores=table()[["y"]]),
        lambda: evaluate_lists(
            frame.rename(columns={"key": "user", "id": "item"})[["user", "item"]], table()
        ),
    ):
        with pytest.raises(InputError, match="positions change"):
            attempt()
    with pytest.raises(InputError, match="data in memory"):
        metrics.by_group(frame["y"], frame["a"], frame["group"])


def test_columns_that_are_cut_differently_are_matched_by_position():
    truth = table()
    X = dd.from_pandas(truth[FEATURES], npartitions=3)
    y = dd.from_map(lambda rows: truth["y"][rows], [slice(0, 10), slice(10, 10), slice(10, 300)])
    assert Ranker(**LINEAR).fit(X, y).score(X, y) == 1
    with pytest.raises(InputError, match="inconsistent numbers"):
        Ranker(**LINEAR).fit(X, y.partitions[2])


def test_scores_are_refused_if_dask_would_tear_their_rows_before_the_last_shuffle():
    ranker = Ranker(**LINEAR).fit(table()[FEATURES], table()["y"])
    frame = derived(OPERATIONS["merge"](dd.from_pandas(table(), npartitions=4)), "b")
    with pytest.raises(InputError, match=r"mix up its rows.*frame\.persist\(\)"):
        ranker.predict(frame[[*FEATURES, "id"]].shuffle("id"))
    kept = frame.persist()[[*FEATURES, "id"]].shuffle("id")
    scored = kept.assign(score=ranker.predict(kept)).compute()
    assert kendalltau(scored["a"] - 2 * scored["b"], scored["score"]).statistic == pytest.approx(1)


def test_a_sort_does_not_hang_a_scheduler_in_this_process(client):
    ranker = Ranker(**LINEAR).fit(table()[FEATURES], table()["y"])
    frame = dd.from_pandas(table(299), npartitions=4).shuffle("id").sort_values("key").fillna(0)
    scored = frame.assign(score=ranker.predict(frame))[["y", "score"]].compute()
    assert kendalltau(scored["y"], scored["score"]).statistic == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "method", "operation"),
    [
        ("diskshuffle", "disk", lambda f: f.shuffle("key")),
        ("simpleshuffle|taskshuffle", "tasks", lambda f: f.shuffle("key")),
        ("taskshuffle", "tasks", lambda f: f.shuffle("key", max_branch=2)),
        ("shuffle-transfer", "p2p", lambda f: f.shuffle("key")),
        ("join-transfer", "p2p", OPERATIONS["merge"]),
        (
            "broadcastjoin",
            "tasks",
            lambda f: f.merge(dd.from_pandas(KEYS, npartitions=2), on="key", broadcast=True),
        ),
    ],
)
def test_dask_still_gives_each_kind_of_shuffle_the_name_that_is_looked_for(name, method, operation):
    frame = dd.from_pandas(table(), npartitions=4)
    with dask.config.set({"dataframe.shuffle.method": method}):
        assert any(re.search(name, own) for own in collections._reordering_tasks(operation(frame)))
        for kept in ("filter", "repartition", "fillna"):
            assert not collections._reordering_tasks(OPERATIONS[kept](frame))


def log(rows):
    """A function of `table`'s rows, so a value beside the wrong ids shows. No pair repeats."""
    ids = {"user": rows["id"] % 6, "item": rows["id"] // 6 + rows["id"] % 6 * 3}
    sides = {"winner": rows["id"] % 4, "loser": (rows["id"] % 4 + 1 + rows["id"] // 4 % 7 % 3) % 4}
    return rows.assign(**ids, **sides, rating=1.0 + rows["id"] % 5, rank=rows["id"] + 1)


RATED, ROWS = ["user", "item", "rating"], [*FEATURES, "y"]


def written(function, *arguments, **keywords):
    function(*arguments, out="out.parquet", overwrite=True, **keywords)
    return pd.read_parquet("out.parquet")


def ingested(frame):
    dlsrank.ingest(frame[RATED], "log.zarr", overwrite=True)
    return dlsrank.read_ratings("log.zarr")


def appended(frame):
    ingested(log(table())[:1].assign(user=99))
    dlsrank.append("log.zarr", frame[RATED])
    return dlsrank.read_ratings("log.zarr")


def split(frame):
    dlsrank.split(frame[RATED], "parts", overwrite=True)
    return pd.read_parquet("parts/test.parquet")


def fitted(frame):
    dlsrank.fit(frame[ROWS], "model.zarr", label="y", overwrite=True, **LINEAR)
    return Ranker.load("model.zarr").predict(table()[FEATURES]).round(3)


def predicted(frame):
    Ranker(**LINEAR).fit(table()[FEATURES], table()["y"]).save("model.zarr", overwrite=True)
    return written(dlsrank.predict, "model.zarr", frame[[*ROWS, "id"]])


def first_rows():
    return Recommender().fit(log(table())[RATED][:40])


def beside(frame):
    return frame.assign(score=first_rows().rerank(frame[RATED])["score"])[["rating", "score"]]


def reranked(frame):
    first_rows().save("lists.zarr", overwrite=True)
    return written(dlsrank.rerank, "lists.zarr", frame[RATED])


def ordered(frame):
    dlsrank.write_recommendations(first_rows(), "o.csv", candidates=frame[RATED], overwrite=True)
    return pd.read_csv("o.csv").drop(columns="rank")  # unknown items go in the order of the rows


def replayed(frame):
    log = frame[RATED].assign(time=10**9 + 86_400 * (frame["item"] % 3))
    dlsrank.backtest(log, "replay", periods=1, every="1d", by="random", overwrite=True)
    return pd.read_parquet("replay/lists.parquet").drop(columns="period")


def own_ratings(frame):
    return frame[frame["user"] == 1][["item", "rating"]]


def listed(frame):
    lists = frame[["user", "item", "rank"]]
    return evaluate_lists(lists, frame[RATED], k=5)["ndcg@5"]


# What each way of reading a dataframe makes of it. Several functions may share one way.
READERS = {
    "read_ratings": lambda f: dlsrank.read_ratings(f[RATED]),
    "ingest run submatrix study_reviewers reproduce_table3": ingested,
    "append": appended,
    "split": split,
    "fit spectrum": fitted,
    "predict": predicted,
    "evaluate": lambda f: evaluate(f, "rating", "y", "group")["ndcg@10"],
    "evaluate_lists": listed,
    "leaderboard": lambda f: written(dlsrank.leaderboard, f[["winner", "loser"]])[
        ["item", "score"]
    ],
    "rerank": reranked,
    "backtest": replayed,
    "update": lambda f: first_rows().update(f[RATED]).recommend(top=2),
    "recommend_from_export": lambda f: first_rows().recommend_from(own_ratings(f)).items,
    "Recommender": lambda f: Recommender().fit(f[["user", "item"]], f["rating"]).recommend(top=2),
    "Recommender.recommend": lambda f: first_rows().recommend(f["user"] + f["winner"], top=2),
    "Recommender.rerank": beside,
    "prepare.to_sparse": lambda f: prepare.to_sparse(f[RATED])[0].toarray(),
    "prepare.k_core": lambda f: prepare.k_core(f[RATED], 2, 3),
    "prepare.encode": lambda f: prepare.encode(f[RATED])[0],
    "prepare.split": lambda f: prepare.split(f[RATED])[1],
    "prepare.negatives": lambda f: prepare.negatives(f, 1, rating_column="rating"),
    "reviewer_submatrix": lambda f: reviewer_submatrix(f[RATED], 0, [1, 2]).reset_index(),
    "write_recommendations": ordered,
    "film_medians": lambda f: film_medians(f[RATED]).reset_index(),
}
TESTED_ABOVE = {"KernelRegressor", "Opera", "PreferenceRanker", "Ranker"}
NO_ROWS_TO_PAIR = {
    *("audience", "forget"),
    *("Recommendation", "fetch", "info", "recommend_to_user", "similar", "write_report"),
    *("reproduce_figure1", "reproduce_table2", "synth_ratings", "synth_table"),
}


def sorted_rows(result):
    rows = result.compute() if dask.is_dask_collection(result) else result
    rows = pd.DataFrame(rows if np.ndim(rows) else [rows]).round(5).astype(str)
    return sorted(rows.to_numpy().tolist())


@pytest.mark.parametrize(("seed", "names"), list(enumerate(READERS)))
def test_every_reader_makes_of_a_dask_frame_what_it_makes_of_its_rows(
    seed, names, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    merged = OPERATIONS["merge"](dd.from_pandas(log(table()), npartitions=4 + seed % 2))
    frame = derived(merged, "item", "y", "winner")
    expected = sorted_rows(READERS[names](log(table())))
    assert expected
    assert sorted_rows(READERS[names](frame)) == expected


def test_no_public_function_is_left_out():
    public = {name for name in dlsrank.__all__ if not inspect.ismodule(getattr(dlsrank, name))}
    public |= {f"prepare.{name}" for name in prepare.__all__}
    assert public <= {*" ".join(READERS).split(), *TESTED_ABOVE, *NO_ROWS_TO_PAIR}
