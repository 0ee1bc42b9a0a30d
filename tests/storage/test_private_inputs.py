"""Results are no more readable than their input, or than the files that they replace."""

import os
import shutil
import stat
from pathlib import Path

import pytest

import dlsrank

RATINGS = "user,item,rating\n" + "".join(f"u{n % 4},i{n},{n % 5 + 1}\n" for n in range(20))


@pytest.fixture
def ratings(tmp_path):
    umask = os.umask(0o022)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/ratings.csv").write_text(RATINGS)
    yield tmp_path / "in/ratings.csv"
    assert os.umask(umask) == 0o022


def file_modes(out):
    return {stat.S_IMODE(p.stat().st_mode) for p in [out, *out.rglob("*")] if p.is_file()}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
@pytest.mark.parametrize(
    ("command", "source", "out"),
    [("ingest", "in/ratings.csv", "r.zarr"), ("ingest", "in/*", "r.csv"), ("split", "in", "parts")],
)
def test_results_are_as_private_as_the_input(cli, tmp_path, ratings, mode, command, source, out):
    ratings.chmod(mode)
    done = cli(command, tmp_path / source, "--out", tmp_path / out)
    assert done.code == 0, done.err
    assert file_modes(tmp_path / out) == {mode}


def test_an_input_that_another_group_reads_is_not_opened_to_ours(
    cli, tmp_path, ratings, monkeypatch
):
    ratings.chmod(0o640)
    monkeypatch.setattr(os, "getegid", lambda: ratings.stat().st_gid + 1)
    assert cli("ingest", ratings, "--out", tmp_path / "r.csv").code == 0
    assert file_modes(tmp_path / "r.csv") == {0o600}


def test_a_result_that_was_made_private_stays_so_when_replaced(cli, tmp_path, ratings):
    command = ("split", ratings, "--out", tmp_path / "parts", "--overwrite")
    assert cli(*command).code == 0
    (tmp_path / "parts/train.parquet").chmod(0o600)
    assert cli(*command).code == 0
    assert file_modes(tmp_path / "parts/train.parquet") == {0o600}
    assert file_modes(tmp_path / "parts/test.parquet") == {0o644}


def test_a_private_folder_counts_unless_it_holds_the_result_too(tmp_path, ratings):
    ratings.parent.chmod(0o700)
    for out, mode in ((tmp_path / "r.csv", 0o600), (ratings.parent / "r.csv", 0o644)):
        dlsrank.ingest(ratings, out)
        assert file_modes(out) == {mode}


def test_python_calls_and_what_they_return_follow_the_same_rule(cli, tmp_path, ratings):
    public, out = shutil.copy(ratings, tmp_path / "public.csv"), tmp_path / "out"
    ratings.chmod(0o600)
    scored = {"label": "rating", "score": "rating", "group": "user"}
    dlsrank.write_report(dlsrank.evaluate(ratings, **scored), out / "python.html")
    flags = [f"--{name}={column}" for name, column in scored.items()]
    cli("evaluate", ratings, *flags, "--per-group", out / "g.csv", "--report", out / "r.html")
    dlsrank.Recommender().fit(ratings).save(out / "m.zarr")
    dlsrank.similar(dlsrank.Recommender.load(out / "m.zarr"), out=out / "similar.csv")
    train = dlsrank.prepare.split(dlsrank.read_ratings(ratings).query("rating > 1"))[0]
    dlsrank.ingest(train, out / "train.csv")
    Path(archive := shutil.make_archive(tmp_path / "r", "zip", ratings.parent)).chmod(0o600)
    dlsrank.ingest(f"zip://ratings.csv::{archive}", out / "unzipped.csv")
    assert len(list(out.iterdir())) == 7 and file_modes(out) == {0o600}
    dlsrank.run(public, lists := tmp_path / "lists", holdout=0)
    assert file_modes(lists) == {0o644}
    ratings.write_text("user,item,rating\nsecret,i1,5\n")
    dlsrank.update(lists, ratings)
    for path in (
        *lists.glob("*/*/added*"),
        *lists.glob("*.parquet"),
        lists / "model.zarr/zarr.json",
    ):
        assert file_modes(path) == {0o600}
