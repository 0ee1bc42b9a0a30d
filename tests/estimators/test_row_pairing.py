"""Columns of one Dask dataframe stay matched, whatever was done to it, or are refused."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau

from dlsrank import KernelRegressor, Opera, PreferenceRanker, Ranker, metrics
from dlsrank.errors import InputError
from dlsrank.estimators import inputs
from dlsrank.evaluation.lists import evaluate_lists
from dlsrank.evaluation.tables import evaluate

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
    random = np.random.default_rng(seed)
    frame = dd.from_pandas(table(), npartitions=int(random.integers(3, 7)))
    for name in [list(OPERATIONS)[seed % 5], *random.choice(list(OPERATIONS), 2, replace=False)]:
        frame = OPERATIONS[name](frame)
    return frame


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.parametrize(
    ("anywhere", "seed"),
    [*(("threads", seed) for seed in range(5)), ("cluster", 0), ("cluster", 1)],
    indirect=["anywhere"],
)
def test_rows_keep_their_own_labels_groups_and_weights(anywhere, seed):
    frame, truth = shuffled(seed), table()
    X = frame[FEATURES]
    ranker = Ranker(**LINEAR).fit(X, frame["shifted"], frame["group"], frame["weight"])
    errors = ranker.predict(truth[FEATURES]) - truth["y"]
    np.testing.assert_allclose(errors, errors.mean(), atol=1e-3)
    assert ranker.score(X, frame["shifted"], frame["group"]) == 1
    scores = ranker.predict([X, frame, frame.drop(columns="y")][seed % 3])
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
    monkeypatch.setattr(inputs, "MEMORY_BYTES", 100)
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
