"""Whole jobs, on clusters that they start themselves, stopped in the ways that jobs are."""

import os
import signal
import subprocess
from contextlib import suppress

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, Security

from dlsrank import Ranker
from dlsrank.storage.store import is_store
from processes import LOOPBACK, dask_scheduler, dask_worker, is_gone, started, wait_until

SETTINGS = (
    "--method dlsrank-cg --kernel laplacian --bandwidth 3 --regularization 3e-4 "
    "--machines 10 --scale none --tol 1e-6"
)
POINTS = np.random.default_rng(0).normal(size=(100, 4))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    from dlsrank.datasets.synth_table import synth_table

    synth_table(path := tmp_path_factory.mktemp("table") / "table.zarr", 2000, features=4)
    return path


def has_checkpoint(out):
    return any(out.glob(".dlsrank-work/*/rounds/zarr.json"))


@pytest.mark.parametrize("how", ["kill -9", "Ctrl-C", "SIGTERM"])
def test_a_stopped_job_leaves_no_process_and_resumes(cli, table, tmp_path, how):
    command = ["fit", table, *SETTINGS.split(), "--overwrite", "--out"]
    out, workers = tmp_path / "model", {"kill -9": 2}.get(how, 1)
    cli(*command, out, "--tol", 0.5)
    earlier = Ranker.load(out).predict(POINTS)
    with started(
        "dlsrank", *command, out, "--workers", workers, stderr=subprocess.PIPE, text=True
    ) as job:
        wait_until(lambda: has_checkpoint(out))
        job.suspend()
        family = [job, *job.children(recursive=True)]
        listeners = [c for p in family for c in p.net_connections() if c.status == "LISTEN"]
        rival = cli(*command, out)
        if how == "Ctrl-C":
            os.killpg(job.pid, signal.SIGINT)  # a terminal signals the whole group
        else:
            job.send_signal(signal.SIGKILL if how == "kill -9" else signal.SIGTERM)
        with suppress(psutil.NoSuchProcess):
            job.resume()
        wait_until(lambda: all(map(is_gone, family)))
        said = job.stderr.read()
    assert len(listeners) >= 2 + 2 * workers and {c.laddr.ip for c in listeners} == {LOOPBACK}
    assert rival.code == 2 and "Another job is writing" in rival.err
    assert how == "kill -9" or ("Traceback" not in said and "Interrupted" in said), said
    np.testing.assert_array_equal(Ranker.load(out).predict(POINTS), earlier)

    assert "Resuming after round" in cli(*command, out).err
    if not is_store(whole := table.with_name("undisturbed")):  # once for all the cases
        cli(*command, whole)
    resumed, undisturbed = Ranker.load(out), Ranker.load(whole)
    np.testing.assert_allclose(resumed.predict(POINTS), undisturbed.predict(POINTS), atol=1e-6)
    assert list(resumed.history_["round"]) == list(range(resumed.rounds_ + 1))
    assert len(list(out.iterdir())) == 2


@pytest.mark.parametrize("change", ["settings", "data"])
def test_a_checkpoint_of_other_settings_or_data_is_never_used(cli, tmp_path, monkeypatch, change):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    table, out = tmp_path / "table.csv", tmp_path / "model"
    fit = ["fit", table, "--label", "label", "--centers", 20, "--out", out]
    cli("synth", "table", "--rows", 200, "--out", table)
    with monkeypatch.context() as patch:
        patch.setattr("dlsrank.training.jobs.save_model", interrupt)
        assert cli(*fit).code == 130 and not is_store(out)
        assert "resum" in cli(*fit).err.lower()
    if change == "data":
        cli("synth", "table", "--rows", 201, "--out", table, "--overwrite")
    fresh = cli(*fit, *(["--seed", 1] if change == "settings" else []))
    assert fresh.code == 0 and "resum" not in fresh.err.lower()


def test_dasks_own_tls_configuration_is_honoured(cli, tmp_path, monkeypatch):
    made = Security.temporary()
    (tmp_path / "cert").write_text(made.tls_ca_file)
    (tmp_path / "key").write_text(made.tls_client_key)
    files = {"cert": str(tmp_path / "cert"), "key": str(tmp_path / "key")}
    tls = {"ca-file": files["cert"]} | dict.fromkeys(["client", "scheduler", "worker"], files)
    config = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
    monkeypatch.setenv("DASK_INTERNAL_INHERIT_CONFIG", dask.config.serialize(config))
    job = ["synth", "table", "--rows", 50, "--overwrite", "--out", tmp_path / "t.zarr"]
    with dask_scheduler("tls") as address, dask_worker(address):
        with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
            assert cli(*job, "--scheduler", address).code == 2
        with dask.config.set(
            {
                "distributed.comm.require-encryption": True,
                "distributed.comm.tls": dask.config.merge(
                    dask.config.get("distributed.comm.tls"), tls
                ),
            }
        ):
            assert cli(*job, "--scheduler", address).code == 0
            assert cli(*job, "--workers", 1).code == 0


def test_tasks_and_spans_are_named_by_stage_and_round(client):
    def names(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        return set(dask_scheduler.task_prefixes), {span.name for span in spans}

    Ranker("dlsrank-c", "gaussian", 1, 0.1, 2, 2, scale=None).fit(POINTS, POINTS[:, 0])
    tasks, spans = Client.run_on_scheduler(client, names)
    assert {"round 2 solve", "round 2 combine", "round 2 gradient"} <= tasks
    assert ("Training", "round 2") in spans
