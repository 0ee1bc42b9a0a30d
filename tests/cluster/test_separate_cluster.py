"""Against `dask scheduler` and `dask worker` processes, with the data on an object store."""

import logging
from contextlib import ExitStack
from functools import partial

import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split
from distributed import Client, get_task_stream

import dlsrank
from dlsrank import Ranker
from dlsrank.cluster import outputs, placement
from dlsrank.errors import InputError
from dlsrank.readers.files import limits
from dlsrank.recommend.fitting import learning, stages
from dlsrank.recommend.measuring import baselines
from dlsrank.storage import paths
from dlsrank.storage.folders import output_folder
from dlsrank.storage.store import create_store, open_store
from processes import dask_scheduler, dask_worker, wait_until
from references import paper_task


@pytest.fixture(scope="module")
def address(bucket):
    with dask_scheduler() as address, dask_worker(address), dask_worker(address):
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        yield address


@pytest.fixture
def remote(cli, address, bucket):
    """Run a command on the cluster, and return its JSON."""
    job = ["--scheduler", address, "--scratch", f"{bucket}/scratch", "--json"]
    return lambda *arguments: cli(*arguments, *job).json


def test_table_commands(remote, cli, bucket, tmp_path):
    table, model, scores = (f"{bucket}/{name}" for name in ("t.zarr", "m.zarr", "scores.parquet"))
    remote("synth", "table", "--rows", 3000, "--features", 3, "--group-size", 10, "--out", table)
    settings = ["--centers", 40, "--kernel", "matern"]
    given = ["--bandwidth", 2, "--regularization", 1e-3]
    for options in (given, ["--overwrite"]):
        assert remote("fit", table, *settings, "--out", model, *options)["converged"]
    assert len(paths.children(model)) == 3  # the manifest, its generation, and one for readers
    remote("predict", model, table, "--out", scores)
    assert remote("evaluate", scores, "--group", "group")["misranking"] < 0.25
    assert remote("spectrum", table, "--sample", 200)
    cli("fit", table, *settings, "--out", tmp_path / "m")
    points = np.random.default_rng(0).normal(size=(50, 3))
    np.testing.assert_allclose(*(Ranker.load(m).predict(points) for m in (model, tmp_path / "m")))
    logistic = ["--loss", "logistic", *settings, *given]
    assert remote("fit", table, *logistic, "--out", f"{bucket}/pairs.zarr")["converged"]


def test_workers_fetch_a_table_once_for_all_rounds(address, bucket, monkeypatch, tmp_path):
    monkeypatch.setattr(placement, "MEMORY_BYTES", 1000)
    dlsrank.synth_table(table := f"{bucket}/rounds.zarr", rows=200, features=3)
    settings = {"centers": 5, "kernel": "matern", "bandwidth": 2, "regularization": 1, "tol": 0.5}
    for loss, fetching in ("squared", "read chunks"), ("logistic", "read items"):
        fit = partial(dlsrank.fit, table, loss=loss, machines=2, overwrite=True, **settings)
        alone = fit(tmp_path / "model")
        with Client(address), get_task_stream() as stream:
            together = fit(f"{bucket}/rounds-model")
        assert fetching in {key_split(task["key"]) for task in stream.data}
        np.testing.assert_allclose(together.coefficients, alone.coefficients, rtol=1e-6)


def test_workers_read_score_and_write_a_large_table(address, bucket, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "PARTITION_ROWS", 40)
    monkeypatch.setattr(outputs, "FILE_ROWS", 50)
    rows = pd.DataFrame({"x": np.arange(100.0) % 7, "name": [f"r{n}" for n in range(100)]})
    rows = rows.assign(day=pd.date_range("2020-01-01", periods=100), label=rows.x**2)
    model = dlsrank.fit(rows, tmp_path / "model", label="label", id="name")
    dlsrank.predict(model, rows, tmp_path / "scores.parquet")
    source, out = f"{bucket}/rows.parquet", f"{bucket}/scored.parquet"
    rows.to_parquet(source, row_group_size=40)
    with Client(address):
        assert dlsrank.predict(model, source, out) == 100
    assert len(paths.children(out)) == 3
    pd.testing.assert_frame_equal(*map(pd.read_parquet, (out, tmp_path / "scores.parquet")))
    assert dlsrank.evaluate(out)["misranking"] == 0


def test_ratings_commands(remote, cli, bucket):
    store, lists = f"{bucket}/ratings.zarr", f"{bucket}/lists"
    remote("synth", "ratings", "--rows", 6000, "--out", f"{bucket}/ratings.csv")
    remote("ingest", f"{bucket}/ratings.csv", "--out", store)
    assert cli("info", store, "--json").json["ratings"] == 6000
    remote("split", store, "--out", f"{bucket}/split")
    train, test = f"{bucket}/split/train.parquet", f"{bucket}/split/test.parquet"
    remote("run", train, "--out", lists, "--holdout", 0)
    written = pd.read_parquet(f"{lists}/recommendations.parquet")
    assert remote("evaluate", f"{lists}/recommendations.parquet", "--truth", test)["ndcg@10"] > 0
    assert remote("rerank", lists, test, "--out", f"{bucket}/reranked.csv")["rows"] > 1000
    user = written["user"][0]
    assert remote("recommend", lists, "--user", user)["items"][0]["item"] == written["item"][0]
    remote("submatrix", store, "--user", user, "--out", f"{bucket}/submatrix.zarr")
    remote("reviewers", store, "--reviewers", 1, "--out", f"{bucket}/study")
    assert "dlsrank-cg" in set(pd.read_csv(f"{bucket}/study/results.csv")["method"])
    assert paths.children(f"{bucket}/scratch") == []


def test_a_large_run_leaves_its_signals_with_the_workers(address, bucket, monkeypatch, tmp_path):
    monkeypatch.setattr(learning, "ONE_SHARD_RATINGS", 0)
    dlsrank.synth_ratings(source := f"{bucket}/shards.parquet", rows=1500)
    alone = dlsrank.run(source, tmp_path, show_user=1)
    for module in stages, baselines:
        monkeypatch.delattr(module, "fetched")
    with Client(address):
        together = dlsrank.run(source, out := f"{bucket}/shards", show_user=1)
    assert [together[key] == alone[key] for key in ("methods", "examples")] == [True, True]
    for name in "recommendations.parquet", "fallback.parquet":
        pd.testing.assert_frame_equal(*(pd.read_parquet(f"{at}/{name}") for at in (out, tmp_path)))
    lists = (dlsrank.Recommender.load(at).recommend([1, 2]) for at in (out, tmp_path))
    pd.testing.assert_frame_equal(*lists)


def test_a_backtest_gives_the_tables_that_it_gives_on_a_disk(remote, bucket, tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame(
        random.integers([12, 30, 5], size=(150, 3)), columns=["user", "item", "time"]
    )
    log.assign(time=pd.to_datetime(19_000 + log.time, unit="D")).to_csv(
        source := f"{bucket}/events.csv", index=False
    )
    plan = ["--every", "1d", "--periods", 2, "--features"]
    remote("backtest", source, "--out", f"{bucket}/replay", *plan)
    dlsrank.backtest(source, tmp_path, every="1d", periods=2, features=True)
    for name in "lists.parquet", "features.parquet":
        tables = (pd.read_parquet(f"{out}/{name}") for out in (f"{bucket}/replay", tmp_path))
        pd.testing.assert_frame_equal(*tables)


def test_a_path_that_workers_cannot_see_is_named_before_the_work(cli, address):
    private = "memory://private"  # it exists in this process alone
    cli("synth", "table", "--rows", 100, "--out", f"{private}/t.zarr")
    cli("synth", "ratings", "--rows", 500, "--out", f"{private}/r.csv")
    for command in (
        ["fit", f"{private}/t.zarr"],
        ["run", f"{private}/r.csv"],
        ["synth", "table", "--rows", 9],
    ):
        refused = cli(*command, "--out", f"{private}/out", "--scheduler", address)
        assert refused.code == 2 and "cannot see memory:///private" in refused.err
        assert "done in" not in refused.err and not paths.exists(f"{private}/out/zarr.json")


def test_a_worker_with_another_version_is_named_before_the_work(cli, address, tmp_path):
    def pretend(version):
        import dlsrank

        dlsrank.__version__ = version

    with Client(address, set_as_default=False) as client:
        worker = min(client.nthreads())
        client.run(pretend, "0.0.1", workers=[worker])
        refused = cli(
            "synth", "table", "--rows", 9, "--out", tmp_path / "t", "--scheduler", address
        )
        client.run(pretend, dlsrank.__version__)
    assert refused.code == 2 and f"{worker} has dlsrank 0.0.1" in refused.err


def test_of_two_jobs_on_one_remote_output_only_the_later_publishes(bucket):
    def job(stack, text):
        folder = stack.enter_context(
            output_folder(f"{bucket}/both", "run", [], overwrite=True, identity=text)
        )
        with create_store(folder.staged("model.zarr"), "model") as writer:
            writer.add("part", {"text": np.array([text])})
            writer.commit({})

    with pytest.raises(InputError, match="taken over"), ExitStack() as earlier:
        job(earlier, "earlier")
        with ExitStack() as later:
            job(later, "later")
    assert open_store(f"{bucket}/both/model.zarr").parts["part"].array("text")[0] == "later"


@pytest.mark.parametrize("centers", ["all", 60])
def test_a_worker_may_join_and_another_die_in_mid_round(address, centers, caplog):
    points, labels, _ = paper_task(2400)
    model = Ranker("dlsrank-cg", "laplacian", 50, 1e-3, 8, centers=centers, scale=None, tol=1e-7)
    undisturbed = model.fit(points, labels).predict(points)
    with Client(address) as client, ExitStack() as stack:
        doomed = stack.enter_context(dask_worker(address))
        client.wait_for_workers(3, timeout=90)
        events = {"round 1,": lambda: join(), "round 3,": doomed.kill}

        def join():
            if centers == "all":
                stack.enter_context(dask_worker(address))
                client.wait_for_workers(4, timeout=90)

        class Disturb(logging.Handler):
            def emit(self, record):
                for sign in [sign for sign in events if sign in record.getMessage()]:
                    events.pop(sign)()

        caplog.set_level(logging.INFO, "dlsrank")
        logging.getLogger("dlsrank").addHandler(handler := Disturb())
        stack.callback(logging.getLogger("dlsrank").removeHandler, handler)
        np.testing.assert_allclose(
            model.fit(points, labels).predict(points), undisturbed, atol=1e-9
        )
        assert not events
        stack.close()
        wait_until(lambda: len(client.nthreads()) == 2)
